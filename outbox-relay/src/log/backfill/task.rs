//! Works on the running backfills, a chunk of each in turn, for as long as one connection reads the log.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use surehop_migrations::internal::Session;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{info, warn};

use super::chunk::Source;
use super::request::BackfillState;
use super::store::{Backfills, Stored};
use super::window::{Due, Window};
use crate::log::capture::Watched;
use crate::log::change::{Change, Mark};
use crate::log::checks::Checks;
use crate::log::{LogError, Result};
use crate::outbox_table::OutboxTable;
use crate::side_tables::{Refusals, SideTable, WAIT_AFTER_REFUSAL};

const FIRST_CHUNK: usize = 16;
const LARGEST_CHUNK: usize = 1000;
/// A live change waits behind no more rows than this, and one chunk.
const MOST_UNSENT: usize = 2000;
const LOOK_EVERY: Duration = Duration::from_secs(1);
const WAIT_AFTER_FAILURE: Duration = Duration::from_secs(5);
const SHORTEST_WAIT: Duration = Duration::from_millis(15);

pub struct Backfiller {
    store: Backfills,
    refusals: Refusals,
    checks: Checks,
    /// For the captured tables, with settings of its own.
    session: Session,
    origin: String,
    watched: Vec<Arc<Watched>>,
    window: Arc<Window>,
}

/// What is known of one backfill beside what is stored.
struct Turn {
    not_before: Instant,
    limit: usize,
    waiting_since: Option<Instant>,
    /// The transactions that wrote to the table when this relay took the backfill up, and are still open.
    older_writers: Option<Vec<String>>,
}

enum Step {
    Read(usize),
    WaitsFor(&'static str),
}

impl Backfiller {
    pub fn new(
        outbox: &OutboxTable,
        origin: &str,
        watched: Vec<Arc<Watched>>,
        window: Arc<Window>,
    ) -> Result<Self> {
        let OutboxTable { database, table, refusals, .. } = outbox;
        Ok(Self {
            store: Backfills::new(database, table),
            refusals: refusals.clone(),
            checks: Checks::new(database, table)?,
            session: database.session(),
            origin: origin.into(),
            watched,
            window,
        })
    }

    pub async fn run(mut self) -> Infallible {
        let mut turns = HashMap::new();
        loop {
            let mut running = match self.store.list().await {
                Ok(all) => all,
                Err(LogError::Database(error))
                    if self.refusals.note(SideTable::Backfills, &error) =>
                {
                    sleep(WAIT_AFTER_REFUSAL).await;
                    continue;
                }
                Err(error) => {
                    warn!(%error, "cannot read the backfills");
                    sleep(WAIT_AFTER_FAILURE).await;
                    continue;
                }
            };
            running.retain(|backfill| backfill.status.state == BackfillState::Running);
            turns.retain(|started_at, _| {
                running.iter().any(|backfill| backfill.started_at == *started_at)
            });
            let mut next_look = Instant::now() + LOOK_EVERY;
            for backfill in running {
                let is_its_table =
                    |watched: &&Arc<Watched>| watched.table.to_string() == backfill.status.table;
                let Some(watched) = self.watched.iter().find(is_its_table).cloned() else {
                    continue;
                };
                let turn = turns.entry(backfill.started_at).or_insert_with(Turn::new);
                if turn.not_before <= Instant::now() {
                    self.take_turn(&backfill, watched, turn).await;
                }
                next_look = next_look.min(turn.not_before);
            }
            sleep_until(next_look).await;
        }
    }

    async fn take_turn(&mut self, backfill: &Stored, watched: Arc<Watched>, turn: &mut Turn) {
        let began = Instant::now();
        let table = &backfill.status.table;
        let step = self.step(backfill, watched, turn).await;
        self.window.close();
        // The note only informs operators, and the next turn writes it again.
        match step {
            Ok(Step::Read(rows)) => {
                let pause = backfill.rate.map(|rate| Duration::from_secs(rows as u64) / rate);
                turn.not_before = began + pause.unwrap_or_default();
                turn.waiting_since = None;
                turn.limit = (rows * 4).clamp(FIRST_CHUNK, LARGEST_CHUNK);
            }
            Ok(Step::WaitsFor(cause)) => {
                let waited = turn.waiting_since.get_or_insert(began).elapsed();
                turn.not_before = Instant::now() + (waited / 4).clamp(SHORTEST_WAIT, LOOK_EVERY);
                if waited > LOOK_EVERY {
                    let _ = self.store.note(backfill, Some(cause), None).await;
                }
            }
            Err(error) => {
                let error = error.to_string();
                if backfill.status.problem.as_ref() != Some(&error) {
                    warn!(table, error, "a backfill fails; live changes go on");
                }
                turn.not_before = Instant::now() + WAIT_AFTER_FAILURE;
                let _ = self.store.note(backfill, None, Some(&error)).await;
            }
        }
    }

    async fn step(
        &mut self,
        backfill: &Stored,
        watched: Arc<Watched>,
        turn: &mut Turn,
    ) -> Result<Step> {
        let Watched { table, capture, .. } = &*watched;
        let ahead = self.store.count_ahead(backfill, MOST_UNSENT).await?;
        if ahead.own_parked >= LARGEST_CHUNK {
            return Ok(Step::WaitsFor(
                "its parked rows to be retried or discarded; see `surehop outbox list`",
            ));
        }
        if ahead.unsent >= MOST_UNSENT {
            return Ok(Step::WaitsFor("the outbox to catch up; see `surehop outbox status`"));
        }
        // Before its first chunk, it waits for the transactions that were writing to the table. What
        // they wrote before the capture began is not in the log, and no query sees it until they end.
        if backfill.range.is_none() {
            let writers = self.checks.engine.open_writers(table).await?;
            let older = turn.older_writers.get_or_insert_with(|| writers.clone());
            older.retain(|writer| writers.contains(writer));
            if !older.is_empty() {
                return Ok(Step::WaitsFor("transactions that wrote to the table before it began"));
            }
        }
        let shape = self.checks.engine.shape(table).await?;
        shape.check(Some(capture), &backfill.conditions)?;

        // The log can show a commit before a query sees it, and the chunk must see all that were sent.
        let sent_before = self.window.open(table);
        self.store.mark(backfill).await?;
        if !self.checks.engine.are_visible(&sent_before).await? {
            return Ok(Step::WaitsFor("commits that are in the log to become visible"));
        }
        self.window.forget_visible(&sent_before);
        let limit = turn.limit.min(backfill.rate.map_or(usize::MAX, |rate| rate as usize));
        let mut source = Source {
            session: &mut self.session,
            shape: &shape,
            capture,
            conditions: &backfill.conditions,
        };
        let chunk = source.read(backfill.range.clone(), limit).await?;
        if self.checks.engine.shape(table).await?.key_order != shape.key_order {
            return Ok(Step::WaitsFor("a change to the table's key to end"));
        }
        // A column may have taken an excluded one's place, which only the follower's survey can tell.
        if watched.has_secrets() && self.checks.columns_of(capture).await? != watched.columns {
            return Ok(Step::WaitsFor("the table's new columns to be checked"));
        }
        let (position, source) =
            self.checks.engine.place_after_reading(&self.origin, table).await?;

        let mut read = Change {
            watched: watched.clone(),
            mark: Mark {
                transaction: backfill.started_at.cast_unsigned(),
                step: backfill.status.read,
                row: 0,
            },
            committed_at_micros: chrono::Utc::now().timestamp_micros(),
            source,
            key: shape.key_of_changes.clone(),
            old_key_lives_on: false,
            before: None,
            after: None,
        };
        let messages = chunk
            .rows
            .into_iter()
            .map(|row| read.next_read(row))
            .collect::<std::result::Result<_, _>>()?;
        let (saved, verdict) = oneshot::channel();
        let progress = self.store.advance(backfill, chunk.read, chunk.rest.as_ref());
        self.window.hand_over(Due {
            watched: watched.clone(),
            position,
            messages,
            progress,
            saved,
        });
        // This takes the log past `position`, also if nothing else is written.
        self.store.mark(backfill).await?;
        let Ok(saved) = verdict.await else {
            return Ok(Step::WaitsFor(
                "the table's capture to go on, or a pause in its large changes",
            ));
        };
        saved?;
        if chunk.rest.is_none() {
            info!(%table, rows = backfill.status.read + chunk.read as u64, "a backfill has read its last row");
        }
        Ok(Step::Read(chunk.read))
    }
}

impl Turn {
    fn new() -> Self {
        Self {
            not_before: Instant::now(),
            limit: FIRST_CHUNK,
            waiting_since: None,
            older_writers: None,
        }
    }
}
