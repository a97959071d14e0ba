use serde::Deserialize;

use super::exchange::Kind;
use super::{Exchange, TopologyError, check_object};
use crate::message::check_name;
use crate::{HeaderValue, Headers};

/// A route from an exchange to a queue or to another exchange.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct Binding {
    pub(crate) exchange: String,
    pub(crate) queue: Option<String>,
    pub(super) to_exchange: Option<String>,
    pub(crate) key: String,
    headers: Headers,
    match_any: bool,
}

impl Binding {
    /// From `exchange` to `queue`.
    pub fn to_queue(exchange: impl Into<String>, queue: impl Into<String>) -> Self {
        Self { exchange: exchange.into(), queue: Some(queue.into()), ..Self::default() }
    }

    /// From `exchange` on to the exchange `next`.
    pub fn to_exchange(exchange: impl Into<String>, next: impl Into<String>) -> Self {
        Self { exchange: exchange.into(), to_exchange: Some(next.into()), ..Self::default() }
    }

    /// The routing key, or a topic exchange's pattern.
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.key = key.into();
        self
    }

    /// A header that a headers exchange must find. By default it must find all of them.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<HeaderValue>) -> Self {
        self.headers.insert(name, value);
        self
    }

    /// Lets any one of the headers do.
    pub fn match_any(mut self) -> Self {
        self.match_any = true;
        self
    }

    pub(crate) fn target(&self) -> &str {
        self.queue.as_deref().or(self.to_exchange.as_deref()).unwrap_or_default()
    }

    pub(crate) fn arguments(&self) -> Headers {
        let mut arguments = self.headers.clone();
        if !arguments.is_empty() && arguments.get("x-match").is_none() {
            let mode = if self.match_any { "any" } else { "all" };
            // The plain modes silently skip headers that start with "x-".
            let with_x = self.headers.iter().any(|(name, _)| name.starts_with("x-"));
            arguments
                .insert("x-match", if with_x { format!("{mode}-with-x") } else { mode.into() });
        }
        arguments
    }

    /// Refuses a filter that its exchange would ignore, so that more would pass than it says.
    pub(super) fn check_filter(&self, from: &Exchange) -> Result<(), TopologyError> {
        let filters_by_key = !["", "#"].contains(&&*self.key);
        let problem = match from.kind {
            Kind::Fanout | Kind::Headers if filters_by_key => {
                "ignores its key; leave that out, or use a direct or topic exchange"
            }
            Kind::Direct | Kind::Topic | Kind::Fanout if !self.headers.is_empty() => {
                "ignores its headers; leave those out, or use a headers exchange"
            }
            _ => return Ok(()),
        };
        let (from, to) = (&self.exchange, self.target());
        Err(TopologyError::Invalid(format!(
            "the binding from {from:?} to {to:?}: this type of exchange {problem}"
        )))
    }

    pub(super) fn check(&self) -> Result<(), TopologyError> {
        check_object("exchange of a binding", &self.exchange, &self.headers)?;
        if self.queue.is_some() == self.to_exchange.is_some() {
            return Err(TopologyError::Invalid(format!(
                "a binding from {:?} needs exactly one of `queue` and `to_exchange`",
                self.exchange
            )));
        }
        check_object("target of a binding", self.target(), &Headers::default())?;
        Ok(check_name("binding key", &self.key)?)
    }
}
