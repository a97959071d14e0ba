//! Gives an ordered subscription's messages back without counting a delivery, on RabbitMQ 4.3.
//!
//! Closing the channel would count one. A nack does not, but the broker would deliver the messages to the
//! same consumer again. A cancel before the nack would start a standby on later messages.
//!
//! So a *placeholder* subscribes with a higher priority, which stops all deliveries. It becomes the active
//! consumer once the nack has arrived, takes one message, and lets that time out, which counts nothing
//! either. If any step is late or lost, a delivery is counted, and the order still holds.

use std::time::Duration;

use futures_util::StreamExt;
use surehop_core::internal::amqp::{self, Channel, Deliveries};
use surehop_core::internal::millis;
use surehop_core::{Broker, Headers};
use tokio::time::timeout;

/// For so long the queue delivers to nobody, which is the time for the old channel to close.
const PLACE_IS_KEPT: Duration = Duration::from_millis(200);
/// For the placeholder to start, and as long again for it to end.
const PATIENCE: Duration = Duration::from_millis(700);

/// `channel` must have the active consumer of `queue`, with something unacked.
pub(crate) async fn close_uncounted(
    broker: &Broker,
    channel: &dyn Channel,
    queue: &str,
) -> Result<(), amqp::Error> {
    let Ok(Some((place, mut deliveries))) =
        timeout(PATIENCE, take_place(broker, channel, queue)).await
    else {
        return channel.close().await;
    };
    // The nack covers only what the broker has sent, so this lets the last deliveries go out first.
    channel.set_prefetch(1).await?;
    channel.requeue(0, true).await?;
    channel.close().await?;
    let timed_out = async { while let Some(Ok(_)) = deliveries.stream.next().await {} };
    let _ = timeout(PATIENCE, timed_out).await;
    place.close().await
}

async fn take_place(
    broker: &Broker,
    active: &dyn Channel,
    queue: &str,
) -> Option<(Box<dyn Channel>, Deliveries)> {
    let channel = broker.links().consuming().channel().await?;
    let arguments =
        Headers::from_iter([("x-priority", 1), ("x-consumer-timeout", millis(PLACE_IS_KEPT))]);
    channel.set_prefetch(1).await.ok()?;
    // If that channel is lost, a standby is active by now. The placeholder would push it aside, and it
    // would later go on as if the returns were as it had left them.
    active.set_prefetch(1).await.ok()?;
    let deliveries = channel.consume(queue, "", &arguments).await.ok()?;
    // The broker confirms a consumer before the queue knows of it.
    channel.set_prefetch(1).await.ok()?;
    Some((channel, deliveries))
}
