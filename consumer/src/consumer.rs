use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use surehop_core::{Broker, Ladder, Message, Queue};
use surehop_producer::Limiter;
use tracing::{Instrument, info_span};

use crate::assembly::Assembly;
use crate::batch::Batcher;
use crate::handler::erase;
use crate::settings::Settings;
use crate::{
    BatchResult, Breaker, ConsumeError, ConsumerStatus, Control, DeadLetter, Delivery, Handler,
    Payload, Retry, Tenants,
};

/// Consumes one queue. Set it up, and then [`run`](Self::run) it.
///
/// ```no_run
/// # use {surehop_consumer::*, std::time::Duration};
/// async fn send_receipt(order: Delivery<u64>) -> Result<(), Failure> {
///     Ok(std::fs::write(format!("receipt-{}.txt", *order), "Thank you")?)
/// }
///
/// # async fn run(broker: Broker) -> Result<(), Box<dyn std::error::Error>> {
/// Consumer::new(&broker, "receipts")
///     .concurrency(4)
///     .retry(Retry::fixed(Duration::from_secs(5)).max_retries(10))
///     .run(send_receipt, shutdown_signal()?)
///     .await?;
/// # Ok(()) }
/// ```
#[must_use]
pub struct Consumer {
    settings: Settings,
}

impl Consumer {
    /// A consumer of `queue`, which it declares. A bare name means the queue as it was declared
    /// through `broker`, or else a [`Queue::new`].
    pub fn new(broker: &Broker, queue: impl Into<Queue>) -> Self {
        let queue = queue.into();
        let declared = broker
            .declarer()
            .declared_queue(queue.name())
            .filter(|_| queue == Queue::new(queue.name()));
        let queue = declared.unwrap_or(queue);
        Self { settings: Settings::new(broker, queue) }
    }

    /// The retry policy. Default: 3 retries, from 1 s, doubling.
    pub fn retry(mut self, retry: Retry) -> Self {
        self.settings.retry = retry;
        self
    }

    /// How long a message may be [postponed](crate::Failure::postpone) in all, from the first time.
    /// Past that it is dead-lettered. Default: 24 h.
    pub fn max_postponement(mut self, age: Duration) -> Self {
        self.settings.max_postponement = age;
        self
    }

    /// The most handlers that run at once. Default: 16.
    pub fn concurrency(self, handlers: usize) -> Self {
        self.settings.control.tune(|tuning| tuning.concurrency = handlers);
        self
    }

    /// How many unacked messages the broker sends ahead. Default: 16 times the concurrency.
    /// A rate limit or slow handlers lower it, so that no message waits into the ack timeout.
    pub fn prefetch(self, messages: u16) -> Self {
        self.settings.control.tune(|tuning| tuning.prefetch = Some(messages));
        self
    }

    /// Starts each handler only with a permit from `limiter`.
    pub fn limit(self, limiter: Limiter) -> Self {
        self.settings.control.set_limit(Some(limiter));
        self
    }

    /// Handles one message at a time for each ordering key, and different keys in parallel.
    ///
    /// It gives the queue a single active consumer, and any queue that has one is consumed so. A failed
    /// message is retried in place, and its key waits. For a message that is parked, add `hold_key` or
    /// [`skip_dead_letters`](Self::skip_dead_letters): with neither, the consumer refuses to start. To
    /// share the work among instances, give the queue [partitions](Queue::partitions).
    pub fn ordered(mut self) -> Self {
        self.settings.queue = self.settings.queue.single_active_consumer();
        self
    }

    /// Is [ordered](Self::ordered), and lets a key go on after its dead letter. If that is replayed,
    /// it runs after the later messages of its key.
    pub fn skip_dead_letters(mut self) -> Self {
        self.settings.skips_dead_letters = true;
        self.ordered()
    }

    /// Is [ordered](Self::ordered), and keeps a key from going on past a message that is parked.
    ///
    /// That message and all later ones of its key wait in the database, until an operator replays
    /// or discards it. So does a key whose next try is over 2 s away. Pass a sqlx pool, a `Database`
    /// or [`HeldKeys`](crate::HeldKeys). The queue then refuses consumers without this setting,
    /// or with another database.
    #[cfg(any(feature = "postgres", feature = "mysql", feature = "sqlite"))]
    pub fn hold_key(mut self, database: impl Into<crate::HeldKeys>) -> Self {
        let table = database.into();
        self.settings.holding =
            Some(Box::new(|vhost, queue| crate::held::open(table, vhost, queue)));
        self.ordered()
    }

    /// Limits each tenant by itself. A message over its tenant's limit is postponed, so it delays
    /// no other tenant's. That changes the order, so it does not go with ordered mode.
    pub fn tenants(mut self, tenants: Tenants) -> Self {
        self.settings.tenants = Some(tenants);
        self
    }

    /// Skips messages that were handled before. Pass a `Redis` link or a [`Dedupe`](crate::Dedupe).
    #[cfg(feature = "redis")]
    pub fn dedupe(mut self, dedupe: impl Into<crate::Dedupe>) -> Self {
        self.settings.dedupe = Some(dedupe.into());
        self
    }

    /// Cancels a handler that runs longer, as a transient failure. Default: a third of the ack
    /// timeout.
    pub fn handler_timeout(mut self, timeout: Duration) -> Self {
        self.settings.handler_timeout = Some(timeout);
        self
    }

    /// How long a stop waits for running handlers. Those that are left are cancelled, and their
    /// messages go back to the queue. Default: 20 s.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.settings.grace = grace;
        self
    }

    /// Tells surehop the broker's `consumer_timeout`, which AMQP does not reveal. Default: 30 min.
    pub fn ack_timeout(mut self, timeout: Duration) -> Self {
        self.settings.ack_timeout = timeout;
        self
    }

    /// Stops handling while everything fails.
    pub fn breaker(mut self, breaker: Breaker) -> Self {
        self.settings.breaker = Some(breaker);
        self
    }

    /// Calls `hook`, for at most 10 s, after each message that this consumer has parked. Whatever
    /// the hook does, the message stays parked.
    pub fn on_dead_letter<Alert>(
        mut self,
        hook: impl Fn(DeadLetter, Message) -> Alert + Send + Sync + 'static,
    ) -> Self
    where
        Alert: Future<Output = ()> + Send + 'static,
    {
        self.settings.on_dead_letter =
            Some(Arc::new(move |letter, message| hook(letter, message).boxed()));
        self
    }

    /// The wait queues for retries. Default: `surehop.delay`.
    pub fn ladder(mut self, ladder: Ladder) -> Self {
        self.settings.ladder = ladder;
        self
    }

    /// Starts the consumer tag that the broker shows. Default: the connection's name and the
    /// process id.
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.settings.tag = Some(tag.into());
        self
    }

    /// Takes no message until [`Control::resume`].
    pub fn paused(self) -> Self {
        self.settings.control.pause();
        self
    }

    /// A handle to steer and watch this consumer while it runs.
    pub fn control(&self) -> Control {
        self.settings.control.clone()
    }

    /// Consumes until `shutdown` resolves, and then waits for running handlers. It subscribes
    /// again after any outage.
    ///
    /// Dropping the future cancels the handlers, and their messages go back to the queue.
    pub async fn run<T: Payload>(
        self,
        handler: impl Handler<T>,
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), ConsumeError> {
        let report_stop = ReportStop(self.control());
        self.settings.check()?;
        #[cfg(feature = "redis")]
        if let Some(dedupe) = &self.settings.dedupe
            && let Some(obstacle) = crate::dedupe::obstacle(dedupe).boxed().await
        {
            return Err(ConsumeError::Invalid(obstacle));
        }
        let span = info_span!("consumer", queue = self.settings.queue.name());
        let assembly = span.in_scope(|| Assembly::new(self.settings, erase(handler)));
        let mut work = assembly.run().instrument(span).boxed();
        tokio::select! {
            result = &mut work => return result,
            () = shutdown => report_stop.0.stop(),
        }
        work.await
    }

    /// Like [`run`](Self::run), for a handler that takes up to `size` messages, or those that
    /// came within `wait` of the first. Concurrency and the handler timeout then count batches.
    /// `wait` is cut to a sixth of the ack timeout.
    pub async fn run_batches<T: Payload, Handling>(
        mut self,
        size: usize,
        wait: Duration,
        handler: impl Fn(Vec<Delivery<T>>) -> Handling + Send + Sync + 'static,
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), ConsumeError>
    where
        Handling: Future<Output = BatchResult> + Send + 'static,
    {
        self.settings.batch_size = Some(size);
        let wait = wait.min(self.settings.ack_timeout / 6);
        let batcher =
            Batcher::new(size, wait, self.settings.time_for_handler(), self.control(), handler);
        self.run(batcher, shutdown).await
    }
}

/// However `run` ends, health checks must see it.
struct ReportStop(Control);

impl Drop for ReportStop {
    fn drop(&mut self) {
        self.0.report(ConsumerStatus::Stopped);
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer")
            .field("queue", &self.settings.queue)
            .field("retry", &self.settings.retry)
            .finish_non_exhaustive()
    }
}
