use std::collections::HashMap;
use std::fmt;

use surehop_core::internal::{is_pattern, topic_matches};

use crate::handler::{AnyHandler, erase};
use crate::{Delivery, Failure, Handler, Payload, Raw};

/// A handler that passes each message of one queue on by its type, or else by its routing key.
/// A message that fits neither is dead-lettered, unless there is a fallback.
///
/// ```
/// # use surehop_consumer::{Delivery, Router};
/// let router = Router::new()
///     .routing_key("order.created", |order: Delivery<u64>| async move { Ok(()) })
///     .message_type("Refund", |reason: Delivery<String>| async move { Ok(()) });
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Router {
    by_type: HashMap<String, AnyHandler>,
    by_key: HashMap<String, AnyHandler>,
    /// The keys of `by_key` that have a wildcard, in the order in which they were added.
    patterns: Vec<String>,
    fallback: Option<AnyHandler>,
}

impl Router {
    /// A router with no routes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Handles the messages whose AMQP `type` property is exactly this.
    ///
    /// # Panics
    /// If it has a handler for that type already.
    #[track_caller]
    pub fn message_type<T: Payload>(
        mut self,
        name: impl Into<String>,
        handler: impl Handler<T>,
    ) -> Self {
        add_route(&mut self.by_type, name.into(), erase(handler));
        self
    }

    /// Handles the messages that were published with this routing key. `*` and `#` match as on a topic
    /// exchange. An exact key goes before any pattern, and of two patterns the one that was added first.
    ///
    /// # Panics
    /// If it has a handler for that key already.
    #[track_caller]
    pub fn routing_key<T: Payload>(
        mut self,
        key: impl Into<String>,
        handler: impl Handler<T>,
    ) -> Self {
        let key = key.into();
        if is_pattern(&key) {
            self.patterns.push(key.clone());
        }
        add_route(&mut self.by_key, key, erase(handler));
        self
    }

    /// Handles all other messages.
    pub fn fallback<T: Payload>(mut self, handler: impl Handler<T>) -> Self {
        self.fallback = Some(erase(handler));
        self
    }

    fn handler_for_key(&self, key: &str) -> Option<&AnyHandler> {
        let by_pattern = || self.patterns.iter().find(|pattern| topic_matches(pattern, key));
        self.by_key.get(key).or_else(|| self.by_key.get(by_pattern()?))
    }
}

#[track_caller]
fn add_route(routes: &mut HashMap<String, AnyHandler>, name: String, handler: AnyHandler) {
    assert!(!routes.contains_key(&name), "the router has two handlers for {name:?}; keep one");
    routes.insert(name, handler);
}

impl Handler<Raw> for Router {
    async fn handle(&self, delivery: Delivery<Raw>) -> Result<(), Failure> {
        let (key, message_type) =
            (&delivery.message().routing_key, &delivery.message().properties.message_type);
        let by_type = message_type.as_ref().and_then(|name| self.by_type.get(name));
        match by_type.or_else(|| self.handler_for_key(key)).or(self.fallback.as_ref()) {
            Some(handler) => handler(delivery).await,
            None => {
                let message_type = message_type.as_deref().unwrap_or_default();
                Err(Failure::fatal(format!(
                    "no handler for routing key {key:?} or type {message_type:?}"
                )))
            }
        }
    }
}

impl fmt::Debug for Router {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Router")
            .field("types", &self.by_type.keys())
            .field("keys", &self.by_key.keys())
            .finish()
    }
}
