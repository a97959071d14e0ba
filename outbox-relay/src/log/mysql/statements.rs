//! Recognises the SQL in a binlog that matters to a capture. It looks at words only, and errs
//! towards stopping.

use crate::log::capture::TableName;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Sql {
    Begin,
    Commit,
    /// Logged only when rows that came before it may have been undone.
    Rollback,
    XaStart,
    Truncate(TableName),
    /// Rows were changed, and the log does not say which.
    Write,
    Other,
}

impl Sql {
    pub fn read(text: &str, default_schema: &str) -> Self {
        let text = without_comments(text);
        let words: Vec<_> = words(text).take(2).map(str::to_ascii_uppercase).collect();
        match (words.first().map_or("", String::as_str), words.get(1).map_or("", String::as_str)) {
            ("BEGIN", "") => Self::Begin,
            ("COMMIT", _) => Self::Commit,
            ("ROLLBACK", _) => Self::Rollback,
            ("XA", "START") => Self::XaStart,
            ("TRUNCATE", _) => truncated(text, default_schema).map_or(Self::Write, Self::Truncate),
            ("INSERT" | "UPDATE" | "DELETE" | "REPLACE" | "LOAD" | "WITH" | "SELECT", _)
            | ("XA", "COMMIT")
            | ("SET", "STATEMENT") => Self::Write,
            _ => Self::Other,
        }
    }
}

/// Whether a statement may concern a table.
pub(super) fn mentions(text: &str, default_schema: &str, table: &TableName) -> bool {
    let has = |name: &str| {
        words(name).all(|part| words(text).any(|word| word.eq_ignore_ascii_case(part)))
    };
    has(&table.name) && (default_schema == table.schema || has(&table.schema))
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_' && c != '$')
        .filter(|word| !word.is_empty())
}

fn without_comments(mut text: &str) -> &str {
    loop {
        text = text.trim_start();
        let end = if text.starts_with("/*") {
            "*/"
        } else if text.starts_with("--") || text.starts_with('#') {
            "\n"
        } else {
            return text;
        };
        text = text.split_once(end).unwrap_or_default().1;
    }
}

/// Only the plain forms. Any other is taken for a write.
fn truncated(text: &str, default_schema: &str) -> Option<TableName> {
    let parts: Vec<_> =
        text.trim_end_matches([';', ' ', '\n']).split_whitespace().skip(1).collect();
    let target = match parts[..] {
        [target] => target,
        [table, target] if table.eq_ignore_ascii_case("TABLE") => target,
        _ => return None,
    };
    let (schema, name) = target.split_once('.').unwrap_or((default_schema, target));
    let bare = |name: &str| {
        Some(name.trim_matches(['`', '"']).to_owned())
            .filter(|name| !name.contains(['`', '"', '/', '#', '.']))
    };
    Some(TableName { schema: bare(schema)?, name: bare(name)? })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(schema: &str, name: &str) -> TableName {
        TableName { schema: schema.into(), name: name.into() }
    }

    #[test]
    fn statements_are_told_apart_past_comments_and_letter_case() {
        for (text, expected) in [
            (
                "/* app */ -- x\n truncate table `shop`.`orders`",
                Sql::Truncate(table("shop", "orders")),
            ),
            ("TRUNCATE orders;", Sql::Truncate(table("here", "orders"))),
            ("TRUNCATE `my orders`", Sql::Write),
            ("TRUNCATE TABLE`orders`", Sql::Write),
            ("TRUNCATE orders/*x*/", Sql::Write),
            ("SET STATEMENT max_statement_time=1 FOR TRUNCATE orders", Sql::Write),
            ("update orders set a = 1", Sql::Write),
            ("ROLLBACK TO `sp`", Sql::Rollback),
            ("ALTER TABLE orders ADD a INT", Sql::Other),
            ("/* never closed", Sql::Other),
        ] {
            assert_eq!(Sql::read(text, "here"), expected, "{text}");
        }
    }

    #[test]
    fn a_table_is_mentioned_only_by_its_whole_name_in_its_own_database() {
        let orders = table("shop", "orders");
        assert!(mentions("DELETE FROM Orders", "shop", &orders));
        assert!(mentions("DELETE FROM `shop`.`orders`", "other", &orders));
        assert!(!mentions("DELETE FROM orders", "other", &orders));
        assert!(!mentions("DELETE FROM orders_old", "shop", &orders));
    }
}
