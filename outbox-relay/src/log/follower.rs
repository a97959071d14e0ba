//! Reads the log for one term. Whenever it fails or falls behind, the outbox is polled, so only
//! captured tables depend on it.

use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use metrics::{Counter, counter};
use surehop_core::Backoff;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, error, info, warn};

use super::backfill::{Backfiller, Due, Window};
use super::batch::{Batch, Ready};
use super::bookmark::{Bookmark, Bookmarks};
use super::change::{Change, Mark};
use super::checks::Checks;
use super::engine::{Entries, Entry, Start};
use super::error::UNKNOWN_TABLE;
use super::{Capture, LogError, LogProblem, Result};
use crate::outbox_table::OutboxTable;
use crate::pace::News;
use crate::vitals::{LogState, Vitals};

/// Each save is also a heartbeat, as it comes back through the log.
const SAVE_EVERY: Duration = Duration::from_secs(1);
/// With more lag than this, the outbox is polled.
const MAX_LAG: Duration = Duration::from_secs(3);
const CHECK_EVERY: Duration = Duration::from_secs(30);
const WAIT_AFTER_STOP: Duration = Duration::from_secs(5);
/// With captured tables, so many failures in a row are a stop. They take about ten seconds.
const FAILURES_TO_STOP: u32 = 8;
const FIRST_SILENCE_LIMIT: Duration = Duration::from_secs(15);

/// Starts the task that reads the log. `token` is the fencing token of the lease.
pub(crate) fn follow(
    outbox: OutboxTable,
    captures: Vec<Capture>,
    token: i64,
    news: watch::Sender<News>,
    vitals: Arc<Vitals>,
    nudges: Arc<Notify>,
) -> AbortOnDropHandle<Infallible> {
    let follower = Follower {
        captures,
        vitals,
        nudges,
        captured: counter!("surehop_outbox_captured_total", "outbox" => outbox.label.clone()),
        outbox,
        token,
        news,
        silence_limit: FIRST_SILENCE_LIMIT,
        failures: 0,
    };
    AbortOnDropHandle::new(tokio::spawn(follower.run().in_current_span()))
}

struct Follower {
    outbox: OutboxTable,
    captures: Vec<Capture>,
    vitals: Arc<Vitals>,
    nudges: Arc<Notify>,
    captured: Counter,
    token: i64,
    news: watch::Sender<News>,
    /// How long the log may be silent. It grows, as a server sends nothing while it works through
    /// a huge transaction.
    silence_limit: Duration,
    failures: u32,
}

/// One connection's progress.
struct Reading {
    checks: Checks,
    bookmarks: Bookmarks,
    bookmark: Bookmark,
    /// The position that was last saved, for the engine.
    saved: watch::Sender<u64>,
    batch: Batch,
    /// Whether the open transaction has inserted or updated outbox rows.
    wrote_outbox: bool,
    /// Whether the log has shown any change to the outbox since the last tick.
    touched_outbox: bool,
    probe: Probe,
    start_position: u64,
    is_guarded: bool,
    window: Arc<Window>,
    _backfiller: Option<AbortOnDropHandle<Infallible>>,
}

/// Where the log ended at some moment. Its age when the reader gets there is the lag, which is
/// thus measured without comparing clocks.
#[derive(Clone, Copy)]
struct Probe {
    head: u64,
    taken_at: Instant,
}

impl Probe {
    fn at(head: u64) -> Self {
        Self { head, taken_at: Instant::now() }
    }
}

impl Reading {
    fn has_reached_probe(&self) -> bool {
        let position = self.bookmark.resume_at;
        // A reader that starts at the head must first hear from the server.
        position > self.start_position && position >= self.probe.head
    }
}

impl Follower {
    async fn run(mut self) -> Infallible {
        self.vitals.set_log(LogState::Behind);
        loop {
            // The decoders are other people's code, and may panic on whatever a column holds.
            let error = match AssertUnwindSafe(self.read()).catch_unwind().await {
                Ok(Err(error)) => error,
                Err(_panic) => {
                    LogProblem::unfollowable(UNKNOWN_TABLE, "the decoder failed on it").into()
                }
            };
            self.news.send_modify(|news| news.current_until = None);
            let keeps_failing = self.failures >= FAILURES_TO_STOP && !self.captures.is_empty();
            if keeps_failing || matches!(error, LogError::Problems(_)) {
                self.report_stop(&error).await;
                sleep(WAIT_AFTER_STOP).await;
            } else {
                self.back_off(&error).await;
            }
        }
    }

    async fn report_stop(&self, error: &LogError) {
        error!(%error, "the log is not read; the outbox is polled meanwhile");
        let mut bookmarks = Bookmarks::new(&self.outbox.database, &self.outbox.table);
        // The stored reason only informs operators, and the next stop writes it again.
        let _ = bookmarks.note_stop(self.token, &error.to_string()).await;
        self.vitals.set_log(LogState::Stopped);
    }

    async fn back_off(&mut self, error: &LogError) {
        self.vitals.set_log(LogState::Behind);
        let backoff = Backoff::exponential(Duration::from_millis(50)).cap(WAIT_AFTER_STOP);
        let wait = backoff.wait(self.failures);
        warn!(%error, ?wait, "reading the log failed; the outbox is polled meanwhile");
        self.failures = self.failures.saturating_add(1);
        sleep(wait).await;
    }

    async fn read(&mut self) -> Result<Infallible> {
        let (mut reading, entries) = self.connect().await?;
        let Err(error) = self.read_entries(&mut reading, entries).await;
        // What came before a change that cannot be followed still goes out.
        if matches!(error, LogError::Problems(_)) && reading.batch.has_ready() {
            self.save(&mut reading, None).await?;
        }
        Err(error)
    }

    async fn connect(&mut self) -> Result<(Reading, Entries)> {
        let mut checks = Checks::new(&self.outbox.database, &self.outbox.table)?;
        let mut bookmarks = Bookmarks::new(&self.outbox.database, &self.outbox.table);
        bookmarks.claim(self.token).await?;
        let mut bookmark = bookmarks.load().await?.ok_or_else(LogProblem::not_set_up)?;
        LogError::unless_empty(checks.server(!self.captures.is_empty()).await?)?;
        checks.engine.run_guard(&bookmark.origin).await?;
        let is_guarded = checks.engine.is_guarded(&bookmark.origin).await?;
        if let Some(start) = checks.engine.carry_over(&bookmark).await? {
            info!(
                from = bookmark.origin,
                to = start.origin,
                "the capture goes on from another server's log"
            );
            bookmarks.carry_over(self.token, &mut bookmark, start).await?;
        }
        let watched = checks.watched_tables(&self.captures, &bookmark).await?;
        let engine = &mut checks.engine;
        match engine.why_position_is_lost(&bookmark).await? {
            Some(why) if !watched.is_empty() => {
                // A binlog that was reset would in time grow back to the old position and hide
                // the loss, so we save a position that no log has.
                // Another server's position stays, as that server may come back.
                if engine.is_own(&bookmark.origin).await? {
                    bookmark.resume_at = 0;
                    bookmark.gtids = None;
                }
                bookmarks.save(self.token, &bookmark, None, Vec::new()).await?;
                return Err(LogProblem::position_lost(&why).into());
            }
            Some(why) => {
                warn!("{why}; nothing is lost, as the outbox is read from its table");
                let Start { origin, position } = engine.start_over(&bookmark.origin).await?;
                bookmark.origin = origin;
                bookmark.resume_at = position;
                bookmark.stored = Mark::default();
            }
            None if !engine.is_own(&bookmark.origin).await? => {
                return Err(LogError::connection("the new server has only just caught up"));
            }
            None => {}
        }
        let probe = Probe::at(engine.head().await?);
        if watched.is_empty() {
            // Polling finds the rows from before, so there is nothing to catch up on.
            bookmark.resume_at = bookmark.resume_at.max(probe.head);
            bookmark.gtids = None;
        }
        bookmarks.save(self.token, &bookmark, None, Vec::new()).await?;
        let start_position = bookmark.resume_at;
        let saved = watch::Sender::new(start_position);
        let entries = engine.read(&bookmark, watched.clone(), saved.subscribe()).await?;
        let window = Arc::<Window>::default();
        let has_captures = !watched.is_empty();
        let backfiller = Backfiller::new(&self.outbox, &bookmark.origin, watched, window.clone())?;
        let spawn = || AbortOnDropHandle::new(tokio::spawn(backfiller.run().in_current_span()));
        let reading = Reading {
            checks,
            bookmarks,
            bookmark,
            start_position,
            is_guarded,
            saved,
            batch: Batch::default(),
            wrote_outbox: false,
            touched_outbox: false,
            probe,
            window,
            _backfiller: has_captures.then(spawn),
        };
        Ok((reading, entries))
    }

    async fn read_entries(
        &mut self,
        reading: &mut Reading,
        mut entries: Entries,
    ) -> Result<Infallible> {
        let began_at = Instant::now();
        let mut heard_at = began_at;
        let mut checked_at = began_at;
        let mut next_tick = began_at + SAVE_EVERY;
        loop {
            // A deadline in the past takes only the entries that are at hand, so that changes are
            // saved as soon as there are no more.
            let deadline = if reading.batch.has_ready() { began_at } else { next_tick };
            match timeout_at(deadline, entries.next()).await {
                Ok(None) => return Err(LogError::connection("the server ended it")),
                Ok(Some(event)) => {
                    heard_at = Instant::now();
                    for entry in event? {
                        self.handle_entry(reading, entry).await?;
                    }
                }
                Err(_) if reading.batch.has_ready() => self.save(reading, None).await?,
                Err(_) if heard_at.elapsed() > self.silence_limit => {
                    self.silence_limit = self.silence_limit.saturating_mul(2);
                    return Err(LogError::connection("the server has gone silent"));
                }
                Err(_) => {}
            }
            if checked_at.elapsed() > CHECK_EVERY {
                reading.checks.watched_tables(&self.captures, &reading.bookmark).await?;
                checked_at = Instant::now();
            }
            if next_tick <= Instant::now() {
                self.tick(reading).await?;
                next_tick = Instant::now() + SAVE_EVERY;
            }
        }
    }

    async fn handle_entry(&mut self, reading: &mut Reading, entry: Entry) -> Result<()> {
        match entry {
            Entry::OutboxWritten => {
                reading.wrote_outbox = true;
                reading.touched_outbox = true;
            }
            Entry::OutboxDeleted => reading.touched_outbox = true,
            Entry::ExcludedColumnMissing => {
                // This fails if the table still lacks the column.
                reading.checks.find_all(&self.captures).await?;
            }
            Entry::RolledBack { table, after, before } => {
                let last_stored = reading.bookmark.stored;
                if after < last_stored && last_stored < before {
                    let why = "so many changes were rolled back that some had been sent";
                    return Err(LogProblem::unfollowable(table, why).into());
                }
                reading.batch.discard_after(after);
                reading.window.close();
            }
            Entry::Gtids(gtids) => reading.bookmark.gtids = gtids,
            Entry::Boundary(position) => {
                reading.bookmark.resume_at = reading.bookmark.resume_at.max(position);
                reading.batch.make_all_ready();
                if std::mem::take(&mut reading.wrote_outbox) {
                    self.news.send_modify(|news| news.writes += 1);
                }
                if let Some(due) = reading.window.take_due(position) {
                    self.save_chunk(reading, due).await?;
                }
            }
            Entry::Change(change) => self.handle_change(reading, change).await?,
        }
        Ok(())
    }

    async fn handle_change(&mut self, reading: &mut Reading, change: Change) -> Result<()> {
        let mark = change.mark;
        if let Some(id) = change.source["txId"].as_u64() {
            reading.window.note_transaction(id as u32);
        }
        let is_already_stored = mark <= reading.bookmark.stored;
        let precedes_capture = mark.transaction < change.watched.since;
        if is_already_stored || precedes_capture {
            return Ok(());
        }
        let watched = change.watched.clone();
        let is_truncate = change.before.is_none() && change.after.is_none();
        for message in change.into_messages()? {
            let changed_row = if is_truncate { None } else { message.ordering_key.as_ref() };
            reading.window.note_change(&watched.table, changed_row);
            reading.batch.push(mark, message);
        }
        if reading.batch.is_full() {
            // An open transaction may yet be rolled back, so it is saved only if it fills a batch
            // alone.
            if !reading.batch.has_ready() {
                reading.batch.make_all_ready();
            }
            self.save(reading, None).await?;
        }
        Ok(())
    }

    /// Saves the position, measures the lag, and tells the relay whether it can rely on the log.
    async fn tick(&mut self, reading: &mut Reading) -> Result<()> {
        if !reading.is_guarded {
            reading.checks.engine.run_guard(&reading.bookmark.origin).await?;
        }
        let reached = reading.has_reached_probe().then_some(reading.probe);
        if reached.is_some() {
            reading.probe = Probe::at(reading.checks.engine.head().await?);
            reading.bookmark.stopped = None;
            self.silence_limit = FIRST_SILENCE_LIMIT;
            self.failures = 0;
        }
        let lag = reached.map(|probe| probe.taken_at.elapsed());
        self.save(reading, lag).await?;
        // The log can show a change before a query sees it. After the commit that we have just
        // made, a query all but surely does.
        let touched_outbox = std::mem::take(&mut reading.touched_outbox);
        self.news.send_modify(|news| {
            if touched_outbox {
                news.settled_changes += 1;
            }
            if let Some(probe) = reached {
                news.current_until = Some(probe.taken_at + MAX_LAG);
            }
        });
        self.report_state();
        Ok(())
    }

    fn report_state(&self) {
        let current_until = self.news.borrow().current_until;
        let is_current = current_until.is_some_and(|until| Instant::now() < until);
        let state = if is_current { LogState::Following } else { LogState::Behind };
        let has_changed = self.vitals.set_log(state);
        if is_current && has_changed {
            info!("following the database's log");
        }
    }

    async fn save_chunk(
        &mut self,
        reading: &mut Reading,
        Due { messages, progress, saved, .. }: Due,
    ) -> Result<()> {
        if reading.batch.has_ready() {
            self.save(reading, None).await?;
        }
        let Reading { bookmarks, bookmark, .. } = reading;
        let result = bookmarks.save_chunk(self.token, bookmark, messages, progress).await;
        // An error goes to the backfill, which reads the chunk again. Live changes go on.
        let _ = saved.send(result);
        self.nudges.notify_one();
        Ok(())
    }

    /// Saves the bookmark and the ready part of the batch. After an error, the caller must drop
    /// the reading, as those messages are gone from it.
    async fn save(&mut self, reading: &mut Reading, lag: Option<Duration>) -> Result<()> {
        let Ready { messages, last_mark } = reading.batch.take_ready();
        let count = messages.len();
        if let Some(mark) = last_mark {
            reading.bookmark.stored = mark;
        }
        reading.bookmarks.save(self.token, &reading.bookmark, lag, messages).await?;
        reading.saved.send_replace(reading.bookmark.resume_at);
        if count > 0 {
            self.captured.increment(count as u64);
            self.nudges.notify_one();
        }
        Ok(())
    }
}
