//! What the seed chooses for a whole run. Each process draws its own settings, anew at each start.

use std::time::Duration;

use fastrand::Rng;
use surehop_consumer::{Exchange, Queue, Topology};

pub const EXCHANGE: &str = "ledger";
pub const QUEUE: &str = "entries";

pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

#[derive(Debug, Clone, Copy, Hash)]
pub struct Settings {
    pub is_ordered: bool,
    pub holds_keys: bool,
    pub has_shop: bool,
    pub partitions: Option<u16>,
    /// Whether a policy cuts the waits in the ladder short.
    pub has_ttl_policy: bool,
    pub queue_length: Option<u32>,
    pub is_before_4_3: bool,
    /// The broker's. A consumer may have been told a shorter one.
    pub ack_timeout: Duration,
    /// Whether the operator looks into the queue.
    pub has_looks: bool,
    pub delivery_limit: u32,
}

impl Settings {
    pub fn any(rng: &mut Rng) -> Self {
        let is_ordered = rng.u8(..4) > 0;
        let mut settings = Self {
            is_ordered,
            holds_keys: is_ordered && rng.bool(),
            has_shop: rng.u8(..4) == 0,
            partitions: (is_ordered && rng.bool()).then(|| rng.u16(1..5)),
            has_ttl_policy: rng.u8(..8) == 0,
            queue_length: (rng.u8(..4) == 0).then(|| rng.u32(2..10)),
            is_before_4_3: rng.u8(..3) == 0,
            ack_timeout: millis([3000, 6000, 1_800_000][rng.usize(..3)]),
            has_looks: rng.u8(..3) == 0,
            delivery_limit: 20,
        };
        // Such a broker counts every return, and only a held key can wait elsewhere. The manual says
        // to raise the limit.
        if settings.is_before_4_3 && !settings.holds_keys {
            settings.delivery_limit = 1000;
        }
        settings
    }

    pub fn queue(self) -> Queue {
        let mut queue = Queue::new(QUEUE);
        if self.is_ordered {
            queue = queue.single_active_consumer();
        }
        if let Some(count) = self.partitions {
            queue = queue.partitions(count);
        }
        if let Some(length) = self.queue_length {
            queue = queue.max_length(length);
        }
        queue.delivery_limit(self.delivery_limit)
    }

    pub fn topology(self) -> Topology {
        let topology = Topology::new().exchange(Exchange::topic(EXCHANGE)).queue(self.queue());
        topology.bind(EXCHANGE, "#", QUEUE)
    }
}
