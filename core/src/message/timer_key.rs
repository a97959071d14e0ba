//! Timer keys with a scope. Their text is a stored format: the relay's statements look for `::`.

use std::fmt::Display;

const AFTER_SCOPE: &str = "::";

/// The scope's own colons are escaped, so that no two pairs give one key.
pub fn scoped_key(scope: &str, key: impl Display) -> String {
    format!("{}{AFTER_SCOPE}{key}", scope.replace('%', "%25").replace(':', "%3A"))
}

/// Whether the relay remembers for a while that a timer with this key has fired.
pub fn is_scoped(key: &str) -> bool {
    key.contains(AFTER_SCOPE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_pairs_give_one_key() {
        assert_eq!(scoped_key("order", 7), "order::7");
        let pairs = [("a::b", "c"), ("a", "b::c"), ("a:", "b"), ("a", ":b"), ("a%3A", "b")];
        let keys =
            std::collections::HashSet::from(pairs.map(|(scope, key)| scoped_key(scope, key)));
        assert_eq!(keys.len(), pairs.len());
    }
}
