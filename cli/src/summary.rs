//! The figures of a queue and of its partitions.

use serde::Serialize;

/// A queue's figures.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct QueueSummary {
    /// Its name.
    pub name: String,
    /// Whether it exists.
    pub exists: bool,
    /// Whether what it holds waits for an operator.
    pub holds_dead_letters: bool,
    /// The messages that wait, in its partitions too. Those that a consumer holds are not counted.
    pub messages: u32,
    /// The consumers.
    pub consumers: u32,
    /// Empty for a plain queue.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub partitions: Vec<PartitionSummary>,
}

/// The figures of one partition of a queue.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PartitionSummary {
    /// From 1.
    pub number: u16,
    /// The messages that wait.
    pub messages: u32,
    /// 1 if it has an active consumer.
    pub consumers: u32,
    /// The tag of the active one, if the management API gives it.
    pub consumer: Option<String>,
}

impl PartitionSummary {
    /// The active consumer's tag if that is known, or else the count.
    #[doc(hidden)]
    pub fn consumed_by(&self) -> String {
        let tag = self.consumer.clone().filter(|_| self.consumers > 0);
        tag.unwrap_or_else(|| self.consumers.to_string())
    }
}
