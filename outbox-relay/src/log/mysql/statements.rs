//! Recognises the SQL in a binlog that matters to a capture, and errs towards stopping. No parser
//! in a library takes both servers' grammars, and only a statement's outline is needed.

use super::tokens::{Token, tokens};
use crate::log::capture::TableName;

/// Only the values of a write make a statement longer than this, and they are not needed.
const OUTLINE_TOKENS: usize = 100_000;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Sql {
    Begin,
    Commit,
    Savepoint(String),
    /// Of the transaction, or to a savepoint. It is logged along with the rows that it has undone.
    Rollback(Option<String>),
    XaStart,
    Truncate(TableName),
    /// Rows were changed, and the log does not say which. It has the words that name the tables which
    /// are written, if those can be told from the tables that are only read.
    Write(Option<String>),
    /// These tables lose or gain rows, or their name, with no event for each row.
    Reshape(Vec<TableName>, &'static str),
    DropDatabase(String),
    Other,
}

impl Sql {
    pub fn read(text: &str, default_schema: &str, is_mariadb: bool) -> Self {
        let tokens: Vec<_> = tokens(text, is_mariadb).take(OUTLINE_TOKENS).collect();
        let mut cursor = Cursor { rest: &tokens, default_schema };
        // MariaDB allows `SET STATEMENT variable = value FOR` before any statement.
        while cursor.take(&["SET", "STATEMENT"]) {
            cursor.skip_past(&["FOR"]);
        }
        // A statement that we do not understand may have changed rows.
        cursor.statement().unwrap_or(Self::Write(None))
    }
}

#[derive(Clone)]
struct Cursor<'a> {
    rest: &'a [Token],
    default_schema: &'a str,
}

impl Cursor<'_> {
    fn statement(&mut self) -> Option<Sql> {
        let verb = self.name()?.to_ascii_uppercase();
        Some(match &*verb {
            "BEGIN" if self.rest.is_empty() => Sql::Begin,
            "COMMIT" => Sql::Commit,
            "SAVEPOINT" => Sql::Savepoint(self.name()?.to_lowercase()),
            "ROLLBACK" if self.take(&["TO"]) => {
                self.take(&["SAVEPOINT"]);
                Sql::Rollback(Some(self.name()?.to_lowercase()))
            }
            "ROLLBACK" => Sql::Rollback(None),
            "XA" if self.take(&["START"]) => Sql::XaStart,
            "XA" if self.take(&["COMMIT"]) => Sql::Write(None),
            "TRUNCATE" => {
                self.take(&["TABLE"]);
                Sql::Truncate(self.table()?)
            }
            "DROP" | "CREATE" => self.drop_or_replace(&verb)?,
            "RENAME" if self.take_table_keyword() => self.renamed()?,
            "ALTER" => self.altered()?,
            "REPAIR" if self.skip_past(&["TABLE"]) || self.skip_past(&["TABLES"]) => {
                Sql::Reshape(self.tables()?, "REPAIR can drop rows that it cannot read")
            }
            // MariaDB runs the statement in `ANALYZE DELETE …`.
            "ANALYZE" if !self.clone().skip_past(&["TABLE"]) => Sql::Write(None),
            "INSERT" | "REPLACE" => {
                let modifiers = ["LOW_PRIORITY", "DELAYED", "HIGH_PRIORITY", "IGNORE", "INTO"];
                while modifiers.iter().any(|word| self.take(&[word])) {}
                Sql::Write(Some(self.table()?.to_string()))
            }
            "UPDATE" => Sql::Write(self.names_before("SET")),
            "DELETE" => Sql::Write(self.names_before("WHERE")),
            "LOAD" | "WITH" | "SELECT" | "IMPORT" => Sql::Write(None),
            _ => Sql::Other,
        })
    }

    /// The names up to this keyword, where it stands outside brackets.
    fn names_before(&self, keyword: &str) -> Option<String> {
        let (mut names, mut depth) = (Vec::new(), 0);
        for token in self.rest {
            match token {
                _ if depth == 0 && token.is_keyword(keyword) => return Some(names.join(" ")),
                Token::Word(name) | Token::Quoted(name) => names.push(&**name),
                Token::Sign('(') => depth += 1,
                Token::Sign(')') => depth -= 1,
                _ => {}
            }
        }
        None
    }

    fn drop_or_replace(&mut self, verb: &str) -> Option<Sql> {
        if verb == "CREATE" && !self.take(&["OR", "REPLACE"]) {
            return Some(Sql::Other);
        }
        Some(if self.take_table_keyword() {
            Sql::Reshape(self.tables()?, "the table was dropped or replaced")
        } else if self.take(&["DATABASE"]) || self.take(&["SCHEMA"]) {
            self.take(&["IF", "EXISTS"]);
            Sql::DropDatabase(self.name()?)
        } else {
            Sql::Other
        })
    }

    /// `a TO b, c TO d`
    fn renamed(&mut self) -> Option<Sql> {
        let mut tables = Vec::new();
        loop {
            tables.push(self.table()?);
            self.skip_past(&["TO"]);
            tables.push(self.table()?);
            if !self.take_sign(',') {
                return Some(if is_cut_over(&tables) {
                    Sql::Other
                } else {
                    Sql::Reshape(tables, RENAMED)
                });
            }
        }
    }

    fn altered(&mut self) -> Option<Sql> {
        self.take(&["ONLINE"]);
        let ignores_errors = self.take(&["IGNORE"]);
        if !self.take_table_keyword() {
            return Some(Sql::Other);
        }
        let mut tables = vec![self.table()?];
        let mut why = ignores_errors.then_some("ALTER IGNORE drops rows that do not fit");
        while !self.rest.is_empty() {
            if self.take_clause_that_moves_rows() {
                why = Some(MOVED);
            } else if self.take_words_before_other_table() {
                tables.push(self.table()?);
                why = Some(MOVED);
            } else if self.take(&["RENAME"]) {
                let renames_a_part =
                    ["COLUMN", "INDEX", "KEY"].iter().any(|part| self.take(&[part]));
                if !renames_a_part {
                    let _ = self.take(&["TO"]) || self.take(&["AS"]) || self.take_sign('=');
                    tables.push(self.table()?);
                    why = Some(RENAMED);
                }
            } else if self.take(&["ENGINE"]) {
                self.take_sign('=');
                if self.take(&["BLACKHOLE"]) && why.is_none() {
                    why = Some("its engine keeps no rows");
                }
            } else {
                self.rest = &self.rest[1..];
            }
        }
        Some(why.map_or(Sql::Other, |why| Sql::Reshape(tables, why)))
    }

    fn take_clause_that_moves_rows(&mut self) -> bool {
        for verb in ["DROP", "TRUNCATE", "EXCHANGE", "CONVERT", "DISCARD", "IMPORT", "REPAIR"] {
            if self.take(&[verb, "PARTITION"]) || self.take(&[verb, "TABLESPACE"]) {
                return true;
            }
        }
        // Reorganising list partitions drops the rows whose value is in no new list.
        self.take(&["REORGANIZE", "PARTITION"]) && self.skip_past(&["VALUES", "IN"])
    }

    /// The other table is one with which a partition is exchanged, or which it becomes or was.
    fn take_words_before_other_table(&mut self) -> bool {
        self.take(&["WITH", "TABLE"])
            || self.take(&["TO", "TABLE"])
            || self.take(&["CONVERT", "TABLE"])
    }

    fn take_table_keyword(&mut self) -> bool {
        self.take(&["TABLE"]) || self.take(&["TABLES"])
    }

    fn tables(&mut self) -> Option<Vec<TableName>> {
        let mut tables = vec![self.table()?];
        while self.take_sign(',') {
            tables.push(self.table()?);
        }
        Some(tables)
    }

    fn table(&mut self) -> Option<TableName> {
        self.take(&["IF", "EXISTS"]);
        self.take_sign('.');
        let first = self.name()?;
        Some(match self.take_sign('.') {
            true => TableName { schema: first, name: self.name()? },
            false => TableName { schema: self.default_schema.to_owned(), name: first },
        })
    }

    fn name(&mut self) -> Option<String> {
        let [Token::Word(name) | Token::Quoted(name), rest @ ..] = self.rest else { return None };
        self.rest = rest;
        Some(name.clone())
    }

    /// Moves past these keywords, if they come next.
    fn take(&mut self, keywords: &[&str]) -> bool {
        let Some((next, rest)) = self.rest.split_at_checked(keywords.len()) else { return false };
        let found = next.iter().zip(keywords).all(|(token, keyword)| token.is_keyword(keyword));
        if found {
            self.rest = rest;
        }
        found
    }

    fn take_sign(&mut self, sign: char) -> bool {
        let Some(rest) = self.rest.strip_prefix(&[Token::Sign(sign)]) else { return false };
        self.rest = rest;
        true
    }

    /// Moves past the next place where these keywords stand, if there is one.
    fn skip_past(&mut self, keywords: &[&str]) -> bool {
        let all = self.rest;
        for start in 0..all.len() {
            self.rest = &all[start..];
            if self.take(keywords) {
                return true;
            }
        }
        self.rest = all;
        false
    }
}

/// Whether these names of a `RENAME` put the copy that an online schema change has made in its table's
/// place. gh-ost, pt-online-schema-change, Spirit and LHM name their copies so. The rows stay the same.
fn is_cut_over(names: &[TableName]) -> bool {
    let [table, _, copy, target] = names else { return false };
    let name = &table.name;
    let is_its_copy = copy.name == format!("lhmn_{name}")
        || ["gho", "new"].iter().any(|suffix| {
            let prefix = copy.name.strip_suffix(&format!("{name}_{suffix}"));
            prefix
                .is_some_and(|prefix| !prefix.is_empty() && prefix.bytes().all(|byte| byte == b'_'))
        });
    table == target && is_its_copy
}

const RENAMED: &str = "the table was renamed, or another took its name";
const MOVED: &str = "a partition or a tablespace came or went, and the binlog lacks its rows";

/// Whether a statement may concern a table.
pub(super) fn mentions(text: &str, default_schema: &str, table: &TableName) -> bool {
    let has = |name: &str| {
        words(name).all(|part| words(text).any(|word| word.eq_ignore_ascii_case(part)))
    };
    has(&table.name) && (default_schema == table.schema || has(&table.schema))
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '$')
        .filter(|word| !word.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(schema: &str, name: &str) -> TableName {
        TableName { schema: schema.into(), name: name.into() }
    }

    fn read(text: &str) -> Sql {
        Sql::read(text, "here", true)
    }

    #[test]
    fn a_truncate_is_known_in_each_spelling() {
        for text in [
            "TRUNCATE orders;",
            "/* app */ -- x\n # y\n truncate table `here` . `orders`",
            "TRUNCATE TABLE`orders`",
            "TRUNCATE \"orders\"",
            "TRUNCATE orders/*x*/ NOWAIT",
            "/*!50000 TRUNCATE TABLE orders */",
            "/*!TRUNCATE*/ /*M!100000 TABLE */ /* 99999 other */ orders",
            "SET STATEMENT sql_mode='FOR DROP' FOR TRUNCATE orders WAIT 5",
        ] {
            assert_eq!(read(text), Sql::Truncate(table("here", "orders")), "{text}");
        }
        assert_eq!(read("TRUNCATE `my ``orders`"), Sql::Truncate(table("here", "my `orders")));
        assert_eq!(Sql::read("/*M! TRUNCATE a */ DROP USER b", "here", false), Sql::Other);
    }

    #[test]
    fn what_takes_rows_or_a_name_without_events_names_each_table() {
        for (text, names) in [
            ("DROP TABLE IF EXISTS `a`,b /* generated by server */", &["a", "b"][..]),
            ("CREATE OR REPLACE TABLE a (b INT, c INT)", &["a"]),
            ("RENAME TABLE a NOWAIT TO b, c TO a", &["a", "b", "c", "a"]),
            ("ALTER TABLE a ADD x INT, RENAME AS b", &["a", "b"]),
            ("ALTER TABLE a TRUNCATE PARTITION ALL", &["a"]),
            ("alter online table a drop partition p0", &["a"]),
            ("ALTER TABLE a EXCHANGE PARTITION p WITH TABLE b", &["a", "b"]),
            ("ALTER TABLE a CONVERT PARTITION p TO TABLE b", &["a", "b"]),
            ("ALTER TABLE a CONVERT TABLE b TO PARTITION p VALUES LESS THAN (9)", &["a", "b"]),
            ("ALTER TABLE a DISCARD TABLESPACE", &["a"]),
            ("ALTER IGNORE TABLE a ADD UNIQUE (x)", &["a"]),
            ("ALTER TABLE a ENGINE = Blackhole", &["a"]),
            ("REPAIR TABLE a, b", &["a", "b"]),
        ] {
            let Sql::Reshape(tables, _) = read(text) else { panic!("{text}") };
            assert_eq!(
                tables,
                Vec::from_iter(names.iter().map(|name| table("here", name))),
                "{text}"
            );
        }
        assert_eq!(read("DROP SCHEMA IF EXISTS shop"), Sql::DropDatabase("shop".into()));
    }

    #[test]
    fn other_statements_are_told_apart() {
        let writes = |names: &str| Sql::Write(Some(names.into()));
        for (text, expected) in [
            ("update orders set a = 1", writes("orders")),
            (
                "UPDATE (SELECT CAST(a AS CHAR CHARACTER SET x)) b, c SET d = 'e'",
                writes("SELECT CAST a AS CHAR CHARACTER SET x b c"),
            ),
            ("DELETE FROM sums WHERE name = \"orders\"", writes("FROM sums")),
            ("REPLACE INTO `percona`.sums SELECT COUNT(*) FROM orders", writes("percona.sums")),
            ("ANALYZE DELETE FROM orders", Sql::Write(None)),
            ("SET STATEMENT a=1 FOR INSERT IGNORE orders VALUES (1)", writes("here.orders")),
            (
                "rename /* gh-ost */ table `s`.`a` to `s`.`_a_del`, `s`.`_a_gho` to `s`.`a`",
                Sql::Other,
            ),
            ("RENAME TABLE a TO _a_old, __a_new TO a", Sql::Other),
            ("ROLLBACK TO `Sp`", Sql::Rollback(Some("sp".into()))),
            ("SET STATEMENT a=1 FOR ALTER TABLE orders ADD a INT", Sql::Other),
            (
                "ALTER TABLE orders RENAME COLUMN a TO b, COMMENT 'it\\'s DROP PARTITION'",
                Sql::Other,
            ),
            ("ALTER TABLE orders CONVERT TO CHARACTER SET utf8mb4, ENGINE InnoDB", Sql::Other),
            ("DROP /*!40005 TEMPORARY */ TABLE orders", Sql::Other),
            ("ANALYZE TABLE orders", Sql::Other),
        ] {
            assert_eq!(read(text), expected, "{text}");
        }
    }

    #[test]
    fn no_text_makes_it_panic() {
        let pieces = [
            "ALTER ",
            "TABLE ",
            "RENAME ",
            "SET STATEMENT ",
            "/*!",
            "*/",
            "/*",
            "`",
            "'",
            "\\",
            "é",
            ".",
            ",",
            "-- ",
            "a ",
        ];
        let mut random = fastrand::Rng::with_seed(7);
        let texts = std::iter::repeat_with(|| -> String {
            (0..random.usize(..9)).map(|_| pieces[random.usize(..pieces.len())]).collect()
        });
        assert!(texts.take(20_000).filter(|text| read(text) == Sql::Other).count() > 0);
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
