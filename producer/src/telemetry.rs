use std::sync::Arc;
use std::time::Instant;

use metrics::{Counter, Histogram, counter, histogram};
use surehop_core::Message;
use surehop_core::internal::{record_error, send_span};
use tracing::Span;

use crate::PublishError;

const PUBLISHES: &str = "surehop_publishes_total";

/// Looked up once, as they are used for every message.
#[derive(Debug)]
pub(crate) struct Meters {
    confirmed: Counter,
    seconds: Histogram,
}

impl Meters {
    pub fn new() -> Self {
        Self {
            confirmed: counter!(PUBLISHES, "outcome" => "confirmed"),
            seconds: histogram!("surehop_publish_seconds"),
        }
    }

    pub fn count_failure(error: &PublishError) {
        counter!(PUBLISHES, "outcome" => error.label()).increment(1);
    }
}

/// One publish, from the call to its verdict.
pub(crate) struct Publishing {
    meters: Arc<Meters>,
    span: Span,
    start: Instant,
}

impl Publishing {
    pub fn start(meters: &Arc<Meters>, message: &mut Message) -> Self {
        Self { meters: meters.clone(), span: send_span(message), start: Instant::now() }
    }

    pub fn end(self, error: Option<&PublishError>) {
        self.meters.seconds.record(self.start.elapsed());
        match error {
            None => self.meters.confirmed.increment(1),
            Some(error) => {
                Meters::count_failure(error);
                record_error(&self.span, error.label());
            }
        }
    }
}
