//! The task that runs an outbox's schedules during a term.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use chrono::TimeDelta;
use surehop_migrations::DatabaseError;
use surehop_migrations::internal::{Cause, Session};
use tokio::sync::Notify;
use tokio::time::timeout;
use tracing::warn;

use super::plan::{Plan, Presence};
use super::statements;
use super::stored::{COLUMNS, Stored, Time, time};
use crate::outbox_table::OutboxTable;
use crate::pace::Pacing;
use crate::rows::MAX_LIST;
use crate::side_tables::{SideTable, WAIT_AFTER_REFUSAL};

/// How soon a change to a schedule is noticed. The next occurrence itself is waited for exactly.
const POLL: Duration = Duration::from_millis(250);
const POLL_WITHOUT_SCHEDULES: Duration = Duration::from_secs(1);
const WAIT_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// Occurrences that fall this close together share a transaction.
const SHORTEST_REST: Duration = Duration::from_millis(20);
const SHORTEST_GRACE: TimeDelta = TimeDelta::seconds(10);
const MAX_MESSAGES: usize = 2000;
const MAX_BYTES: usize = 32 << 20;

type Result<T> = std::result::Result<T, DatabaseError>;

pub(crate) struct Scheduler {
    outbox: OutboxTable,
    session: Session,
    /// The name that the server gives the database.
    database: String,
    grace: TimeDelta,
    shortest_poll: Duration,
    /// `None` until its first turn.
    last_turn: Option<LastTurn>,
    /// Wakes the cycle.
    nudges: Arc<Notify>,
    last_error: Option<String>,
}

#[derive(Clone, Copy)]
struct LastTurn {
    /// The scheduler had been at work without a break since then.
    present_since: Time,
    next_turn_at: Time,
}

impl Scheduler {
    pub fn new(outbox: &OutboxTable, pacing: Pacing, nudges: Arc<Notify>) -> Self {
        // A standby needs one lease to take over from a relay that was killed.
        let two_leases = TimeDelta::milliseconds(2 * pacing.lease.as_millis() as i64);
        Self {
            outbox: outbox.clone(),
            session: outbox.database.session(),
            database: String::new(),
            grace: two_leases.max(SHORTEST_GRACE),
            shortest_poll: pacing.rest,
            last_turn: None,
            nudges,
            last_error: None,
        }
    }

    /// A failure here stops no other row of the outbox.
    pub async fn run(mut self, wake: Arc<Notify>) -> Infallible {
        loop {
            let rest = match self.turn().await {
                Ok(rest) => {
                    self.last_error = None;
                    rest
                }
                Err(error) => self.rest_after(&error),
            };
            if !rest.is_zero() {
                let _ = timeout(rest, wake.notified()).await;
            }
        }
    }

    fn rest_after(&mut self, error: &DatabaseError) -> Duration {
        if self.outbox.refusals.note(SideTable::Schedules, error) {
            return WAIT_AFTER_REFUSAL.max(self.shortest_poll);
        }
        let text = error.in_full();
        if self.last_error.as_ref() != Some(&text) {
            warn!(error = text, "cannot run schedules; trying again");
        }
        self.last_error = Some(text);
        WAIT_AFTER_FAILURE
    }

    /// Gives the time until the next turn.
    async fn turn(&mut self) -> Result<Duration> {
        let rows = self.session.query(statements::look(&self.outbox)).await?;
        let row = rows.first().ok_or(sqlx::Error::RowNotFound)?;
        let now = time(&**row, 0)?.ok_or(sqlx::Error::RowNotFound)?;
        let first_look = row.optional_integer(1)?;
        let first_look_ahead = time(&**row, 2)?;
        self.database = row.lossy_text(3)?.unwrap_or_default();

        let since = match self.last_turn {
            Some(last) if now - last.next_turn_at <= self.grace => last.present_since,
            _ => now,
        };
        let is_due = first_look.is_some_and(|first| first <= now.timestamp_micros());
        let moved = if is_due {
            self.move_on(Presence { now, since, grace: self.grace }).await?
        } else {
            Moved::Nothing
        };
        let poll = if first_look.is_some() { POLL } else { POLL_WITHOUT_SCHEDULES };
        let poll = poll.max(self.shortest_poll);
        let rest = match moved {
            Moved::Some => Duration::ZERO,
            Moved::All => SHORTEST_REST,
            // What is due and was not listed is locked, and no reason to spin.
            Moved::Nothing => {
                let ahead = first_look_ahead.and_then(|first| (first - now).to_std().ok());
                ahead.unwrap_or(poll).min(poll)
            }
        };
        self.last_turn = Some(LastTurn { present_since: since, next_turn_at: now + rest });
        Ok(rest)
    }

    async fn move_on(&mut self, presence: Presence) -> Result<Moved> {
        let list = statements::list_due(&self.outbox, presence.now, MAX_LIST);
        let rows = self.session.query(list).await?;
        let (mut schedules, mut plans, mut problems) = (Vec::new(), Vec::new(), Vec::new());
        let (mut messages, mut bytes) = (0, 0);
        for row in &rows {
            let schedule = Stored::read(&**row)?;
            let (plan, problem) = Plan::new(&schedule, presence);
            problems.extend(problem.map(|problem| (schedule.name.clone(), problem.to_string())));
            messages += plan.messages();
            bytes += plan.messages() * row.integer(COLUMNS)?.unsigned_abs() as usize;
            schedules.push(schedule);
            plans.push(plan);
            if messages >= MAX_MESSAGES || bytes >= MAX_BYTES {
                break;
            }
            tokio::task::coop::consume_budget().await;
        }
        if plans.is_empty() {
            return Ok(Moved::Nothing);
        }
        for (index, error) in self.carry_out(&plans).await? {
            let put_off = Plan::put_off(&schedules[index], presence.now);
            // If even that is refused, the schedule stays due, and the next turn tries it again.
            self.carry_out(&[put_off]).await?;
            problems.push((schedules[index].name.clone(), error.in_full()));
        }
        if let Some((schedule, problem)) = problems.first() {
            let others = problems.len() - 1;
            warn!(
                schedule,
                problem, others, "a schedule cannot run; it is tried again in a minute"
            );
        }
        if messages > 0 {
            self.nudges.notify_one();
        }
        let has_more = plans.len() < rows.len() || rows.len() >= MAX_LIST;
        Ok(if has_more { Moved::Some } else { Moved::All })
    }

    /// Gives the plans that the database refuses for their own values, as a trigger may. It finds
    /// them by halving.
    async fn carry_out(&mut self, plans: &[Plan]) -> Result<Vec<(usize, DatabaseError)>> {
        let all = 0..plans.len();
        let mut parts = vec![all];
        let mut refused = Vec::new();
        while let Some(part) = parts.pop() {
            let statement =
                statements::carry_out(&self.outbox, &self.database, &plans[part.clone()]);
            match self.session.execute(statement).await {
                Ok(_) => {}
                Err(error) if matches!(error.cause(), Cause::Connection | Cause::Database) => {
                    return Err(error);
                }
                Err(error) if part.len() == 1 => refused.push((part.start, error)),
                Err(_) => {
                    let middle = part.start.midpoint(part.end);
                    parts.extend([middle..part.end, part.start..middle]);
                }
            }
        }
        Ok(refused)
    }
}

/// How many of the schedules that are due a turn has moved on.
enum Moved {
    Nothing,
    Some,
    All,
}
