//! Reads the log for one term. Whenever it fails or falls behind, the outbox is polled, so only
//! captured tables depend on it.

use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use metrics::{Counter, counter};
use surehop_core::{Backoff, Message};
use surehop_migrations::{Database, Table};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, error, info, warn};

use super::bookmark::{Bookmark, Bookmarks};
use super::change::Mark;
use super::checks::Checks;
use super::engine::{Entries, Entry};
use super::{Capture, LogError, LogProblem, Result};
use crate::outbox_table::OutboxTable;
use crate::pace::News;
use crate::vitals::{LogState, Vitals};

/// Each save is also a heartbeat, as it comes back through the log.
const SAVE_EVERY: Duration = Duration::from_secs(1);
/// With more lag than this, the outbox is polled.
const MOST_LAG: Duration = Duration::from_secs(3);
const CHECK_EVERY: Duration = Duration::from_secs(30);
const AFTER_STOP: Duration = Duration::from_secs(5);
/// With captured tables, so many failures in a row are a stop. They take about ten seconds.
const FAILURES_TO_STOP: u32 = 8;
const FIRST_PATIENCE: Duration = Duration::from_secs(15);
const BATCH_ROWS: usize = 1000;
const BATCH_BYTES: usize = 4 << 20;

/// `token` is the lease's.
pub(crate) fn follow(
    outbox: OutboxTable,
    captures: Vec<Capture>,
    token: i64,
    news: watch::Sender<News>,
    vitals: Arc<Vitals>,
    nudges: Arc<Notify>,
) -> AbortOnDropHandle<Infallible> {
    let follower = Follower {
        database: outbox.database,
        table: outbox.table,
        captures,
        vitals,
        nudges,
        captured: counter!("surehop_outbox_captured_total", "outbox" => outbox.label),
        token,
        news,
        patience: FIRST_PATIENCE,
        failures: 0,
    };
    AbortOnDropHandle::new(tokio::spawn(follower.run().in_current_span()))
}

struct Follower {
    database: Database,
    table: Table,
    captures: Vec<Capture>,
    vitals: Arc<Vitals>,
    nudges: Arc<Notify>,
    captured: Counter,
    token: i64,
    news: watch::Sender<News>,
    /// How long the log may be silent. It grows, as a server sends nothing while it works through
    /// a huge transaction.
    patience: Duration,
    failures: u32,
}

/// One connection's progress.
struct Reading {
    checks: Checks,
    bookmarks: Bookmarks,
    bookmark: Bookmark,
    saved: watch::Sender<u64>,
    batch: Vec<(Mark, Message)>,
    batch_bytes: usize,
    /// How much of the batch is from transactions that were read to their end.
    complete: usize,
    wrote_outbox: bool,
    touched_outbox: bool,
    /// Where the log ended, and when. Passing that place tells the lag without comparing clocks.
    probe: (u64, Instant),
    started_at: u64,
    is_guarded: bool,
}

impl Follower {
    async fn run(mut self) -> Infallible {
        self.vitals.set_log(LogState::Behind);
        loop {
            // The decoders are other people's code, and read whatever a column may hold.
            let Err(error) =
                AssertUnwindSafe(self.read()).catch_unwind().await.unwrap_or_else(|_| {
                    Err(LogProblem::unfollowable("TABLE", "the decoder failed on it").into())
                });
            self.news.send_modify(|news| news.current_until = None);
            let keeps_failing = self.failures >= FAILURES_TO_STOP && !self.captures.is_empty();
            if keeps_failing || matches!(error, LogError::Problems(_)) {
                error!(%error, "the log is not read; the outbox is polled meanwhile");
                let mut bookmarks = Bookmarks::new(&self.database, &self.table);
                // Only for those who look. The next round tries again.
                let _ = bookmarks.note_stop(self.token, &error.to_string()).await;
                self.vitals.set_log(LogState::Stopped);
                sleep(AFTER_STOP).await;
            } else {
                self.vitals.set_log(LogState::Behind);
                let wait = Backoff::exponential(Duration::from_millis(50))
                    .cap(AFTER_STOP)
                    .wait(self.failures);
                warn!(%error, ?wait, "reading the log failed; the outbox is polled meanwhile");
                self.failures = self.failures.saturating_add(1);
                sleep(wait).await;
            }
        }
    }

    async fn read(&mut self) -> Result<Infallible> {
        let (mut reading, entries) = self.connect().await?;
        let Err(error) = self.take_in(&mut reading, entries).await;
        // What came before a change that cannot be followed still goes out.
        if matches!(error, LogError::Problems(_)) && reading.complete > 0 {
            self.save(&mut reading, None).await?;
        }
        Err(error)
    }

    async fn connect(&mut self) -> Result<(Reading, Entries)> {
        let mut checks = Checks::new(&self.database, &self.table)?;
        let mut bookmarks = Bookmarks::new(&self.database, &self.table);
        bookmarks.claim(self.token).await?;
        let mut bookmark = bookmarks.load().await?.ok_or_else(LogProblem::not_set_up)?;
        LogError::unless_empty(checks.server(!self.captures.is_empty()).await?)?;
        checks.engine.guard(&bookmark.origin).await?;
        let is_guarded = checks.engine.is_guarded(&bookmark.origin).await?;
        let watched = checks.watch(&self.captures, &bookmark).await?;
        let engine = &mut checks.engine;
        match engine.loss(&bookmark).await? {
            Some(why) if !watched.is_empty() => {
                // A binlog that was reset would in time grow back to the old position.
                bookmark.resume_at = 0;
                bookmarks.save(self.token, &bookmark, None, Vec::new()).await?;
                return Err(LogProblem::position_lost(&why).into());
            }
            Some(why) => {
                warn!("{why}; nothing is lost, as the outbox is read from its table");
                (bookmark.origin, bookmark.resume_at) = engine.start_over(&bookmark.origin).await?;
                bookmark.stored = Mark::default();
            }
            None => {}
        }
        let probe = (engine.head().await?, Instant::now());
        if watched.is_empty() {
            // Polling finds the rows from before, so there is nothing to catch up on.
            bookmark.resume_at = bookmark.resume_at.max(probe.0);
        }
        bookmarks.save(self.token, &bookmark, None, Vec::new()).await?;
        let (started_at, saved) = (bookmark.resume_at, watch::Sender::new(bookmark.resume_at));
        let entries = engine.read(&bookmark.origin, watched, saved.subscribe()).await?;
        let reading = Reading {
            checks,
            bookmarks,
            bookmark,
            started_at,
            is_guarded,
            saved,
            batch: Vec::new(),
            batch_bytes: 0,
            complete: 0,
            wrote_outbox: false,
            touched_outbox: false,
            probe,
        };
        Ok((reading, entries))
    }

    async fn take_in(&mut self, reading: &mut Reading, mut entries: Entries) -> Result<Infallible> {
        let now = Instant::now();
        let (mut heard, mut checked, mut next_tick) = (now, now, now + SAVE_EVERY);
        loop {
            // Changes are saved as soon as no more are at hand.
            let deadline = if reading.complete > 0 { now } else { next_tick };
            match timeout_at(deadline, entries.next()).await {
                Ok(event) => {
                    heard = Instant::now();
                    for entry in
                        event.ok_or_else(|| LogError::connection("the server ended it"))??
                    {
                        self.note(reading, entry).await?;
                    }
                }
                Err(_) if reading.complete > 0 => self.save(reading, None).await?,
                Err(_) if heard.elapsed() > self.patience => {
                    self.patience = self.patience.saturating_mul(2);
                    return Err(LogError::connection("the server has gone silent"));
                }
                Err(_) => {}
            }
            if checked.elapsed() > CHECK_EVERY {
                reading.checks.watch(&self.captures, &reading.bookmark).await?;
                checked = Instant::now();
            }
            if next_tick <= Instant::now() {
                self.tick(reading).await?;
                next_tick = Instant::now() + SAVE_EVERY;
            }
        }
    }

    async fn note(&mut self, reading: &mut Reading, entry: Entry) -> Result<()> {
        match entry {
            Entry::OutboxWritten => (reading.wrote_outbox, reading.touched_outbox) = (true, true),
            Entry::OutboxDeleted => reading.touched_outbox = true,
            Entry::ExcludedColumnMissing => {
                reading.checks.find_all(&self.captures).await?;
            }
            Entry::Undone { table, after, before } => {
                if after < reading.bookmark.stored && reading.bookmark.stored < before {
                    let why = "so many changes were rolled back that some had been sent";
                    return Err(LogProblem::unfollowable(table, why).into());
                }
                reading.batch.retain(|(mark, _)| *mark <= after);
            }
            Entry::Boundary(position) => {
                reading.bookmark.resume_at = reading.bookmark.resume_at.max(position);
                reading.complete = reading.batch.len();
                if std::mem::take(&mut reading.wrote_outbox) {
                    self.news.send_modify(|news| news.writes += 1);
                }
            }
            Entry::Change(change) => {
                let mark = change.mark;
                if mark <= reading.bookmark.stored || mark.transaction < change.watched.since {
                    return Ok(());
                }
                for message in change.into_messages()? {
                    reading.batch_bytes += message.body.len();
                    reading.batch.push((mark, message));
                }
                if reading.batch.len() >= BATCH_ROWS || reading.batch_bytes >= BATCH_BYTES {
                    // An open transaction may yet be undone, so it goes only if it fills a batch alone.
                    if reading.complete == 0 {
                        reading.complete = reading.batch.len();
                    }
                    self.save(reading, None).await?;
                }
            }
        }
        Ok(())
    }

    async fn tick(&mut self, reading: &mut Reading) -> Result<()> {
        if !reading.is_guarded {
            reading.checks.engine.guard(&reading.bookmark.origin).await?;
        }
        let (head, probed_at) = reading.probe;
        // A start at the head has passed nothing until the server is heard from.
        let passed = reading.bookmark.resume_at >= head.max(reading.started_at + 1);
        if passed {
            reading.probe = (reading.checks.engine.head().await?, Instant::now());
            reading.bookmark.stopped = None;
            (self.patience, self.failures) = (FIRST_PATIENCE, 0);
        }
        self.save(reading, passed.then(|| probed_at.elapsed())).await?;
        // The log can run ahead of what a query sees, but hardly past a later commit of ours.
        let touched = std::mem::take(&mut reading.touched_outbox);
        self.news.send_modify(|news| {
            news.settled_changes += u64::from(touched);
            news.current_until = passed.then_some(probed_at + MOST_LAG).or(news.current_until);
        });
        let is_current =
            self.news.borrow().current_until.is_some_and(|until| Instant::now() < until);
        if !is_current {
            self.vitals.set_log(LogState::Behind);
        } else if self.vitals.set_log(LogState::Following) {
            info!("following the database's log");
        }
        Ok(())
    }

    /// Saves the complete part of the batch. After an error, the reading must be dropped.
    async fn save(&mut self, reading: &mut Reading, lag: Option<Duration>) -> Result<()> {
        let Reading { bookmark, batch, .. } = reading;
        let (marks, messages): (Vec<_>, Vec<_>) =
            batch.drain(..std::mem::take(&mut reading.complete)).unzip();
        reading.batch_bytes = batch.iter().map(|(_, message)| message.body.len()).sum();
        bookmark.stored = marks.last().copied().unwrap_or(bookmark.stored);
        reading.bookmarks.save(self.token, bookmark, lag, messages).await?;
        reading.saved.send_replace(bookmark.resume_at);
        if !marks.is_empty() {
            self.captured.increment(marks.len() as u64);
            self.nudges.notify_one();
        }
        Ok(())
    }
}
