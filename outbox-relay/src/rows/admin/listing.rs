//! Listing rows for people.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use surehop_core::internal::matches_reason;
use surehop_migrations::DatabaseError;
use surehop_migrations::internal::Row;

use super::OutboxAdmin;
use super::row::{OutboxRow, RowContent, RowFilter, RowState};
use super::statements::Cursor;
use crate::rows::timer_key::timer_name;
use crate::rows::{MAX_LIST, State};

// The statements cut each text one character after these lengths.
/// No name that can be sent is longer.
const LONGEST_NAME: usize = 255;
const LONGEST_REASON: usize = 4096;
const LONGEST_JSON: usize = 1 << 20;
/// Each may have 16 MiB.
const BODIES_AT_ONCE: usize = 8;

impl OutboxAdmin {
    /// Passes each row in `state` that `filter` picks to `each`, for as long as that returns true.
    /// Timers come in the order in which they fire, and other rows by id.
    pub async fn scan(
        &self,
        state: RowState,
        filter: &RowFilter,
        mut each: impl FnMut(OutboxRow) -> bool + Send,
    ) -> Result<(), DatabaseError> {
        self.scan_with_bodies(state, filter, false, |row, _| each(row)).await
    }

    /// Like `scan`. With `reads_bodies`, each row comes with all its content.
    #[doc(hidden)]
    pub async fn scan_with_bodies(
        &self,
        state: RowState,
        filter: &RowFilter,
        reads_bodies: bool,
        mut each: impl FnMut(OutboxRow, Option<RowContent>) -> bool + Send,
    ) -> Result<(), DatabaseError> {
        let has_reason = |row: &OutboxRow| {
            filter.reason.as_ref().is_none_or(|part| matches_reason(&row.reason, part))
        };
        let mut after = None;
        loop {
            let listed = self.query(self.statements.list(state, filter, after)).await?;
            let ids = listed.iter().map(|row| row.integer(0)).collect::<sqlx::Result<Vec<_>>>()?;
            let mut rows = self.describe(&ids).await?;
            rows.retain(has_reason);
            for rows in rows.chunks(BODIES_AT_ONCE) {
                let mut contents = HashMap::new();
                if reads_bodies {
                    let ids: Vec<_> = rows.iter().map(|row| row.id).collect();
                    contents = self.contents(&ids, u32::MAX).await?;
                }
                for row in rows {
                    let goes_on = each(row.clone(), contents.remove(&row.id));
                    if !goes_on {
                        return Ok(());
                    }
                }
            }
            let Some(last) = listed.get(MAX_LIST - 1) else { return Ok(()) };
            let due_micros =
                if state == RowState::Scheduled { last.optional_integer(1)? } else { None };
            after = Some(Cursor { id: last.integer(0)?, due_micros: due_micros.unwrap_or(0) });
        }
    }

    /// Up to `limit` rows in any state that have `name` as their message id, ordering key, timer key
    /// or correlation id. It reads the whole table.
    pub async fn find(&self, name: &str, limit: usize) -> Result<Vec<OutboxRow>, DatabaseError> {
        let query = self.statements.find_by_name(name, limit.min(MAX_LIST));
        let ids = self.session.lock().await.integers(query).await?;
        self.describe(&ids).await
    }

    /// The database's clock, by which timers fall due.
    #[doc(hidden)]
    pub async fn now(&self) -> Result<DateTime<Utc>, DatabaseError> {
        let micros = self.session.lock().await.integer(self.statements.now()).await?;
        Ok(micros.and_then(DateTime::from_timestamp_micros).ok_or(sqlx::Error::RowNotFound)?)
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
        let Some(described) = self.describe(&[id]).await?.pop() else { return Ok(None) };
        Ok(self.contents(&[id], body_bytes).await?.remove(&id).map(|content| (described, content)))
    }

    async fn contents(
        &self,
        ids: &[i64],
        body_bytes: u32,
    ) -> Result<HashMap<i64, RowContent>, DatabaseError> {
        let mut contents = HashMap::new();
        for row in self.query(self.statements.show_content(ids, body_bytes)).await? {
            let content = RowContent {
                content_type: cut_text(&*row, 0, LONGEST_NAME)?,
                headers: cut_text(&*row, 1, LONGEST_JSON)?,
                properties: cut_text(&*row, 2, LONGEST_JSON)?,
                body: row.bytes(3)?.unwrap_or_default().to_vec(),
                body_bytes: row.integer(4)?.unsigned_abs(),
            };
            contents.insert(row.integer(5)?, content);
        }
        Ok(contents)
    }

    /// Those of the rows that still exist, in the same order.
    #[doc(hidden)]
    pub async fn describe(&self, ids: &[i64]) -> Result<Vec<OutboxRow>, DatabaseError> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let mut by_id = HashMap::new();
        for row in self.query(self.statements.describe(ids)).await? {
            by_id.insert(row.integer(0)?, outbox_row(&*row)?);
        }
        Ok(ids.iter().filter_map(|id| by_id.remove(id)).collect())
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
    let due_at = row.optional_integer(10)?.map(time);
    let state = match State::named(&text(1)?).unwrap_or(State::Pending) {
        State::Pending | State::Taken if due_at.is_some() => RowState::Scheduled,
        State::Pending | State::Taken => RowState::Ready,
        State::Retrying => RowState::Retrying,
        State::Deferred => RowState::Deferred,
        State::Behind => RowState::Held,
        State::Parked => RowState::Parked,
    };
    Ok(OutboxRow {
        id: row.integer(0)?,
        state,
        message_id: text(2)?,
        exchange: text(3)?,
        routing_key: text(4)?,
        ordering_key: name(5)?,
        timer_key: timer_name(name(6)?),
        attempts: u32::try_from(row.integer(7)?).unwrap_or_default(),
        reason: cut_text(row, 8, LONGEST_REASON)?.unwrap_or_default(),
        created_at: time(row.optional_integer(9)?.unwrap_or_default()),
        due_at,
        waits_for: row.optional_integer(11)?,
        holds_up: row.optional_integer(12)?,
    })
}

fn cut_text(row: &dyn Row, column: usize, longest: usize) -> sqlx::Result<Option<String>> {
    Ok(row.lossy_text(column)?.map(|text| match text.char_indices().nth(longest) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }))
}
