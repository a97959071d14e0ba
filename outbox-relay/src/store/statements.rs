//! The fragments that the relay's statements share.

use surehop_migrations::Table;
use surehop_migrations::sql::{Dialect, Statement, list};

use crate::schedule::{Id, Print, State};

/// What a timer carries over when it becomes a new row.
const MESSAGE_COLUMNS: &str = "exchange, routing_key, body, message_id, content_type, headers, properties, mandatory, ordering_key";

#[derive(Debug, Clone)]
pub(crate) struct Sql {
    pub dialect: Dialect,
    pub table: Table,
}

impl Sql {
    /// A row's weight, found without reading its body.
    pub fn bytes(&self) -> &'static str {
        self.dialect.pick(
            "octet_length(body)::bigint + COALESCE(octet_length(headers), 0) + COALESCE(octet_length(properties), 0)",
            "size",
            "octet_length(body) + COALESCE(octet_length(headers), 0) + COALESCE(octet_length(properties), 0)",
        )
    }

    /// A text column, cut to one character more than `longest` if it has more bytes than that. Some
    /// columns have no limit of their own.
    pub fn cut(column: &str, longest: usize) -> String {
        let kept = longest + 1;
        format!(
            "CASE WHEN octet_length({column}) > {longest} THEN substr({column}, 1, {kept}) ELSE {column} END"
        )
    }

    /// A row's [`Print`]: a number, or on SQLite digits and colons.
    pub fn print(&self) -> &'static str {
        self.dialect.pick(
            "hashtextextended(concat(message_id, extract(epoch FROM created_at)), id)",
            "CAST(CRC32(CONCAT_WS('', message_id, created_at)) + (id & 0x3FFFFFFF) * 4294967296 AS SIGNED)",
            "(id || ':' || hex(substr(message_id, 1, 255)) || ':' || hex(created_at))",
        )
    }

    /// The ids and the prints, each as the inside of a list.
    pub fn lists<'a>(rows: impl Iterator<Item = (Id, &'a Print)>) -> (String, String) {
        let (ids, prints): (Vec<_>, Vec<_>) = rows.map(|(id, print)| (id, &**print)).unzip();
        (list(ids), prints.join(","))
    }

    /// The condition for these very rows.
    pub fn exactly<'a>(&self, rows: impl Iterator<Item = (Id, &'a Print)>) -> String {
        let (ids, prints) = Self::lists(rows);
        format!("id IN ({ids}) AND {} IN ({prints})", self.print())
    }

    pub fn record_sent(&self, condition: &str) -> String {
        let Self { dialect, table } = self;
        format!(
            "INSERT INTO {table}_sent (message_id, exchange, routing_key, sent_at) \
             SELECT message_id, exchange, routing_key, {} FROM {table} {} WHERE {condition}",
            dialect.now(),
            dialect.by_index("PRIMARY")
        )
    }

    /// `FROM … WHERE …` for the rows in a state, by the index that leads to them.
    pub fn in_state(&self, state: State) -> String {
        format!(
            "FROM {} {} WHERE state = '{}'",
            self.table,
            self.dialect.by_index("by_state"),
            state.name()
        )
    }

    /// Pending rows that are no timers.
    pub fn ready(&self) -> String {
        format!(
            "{} {} AND {} IS NULL",
            self.in_state(State::Pending),
            self.unwaiting(),
            self.dialect.due()
        )
    }

    /// Timers, or retries.
    pub fn timed(&self, state: State) -> String {
        format!(
            "{} {} AND {} IS NOT NULL",
            self.in_state(state),
            self.unwaiting(),
            self.dialect.due()
        )
    }

    /// Timers or retries whose time has come.
    pub fn due(&self, state: State) -> String {
        format!("{} AND {} <= {}", self.timed(state), self.dialect.due(), self.dialect.now())
    }

    /// Always true for these rows, but the index of MySQL and SQLite needs to be told.
    fn unwaiting(&self) -> &'static str {
        self.dialect.pick("", "AND waits_for = 0", "AND waits_for = 0")
    }

    /// The order by id, among rows that have no time, written so that the index gives it.
    pub fn by_id(&self) -> &'static str {
        self.dialect.pick(
            "ORDER BY id",
            "ORDER BY state, waits_for, deliver_at, id",
            "ORDER BY due, id",
        )
    }

    /// The microseconds until the first timer or retry.
    pub fn until_first(&self, state: State) -> String {
        let due = self.dialect.due();
        // MariaDB takes the date 0000-00-00, and gives NULL for the time until it.
        let micros = self.dialect.micros_between(self.dialect.now(), due);
        format!("(SELECT COALESCE({micros}, 0) {} ORDER BY {due} LIMIT 1)", self.timed(state))
    }

    pub fn list_due(&self, state: State, limit: usize) -> Statement {
        let (bytes, due) = (self.bytes(), self.dialect.due());
        Statement::once(format!(
            "SELECT id, {bytes} {} ORDER BY {due}, id LIMIT {limit}",
            self.due(state)
        ))
    }

    /// Gives due timers new ids, which puts each at the tail of its key and out of reach of a
    /// cancel. It skips those that a user's open transaction has cancelled or moved.
    pub fn take_timers(&self, count: usize) -> Statement {
        let (Self { dialect, table }, due) = (self, self.dialect.due());
        let first =
            format!("SELECT id {} ORDER BY {due}, id LIMIT {count}", self.due(State::Pending));
        let mark = dialect.pick(
            format!("UPDATE {table} SET state = 'taken' WHERE id = ANY(ARRAY({first} FOR UPDATE SKIP LOCKED))"),
            format!(
                "UPDATE ({first} FOR UPDATE SKIP LOCKED) due STRAIGHT_JOIN {table} FORCE INDEX (PRIMARY) \
                 ON {table}.id = due.id SET {table}.state = 'taken'"
            ),
            format!("UPDATE {table} SET state = 'taken' WHERE id IN ({first})"),
        );
        let taken = format!(
            "FROM {table} {} WHERE state = 'taken' {}",
            dialect.by_index("by_state"),
            dialect.pick("AND deliver_at IS NOT NULL", "", "")
        );
        Statement::once(dialect.atomically(&[
            mark,
            format!("INSERT INTO {table} ({MESSAGE_COLUMNS}) SELECT {MESSAGE_COLUMNS} {taken} ORDER BY {due}, id"),
            format!("DELETE {} {taken}", dialect.pick(String::new(), table.to_string(), String::new())),
        ]))
    }
}
