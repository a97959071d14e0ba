//! What a test is told when something is wrong.

use std::panic::{AssertUnwindSafe, catch_unwind};

use surehop_consumer::*;
use surehop_testing::Harness;

use crate::MINUTE;
use crate::time::{consumer, job, send, succeed};

fn failure_of(assertion: impl FnOnce()) -> String {
    *catch_unwind(AssertUnwindSafe(assertion)).unwrap_err().downcast().unwrap()
}

#[tokio::test]
async fn a_failed_assertion_prints_the_history() {
    let harness = Harness::new();
    let topology = Topology::new().exchange(Exchange::topic("shop")).queue("work".into());
    harness.broker().declare(&topology.bind("shop", "order.*", "work")).await.unwrap();
    let fatal = async |_: Delivery<u32>| Err(Failure::fatal("no such\norder"));
    harness.consume(consumer(&harness), fatal).await;
    let typo = job(3).to("shop", "ordr.paid").mandatory(false);
    let later = job(2).to("shop", "order.late").delay(90 * MINUTE);
    send(&harness, [job(1).to("shop", "order.paid"), later, typo]).await;
    harness.advance(MINUTE).await;

    let text = failure_of(|| drop(harness.handled().exchange("shop").id(1).assert_one()));
    let lines: Vec<_> = text.lines().map(str::trim).collect();
    assert_eq!(
        lines[0],
        r#"expected 1 and found 0: handled, to the exchange "shop", with the id "1""#
    );
    for (time, rest) in [
        ("0:00:00", "published      shop/order.paid  1  id 1, in work"),
        ("0:00:00", "refused        shop/ordr.paid  3  id 3: no queue is bound for it"),
        ("0:00:00", "failed         shop/order.paid  1  id 1, in work: no such order"),
        ("0:00:00", "dead-lettered  shop/order.paid  1  id 1, in work: no such order"),
        ("0:01:00", "scheduled      shop/order.late  2  id 2, due 2"),
    ] {
        assert!(lines.iter().any(|line| line.starts_with(time) && line.contains(rest)), "{text}");
    }
    assert_eq!(lines.len(), 2 + 5, "{text}");
    harness.published().queue("work").assert_one();
}

#[tokio::test]
async fn the_history_shows_a_malformed_row_and_a_handler_that_hangs() {
    let harness = Harness::new();
    let pool = harness.sqlite().await;
    harness
        .consume(consumer(&harness), async |_: Delivery<u32>| std::future::pending().await)
        .await;
    let insert = "INSERT INTO surehop_outbox (exchange, routing_key, body, headers) \
                  VALUES ('', 'work', '1', '{oops'), ('', 'work', '2', NULL)";
    sqlx::query(insert).execute(&pool).await.unwrap();
    harness.settle().await;
    harness.parked().queue("work").body(&1).reason("headers").assert_one();
    assert!(harness.history().to_string().ends_with("Handlers that have not returned: 1"));
}

#[tokio::test]
#[should_panic = "does the test keep a transaction open?"]
async fn an_open_transaction_blocks_no_reader_and_is_named_when_it_blocks_the_relay() {
    let harness = Harness::new();
    let pool = harness.sqlite().await;
    Outbox::new().enqueue(&mut pool.acquire().await.unwrap(), job(1).delay(MINUTE)).await.unwrap();
    let mut open = pool.begin().await.unwrap();
    Outbox::new().enqueue(&mut open, job(2)).await.unwrap();
    sqlx::query("SELECT id FROM surehop_outbox").fetch_one(&pool).await.unwrap();
    harness.advance(MINUTE).await;
}

#[tokio::test]
async fn a_producer_that_outlives_its_harness_is_told_so() {
    let producer = Producer::new(Harness::new().broker());
    let error = producer.publish(job(1)).await.unwrap_err().to_string();
    assert!(error.contains("closed by this program"), "{error}");
}

#[tokio::test]
async fn a_long_history_is_cut_in_the_middle() {
    let harness = Harness::new();
    harness.consume(consumer(&harness), succeed).await;
    send(&harness, (0..10_000).map(job)).await;
    harness.settle().await;
    let text = failure_of(|| harness.handled().assert_none());
    assert!(text.starts_with("expected 0 and found 10000") && text.contains("and 19800 more"));
    assert_eq!(text.lines().count(), 2 + 200 + 1);
}

#[tokio::test]
#[should_panic = "a task has failed: invalid consumer setting: concurrency must be at least 1"]
async fn a_consumer_that_cannot_start_fails_the_test() {
    let harness = Harness::new();
    harness.consume(consumer(&harness).concurrency(0), succeed).await;
}

#[tokio::test]
#[should_panic = "the broker in memory does not model the queue argument x-expires"]
async fn an_argument_that_is_not_modelled_fails_the_test_although_its_error_is_ignored() {
    let harness = Harness::new();
    let topology = Topology::new().queue(Queue::new("work").argument("x-expires", 1000));
    assert!(harness.broker().declare(&topology).await.is_err());
    harness.settle().await;
}

#[tokio::test]
async fn the_delay_plugin_and_routing_by_cc_are_refused() {
    let harness = Harness::new();
    harness.consume(consumer(&harness), succeed).await;
    let producer = Producer::builder(harness.broker()).delay_plugin().build();
    for message in [job(1).delay(MINUTE), job(2).header("CC", vec![HeaderValue::from("other")])] {
        let error = producer.publish(message).await.unwrap_err().to_string();
        assert!(error.contains("does not model"), "{error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[should_panic = "a runtime with one thread"]
async fn a_runtime_with_many_threads_is_refused() {
    Harness::new();
}
