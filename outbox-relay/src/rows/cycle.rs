//! The database side of a term: write the marks, delete what was sent, and read what can go next.
//!
//! Marks and reads follow each other in one task, so a read never sees half of a change.
//! Deletes overlap with them, and their rows stay known until the turn ends.

use std::collections::VecDeque;
use std::time::Duration;

use surehop_migrations::DatabaseError;
use tokio::time::Instant;
use tracing::warn;

use crate::rows::MAX_LIST;
use crate::rows::sequencer::{Id, Listed, Mark, Origin, SharedSequencer};
use crate::rows::store::{Eraser, Store};
use crate::rows::sweep::Sweep;

/// New rows are listed far ahead of reading them, as a listing may first walk over deleted rows.
const PAGES_PER_LISTING: usize = 10;
const TRY_TIMERS_AGAIN: Duration = Duration::from_secs(1);
const DESTINATIONS_PER_TURN: usize = 8;

pub(crate) struct Cycle<S, E> {
    intake: Intake<S>,
    eraser: E,
    /// Whether a connection was lost while rows were in memory. After a failover, their ids may
    /// belong to other rows.
    ids_are_in_doubt: bool,
}

struct Intake<S> {
    sequencer: SharedSequencer,
    store: S,
    /// New rows, in an order that keeps each key's.
    upcoming: VecDeque<Listed>,
    sources: [Origin; 4],
    sweep: Sweep,
    /// When and why timers could last not be taken.
    timer_failure: Option<(Instant, String)>,
}

/// What a turn found, by which the next one is timed.
pub(crate) struct Progress {
    /// Whether it read, wrote or deleted any row.
    pub worked: bool,
    /// When there will be more to do, if that is known.
    pub come_back_in: Option<Duration>,
    pub read_rows: bool,
    /// Whether so many rows are in memory that the broker will be busy for a while.
    pub well_stocked: bool,
    /// Whether nothing can happen before `come_back_in`, unless the table is changed.
    pub at_rest: bool,
    /// How many rounds the sweep has made.
    pub sweeps: u64,
    pub next_sweep_step: Instant,
}

impl<S: Store, E: Eraser> Cycle<S, E> {
    pub fn new(sequencer: SharedSequencer, store: S, eraser: E) -> Self {
        let sources = [Origin::Behind, Origin::Retrying, Origin::Deferred, Origin::New];
        let sweep = Sweep::new();
        Self {
            intake: Intake {
                sequencer,
                store,
                upcoming: VecDeque::new(),
                sources,
                sweep,
                timer_failure: None,
            },
            eraser,
            ids_are_in_doubt: false,
        }
    }

    pub async fn turn(&mut self) -> Result<Progress, DatabaseError> {
        let mut progress = self.run(true).await.inspect_err(|error| self.note(error))?;
        let sequencer = self.intake.sequencer.lock();
        progress.well_stocked = sequencer.is_well_stocked();
        progress.at_rest &= sequencer.is_empty() && self.intake.upcoming.is_empty();
        Ok(progress)
    }

    /// Writes and deletes, and reads nothing.
    pub async fn flush(&mut self) -> Result<(), DatabaseError> {
        // A mark rests on what was read of its key's other rows, which may now be gone.
        if self.ids_are_in_doubt {
            let sent = self.intake.sequencer.lock().sent();
            return self.eraser.delete(&sent).await.map(drop);
        }
        self.run(false).await.map(drop).inspect_err(|error| self.note(error))
    }

    pub fn timer_trouble(&self) -> Option<String> {
        let (_, why) = self.intake.timer_failure.as_ref()?;
        Some(format!("timers that are due cannot fire: {why}"))
    }

    pub fn ids_are_in_doubt(&self) -> bool {
        self.ids_are_in_doubt
    }

    fn note(&mut self, error: &DatabaseError) {
        self.ids_are_in_doubt |=
            error.is_connection_loss() && self.intake.sequencer.lock().known() > 0;
    }

    async fn run(&mut self, read: bool) -> Result<Progress, DatabaseError> {
        let Self { intake, eraser, .. } = self;
        let (sent, marks) = {
            let sequencer = intake.sequencer.lock();
            (sequencer.sent(), sequencer.unwritten())
        };
        let write_and_read = async {
            // A row that someone has locked must not keep new rows from being read.
            let written = intake.write(&marks).await;
            // But a new connection may reach a standby, where new rows have the ids of known ones.
            let link_is_lost = written.as_ref().is_err_and(DatabaseError::is_connection_loss);
            let progress =
                if read && !link_is_lost { intake.read().await? } else { intake.no_progress() };
            written.map(|()| progress)
        };
        let (deleted, progress) = tokio::join!(eraser.delete(&sent), write_and_read);
        if deleted.is_ok() {
            intake.sequencer.update(|sequencer| sequencer.deleted(sent.len()));
        }
        // Rows that were listed may have been passed over: after an error, or because they had
        // taken over the ids of sent rows and so looked known.
        let ids_were_reused = matches!(deleted, Ok(false));
        if ids_were_reused || progress.is_err() {
            intake.upcoming.clear();
            intake.store.start_over();
        }
        let mut progress = match (deleted, progress) {
            (Ok(_), progress) => progress?,
            // Of two errors, the caller must learn of a lost connection.
            (Err(error), Err(other)) if !error.is_connection_loss() => return Err(other),
            (Err(error), _) => return Err(error),
        };
        progress.worked |= !sent.is_empty() || !marks.is_empty();
        Ok(progress)
    }
}

impl<S: Store> Intake<S> {
    async fn write(&mut self, marks: &[(Id, Mark)]) -> Result<(), DatabaseError> {
        for marks in marks.chunks(MAX_LIST) {
            self.store.set_aside(marks).await?;
            self.sequencer.lock().written(marks);
        }
        Ok(())
    }

    fn no_progress(&self) -> Progress {
        Progress {
            worked: false,
            come_back_in: None,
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
        let took_timers = self.take_timers(outlook.next_timer == Some(Duration::ZERO)).await?;
        if took_timers {
            outlook = self.store.look(self.upcoming.is_empty()).await?;
        }
        self.sweep.step(&mut self.store, &self.sequencer).await?;

        let mut read = 0;
        // Whichever goes first may fill the memory, so they take turns at that.
        self.sources.rotate_left(1);
        for origin in self.sources {
            read += match origin {
                _ if self.sequencer.lock().room() == 0 => 0,
                Origin::New => self.read_new().await?,
                Origin::Behind => self.read_behind().await?,
                Origin::Deferred => self.read_deferred().await?,
                Origin::Retrying if outlook.next_retry == Some(Duration::ZERO) => {
                    self.read_retries().await?
                }
                Origin::Retrying => 0,
            };
        }

        let more_timers = took_timers && outlook.next_timer == Some(Duration::ZERO);
        let come_back_in = if more_timers || read >= self.sequencer.lock().page() {
            Some(Duration::ZERO)
        } else {
            // What is due and was not taken is locked or in memory, and no reason to spin.
            let upcoming = [outlook.next_timer, outlook.next_retry].into_iter().flatten();
            upcoming.filter(|wait| !wait.is_zero()).min()
        };
        let worked = took_timers || read > 0;
        let overdue = [outlook.next_timer, outlook.next_retry].contains(&Some(Duration::ZERO));
        let at_rest = looks_for_new && !worked && !overdue;
        Ok(Progress { worked, come_back_in, read_rows: read > 0, at_rest, ..self.no_progress() })
    }

    /// A timer is written anew when it fires. If that fails, as on a full disk, other rows still go.
    async fn take_timers(&mut self, are_due: bool) -> Result<bool, DatabaseError> {
        if !are_due {
            self.timer_failure = None;
            return Ok(false);
        }
        if self.timer_failure.as_ref().is_some_and(|(at, _)| at.elapsed() < TRY_TIMERS_AGAIN) {
            return Ok(false);
        }
        let earlier = self.timer_failure.take();
        match self.store.take_timers().await {
            Err(error) if !error.is_connection_loss() => {
                if earlier.is_none() {
                    warn!(error = %error.in_full(), "timers that are due cannot fire; other rows go on");
                }
                self.timer_failure = Some((Instant::now(), error.to_string()));
                Ok(false)
            }
            taken => taken,
        }
    }

    async fn read_new(&mut self) -> Result<usize, DatabaseError> {
        if self.upcoming.is_empty() {
            let (known, page) = {
                let sequencer = self.sequencer.lock();
                (sequencer.known(), sequencer.page())
            };
            let listed = self.store.list_new(known + PAGES_PER_LISTING * page).await?;
            self.upcoming = self.unknown(listed).into();
        }
        let count = self.sequencer.lock().fitting(&self.upcoming, usize::MAX);
        let chosen: Vec<_> = self.upcoming.drain(..count).collect();
        self.load(&chosen, Origin::New).await
    }

    async fn read_behind(&mut self) -> Result<usize, DatabaseError> {
        let keys = self.sequencer.lock().keys_to_refill();
        if keys.is_empty() {
            return Ok(0);
        }
        let listings = self.store.list_aside(&keys).await?;
        let mut chosen = Vec::new();
        {
            let mut sequencer = self.sequencer.lock();
            for (&(key, limit), listed) in keys.iter().zip(&listings) {
                sequencer.choose_behind(key, limit, listed, &mut chosen);
            }
        }
        self.load_fitting(&chosen, Origin::Behind).await
    }

    async fn read_deferred(&mut self) -> Result<usize, DatabaseError> {
        let mut read = 0;
        for _ in 0..DESTINATIONS_PER_TURN {
            let Some((destination, limit)) = self.sequencer.lock().destination_to_refill() else {
                break;
            };
            let listed = self.store.list_deferred(destination, limit).await?;
            let chosen = self.sequencer.lock().choose_deferred(destination, limit, listed);
            read += self.load(&chosen, Origin::Deferred).await?;
            if read >= self.sequencer.lock().page() {
                break;
            }
        }
        Ok(read)
    }

    async fn read_retries(&mut self) -> Result<usize, DatabaseError> {
        let limit = {
            let sequencer = self.sequencer.lock();
            sequencer.known() + sequencer.page()
        };
        let listed = self.store.list_due_retries(limit).await?;
        self.load_fitting(&self.unknown(listed), Origin::Retrying).await
    }

    fn unknown(&self, mut listed: Vec<Listed>) -> Vec<Listed> {
        let sequencer = self.sequencer.lock();
        listed.retain(|row| !sequencer.knows(row.id));
        listed
    }

    async fn load_fitting(
        &mut self,
        rows: &[Listed],
        origin: Origin,
    ) -> Result<usize, DatabaseError> {
        let count = self.sequencer.lock().fitting(rows, usize::MAX);
        self.load(&rows[..count], origin).await
    }

    async fn load(&mut self, rows: &[Listed], origin: Origin) -> Result<usize, DatabaseError> {
        if rows.is_empty() {
            return Ok(0);
        }
        let loaded = self.store.load(rows).await?;
        // A new row must wait if its key has rows set aside, which the sequencer may have forgotten.
        let mut aside = Vec::new();
        if origin == Origin::New {
            let keys = self.sequencer.lock().unfamiliar_keys(&loaded);
            if !keys.is_empty() {
                aside = self.store.keys_with_rows_aside(&keys).await?;
            }
        }
        self.sequencer.update(|sequencer| {
            sequencer.note_aside(&aside);
            loaded.into_iter().for_each(|row| sequencer.admit(row, origin));
        });
        Ok(rows.len())
    }
}
