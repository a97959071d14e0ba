//! Parks a message with a name or a property that is not UTF-8. Its handler would get other text than was
//! sent, and two such ids could pass for one.

use futures_util::future::BoxFuture;
use surehop_core::Message;
use surehop_core::internal::amqp::SUBSTITUTE;

use crate::dispatch::{RunEnd, Work};
use crate::engine::{Ended, Gate, Run};
use crate::received::Received;
use crate::{Cause, Failure};

pub(crate) struct ParksUnreadable;

fn unreadable_part(message: &Message) -> Option<&'static str> {
    let own = [("message id", &*message.id), ("routing key", &*message.routing_key)];
    let header_names = message.headers.iter().map(|(name, _)| ("header name", name));
    let mut names = own.into_iter().chain(message.properties.short_strings()).chain(header_names);
    names.find(|(_, text)| text.as_bytes().contains(&SUBSTITUTE)).map(|(part, _)| part)
}

impl Gate for ParksUnreadable {
    fn applies_to(&self, work: &Work) -> bool {
        let Received { message, dead_letter, .. } = &*work.received;
        // A consumer of dead letters gets it, with the reason.
        let is_parked = dead_letter.as_ref().is_some_and(|letter| letter.cause == Cause::Fatal);
        !is_parked && unreadable_part(message).is_some()
    }

    fn pass<'a>(&'a self, run: Run<'a>) -> BoxFuture<'a, Ended> {
        let part = unreadable_part(&run.work.received.message).unwrap_or_default();
        let failure = Failure::fatal(format!(
            "its {part} is not UTF-8 text, and has U+001A here for each bad byte; mend the sender, \
             and this one by an export and an import"
        ));
        Box::pin(std::future::ready(RunEnd::Failed(failure).into()))
    }
}
