/// Whether a topic exchange routes `key` by a binding with this `pattern`.
pub fn topic_matches(pattern: &str, key: &str) -> bool {
    let key = words(key);
    // Whether the pattern so far matches the first so many words of the key.
    let mut matched = vec![false; key.len() + 1];
    matched[0] = true;
    for wanted in words(pattern) {
        if wanted == "#" {
            for length in 1..=key.len() {
                matched[length] |= matched[length - 1];
            }
        } else {
            for length in (1..=key.len()).rev() {
                matched[length] = matched[length - 1] && ["*", key[length - 1]].contains(&wanted);
            }
            matched[0] = false;
        }
    }
    matched[key.len()]
}

/// The empty key has no word, while `a..b` has an empty one.
fn words(key: &str) -> Vec<&str> {
    if key.is_empty() { Vec::new() } else { key.split('.').collect() }
}

/// Whether `key` has a `*` inside a word, as in `order*`, where it is a letter like any other.
pub fn has_stray_wildcard(key: &str) -> bool {
    key.split('.').any(|word| word != "*" && word.contains('*'))
}

/// Whether a topic exchange would take a word of `key` for a wildcard.
pub fn is_pattern(key: &str) -> bool {
    key.split('.').any(|word| matches!(word, "*" | "#"))
}
