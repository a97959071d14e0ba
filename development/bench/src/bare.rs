//! The baselines: lapin used at its best, with nothing on top.

use futures_util::{StreamExt, stream};
use lapin::BasicProperties;
use lapin::options::{BasicAckOptions, BasicPublishOptions};
use surehop_testkit::Sandbox;
use tokio::time::Instant;

use crate::cpu::Cpu;
use crate::measure::{BODY, MESSAGES, filling, rate};

pub async fn publish_to(sandbox: &Sandbox, queue: &str, count: u32) -> f64 {
    publish_body(sandbox, queue, count, &BODY).await
}

/// Publishes persistent, mandatory messages with 1,000 confirms in flight, awaiting no write singly.
pub async fn publish_body(sandbox: &Sandbox, queue: &str, count: u32, body: &[u8]) -> f64 {
    let channel = sandbox.channel().await;
    channel.confirm_select(Default::default()).await.unwrap();
    let options = BasicPublishOptions { mandatory: true, immediate: false };
    let (start, cpu) = (Instant::now(), Cpu::now());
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
    cpu.report("bare lapin", count);
    rate(count, start)
}

pub async fn publish(sandbox: &Sandbox) -> f64 {
    filling(sandbox, MESSAGES, async |queue| publish_to(sandbox, queue, MESSAGES).await).await
}

/// Consumes at a prefetch of 250, with one ack for each 50 messages.
pub async fn consume(sandbox: &Sandbox, queue: &str, count: u32) -> f64 {
    let (channel, start, cpu) = (sandbox.channel().await, Instant::now(), Cpu::now());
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
    channel.close(200, "done".into()).await.unwrap();
    cpu.report("bare lapin consuming", count);
    rate(count, start)
}
