//! Names that other programs, and messages already waiting in queues, rely on.

// `sha2` uses the processor's own instructions, which counts in a relay or a consumer. It is also
// eight crates, which a program that only enqueues is spared.
#[cfg(not(feature = "amqp"))]
use hmac_sha256::Hash as Sha256;
#[cfg(feature = "amqp")]
use sha2::{Digest, Sha256};

/// Header names.
pub mod header {
    /// How many retries came before this delivery.
    pub const RETRY_COUNT: &str = "x-retry-count";
    /// The queue whose retries `RETRY_COUNT` counts.
    pub const RETRY_QUEUE: &str = "surehop-retry-queue";
    /// When `RETRY_QUEUE`'s handler first postponed it, in milliseconds since the Unix epoch.
    pub const POSTPONED_AT: &str = "surehop-postponed-at";
    /// Marks a postponed message whose tenant's rate limit has a slot booked for it.
    pub const BOOKED: &str = "surehop-booked";
    /// Messages with the same value are kept in order.
    pub const ORDERING_KEY: &str = "surehop-ordering-key";
    /// Marks a message that an ordered consumer handles after all earlier ones, and before all later ones.
    pub const BARRIER: &str = "surehop-barrier";
    /// When its `expiration` ends, in milliseconds since the Unix epoch on the sender's clock.
    pub const EXPIRES_AT: &str = "surehop-expires-at";
    /// When it was sent or, if it was delayed, due. In milliseconds since the Unix epoch.
    pub const SENT_AT: &str = "surehop-sent-at";
    /// On a message that holds a key in place of another: which one, and why.
    pub const STANDS_IN: &str = "surehop-stands-in";
    /// Tells a publish from others of the same message.
    pub const PUBLISH_NUMBER: &str = "surehop-publish-number";
    /// Marks a saga's timeout with the timer key of the instance that set it.
    pub const SAGA_TIMEOUT: &str = "surehop-saga-timeout";
    /// The key of that instance.
    pub const SAGA_KEY: &str = "surehop-saga-key";

    /// The exchange of the first delivery.
    pub const ORIGIN_EXCHANGE: &str = "surehop-origin-exchange";
    /// The routing key of the first delivery.
    pub const ORIGIN_ROUTING_KEY: &str = "surehop-origin-routing-key";
    /// The `user_id` property of the first delivery.
    pub const ORIGIN_USER_ID: &str = "surehop-origin-user-id";

    /// The class of failure that made a dead letter.
    pub const DEAD_CAUSE: &str = "surehop-dead-cause";
    /// The failure's own words.
    pub const DEAD_REASON: &str = "surehop-dead-reason";
    /// The queue that a dead letter failed in.
    pub const DEAD_QUEUE: &str = "surehop-dead-queue";
    /// When it failed for the last time.
    pub const DEAD_AT: &str = "surehop-dead-at";
    /// The time and the error of each attempt so far. Retries carry it too.
    pub const ATTEMPTS: &str = "surehop-dead-attempts";
    /// The id of the dead letter whose body an operator has replaced.
    pub const EDITED_FROM: &str = "surehop-edited-from";

    /// What a dead letter had to leave behind, to fit in a frame.
    pub const DEAD_OMITTED: &str = "surehop-omitted";
    /// Starts every header that steers a delayed message.
    pub const DELAY_PREFIX: &str = "surehop-delay-";
    /// The name prefix of the ladder that carries the message.
    pub const DELAY_LADDER: &str = "surehop-delay-ladder";
    /// Where the message goes when it falls due.
    pub const DELAY_DESTINATION: &str = "surehop-delay-to";
    /// When it falls due, in milliseconds since the Unix epoch on the sender's clock.
    pub const DELAY_DUE: &str = "surehop-delay-due";
    /// The delay in milliseconds, which bounds what a wrong clock can add to it.
    pub const DELAY_LENGTH: &str = "surehop-delay-length";
    /// The delay in milliseconds, as the x-delay plugin reads it.
    pub const PLUGIN_DELAY: &str = "x-delay";
}

/// A hash that is the same in every release, for use in stored names and columns.
pub fn stable_hash(parts: &[&[u8]]) -> i64 {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.len() as u64).to_be_bytes());
        hasher.update(part);
    }
    let digest = hasher.finalize();
    // Positive and never zero, so that zero can stand for "none".
    (i64::from_be_bytes(std::array::from_fn(|i| digest[i])) & i64::MAX).max(1)
}

/// Shortens a generated queue name so that a quorum queue, whose internal name also holds the
/// vhost, can take it.
#[cfg(feature = "amqp")]
pub(crate) fn fit(name: String) -> String {
    const LONGEST: usize = 180;
    if name.len() <= LONGEST {
        return name;
    }
    let kept = &name[..name.floor_char_boundary(LONGEST - 17)];
    format!("{kept}~{:016x}", stable_hash(&[name.as_bytes()]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_hash_never_changes() {
        assert_eq!(stable_hash(&[b"order-7"]), 1960595052157644837);
    }

    #[test]
    fn a_build_without_a_broker_has_the_same_hash() {
        for text in (0..200).map(|length| "k".repeat(length)) {
            assert_eq!(hmac_sha256::Hash::hash(text.as_bytes()), *Sha256::digest(&text));
        }
    }

    #[test]
    fn long_names_are_cut_and_stay_distinct() {
        let [a, b] = ["a", "b"].map(|end| fit("é".repeat(127) + end));
        assert!(a.len() <= 180);
        assert_ne!(a, b);
    }
}
