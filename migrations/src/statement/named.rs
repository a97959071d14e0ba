//! Finds a statement in a file of them, by its name.

use super::{Dialect, Draft};
use crate::Table;

const NAME_LINE: &[u8] = b"\n-- name: ";

/// One statement, as each database has it.
#[derive(Debug, Clone, Copy)]
pub struct Sql {
    /// For PostgreSQL.
    pub postgres: &'static str,
    /// For MySQL and MariaDB.
    pub mysql: &'static str,
    /// For SQLite.
    pub sqlite: &'static str,
}

/// The [`Sql`] with this name, from the three files beside the caller's. A file that lacks it fails
/// the build. `sql!("name" in mysql)` is for a statement that only some databases need.
#[doc(hidden)]
#[macro_export]
macro_rules! statement_named {
    ($name:literal) => { $crate::statement_named!($name in postgres, mysql, sqlite) };
    ($name:literal in $($database:ident),+) => {
        const {
            let mut sql = $crate::internal::Sql::NOWHERE;
            $(sql.$database = $crate::internal::named(
                include_str!(concat!(stringify!($database), ".sql")),
                $name,
            );)+
            sql
        }
    };
}

impl Sql {
    /// Every database refuses it, so using it by mistake cannot pass unnoticed.
    pub const NOWHERE: Self = Self::everywhere("NO SUCH STATEMENT FOR THIS DATABASE");

    /// A statement that is the same for every database.
    pub const fn everywhere(text: &'static str) -> Self {
        Self { postgres: text, mysql: text, sqlite: text }
    }

    /// Its text as it was written.
    pub fn text(self, dialect: Dialect) -> &'static str {
        match dialect {
            Dialect::Postgres => self.postgres,
            Dialect::MySql => self.mysql,
            Dialect::Sqlite => self.sqlite,
        }
    }

    /// Starts to fill it in, for the outbox `table`.
    pub fn draft(self, dialect: Dialect, table: &Table) -> Draft {
        Draft::new(self.text(dialect), dialect, table.clone())
    }
}

/// What `file` has between the line `-- name: NAME` and the next such line.
pub const fn named(file: &'static str, name: &str) -> &'static str {
    let bytes = file.as_bytes();
    let mut line = next_name_line(bytes, 0);
    while line < bytes.len() {
        let name_at = line + NAME_LINE.len();
        let body_at = name_at + name.len();
        let next_line = next_name_line(bytes, name_at);
        if has_at(bytes, name_at, name.as_bytes()) && bytes[body_at].is_ascii_whitespace() {
            return file.split_at(next_line).0.split_at(body_at).1;
        }
        line = next_line;
    }
    panic!("a file of statements lacks this name");
}

/// The end of `bytes` if there is no further one.
const fn next_name_line(bytes: &[u8], mut from: usize) -> usize {
    while from < bytes.len() && !(bytes[from] == b'\n' && has_at(bytes, from, NAME_LINE)) {
        from += 1;
    }
    from
}

const fn has_at(bytes: &[u8], at: usize, wanted: &[u8]) -> bool {
    let mut index = 0;
    while index < wanted.len() && at + index < bytes.len() && bytes[at + index] == wanted[index] {
        index += 1;
    }
    index == wanted.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_finds_only_its_own_statement_with_either_line_end() {
        let unix = "-- File.\n-- name: look_again\nSELECT 1\n\n-- name: look\nSELECT 2\n";
        for file in [unix, unix.replace('\n', "\r\n").leak()] {
            assert_eq!(named(file, "look_again").trim(), "SELECT 1");
            assert_eq!(named(file, "look").trim(), "SELECT 2");
        }
    }
}
