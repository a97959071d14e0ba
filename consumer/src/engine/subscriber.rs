//! Declares the queue and subscribes, at the start and after each loss.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use surehop_core::internal::{Listed, Role, broker_refusal, warn_of_policies};
use surehop_core::{Backoff, TopologyError};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::subscription::Subscription;
use super::{Context, Session};
use crate::control::Tuning;
use crate::{ConsumeError, Consumer};

const POLICY_TIMEOUT: Duration = Duration::from_secs(10);
const PREFETCH_PER_HANDLER: usize = 16;
/// The part of the ack timeout that one consumer's prefetch may take at the full rate. It leaves
/// room for some sixty consumers that share one limit.
const PREFETCH_LASTS: f64 = 1.0 / 60.0;

/// The prefetch that these settings call for. With `slow` handlers, each has one message in reserve.
pub(super) fn prefetch(consumer: &Consumer, tuning: &Tuning, slow: bool) -> u16 {
    let least = consumer.slots(tuning.concurrency).saturating_mul(2);
    let usual = least.max(tuning.concurrency.saturating_mul(PREFETCH_PER_HANDLER));
    let wanted =
        tuning.prefetch.map_or(usual, usize::from).min(if slow { least } else { usize::MAX });
    let within_rate = tuning.limiter.as_ref().map_or(usize::MAX, |limiter| {
        let windows = consumer.ack_timeout.div_duration_f64(limiter.rate().window());
        (f64::from(limiter.rate().count()) * windows * PREFETCH_LASTS) as usize
    });
    u16::try_from(wanted.min(within_rate).max(1)).unwrap_or(u16::MAX)
}

/// Waits through any outage. With `prefetch` at `None` it only declares, for a paused start.
///
/// A refusal ends the first try, where it points to a mistake. Later it is more likely a node that
/// is down, and is waited out.
pub(super) async fn subscribe(
    context: Arc<Context>,
    prefetch: Option<u16>,
    first: bool,
) -> Result<Option<Subscription>, ConsumeError> {
    let consumer = &context.consumer;
    let backoff = Backoff::exponential(Duration::from_millis(100)).cap(Duration::from_secs(5));
    let mut failures = 0;
    loop {
        if !first || failures > 0 {
            sleep(backoff.wait(failures)).await;
        }
        match try_subscribe(consumer, prefetch, first).await {
            Ok(subscription) => return Ok(subscription),
            Err(_) if consumer.broker.is_closed() => return Err(ConsumeError::Closed),
            Err(ConsumeError::Topology(error))
                if !first || matches!(error, TopologyError::Unavailable(_)) =>
            {
                warn!(%error, "cannot subscribe; trying again");
                failures = failures.saturating_add(1);
            }
            Err(error) => return Err(error),
        }
    }
}

async fn try_subscribe(
    consumer: &Consumer,
    prefetch: Option<u16>,
    first: bool,
) -> Result<Option<Subscription>, ConsumeError> {
    let Consumer { broker, queue, .. } = consumer;
    let differences =
        broker.declare_once(&broker.declared_bindings(queue.name()).queue(queue.clone())).await?;
    let difference = differences.iter().find(|difference| difference.name == queue.name());
    if let Some(difference) = difference.filter(|_| consumer.ordered) {
        return Err(ConsumeError::Invalid(format!(
            "ordered mode needs a queue with a single active consumer, and this one exists with other settings: {}; \
             a queue's settings are fixed, so use a new one, or empty and delete this one; set single_active_consumer \
             wherever it is declared; or, if it has that already, pass Queue::existing",
            difference.detail
        )));
    }
    if first && !queue.is_quorum() {
        warn!(
            "a classic queue does not count deliveries, so a message that kills the process comes back for ever"
        );
    }
    let can_reject = queue.broker_dead_letters() && difference.is_none();
    if first && (difference.is_some() || queue.is_existing()) {
        warn!(
            "unless this queue has a dead-letter exchange, the broker drops what expires or passes its delivery limit"
        );
    }
    if first {
        check_policies(consumer).await?;
    }
    let Some(prefetch) = prefetch else { return Ok(None) };

    let channel = broker.consuming().channel().await.ok_or(ConsumeError::Closed)?.amqp;
    let session = Session {
        can_reject,
        room_to_hold: usize::from(prefetch / 2).into(),
        ..Session::default()
    };
    match Subscription::start(consumer, channel, session, prefetch).await {
        Ok(subscription) => {
            info!(prefetch, "subscribed");
            Ok(Some(subscription))
        }
        Err(error) => Err(ConsumeError::Topology(match broker_refusal(&error) {
            Some((_, reason)) => TopologyError::Forbidden {
                object: format!("consuming {:?}", queue.name()),
                reason: reason.to_owned(),
            },
            None => TopologyError::Unavailable(error.to_string()),
        })),
    }
}

/// Warns of each policy that harms the consumer's queues, and refuses one that breaks its order.
async fn check_policies(consumer: &Consumer) -> Result<(), ConsumeError> {
    let (name, dead_letters) = (consumer.queue.name(), consumer.queue.dead_letter_queue());
    let role_of = |queue: &Listed| match &*queue.name {
        own if own == name => Some(if consumer.ordered { Role::Ordered } else { Role::Work }),
        other if other == dead_letters.name() => Some(Role::DeadLetters),
        other => consumer.ladder.owns(other).then_some(Role::Wait),
    };
    let checked = warn_of_policies(&consumer.broker, role_of).boxed();
    let harms = timeout(POLICY_TIMEOUT, checked).await.unwrap_or_else(|_| {
        warn!("the management API is too slow to check the policies by");
        Vec::new()
    });
    match harms.iter().find(|harm| harm.breaks_order()) {
        Some(harm) => Err(ConsumeError::Invalid(format!(
            "ordered mode cannot work on {name:?}: a policy {harm}; `surehop doctor` names it and gives the fix"
        ))),
        None => Ok(()),
    }
}
