//! What the dispatcher is told, and what it tells its caller to do.

use std::sync::Arc;
use std::time::Duration;

use super::history::History;
use crate::control::Tuning;
use crate::received::Received;
use crate::{ConsumeError, DeadLetter, Failure};

/// Numbers deliveries in the order of their arrival. Unlike the broker's tag, it does not start
/// again with each subscription.
pub(crate) type Id = u64;

/// Something that has happened.
#[derive(Debug)]
pub(crate) enum Event {
    /// The user changed a setting, or paused or resumed.
    Tuned(Tuning),
    /// The user asked for a stop.
    Stop,
    /// This many runs and copies now wait for Redis, or for room in a queue.
    Blocked(usize),

    /// Answers a `Subscribe` that had no prefetch.
    Declared,
    /// Answers `Subscribe`.
    Subscribed {
        /// Whether a rejected message is sure to reach the dead-letter queue.
        can_reject: bool,
        /// False if another consumer may be the queue's single active one.
        is_active: bool,
        /// The delivery limit at which the broker would drop a message, or let its key go on.
        harmful_limit: Option<u32>,
    },
    /// Answers `Subscribe`, if waiting would not help.
    CannotSubscribe(ConsumeError),
    /// Answers `SyncAcks`.
    AcksArrived,
    /// The broker has ended the subscription. `Lost` or `TimedOut` follows once the cause is known.
    Cancelled,
    /// The subscription has ended, and the broker delivers its unacked messages again.
    Lost {
        reason: String,
    },
    /// The same, because the broker waited too long for an ack.
    TimedOut {
        reason: String,
    },
    /// The subscription has delivered nothing, and the next one needs this prefetch to keep the order.
    NeedsPrefetch(u16),
    /// Answers `HandBack`.
    HandedBack,

    Delivered {
        tag: u64,
        received: Arc<Received>,
    },
    /// Answers `Run`. If a gate has claimed the message, as in Redis, `ClaimEnded` follows.
    RunEnded {
        id: Id,
        end: RunEnd,
        has_claim: bool,
    },
    /// The claim is marked as done, or freed.
    ClaimEnded(Id),
    /// Answers `Copy`.
    CopyEnded(Id, CopyEnd),
    /// Answers `Announce`.
    Announced(Id),
}

/// Something to do.
#[derive(Debug)]
pub(crate) enum Command {
    /// Declares the queue and, with a prefetch, subscribes to it.
    Subscribe {
        prefetch: Option<u16>,
        is_first: bool,
        /// On a connection of its own.
        apart: bool,
    },
    /// Gives up a `Subscribe`, which then gets no answer.
    StopSubscribing,
    SetPrefetch(u16),
    /// Sends the acks so far, and makes a round trip behind them.
    SyncAcks,
    /// Ends the waits of this subscription's runs and copies. Handlers that have begun go on.
    Drain,
    /// Cancels this subscription's handlers.
    StopHandlers,
    /// Sends the last acks and closes the channel, which requeues every other delivery, in order.
    HandBack {
        is_lost: bool,
    },

    /// Runs the handler.
    Run(Work),
    /// Publishes a copy, and waits for its confirm.
    Copy(Work, CopyTo),
    /// Tells the log, the metrics and the user's hook of a dead letter.
    Announce(Work, Box<DeadLetter>),
    /// Tells the log and the metrics that a message came this long before its delay's end.
    ReportEarly(Duration),
    /// Acks the delivery with this tag.
    Ack(u64),
    /// Has the broker dead-letter the delivery with this tag.
    Reject(u64),
}

/// The delivery that a command is about.
#[derive(Debug, Clone)]
pub(crate) struct Work {
    pub id: Id,
    pub received: Arc<Received>,
    pub history: History,
    /// How long it had been in this process when its turn last came.
    pub waited: Duration,
}

#[derive(Debug)]
pub(crate) enum RunEnd {
    Done,
    Failed(Failure),
    /// Redis or the inbox says that the message was handled before.
    Duplicate,
    /// Redis says that another copy is being handled now. That one may yet fail.
    #[cfg_attr(not(feature = "redis"), allow(dead_code))]
    Busy,
    /// Its key has messages in the database, which must go first.
    #[cfg_attr(
        not(any(feature = "postgres", feature = "mysql", feature = "sqlite")),
        allow(dead_code)
    )]
    KeyIsHeld,
    /// Its tenant has no room now. It waits so long in this process, or else as a postponed copy.
    OverLimit {
        wait: Duration,
        in_place: bool,
    },
    /// The subscription began to drain before the handler could start.
    NotRun,
    /// `StopHandlers` cancelled the handler after this long.
    Stopped {
        ran: Duration,
    },
}

#[derive(Debug, Clone)]
pub(crate) enum CopyTo {
    /// Back to the consumer's own queue, through the ladder.
    OwnQueue {
        after: Duration,
    },
    DeadLetters(Box<DeadLetter>),
    HeldKey(Hold),
}

/// A delivery on its way into the database.
#[derive(Debug, Clone)]
#[cfg_attr(not(any(feature = "postgres", feature = "mysql", feature = "sqlite")), allow(dead_code))]
pub(crate) struct Hold {
    pub until: Until,
    /// The deliveries that wait behind it in its key, and go with it.
    pub behind: Vec<Work>,
    /// Whether it nears the delivery limit, and so cannot wait for room.
    pub is_urgent: bool,
}

/// How long a held message waits.
#[derive(Debug, Clone)]
#[cfg_attr(not(any(feature = "postgres", feature = "mysql", feature = "sqlite")), allow(dead_code))]
pub(crate) enum Until {
    /// Until the earlier messages of its key are handled.
    ItsTurn,
    /// For a retry, after it failed with this reason.
    After(Duration, String),
    /// Until an operator replays or discards it.
    Mended(Box<DeadLetter>),
}

#[derive(Debug)]
pub(crate) enum CopyEnd {
    /// A queue has the copy.
    Confirmed,
    /// The subscription began to drain, or was lost, before a confirm came.
    GivenUp,
    /// Its key is no longer held, so it can run.
    #[cfg_attr(
        not(any(feature = "postgres", feature = "mysql", feature = "sqlite")),
        allow(dead_code)
    )]
    Unneeded,
    /// No try could ever work, for this reason.
    Impossible(String),
}
