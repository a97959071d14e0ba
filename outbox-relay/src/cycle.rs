//! The database side of a term: write the marks, delete what was sent, and read what can go next.
//!
//! Marks and reads follow each other in one task, so a read never sees half of a change.
//! Deletes overlap with them, and their rows stay known until the turn ends.

use std::collections::VecDeque;
use std::time::Duration;

use surehop_migrations::DatabaseError;
use tokio::time::Instant;

use crate::schedule::{Aside, Id, Listed, Origin, SharedSchedule, State};
use crate::store::{Eraser, MAX_LIST, Store};

/// New rows are listed far ahead of reading them, as a listing may first walk over deleted rows.
const PAGES_PER_LISTING: usize = 10;
const DESTINATIONS_PER_TURN: usize = 8;
const SWEEP_STEP_EVERY: Duration = Duration::from_millis(25);
const SWEEP_EVERY: Duration = Duration::from_secs(1);

pub(crate) struct Cycle<S, E> {
    intake: Intake<S>,
    eraser: E,
}

struct Intake<S> {
    schedule: SharedSchedule,
    store: S,
    /// New rows, in an order that keeps each key's.
    upcoming: VecDeque<Listed>,
    sources: [Origin; 4],
    sweep: Sweep,
}

/// A walk over what rows wait for. It finds keys and destinations that an earlier relay or an
/// operator left with nothing to move them.
struct Sweep {
    state: State,
    after: i64,
    next_step: Instant,
    rounds: u64,
}

pub(crate) struct Progress {
    pub worked: bool,
    /// When there will be more to do, as far as is known.
    pub come_back_in: Duration,
    pub read_rows: bool,
    pub well_stocked: bool,
    /// Whether nothing can happen before `come_back_in`, unless the table is changed.
    pub at_rest: bool,
    /// How many rounds the sweep has made.
    pub sweeps: u64,
    pub next_sweep_step: Instant,
}

impl<S: Store, E: Eraser> Cycle<S, E> {
    pub fn new(schedule: SharedSchedule, store: S, eraser: E) -> Self {
        let sources = [Origin::Held, Origin::Retrying, Origin::Deferred, Origin::New];
        let sweep =
            Sweep { state: State::Deferred, after: 0, next_step: Instant::now(), rounds: 0 };
        Self {
            intake: Intake { schedule, store, upcoming: VecDeque::new(), sources, sweep },
            eraser,
        }
    }

    pub async fn turn(&mut self) -> Result<Progress, DatabaseError> {
        let mut progress = self.run(true).await?;
        let schedule = self.intake.schedule.lock();
        progress.well_stocked = schedule.is_well_stocked();
        progress.at_rest &= schedule.is_empty() && self.intake.upcoming.is_empty();
        Ok(progress)
    }

    /// Writes and deletes, and reads nothing.
    pub async fn flush(&mut self) -> Result<(), DatabaseError> {
        self.run(false).await.map(drop)
    }

    /// Deletes, and neither writes nor reads.
    pub async fn delete_sent(&mut self) -> Result<(), DatabaseError> {
        let sent = self.intake.schedule.lock().sent();
        self.eraser.delete(&sent).await.map(drop)
    }

    pub fn knows_rows(&self) -> bool {
        self.intake.schedule.lock().known() > 0
    }

    async fn run(&mut self, read: bool) -> Result<Progress, DatabaseError> {
        let Self { intake, eraser } = self;
        let (sent, marks) = {
            let schedule = intake.schedule.lock();
            (schedule.sent(), schedule.unwritten())
        };
        let write_and_read = async {
            // A row that someone has locked must not keep new rows from being read.
            let written = intake.write(&marks).await;
            let progress = if read { intake.read().await? } else { intake.no_progress() };
            written.map(|()| progress)
        };
        let (deleted, progress) = tokio::join!(eraser.delete(&sent), write_and_read);
        if deleted.is_ok() {
            intake.schedule.update(|schedule| schedule.deleted(sent.len()));
        }
        let mut progress = match (deleted, progress) {
            (Ok(true), Ok(progress)) => progress,
            // The rows that have taken over those ids were passed over as known.
            (Ok(false), Ok(progress)) => {
                intake.upcoming.clear();
                intake.store.start_over();
                progress
            }
            (Err(error), Ok(_)) => return Err(error),
            (deleted, Err(error)) => {
                intake.upcoming.clear();
                intake.store.start_over();
                return Err(deleted.err().filter(is_connection_loss).unwrap_or(error));
            }
        };
        progress.worked |= !sent.is_empty() || !marks.is_empty();
        Ok(progress)
    }
}

/// Whether the next connection may find another server, or one that has crashed meanwhile.
pub(crate) fn is_connection_loss(error: &DatabaseError) -> bool {
    let answer = match error {
        DatabaseError::Sql(sqlx::Error::Database(answer)) => answer,
        DatabaseError::Sql(sqlx::Error::Configuration(_)) => return false,
        _ => return true,
    };
    // The SQLSTATE classes of a broken connection and of a server that stops.
    answer.code().is_some_and(|code| code.starts_with("08") || code.starts_with("57P"))
}

impl<S: Store> Intake<S> {
    async fn write(&mut self, marks: &[(Id, Aside)]) -> Result<(), DatabaseError> {
        for marks in marks.chunks(MAX_LIST) {
            self.store.set_aside(marks).await?;
            self.schedule.lock().written(marks);
        }
        Ok(())
    }

    fn no_progress(&self) -> Progress {
        Progress {
            worked: false,
            come_back_in: Duration::MAX,
            read_rows: false,
            well_stocked: false,
            at_rest: false,
            sweeps: self.sweep.rounds,
            next_sweep_step: self.sweep.next_step,
        }
    }

    async fn read(&mut self) -> Result<Progress, DatabaseError> {
        let looks_for_new = self.upcoming.is_empty();
        let mut outlook = self.store.look(looks_for_new).await?;
        let took_timers =
            outlook.next_timer == Some(Duration::ZERO) && self.store.take_timers().await?;
        if took_timers {
            outlook = self.store.look(self.upcoming.is_empty()).await?;
        }
        self.sweep().await?;

        let mut read = 0;
        // Whichever goes first may fill the memory, so they take turns at that.
        self.sources.rotate_left(1);
        for origin in self.sources {
            read += match origin {
                _ if self.schedule.lock().room() == 0 => 0,
                Origin::New => self.read_new().await?,
                Origin::Held => self.read_held().await?,
                Origin::Deferred => self.read_deferred().await?,
                Origin::Retrying if outlook.next_retry == Some(Duration::ZERO) => {
                    self.read_retries().await?
                }
                Origin::Retrying => 0,
            };
        }

        let more_timers = took_timers && outlook.next_timer == Some(Duration::ZERO);
        let come_back_in = if more_timers || read >= self.schedule.lock().page() {
            Duration::ZERO
        } else {
            // What is due and was not taken is locked or in memory, and no reason to spin.
            let upcoming = [outlook.next_timer, outlook.next_retry].into_iter().flatten();
            upcoming.filter(|wait| !wait.is_zero()).min().unwrap_or(Duration::MAX)
        };
        let worked = took_timers || read > 0;
        let overdue = [outlook.next_timer, outlook.next_retry].contains(&Some(Duration::ZERO));
        let at_rest = looks_for_new && !worked && !overdue;
        Ok(Progress { worked, come_back_in, read_rows: read > 0, at_rest, ..self.no_progress() })
    }

    async fn read_new(&mut self) -> Result<usize, DatabaseError> {
        if self.upcoming.is_empty() {
            let (known, page) = {
                let schedule = self.schedule.lock();
                (schedule.known(), schedule.page())
            };
            let listed = self.store.list_new(known + PAGES_PER_LISTING * page).await?;
            self.upcoming = self.unknown(listed).into();
        }
        let count = self.schedule.lock().fitting(&self.upcoming, usize::MAX);
        let chosen: Vec<_> = self.upcoming.drain(..count).collect();
        self.load(&chosen, Origin::New).await
    }

    async fn read_held(&mut self) -> Result<usize, DatabaseError> {
        let keys = self.schedule.lock().hungry_keys();
        if keys.is_empty() {
            return Ok(0);
        }
        let listings = self.store.list_aside(&keys).await?;
        let mut chosen = Vec::new();
        {
            let mut schedule = self.schedule.lock();
            for (&(key, limit), listed) in keys.iter().zip(&listings) {
                schedule.choose_held(key, limit, listed, &mut chosen);
            }
        }
        self.load_fitting(&chosen, Origin::Held).await
    }

    async fn read_deferred(&mut self) -> Result<usize, DatabaseError> {
        let mut read = 0;
        for _ in 0..DESTINATIONS_PER_TURN {
            let Some((destination, limit)) = self.schedule.lock().hungry_destination() else {
                break;
            };
            let listed = self.store.list_deferred(destination, limit).await?;
            let chosen = self.schedule.lock().choose_deferred(destination, limit, listed);
            read += self.load(&chosen, Origin::Deferred).await?;
            if read >= self.schedule.lock().page() {
                break;
            }
        }
        Ok(read)
    }

    async fn read_retries(&mut self) -> Result<usize, DatabaseError> {
        let limit = {
            let schedule = self.schedule.lock();
            schedule.known() + schedule.page()
        };
        let listed = self.store.list_due_retries(limit).await?;
        self.load_fitting(&self.unknown(listed), Origin::Retrying).await
    }

    fn unknown(&self, mut listed: Vec<Listed>) -> Vec<Listed> {
        let schedule = self.schedule.lock();
        listed.retain(|row| !schedule.knows(row.id));
        listed
    }

    async fn load_fitting(
        &mut self,
        rows: &[Listed],
        origin: Origin,
    ) -> Result<usize, DatabaseError> {
        let count = self.schedule.lock().fitting(rows, usize::MAX);
        self.load(&rows[..count], origin).await
    }

    async fn load(&mut self, rows: &[Listed], origin: Origin) -> Result<usize, DatabaseError> {
        if rows.is_empty() {
            return Ok(0);
        }
        let loaded = self.store.load(rows).await?;
        let strange = if origin == Origin::New {
            self.schedule.lock().strange_keys(&loaded)
        } else {
            Vec::new()
        };
        let aside = if strange.is_empty() {
            strange
        } else {
            self.store.keys_with_rows_aside(&strange).await?
        };
        self.schedule.update(|schedule| {
            schedule.note_aside(&aside);
            loaded.into_iter().for_each(|row| schedule.admit(row, origin));
        });
        Ok(rows.len())
    }

    async fn sweep(&mut self) -> Result<(), DatabaseError> {
        let Sweep { state, after, next_step, rounds } = self.sweep;
        if Instant::now() < next_step || self.schedule.lock().is_crowded() {
            return Ok(());
        }
        let found = self.store.list_waited_for(state, after).await?;
        let (state, wait) = match (state, found.is_empty()) {
            (State::Held, true) => (State::Deferred, SWEEP_EVERY),
            (_, true) => (State::Held, Duration::ZERO),
            (State::Held, false) => {
                self.schedule.lock().note_aside(&found);
                (state, SWEEP_STEP_EVERY)
            }
            (_, false) => {
                self.schedule.lock().note_deferred(&found);
                (state, SWEEP_STEP_EVERY)
            }
        };
        self.sweep = Sweep {
            state,
            after: found.last().copied().unwrap_or(0),
            next_step: Instant::now() + wait,
            rounds: rounds + u64::from(wait == SWEEP_EVERY),
        };
        Ok(())
    }
}
