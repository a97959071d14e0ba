use std::time::Duration;

use serde::Deserialize;

use crate::typed::optional_maybe_quoted;

pub(super) const SUFFIX: &str = ".dlq";

/// Where the dead letters of a queue `Q` go. Default: the unbounded quorum queue `Q.dlq`.
///
/// ```
/// # use {std::time::Duration, surehop_core::{DeadLetters, Overflow, Queue}};
/// let parked = DeadLetters::new().queue("billing.parked").ttl(Duration::from_secs(30 * 86_400));
/// let billing =
///     Queue::new("billing").max_length(100_000).overflow(Overflow::DropHead).dead_letters(parked);
/// assert_eq!(billing.dead_letter_queue().name(), "billing.parked");
/// ```
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct DeadLetters {
    queue: Option<String>,
    exchange: Option<String>,
    key: Option<String>,
    #[serde(deserialize_with = "optional_maybe_quoted")]
    pub(super) max_length: Option<u32>,
    #[serde(deserialize_with = "crate::time::optional_duration")]
    pub(super) ttl: Option<Duration>,
}

impl DeadLetters {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Names the dead-letter queue.
    pub fn queue(mut self, name: impl Into<String>) -> Self {
        self.queue = Some(name.into());
        self
    }

    /// Routes dead letters through this exchange, which is declared as direct if it is missing.
    pub fn exchange(mut self, name: impl Into<String>) -> Self {
        self.exchange = Some(name.into());
        self
    }

    /// The routing key on that exchange. Default: the dead-letter queue's name.
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Refuses further dead letters at this length. They wait in their own queue meanwhile.
    pub fn max_length(mut self, messages: u32) -> Self {
        self.max_length = Some(messages);
        self
    }

    /// Deletes dead letters of this age, for good.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.ttl = Some(ttl);
        self
    }

    pub(super) fn queue_name_for(&self, source: &str) -> String {
        self.queue.clone().unwrap_or_else(|| format!("{source}{SUFFIX}"))
    }

    /// The exchange and routing key.
    pub(super) fn route_for(&self, source: &str) -> (String, String) {
        let key = self.key.clone().unwrap_or_else(|| self.queue_name_for(source));
        (self.exchange.clone().unwrap_or_default(), key)
    }

    pub(super) fn problem_for(&self, source: &str) -> Option<&'static str> {
        if self.queue.as_deref() == Some(source) {
            Some("it cannot be its own dead-letter queue")
        } else if self.key.is_some() && self.exchange.as_deref().is_none_or(str::is_empty) {
            Some("a dead-letter key needs a dead-letter exchange")
        } else {
            None
        }
    }
}
