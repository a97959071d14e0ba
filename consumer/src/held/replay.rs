//! Runs the messages of held keys, each key in order, until one fails again.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use surehop_core::internal::Blame;
use surehop_core::internal::simulation::between_chores;
use surehop_migrations::internal::{Draft, Sql, sql};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout_at};
use tracing::{Instrument, info, warn};

use super::envelope::Stored;
use super::store::{Result, Store, progress};
use super::table::explain;
use crate::dispatch::{RunEnd, SHORT_WAIT, Until, Verdict, Work};
use crate::engine::{Replays, Session};
use crate::received::Received;
use crate::{Cause, ConsumerStatus, Failure, FailureKind, Message};

/// How soon an operator's replay, or another instance's hold, is seen.
const LOOK_EVERY: Duration = Duration::from_secs(1);
const SWEEP_EVERY: Duration = Duration::from_secs(15);
/// How long a key waits after its runner has crashed.
const LEASE: Duration = Duration::from_secs(15);
/// A handler is stopped so long before its lease would end.
const LEASE_MARGIN: Duration = Duration::from_secs(2);
/// As a queue's delivery limit.
const MOST_STARTS: i64 = 20;

struct Replayer {
    store: Arc<Store>,
    with: Replays,
}

pub(super) async fn run(store: Arc<Store>, with: Replays) {
    let control = with.control.clone();
    let replayer = Arc::new(Replayer { store, with });
    let (mut running, mut keys) = (JoinSet::new(), HashSet::new());
    let (mut next_sweep, mut tuning) = (Instant::now(), control.tuning());
    while !control.stopping().is_cancelled() {
        let look = async {
            if next_sweep <= Instant::now() {
                replayer.sweep().await?;
                next_sweep = Instant::now() + between_chores(SWEEP_EVERY);
            }
            let room = if replayer.may_start() {
                control.concurrency().saturating_sub(keys.len())
            } else {
                0
            };
            replayer.waiting_heads(room).await
        };
        let Some(heads) = control.stopping().run_until_cancelled(look).await else { break };
        let mut pause = between_chores(LOOK_EVERY);
        match heads {
            Err(error) => {
                replayer.store.warn(&explain(&error)).await;
                pause = LOOK_EVERY;
            }
            Ok(heads) => {
                for (key, due_in) in heads {
                    if !due_in.is_zero() {
                        pause = pause.min(due_in);
                    } else if keys.insert(key) {
                        control.report_replays(keys.len());
                        running.spawn(replayer.clone().run_key(key).in_current_span());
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
                    keys.remove(&key);
                    control.report_replays(keys.len());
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

    async fn sweep(&self) -> Result<()> {
        let store = &self.store;
        for row in store.query(store.draft(sql!("find_sleeping_heads"))).await? {
            store.wake_head(row.integer(0)?).await?;
        }
        store.count().await
    }

    /// The keys that are due soonest, and how soon.
    async fn waiting_heads(&self, limit: usize) -> Result<Vec<(i64, Duration)>> {
        let query = self.store.draft(sql!("find_waiting_heads")).with("limit", limit);
        let mut heads = Vec::new();
        for row in self.store.query(query).await? {
            heads.push((
                row.integer(0)?,
                Duration::from_micros(row.integer(1)?.max(0).unsigned_abs()),
            ));
        }
        Ok(heads)
    }

    async fn run_key(self: Arc<Self>, key: i64) -> i64 {
        let run_all = async {
            while self.may_start() {
                if !self.run_head(key).await? {
                    return Ok(());
                }
            }
            self.store.wake_head(key).await
        };
        // The lease runs out, and the message is then run again.
        if let Err(error) = run_all.await {
            self.store.warn(&explain(&error)).await;
            sleep(SHORT_WAIT).await;
        }
        key
    }

    /// Says whether the key's next message may go.
    async fn run_head(&self, key: i64) -> Result<bool> {
        let store = &self.store;
        let head = store.query(store.draft(sql!("load_head")).with("key", key)).await?.pop();
        let Some(head) = head.map(|row| Stored::read(&*row)).transpose()? else { return Ok(false) };
        let runner = fastrand::i64(..);
        let leased = |sql: Sql| -> Draft {
            store.draft(sql).with("id", head.id).with("runner", runner).with("lease", LEASE)
        };
        let mut renewed_at = Instant::now();
        if store.execute(leased(sql!("take"))).await? == 0 {
            return Ok(false);
        }
        let mut work = work_for(&head);
        let keep_lease = async {
            let renew = async || loop {
                sleep(LEASE / 5).await;
                let asked_at = Instant::now();
                if let Ok(rows) = store.execute(leased(sql!("renew"))).await {
                    break (rows > 0).then_some(asked_at);
                }
            };
            while let Ok(Some(at)) = timeout_at(renewed_at + LEASE - LEASE_MARGIN, renew()).await {
                renewed_at = at;
            }
            warn!("a held key's lease cannot be renewed, so its handler is stopped");
        };
        let until = tokio::select! {
            biased;
            until = self.handle(&head, &mut work) => until,
            () = keep_lease => return Ok(false),
        };
        let Some(until) = until else {
            return Ok(store.execute(leased(sql!("finish"))).await? > 0);
        };
        let values = progress(&work, &until).into_iter();
        let put_back =
            values.fold(leased(sql!("put_back")), |draft, (name, value)| draft.with(name, value));
        if let (1.., Until::Mended(letter)) = (store.execute(put_back).await?, until) {
            self.with.copier.announce(&work, *letter).await;
        }
        Ok(false)
    }

    /// A pause or a stop ends the waits before the handler, and not the handler.
    async fn run_unless_paused(&self, work: &Work) -> RunEnd {
        let Replays { runner, control, .. } = &self.with;
        let session = Session::default();
        let end_waits = async {
            let mut tuning = control.tuning();
            let paused = async { drop(tuning.wait_for(|tuning| tuning.paused).await) };
            control.stopping().run_until_cancelled(paused).await;
            session.draining.cancel();
            std::future::pending().await
        };
        let ended = tokio::select! {
            biased;
            never = end_waits => never,
            ended = runner.run(work, &session) => ended,
        };
        if let Some(end_claim) = ended.end_claim {
            end_claim.await;
        }
        ended.end
    }

    /// `None` if the message is done with.
    async fn handle(&self, head: &Stored, work: &mut Work) -> Option<Until> {
        let Replays { rules, control, .. } = &self.with;
        let park = |work: &Work, cause, reason| {
            Some(Until::Mended(
                rules.dead_letter(&work.received, work.retries, cause, reason).into(),
            ))
        };
        if head.starts >= MOST_STARTS {
            let reason =
                format!("{MOST_STARTS} runs of it never ended, as when it kills the process");
            return park(work, Cause::DeliveryLimit, reason);
        }
        let end = match &head.message {
            Ok(_) => self.run_unless_paused(work).await,
            Err(reason) => RunEnd::Failed(Failure::new(FailureKind::Undecodable, reason.clone())),
        };
        let is_stopping = control.stopping().is_cancelled();
        let failure = match end {
            RunEnd::Done | RunEnd::Duplicate => return None,
            // The stop itself may be why the handler failed.
            RunEnd::Failed(failure) if !is_stopping || failure.kind().is_final() => failure,
            _ => return Some(Until::After(SHORT_WAIT, String::new())),
        };
        let (id, reason) = (work.received.message.id.clone(), failure.to_string());
        let is_outage = control.status() == ConsumerStatus::BreakerOpen;
        let blame = if is_outage { Blame::Surroundings } else { Blame::Message };
        match rules.verdict(&failure, blame, work.retries, &mut work.postponed_at) {
            Verdict::Discard => {
                info!(id, reason, "the handler discarded a message");
                None
            }
            Verdict::Park(cause, reason) => park(work, cause, reason),
            Verdict::Retry(wait) => {
                work.retries += 1;
                warn!(id, work.retries, ?wait, reason, "a message failed, and will be tried again");
                Some(Until::After(wait, reason))
            }
            Verdict::Later(wait) => Some(Until::After(wait, reason)),
        }
    }
}

fn work_for(head: &Stored) -> Work {
    let message = head.message.clone().unwrap_or_else(|_| Message::bytes("").id(""));
    Work {
        attempts: Vec::new(),
        id: 0,
        received: Arc::new(Received::new(message, "", head.starts > 0)),
        retries: head.retries,
        postponed_at: head.postponed_at,
        is_booked: false,
        waited: Duration::ZERO,
    }
}
