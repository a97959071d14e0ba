use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use surehop_core::internal::parse_json;
use surehop_core::{InvalidMessage, Message};

use crate::rows::State;

pub(crate) type Id = i64;
/// The stable hash of an ordering key.
pub(crate) type Key = i64;
/// The stable hash of an exchange and routing key, or of a limit's.
pub(crate) type DestinationId = i64;
/// A row's message, or what is wrong with the row.
pub(crate) type Content = Result<Message, InvalidMessage>;

/// Tells a row from another that got its id, as after a failover that lost commits. The database
/// makes it from the id, the message id and the time of writing. It displays as an SQL literal.
#[derive(Debug, Clone, PartialEq, Hash)]
pub(crate) enum Fingerprint {
    Number(i64),
    /// SQLite has no hash function.
    Text(Arc<str>),
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => write!(f, "'{text}'"),
        }
    }
}

impl AsRef<Fingerprint> for Fingerprint {
    fn as_ref(&self) -> &Fingerprint {
        self
    }
}

/// Where a row waits to be published.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Queue {
    Unlimited,
    /// Behind the limit with this index.
    Limited(usize),
}

impl Queue {
    pub(super) fn index(self) -> usize {
        match self {
            Self::Unlimited => 0,
            Self::Limited(index) => index + 1,
        }
    }
}

/// A row before its body is read.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Listed {
    pub id: Id,
    pub bytes: usize,
}

#[derive(Debug, Clone)]
pub(crate) struct Loaded {
    pub id: Id,
    pub fingerprint: Fingerprint,
    pub bytes: usize,
    pub attempts: u32,
    pub key: Option<Key>,
    /// Its exchange and routing key, which is what backs off after a nack.
    pub route: DestinationId,
    /// The same, or the whole exchange if a limit covers that.
    pub destination: DestinationId,
    pub queue: Queue,
    pub content: Content,
    /// Large headers wait as the JSON that they were read from, as they take many times that once parsed.
    pub packed_headers: Option<Box<str>>,
}

/// The columns that set a row aside.
#[derive(Debug, Clone, PartialEq, Hash)]
pub(crate) struct Mark {
    pub fingerprint: Fingerprint,
    pub state: State,
    pub key: Option<Key>,
    /// The key of a row that is behind, the destination of a deferred one, and otherwise zero.
    pub waits_for: i64,
    pub attempts: u32,
    pub retry_in: Option<Duration>,
    pub reason: Option<String>,
    /// Whether it leaves memory before its turn in its key came, so that this term has not sent it.
    pub never_published: bool,
}

impl AsRef<Fingerprint> for Mark {
    fn as_ref(&self) -> &Fingerprint {
        &self.fingerprint
    }
}

/// What a row that is set aside means for its key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Standing {
    /// It is retrying, deferred or parked.
    Blocking,
    /// It may be read once no earlier row blocks it.
    Behind,
    /// It is a timer that is behind, and that an application may still cancel. The relay must claim
    /// it before reading it.
    Cancellable,
}

/// Where a row that is in memory stands. Only one that may still be published keeps its body.
#[derive(Debug, Clone)]
pub(super) enum Phase {
    /// It waits for its turn, or for its verdict.
    Moving(Box<Content>),
    /// It is confirmed, and waits to be deleted.
    Sent,
    /// Its mark is on the way to the table.
    Leaving,
}

#[derive(Debug, Clone)]
pub(super) struct Row {
    pub fingerprint: Fingerprint,
    pub phase: Phase,
    pub packed_headers: Option<Box<str>>,
    pub weight: usize,
    pub attempts: u32,
    pub key: Option<Key>,
    pub route: DestinationId,
    /// The one whose room it takes.
    pub destination: DestinationId,
    pub queue: Queue,
    /// Whether the table has it, or will have it, in a state other than pending.
    pub marked: bool,
}

impl Row {
    pub fn mark(&self, state: State) -> Mark {
        let waits_for = match state {
            State::Behind => self.key.unwrap_or_default(),
            State::Deferred => self.destination,
            _ => 0,
        };
        Mark {
            fingerprint: self.fingerprint.clone(),
            state,
            key: self.key,
            waits_for,
            attempts: self.attempts,
            retry_in: None,
            reason: None,
            never_published: false,
        }
    }

    pub fn is_leaving(&self) -> bool {
        matches!(self.phase, Phase::Leaving)
    }
}

/// The message with its packed headers, if it has such.
pub(crate) fn unpacked(content: Content, packed_headers: Option<&str>) -> Content {
    let mut message = content?;
    if let Some(json) = packed_headers {
        message.headers =
            parse_json(json).map_err(|error| InvalidMessage::new("headers", error))?;
    }
    Ok(message)
}
