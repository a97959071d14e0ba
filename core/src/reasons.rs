//! Failures that differ only in an id or a number are one failure to an operator.

const LONGEST_GROUP: usize = 160;

/// The name that `reason` shares with reasons of its kind: its telling line, with `#` for each
/// number and id.
pub fn reason_group(reason: &str) -> String {
    let mut lines = reason.lines().map(str::trim).filter(|line| !line.is_empty());
    // Python names the error last, and the others first.
    let line = if reason.contains("Traceback (most") { lines.next_back() } else { lines.next() };
    let is_in_word = |c: char| c.is_alphanumeric() || c == '-';
    let mut group = String::new();
    for piece in line.unwrap_or_default().split_inclusive(|c| !is_in_word(c)) {
        let word = piece.trim_end_matches(|c| !is_in_word(c));
        group += if word.contains(|c: char| c.is_ascii_digit()) { "#" } else { word };
        group += &piece[word.len()..];
    }
    group.truncate(group.floor_char_boundary(LONGEST_GROUP));
    group
}

/// Whether `wanted` is a part of `reason` in any letter case, or is its group.
pub fn matches_reason(reason: &str, wanted: &str) -> bool {
    reason.to_lowercase().contains(&wanted.to_lowercase()) || reason_group(reason) == wanted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reasons_that_differ_in_an_id_share_a_group() {
        for (reason, group) in [
            ("order 17 not found", "order # not found"),
            ("no user 0193e5a2-aaaa-7bbb-8ccc-abcdefabcdef.\n at main", "no user #."),
            ("Traceback (most recent call last):\n  File x\nKeyError: 'é'\n", "KeyError: 'é'"),
            ("", ""),
        ] {
            assert_eq!(reason_group(reason), group);
            assert!(matches_reason(reason, group));
        }
        assert!(matches_reason("Order 17", "order 17") && !matches_reason("order 18", "order 17"));
    }
}
