//! When two messages are the same. Redis, the inbox, its SQL routines and the operator's edits all go by
//! this.
//!
//! They are if they have the same id and their [digests](digest) agree. With the same id and another
//! digest, the id is *reused*, and the later message is parked. A user's own key decides alone.

use surehop_core::Message;
use surehop_core::internal::stable_hash;

#[cfg(any(feature = "redis", feature = "adapter"))]
pub(crate) use recorded::{Identity, Key};

/// What a message says: its body, type and ordering key, and then its exchange and routing key, if those
/// say more than which queue it is in. Headers are left out, as clients and brokers change them on the way.
///
/// It is stored, so it must never change.
pub(crate) fn digest(message: &Message) -> String {
    let Message { body, properties, ordering_key, exchange, routing_key, .. } = message;
    let [kind, key] = [&properties.message_type, ordering_key]
        .map(|text| text.as_deref().unwrap_or_default().as_bytes());
    let content = stable_hash(&[body, kind, key]);
    if exchange.is_empty() {
        return format!("{content:016x}");
    }
    let address = stable_hash(&[exchange.as_bytes(), routing_key.as_bytes()]) as u32;
    format!("{content:016x}{address:08x}")
}

/// The same for each delivery of a message, and for its retries.
pub(crate) fn number(message: &Message) -> i64 {
    let Message { id, routing_key, headers, properties, body, .. } = message;
    // Another client's messages may have no id, and differ in these alone.
    let rest = id.is_empty().then(|| serde_json::to_vec(&(headers, &properties.correlation_id)));
    let rest = rest.and_then(Result::ok).unwrap_or_default();
    stable_hash(&[id.as_bytes(), routing_key.as_bytes(), &rest, body])
}

#[cfg(any(feature = "redis", feature = "adapter"))]
mod recorded {
    use std::fmt;
    use std::sync::Arc;

    use crate::{Delivery, Failure, Payload, Raw};

    type Extract = dyn Fn(&Delivery<Raw>) -> Result<String, Failure> + Send + Sync;

    /// By what messages are recorded: their id, unless the user names a business key.
    #[derive(Clone, Default)]
    pub(crate) struct Key(Option<Arc<Extract>>);

    /// What is recorded of a message that was handled.
    pub(crate) struct Identity {
        pub key: String,
        /// Empty beside a business key.
        pub digest: String,
    }

    impl Key {
        pub fn extracted<T: Payload, K: ToString>(
            extract: impl Fn(&Delivery<T>) -> K + Send + Sync + 'static,
        ) -> Self {
            Self(Some(Arc::new(move |delivery| {
                Ok(extract(&delivery.clone().decode()?).to_string())
            })))
        }

        pub fn identify(&self, delivery: &Delivery<Raw>) -> Result<Identity, Failure> {
            let (key, digest) = match &self.0 {
                Some(extract) => (extract(delivery)?, String::new()),
                None => (delivery.message().id.clone(), delivery.digest()),
            };
            if key.is_empty() {
                return Err(Failure::fatal(
                    "the message has no id or key by which to tell its duplicates; send it with an \
                     id, or give the inbox or dedupe a key",
                ));
            }
            Ok(Identity { key, digest })
        }
    }

    impl Identity {
        /// Fails unless it is a duplicate of the message that its key was recorded for.
        ///
        /// Two digests agree if one begins with the other. So a record without one agrees with any.
        pub fn check_against(&self, recorded_digest: &str) -> Result<(), Failure> {
            if self.digest.starts_with(recorded_digest) || recorded_digest.starts_with(&self.digest)
            {
                return Ok(());
            }
            Err(Failure::fatal(
                "reused id: a message with this id and another body, type, key or address was handled; \
                 send this one with an id of its own, as `surehop dlq edit` does for a dead letter",
            ))
        }
    }

    impl fmt::Debug for Key {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str(if self.0.is_some() { "business key" } else { "message id" })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_digest_never_changes() {
        let message = Message::bytes("7").message_type("paid").ordering_key("order-7");
        assert_eq!(digest(&message.clone().to_queue("billing")), "0f087d0ca95d1346");
        assert_eq!(digest(&message.to("orders", "order.paid")), "0f087d0ca95d1346f57b55ee");
    }
}
