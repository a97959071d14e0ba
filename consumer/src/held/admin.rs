//! What an operator sees of held keys, and does to them.

use chrono::{DateTime, Utc};
use serde::Serialize;
use surehop_core::Message;
use surehop_migrations::DatabaseError;
use surehop_migrations::internal::{Draft, Row, Rows, sql};

use super::envelope::Stored;
use super::parts;
use super::table::{HeldKeys, key_hash};

/// A key that waits, and the message at its head.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct HeldKey {
    /// The head's row, by which to replay or discard it.
    pub id: i64,
    /// The vhost of its queue.
    pub vhost: String,
    /// Its queue.
    pub queue: String,
    /// The ordering key, up to 255 bytes.
    pub key: String,
    /// The head's message id.
    pub message_id: String,
    /// Why the head last failed. Empty if it has yet to run.
    pub reason: String,
    /// The retries that the head has used.
    pub retries: u32,
    /// When the head came to wait here.
    pub since: DateTime<Utc>,
    /// When the head is next tried at the latest. `None` if it is parked for an operator.
    pub due: Option<DateTime<Utc>>,
    /// How many messages wait, the head too.
    pub messages: u64,
}

/// How much one queue holds.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct HeldCounts {
    /// The queue.
    pub queue: String,
    /// Its held keys.
    pub keys: u64,
    /// Those of them that wait for an operator.
    pub parked_keys: u64,
    /// The messages of all of them.
    pub messages: u64,
}

/// Which held keys to list. Default: all.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct HeldFilter {
    queue: Option<String>,
    key: Option<String>,
    parked: bool,
    after: i64,
}

impl HeldFilter {
    /// All held keys.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only those of this queue, in any vhost.
    pub fn queue(mut self, name: impl Into<String>) -> Self {
        self.queue = Some(name.into());
        self
    }

    /// Only this ordering key.
    pub fn key(mut self, key: impl ToString) -> Self {
        self.key = Some(key.to_string());
        self
    }

    /// Only those that wait for an operator.
    pub fn parked(mut self) -> Self {
        self.parked = true;
        self
    }

    /// Only those after this [`HeldKey::id`], for the next page.
    pub fn after(mut self, id: i64) -> Self {
        self.after = id;
        self
    }
}

impl HeldKeys {
    /// The figures of each queue that has a held key.
    pub async fn counts(&self) -> Result<Vec<HeldCounts>, DatabaseError> {
        let rows = self.query(self.draft(sql!("count_all"))).await?;
        let counts = |row: &dyn Row| HeldCounts::read(row, row.lossy_text(3)?.unwrap_or_default());
        Ok(rows.iter().map(|row| counts(&**row)).collect::<Result<_, _>>()?)
    }

    /// Up to `limit` held keys, oldest first.
    pub async fn list(
        &self,
        filter: &HeldFilter,
        limit: usize,
    ) -> Result<Vec<HeldKey>, DatabaseError> {
        let query = self
            .draft(sql!("list"))
            .with("limit", limit)
            .with("after", filter.after)
            .with("parked_only", i64::from(filter.parked))
            .with("queue_name", filter.queue.clone())
            .with("key", filter.key.as_deref().map(key_hash));
        let rows = self.query(query).await?;
        Ok(rows.iter().map(|row| HeldKey::read(&**row)).collect::<Result<_, _>>()?)
    }

    /// The key whose head is in this row, and that message.
    pub async fn find(&self, id: i64) -> Result<Option<(HeldKey, Message)>, DatabaseError> {
        let next = self.list(&HeldFilter::new().after(id.saturating_sub(1)), 1).await?.pop();
        let Some(key) = next.filter(|key| key.id == id) else { return Ok(None) };
        let Some(row) = self.load(id).await? else { return Ok(None) };
        let unreadable = |reason: String| sqlx::Error::Decode(reason.into());
        let mut stored = Stored::read(&*row)?;
        parts::load(self, &mut self.database.session(), &mut stored).await?;
        Ok(Some((key, stored.message.map_err(unreadable)?)))
    }

    /// Gives a parked head a fresh allowance of retries. A consumer then runs the key's messages in
    /// order, until one is parked again. False if it is not parked.
    pub async fn replay(&self, id: i64) -> Result<bool, DatabaseError> {
        let replay = self.draft(sql!("replay")).with("id", id).once();
        Ok(self.database.session().execute(replay).await? > 0)
    }

    /// Deletes a parked head for good, so that its key goes on without it. False if it is not parked.
    pub async fn discard(&self, id: i64) -> Result<bool, DatabaseError> {
        let Some(row) = self.load(id).await? else { return Ok(false) };
        let mut session = self.database.session();
        let deleted = session.execute(self.draft(sql!("discard")).with("id", id).once()).await?;
        let (queue, key) = (row.integer(7)?, row.integer(8)?);
        let wake = self.draft(sql!("wake_head")).with("queue", queue).with("key", key);
        session.execute(wake.once()).await?;
        Ok(deleted > 0)
    }

    async fn load(&self, id: i64) -> Result<Option<Box<dyn Row>>, DatabaseError> {
        Ok(self.query(self.draft(sql!("load")).with("id", id)).await?.pop())
    }

    async fn query(&self, query: Draft) -> Result<Rows, DatabaseError> {
        self.database.session().query(query.once()).await
    }
}

impl HeldCounts {
    pub(super) fn read(row: &dyn Row, queue: String) -> sqlx::Result<Self> {
        let count = |column| row.integer(column).map(i64::unsigned_abs);
        Ok(Self { queue, keys: count(0)?, parked_keys: count(1)?, messages: count(2)? })
    }
}

impl HeldKey {
    fn read(row: &dyn Row) -> sqlx::Result<Self> {
        let text = |column| row.lossy_text(column).map(Option::unwrap_or_default);
        Ok(Self {
            id: row.integer(0)?,
            vhost: text(1)?,
            queue: text(2)?,
            key: text(3)?,
            message_id: text(4)?,
            reason: text(5)?,
            retries: row.integer(6)?.try_into().unwrap_or(u32::MAX),
            since: DateTime::from_timestamp_micros(row.integer(7)?).unwrap_or_default(),
            due: row.optional_integer(8)?.and_then(DateTime::from_timestamp_micros),
            messages: row.integer(9)?.unsigned_abs(),
        })
    }
}
