use serde::Deserialize;

use super::{Ladder, Piece, Topology, TopologyError, check_object};
use crate::Headers;
use crate::message::check_name;
use crate::typed::maybe_quoted;

/// A durable exchange.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
#[must_use]
pub struct Exchange {
    pub(crate) name: String,
    #[serde(rename = "type", deserialize_with = "crate::toml_file::any_case")]
    pub(super) kind: Kind,
    alternate: Option<String>,
    park_delayed: Option<Ladder>,
    #[serde(skip)]
    delay_plugin: bool,
    #[serde(default, deserialize_with = "maybe_quoted")]
    pub(crate) existing: bool,
    #[serde(skip)]
    pub(super) own: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Kind {
    Direct,
    Topic,
    Fanout,
    Headers,
}

impl Kind {
    fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Topic => "topic",
            Self::Fanout => "fanout",
            Self::Headers => "headers",
        }
    }
}

impl Exchange {
    fn new(name: impl Into<String>, kind: Kind) -> Self {
        Self {
            name: name.into(),
            kind,
            alternate: None,
            park_delayed: None,
            delay_plugin: false,
            existing: false,
            own: false,
        }
    }

    /// Routes on the exact routing key.
    pub fn direct(name: impl Into<String>) -> Self {
        Self::new(name, Kind::Direct)
    }

    /// Routes on patterns of the routing key, with `*` and `#`.
    pub fn topic(name: impl Into<String>) -> Self {
        Self::new(name, Kind::Topic)
    }

    /// Routes to everything that is bound.
    pub fn fanout(name: impl Into<String>) -> Self {
        Self::new(name, Kind::Fanout)
    }

    /// Routes on headers.
    pub fn headers(name: impl Into<String>) -> Self {
        Self::new(name, Kind::Headers)
    }

    /// An exchange that someone else declares. surehop only checks that it is there.
    pub fn existing(name: impl Into<String>) -> Self {
        Self { existing: true, ..Self::direct(name) }
    }

    /// Passes what it cannot route to this other exchange, or with an empty name to none. Delayed
    /// messages are then not [parked](Self::park_delayed).
    pub fn alternate(mut self, exchange: impl Into<String>) -> Self {
        self.alternate = Some(exchange.into());
        self
    }

    /// Puts a delayed message that no queue is bound for in [`Ladder::parked_queue`]. A plain
    /// unroutable publish still fails.
    ///
    /// An exchange that surehop creates does that anyway. With this call, it is a difference if the
    /// exchange exists without, and the login needs no permission on the default ladder's names.
    pub fn park_delayed(mut self, ladder: &Ladder) -> Self {
        self.park_delayed = Some(ladder.clone());
        self
    }

    /// Declares it as an `x-delayed-message` exchange, which needs the x-delay plugin.
    pub(super) fn delay_plugin(mut self) -> Self {
        self.delay_plugin = true;
        self
    }

    pub(super) fn own(self) -> Self {
        Self { own: true, ..self }
    }

    pub(super) fn needs_plugin(&self) -> bool {
        self.delay_plugin
    }

    pub(crate) fn amqp_type(&self) -> &'static str {
        if self.delay_plugin { "x-delayed-message" } else { self.kind.name() }
    }

    pub(super) fn alternate_name(&self) -> Option<String> {
        if self.parks_by_default() {
            return Some(Ladder::default().catch_exchange());
        }
        let chosen = self.alternate.clone().filter(|name| !name.is_empty());
        chosen.or_else(|| self.park_delayed.as_ref().map(Ladder::catch_exchange))
    }

    /// Whether it gets an alternate exchange that its description does not ask for.
    pub(crate) fn parks_by_default(&self) -> bool {
        self.alternate.is_none() && self.park_delayed.is_none() && !self.own && !self.existing
    }

    pub(crate) fn arguments(&self) -> Headers {
        let mut arguments = Headers::default();
        if let Some(alternate) = self.alternate_name() {
            arguments.insert("alternate-exchange", alternate);
        }
        if self.delay_plugin {
            arguments.insert("x-delayed-type", self.kind.name());
        }
        arguments
    }

    pub(super) fn implied(&self) -> Topology {
        self.park_delayed.as_ref().map(|ladder| ladder.topology(&Piece::Base)).unwrap_or_default()
    }

    pub(super) fn check(&self) -> Result<(), TopologyError> {
        check_object("exchange name", &self.name, &self.arguments())?;
        check_name("alternate exchange", self.alternate.as_deref().unwrap_or_default())?;
        if self.alternate.is_none() || self.park_delayed.is_none() {
            return Ok(());
        }
        let problem =
            "it can have one alternate exchange, and parking delayed messages takes that place";
        Err(TopologyError::Invalid(format!("exchange {:?}: {problem}", self.name)))
    }
}
