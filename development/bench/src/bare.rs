//! The baselines: lapin used at its best, with nothing on top.

use futures_util::{StreamExt, stream};
use lapin::BasicProperties;
use lapin::options::{BasicAckOptions, BasicPublishOptions};
use surehop_testkit::{Sandbox, millis};

use crate::measure::{BODY, MESSAGES, Speed, Stopwatch, filling};

pub async fn publish_to(sandbox: &Sandbox, queue: &str, count: u32) -> Speed {
    publish_body(sandbox, queue, count, &BODY).await
}

/// Publishes persistent, mandatory messages with 1,000 confirms in flight, awaiting no write singly.
pub async fn publish_body(sandbox: &Sandbox, queue: &str, count: u32, body: &[u8]) -> Speed {
    let channel = sandbox.channel().await;
    channel.confirm_select(Default::default()).await.unwrap();
    let options = BasicPublishOptions { mandatory: true, immediate: false };
    let watch = Stopwatch::start();
    let confirms = stream::iter(0..count).map(async |n| {
        let properties = BasicProperties::default()
            .with_delivery_mode(2)
            .with_message_id(format!("{n:036}").into());
        channel
            .basic_publish("".into(), queue.into(), options, body, properties)
            .await
            .unwrap()
            .await
            .unwrap()
    });
    confirms.buffered(1000).for_each(async |confirm| assert!(confirm.is_ack())).await;
    watch.stop(count)
}

pub async fn publish(sandbox: &Sandbox) -> Speed {
    filling(sandbox, MESSAGES, async |queue| publish_to(sandbox, queue, MESSAGES).await).await
}

/// Consumes at a prefetch of 250, with one ack for each 50 messages.
pub async fn consume(sandbox: &Sandbox, queue: &str, count: u32) -> Speed {
    let (channel, watch) = (sandbox.channel().await, Stopwatch::start());
    channel.basic_qos(250, Default::default()).await.unwrap();
    let mut deliveries = channel
        .basic_consume(queue.into(), "".into(), Default::default(), Default::default())
        .await
        .unwrap();
    for n in 1..=count {
        let delivery = deliveries.next().await.unwrap().unwrap();
        if n.is_multiple_of(50) {
            delivery.ack(BasicAckOptions { multiple: true }).await.unwrap();
        }
    }
    let speed = watch.stop(count);
    tokio::time::sleep(millis(200)).await; // Or the broker may drop the last acks.
    channel.close(200, "done".into()).await.unwrap();
    speed
}
