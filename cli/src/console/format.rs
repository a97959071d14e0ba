//! Makes and checks the text of links.

use serde::Serialize;

/// A longer link to go back to would take the address that carries it past its limit.
const LONGEST_WAY_BACK: usize = 2048;

/// A query string, with its `?`.
pub(super) fn query(fields: &impl Serialize) -> String {
    format!("?{}", serde_urlencoded::to_string(fields).unwrap_or_default())
}

/// Adds a field to the query of `link`.
pub(super) fn with_field(link: &str, name: &str, value: impl Serialize) -> String {
    let field = serde_urlencoded::to_string([(name, value)]).unwrap_or_default();
    format!("{link}{}{field}", if link.contains('?') { '&' } else { '?' })
}

/// `link`, if it leads to one of the console's own pages.
pub(super) fn local(link: &str) -> Option<&str> {
    let is_plain = link.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    let is_path = link.starts_with('/') && !link.starts_with("//");
    (is_plain && is_path && link.len() <= LONGEST_WAY_BACK).then_some(link)
}

/// 122 random bits.
pub(super) fn random_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_way_back_stays_in_the_console() {
        assert_eq!(local("/parked?search=a%20b"), Some("/parked?search=a%20b"));
        for link in [
            "",
            "//other.test",
            "/\\other.test",
            "/\t/other.test",
            "https://other.test",
            "javascript:0",
        ] {
            assert_eq!(local(link), None, "{link}");
        }
    }
}
