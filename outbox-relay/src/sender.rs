//! Publishes the rows that the sequencer releases, and reports each verdict back.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use metrics::{Counter, counter};
use surehop_core::Broker;
use surehop_core::internal::Blame;
use surehop_producer::{Limiter, Producer, PublishError, Verdict};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span, warn};

use crate::denials::Denials;
use crate::rows::sequencer::{Id, Outcome, Queue, SharedSequencer};
use crate::vitals::Vitals;

/// The AMQP client keeps its own copies of what is in flight.
const MAX_BYTES_IN_FLIGHT: u32 = 8 << 20;
const AFTER_OUTAGE: Duration = Duration::from_millis(100);
const AFTER_LIMITER_ERROR: Duration = Duration::from_secs(1);

pub(crate) struct SenderSettings {
    /// The outbox's name in metrics.
    pub label: String,
    pub publish_timeout: Duration,
    pub max_body: usize,
    /// One for each [`Queue::Limited`].
    pub limiters: Vec<Limiter>,
}

struct Published {
    id: Id,
    verdict: Result<Verdict, PublishError>,
}

pub(crate) struct Sender {
    broker: Broker,
    vitals: Arc<Vitals>,
    /// For the log only. As the parent of publishes, it would put them all in one endless trace.
    span: Span,
    producer: Producer,
    sequencer: SharedSequencer,
    limiters: Vec<Limiter>,
    lease_valid_until: watch::Sender<Instant>,
    sent: Counter,
    failed: Counter,
    refused: Counter,
}

impl Sender {
    pub fn new(
        broker: &Broker,
        settings: &SenderSettings,
        sequencer: SharedSequencer,
        vitals: Arc<Vitals>,
        lease_valid_until: Instant,
    ) -> Self {
        let producer = Producer::builder(broker)
            .timeout(settings.publish_timeout)
            .max_body(settings.max_body)
            .max_bytes_in_flight(MAX_BYTES_IN_FLIGHT);
        let counter = |outcome| counter!("surehop_outbox_publishes_total", "outbox" => settings.label.clone(), "outcome" => outcome);
        Self {
            broker: broker.clone(),
            vitals,
            span: Span::current(),
            producer: producer.build(),
            sequencer,
            limiters: settings.limiters.clone(),
            lease_valid_until: watch::Sender::new(lease_valid_until),
            sent: counter("sent"),
            failed: counter("failed"),
            refused: counter("refused"),
        }
    }

    pub fn allow_until(&self, instant: Instant) {
        self.lease_valid_until.send_replace(instant);
    }

    /// After `stop`, it publishes nothing more and returns when the verdicts are in.
    pub async fn run(self: Arc<Self>, stop: CancellationToken) {
        // Bounded by the sequencer's `max_in_flight`.
        let (published, verdicts) = mpsc::unbounded_channel();
        let queues =
            std::iter::once(Queue::Unlimited).chain((0..self.limiters.len()).map(Queue::Limited));
        let dispatchers = join_all(queues.map(|queue| self.dispatch(queue, published.clone())));
        drop(published);
        let stopped_without_broker = async {
            stop.run_until_cancelled(dispatchers).await;
            while self.broker.is_connected() {
                sleep(AFTER_OUTAGE).await;
            }
        };
        tokio::select! {
            () = self.collect(verdicts).instrument(self.span.clone()) => {}
            () = stopped_without_broker => {}
        }
    }

    async fn dispatch(&self, queue: Queue, published: mpsc::UnboundedSender<Published>) {
        let mut lease = self.lease_valid_until.subscribe();
        loop {
            let mut count = self.sequencer.until_sendable(queue).await;
            if let Queue::Limited(index) = queue {
                match self.limiters[index].acquire_up_to(count.min(256) as u32).await {
                    Ok(permits) => count = permits as usize,
                    Err(error) => {
                        warn!(parent: &self.span, %error, "a limited destination waits for its limiter");
                        sleep(AFTER_LIMITER_ERROR).await;
                        continue;
                    }
                }
            }
            for _ in 0..count {
                // Checked for each row: this process may just have been frozen for minutes.
                if *lease.borrow_and_update() <= Instant::now() {
                    let _ = lease.changed().await;
                    break;
                }
                let Some((id, message)) = self.sequencer.lock().take(queue) else { break };
                let verdict = self.producer.pipeline(message).await;
                let _ = published.send(Published { id, verdict });
            }
        }
    }

    async fn collect(&self, mut published: mpsc::UnboundedReceiver<Published>) {
        let (mut next_pause_from, mut denials) = (Instant::now(), Denials::default());
        while let Some(Published { id, verdict }) = published.recv().await {
            let vitals = &self.vitals;
            vitals.in_term(|term| _ = term.awaits_verdict_since.get_or_insert_with(Instant::now));
            let outcome = match async { verdict?.await }.await {
                Ok(()) => Outcome::Sent,
                Err(PublishError::Refused) => Outcome::Refused,
                Err(PublishError::Invalid(error)) => Outcome::Malformed(error.to_string()),
                Err(error @ PublishError::Forbidden { for_login: true, .. }) => {
                    match denials.note_denial() {
                        true => Outcome::Failed(error.to_string()),
                        false => Outcome::Denied(error.to_string()),
                    }
                }
                Err(error) if error.blame() == Blame::Message => Outcome::Failed(error.to_string()),
                Err(error) => {
                    // One pause and one warning serve all the rows that an outage fails at once.
                    if next_pause_from <= Instant::now() {
                        warn!(%error, "rows will be sent again, at no cost in attempts");
                        sleep(AFTER_OUTAGE).await;
                        next_pause_from = Instant::now() + AFTER_OUTAGE;
                    }
                    Outcome::Outage
                }
            };
            vitals.in_term(|term| term.note(&outcome));
            match outcome {
                Outcome::Sent => {
                    denials.note_confirm();
                    self.sent.increment(1);
                }
                Outcome::Refused | Outcome::Denied(_) => self.refused.increment(1),
                Outcome::Failed(_) | Outcome::Malformed(_) => self.failed.increment(1),
                Outcome::Outage => {}
            }
            self.sequencer.update(|sequencer| sequencer.settle(id, outcome));
        }
    }
}
