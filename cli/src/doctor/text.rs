//! Names, as they appear in findings and in the commands that fix them.

/// Such as "a, b, c and 7 more".
pub(super) fn some_of<'a>(names: impl ExactSizeIterator<Item = &'a str>) -> String {
    const SHOWN: usize = 3;
    let rest = names.len().saturating_sub(SHOWN);
    let shown = names.take(SHOWN).collect::<Vec<_>>().join(", ");
    if rest == 0 { shown } else { format!("{shown} and {rest} more") }
}

/// A pattern for a policy that matches `text` and no other.
pub(super) fn escape_regex(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_ascii_punctuation() { format!("\\{c}") } else { c.into() })
        .collect()
}

/// A name as one word of a shell command.
pub(super) fn shell_quote(name: &str) -> String {
    shlex::try_quote(name).map_or_else(|_| format!("{name:?}"), Into::into)
}
