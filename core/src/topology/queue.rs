use std::time::Duration;

use serde::Deserialize;

use super::{DeadLetters, Exchange, Topology, TopologyError, check_object, dead_letters};
use crate::message::MAX_TTL;
use crate::time::millis;
use crate::typed::{maybe_quoted, optional_maybe_quoted};
use crate::{HeaderValue, Headers};

const DEFAULT_DELIVERY_LIMIT: u32 = 20;
/// RabbitMQ 3 takes -1, "unlimited" on 4, to mean "drop at the first requeue".
pub(super) const NO_DELIVERY_LIMIT: u32 = 1_000_000_000;

/// A queue. By default it is a durable quorum queue that loses nothing: when full it refuses
/// publishes, and whatever the broker gives up on goes to `NAME.dlq`.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct Queue {
    pub(crate) name: String,
    #[serde(rename = "type", deserialize_with = "crate::toml_file::any_case")]
    pub(super) kind: Kind,
    #[serde(deserialize_with = "crate::time::optional_duration")]
    pub(super) ttl: Option<Duration>,
    #[serde(deserialize_with = "optional_maybe_quoted")]
    pub(super) max_length: Option<u32>,
    #[serde(deserialize_with = "optional_maybe_quoted")]
    pub(super) max_bytes: Option<u64>,
    #[serde(deserialize_with = "crate::toml_file::any_case")]
    pub(crate) overflow: Overflow,
    #[serde(deserialize_with = "optional_maybe_quoted")]
    pub(super) max_priority: Option<u8>,
    #[serde(deserialize_with = "maybe_quoted")]
    pub(super) single_active_consumer: bool,
    #[serde(deserialize_with = "optional_maybe_quoted")]
    pub(super) partitions: Option<u16>,
    #[serde(deserialize_with = "optional_maybe_quoted")]
    pub(super) delivery_limit: Option<u32>,
    #[serde(deserialize_with = "maybe_quoted")]
    pub(crate) exclusive: bool,
    #[serde(deserialize_with = "maybe_quoted")]
    pub(crate) auto_delete: bool,
    pub(super) dead_letters: Option<DeadLetters>,
    #[serde(deserialize_with = "maybe_quoted")]
    pub(super) existing: bool,
    pub(super) arguments: Headers,
    #[serde(skip)]
    pub(super) terminal: bool,
    #[serde(skip)]
    pub(super) own: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Kind {
    #[default]
    Quorum,
    Classic,
}

/// What a full queue does with one more message.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Overflow {
    /// Refuses it, and the sender is told.
    #[default]
    RejectPublish,
    /// Refuses it and dead-letters a copy. Classic queues only.
    RejectPublishDlx,
    /// Takes it and dead-letters the oldest message. That hop is at most once.
    DropHead,
}

impl Queue {
    /// A quorum queue. A name that ends in `.dlq` gets the settings of a dead-letter queue.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// A classic queue: on one node, and confirmed before it is on disk.
    pub fn classic(name: impl Into<String>) -> Self {
        Self { kind: Kind::Classic, ..Self::new(name) }
    }

    /// A queue that someone else declares. surehop only checks that it is there.
    pub fn existing(name: impl Into<String>) -> Self {
        Self { existing: true, ..Self::new(name) }
    }

    /// An exclusive classic queue named `PREFIX.RANDOM`, for a broadcast to every instance.
    /// It and its messages vanish with the connection.
    pub fn per_instance(prefix: &str) -> Self {
        Self::classic(format!("{prefix}.{}", uuid::Uuid::now_v7().simple())).exclusive()
    }

    /// A queue from which the broker sends nothing on.
    pub(super) fn terminal(name: String) -> Self {
        Self { terminal: true, ..Self::new(name) }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Dead-letters a message that has waited this long.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.ttl = Some(ttl);
        self
    }

    /// Makes it full at this many waiting messages.
    pub fn max_length(mut self, messages: u32) -> Self {
        self.max_length = Some(messages);
        self
    }

    /// Makes it full at this many bytes of waiting bodies.
    pub fn max_bytes(mut self, bytes: u64) -> Self {
        self.max_bytes = Some(bytes);
        self
    }

    /// What happens when it is full. Default: [`Overflow::RejectPublish`].
    pub fn overflow(mut self, overflow: Overflow) -> Self {
        self.overflow = overflow;
        self
    }

    /// Delivers higher priorities first, up to this one. Classic queues only.
    pub fn max_priority(mut self, priority: u8) -> Self {
        self.max_priority = Some(priority);
        self
    }

    /// Delivers to one consumer at a time, while the others stand by.
    pub fn single_active_consumer(mut self) -> Self {
        self.single_active_consumer = true;
        self
    }

    /// Spreads it over so many queues, from 1 to 256, by ordering key. Its consumers are ordered,
    /// and share the partitions among them. Senders and bindings still name this queue.
    pub fn partitions(mut self, count: u16) -> Self {
        self.partitions = Some(count);
        self
    }

    /// Dead-letters a message that came back unsettled this often. Quorum queues only.
    /// On an ordered queue, its consumer does that and not the broker. Default: 20.
    pub fn delivery_limit(mut self, limit: u32) -> Self {
        self.delivery_limit = Some(limit);
        self
    }

    /// Ties it to this connection. Classic queues only.
    pub fn exclusive(mut self) -> Self {
        self.exclusive = true;
        self
    }

    /// Deletes it, with its messages, when its last consumer leaves. Classic queues only.
    pub fn auto_delete(mut self) -> Self {
        self.auto_delete = true;
        self
    }

    /// Sends dead letters elsewhere than to an unbounded `NAME.dlq`.
    pub fn dead_letters(mut self, dead_letters: DeadLetters) -> Self {
        self.dead_letters = Some(dead_letters);
        self
    }

    /// Adds an `x-` argument that has no method here.
    pub fn argument(mut self, name: impl Into<String>, value: impl Into<HeaderValue>) -> Self {
        self.arguments.insert(name, value);
        self
    }

    /// The queue that holds this queue's dead letters.
    pub fn dead_letter_queue(&self) -> Queue {
        let settings = self.dead_letter_settings();
        let name = settings.queue_name_for(&self.name);
        Self { max_length: settings.max_length, ttl: settings.ttl, ..Self::terminal(name) }
    }

    pub(super) fn dead_letter_settings(&self) -> DeadLetters {
        self.dead_letters.clone().unwrap_or_default()
    }

    fn is_terminal(&self) -> bool {
        let is_named_as_dlq = self.name.ends_with(dead_letters::SUFFIX);
        self.terminal || (is_named_as_dlq && self.dead_letters.is_none())
    }

    pub(super) fn implied(&self) -> Topology {
        if self.broker_dead_letters() { self.dead_letter_topology() } else { Topology::new() }
    }

    #[doc(hidden)]
    pub fn all_arguments(&self) -> Headers {
        let mut all = Headers::default();
        all.insert("x-queue-type", if self.is_quorum() { "quorum" } else { "classic" });
        let overflow = match self.overflow {
            Overflow::RejectPublish => "reject-publish",
            Overflow::RejectPublishDlx => "reject-publish-dlx",
            Overflow::DropHead => "drop-head",
        };
        all.insert("x-overflow", overflow);
        let numbers = [
            ("x-message-ttl", self.ttl.map(millis)),
            ("x-max-length", self.max_length.map(i64::from)),
            ("x-max-length-bytes", self.max_bytes.map(|n| i64::try_from(n).unwrap_or(i64::MAX))),
            ("x-max-priority", self.max_priority.map(i64::from)),
            ("x-delivery-limit", self.counted_deliveries().map(i64::from)),
        ];
        for (name, number) in numbers {
            if let Some(number) = number {
                all.insert(name, number);
            }
        }
        if self.has_single_active_consumer() {
            all.insert("x-single-active-consumer", true);
        }
        if self.broker_dead_letters() {
            let (exchange, key) = self.dead_letter_route();
            all.insert("x-dead-letter-exchange", exchange);
            all.insert("x-dead-letter-routing-key", key);
            if self.is_quorum() && self.overflow == Overflow::RejectPublish {
                all.insert("x-dead-letter-strategy", "at-least-once");
            }
        }
        self.arguments.iter().for_each(|(name, value)| all.insert(name, value.clone()));
        all
    }

    fn has_settings_for_the_broker(&self) -> bool {
        let is_bounded =
            self.ttl.is_some() || self.max_length.is_some() || self.max_bytes.is_some();
        is_bounded || self.max_priority.is_some() || !self.arguments.is_empty()
    }

    pub(super) fn check(&self) -> Result<(), TopologyError> {
        check_object("queue name", &self.name, &self.arguments)?;
        let quorum = self.is_quorum();
        let own_arguments = Self { arguments: Headers::default(), ..self.clone() }.all_arguments();
        let problem = if quorum && self.overflow == Overflow::RejectPublishDlx {
            "a quorum queue treats reject-publish-dlx as drop-head; use reject-publish or a classic queue"
        } else if quorum && self.max_priority.is_some() {
            "a quorum queue does not honour max_priority, as its priorities depend on the broker's version; leave it out, or use a classic queue"
        } else if quorum && self.is_temporary() {
            "a quorum queue cannot be exclusive or auto-delete; use a classic queue"
        } else if !quorum && self.delivery_limit.is_some() {
            "a classic queue does not count deliveries, so it would ignore delivery_limit"
        } else if self.max_priority == Some(0) {
            "max_priority must be at least 1"
        } else if self.ttl.is_some_and(|ttl| ttl > MAX_TTL) {
            "ttl is over the limit of 3650 days"
        } else if self.existing && self.has_settings_for_the_broker() {
            "it is existing, so nothing declares its ttl, length, priorities or arguments; leave those out"
        } else if self.arguments.iter().any(|(name, _)| !name.starts_with("x-")) {
            "the broker ignores an argument whose name does not start with x-"
        } else if self.arguments.get("x-queue-mode").is_some() {
            "lazy mode has no effect on current brokers, and RabbitMQ 4.3 refuses x-queue-mode"
        } else if self.arguments.iter().any(|(name, _)| own_arguments.get(name).is_some()) {
            "an extra argument replaces one that surehop sets; use the setting for it"
        } else if self.broker_dead_letters() && self.dead_letter_queue().name.len() > 255 {
            "the name of its dead-letter queue is over the limit of 255 bytes"
        } else if let Some(problem) = self.partition_problem() {
            problem
        } else if let Some(problem) = self.dead_letter_settings().problem_for(&self.name) {
            problem
        } else {
            return Ok(());
        };
        Err(TopologyError::Invalid(format!("queue {:?}: {problem}", self.name)))
    }
}

impl From<&str> for Queue {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

impl From<&String> for Queue {
    fn from(name: &String) -> Self {
        Self::new(name)
    }
}

impl From<String> for Queue {
    fn from(name: String) -> Self {
        Self::new(name)
    }
}

#[doc(hidden)]
impl Queue {
    pub fn is_quorum(&self) -> bool {
        self.kind == Kind::Quorum
    }

    pub fn is_existing(&self) -> bool {
        self.existing
    }

    pub fn has_single_active_consumer(&self) -> bool {
        self.single_active_consumer || self.partitions.is_some()
    }

    pub fn is_temporary(&self) -> bool {
        self.exclusive || self.auto_delete
    }

    /// Whether the queue is declared with a dead-letter route. Temporary queues get none unasked,
    /// as each instance would leave a durable queue behind.
    pub fn broker_dead_letters(&self) -> bool {
        let wanted = self.dead_letters.is_some() || !self.is_temporary();
        wanted && !self.existing && !self.is_terminal()
    }

    /// The delivery limit in force, on a queue that counts deliveries.
    pub fn counted_deliveries(&self) -> Option<u32> {
        let default = if self.is_terminal() { NO_DELIVERY_LIMIT } else { DEFAULT_DELIVERY_LIMIT };
        self.is_quorum().then(|| self.delivery_limit.unwrap_or(default))
    }

    pub fn dead_letter_route(&self) -> (String, String) {
        self.dead_letter_settings().route_for(&self.name)
    }

    pub fn dead_letter_topology(&self) -> Topology {
        let queue = self.dead_letter_queue();
        let (exchange, key) = self.dead_letter_route();
        let mut topology = Topology::new();
        if !exchange.is_empty() {
            let direct = Exchange::direct(&exchange).alternate("");
            topology = topology.exchange(direct).bind(exchange, key, &queue.name);
        }
        topology.queue(queue)
    }
}
