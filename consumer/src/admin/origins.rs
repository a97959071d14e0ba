//! Where a dead letter goes back to.
//!
//! Its `x-death` need not say why it is here. Another framework parks a message by publishing a copy, which
//! keeps the entry of a queue that it waited in long before.

use std::collections::HashMap;

use surehop_core::Queue;
use surehop_core::internal::Destination;

use super::{AdminError, QueueAdmin, Queued};
use crate::{Cause, Death};

/// A dead-letter exchange, and its routing key if that is fixed.
type Route = (String, Option<String>);

pub(super) struct Origins {
    admin: QueueAdmin,
    dead_letter_queue: String,
    /// By queue. `None` if it cannot be seen.
    routes: HashMap<String, Option<Route>>,
}

impl Origins {
    pub fn new(admin: &QueueAdmin, dead_letter_queue: &str) -> Self {
        let dead_letter_queue = dead_letter_queue.to_owned();
        Self { admin: admin.clone(), dead_letter_queue, routes: HashMap::new() }
    }

    /// The queue that it failed in, or else `Q` for a message in `Q.dlq`, or else where it was delayed to.
    pub async fn of(&mut self, queued: &Queued) -> Result<Option<Destination>, AdminError> {
        let owner = self.dead_letter_queue.strip_suffix(".dlq").map(str::to_owned);
        let named =
            queued.dead_letter().map(|letter| &*letter.queue).filter(|name| !name.is_empty());
        let Some(named) = named else {
            return Ok(owner.map(Destination::Queue).or_else(|| queued.delayed_to()));
        };
        // The number of partitions may have changed since. A queue that has a dead-letter queue of its own
        // is only named like a partition.
        let is_owner = |queue: &str| owner.as_deref() == Some(queue);
        let named = Queue::whole_of(named).filter(|_| !is_owner(named)).unwrap_or(named).to_owned();
        let Some(death) = queued.deaths().first().filter(|_| !is_owner(&named)) else {
            return Ok(Some(Destination::Queue(named)));
        };
        // A queue that delays would pass the message on to every subscriber again.
        let may_delay = death.cause == Cause::Expired;
        let queue = match self.has_led_here(death, queued).await? {
            Some(true) => Some(named),
            Some(false) => owner.or((!may_delay).then_some(named)),
            None => (!may_delay || owner.is_none()).then_some(named),
        };
        Ok(queue.map(Destination::Queue))
    }

    /// Whether the message came by the dead-letter route of the queue that it died in, if that can be seen.
    async fn has_led_here(
        &mut self,
        death: &Death,
        queued: &Queued,
    ) -> Result<Option<bool>, AdminError> {
        if !self.routes.contains_key(&death.queue) {
            let route = Box::pin(self.route_of(&death.queue)).await?;
            self.routes.insert(death.queue.clone(), route);
        }
        let arrived = &queued.verbatim;
        Ok(self.routes[&death.queue].as_ref().map(|(exchange, key)| {
            let keys = key.as_ref().map_or(&death.routing_keys[..], std::slice::from_ref);
            *exchange == arrived.exchange && keys.contains(&arrived.routing_key)
        }))
    }

    async fn route_of(&self, queue: &str) -> Result<Option<Route>, AdminError> {
        let owned = |(exchange, key): (&str, Option<&str>)| (exchange.into(), key.map(Into::into));
        if let Some(listed) = self.admin.listing(queue).await {
            return Ok(listed.dead_letter_route().map(owned));
        }
        if !matches!(self.admin.sight(queue).await, Ok(super::Sight::Seen(_))) {
            return Ok(None);
        }
        let settings = self.admin.settings(queue).await?;
        Ok(settings.dead_letter_route().filter(|_| settings.complete).map(owned))
    }
}
