//! A row as an operator sees it.

use std::fmt;

use chrono::{DateTime, Utc};
use serde::Serialize;
use surehop_core::Properties;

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
    /// An earlier row of its ordering key. The manual calls such a row *behind*.
    Held,
    /// An operator.
    Parked,
}

impl fmt::Display for RowState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// An outbox row, without its body and headers. A name that is over its limit is cut, and ends in `…`.
///
/// ```no_run
/// # use surehop_outbox_relay::{DatabaseError, OutboxAdmin, OutboxRow, RowFilter, RowState};
/// # async fn run(admin: OutboxAdmin) -> Result<(), DatabaseError> {
/// // Which row keeps the messages of an order waiting, and what is in it?
/// for row in admin.find("order-7", 100).await? {
///     let Some(first) = row.waits_for else { continue };
///     if let Some((stuck, content)) = admin.show(first, 200).await? {
///         println!("{}: {}", stuck.reason, String::from_utf8_lossy(&content.body));
///     }
/// }
///
/// // `scan` goes through any number of rows, and keeps none in memory.
/// let mut filter = RowFilter::default();
/// filter.reason = Some("unroutable".into());
/// let print = |row: OutboxRow| {
///     println!("{} to {}", row.message_id, row.routing_key);
///     true
/// };
/// admin.scan(RowState::Parked, &filter, print).await?;
/// # Ok(()) }
/// ```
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
    /// If it is behind: the first row of its key, which it waits for.
    pub waits_for: Option<i64>,
    /// The next row of its key that waits behind it.
    pub holds_up: Option<i64>,
}

/// The rest of an [`OutboxRow`], as it is stored, with up to 1 MiB of each JSON column. In a parked
/// row, any of it may be what is wrong.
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

impl RowContent {
    /// The properties as far as they can be read, with the content type.
    #[doc(hidden)]
    pub fn readable_properties(&self) -> Properties {
        let parsed = self.properties.as_deref().and_then(|json| serde_json::from_str(json).ok());
        let mut properties: Properties = parsed.unwrap_or_default();
        properties.content_type = self.content_type.clone().or(properties.content_type);
        properties
    }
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
    /// Only rows with a higher id, to go on with a list. Timers ignore it.
    pub after_row: Option<i64>,
}
