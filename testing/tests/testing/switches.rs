//! The switches expose a handler that relies on luck, and spare one that does not.

use surehop_consumer::*;
use surehop_testing::Harness;

use crate::MINUTE;
use crate::time::{consumer, job, send, succeed};

#[tokio::test]
async fn each_message_comes_twice_and_the_inbox_handles_it_once() {
    let harness = Harness::new();
    harness.deliver_twice();
    let inbox = Inbox::new(&harness.sqlite().await, "safe");
    let handler = inbox.handler(async |_, _: Delivery<u32>| Ok(()));
    harness.consume(Consumer::new(harness.broker(), "safe"), handler).await;
    harness.consume(consumer(&harness), succeed).await;
    send(&harness, [job(1), job(2).delay(MINUTE), job(3).to_queue("safe")]).await;

    harness.advance(MINUTE).await;
    assert_eq!(harness.handled().queue("work").bodies::<u32>(), [1, 1, 2, 2]);
    harness.handled().queue("safe").assert_one();
    harness.published().assert_count(3);
}

#[tokio::test]
async fn doubling_does_not_multiply_with_each_retry() {
    let harness = Harness::new();
    harness.deliver_twice();
    let failing = async |_: Delivery<u32>| Err("no".into());
    harness.consume(consumer(&harness).retry(Retry::fixed(MINUTE).max_retries(9)), failing).await;
    send(&harness, [job(1)]).await;
    harness.advance(10 * MINUTE).await;
    harness.failed().assert_count(2 * 10);
}

#[tokio::test]
async fn keys_overtake_each_other_and_each_keeps_its_order() {
    let harness = Harness::new();
    harness.reorder_across_keys();
    harness.consume(consumer(&harness).concurrency(1), succeed).await;
    let keyed = [(1, "a"), (2, "b"), (3, "a"), (4, "b")].map(|(n, key)| job(n).ordering_key(key));
    send(&harness, keyed.into_iter().chain([job(5), job(6)])).await;
    harness.settle().await;
    assert_eq!(harness.handled().bodies::<u32>(), [6, 5, 2, 4, 1, 3]);
}
