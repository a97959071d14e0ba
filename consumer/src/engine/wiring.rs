//! Makes event loops. A plain queue has one. A partitioned queue has one for each partition, which
//! all do the user's job, and one for its intake, which has a job of its own.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use surehop_core::{Broker, Ladder, Queue};
use surehop_producer::Producer;

use super::copier::{Copier, DeadLetterHook, Holds};
use super::event_loop::{EventLoop, Workers};
use super::meters::Meters;
use super::runner::{Gate, Runner};
use super::subscriber::Subscriber;
use crate::dispatch::{Dispatcher, Rules};
use crate::handler::AnyHandler;
use crate::waits::Waits;
use crate::{Breaker, Control};

/// What all the event loops of one consumer share.
pub(crate) struct Wiring {
    pub broker: Broker,
    /// The queue that the user named.
    pub queue: Queue,
    /// The user's handle.
    pub control: Control,
    pub producer: Producer,
    pub ladder: Ladder,
    pub tag: Option<String>,
    pub on_dead_letter: Option<DeadLetterHook>,
    pub grace: Duration,
    pub holds: Option<Arc<dyn Holds>>,
}

/// What an event loop does with its messages.
#[derive(Clone)]
pub(crate) struct Job {
    /// The queue's name in traces.
    pub name: String,
    pub rules: Rules,
    pub breaker: Option<Breaker>,
    pub gates: Vec<Arc<dyn Gate>>,
    pub handler: AnyHandler,
    /// As [`Runner::time_limit`].
    pub time_limit: Option<Duration>,
    pub meters: Arc<Meters>,
}

/// Those who do a job for messages that come from elsewhere than a subscription.
#[cfg_attr(not(any(feature = "postgres", feature = "mysql", feature = "sqlite")), allow(dead_code))]
pub(crate) struct Replays {
    pub rules: Rules,
    pub control: Control,
    pub runner: Runner,
    pub copier: Copier,
}

impl Wiring {
    /// `queue` is the consumer's own, or one of its partitions.
    pub fn event_loop(&self, job: &Job, queue: Queue, control: Control) -> EventLoop {
        let tuning = control.tuning().borrow().clone();
        let dispatcher = Dispatcher::new(job.rules.clone(), job.breaker.clone(), tuning);
        let is_partition = queue.name() != self.queue.name();
        let runner = job.runner(&control);
        let subscriber = Subscriber {
            broker: self.broker.clone(),
            whole: is_partition.then(|| self.queue.clone()),
            queue: queue.clone(),
            is_ordered: job.rules.is_ordered,
            ladder: self.ladder.clone(),
            tag: self.tag.clone(),
            holds: self.holds.clone(),
            waits: runner.waits.clone(),
            kind: OnceLock::new(),
        };
        let copier = self.copier(job, queue, runner.waits.clone());
        let workers =
            Workers { subscriber: subscriber.into(), runner: runner.into(), copier: copier.into() };
        EventLoop::new(dispatcher, workers, control)
    }

    pub fn replays(&self, job: &Job) -> Replays {
        let runner = job.runner(&self.control);
        let copier = self.copier(job, self.queue.clone(), runner.waits.clone());
        Replays { rules: job.rules.clone(), control: self.control.clone(), runner, copier }
    }

    fn copier(&self, job: &Job, queue: Queue, waits: Waits) -> Copier {
        Copier {
            broker: self.broker.clone(),
            producer: self.producer.clone(),
            queue,
            retry_queue: self.queue.name().to_owned(),
            on_dead_letter: self.on_dead_letter.clone(),
            holds: self.holds.clone().filter(|_| job.rules.holds_keys),
            meters: job.meters.clone(),
            waits,
        }
    }
}

impl Job {
    fn runner(&self, control: &Control) -> Runner {
        Runner {
            queue: self.name.clone(),
            gates: self.gates.clone(),
            handler: self.handler.clone(),
            time_limit: self.time_limit,
            max_retries: self.rules.retry.max_retries,
            stopping: control.stopping().clone(),
            meters: self.meters.clone(),
            waits: Waits::default(),
        }
    }
}
