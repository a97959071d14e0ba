use std::fmt::Display;

/// The fragments of SQL in which the databases differ. Times cross as microseconds since the Unix
/// epoch, and "now" is always the database's clock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// PostgreSQL.
    Postgres,
    /// MySQL and MariaDB.
    MySql,
    /// SQLite.
    Sqlite,
}

impl Dialect {
    /// The one of three that is meant for this database.
    pub fn pick<T>(self, postgres: T, mysql: T, sqlite: T) -> T {
        match self {
            Self::Postgres => postgres,
            Self::MySql => mysql,
            Self::Sqlite => sqlite,
        }
    }

    /// The time of this statement.
    pub fn now(self) -> &'static str {
        self.pick(
            "statement_timestamp()",
            "UTC_TIMESTAMP(6)",
            "(CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000)",
        )
    }

    /// The Unix epoch.
    pub fn epoch(self) -> &'static str {
        self.pick("timestamptz 'epoch'", "TIMESTAMP '1970-01-01 00:00:00'", "0")
    }

    /// `time` plus some microseconds.
    pub fn plus(self, time: &str, micros: impl Display) -> String {
        match self {
            Self::Postgres => format!("({time} + ({micros}) * interval '1 microsecond')"),
            Self::MySql => format!("({time} + INTERVAL ({micros}) MICROSECOND)"),
            Self::Sqlite => format!("({time} + ({micros}))"),
        }
    }

    /// The microseconds from `start` to `end`.
    pub fn micros_between(self, start: &str, end: &str) -> String {
        match self {
            // Clamped, as a timestamp may be infinite. LEAST alone would also turn NULL into a number.
            Self::Postgres => format!(
                "(1e6 * numeric_larger(-9e12, numeric_smaller(9e12, \
                 (extract(epoch FROM {end}) - extract(epoch FROM {start}))::numeric)))::bigint"
            ),
            Self::MySql => format!("TIMESTAMPDIFF(MICROSECOND, {start}, {end})"),
            Self::Sqlite => format!("({end} - {start})"),
        }
    }

    /// The outbox column that holds `deliver_at` in a form that can be compared.
    pub fn due(self) -> &'static str {
        self.pick("deliver_at", "deliver_at", "due")
    }

    /// `time` as a value for the outbox's `deliver_at`.
    pub fn deliver_at(self, time: &str) -> String {
        match self {
            // SQLite's clock drops the part of a millisecond, so one more keeps it from being early.
            Self::Sqlite => {
                format!(
                    "strftime('%Y-%m-%d %H:%M:%f', (({time} + 1999) / 1000) / 1000.0, 'unixepoch')"
                )
            }
            _ => time.to_owned(),
        }
    }

    /// Follows a table's name, to keep MySQL from scanning it, which would lock other writers' rows.
    pub fn by_index(self, index: &str) -> String {
        self.pick(String::new(), format!("FORCE INDEX ({index})"), String::new())
    }

    /// The start of a `DELETE` whose condition names primary keys.
    pub fn delete_from(self, table: impl Display) -> String {
        match self {
            Self::MySql => format!("DELETE {table} FROM {table} FORCE INDEX (PRIMARY)"),
            _ => format!("DELETE FROM {table}"),
        }
    }

    /// Statements as one transaction in one round trip, so that a client that freezes holds no lock.
    pub fn atomically(self, statements: &[String]) -> String {
        let statements = statements.join("; ");
        match self {
            Self::Postgres => statements,
            Self::MySql => format!("START TRANSACTION; {statements}; COMMIT"),
            Self::Sqlite => format!("BEGIN IMMEDIATE; {statements}; COMMIT"),
        }
    }
}
