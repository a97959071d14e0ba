use std::fmt;

use super::{Binding, Destination, Exchange, Queue};

/// One thing to declare.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Object {
    Exchange(Exchange),
    Queue(Box<Queue>),
    Binding(Binding),
}

impl Object {
    /// A binding goes by the name of its exchange.
    pub fn name(&self) -> &str {
        match self {
            Self::Exchange(exchange) => &exchange.name,
            Self::Queue(queue) => &queue.name,
            Self::Binding(binding) => &binding.exchange,
        }
    }

    pub fn is_exclusive(&self) -> bool {
        matches!(self, Self::Queue(queue) if queue.exclusive)
    }

    pub fn needs_plugin(&self) -> bool {
        matches!(self, Self::Exchange(exchange) if exchange.needs_plugin())
    }

    /// Such an object works only with exactly its settings.
    pub fn is_part_of_a_ladder(&self) -> bool {
        match self {
            Self::Exchange(exchange) => exchange.own,
            Self::Queue(queue) => queue.own,
            Self::Binding(_) => false,
        }
    }

    pub fn as_destination(&self) -> Option<Destination> {
        match self {
            Self::Exchange(exchange) => Some(Destination::Exchange(exchange.name.clone())),
            Self::Queue(queue) => Some(Destination::Queue(queue.name.clone())),
            Self::Binding(_) => None,
        }
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exchange(exchange) => write!(f, "exchange {:?}", exchange.name),
            Self::Queue(queue) => write!(f, "queue {:?}", queue.name),
            Self::Binding(binding) => binding.fmt(f),
        }
    }
}
