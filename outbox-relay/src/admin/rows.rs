//! Listing rows for people.

use std::fmt;

use chrono::{DateTime, Utc};
use serde::Serialize;
use surehop_core::internal::matches_reason;
use surehop_migrations::DatabaseError;
use surehop_migrations::sql::{Row, Statement};

use super::OutboxAdmin;
use crate::schedule::State;
use crate::store::{MAX_LIST, Sql};

/// No name that can be sent is longer.
const LONGEST_NAME: usize = 255;
const LONGEST_REASON: usize = 4096;
const LONGEST_JSON: usize = 1 << 20;

/// What a row waits for. [`Counts`](crate::Counts) explains each.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum RowState {
    /// The relay.
    Ready,
    /// Its time. A timer that is due is listed here until the relay takes it.
    Scheduled,
    /// Its next attempt.
    Retrying,
    /// A full queue or a rate limit.
    Deferred,
    /// An earlier row of its ordering key.
    Held,
    /// An operator.
    Parked,
}

const SET_ASIDE: [(RowState, State); 4] = [
    (RowState::Retrying, State::Retrying),
    (RowState::Deferred, State::Deferred),
    (RowState::Held, State::Held),
    (RowState::Parked, State::Parked),
];

impl fmt::Display for RowState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// An outbox row, without its body and headers. A name that is over its limit is cut, and ends in `…`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct OutboxRow {
    /// The row's id, by which to retry, discard or cancel it.
    pub id: i64,
    /// What it waits for.
    pub state: RowState,
    /// Its message id.
    pub message_id: String,
    /// Its exchange.
    pub exchange: String,
    /// Its routing key.
    pub routing_key: String,
    /// The key whose later rows wait for it.
    pub ordering_key: Option<String>,
    /// The name of its timer.
    pub timer_key: Option<String>,
    /// How often it failed.
    pub attempts: u32,
    /// Why it failed last. Empty if it never did.
    pub reason: String,
    /// When it was enqueued, or fell due if it was a timer.
    pub created_at: DateTime<Utc>,
    /// When a timer fires, or a retry comes.
    pub due_at: Option<DateTime<Utc>>,
}

/// The rest of a row, as it is stored, with up to 1 MiB of each JSON column. In a parked row, any of it may be what is wrong.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct RowContent {
    /// The `content_type` column.
    pub content_type: Option<String>,
    /// The `headers` column.
    pub headers: Option<String>,
    /// The `properties` column.
    pub properties: Option<String>,
    /// The start of the body.
    pub body: Vec<u8>,
    /// The size of the whole body.
    pub body_bytes: u64,
}

/// Picks rows. A row must meet every condition that is set.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RowFilter {
    /// Its message id.
    pub message_id: Option<String>,
    /// Its timer key.
    pub timer_key: Option<String>,
    /// A part of its reason in any letter case, or the reason's group.
    pub reason: Option<String>,
}

impl OutboxAdmin {
    /// Passes each row in `state` that `filter` picks to `each`, for as long as that returns true.
    /// Timers come in the order in which they fire, and other rows by id.
    pub async fn scan(
        &self,
        state: RowState,
        filter: &RowFilter,
        mut each: impl FnMut(OutboxRow) -> bool + Send,
    ) -> Result<(), DatabaseError> {
        let mut last = None;
        loop {
            let page = self.rows(self.page(state, filter, last.as_ref())).await?;
            last = page.get(MAX_LIST - 1).cloned();
            let wanted = |row: &OutboxRow| {
                filter.reason.as_ref().is_none_or(|part| matches_reason(&row.reason, part))
            };
            if !page.into_iter().filter(wanted).all(&mut each) || last.is_none() {
                return Ok(());
            }
        }
    }

    /// The first `limit` rows that [`scan`](Self::scan) gives.
    pub async fn list(
        &self,
        state: RowState,
        filter: &RowFilter,
        limit: usize,
    ) -> Result<Vec<OutboxRow>, DatabaseError> {
        let mut rows = Vec::new();
        self.scan(state, filter, |row| {
            rows.push(row);
            rows.len() < limit
        })
        .await?;
        rows.truncate(limit);
        Ok(rows)
    }

    /// One row, with up to `body_bytes` of its body. `None` if it was sent or deleted.
    pub async fn show(
        &self,
        id: i64,
        body_bytes: u32,
    ) -> Result<Option<(OutboxRow, RowContent)>, DatabaseError> {
        let Sql { dialect, table } = &self.sql;
        let body = dialect.pick("body", "body", "CAST(body AS BLOB)");
        let query = format!(
            "SELECT {}, {}, {}, {}, substr({body}, 1, {}), octet_length(body)+{} \
             FROM {table} WHERE id = {id}",
            self.columns(),
            Sql::cut("content_type", LONGEST_NAME),
            Sql::cut("headers", LONGEST_JSON),
            Sql::cut("properties", LONGEST_JSON),
            body_bytes.min(i32::MAX as u32),
            dialect.pick("0::bigint", "0", "0"),
        );
        let rows = self.query(Statement::once(query)).await?;
        let Some(row) = rows.first() else { return Ok(None) };
        let content = RowContent {
            content_type: cut_text(&**row, 11, LONGEST_NAME)?,
            headers: cut_text(&**row, 12, LONGEST_JSON)?,
            properties: cut_text(&**row, 13, LONGEST_JSON)?,
            body: row.bytes(14)?.unwrap_or_default().to_vec(),
            body_bytes: row.integer(15)?.unsigned_abs(),
        };
        Ok(Some((outbox_row(&**row)?, content)))
    }

    fn columns(&self) -> String {
        let dialect = self.sql.dialect;
        let [created_at, due_at] =
            ["created_at", dialect.due()].map(|time| dialect.micros_between(dialect.epoch(), time));
        let names = ["state", "message_id", "exchange", "routing_key", "ordering_key", "timer_key"];
        let names = names.map(|name| Sql::cut(name, LONGEST_NAME)).join(", ");
        let reason = Sql::cut("last_error", LONGEST_REASON);
        format!("id, {names}, attempts, {reason}, {created_at}, {due_at}")
    }

    fn page(&self, state: RowState, filter: &RowFilter, after: Option<&OutboxRow>) -> Statement {
        let (sql, due) = (&self.sql, self.sql.dialect.due());
        let (mut rows, order) = match SET_ASIDE.iter().find(|(public, _)| *public == state) {
            Some((_, State::Retrying)) => (sql.timed(State::Retrying), "id".to_owned()),
            Some(&(_, stored)) => (sql.in_state(stored), "id".to_owned()),
            None if state == RowState::Ready => (sql.ready(), "id".to_owned()),
            None => (sql.timed(State::Pending), format!("{due}, id")),
        };
        match after.map(|row| (row.id, row.due_at.filter(|_| state == RowState::Scheduled))) {
            Some((id, Some(time))) => {
                let time = sql.dialect.plus(sql.dialect.epoch(), time.timestamp_micros());
                rows += &format!(" AND {due} >= {time} AND ({due} > {time} OR id > {id})");
            }
            Some((id, None)) => rows += &format!(" AND id > {id}"),
            None => {}
        }
        let mut page = Statement::once("");
        for (column, value) in
            [("message_id", &filter.message_id), ("timer_key", &filter.timer_key)]
        {
            if let Some(value) = value {
                // MySQL would compare text without regard to letter case.
                rows +=
                    &format!(" AND {column} = {}", sql.dialect.pick("?", "CAST(? AS BINARY)", "?"));
                page = page.text(value);
            }
        }
        page.text = format!("SELECT {} {rows} ORDER BY {order} LIMIT {MAX_LIST}", self.columns());
        page
    }

    async fn rows(&self, query: Statement) -> Result<Vec<OutboxRow>, DatabaseError> {
        let rows = self.query(query).await?;
        Ok(rows.iter().map(|row| outbox_row(&**row)).collect::<sqlx::Result<_>>()?)
    }
}

fn outbox_row(row: &dyn Row) -> sqlx::Result<OutboxRow> {
    let name = |column| cut_text(row, column, LONGEST_NAME);
    let text = |column| name(column).map(Option::unwrap_or_default);
    // A time may be infinite.
    let time = |micros: i64| {
        let end = if micros < 0 { DateTime::<Utc>::UNIX_EPOCH } else { DateTime::<Utc>::MAX_UTC };
        DateTime::from_timestamp_micros(micros).unwrap_or(end)
    };
    let (stored, due_at) = (text(1)?, row.optional_integer(10)?.map(time));
    let pending = if due_at.is_some() { RowState::Scheduled } else { RowState::Ready };
    let aside = SET_ASIDE.iter().find(|(_, state)| state.name() == stored);
    Ok(OutboxRow {
        id: row.integer(0)?,
        state: aside.map_or(pending, |&(state, _)| state),
        message_id: text(2)?,
        exchange: text(3)?,
        routing_key: text(4)?,
        ordering_key: name(5)?,
        timer_key: name(6)?,
        attempts: u32::try_from(row.integer(7)?).unwrap_or_default(),
        reason: cut_text(row, 8, LONGEST_REASON)?.unwrap_or_default(),
        created_at: time(row.optional_integer(9)?.unwrap_or_default()),
        due_at,
    })
}

fn cut_text(row: &dyn Row, column: usize, longest: usize) -> sqlx::Result<Option<String>> {
    Ok(row.lossy_text(column)?.map(|text| match text.char_indices().nth(longest) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }))
}
