//! Failures that differ only in an id or a number are one failure to an operator.
//!
//! Merging two errors is worse than splitting one, as an operator deletes by group.

use crate::names::stable_hash;

const LONGEST_GROUP: usize = 160;
const BEFORE_A_NAME: [&str; 4] = ["exchange not found: \"", "exchange \"", "queue \"", "queue '"];
/// The number after one of these tells one error from another.
const BEFORE_A_CODE: [&str; 13] = [
    "http",
    "http/#.#",
    "http/#",
    "status",
    "statuscode",
    "code",
    "error",
    "errno",
    "sqlstate",
    "signal",
    "returned",
    "answered",
    "码",
];
const WORDS_OF_FAILURE: [&str; 13] = [
    "error",
    "fail",
    "exception",
    "fatal",
    "refused",
    "denied",
    "timed out",
    "invalid",
    "not found",
    "cannot",
    "http",
    "错误",
    "失败",
];

/// The name that `reason` shares with reasons of its kind: its telling lines, with `#` for each
/// number and id.
pub fn reason_group(reason: &str) -> String {
    let mut group = without_ids(&telling_lines(reason));
    if group.len() > LONGEST_GROUP {
        let hash = stable_hash(&[group.as_bytes()]);
        group.truncate(group.floor_char_boundary(LONGEST_GROUP));
        group += &format!("… {:08x}", hash as u32);
    }
    group
}

/// Whether `wanted` is a part of `reason` in any letter case, or is its group.
pub fn matches_reason(reason: &str, wanted: &str) -> bool {
    reason.to_lowercase().contains(&wanted.to_lowercase()) || reason_group(reason) == wanted
}

/// A command's reason is the end of its standard error, with log lines before the error and a stack
/// trace around it.
fn telling_lines(reason: &str) -> String {
    let is_noise = |line: &&str| {
        line.is_empty()
            || line.starts_with(char::is_whitespace)
            || ["Node.js v", "note: run with", "Traceback (most"]
                .iter()
                .any(|start| line.starts_with(start))
    };
    let lines = Vec::from_iter(reason.trim().lines().filter(|line| !is_noise(line)));
    let from_the_end = || lines.iter().rev().copied();
    let tells_of_failure = |line: &&str| {
        let line = line.to_lowercase();
        WORDS_OF_FAILURE.iter().any(|word| line.contains(word))
    };
    if let Some(exception) = from_the_end().find(|line| names_an_exception(line)) {
        return exception.trim_end().into();
    }
    // A log line may have such a word too, so the last line always counts.
    let last = lines.last().copied().unwrap_or_default();
    match from_the_end().find(tells_of_failure).filter(|line| *line != last) {
        Some(earlier) => format!("{} … {}", earlier.trim_end(), last.trim_end()),
        None => last.trim_end().into(),
    }
}

/// As in `TypeError: …`, `Error [ERR_X]: …` and Go's `panic: …`.
fn names_an_exception(line: &str) -> bool {
    let first_word = line.split([':', ' ']).next().unwrap_or_default();
    first_word == "panic" || ["Error", "Exception"].iter().any(|end| first_word.ends_with(end))
}

fn without_ids(line: &str) -> String {
    let is_in_word = |c: char| c.is_ascii_alphanumeric() || c == '-';
    let mut group = String::new();
    let mut rest = line;
    while let Some(start) = rest.find(is_in_word) {
        let (between_words, from_word) = rest.split_at(start);
        group += between_words;
        // The name of a queue or an exchange stays whole, up to its closing quote.
        let is_name = BEFORE_A_NAME.iter().any(|before| group.ends_with(before));
        let end =
            if is_name { from_word.find(['"', '\'']) } else { from_word.find(|c| !is_in_word(c)) };
        let (word, after) = from_word.split_at(end.unwrap_or(from_word.len()));
        let stays = is_name || word.split('-').all(is_plain_word) || is_code(&group, word, after);
        group += if stays { word } else { "#" };
        rest = after;
    }
    group + rest
}

/// With a digit, it is a word only if it is as short as `v2`, `s3` and `utf8`.
fn is_plain_word(word: &str) -> bool {
    let digits = word.bytes().filter(u8::is_ascii_digit).count();
    let is_hex = word.len() >= 4 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_short_name = word.len() <= 6 && word.starts_with(char::is_alphabetic) && !is_hex;
    digits == 0 || (digits == 1 && is_short_name)
}

/// Whether `word` is a number that tells one error from another, such as a status or a port.
fn is_code(before: &str, word: &str, after: &str) -> bool {
    // A client's own port is a high one, and differs each time.
    if ["#.#.#.#:", "localhost:"].iter().any(|host| before.ends_with(host)) {
        return matches!(word.parse(), Ok(1..32_768));
    }
    (word.len() <= 5 && announces_a_code(before)) || is_status_with_title(word, after)
}

fn announces_a_code(before: &str) -> bool {
    let before = before.trim_end_matches([' ', ':', '=', '(', '：', '"', '\'']);
    let last_word = before.rsplit([' ', '(', '[', '_', '"', '\'']).next().unwrap_or_default();
    let last_word = last_word.to_lowercase();
    // Chinese puts no spaces between its words.
    let is_known =
        |known: &&str| last_word == *known || (!known.is_ascii() && last_word.ends_with(known));
    BEFORE_A_CODE.iter().any(is_known) || last_word.ends_with("httperror")
}

/// As in "503 Service Unavailable".
fn is_status_with_title(word: &str, after: &str) -> bool {
    let title = after.strip_prefix(' ').unwrap_or_default();
    matches!(word.parse(), Ok(400..600)) && title.starts_with(|c: char| c.is_ascii_uppercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_keeps_what_tells_errors_apart_and_no_more() {
        let node = "/app/a.js:3\n  throw error\n  ^\n\nTypeError: no user 7\n    at f (/app/a.js:3:9)\n\nNode.js v22.1.0";
        for (reason, group) in [
            ("order 17 not found", "order # not found"),
            ("order-17 of user123 took 250ms", "# of # took #"),
            ("no user 0193e5a2-aaaa-7bbb-8ccc-abcdefabcdef.\n at main", "no user #."),
            ("Traceback (most recent call last):\n  File x\nKeyError: 'é'\n", "KeyError: 'é'"),
            ("cannot reach payments-v2 or s3-uploads", "cannot reach payments-v2 or s3-uploads"),
            (
                "exchange not found: \"eu.2024\"; declare it",
                "exchange not found: \"eu.2024\"; declare it",
            ),
            ("HTTP 404 for order 404", "HTTP 404 for order #"),
            ("got 503 Service Unavailable", "got 503 Service Unavailable"),
            ("the command ended with exit status: 3", "the command ended with exit status: 3"),
            ("HTTP 503\n<html>\n</html>", "HTTP 503 … </html>"),
            ("订单17不存在", "订单#不存在"),
            ("库存不足3件，状态码：409", "库存不足#件，状态码：409"),
            (node, "TypeError: no user #"),
            ("INFO handling order 7\r\nthe card has expired\r\n", "the card has expired"),
            ("starting\ncannot connect\nbye", "cannot connect … bye"),
            ("0 errors so far\nno such customer", "# errors so far … no such customer"),
            ("HTTPError: 404", "HTTPError: 404"),
            ("KeyError: 404", "KeyError: #"),
            ("it said {\"status\":503}", "it said {\"status\":503}"),
            ("read 10.0.0.1:54321, 10.0.0.2:5432", "read #.#.#.#:#, #.#.#.#:5432"),
            ("", ""),
        ] {
            assert_eq!(reason_group(reason), group);
            assert!(matches_reason(reason, group));
        }
        assert!(matches_reason("Order 17", "order 17") && !matches_reason("order 18", "order 17"));
    }

    #[test]
    fn long_reasons_that_differ_at_their_ends_stay_apart() {
        let [a, b] = ["a", "b"].map(|end| reason_group(&("é".repeat(500) + end)));
        assert!(a != b && a.len() < 200);
    }
}
