//! How a pass takes the messages of an ordered queue, and gives them back.
//!
//! It has one consumer from its start to its end, as a cancel would start a standby on later messages.
//! So a real consumer that starts meanwhile waits, and the order holds however the pass ends.

use std::collections::VecDeque;

use futures_util::{FutureExt, StreamExt};
use surehop_core::internal::amqp::{Channel, Deliveries, Incoming};
use tokio::sync::Mutex;

use super::{AdminError, QueueAdmin};
use crate::returns::{Line, Unsorted, close_uncounted, times_returned, without_timeout};

/// The prefetch of a pass that acks what it takes. It works on one half while the other comes.
pub(super) const WINDOW: u16 = 512;
/// One that gives messages back must have them all unacked at once, and so may the next consumer.
pub(super) const MOST_KEPT: u16 = 10_000;

pub(super) struct InOrder {
    line: Line,
    is_quorum: bool,
    /// Later deliveries come in the order of their tags.
    pub last_sorted_tag: u64,
    /// The sorted returns go before any further delivery.
    ahead: Mutex<(VecDeque<Incoming>, Deliveries)>,
}

impl InOrder {
    pub async fn open(
        admin: &QueueAdmin,
        mut line: Line,
        is_quorum: bool,
    ) -> Result<(Self, Box<dyn Channel>), AdminError> {
        loop {
            let channel = admin.channel().await?;
            admin.ask(channel.set_prefetch(line.prefetch)).await?;
            let mut deliveries =
                admin.ask(channel.consume(&line.queue, "", &without_timeout())).await?;
            let sorted = match admin.next_delivery(&line.queue, &mut deliveries).await? {
                Some(first) if is_quorum && times_returned(&first) > 0 => {
                    line.sort(first, &*channel, &mut deliveries).boxed().await
                }
                first => Ok(Vec::from_iter(first)),
            };
            let (sorted, needed) = match sorted {
                Ok(sorted) => (sorted, None),
                Err(Unsorted::NeedsPrefetch(messages)) => (Vec::new(), Some(messages)),
                Err(error) => return Err(AdminError::Broker(error.to_string())),
            };
            let in_order = Self {
                line: line.clone(),
                is_quorum,
                last_sorted_tag: sorted.iter().map(|one| one.tag).max().unwrap_or(0),
                ahead: Mutex::new((sorted.into(), deliveries)),
            };
            let Some(needed) = needed else { return Ok((in_order, channel)) };
            in_order.close(admin, &*channel, true).await?;
            line.prefetch = needed;
        }
    }

    /// It may take fewer than `count`, so that two batches fit in the prefetch.
    pub async fn take(&self, admin: &QueueAdmin, count: u16) -> Result<Vec<Incoming>, AdminError> {
        let (sorted, deliveries) = &mut *self.ahead.lock().await;
        let mut batch = Vec::new();
        // If it has had no delivery, it may stand by, and a later one may be a return.
        while self.last_sorted_tag > 0 && batch.len() < count.min(WINDOW / 2).into() {
            let next = match sorted.pop_front() {
                None => admin.next_delivery(&self.line.queue, deliveries).await?,
                next => next,
            };
            let Some(next) = next else { break };
            batch.push(next);
        }
        Ok(batch)
    }

    /// Gives back what is unacked, also what the pass has not looked at.
    pub async fn close(
        &self,
        admin: &QueueAdmin,
        channel: &dyn Channel,
        has_kept_some: bool,
    ) -> Result<(), AdminError> {
        let (sorted, deliveries) = &mut *self.ahead.lock().await;
        admin.ask(channel.set_prefetch(self.line.prefetch)).await?;
        let has_unseen = matches!(deliveries.stream.next().now_or_never(), Some(Some(Ok(_))));
        let has_unacked = has_kept_some || has_unseen || !sorted.is_empty();
        let version = admin.broker.server().version().await;
        if has_unacked && self.is_quorum && version.is_some_and(|version| !version.counts_nacks()) {
            let closing = close_uncounted(&admin.broker, channel, &self.line.queue).boxed();
            return admin.call(closing).await?.map_err(AdminError::amqp);
        }
        admin.ask(channel.close()).await
    }
}
