//! A person with the command. Its process meets faults as any other does, and so is cut off anywhere.

use std::sync::{Arc, Mutex};

use surehop_consumer::*;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::process::Main;
use crate::settings::{QUEUE, Settings, millis};
use crate::workload::Ledger;
use crate::{lock, trace};

/// What it has been asked to do. It stays asked until it has done it.
#[derive(Debug, Default)]
pub struct Orders {
    pub purge: bool,
    /// The queue with its new number of partitions.
    pub repartition: Option<Queue>,
}

pub struct Operator {
    pub admin: QueueAdmin,
    pub held: HeldKeys,
    pub settings: Settings,
    pub orders: Arc<Mutex<Orders>>,
    pub ledger: Arc<Mutex<Ledger>>,
}

impl Operator {
    pub fn run(self, stop: CancellationToken) -> Main {
        Box::pin(async move {
            let pause = || sleep(millis(fastrand::u64(..1000)));
            let on_keys = async {
                loop {
                    pause().await;
                    self.free_held_keys().await;
                }
            };
            let on_queue = async {
                loop {
                    pause().await;
                    self.work_on_the_queue().await;
                }
            };
            let on_delays = async {
                loop {
                    pause().await;
                    self.replay_parked_delays().await;
                }
            };
            stop.run_until_cancelled(async { tokio::join!(on_keys, on_queue, on_delays) }).await;
            Ok(())
        })
    }

    /// Discards the parked heads that can never work, and cures and replays the others.
    async fn free_held_keys(&self) {
        for key in self.held.list(&HeldFilter::new().parked(), 10).await.unwrap_or_default() {
            let id = key.message_id.parse().unwrap();
            trace::step("operator", id);
            let is_curable = lock(&self.ledger).treat_parked(id);
            // After a failure, its next look finds the key again.
            let _ = match is_curable {
                true => self.held.replay(key.id).await,
                false => self.held.discard(key.id).await,
            };
        }
    }

    /// Those fell due while their binding was missing.
    async fn replay_parked_delays(&self) {
        let parked = Ladder::default().parked_queue();
        if self.admin.stats(&parked).await.ok().flatten().is_some_and(|stats| stats.messages > 0) {
            let replayed = self.admin.pass(parked).replay().await.map(|tally| tally.done);
            trace::step("replay", replayed.map_err(|error| error.to_string()));
        }
    }

    async fn work_on_the_queue(&self) {
        let Self { admin, orders, ledger, .. } = self;
        let repartition = lock(orders).repartition.clone();
        let must_purge = std::mem::take(&mut lock(orders).purge);
        let may_look = self.settings.has_looks && !lock(ledger).is_closed;
        if let Some(queue) = repartition {
            let moved = admin.repartition(&queue).await.map_err(|error| error.to_string());
            trace::step("repartition", &moved);
            lock(orders).repartition.take_if(|_| moved.is_ok());
        } else if must_purge {
            lock(ledger).begin_purge();
            trace::step("purge", admin.purge(QUEUE).await.map_err(|error| error.to_string()));
            lock(ledger).end_purge();
        } else if may_look {
            let pass = admin.pass(QUEUE).despite_delivery_limit();
            let pass = match fastrand::bool() {
                true => pass.first(fastrand::u32(1..10)),
                false => pass.filter(Filter::new().id("unknown")),
            };
            let seen = pass.look(|_| Ok(())).await.map(|tally| tally.seen);
            trace::step("look", seen.map_err(|error| error.to_string()));
        }
    }
}
