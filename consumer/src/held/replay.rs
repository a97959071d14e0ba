//! Runs the messages of held keys, each key in order, until one fails again.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use surehop_core::internal::Blame;
use surehop_core::internal::simulation::between_chores;
use surehop_migrations::internal::sql;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tracing::{Instrument, warn};

use super::envelope::Stored;
use super::lease::Lease;
use super::store::{Result, Store};
use super::table::explain;
use crate::dispatch::{Case, History, Outage, RunEnd, SHORT_WAIT, Until, Verdict, Work};
use crate::engine::{Replays, Session};
use crate::received::Received;
use crate::{Cause, ConsumerStatus, Failure, FailureKind, Message};

/// How soon an operator's replay, or a key that another instance has stored, is seen.
const LOOK_EVERY: Duration = Duration::from_secs(1);
const SWEEP_EVERY: Duration = Duration::from_secs(15);
/// A message is parked when so many of its runs never ended, as a queue's delivery limit would do.
/// It may have used the other half of that limit in its queue.
const MOST_STARTS: i64 = 10;
/// After so long, a key goes to the end of those that are due.
const TURN: Duration = Duration::from_millis(500);
/// It then leaves the instance that stores its arrivals a moment to take it.
const BETWEEN_TURNS: Duration = Duration::from_millis(20);

struct Replayer {
    store: Arc<Store>,
    with: Replays,
    /// It warns of an outage that replays meet.
    outage: Mutex<Outage>,
}

/// A key whose head waits for its time, and not for an operator.
struct WaitingKey {
    hash: i64,
    due_in: Duration,
}

pub(super) async fn run(store: Arc<Store>, with: Replays) {
    let control = with.control.clone();
    let replayer = Arc::new(Replayer { store, with, outage: Mutex::default() });
    let mut tuning = control.tuning();
    let mut running = JoinSet::new();
    let mut running_keys = HashSet::new();
    let mut next_sweep = Instant::now();
    while !control.stopping().is_cancelled() {
        let rest = replayer.store.pace().rest_left(Instant::now());
        let look = async {
            if next_sweep <= Instant::now() {
                replayer.sweep().await?;
                next_sweep = Instant::now() + between_chores(SWEEP_EVERY);
            }
            let free = replayer.store.pace().free_places(control.concurrency());
            replayer.waiting_keys(if replayer.may_start() { free } else { 0 }, rest.is_zero()).await
        };
        let Some(found) = control.stopping().run_until_cancelled(look).await else { break };
        let mut pause =
            if rest.is_zero() { between_chores(LOOK_EVERY) } else { rest.min(LOOK_EVERY) };
        match found {
            Err(error) => {
                replayer.store.warn(&explain(&error)).await;
                pause = LOOK_EVERY;
            }
            Ok(keys) => {
                for WaitingKey { hash, due_in } in keys {
                    if !due_in.is_zero() {
                        pause = pause.min(due_in);
                    } else if running_keys.insert(hash) {
                        replayer.report_running(running_keys.len());
                        running.spawn(replayer.clone().run_key(hash).in_current_span());
                    }
                }
            }
        }
        tokio::select! {
            () = control.stopping().cancelled() => {}
            () = replayer.store.head_changed.notified() => {}
            _ = tuning.changed() => {}
            Some(ended) = running.join_next() => match ended {
                Ok(key) => {
                    running_keys.remove(&key);
                    replayer.report_running(running_keys.len());
                }
                Err(ended) if ended.is_panic() => std::panic::resume_unwind(ended.into_panic()),
                Err(_runtime_shuts_down) => return,
            },
            () = sleep(pause) => {}
        }
    }
    running.join_all().await;
}

impl Replayer {
    fn may_start(&self) -> bool {
        let control = &self.with.control;
        !control.stopping().is_cancelled() && !control.tuning().borrow().paused
    }

    fn report_running(&self, keys: usize) {
        self.store.pace().replays = keys;
        self.with.control.report_replays(keys);
    }

    /// Wakes each head that still waits for its turn, as after a crash just behind the row before it.
    async fn sweep(&self) -> Result<()> {
        let store = &self.store;
        for row in store.query(store.draft(sql!("find_sleeping_heads"))).await? {
            store.wake_head(row.integer(0)?).await?;
        }
        store.execute(store.draft(sql!("sweep_parts"))).await?;
        store.count().await
    }

    /// Those that are due soonest.
    async fn waiting_keys(&self, limit: usize, with_failed: bool) -> Result<Vec<WaitingKey>> {
        let query = self.store.draft(sql!("find_waiting_heads")).with("limit", limit);
        let query = query.with("with_failed", i64::from(with_failed));
        let mut keys = Vec::new();
        for row in self.store.query(query).await? {
            let micros = row.integer(1)?.max(0).unsigned_abs();
            keys.push(WaitingKey { hash: row.integer(0)?, due_in: Duration::from_micros(micros) });
        }
        Ok(keys)
    }

    /// Gives the key back, so that the caller knows which one has ended.
    async fn run_key(self: Arc<Self>, key: i64) -> i64 {
        let run_all = async {
            let turn_ends_at = Instant::now() + TURN;
            while self.may_start() && Instant::now() < turn_ends_at {
                if !self.run_head(key).await? {
                    return Ok(());
                }
            }
            self.store.wake_head(key).await?;
            sleep(BETWEEN_TURNS).await;
            Result::Ok(())
        };
        // After an error, the head's lease runs out, and the head is then run again.
        if let Err(error) = run_all.await {
            self.store.warn(&explain(&error)).await;
            sleep(SHORT_WAIT).await;
        }
        key
    }

    /// Says whether the key's next message may go.
    async fn run_head(&self, key: i64) -> Result<bool> {
        let store = &self.store;
        let started_at = Instant::now();
        let Some(head) = store.head(key).await? else { return Ok(false) };
        let Some(lease) = Lease::take(store, head.id).await? else { return Ok(false) };

        let mut work = work_for(&head);
        let verdict = tokio::select! {
            biased;
            verdict = self.handle(&head, &mut work) => verdict,
            () = lease.keep() => {
                warn!("a held key's lease cannot be renewed, so its handler is stopped");
                return Ok(false);
            }
        };
        let is_outage = matches!(verdict, Verdict::Later { blame: Blame::Surroundings, .. });
        let until = match verdict {
            Verdict::Finished => {
                store.pace().succeeded(head.has_failed, Instant::now());
                return lease.finish().await;
            }
            Verdict::Parked(letter) => Until::Mended(letter),
            Verdict::Later { wait, reason, .. } => Until::After(wait, reason),
            Verdict::WaitsForRoom(wait) => Until::After(wait, String::new()),
            Verdict::BehindHeldKey | Verdict::Untried => Until::After(SHORT_WAIT, String::new()),
        };
        let is_recorded = lease.put_back(&head, &work, &until).await?;
        let handlers = self.with.control.concurrency() as f64;
        store.pace().failed(started_at.elapsed().div_f64(handlers), is_outage, Instant::now());
        if is_recorded && let Until::Mended(letter) = until {
            self.with.copier.announce(&work, *letter).await;
        }
        Ok(false)
    }

    async fn handle(&self, head: &Stored, work: &mut Work) -> Verdict {
        let Replays { rules, control, .. } = &self.with;
        if head.starts >= MOST_STARTS {
            let reason =
                format!("{MOST_STARTS} runs of it never ended, as when it kills the process");
            let cause = Cause::DeliveryLimit;
            return Verdict::Parked(rules.dead_letter(
                &work.received,
                &work.history,
                cause,
                reason,
            ));
        }
        let started_at = Instant::now();
        let end = match &head.message {
            Ok(_) => self.run_unless_paused(work).await,
            Err(reason) => RunEnd::Failed(Failure::new(FailureKind::Undecodable, reason.clone())),
        };
        self.outage.lock().unwrap_or_else(PoisonError::into_inner).note(&end, Instant::now());
        let breaker_is_open = control.status() == ConsumerStatus::BreakerOpen;
        let case = Case {
            rules,
            received: &work.received,
            history: &mut work.history,
            blame: if breaker_is_open { Blame::Surroundings } else { Blame::Message },
            is_stopping: control.stopping().is_cancelled(),
            took: started_at.elapsed(),
        };
        case.verdict(end)
    }

    /// A pause or a stop ends the waits at the gates. A handler that has begun goes on.
    async fn run_unless_paused(&self, work: &Work) -> RunEnd {
        let Replays { runner, control, .. } = &self.with;
        let session = Session::default();
        let drain_on_pause_or_stop = async {
            let mut tuning = control.tuning();
            let paused = async { drop(tuning.wait_for(|tuning| tuning.paused).await) };
            control.stopping().run_until_cancelled(paused).await;
            session.draining.cancel();
            std::future::pending().await
        };
        let ended = tokio::select! {
            biased;
            never = drain_on_pause_or_stop => never,
            ended = runner.run(work, &session) => ended,
        };
        if let Some(end_claim) = ended.end_claim {
            end_claim.await;
        }
        ended.end
    }
}

fn work_for(head: &Stored) -> Work {
    // One that cannot be read is parked without a run. An empty one stands in for it until then.
    let message = head.message.clone().unwrap_or_else(|_| Message::bytes("").id(""));
    let mut received = Received::new(message, "", head.starts > 0);
    // As in a queue, one that may have killed the process runs alone.
    received.returns = head.starts.try_into().unwrap_or(u32::MAX);
    Work {
        id: 0,
        received: Arc::new(received),
        history: History {
            attempts: head.attempts.clone(),
            retries: head.retries,
            postponed_at: head.postponed_at,
            ..History::default()
        },
        waited: Duration::ZERO,
    }
}
