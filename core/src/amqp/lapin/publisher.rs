//! Pairs each publish on one channel with its confirm and its return.
//!
//! lapin hands a returned message to whichever confirm completes next: its own or an earlier one.
//! So confirms are read strictly in order, and each return is filed under its own identity before
//! a publish is judged.

use std::collections::{HashSet, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use lapin::options::BasicPublishOptions;
use lapin::{BasicProperties, Confirmation};

use super::errors::sorted;
use super::wire;
use crate::Message;
use crate::amqp::{Error, Publisher, Verdict};
use crate::names::header;

pub(super) struct LapinPublisher {
    lapin: Arc<lapin::Channel>,
    frame_max: usize,
    in_flight: VecDeque<Sent>,
    hasher: RandomState,
    ids_in_flight: HashSet<u64>,
    returned: HashSet<Identity>,
    published: i64,
}

/// Unique among the publishes in flight on a channel.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Identity {
    /// The hash of the message id, which needs no header on the wire.
    Id(u64),
    /// For a message whose id is in flight already. One with an ordering key has it too, as an ordered
    /// consumer must be able to tell it from its duplicates.
    Number(i64),
}

struct Sent {
    identity: Identity,
    confirm: BoxFuture<'static, lapin::Result<Confirmation>>,
}

impl LapinPublisher {
    pub fn new(lapin: Arc<lapin::Channel>, frame_max: usize) -> Self {
        Self {
            lapin,
            frame_max,
            in_flight: VecDeque::new(),
            hasher: RandomState::new(),
            ids_in_flight: HashSet::new(),
            returned: HashSet::new(),
            // So that no other channel's publish has the same number.
            published: fastrand::i64(0..i64::MAX / 2),
        }
    }

    fn judge(&mut self, identity: Identity, confirmation: Confirmation) -> Verdict {
        let acked = confirmation.is_ack();
        if let Some(returned) = confirmation.take_message() {
            self.returned.insert(self.identify(&returned.properties));
        }
        if !self.returned.is_empty() && self.returned.remove(&identity) {
            Verdict::Returned
        } else if acked {
            Verdict::Confirmed
        } else {
            Verdict::Nacked
        }
    }

    fn identify(&self, properties: &BasicProperties) -> Identity {
        let headers = properties.headers().as_ref();
        let number = headers.and_then(|headers| headers.inner().get(header::PUBLISH_NUMBER));
        match number.and_then(|number| number.as_long_long_int()) {
            Some(number) => Identity::Number(number),
            None => {
                let id = properties.message_id().as_ref().map_or("", |id| id.as_str());
                Identity::Id(self.hasher.hash_one(id))
            }
        }
    }
}

impl Publisher for LapinPublisher {
    fn is_open(&self) -> bool {
        self.lapin.status().connected()
    }

    fn frame_max(&self) -> usize {
        self.frame_max
    }

    fn publish(&mut self, message: &Message) {
        self.published += 1;
        let id = self.hasher.hash_one(message.id.as_str());
        let needs_number = message.is_keyed() || !self.ids_in_flight.insert(id);
        let number = needs_number.then_some(self.published);

        let lapin = self.lapin.clone();
        let body = message.body.clone();
        let exchange = wire::short(&message.exchange);
        let key = wire::short(&message.routing_key);
        let options = BasicPublishOptions { mandatory: message.mandatory, immediate: false };
        let properties = wire::properties(message, number);
        let mut confirm = async move {
            lapin.basic_publish(exchange, key, options, &body, properties).await?.await
        }
        .boxed();
        // The first poll queues the frames and fixes the order. Waiting for the write as well
        // would cost a round trip to lapin's thread for each message.
        if let Poll::Ready(result) = confirm.poll_unpin(&mut Context::from_waker(Waker::noop())) {
            confirm = std::future::ready(result).boxed();
        }
        let identity = number.map_or(Identity::Id(id), Identity::Number);
        self.in_flight.push_back(Sent { identity, confirm });
    }

    fn poll_verdict(&mut self, context: &mut Context<'_>) -> Poll<Result<Verdict, Error>> {
        let Some(oldest) = self.in_flight.front_mut() else { return Poll::Pending };
        let (confirmation, identity) =
            (ready!(oldest.confirm.poll_unpin(context)), oldest.identity);
        self.in_flight.pop_front();
        if let Identity::Id(id) = identity {
            self.ids_in_flight.remove(&id);
        }
        Poll::Ready(match confirmation {
            Ok(confirmation) => Ok(self.judge(identity, confirmation)),
            Err(error) => Err(sorted(error)),
        })
    }
}
