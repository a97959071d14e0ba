//! Splits a logged statement into the words and names that the server saw.

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Token {
    /// A keyword, a number or a bare name.
    Word(String),
    /// In backticks, or in the double quotes of `ANSI_QUOTES`.
    Quoted(String),
    /// A string literal.
    Text,
    Sign(char),
}

impl Token {
    pub fn is_keyword(&self, keyword: &str) -> bool {
        matches!(self, Self::Word(word) if word.eq_ignore_ascii_case(keyword))
    }
}

pub(super) fn tokens(text: &str, is_mariadb: bool) -> impl Iterator<Item = Token> {
    let mut rest = text;
    std::iter::from_fn(move || {
        rest = without_comments(rest, is_mariadb);
        let first = rest.chars().next()?;
        let (token, after) = match first {
            '`' | '"' | '\'' => {
                let (inside, after) = quoted(&rest[1..], first);
                (if first == '\'' { Token::Text } else { Token::Quoted(inside) }, after)
            }
            _ if is_in_word(first) => {
                let (word, after) =
                    rest.split_at(rest.find(|c| !is_in_word(c)).unwrap_or(rest.len()));
                (Token::Word(word.to_owned()), after)
            }
            sign => (Token::Sign(sign), &rest[1..]),
        };
        rest = after;
        Some(token)
    })
}

fn is_in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '$') || !c.is_ascii()
}

/// Skips leading space and comments. The server runs the inside of `/*!50000 … */`, so only its
/// delimiters are skipped. If the server was too old to run it, it logs it without the `!`.
fn without_comments(mut text: &str, is_mariadb: bool) -> &str {
    loop {
        text = text.trim_ascii_start();
        let executed =
            text.strip_prefix("/*!").or(text.strip_prefix("/*M!").filter(|_| is_mariadb));
        let is_dashes = text
            .strip_prefix("--")
            .is_some_and(|rest| rest.chars().next().is_none_or(|c| c <= ' '));
        text = if let Some(inside) = executed {
            inside.trim_start_matches(|c: char| c.is_ascii_digit())
        } else if let Some(after) = text.strip_prefix("*/") {
            after
        } else if let Some(inside) = text.strip_prefix("/*") {
            inside.split_once("*/").unwrap_or_default().1
        } else if is_dashes || text.starts_with('#') {
            text.split_once('\n').unwrap_or_default().1
        } else {
            return text;
        };
    }
}

/// What is before the closing `quote`, and what is after it.
fn quoted(text: &str, quote: char) -> (String, &str) {
    let (mut inside, mut rest) = (String::new(), text.chars());
    while let Some(c) = rest.next() {
        match c {
            '\\' if quote != '`' => inside.extend(rest.next()),
            _ if c != quote => inside.push(c),
            // A doubled quote stands for one.
            _ if rest.as_str().starts_with(quote) => inside.extend(rest.next()),
            _ => break,
        }
    }
    (inside, rest.as_str())
}
