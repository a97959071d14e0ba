//! What the builder collects: its defaults, and which settings go together.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use surehop_core::{Broker, Ladder, Queue};

use crate::control::check_positive;
use crate::dispatch::Rules;
use crate::engine::{DeadLetterHook, Gate, Holds, Replays};
use crate::{Breaker, ConsumeError, Control, Retry, Tenants};

pub(crate) struct Settings {
    pub broker: Broker,
    pub queue: Queue,
    /// It has the settings that may change while the consumer runs.
    pub control: Control,
    pub retry: Retry,
    pub max_postponement: Duration,
    pub skips_dead_letters: bool,
    pub ladder: Ladder,
    pub grace: Duration,
    pub ack_timeout: Duration,
    pub breaker: Option<Breaker>,
    pub on_dead_letter: Option<DeadLetterHook>,
    pub tag: Option<String>,
    pub batch_size: Option<usize>,
    #[cfg(feature = "redis")]
    pub dedupe: Option<crate::Dedupe>,
    pub tenants: Option<Tenants>,
    pub holding: Option<OpenHolding>,
    pub handler_timeout: Option<Duration>,
}

/// Connects, for a vhost and a queue.
type OpenHolding = Box<dyn FnOnce(&str, &str) -> Holding + Send + Sync>;

/// What `hold_key` adds to a consumer.
#[cfg_attr(not(any(feature = "postgres", feature = "mysql", feature = "sqlite")), allow(dead_code))]
pub(crate) struct Holding {
    /// Ends the run of a message whose key is held.
    pub gate: Arc<dyn Gate>,
    pub store: Arc<dyn Holds>,
    /// Runs held messages as their turns come, until the consumer has stopped.
    pub replay: Box<dyn FnOnce(Replays) -> BoxFuture<'static, ()> + Send>,
}

impl Settings {
    pub fn new(broker: &Broker, queue: Queue) -> Self {
        Self {
            broker: broker.clone(),
            queue,
            control: Control::new(None),
            retry: Retry::default(),
            max_postponement: Duration::from_secs(86_400),
            skips_dead_letters: false,
            ladder: Ladder::default(),
            grace: Duration::from_secs(20),
            ack_timeout: Duration::from_secs(30 * 60),
            breaker: None,
            on_dead_letter: None,
            tag: None,
            batch_size: None,
            #[cfg(feature = "redis")]
            dedupe: None,
            tenants: None,
            holding: None,
            handler_timeout: None,
        }
    }

    pub fn time_for_handler(&self) -> Duration {
        self.handler_timeout.unwrap_or(self.ack_timeout / 3)
    }

    pub fn rules(&self) -> Rules {
        Rules {
            queue: self.queue.name().to_owned(),
            is_ordered: self.queue.has_single_active_consumer(),
            holds_keys: self.holding.is_some(),
            runs_users_code: true,
            is_temporary: self.queue.is_temporary(),
            delivery_limit: self.queue.counted_deliveries(),
            broker_drops: false,
            retry: self.retry.clone(),
            max_postponement: self.max_postponement,
            ack_timeout: self.ack_timeout,
            batch_size: self.batch_size.unwrap_or(1),
        }
    }

    pub fn check(&self) -> Result<(), ConsumeError> {
        let tuning = self.control.tuning().borrow().clone();
        check_positive("concurrency", tuning.concurrency)?;
        check_positive("prefetch", tuning.prefetch.unwrap_or(1).into())?;
        check_positive("partitions", self.queue.partition_count().unwrap_or(1).into())?;
        check_positive("the batch size", self.batch_size.unwrap_or(1))?;
        #[cfg(feature = "redis")]
        if let Some(dedupe) = &self.dedupe {
            dedupe.check()?;
        }
        if let Some(tenants) = &self.tenants {
            tenants.check()?;
        }
        if let Some(problem) = self.conflict() {
            return Err(ConsumeError::Invalid(problem));
        }
        let has_decided = self.skips_dead_letters || self.holding.is_some();
        if self.queue.has_single_active_consumer() && !has_decided {
            return Err(ConsumeError::undecided_on_stuck_keys(self.queue.name()));
        }
        Ok(())
    }

    /// The first two settings that do not go together, and what to do about it.
    fn conflict(&self) -> Option<String> {
        let ack_timeout = self.ack_timeout;
        let time_for_handler = self.time_for_handler();
        if time_for_handler.is_zero() || time_for_handler >= ack_timeout {
            return Some(format!(
                "the handler timeout must be above zero and below the broker's ack timeout of \
                 {ack_timeout:?}; if the broker allows more, say so with ack_timeout"
            ));
        }
        if self.skips_dead_letters && self.holding.is_some() {
            return Some(
                "a key cannot both wait behind its dead letter and go on; use hold_key or \
                 skip_dead_letters"
                    .to_owned(),
            );
        }
        if self.queue.has_single_active_consumer() && self.tenants.is_some() {
            return Some(
                "limits for each tenant move messages out of the way, and ordered mode keeps them \
                 in place; use one of the two, or hold_key with Failure::postpone"
                    .to_owned(),
            );
        }
        let rules = self.rules();
        let total_wait = self.retry.total_wait();
        if rules.bounds_retries() && total_wait > rules.longest_unacked() {
            return Some(format!(
                "retries on this queue hold the delivery, and their waits add up to \
                 {total_wait:?}, more than half the broker's ack timeout of {ack_timeout:?}; use \
                 fewer or shorter retries, or hold_key"
            ));
        }
        None
    }
}
