//! The example's saga, in virtual time.

#[path = "../../../examples/src/bin/order-saga/saga.rs"]
mod saga;

use std::time::Duration;

use saga::{Event, What};
use surehop_consumer::*;
use surehop_testing::Harness;

const MINUTE: Duration = Duration::from_secs(60);

#[tokio::test]
async fn a_paid_order_ships_and_a_late_one_releases_its_stock() -> anyhow::Result<()> {
    let harness = Harness::new();
    let pool = harness.sqlite().await;
    let topology = (Topology::new().exchange(Exchange::topic("shop")))
        .queue(Queue::new("orders"))
        .queue(Queue::new("commands"))
        .bind("shop", "order", "orders")
        .bind("shop", "*.*", "commands");
    harness.broker().declare(&topology).await?;
    let handler = Inbox::new(&pool, "orders").saga(saga::saga(), saga::decide);
    harness.consume(Consumer::new(harness.broker(), "orders"), handler).await;
    let tell = async |order, what| {
        let message = Message::json(&Event { order, what }).unwrap().to("shop", "order");
        Producer::new(harness.broker()).publish(message).await.unwrap();
        harness.settle().await;
    };
    let sent = |command| harness.published().routing_key(command).bodies::<i64>();

    tell(1, What::Paid).await;
    tell(3, What::Paid).await;
    harness.advance(5 * MINUTE).await;
    for order in [1, 2] {
        tell(order, What::Placed { pay_within: 30 * MINUTE }).await;
        tell(order, What::Reserved).await;
    }
    harness.advance(29 * MINUTE).await;
    assert_eq!((sent("parcel.ship"), sent("stock.release")), (vec![1], vec![]));
    harness.scheduled().matching(|timer| timer.message.timer_key.is_some()).assert_one();

    harness.advance(MINUTE).await;
    tell(2, What::Paid).await;
    assert_eq!((sent("stock.release"), sent("payment.refund")), (vec![2], vec![2]));
    assert_eq!(Sagas::new(&pool).list(&SagaFilter::new(), 9).await?, []);

    harness.dead_lettered().assert_none();
    harness.advance(26 * MINUTE).await;
    harness.dead_lettered().reason("key \"3\" has not started within 3600s").assert_one();
    harness.advance(8 * 24 * 60 * MINUTE).await;
    assert_eq!(Sagas::new(&pool).find("order", "1").await?, None, "the retention has passed");
    Ok(())
}
