//! Notices a broker that breaks a key's order.

use tracing::error;

use crate::received::Received;

/// A quorum queue delivers what was handed back before anything new, unless a policy delays that.
#[derive(Clone, Copy)]
pub(super) enum OrderWatch {
    Off,
    OnlyRedeliveriesSoFar,
    SawNewMessage,
}

impl OrderWatch {
    pub fn new(is_ordered: bool) -> Self {
        if is_ordered { Self::OnlyRedeliveriesSoFar } else { Self::Off }
    }

    pub fn note(&mut self, received: &Received) {
        let has_priority = received.message.properties.priority.is_some();
        match self {
            Self::OnlyRedeliveriesSoFar if !received.redelivered => *self = Self::SawNewMessage,
            Self::SawNewMessage if received.redelivered && !has_priority => {
                *self = Self::Off;
                error!(
                    "messages that were handed back have come after later ones, so order is not \
                     kept: a policy delays them (delayed-retry-type); `surehop doctor` names it"
                );
            }
            _ => {}
        }
    }
}
