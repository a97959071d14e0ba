//! One queue's held keys, as its consumer writes them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::BoxFuture;
use metrics::gauge;
use surehop_core::Backoff;
use surehop_core::internal::stable_hash;
use surehop_migrations::DatabaseError;
use surehop_migrations::internal::{Draft, Rows, Session, Sql, Values, sql};
use tokio::sync::{Mutex, Notify};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::admin::HeldCounts;
use super::envelope::{self, for_people};
use super::table::{HeldKeys, explain, key_hash};
use crate::dispatch::{Until, Work};
use crate::engine::Holds;
use crate::waits::Waits;

const ROWS_AT_ONCE: usize = 500;
const BYTES_AT_ONCE: usize = 2 << 20;
const NAME_BYTES: usize = 255;
const REASON_BYTES: usize = 4096;
const RECOUNT_AFTER: Duration = Duration::from_secs(1);
const WARN_EVERY: Duration = Duration::from_secs(10);
/// A longer wait would overflow the database's time.
const LONGEST_WAIT: Duration = Duration::from_secs(100 * 365 * 86_400);

pub(super) type Result<T> = std::result::Result<T, DatabaseError>;

pub(super) struct Store {
    table: HeldKeys,
    vhost: String,
    queue: String,
    pub queue_hash: i64,
    session: Mutex<Session>,
    /// The last count of its rows, and those added here since.
    rows: AtomicU64,
    /// When the rows were last counted to see whether there is room again.
    counted_at: Mutex<Option<Instant>>,
    warned_at: Mutex<Option<Instant>>,
    /// Told when a head may be due sooner than was known.
    pub head_changed: Notify,
}

impl Store {
    pub fn new(table: HeldKeys, vhost: &str, queue: &str) -> Self {
        let queue_hash = stable_hash(&[vhost.as_bytes(), queue.as_bytes()]);
        Self {
            session: Mutex::new(table.database.session()),
            table,
            vhost: vhost.to_owned(),
            queue: queue.to_owned(),
            queue_hash,
            rows: AtomicU64::new(0),
            counted_at: Mutex::default(),
            warned_at: Mutex::default(),
            head_changed: Notify::new(),
        }
    }

    pub fn draft(&self, sql: Sql) -> Draft {
        self.table.draft(sql).with("queue", self.queue_hash)
    }

    pub async fn execute(&self, draft: Draft) -> Result<u64> {
        self.session.lock().await.execute(draft.cached()).await
    }

    pub async fn query(&self, draft: Draft) -> Result<Rows> {
        self.session.lock().await.query(draft.cached()).await
    }

    /// Makes the key's first row due, if it still waits for its turn.
    pub async fn wake_head(&self, key: i64) -> Result<()> {
        if self.execute(self.draft(sql!("wake_head")).with("key", key)).await? > 0 {
            self.head_changed.notify_one();
        }
        Ok(())
    }

    /// Counts its rows, for the bound and for the metrics.
    pub async fn count(&self) -> Result<()> {
        let mut rows = self.query(self.draft(sql!("count_own"))).await?;
        let row = rows.pop().ok_or(sqlx::Error::RowNotFound)?;
        let counts = HeldCounts::read(&*row, self.queue.clone())?;
        self.rows.store(counts.messages, Relaxed);
        let label = [("queue", counts.queue)];
        gauge!("surehop_held_keys", &label).set(counts.keys as f64);
        gauge!("surehop_held_keys_parked", &label).set(counts.parked_keys as f64);
        gauge!("surehop_held_messages", &label).set(counts.messages as f64);
        Ok(())
    }

    pub async fn warn(&self, reason: &str) {
        let mut warned_at = self.warned_at.lock().await;
        if warned_at.is_none_or(|at| at.elapsed() > WARN_EVERY) {
            *warned_at = Some(Instant::now());
            warn!(reason, "messages wait for the table of held keys, and use no retries");
        }
    }

    /// The error says why no message can be added now.
    async fn check_room(&self) -> std::result::Result<(), String> {
        let limit = self.table.max_messages;
        let is_full = || self.rows.load(Relaxed) >= limit;
        if !is_full() {
            return Ok(());
        }
        // Every key that waits for room asks again and again, and counting so many rows is slow.
        let mut counted_at = self.counted_at.lock().await;
        if counted_at.is_none_or(|at| at.elapsed() > RECOUNT_AFTER) {
            self.count().await.map_err(|error| explain(&error))?;
            *counted_at = Some(Instant::now());
        }
        if is_full() {
            return Err(format!(
                "it has its limit of {limit} messages for this queue; see `surehop held list`"
            ));
        }
        Ok(())
    }

    /// Repeating it is harmless, as a message with an id is stored once.
    async fn append(&self, first: &Work, until: &Until, behind: &[Work]) -> Result<()> {
        let key = key_hash(first.received.message.ordering_key.as_deref().unwrap_or_default());
        let behind = behind.iter().map(|work| (work, &Until::ItsTurn));
        let mut rows = Vec::new();
        let mut bytes = 0;
        for (work, until) in std::iter::once((first, until)).chain(behind) {
            let envelope = envelope::write(&work.received.message);
            let size = envelope.len() + work.received.message.body.len();
            if rows.len() == ROWS_AT_ONCE || bytes + size > BYTES_AT_ONCE {
                self.insert(std::mem::take(&mut rows)).await?;
                bytes = 0;
            }
            bytes += size;
            rows.push(self.row(key, work, until, envelope));
        }
        self.insert(rows).await?;
        self.wake_head(key).await?;
        if !matches!(until, Until::ItsTurn) {
            self.head_changed.notify_one();
        }
        Ok(())
    }

    async fn insert(&self, rows: Vec<Values>) -> Result<()> {
        if !rows.is_empty() {
            let count = rows.len() as u64;
            let insert = self.table.draft(sql!("append")).repeat(rows).once();
            self.session.lock().await.execute(insert).await?;
            self.rows.fetch_add(count, Relaxed);
        }
        Ok(())
    }

    fn row(&self, key: i64, work: &Work, until: &Until, envelope: Vec<u8>) -> Values {
        let message = &work.received.message;
        let key_text = message.ordering_key.as_deref().unwrap_or_default();
        // Rows with the same `copy` are stored once. Two messages with no id may be alike, and yet
        // both be meant.
        let copy = if message.id.is_empty() { fastrand::i64(..) } else { work.received.identity() };
        let mut values = vec![
            ("queue", self.queue_hash.into()),
            ("key", key.into()),
            ("copy", copy.into()),
            ("envelope", envelope.into()),
            ("body", message.body.to_vec().into()),
            ("vhost", self.vhost.as_str().into()),
            ("queue_name", self.queue.as_str().into()),
            ("key_text", for_people(key_text, NAME_BYTES).into()),
            ("message_id", for_people(&message.id, NAME_BYTES).into()),
        ];
        values.extend(progress(work, until));
        values
    }
}

/// The columns that say how far a message has come.
pub(super) fn progress(work: &Work, until: &Until) -> Values {
    let (state, wait, reason) = match until {
        Until::ItsTurn => ("behind", None, None),
        Until::After(wait, reason) => {
            ("waiting", Some(*wait.min(&LONGEST_WAIT)), Some(reason.clone()))
        }
        Until::Mended(letter) => {
            ("parked", None, Some(format!("{}: {}", letter.cause, letter.reason)))
        }
    };
    let reason = reason.filter(|reason| !reason.is_empty());
    vec![
        ("state", state.into()),
        ("wait", wait.map(|wait| wait.as_micros() as i64).into()),
        ("reason", reason.map(|reason| for_people(&reason, REASON_BYTES)).into()),
        ("retries", i64::from(work.history.retries).into()),
        ("postponed_at", work.history.postponed_at.map(|at| at.timestamp_micros()).into()),
    ]
}

/// Between tries on a database that fails.
pub(super) fn backoff() -> Backoff {
    Backoff::exponential(Duration::from_millis(100)).cap(Duration::from_secs(2))
}

impl Holds for Store {
    fn hold<'a>(
        &'a self,
        first: &'a Work,
        until: &'a Until,
        behind: &'a [Work],
        waits: &'a Waits,
        give_up: &'a CancellationToken,
    ) -> BoxFuture<'a, bool> {
        Box::pin(async move {
            let try_to_store = || async {
                self.check_room().await?;
                self.append(first, until, behind).await.map_err(|error| explain(&error))
            };
            let mut failures = 0;
            let mut waiting = None;
            while let Err(reason) = try_to_store().await {
                self.warn(&reason).await;
                waiting.get_or_insert_with(|| waits.begin());
                if give_up.run_until_cancelled(sleep(backoff().wait(failures))).await.is_none() {
                    return false;
                }
                failures = failures.saturating_add(1);
            }
            true
        })
    }
}
