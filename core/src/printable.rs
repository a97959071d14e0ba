//! A message's text must not steer the terminal that shows it.

/// Control characters, and those that change the direction of text.
fn steers(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` on one line, with each character that steers written as an escape.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    text.chars()
        .for_each(|c| if steers(c) { shown.extend(c.escape_default()) } else { shown.push(c) });
    shown
}

/// The same JSON value. serde_json escapes only the characters that JSON requires it to.
pub fn escape_json_controls(json: String) -> String {
    let is_raw = |c: char| c > '~' && steers(c);
    if json.is_ascii() && !json.contains('\x7f') {
        return json;
    }
    let escape = |c: char| if is_raw(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    if json.contains(is_raw) { json.chars().map(escape).collect() } else { json }
}
