use std::fmt;

/// The version of RabbitMQ, and what depends on it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Version(pub(crate) String);

impl Version {
    fn is_at_least(&self, least: [u32; 2]) -> bool {
        self.0.split('.').map_while(|part| part.parse::<u32>().ok()).ge(least)
    }

    /// Whether a message that is given back with a nack counts towards the delivery limit.
    pub fn counts_nacks(&self) -> bool {
        !self.is_at_least([4, 3])
    }

    /// Whether a quorum queue has a delivery limit that nobody has set.
    pub fn has_default_delivery_limit(&self) -> bool {
        self.is_at_least([4, 0])
    }

    /// Whether a purge also deletes the dead letters that a queue holds for their target.
    pub fn purges_held_dead_letters(&self) -> bool {
        self.is_at_least([4, 3])
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
