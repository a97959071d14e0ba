use std::sync::Once;
use std::time::Duration;

use metrics::{Counter, Histogram, counter, histogram};
use surehop_core::internal::record_error;
use tracing::{Span, warn};

use crate::{Cause, Failure, FailureKind};

const DELIVERIES: &str = "surehop_deliveries_total";

/// One consumer's metrics. Those that every message touches are looked up once.
pub(crate) struct Meters {
    queue: String,
    done: Counter,
    seconds: Histogram,
    warned_of_early: Once,
}

impl Meters {
    pub fn new(queue: &str) -> Self {
        let queue = queue.to_owned();
        Self {
            done: counter!(DELIVERIES, "queue" => queue.clone(), "outcome" => "done"),
            seconds: histogram!("surehop_handler_seconds", "queue" => queue.clone()),
            warned_of_early: Once::new(),
            queue,
        }
    }

    pub fn handled(&self, span: &Span, took: Duration, failure: Option<&Failure>) {
        self.seconds.record(took);
        let outcome = match failure.map(Failure::kind) {
            None => return self.done.increment(1),
            Some(FailureKind::Discard) => return self.count("discarded"),
            Some(FailureKind::Fatal) => "fatal",
            Some(FailureKind::Undecodable) => "undecodable",
            Some(FailureKind::NotStarted) => "not_started",
            Some(FailureKind::Transient | FailureKind::RetryAfter(_)) => "transient",
            Some(FailureKind::Postponed(_)) => "postponed",
        };
        record_error(span, outcome);
        self.count(outcome);
    }

    pub fn count(&self, outcome: &'static str) {
        counter!(DELIVERIES, "queue" => self.queue.clone(), "outcome" => outcome).increment(1);
    }

    pub fn came_early(&self, early_by: Duration) {
        self.count("early");
        self.warned_of_early.call_once(|| {
            warn!(
                ?early_by,
                "a delay has ended early, and such messages are delayed again: a policy cuts the wait \
                 queues short, or the sender's clock is ahead; `surehop doctor` tells which"
            );
        });
    }

    pub fn dead_lettered(&self, cause: Cause) {
        let (queue, cause) = (self.queue.clone(), cause.to_string());
        counter!("surehop_dead_letters_total", "queue" => queue, "cause" => cause).increment(1);
    }
}
