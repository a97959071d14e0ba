//! Spans with OpenTelemetry's messaging names.
//!
//! The first span that a message meets writes its W3C trace context into the headers. Relays,
//! delays and retries leave that alone, and every later span takes it as its parent.

use tracing::field::Empty;
use tracing::{Span, info_span};

use crate::{Headers, Message};

macro_rules! messaging_span {
    ($operation:literal, $kind:literal, $message:expr, $destination:expr $(, $($more:tt)+)?) => {
        info_span!(
            target: "surehop::messaging",
            $operation,
            otel.name = format_args!(concat!($operation, " {}"), $destination.escape_debug()),
            otel.kind = $kind,
            otel.status_code = Empty,
            error.type = Empty,
            messaging.system = "rabbitmq",
            messaging.operation.name = $operation,
            messaging.operation.type = $operation,
            messaging.destination.name = $destination,
            messaging.rabbitmq.destination.routing_key = $message.routing_key,
            messaging.message.id = $message.id,
            $($($more)+)?
        )
    };
}

/// For writing `message` to the outbox.
pub fn enqueue_span(message: &mut Message) -> Span {
    carried(messaging_span!("create", "producer", message, destination(message)), message)
}

/// For publishing `message`.
pub fn send_span(message: &mut Message) -> Span {
    carried(messaging_span!("send", "producer", message, destination(message)), message)
}

/// For one run of a handler.
pub fn process_span(message: &Message, queue: &str, retries: u32) -> Span {
    let span =
        messaging_span!("process", "consumer", message, queue, surehop.retry_count = retries);
    if !context::adopt(&span, &message.headers) {
        context::begin_trace(&span);
    }
    span
}

/// Marks a span as failed.
pub fn record_error(span: &Span, kind: &'static str) {
    span.record("error.type", kind).record("otel.status_code", "ERROR");
}

fn destination(message: &Message) -> &str {
    if message.exchange.is_empty() { &message.routing_key } else { &message.exchange }
}

fn carried(span: Span, message: &mut Message) -> Span {
    if !context::adopt(&span, &message.headers) {
        context::write(&span, &mut message.headers);
    }
    span
}

#[cfg(feature = "opentelemetry")]
mod context {
    use opentelemetry::propagation::{Extractor, Injector, TextMapPropagator};

    use opentelemetry_sdk::propagation::TraceContextPropagator;
    use tracing_opentelemetry::OpenTelemetrySpanExt;

    use super::{Headers, Span};

    struct Carrier<H>(H);

    impl Extractor for Carrier<&Headers> {
        fn get(&self, name: &str) -> Option<&str> {
            self.0.text(name)
        }

        fn keys(&self) -> Vec<&str> {
            self.0.iter().map(|(name, _)| name).collect()
        }
    }

    impl Injector for Carrier<&mut Headers> {
        fn set(&mut self, name: &str, value: String) {
            if !value.is_empty() {
                self.0.insert(name, value);
            }
        }
    }

    /// Whether the headers have a context.
    pub fn adopt(span: &Span, headers: &Headers) -> bool {
        if headers.get("traceparent").is_none() {
            return false;
        }
        let empty = opentelemetry::Context::new();
        let parent = TraceContextPropagator::new().extract_with_context(&empty, &Carrier(headers));
        // It fails only where no one records the span.
        let _ = span.set_parent(parent);
        true
    }

    /// The spans of a consumer last as long as it does, so they make no parents.
    pub fn begin_trace(span: &Span) {
        let _ = span.set_parent(opentelemetry::Context::new());
    }

    pub fn write(span: &Span, headers: &mut Headers) {
        // The application may trace its own spans, and filter ours out.
        let context = if span.is_disabled() { Span::current().context() } else { span.context() };
        TraceContextPropagator::new().inject_context(&context, &mut Carrier(headers));
    }
}

#[cfg(not(feature = "opentelemetry"))]
mod context {
    use super::{Headers, Span};

    pub fn adopt(_: &Span, _: &Headers) -> bool {
        false
    }

    pub fn begin_trace(_: &Span) {}

    pub fn write(_: &Span, _: &mut Headers) {}
}
