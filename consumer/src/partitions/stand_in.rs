//! Holds the key of a message that the intake cannot pass on, because no copy of it can be published.
//!
//! The intake dead-letters that message. It cannot hold the key itself, as earlier messages may still
//! wait in the partition. So it sends a *stand-in* there, which is parked when its turn comes.

use futures_util::future::BoxFuture;
use surehop_core::Message;
use surehop_core::internal::header;

use crate::Failure;
use crate::dispatch::{RunEnd, Work};
use crate::engine::{Ended, Gate, Run};
use crate::received::Received;

/// With no address yet. `None` for a message with no key.
pub(super) fn for_message(received: &Received, reason: &str) -> Option<Message> {
    let Message { id, ordering_key, .. } = &received.message;
    let reason = format!(
        "discard this stand-in to let the key go on; its message {id:?} is in the dead-letter \
         queue: {reason}"
    );
    let stand_in = Message::bytes("").id(format!("stand-in-{:016x}", received.identity()));
    let stand_in = stand_in.header(header::ORDERING_KEY, ordering_key.as_deref()?);
    Some(stand_in.header(header::STANDS_IN, reason))
}

/// Keeps a stand-in from the handler, also when it is replayed.
pub(crate) struct ParksStandIns;

fn reason_of(work: &Work) -> Option<&str> {
    work.received.message.headers.text(header::STANDS_IN)
}

impl Gate for ParksStandIns {
    fn applies_to(&self, work: &Work) -> bool {
        reason_of(work).is_some()
    }

    fn pass<'a>(&'a self, run: Run<'a>) -> BoxFuture<'a, Ended> {
        let failure = Failure::fatal(reason_of(run.work).unwrap_or_default().to_owned());
        Box::pin(std::future::ready(RunEnd::Failed(failure).into()))
    }
}
