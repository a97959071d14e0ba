//! What each key of a policy does to each kind of queue. `docs/policies.md` has the same table.

use std::fmt;

use serde_json::Value;

use super::{Listed, Role};

/// A length or a count that no queue reaches.
const NO_LIMIT: i64 = 1_000_000_000;
/// No one looks into a queue this often.
const HARMLESS_DELIVERY_LIMIT: i64 = 1_000_000;
const USUAL_CONSUMER_TIMEOUT_MILLIS: i64 = 30 * 60 * 1000;

/// Keys that place, copy or store a queue, or that are for exchanges and streams. The dead-letter
/// exchange and strategy yield to a queue's own arguments, and the other keys of a delayed retry are
/// judged with its type.
const HARMLESS_KEYS: [&str; 26] = [
    "alternate-exchange",
    "consumer-disconnected-timeout",
    "dead-letter-exchange",
    "dead-letter-strategy",
    "delayed-retry-max",
    "delayed-retry-min",
    "ha-mode",
    "ha-params",
    "ha-promote-on-failure",
    "ha-promote-on-shutdown",
    "ha-sync-batch-size",
    "ha-sync-mode",
    "initial-cluster-size",
    "max-age",
    "max-in-memory-bytes",
    "max-in-memory-length",
    "member-placement-tag",
    "queue-leader-locator",
    "queue-master-locator",
    "queue-mode",
    "queue-version",
    "routing-key",
    "shards-per-node",
    "stream-filter-size-bytes",
    "stream-max-segment-size-bytes",
    "target-group-size",
];

/// How bad a [`Harm`] is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// The key is newer than this release.
    Unknown,
    /// The promise holds, with a surprise.
    Trouble,
    /// Messages can be lost, early or out of order.
    Breach,
}

/// What one key of a policy does to a queue.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Harm {
    /// The key.
    pub key: String,
    /// Its value.
    pub value: Value,
    /// How bad it is.
    pub severity: Severity,
    /// What follows from it.
    pub effect: &'static str,
}

impl Harm {
    /// Whether a key's messages overtake each other at each handover.
    pub fn breaks_order(&self) -> bool {
        self.key == "delayed-retry-type" && self.severity == Severity::Breach
    }

    /// Whether a delay or a dead letter leaves its queue too soon or goes astray, with no look or
    /// outage to cause that.
    pub(super) fn drops_what_waits(&self) -> bool {
        self.severity == Severity::Breach && !matches!(&*self.key, "delivery-limit" | "overflow")
    }
}

/// It reads on from the policy's name.
impl fmt::Display for Harm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sets {} to {}, so {}", self.key, self.value, self.effect)
    }
}

/// All that its policies do to `queue`.
pub fn harms(queue: &Listed, role: Role) -> Vec<Harm> {
    let harm = |(key, value): (&String, &Value)| {
        let (severity, effect) = judge(queue, role, key, value)?;
        Some(Harm { key: key.clone(), value: value.clone(), severity, effect })
    };
    queue.policy_settings().filter_map(harm).collect()
}

fn judge(queue: &Listed, role: Role, key: &str, value: &Value) -> Option<(Severity, &'static str)> {
    use Role::*;
    use Severity::*;
    let number = value.as_i64().unwrap_or(i64::MAX);
    // Of a queue's own limit and a policy's, the lower counts.
    let lowers = queue.argument(key).as_i64().is_none_or(|own| number < own);
    Some(match (key, role) {
        ("message-ttl" | "expires" | "max-length" | "max-length-bytes" | "delivery-limit", _)
            if !lowers =>
        {
            return None;
        }

        ("message-ttl", Wait) => (Breach, "delays end early, for all but surehop's consumers"),
        ("message-ttl", DeadLetters) => (Breach, "dead letters of that age leave the queue"),
        ("message-ttl", Ordered) => (Trouble, "a key goes on without its messages that expire"),
        ("message-ttl", Work) => return None,

        ("expires", Wait | DeadLetters) => {
            (Breach, "the queue is deleted with all that waits in it")
        }
        ("expires", _) => {
            (Trouble, "the queue is deleted, with its messages, while no consumer runs")
        }

        ("max-length", _) if number >= NO_LIMIT => return None,
        ("max-length" | "max-length-bytes", _) => match (role, overflow(queue)) {
            (Wait, "drop-head") => (Breach, "the oldest delays of a full queue end early"),
            (DeadLetters, "drop-head") => (Breach, "the oldest dead letters of a full queue go"),
            (_, "drop-head") => (Trouble, "a full queue gives up its oldest messages"),
            (Wait, _) => (Trouble, "a full queue refuses delays, and makes others late"),
            (DeadLetters, _) => (Trouble, "a full queue leaves dead letters where they failed"),
            (Ordered | Work, _) => return None,
        },
        ("overflow", _)
            if overflow(queue) == "drop-head"
                && *queue.argument("dead-letter-strategy") == "at-least-once" =>
        {
            (Breach, "what leaves the queue by dead-lettering can be lost on its way")
        }
        ("overflow", _) => return None,

        ("delivery-limit", _) if !(0..HARMLESS_DELIVERY_LIMIT).contains(&number) => return None,
        ("delivery-limit", DeadLetters) => {
            (Breach, "a dead letter that is taken and given back that often leaves the queue")
        }
        ("delivery-limit", Ordered) => {
            (Trouble, "that many handovers dead-letter all that is prefetched, and keys go on")
        }
        ("delivery-limit", Wait | Work) => return None,

        ("dead-letter-routing-key", Wait) if queue.argument(key).is_null() => {
            (Breach, "delayed messages lose their own routing key")
        }
        ("dead-letter-routing-key", _) => return None,

        ("delayed-retry-type", _) if value == "disabled" => return None,
        ("delayed-retry-type", Ordered) if *queue.argument("delayed-retry-min") == 0 => {
            (Trouble, "order would break, had the queue not been declared with that turned off")
        }
        ("delayed-retry-type", Ordered) => {
            (Breach, "later messages of a key overtake those that a consumer hands back")
        }
        ("delayed-retry-type", DeadLetters) if value != "failed" => {
            (Trouble, "dead letters are out of sight for a while after each look")
        }
        ("delayed-retry-type", _) => return None,

        ("consumer-timeout", Ordered | Work) if number < USUAL_CONSUMER_TIMEOUT_MILLIS => {
            (Trouble, "consumers need that as their ack timeout, or the broker stops slow handlers")
        }
        ("consumer-timeout", _) => return None,

        (_, Ordered) if key.starts_with("federation-") => {
            (Trouble, "messages come from another broker too, in no order with this one's")
        }
        (_, DeadLetters) if key.starts_with("federation-") => {
            (Trouble, "a look or a replay can draw in another broker's dead letters")
        }
        _ if key.starts_with("federation-") || HARMLESS_KEYS.contains(&key) => return None,
        _ => (Unknown, "this release cannot tell what becomes of messages"),
    })
}

/// On a quorum queue the policy wins, and anything but `reject-publish` means `drop-head`.
fn overflow(queue: &Listed) -> &str {
    let own = queue.argument("overflow").as_str();
    let by_policy = queue.by_policy("overflow").as_str();
    let in_force = if queue.is_quorum() { by_policy.or(own) } else { own.or(by_policy) };
    match in_force {
        Some("reject-publish-dlx") if queue.is_quorum() => "drop-head",
        overflow => overflow.unwrap_or("drop-head"),
    }
}
