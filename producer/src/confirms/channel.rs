//! One channel with confirms on, and the jobs that await their verdicts on it.

use std::collections::VecDeque;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use surehop_core::Broker;
use surehop_core::internal::amqp::{self, Publisher, Verdict};
use surehop_core::internal::header;
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::job::{Job, Outcome};
use crate::PublishError;

/// A full queue nacks on any channel, so a nack must not cost a new channel each time.
const LEAST_LIFETIME: Duration = Duration::from_secs(1);

pub(super) struct ConfirmChannel {
    publisher: Box<dyn Publisher>,
    pub frame_max: usize,
    /// Oldest first, which is the order of the verdicts.
    in_flight: VecDeque<Sent>,
    opened_at: Instant,
    was_nacked: bool,
}

struct Sent {
    job: Job,
    at: Instant,
}

impl ConfirmChannel {
    /// Waits through any outage. `None` means that the broker was closed.
    pub async fn open(broker: Broker) -> Option<Self> {
        loop {
            match broker.links().publishing().channel().await?.into_publisher().await {
                Ok(publisher) => {
                    return Some(Self {
                        frame_max: publisher.frame_max(),
                        publisher,
                        in_flight: VecDeque::new(),
                        opened_at: Instant::now(),
                        was_nacked: false,
                    });
                }
                Err(error) => warn!(%error, "cannot turn confirms on; trying again"),
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// A channel is replaced after a nack. If it first used a quorum queue while that had no
    /// leader, RabbitMQ 3.10 nacks it for as long as the former leader's node stays down.
    pub fn is_usable(&self) -> bool {
        let is_spent = self.was_nacked && self.opened_at.elapsed() >= LEAST_LIFETIME;
        self.publisher.is_open() && !is_spent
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
        // A number from an earlier publish would make a return look like another message's.
        job.message.headers.remove(header::PUBLISH_NUMBER);
        self.publisher.publish(&job.message);
        job.sent_before = true;
        self.in_flight.push_back(Sent { job, at: now });
    }

    /// The oldest job with its outcome, or with the error that ended the channel.
    pub fn poll_verdict(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<(Job, Result<Outcome, amqp::Error>)> {
        let verdict = ready!(self.publisher.poll_verdict(context));
        let Some(Sent { job, .. }) = self.in_flight.pop_front() else { return Poll::Pending };
        self.was_nacked |= matches!(verdict, Ok(Verdict::Nacked));
        let outcome = verdict.map(|verdict| match verdict {
            Verdict::Confirmed => Ok(()),
            Verdict::Nacked => Err(PublishError::Refused),
            Verdict::Returned => Err(PublishError::Unroutable {
                exchange: job.message.exchange.clone(),
                routing_key: job.message.routing_key.clone(),
            }),
        });
        Poll::Ready((job, outcome))
    }
}
