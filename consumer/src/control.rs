use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use surehop_producer::Limiter;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use crate::ConsumeError;

const DEFAULT_CONCURRENCY: usize = 16;

/// Steers and watches a consumer, before and while it runs. It is cheap to clone.
///
/// ```no_run
/// # use surehop_consumer::*;
/// # async fn run(broker: Broker) -> Result<(), Box<dyn std::error::Error>> {
/// let consumer = Consumer::new(&broker, "mail");
/// let control = consumer.control();
/// tokio::spawn(consumer.run(async |_: Delivery<String>| Ok(()), shutdown_signal()?));
/// control.until_ready().await;
/// control.pause();
/// control.until(ConsumerStatus::Paused).await; // No handler runs now.
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Control(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    tuning: watch::Sender<Tuning>,
    status: watch::Sender<ConsumerStatus>,
    reported: Mutex<Reported>,
    stopping: Arc<CancellationToken>,
    /// Whether the broker is known to deliver to this subscription.
    is_active: AtomicBool,
    has_deliveries: AtomicBool,
    partitions: Mutex<Vec<u16>>,
    /// Told of each change of the status or of `is_active`.
    watcher: Option<Arc<Notify>>,
}

/// What the status follows from.
#[derive(Debug)]
struct Reported {
    /// The status as far as the queue goes.
    status: ConsumerStatus,
    /// How many held keys are being replayed beside that.
    replays: usize,
}

/// The settings that may change while a consumer runs.
#[derive(Debug, Clone)]
pub(crate) struct Tuning {
    pub concurrency: usize,
    pub prefetch: Option<u16>,
    /// So it is with a single active consumer, which a change would cost its place.
    pub prefetch_is_fixed: bool,
    pub limiter: Option<Limiter>,
    pub paused: bool,
}

/// What a consumer is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConsumerStatus {
    /// It has no subscription yet, or has lost it and is getting another.
    Connecting,
    /// It is subscribed, and the broker delivers to it. On a partitioned queue it has a partition.
    Consuming,
    /// It is subscribed, and its breaker is open.
    BreakerOpen,
    /// It lets running handlers finish, for a pause or a stop.
    Draining,
    /// It is paused, and no handler runs.
    Paused,
    /// `run` has ended.
    Stopped,
    /// Messages wait: for a dependency that is
    /// [unavailable](crate::Failure::unavailable), for the database of the inbox or of held keys,
    /// for Redis, or for room in the dead-letter queue.
    Waiting,
    /// It is ready to take over: another instance is the queue's single active consumer, or others
    /// have all the partitions. AMQP does not announce a takeover, so on a queue without partitions
    /// this lasts until its first delivery.
    Standby,
}

impl ConsumerStatus {
    /// Whether it is subscribed and handling, or standing by to.
    pub fn is_ready(self) -> bool {
        matches!(self, Self::Consuming | Self::Standby)
    }
}

impl Control {
    pub(crate) fn new(watcher: Option<Arc<Notify>>) -> Self {
        let tuning = Tuning {
            concurrency: DEFAULT_CONCURRENCY,
            prefetch: None,
            prefetch_is_fixed: false,
            limiter: None,
            paused: false,
        };
        Self(Arc::new(Shared {
            tuning: watch::Sender::new(tuning),
            status: watch::Sender::new(ConsumerStatus::Connecting),
            reported: Mutex::new(Reported { status: ConsumerStatus::Connecting, replays: 0 }),
            stopping: Arc::default(),
            is_active: AtomicBool::new(false),
            has_deliveries: AtomicBool::new(false),
            partitions: Mutex::default(),
            watcher,
        }))
    }

    /// Starts no more handlers. Once the running ones finish, prefetched messages go back to the
    /// queue.
    pub fn pause(&self) {
        self.tune(|tuning| tuning.paused = true);
    }

    /// Ends a pause.
    pub fn resume(&self) {
        self.tune(|tuning| tuning.paused = false);
    }

    /// Stops the consumer, as its shutdown future would.
    pub fn stop(&self) {
        self.0.stopping.cancel();
    }

    /// Changes how many handlers may run at once.
    pub fn set_concurrency(&self, handlers: usize) -> Result<(), ConsumeError> {
        check_positive("concurrency", handlers)?;
        self.tune(|tuning| tuning.concurrency = handlers);
        Ok(())
    }

    /// Changes how many messages the broker sends ahead. In ordered mode that is fixed.
    pub fn set_prefetch(&self, messages: u16) -> Result<(), ConsumeError> {
        check_positive("prefetch", messages.into())?;
        if self.0.tuning.borrow().prefetch_is_fixed {
            let problem = "prefetch is fixed on a single-active-consumer queue, as a change would hand the queue over";
            return Err(ConsumeError::Invalid(problem.into()));
        }
        self.tune(|tuning| tuning.prefetch = Some(messages));
        Ok(())
    }

    /// Changes or removes the rate limit.
    pub fn set_limit(&self, limiter: Option<Limiter>) {
        self.tune(|tuning| tuning.limiter = limiter);
    }

    /// What the consumer is doing now.
    pub fn status(&self) -> ConsumerStatus {
        *self.0.status.borrow()
    }

    /// The partitions that are its share, and that it is subscribed to, counted from 1.
    /// Empty unless the queue has partitions.
    pub fn partitions(&self) -> Vec<u16> {
        self.0.partitions.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Waits until the consumer has this status, or has stopped. Returns which.
    ///
    /// A standby is not `Consuming`, so wait for a consumer's start with
    /// [`until_ready`](Self::until_ready).
    pub async fn until(&self, status: ConsumerStatus) -> ConsumerStatus {
        self.until_status(|now| now == status).await
    }

    /// Waits until the consumer is [ready](ConsumerStatus::is_ready), or has stopped. Returns its
    /// status.
    pub async fn until_ready(&self) -> ConsumerStatus {
        self.until_status(ConsumerStatus::is_ready).await
    }

    /// A stop also ends the wait.
    pub(crate) async fn until_status(
        &self,
        is_wanted: impl Fn(ConsumerStatus) -> bool,
    ) -> ConsumerStatus {
        let mut changes = self.0.status.subscribe();
        let reached = changes.wait_for(|&now| is_wanted(now) || now == ConsumerStatus::Stopped);
        reached.await.map_or(ConsumerStatus::Stopped, |status| *status)
    }

    pub(crate) fn tune(&self, change: impl FnOnce(&mut Tuning)) {
        self.0.tuning.send_modify(change);
    }

    pub(crate) fn tuning(&self) -> watch::Receiver<Tuning> {
        self.0.tuning.subscribe()
    }

    pub(crate) fn concurrency(&self) -> usize {
        self.0.tuning.borrow().concurrency
    }

    pub(crate) fn has_limit(&self) -> bool {
        self.0.tuning.borrow().limiter.is_some()
    }

    pub(crate) fn stopping(&self) -> &Arc<CancellationToken> {
        &self.0.stopping
    }

    pub(crate) fn report(&self, status: ConsumerStatus) {
        self.change_report(|reported| reported.status = status);
    }

    #[cfg(any(feature = "postgres", feature = "mysql", feature = "sqlite"))]
    pub(crate) fn report_replays(&self, keys: usize) {
        self.change_report(|reported| reported.replays = keys);
    }

    fn change_report(&self, change: impl FnOnce(&mut Reported)) {
        let mut reported = self.0.reported.lock().unwrap_or_else(PoisonError::into_inner);
        change(&mut reported);
        let status = match reported.status {
            ConsumerStatus::Paused if reported.replays > 0 => ConsumerStatus::Draining,
            status => status,
        };
        if self.0.status.send_if_modified(|old| std::mem::replace(old, status) != status) {
            self.tell_watcher();
        }
    }

    pub(crate) fn is_active(&self) -> bool {
        self.0.is_active.load(Relaxed)
    }

    pub(crate) fn report_active(&self, is_active: bool) {
        if self.is_active() != is_active {
            self.0.is_active.store(is_active, Relaxed);
            self.tell_watcher();
        }
    }

    pub(crate) fn has_deliveries(&self) -> bool {
        self.0.has_deliveries.load(Relaxed)
    }

    pub(crate) fn report_deliveries(&self, has_any: bool) {
        self.0.has_deliveries.store(has_any, Relaxed);
    }

    pub(crate) fn report_partitions(&self, numbers: Vec<u16>) {
        *self.0.partitions.lock().unwrap_or_else(PoisonError::into_inner) = numbers;
    }

    fn tell_watcher(&self) {
        if let Some(watcher) = &self.0.watcher {
            watcher.notify_one();
        }
    }
}

pub(crate) fn check_positive(setting: &str, value: usize) -> Result<(), ConsumeError> {
    if value == 0 {
        Err(ConsumeError::Invalid(format!("{setting} must be at least 1")))
    } else {
        Ok(())
    }
}
