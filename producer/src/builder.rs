use std::time::Duration;

use surehop_core::internal::Limits;
use surehop_core::{Broker, Ladder};

use crate::Producer;
use crate::confirms::Flow;
use crate::delay::DelaySettings;

/// A longer timeout would overflow the clock.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 86_400);

/// The settings of a [`Producer`].
#[derive(Debug, Clone)]
#[must_use]
pub struct ProducerBuilder {
    broker: Broker,
    flow: Flow,
    limits: Limits,
    delays: DelaySettings,
}

impl ProducerBuilder {
    pub(crate) fn new(broker: &Broker) -> Self {
        Self {
            broker: broker.clone(),
            flow: Flow {
                timeout: Duration::from_secs(30),
                max_in_flight: 2000,
                max_bytes_in_flight: 32 << 20,
                resend: true,
            },
            limits: Limits::DEFAULT,
            delays: DelaySettings::default(),
        }
    }

    /// The deadline of one publish, apart from any wait for a rate limit. Default: 30 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.flow.timeout = timeout.min(LONGEST_TIMEOUT);
        self
    }

    /// How many messages may await a verdict before callers wait. Default: 2,000.
    pub fn max_in_flight(mut self, messages: u32) -> Self {
        self.flow.max_in_flight = messages.max(1);
        self
    }

    /// How many bytes may await a verdict. A larger message goes alone. Default: 32 MiB.
    pub fn max_bytes_in_flight(mut self, bytes: u32) -> Self {
        self.flow.max_bytes_in_flight = bytes.max(1);
        self
    }

    /// The largest body. Match it to the broker's `max_message_size`. Default: 16 MiB.
    pub fn max_body(mut self, bytes: usize) -> Self {
        self.limits.body = bytes;
        self
    }

    /// Whether a publish is sent again, with the same id and within its deadline, after a lost
    /// connection or another publish's channel error. Default: true.
    pub fn resend(mut self, resend: bool) -> Self {
        self.flow.resend = resend;
        self
    }

    /// The wait queues for delays. Default: `surehop.delay`.
    pub fn ladder(mut self, ladder: Ladder) -> Self {
        self.delays.ladder = ladder;
        self
    }

    /// Gives messages with exactly this delay a wait queue of their own: one hop in place of one
    /// for each set bit. Call it once for each such delay.
    pub fn tier(mut self, delay: Duration) -> Self {
        self.delays.tiers.push(delay);
        self
    }

    /// Delays with the x-delay plugin in place of the ladder.
    ///
    /// The plugin runs on RabbitMQ up to 4.2, keeps waiting messages on one node only, takes at
    /// most 49 days, and drops without notice a message that has no route when it falls due.
    pub fn delay_plugin(mut self) -> Self {
        self.delays.plugin = true;
        self
    }

    /// For messages that came from the broker and go back to it with a few more headers.
    #[doc(hidden)]
    pub fn forwarding(mut self) -> Self {
        self.limits = Limits::FORWARDING;
        self.delays.forwards = true;
        self
    }

    /// Starts the producer. Call it inside a Tokio runtime.
    pub fn build(self) -> Producer {
        Producer::start(self.broker, self.flow, self.limits, &self.delays)
    }
}
