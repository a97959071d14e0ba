//! The one owner of broker names and arguments. It only describes: `broker` declares.

mod binding;
mod dead_letters;
mod exchange;
mod ladder;
mod object;
mod partitions;
mod queue;
mod shields;
mod stuck_keys;
mod topic;

use std::collections::{HashMap, HashSet};

use serde::Deserialize;

pub use binding::Binding;
pub use dead_letters::DeadLetters;
pub use exchange::Exchange;
pub use ladder::{Destination, Ladder, Lane, Piece, Route};
pub(crate) use object::Object;
pub use queue::{Overflow, Queue};
pub use stuck_keys::StuckKeys;
pub use topic::{has_stray_wildcard, is_pattern, topic_matches};

use crate::message::{check_name, table_size};
use crate::names::header;
use crate::{Headers, InvalidMessage};

/// Exchanges, queues and the bindings between them.
///
/// ```
/// # use surehop_core::{Exchange, Queue, Topology};
/// let topology = Topology::new()
///     .exchange(Exchange::topic("orders"))
///     .queue(Queue::new("billing"))
///     .bind("orders", "order.*", "billing");
/// ```
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct Topology {
    #[serde(rename = "exchange")]
    exchanges: Vec<Exchange>,
    #[serde(rename = "queue")]
    pub(crate) queues: Vec<Queue>,
    #[serde(rename = "binding")]
    pub(crate) bindings: Vec<Binding>,
}

/// A queue or exchange that exists with other settings than those declared.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Difference {
    /// The name of the queue or exchange.
    pub name: String,
    /// The first setting that differs, in the broker's words.
    pub detail: String,
}

/// Why a topology was not declared.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum TopologyError {
    /// The description is wrong, or the broker would silently weaken it.
    #[error("invalid topology: {0}")]
    Invalid(String),
    /// The broker will not take a declaration as it is.
    #[error("the broker refused {object}: {reason}")]
    Forbidden {
        /// What was being declared.
        object: String,
        /// The broker's words.
        reason: String,
    },
    /// The broker, or a queue's node, could not be reached. Trying again may work.
    #[error("cannot declare the topology: {0}")]
    Unavailable(String),
}

#[doc(hidden)]
impl From<InvalidMessage> for TopologyError {
    fn from(InvalidMessage { field, problem }: InvalidMessage) -> Self {
        Self::Invalid(format!("{field}: {problem}"))
    }
}

impl Topology {
    /// An empty topology.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads `[[exchange]]`, `[[queue]]` and `[[binding]]` tables. An unknown key is an error.
    pub fn from_toml(text: &str) -> Result<Self, TopologyError> {
        let topology: Self = crate::toml_file::parse_toml(text).map_err(TopologyError::Invalid)?;
        topology.check()?;
        Ok(topology)
    }

    /// Adds an exchange, in place of any with the same name.
    pub fn exchange(mut self, exchange: Exchange) -> Self {
        self.exchanges.retain(|other| other.name != exchange.name);
        self.exchanges.push(exchange);
        self
    }

    /// Adds a queue and its dead-letter queue, in place of any with the same name.
    pub fn queue(mut self, queue: Queue) -> Self {
        self.queues.retain(|other| other.name != queue.name);
        self.queues.push(queue);
        self
    }

    /// Routes messages from `exchange` whose routing key matches `key` to `queue`.
    pub fn bind(
        self,
        exchange: impl Into<String>,
        key: impl Into<String>,
        queue: impl Into<String>,
    ) -> Self {
        self.binding(Binding::to_queue(exchange, queue).key(key))
    }

    /// Adds any kind of binding.
    pub fn binding(mut self, binding: Binding) -> Self {
        self.add_binding(binding);
        self
    }

    fn add_binding(&mut self, binding: Binding) {
        if !self.bindings.contains(&binding) {
            self.bindings.push(binding);
        }
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.append(other.clone());
        self.keep_the_last_of_each();
    }

    fn append(&mut self, other: Self) {
        self.exchanges.extend(other.exchanges);
        self.queues.extend(other.queues);
        for binding in other.bindings {
            self.add_binding(binding);
        }
    }

    fn keep_the_last_of_each(&mut self) {
        fn keep_last<T>(all: &mut Vec<T>, name: fn(&T) -> &String) {
            let mut seen = HashSet::new();
            all.reverse();
            all.retain(|one| seen.insert(name(one).clone()));
            all.reverse();
        }
        keep_last(&mut self.exchanges, |exchange| &exchange.name);
        keep_last(&mut self.queues, |queue| &queue.name);
    }

    pub(crate) fn remove(&mut self, other: &Self) {
        let exchanges: HashSet<_> = other.exchanges.iter().map(|one| &one.name).collect();
        let queues: HashSet<_> = other.queues.iter().map(|one| &one.name).collect();
        self.exchanges.retain(|exchange| !exchanges.contains(&exchange.name));
        self.queues.retain(|queue| !queues.contains(&queue.name));
        self.bindings.retain(|binding| {
            !other.bindings.contains(binding)
                && !exchanges.contains(&binding.exchange)
                && !binding.to_exchange.as_ref().is_some_and(|name| exchanges.contains(name))
                && !binding.queue.as_ref().is_some_and(|name| queues.contains(name))
        });
    }

    /// This topology with all that it implies: dead-letter routes, and the parking of delays.
    fn expanded(&self) -> Self {
        let mut all = Self::new();
        self.exchanges.iter().for_each(|exchange| all.append(exchange.implied()));
        self.queues.iter().for_each(|queue| all.append(queue.implied()));
        all.merge(self);
        all
    }

    /// All that it is or implies, each after what it needs.
    pub(crate) fn objects(&self) -> Vec<Object> {
        let Self { exchanges, queues, bindings } = self.expanded();
        (exchanges.into_iter().map(Object::Exchange))
            .chain(queues.into_iter().map(|queue| Object::Queue(Box::new(queue))))
            .chain(bindings.into_iter().map(Object::Binding))
            .collect()
    }

    /// Its bindings, without what they bind.
    #[doc(hidden)]
    pub fn only_bindings(&self) -> Self {
        Self { bindings: self.bindings.clone(), ..Self::new() }
    }

    /// Those of the broker's bindings that lead to its queues, or along one of its own bindings, and
    /// that it does not have.
    #[doc(hidden)]
    pub fn surplus(&self, mut on_the_broker: Vec<Binding>) -> Vec<Binding> {
        let own = self.expanded().bindings;
        let is_described = |name: &String| self.queue_named(name).is_some_and(|one| !one.existing);
        on_the_broker.retain(|found| {
            let is_its_business = found.queue.as_ref().is_some_and(is_described)
                || self.bindings.iter().any(|binding| binding.has_ends_of(found));
            let is_for_delays = found.arguments().get(header::DELAY_DESTINATION).is_some();
            is_its_business && !is_for_delays && !own.iter().any(|one| one.is_same_as(found))
        });
        on_the_broker
    }

    /// Unless it leaves the exchange to someone else.
    pub(crate) fn described_exchange(&self, name: &str) -> Option<Exchange> {
        self.exchanges.iter().find(|one| one.name == name && !one.existing).cloned()
    }

    pub(crate) fn bindings_of(&self, queue: &str) -> Self {
        let bindings = self.bindings.iter().filter(|b| b.queue.as_deref() == Some(queue));
        Self { bindings: bindings.cloned().collect(), ..Self::new() }
    }

    pub(crate) fn without_exclusive_queues(&self) -> Self {
        let mut rest = self.clone();
        for queue in rest.queues.extract_if(.., |queue| queue.exclusive) {
            rest.bindings.retain(|binding| binding.queue.as_ref() != Some(&queue.name));
        }
        rest
    }

    #[doc(hidden)]
    pub fn check(&self) -> Result<(), TopologyError> {
        check_distinct("exchange", self.exchanges.iter().map(|exchange| &exchange.name))?;
        check_distinct("queue", self.queues.iter().map(|queue| &queue.name))?;
        // The queues as described come first, so that an error names the user's own words.
        self.queues.iter().try_for_each(Queue::check)?;
        self.check_dead_letter_routes()?;
        let all = self.expanded();
        all.exchanges.iter().try_for_each(Exchange::check)?;
        all.queues.iter().try_for_each(Queue::check)?;
        all.bindings.iter().try_for_each(Binding::check)?;
        for exchange in self.exchanges.iter().filter(|one| !one.existing && !one.own) {
            let mut bindings = self.bindings.iter().filter(|one| one.exchange == exchange.name);
            bindings.try_for_each(|binding| binding.check_filter(exchange.amqp_type()))?;
        }
        Ok(())
    }

    /// A route into two dead-letter queues would double each dead letter.
    fn check_dead_letter_routes(&self) -> Result<(), TopologyError> {
        let mut ends = HashMap::new();
        for queue in &self.queues {
            let end = queue.dead_letter_queue().name;
            let other = ends.insert(queue.dead_letter_route(), end.clone());
            if let Some(other) = other.filter(|other| *other != end) {
                return Err(TopologyError::Invalid(format!(
                    "one dead-letter exchange and key lead to both {other:?} and {end:?}; give each \
                     its own key, or name one dead-letter queue for both"
                )));
            }
        }
        Ok(())
    }
}

fn check_distinct<'a>(
    kind: &str,
    mut names: impl Iterator<Item = &'a String>,
) -> Result<(), TopologyError> {
    let mut seen = HashSet::new();
    match names.find(|name| !seen.insert(*name)) {
        Some(name) => Err(TopologyError::Invalid(format!("{kind} {name:?} is described twice"))),
        None => Ok(()),
    }
}

fn check_object(field: &'static str, name: &str, arguments: &Headers) -> Result<(), TopologyError> {
    const MAX_ARGUMENT_BYTES: usize = 3 << 10;
    if name.is_empty() {
        return Err(InvalidMessage::new(field, "it is empty").into());
    }
    check_name(field, name)?;
    match table_size(arguments, 0)? {
        size if size > MAX_ARGUMENT_BYTES => {
            Err(InvalidMessage::too_large("arguments", size, MAX_ARGUMENT_BYTES).into())
        }
        _ => Ok(()),
    }
}
