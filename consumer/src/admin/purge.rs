use surehop_core::QueueSettings;

/// How a queue is emptied.
///
/// A quorum queue keeps the dead letters whose target is full or missing. AMQP does not count these
/// *stranded* ones, and RabbitMQ 4.3's purge deletes them too.
#[doc(hidden)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PurgeMethod {
    /// The broker's purge, where it deletes only the waiting messages.
    Broker,
    /// A pass that removes each waiting message.
    OneByOne,
    /// The broker's purge, although it deletes stranded dead letters, because a single active consumer
    /// would leave a pass no message.
    BrokerWithHeld,
}

impl PurgeMethod {
    /// The choice on a broker whose purge may delete stranded dead letters.
    pub(super) fn sparing_stranded_dead_letters(settings: &QueueSettings, consumers: u32) -> Self {
        let has_no_route = settings.complete && settings.dead_letter_route().is_none();
        let strands_none = has_no_route || matches!(settings.kind(), Some("classic" | "stream"));
        if strands_none {
            // Unlike a pass, it also deletes a message that this client cannot read.
            Self::Broker
        } else if consumers > 0 && settings.may_be_single_active() {
            Self::BrokerWithHeld
        } else {
            Self::OneByOne
        }
    }
}
