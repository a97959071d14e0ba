//! Keeps an ordered queue's order through *returns*: messages that came back to the broker unacked.
//!
//! A quorum queue keeps its returns in a line of their own, serves that first, and never sorts it. So
//! whoever takes only the first few and gives them back has put them behind younger ones. But each
//! return also raises the message's count. That leaves one thing true, whoever took how many and however
//! they ended:
//!
//! > Of two returns, the one with the higher count is the older. At equal counts, the line is right.
//!
//! So every subscription begins by putting the returns in that order, and runs nothing before. If it
//! has them all, it sorts them. If they are more than its prefetch, it turns the line as a `ring`.
//! `uncounted` is the other end: how a subscription gives its messages back.

mod ring;
mod uncounted;

use std::time::Duration;

use futures_util::StreamExt;
use surehop_core::internal::amqp::{self, Channel, Deliveries, Incoming};
use surehop_core::internal::{Server, millis};
use surehop_core::{Headers, QueueSettings};
use tokio::time::{sleep, timeout};

#[cfg(feature = "admin")]
pub(crate) use ring::RETURNS_IN_ORDER;
pub(crate) use ring::times_returned;
pub(crate) use uncounted::close_uncounted;

use ring::{Ring, Step};

/// How long a requeued message, or the next in line, may take to come.
const TURN_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_CONSUMER_TIMEOUT: Duration = Duration::from_secs(49 * 86_400);
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(20);

/// A subscription's place in an ordered quorum queue.
#[derive(Debug, Clone)]
pub(crate) struct Line {
    pub queue: String,
    pub prefetch: u16,
    /// See [`can_turn`].
    pub can_turn: bool,
}

/// Why a subscription must end without having run anything.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unsorted {
    #[error("it takes a prefetch of {0} to put the messages that came back in order")]
    NeedsPrefetch(u16),
    #[error("the broker stopped delivering the messages that came back")]
    Stalled,
    #[error(transparent)]
    Broker(#[from] amqp::Error),
}

/// Whether a requeued message joins the returns. Without a delivery limit it goes to the queue's end.
pub(crate) async fn can_turn(settings: &QueueSettings, server: &Server) -> bool {
    match settings.delivery_limit() {
        Some(limit) => limit >= 0,
        None => server.version().await.is_some_and(|version| version.has_default_delivery_limit()),
    }
}

/// A consumer's arguments. At its timeout, RabbitMQ 4.3 would give a standby the overdue deliveries and
/// new ones, but not those between. So it is asked for a timeout that never comes.
pub(crate) fn without_timeout() -> Headers {
    Headers::from_iter([("x-consumer-timeout", millis(LONGEST_CONSUMER_TIMEOUT))])
}

impl Line {
    /// Gives what the subscription has unacked, oldest first. From then on its deliveries come in
    /// order. Those with a lower tag than all of these are requeued.
    pub async fn sort(
        &self,
        first: Incoming,
        channel: &dyn Channel,
        deliveries: &mut Deliveries,
    ) -> Result<Vec<Incoming>, Unsorted> {
        let mut ring = Ring::new(self.prefetch, self.can_turn);
        let mut arrived = first;
        loop {
            match ring.add(arrived) {
                Step::Wait => {}
                Step::Requeue { through } => channel.requeue(through, true).await?,
                Step::Done => return Ok(ring.into_sorted()),
                Step::NeedsPrefetch(messages) => return Err(Unsorted::NeedsPrefetch(messages)),
            }
            let next = async {
                tokio::select! {
                    biased;
                    next = deliveries.stream.next() => next.ok_or(Unsorted::Stalled)?.map(Some),
                    flushed = self.until_all_have_come(channel), if !ring.has_turned() => {
                        flushed.map(|()| None)
                    }
                }
                .map_err(Unsorted::Broker)
            };
            match timeout(TURN_TIMEOUT, next).await.map_err(|_| Unsorted::Stalled)?? {
                Some(next) => arrived = next,
                None => return Ok(ring.into_sorted()),
            }
        }
    }

    /// A queue fills a new consumer's prefetch in one step, but the deliveries take their time. They
    /// reach the channel before the queue's answer to a question, and the client before a second one.
    async fn until_all_have_come(&self, channel: &dyn Channel) -> Result<(), amqp::Error> {
        loop {
            sleep(ASK_AGAIN_AFTER).await;
            // A queue that does not answer in time is said to have no consumer.
            if channel.find_queue(&self.queue).await?.consumers > 0 {
                return channel.set_prefetch(self.prefetch).await;
            }
        }
    }
}
