//! Drains a partitioned queue during a memory or disk alarm, which the backlog itself may have caused.
//!
//! The intake works by publishing, and the alarm blocks that. So each instance empties the partitions
//! and lets go of them, and one then runs the intake's messages itself, as on a plain ordered queue.

use std::sync::{Arc, PoisonError};
use std::time::Duration;

use futures_util::future::BoxFuture;
use surehop_core::internal::amqp::QueueCounts;
use surehop_core::{Broker, Queue};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::Control;
use crate::dispatch::{RunEnd, Work};
use crate::engine::{Ended, EventLoop, Gate, Job, Run, Wiring};

pub(super) const LOOK_EVERY: Duration = Duration::from_millis(500);
/// A queue that has not answered in 250 ms, or is between two leaders, is said to be empty. So only
/// quick answers count, and several in a row.
const QUICK: Duration = Duration::from_millis(200);
const ANSWERS_NEEDED: usize = 3;

/// Whether the broker blocks publishers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Alarm {
    Unknown,
    Off,
    On,
}

pub(super) fn event_loop(wiring: &Wiring, users_job: &Job, control: Control) -> EventLoop {
    let gate = BehindPartition {
        broker: wiring.broker.clone(),
        queue: wiring.queue.clone(),
        asking: Mutex::new(()),
    };
    let mut job = users_job.clone();
    job.gates.insert(0, Arc::new(gate));
    wiring.event_loop(&job, wiring.queue.clone(), control)
}

/// `None` if the broker does not say.
pub(super) async fn counts(broker: &Broker, queue: &str) -> Option<QueueCounts> {
    timeout(LOOK_EVERY, broker.declarer().counts(queue)).await.ok()?.ok()?
}

/// Keeps a message back while its partition may have earlier ones of its key. That partition then
/// stays empty for the whole subscription, as only the intake's active consumer passes messages on.
struct BehindPartition {
    broker: Broker,
    queue: Queue,
    asking: Mutex<()>,
}

impl BehindPartition {
    async fn until_empty(&self, partition: &str, run: Run<'_>) {
        let known = || run.session.empty_partitions.lock().unwrap_or_else(PoisonError::into_inner);
        while !known().contains(partition) {
            let turn = self.asking.lock().await;
            if known().contains(partition) || self.is_empty(partition).await {
                known().insert(partition.to_owned());
                return;
            }
            drop(turn);
            sleep(LOOK_EVERY).await;
        }
    }

    /// A consumer may have unacked messages, which the broker does not count.
    async fn is_empty(&self, partition: &str) -> bool {
        for _ in 0..ANSWERS_NEEDED {
            let asked_at = Instant::now();
            let found = counts(&self.broker, partition).await;
            let is_idle = matches!(found, Some(QueueCounts { messages: 0, consumers: 0 }));
            if !is_idle || asked_at.elapsed() > QUICK {
                return false;
            }
        }
        true
    }
}

impl Gate for BehindPartition {
    fn applies_to(&self, work: &Work) -> bool {
        work.received.message.ordering_key.is_some()
    }

    fn pass<'a>(&'a self, run: Run<'a>) -> BoxFuture<'a, Ended> {
        Box::pin(async move {
            let key = run.work.received.message.ordering_key.as_deref();
            let partition = self.queue.partition_for(key);
            match run.session.draining.run_until_cancelled(self.until_empty(&partition, run)).await
            {
                Some(()) => run.proceed().await,
                None => RunEnd::NotRun.into(),
            }
        })
    }
}
