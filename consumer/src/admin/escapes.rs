//! A message's text must not steer the terminal that shows it.

/// Control characters, and those that change the direction of text.
pub fn steers_terminal(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The same JSON value. serde_json escapes only the characters that JSON requires it to.
pub fn escape_json_controls(json: String) -> String {
    let is_raw = |c: char| c > '~' && steers_terminal(c);
    if json.is_ascii() && !json.contains('\x7f') {
        return json;
    }
    let escape = |c: char| if is_raw(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    if json.contains(is_raw) { json.chars().map(escape).collect() } else { json }
}
