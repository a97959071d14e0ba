use std::fmt;

use serde::Deserialize;

use super::{TopologyError, check_object, has_stray_wildcard, is_pattern};
use crate::message::check_name;
use crate::typed::maybe_quoted;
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
    #[serde(deserialize_with = "maybe_quoted")]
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

    pub(crate) fn has_filter(&self) -> bool {
        !self.key.is_empty() || !self.headers.is_empty()
    }

    /// Refuses a filter to which an exchange of this type gives another meaning, or none.
    pub(crate) fn check_filter(&self, exchange_type: &str) -> Result<(), TopologyError> {
        let problem = match exchange_type {
            "fanout" | "headers" if !["", "#"].contains(&&*self.key) => {
                "ignores its key; leave that out, or use a direct or topic exchange"
            }
            "direct" | "topic" | "fanout" if !self.headers.is_empty() => {
                "ignores its headers; leave those out, or use a headers exchange"
            }
            "direct" if is_pattern(&self.key) => {
                "matches no pattern; bind each key, or use a topic exchange"
            }
            "topic" if has_stray_wildcard(&self.key) => {
                "takes * for a wildcard only as a whole word, as in order.*"
            }
            _ => return Ok(()),
        };
        Err(TopologyError::Invalid(format!("{self}: a {exchange_type} exchange {problem}")))
    }

    /// Whether the broker takes the two for one.
    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        self.has_ends_of(other) && self.key == other.key && self.arguments() == other.arguments()
    }

    pub(super) fn has_ends_of(&self, other: &Self) -> bool {
        (&self.exchange, &self.queue, &self.to_exchange)
            == (&other.exchange, &other.queue, &other.to_exchange)
    }

    pub(super) fn check(&self) -> Result<(), TopologyError> {
        check_object("exchange of a binding", &self.exchange, &self.headers)?;
        if self.queue.is_some() == self.to_exchange.is_some() {
            return Err(TopologyError::Invalid(format!(
                "a binding from {:?} needs exactly one of `queue` and `to_exchange`",
                self.exchange
            )));
        }
        if self.match_any && self.headers.get("x-match").is_some() {
            return Err(TopologyError::Invalid(format!("{self} has match_any too; keep one")));
        }
        check_object("target of a binding", self.target(), &Headers::default())?;
        Ok(check_name("binding key", &self.key)?)
    }
}

impl fmt::Display for Binding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the binding from {:?} to {:?}", self.exchange, self.target())?;
        if !self.key.is_empty() {
            write!(f, " with the key {:?}", self.key)?;
        }
        if !self.headers.is_empty() {
            write!(f, " with the headers {}", serde_json::json!(self.headers))?;
        }
        Ok(())
    }
}
