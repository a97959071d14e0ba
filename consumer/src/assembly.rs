//! Puts a running consumer together, and gives each part the settings that it needs.

use std::sync::Arc;
use std::time::Duration;

use surehop_core::{Broker, Ladder, Queue};
use surehop_producer::Producer;
use tokio::time::sleep;

use crate::dispatch::{Dispatcher, Rules};
use crate::engine::{
    Copier, DeadLetterHook, EventLoop, Meters, Replays, Runner, Slots, Subscriber, Workers,
};
use crate::handler::AnyHandler;
use crate::tenants::Gate;
use crate::waits::Waits;
use crate::{Breaker, ConsumeError, Consumer, Control, partitions};

/// What the event loops of one consumer share. A plain queue has one, and a partitioned queue one for
/// each partition and one for its intake.
#[derive(Clone)]
pub(crate) struct Assembly {
    pub broker: Broker,
    pub queue: Queue,
    pub rules: Rules,
    pub breaker: Option<Breaker>,
    pub runner: Runner,
    pub producer: Producer,
    pub grace: Duration,
    ladder: Ladder,
    tag: Option<String>,
    on_dead_letter: Option<DeadLetterHook>,
}

impl Assembly {
    pub fn new(consumer: Consumer, handler: AnyHandler) -> Self {
        let (rules, time_for_handler) = (consumer.rules(), consumer.time_for_handler());
        let Consumer {
            broker, queue, control, ladder, breaker, grace, tag, on_dead_letter, ..
        } = consumer;
        control.tune(|tuning| tuning.prefetch_is_fixed = queue.has_single_active_consumer());
        let shares_slots = rules.holds_keys || queue.partition_count().is_some();
        let meters = Arc::new(Meters::new(queue.name()));
        let runner = Runner {
            queue: queue.name().to_owned(),
            handler,
            time_limit: consumer.batch_size.is_none().then_some(time_for_handler),
            max_retries: rules.retry.max_retries,
            holds: consumer.holds.map(|open| open(broker.vhost(), queue.name())),
            slots: shares_slots.then(|| Arc::new(Slots::new(control.clone(), rules.batch_size))),
            tenants: (consumer.tenants).map(|tenants| {
                Arc::new(Gate::new(tenants, rules.max_postponement, meters.clone()))
            }),
            control,
            meters,
            waits: Waits::default(),
            #[cfg(feature = "redis")]
            claims: (consumer.dedupe)
                .map(|dedupe| crate::dedupe::Claims::new(dedupe, broker.vhost(), queue.name())),
        };
        let producer = Producer::builder(&broker).ladder(ladder.clone()).forwarding().build();
        Self { broker, queue, rules, breaker, runner, producer, grace, ladder, tag, on_dead_letter }
    }

    pub fn control(&self) -> &Control {
        &self.runner.control
    }

    /// Until a stop is complete, or has taken longer than the grace period.
    pub async fn run(self) -> Result<(), ConsumeError> {
        let consume = async {
            let result = match self.queue.partition_count() {
                Some(count) => partitions::run(&self, count).await,
                None => {
                    self.event_loop(self.queue.clone(), self.control().clone())
                        .run(self.grace)
                        .await
                }
            };
            self.control().stop();
            result
        };
        tokio::join!(consume, self.replay_held_keys()).0
    }

    async fn replay_held_keys(&self) {
        let Some(holds) = self.runner.holds.clone() else { return };
        let runner = Runner { waits: Waits::default(), ..self.runner.clone() };
        let copier = self.copier(self.queue.clone(), &runner);
        let grace_over = async {
            self.control().stopping().cancelled().await;
            sleep(self.grace).await;
        };
        tokio::select! {
            () = holds.replay(Replays { rules: self.rules.clone(), runner, copier }) => {}
            () = grace_over => {}
        }
    }

    /// For the consumer's queue, or one of its partitions.
    pub fn event_loop(&self, queue: Queue, control: Control) -> EventLoop {
        let tuning = control.tuning().borrow().clone();
        let dispatcher = Dispatcher::new(self.rules.clone(), self.breaker.clone(), tuning);
        let runner =
            Runner { control: control.clone(), waits: Waits::default(), ..self.runner.clone() };
        let subscriber = Subscriber {
            broker: self.broker.clone(),
            whole: (queue.name() != self.queue.name()).then(|| self.queue.clone()),
            queue: queue.clone(),
            is_ordered: self.rules.is_ordered,
            ladder: self.ladder.clone(),
            ack_timeout: self.rules.ack_timeout,
            tag: self.tag.clone(),
        };
        let workers = Workers {
            subscriber: subscriber.into(),
            copier: self.copier(queue, &runner).into(),
            meters: runner.meters.clone(),
            runner: runner.into(),
        };
        EventLoop::new(dispatcher, workers, control)
    }

    fn copier(&self, queue: Queue, runner: &Runner) -> Copier {
        Copier {
            broker: self.broker.clone(),
            producer: self.producer.clone(),
            queue,
            retry_queue: self.queue.name().to_owned(),
            on_dead_letter: self.on_dead_letter.clone(),
            holds: runner.holds.clone(),
            meters: runner.meters.clone(),
            waits: runner.waits.clone(),
        }
    }
}
