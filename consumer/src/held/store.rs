//! One queue's held keys, as its consumer writes them.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{MutexGuard, PoisonError};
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
use super::envelope::{self, Stored, for_people};
use super::pace::Pace;
use super::parts;
use super::table::{HeldKeys, explain, key_hash};
use crate::dispatch::{CopyEnd, Hold, Until, Work};
use crate::engine::Holds;
use crate::waits::Waits;

const ROWS_AT_ONCE: usize = 500;
const BYTES_AT_ONCE: usize = 2 << 20;
/// What a row takes in a statement beyond its envelope, its body and its reason.
const ROW_OVERHEAD: usize = 2 << 10;
/// How often messages that wait for replays look whether they may be stored.
const LOOK_EVERY: Duration = Duration::from_millis(20);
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
    /// The most bytes that the server takes in one statement.
    statement_bytes: AtomicUsize,
    pace: std::sync::Mutex<Pace>,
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
            statement_bytes: AtomicUsize::new(usize::MAX),
            pace: <_>::default(),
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

    pub fn pace(&self) -> MutexGuard<'_, Pace> {
        self.pace.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn head(&self, key: i64) -> Result<Option<Stored>> {
        let mut rows = self.query(self.draft(sql!("load_head")).with("key", key)).await?;
        let Some(row) = rows.pop() else { return Ok(None) };
        let mut head = Stored::read(&*row)?;
        if head.parts > 0 {
            parts::load(&self.table, &mut *self.session.lock().await, &mut head).await?;
        }
        Ok(Some(head))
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

    /// Counts in `waits` from the first failure on.
    pub async fn keep_trying<T, Trying>(&self, try_it: impl Fn() -> Trying, waits: &Waits) -> T
    where
        Trying: Future<Output = std::result::Result<T, String>>,
    {
        let mut failures = 0;
        let mut waiting = None;
        loop {
            match try_it().await {
                Ok(done) => return done,
                Err(reason) => self.warn(&reason).await,
            }
            waiting.get_or_insert_with(|| waits.begin());
            sleep(backoff().wait(failures)).await;
            failures = failures.saturating_add(1);
        }
    }

    /// Gives the queue's token, which it makes at the first call. It fails unless it may write.
    async fn register(&self) -> Result<i64> {
        self.execute(self.draft(sql!("add_queue")).with("token", fastrand::i64(0..))).await?;
        self.wake_head(0).await?;
        self.execute(self.draft(sql!("sweep_parts"))).await?;
        let mut rows = self.query(self.draft(sql!("load_queue"))).await?;
        let row = rows.pop().ok_or(sqlx::Error::RowNotFound)?;
        self.statement_bytes.store(row.integer(1)?.try_into().unwrap_or(usize::MAX), Relaxed);
        Ok(row.integer(0)?)
    }

    /// If the key recovers, this waits until replays have got ahead. False if it is no longer held.
    async fn make_way_for_replays(
        &self,
        key: i64,
        messages: usize,
        give_up: &CancellationToken,
    ) -> Result<bool> {
        if !self.pace().is_recovering(Instant::now()) {
            return Ok(true);
        }
        loop {
            let mut rows = self.query(self.draft(sql!("is_head_due")).with("key", key)).await?;
            let Some(is_due) = rows.pop().map(|head| head.integer(0)).transpose()? else {
                return Ok(false);
            };
            if is_due == 0 || self.pace().admits_behind_recovery(messages, Instant::now()) {
                return Ok(true);
            }
            while self.pace().owes_replays(Instant::now()) {
                if give_up.run_until_cancelled(sleep(LOOK_EVERY)).await.is_none() {
                    return Ok(true);
                }
            }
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

    /// The error says why it must be tried again.
    async fn store(
        &self,
        key: i64,
        first: &Work,
        hold: &Hold,
        give_up: &CancellationToken,
    ) -> std::result::Result<CopyEnd, String> {
        if !hold.is_urgent && matches!(hold.until, Until::ItsTurn) {
            let making_way = self.make_way_for_replays(key, 1 + hold.behind.len(), give_up);
            if !making_way.await.map_err(|error| explain(&error))? {
                return Ok(CopyEnd::Unneeded);
            }
        }
        if !hold.is_urgent {
            self.check_room().await?;
        }
        self.append(key, first, hold).await.map_err(|error| explain(&error))?;
        Ok(CopyEnd::Confirmed)
    }

    /// Repeating it is harmless, as a message with an id is stored once.
    async fn append(&self, key: i64, first: &Work, hold: &Hold) -> Result<()> {
        let most_bytes = BYTES_AT_ONCE.min(self.statement_bytes.load(Relaxed) / 2);
        let behind = hold.behind.iter().map(|work| (work, &Until::ItsTurn));
        let mut rows = Vec::new();
        let mut bytes = 0;
        for (work, until) in std::iter::once((first, &hold.until)).chain(behind) {
            let (row, size) = self.row(key, work, until).await?;
            if rows.len() == ROWS_AT_ONCE || bytes + size > most_bytes {
                self.insert(std::mem::take(&mut rows)).await?;
                bytes = 0;
            }
            bytes += size;
            rows.push(row);
        }
        self.insert(rows).await?;
        self.wake_head(key).await?;
        // Also for a head that another instance has woken, as only this one can pace the arrivals.
        self.head_changed.notify_one();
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

    /// With its size. If the body does not fit, this stores it in parts.
    async fn row(&self, key: i64, work: &Work, until: &Until) -> Result<(Values, usize)> {
        let message = &work.received.message;
        // Rows with the same `copy` are stored once. Two messages with no id may be alike, and yet
        // both be meant.
        let copy = if message.id.is_empty() { fastrand::i64(..) } else { work.received.identity() };
        let mut values: Values =
            vec![("queue", self.queue_hash.into()), ("key", key.into()), ("copy", copy.into())];
        let mut envelope = envelope::write(work, 0);
        let mut body = &message.body[..];
        let limit = self.statement_bytes.load(Relaxed);
        if envelope.len() + body.len() + ROW_OVERHEAD + REASON_BYTES > limit {
            warn!(
                id = message.id,
                limit, "a held message is over max_allowed_packet, so it is stored in parts"
            );
            for insert in parts::inserts(&self.table, values.clone(), body) {
                self.execute(insert).await?;
            }
            envelope = envelope::write(work, parts::count(body));
            body = &[];
        }
        let size = envelope.len() + body.len() + ROW_OVERHEAD;
        let key_text = message.ordering_key.as_deref().unwrap_or_default();
        values.extend([
            ("envelope", envelope.into()),
            ("body", body.to_vec().into()),
            ("vhost", self.vhost.as_str().into()),
            ("queue_name", self.queue.as_str().into()),
            ("key_text", for_people(key_text, NAME_BYTES).into()),
            ("message_id", for_people(&message.id, NAME_BYTES).into()),
        ]);
        values.extend(progress(work, until));
        Ok((values, size))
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
fn backoff() -> Backoff {
    Backoff::exponential(Duration::from_millis(100)).cap(Duration::from_secs(2))
}

impl Holds for Store {
    fn until_usable<'a>(&'a self, waits: &'a Waits) -> BoxFuture<'a, i64> {
        let register = || async { self.register().await.map_err(|error| explain(&error)) };
        Box::pin(self.keep_trying(register, waits))
    }

    fn hold<'a>(
        &'a self,
        first: &'a Work,
        hold: &'a Hold,
        waits: &'a Waits,
        give_up: &'a CancellationToken,
    ) -> BoxFuture<'a, CopyEnd> {
        let key = key_hash(first.received.message.ordering_key.as_deref().unwrap_or_default());
        Box::pin(async move {
            let has_tried = AtomicBool::new(false);
            let try_to_store = || async {
                // A drain still gets one try, or a handler that had failed would run again.
                let is_repeat = has_tried.swap(true, Relaxed);
                if is_repeat && give_up.is_cancelled() {
                    return Ok(CopyEnd::GivenUp);
                }
                self.store(key, first, hold, give_up).await
            };
            self.keep_trying(try_to_store, waits).await
        })
    }
}
