//! Pairs each publish on one channel with its confirm and its return.
//!
//! lapin hands a returned message to whichever confirm completes next: its own or an earlier one.
//! So confirms are read strictly in order, and each return is filed under its own identity before
//! a publish is judged.

use std::collections::{HashSet, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use lapin::options::BasicPublishOptions;
use lapin::{BasicProperties, Confirmation};
use surehop_core::Broker;
use surehop_core::internal::{header, wire};
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::{Job, Outcome};
use crate::PublishError;

/// A full queue nacks on any channel, so that must not cost a new one each time.
const LEAST_LIFETIME: Duration = Duration::from_secs(1);

pub(super) struct ConfirmChannel {
    amqp: Arc<lapin::Channel>,
    pub frame_max: usize,
    in_flight: VecDeque<Sent>,
    hasher: RandomState,
    ids_in_flight: HashSet<u64>,
    returned: HashSet<Identity>,
    published: i64,
    opened_at: Instant,
    was_nacked: bool,
}

/// Unique among the publishes in flight on a channel.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Identity {
    /// The hash of the message id, which needs no header on the wire.
    Id(u64),
    /// For a message whose id is in flight already.
    Number(i64),
}

struct Sent {
    job: Job,
    identity: Identity,
    at: Instant,
    confirm: BoxFuture<'static, lapin::Result<Confirmation>>,
}

impl ConfirmChannel {
    /// Waits through any outage. `None` means that the broker was closed.
    pub async fn open(broker: Broker) -> Option<Self> {
        loop {
            let channel = broker.publishing().channel().await?;
            if let Err(error) = channel.amqp.confirm_select(Default::default()).await {
                warn!(%error, "cannot turn confirms on; trying again");
                sleep(Duration::from_millis(100)).await;
                continue;
            }
            return Some(Self {
                amqp: Arc::new(channel.amqp),
                frame_max: channel.frame_max,
                in_flight: VecDeque::new(),
                hasher: RandomState::new(),
                ids_in_flight: HashSet::new(),
                returned: HashSet::new(),
                published: 0,
                opened_at: Instant::now(),
                was_nacked: false,
            });
        }
    }

    /// A channel is replaced after a nack. If it first used a quorum queue while that had no
    /// leader, RabbitMQ 3.10 nacks it for as long as the former leader's node stays down.
    pub fn is_usable(&self) -> bool {
        let is_spent = self.was_nacked && self.opened_at.elapsed() >= LEAST_LIFETIME;
        self.amqp.status().connected() && !is_spent
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    pub fn oldest_sent_at(&self) -> Option<Instant> {
        self.in_flight.front().map(|sent| sent.at)
    }

    pub fn jobs(&mut self) -> impl Iterator<Item = &mut Job> {
        self.in_flight.iter_mut().map(|sent| &mut sent.job)
    }

    pub fn into_jobs(self) -> impl Iterator<Item = Job> {
        self.in_flight.into_iter().map(|sent| sent.job)
    }

    pub fn send(&mut self, mut job: Job, now: Instant) {
        self.published += 1;
        let message = &mut job.message;
        message.headers.remove(header::PUBLISH_NUMBER);
        let id = self.hasher.hash_one(message.id.as_str());
        let number = (!self.ids_in_flight.insert(id)).then_some(self.published);

        let (amqp, body) = (self.amqp.clone(), message.body.clone());
        let (exchange, key) = (wire::short(&message.exchange), wire::short(&message.routing_key));
        let options = BasicPublishOptions { mandatory: message.mandatory, immediate: false };
        let properties = wire::properties(message, number);
        let mut confirm = async move {
            amqp.basic_publish(exchange, key, options, &body, properties).await?.await
        }
        .boxed();
        // The first poll queues the frames and fixes the order. Waiting for the write as well
        // would cost a round trip to lapin's thread for each message.
        if let Poll::Ready(result) = confirm.poll_unpin(&mut Context::from_waker(Waker::noop())) {
            confirm = std::future::ready(result).boxed();
        }
        job.sent_before = true;
        let identity = number.map_or(Identity::Id(id), Identity::Number);
        self.in_flight.push_back(Sent { job, identity, at: now, confirm });
    }

    /// The oldest publish with its verdict, or with the error that ended the channel.
    pub fn poll_verdict(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<(Job, lapin::Result<Outcome>)> {
        let Some(oldest) = self.in_flight.front_mut() else { return Poll::Pending };
        let confirmation = ready!(oldest.confirm.poll_unpin(context));
        let Some(Sent { job, identity, .. }) = self.in_flight.pop_front() else {
            return Poll::Pending;
        };
        if let Identity::Id(id) = identity {
            self.ids_in_flight.remove(&id);
        }
        let verdict = confirmation.map(|confirmation| self.judge(&job, identity, confirmation));
        Poll::Ready((job, verdict))
    }

    fn judge(&mut self, job: &Job, identity: Identity, confirmation: Confirmation) -> Outcome {
        let acked = confirmation.is_ack();
        if let Some(returned) = confirmation.take_message() {
            self.returned.insert(self.identify(&returned.properties));
        }
        if !self.returned.is_empty() && self.returned.remove(&identity) {
            Err(PublishError::Unroutable {
                exchange: job.message.exchange.clone(),
                routing_key: job.message.routing_key.clone(),
            })
        } else if acked {
            Ok(())
        } else {
            self.was_nacked = true;
            Err(PublishError::Refused)
        }
    }

    fn identify(&self, properties: &BasicProperties) -> Identity {
        let headers = properties.headers().as_ref();
        match headers
            .and_then(|headers| headers.inner().get(header::PUBLISH_NUMBER)?.as_long_long_int())
        {
            Some(number) => Identity::Number(number),
            None => {
                let id = properties.message_id().as_ref().map_or("", |id| id.as_str());
                Identity::Id(self.hasher.hash_one(id))
            }
        }
    }
}
