//! An exchange, and which of its bindings a message takes.

use surehop_core::internal::topic_matches;
use surehop_core::{HeaderValue, Headers, Message};

use super::refusal::{Refusal, Result};

const ALTERNATE: &str = "alternate-exchange";

#[derive(Debug)]
pub(super) struct Exchange {
    pub kind: Kind,
    pub alternate: Option<String>,
    pub bindings: Vec<Binding>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Direct,
    Fanout,
    Topic,
    Headers,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Binding {
    pub target: Target,
    pub key: String,
    pub arguments: Headers,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Target {
    Queue(String),
    Exchange(String),
}

impl Exchange {
    pub fn of_kind(kind: Kind) -> Self {
        Self { kind, alternate: None, bindings: Vec::new() }
    }

    pub fn new(kind: &str, arguments: &Headers) -> Result<Self> {
        let kind = match kind {
            "direct" => Kind::Direct,
            "fanout" => Kind::Fanout,
            "topic" => Kind::Topic,
            "headers" => Kind::Headers,
            other => return Err(Refusal::NotModelled(format!("exchanges of the type {other}"))),
        };
        if let Some((name, _)) = arguments.iter().find(|(name, _)| *name != ALTERNATE) {
            return Err(Refusal::NotModelled(format!("the exchange argument {name}")));
        }
        Ok(Self { alternate: arguments.text(ALTERNATE).map(str::to_owned), ..Self::of_kind(kind) })
    }

    /// Where `message` goes from here.
    pub fn targets(&self, message: &Message) -> Vec<Target> {
        let matching = self.bindings.iter().filter(|binding| self.matches(binding, message));
        let mut targets: Vec<_> = matching.map(|binding| binding.target.clone()).collect();
        if targets.is_empty() {
            targets.extend(self.alternate.clone().map(Target::Exchange));
        }
        targets
    }

    fn matches(&self, binding: &Binding, message: &Message) -> bool {
        match self.kind {
            Kind::Direct => binding.key == message.routing_key,
            Kind::Fanout => true,
            Kind::Topic => topic_matches(&binding.key, &message.routing_key),
            Kind::Headers => headers_match(&binding.arguments, &message.headers),
        }
    }
}

fn headers_match(arguments: &Headers, headers: &Headers) -> bool {
    let mode = arguments.text("x-match").unwrap_or("all");
    let counts =
        |name: &str| name != "x-match" && (mode.ends_with("-with-x") || !name.starts_with("x-"));
    let is_met = |(name, wanted): (&str, &HeaderValue)| {
        headers.get(name).is_some_and(|value| {
            let is_same_number = wanted.as_i64().is_some_and(|n| value.as_i64() == Some(n));
            *wanted == HeaderValue::Null || value == wanted || is_same_number
        })
    };
    let mut conditions = arguments.iter().filter(|(name, _)| counts(name));
    if mode.starts_with("any") { conditions.any(is_met) } else { conditions.all(is_met) }
}
