//! Reads the log for one term. Whenever it fails or falls behind, the outbox is polled, so only
//! captured tables depend on it.

use std::collections::HashSet;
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

use super::backfill::{Backfiller, Window};
use super::batch::Batch;
use super::bookmark::Bookmarks;
use super::capturing::Capturing;
use super::change::Mark;
use super::checks::Checks;
use super::engine::{Entries, Entry, Start};
use super::error::UNKNOWN_TABLE;
use super::halts::Halts;
use super::truncates::Unsent;
use super::{Capture, LogError, LogProblem, Result};
use crate::outbox_table::OutboxTable;
use crate::pace::News;
use crate::vitals::{LogState, Vitals};

/// Each save is also a heartbeat, as it comes back through the log.
const SAVE_EVERY: Duration = Duration::from_secs(1);
/// With more lag than this, the outbox is polled.
const MAX_LAG: Duration = Duration::from_secs(3);
const CHECK_EVERY: Duration = Duration::from_secs(30);
/// A reader that has not got to an earlier end of the log after this long asks the server why.
const HELD_UP_AFTER: Duration = Duration::from_secs(10);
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
    capturing: Capturing,
    /// The last boundary that was read. The bookmark stays behind it while a table is halted.
    position: u64,
    checked_at: Instant,
    /// Whether a halted table can go on, which takes a new reading.
    must_begin_again: bool,
    /// Whether the open transaction has inserted or updated outbox rows.
    wrote_outbox: bool,
    /// Whether the log has shown any change to the outbox since the last tick.
    touched_outbox: bool,
    probe: Probe,
    start_position: u64,
    is_guarded: bool,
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
        // A reader that starts at the head must first hear from the server.
        self.position > self.start_position && self.position >= self.probe.head
    }

    async fn check_tables(&mut self, captures: &[Capture]) -> Result<()> {
        let survey = self.checks.survey(captures, &mut self.capturing.bookmark).await?;
        self.must_begin_again |= self.capturing.apply(survey);
        self.checked_at = Instant::now();
        Ok(())
    }
}

impl Follower {
    async fn run(mut self) -> Infallible {
        self.vitals.set_log(LogState::Behind);
        loop {
            // The decoders are other people's code, and may panic on whatever a column holds.
            let error = match AssertUnwindSafe(self.read()).catch_unwind().await {
                Ok(Ok(())) => continue,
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
        self.vitals.stop_log(error.to_string());
    }

    async fn back_off(&mut self, error: &LogError) {
        self.vitals.set_log(LogState::Behind);
        let backoff = Backoff::exponential(Duration::from_millis(50)).cap(WAIT_AFTER_STOP);
        let wait = backoff.wait(self.failures);
        warn!(%error, ?wait, "reading the log failed; the outbox is polled meanwhile");
        self.failures = self.failures.saturating_add(1);
        sleep(wait).await;
    }

    /// Returns if the reading must begin again.
    async fn read(&mut self) -> Result<()> {
        let (mut reading, entries) = self.connect().await?;
        let ended = self.read_entries(&mut reading, entries).await;
        // What came before a problem still goes out, and the next reading needs the notes.
        if matches!(ended, Ok(()) | Err(LogError::Problems(_))) {
            reading.capturing.save(None).await?;
        }
        ended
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
        let captured = Vec::from_iter(bookmark.tables().iter().map(ToString::to_string));
        bookmark.notes.retain(|table, _| captured.contains(table));
        let survey = checks.survey(&self.captures, &mut bookmark).await?;
        let engine = &mut checks.engine;
        match engine.why_position_is_lost(&bookmark).await? {
            Some(why) if !captured.is_empty() => {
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
        if captured.is_empty() {
            // Polling finds the rows from before, so there is nothing to catch up on.
            bookmark.resume_at = bookmark.resume_at.max(probe.head);
            bookmark.gtids = None;
        }
        bookmarks.save(self.token, &bookmark, None, Vec::new()).await?;
        let start_position = bookmark.resume_at;
        let saved = watch::Sender::new(start_position);
        let watched = survey.watched.clone();
        let entries = engine.read(&bookmark, watched.clone(), saved.subscribe()).await?;
        let window = Arc::<Window>::default();
        let backfiller =
            Backfiller::new(&self.outbox, &bookmark.origin, watched.clone(), window.clone())?;
        let mut capturing = Capturing {
            token: self.token,
            bookmarks,
            bookmark,
            saved,
            watched,
            batch: Batch::default(),
            halts: Halts::default(),
            unsent: Unsent::new(&self.outbox),
            past_truncates: HashSet::new(),
            window,
            captured: self.captured.clone(),
            nudges: self.nudges.clone(),
        };
        capturing.apply(survey);
        capturing.follow_storage(engine.as_mut(), false).await?;
        let spawn = || AbortOnDropHandle::new(tokio::spawn(backfiller.run().in_current_span()));
        let reading = Reading {
            _backfiller: (!capturing.watched.is_empty()).then(spawn),
            checks,
            capturing,
            position: start_position,
            checked_at: Instant::now(),
            must_begin_again: false,
            start_position,
            is_guarded,
            wrote_outbox: false,
            touched_outbox: false,
            probe,
        };
        Ok((reading, entries))
    }

    async fn read_entries(&mut self, reading: &mut Reading, mut entries: Entries) -> Result<()> {
        let began_at = Instant::now();
        let mut heard_at = began_at;
        let mut next_tick = began_at + SAVE_EVERY;
        while !reading.must_begin_again {
            // A deadline in the past takes only the entries that are at hand, so that changes are
            // saved as soon as there are no more.
            let has_ready = reading.capturing.batch.has_ready();
            let deadline = if has_ready { began_at } else { next_tick };
            match timeout_at(deadline, entries.next()).await {
                Ok(None) => return Err(LogError::connection("the server ended it")),
                Ok(Some(event)) => {
                    for entry in event? {
                        self.handle_entry(reading, entry).await?;
                    }
                    heard_at = Instant::now();
                }
                Err(_) if has_ready => reading.capturing.save(None).await?,
                Err(_) if heard_at.elapsed() > self.silence_limit => {
                    self.silence_limit = self.silence_limit.saturating_mul(2);
                    return Err(LogError::connection("the server has gone silent"));
                }
                Err(_) => {}
            }
            if next_tick <= Instant::now() {
                self.tick(reading).await?;
                next_tick = Instant::now() + SAVE_EVERY;
            }
        }
        Ok(())
    }

    async fn handle_entry(&mut self, reading: &mut Reading, entry: Entry) -> Result<()> {
        let capturing = &mut reading.capturing;
        match entry {
            Entry::OutboxWritten => {
                reading.wrote_outbox = true;
                reading.touched_outbox = true;
            }
            Entry::OutboxDeleted => reading.touched_outbox = true,
            Entry::Change(change) => capturing.take(change).await?,
            Entry::Columns { watched, mark, names } => {
                if capturing.note_columns(&watched, mark, names) {
                    reading.check_tables(&self.captures).await?;
                }
            }
            Entry::Trouble { watched, mark, problem } => {
                capturing.meet_trouble(&watched, mark, problem)
            }
            Entry::RolledBack { tables, after, before } => {
                capturing.roll_back(&tables, after, before)
            }
            Entry::Partition(watched, id) => capturing.note_partition(&watched, id),
            Entry::Gtids(gtids) => capturing.note_gtids(gtids),
            Entry::Boundary(position) => {
                reading.position = reading.position.max(position);
                if std::mem::take(&mut reading.wrote_outbox) {
                    self.news.send_modify(|news| news.writes += 1);
                }
                capturing.reach(position).await?;
            }
        }
        Ok(())
    }

    /// Saves the position, measures the lag, and tells the relay whether it can rely on the log.
    async fn tick(&mut self, reading: &mut Reading) -> Result<()> {
        let reached = reading.has_reached_probe().then_some(reading.probe);
        let engine = reading.checks.engine.as_mut();
        let has_new_gap = reading.capturing.follow_storage(engine, reached.is_some()).await?;
        let check_every =
            if reading.capturing.halts.is_empty() { CHECK_EVERY } else { WAIT_AFTER_STOP };
        if has_new_gap || reading.checked_at.elapsed() > check_every {
            reading.check_tables(&self.captures).await?;
        }
        let (engine, capturing) = (reading.checks.engine.as_mut(), &mut reading.capturing);
        if !reading.is_guarded {
            engine.run_guard(&capturing.bookmark.origin).await?;
        }
        let mut held_up = None;
        if reached.is_some() {
            reading.probe = Probe::at(engine.head().await?);
            self.silence_limit = FIRST_SILENCE_LIMIT;
            self.failures = 0;
        } else if reading.probe.taken_at.elapsed() > HELD_UP_AFTER && !self.captures.is_empty() {
            held_up = engine.why_held_up(reading.probe.head).await?;
        }
        let stopped = capturing.halts.report().or(held_up.map(|problem| problem.to_string()));
        if stopped.is_some() || reached.is_some() {
            capturing.bookmark.stopped.clone_from(&stopped);
        }
        // A halted table makes the server keep its log, which the lag must show.
        let lag = reached.filter(|_| capturing.halts.is_empty());
        capturing.save(lag.map(|probe| probe.taken_at.elapsed())).await?;
        reading.must_begin_again |= capturing.is_a_truncate_clear().await?;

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
        match stopped {
            Some(why) => self.vitals.stop_log(why),
            None => self.report_state(),
        }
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
}
