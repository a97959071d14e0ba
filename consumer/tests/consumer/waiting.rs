//! Postponements, and the last attempt.

use surehop_consumer::*;
use surehop_testkit::*;

use crate::fixture::*;

#[tokio::test]
async fn a_postponement_uses_no_retry_and_ends_at_its_age() {
    for is_ordered in [false, true] {
        let (sandbox, runs) = (Sandbox::new().await, Runs::default());
        let queue = sandbox.name("work");
        let strict = consumer(&sandbox, &*queue)
            .retry(Retry::default().max_retries(0))
            .max_postponement(seconds(3));
        let handler = runs.of(async |_| Err(Failure::postpone(millis(100), "HTTP 429")));
        let running = start(if is_ordered { strict.skip_dead_letters() } else { strict }, handler);
        running.until(ConsumerStatus::Consuming).await;
        sandbox.send([keyed(&queue, "a", 0)]).await;
        let letter = dead_letters(&sandbox, &queue, 1).await[0].dead_letter().unwrap().clone();
        assert!(
            letter.cause == Cause::PostponedTooLong && letter.reason.contains("HTTP 429"),
            "{letter:?}"
        );
        let counts = runs.now().retry_counts("a-0");
        assert!(counts.len() > 1 && counts.iter().all(|&count| count == 0), "{counts:?}");
    }
}

#[tokio::test]
async fn a_handler_knows_its_last_attempt() {
    let (sandbox, runs) = (Sandbox::new().await, Runs::default());
    let queue = sandbox.queue("work").await;
    sandbox.send([message(&queue, 1)]).await;
    let _running = start(
        consumer(&sandbox, &*queue).retry(Retry::fixed(millis(10)).max_retries(2)),
        runs.failing(),
    );
    dead_letters(&sandbox, &queue, 1).await;
    assert_eq!(
        Vec::from_iter(runs.now().started.iter().map(|(run, _)| run.is_last_attempt())),
        [false, false, true]
    );
}
