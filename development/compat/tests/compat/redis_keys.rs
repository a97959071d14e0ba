use surehop_consumer::*;
use surehop_testkit::*;

use crate::handled;

#[tokio::test]
async fn a_done_mark_still_stops_a_duplicate() {
    let (sandbox, redis) = (Sandbox::new().await, redis().await);
    let queue = sandbox.queue("queue").await;
    let key = format!("surehop.dedupe:{}://{queue}:old", queue.len() + 2);
    redis.command::<()>(&redis::Cmd::set_ex(key, "done", 600)).await.unwrap();
    sandbox.send(["old", "new"].map(|id| Message::bytes("").id(id).to_queue(&queue))).await;
    let consumer =
        Consumer::new(&sandbox.broker, &queue).dedupe(Dedupe::new(&redis).retention(seconds(600)));
    assert_eq!(handled(consumer, 1).await[0].message().id, "new");
}

#[tokio::test]
async fn a_full_window_still_refuses() {
    let (name, redis) = (unique("limit"), redis().await);
    let key = format!("surehop.limit:{}:{name}:acme", name.len());
    let (now, _): (u64, u64) = redis.command(&redis::cmd("TIME")).await.unwrap();
    redis.command::<()>(&redis::Cmd::rpush(&key, format!("{now}000000 0 4"))).await.unwrap();
    let limiter = Limiter::shared(&redis, name, "5/10m".parse().unwrap()).for_key("acme");
    limiter.try_acquire().await.unwrap();
    assert!(matches!(limiter.try_acquire().await, Err(LimitError::Exceeded { .. })));
}
