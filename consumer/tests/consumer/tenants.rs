use surehop_consumer::*;
use surehop_testkit::*;

use crate::fixture::*;

fn from(tenant: &str, queue: &str, count: u32) -> Vec<Message> {
    (0..count)
        .map(|number| message(queue, format!("{tenant}-{number}")).header("tenant", tenant))
        .collect()
}

fn done_by(record: &Record, tenant: &str) -> usize {
    record.done.iter().filter(|id| id.starts_with(tenant)).count()
}

/// Two instances if the limits are shared, and otherwise one.
async fn each_way(tenants: Tenants) -> [Vec<Tenants>; 2] {
    let shared = tenants.clone().shared(&redis().await, unique("tenants"));
    [vec![tenants], vec![shared; 2]]
}

#[tokio::test(flavor = "multi_thread")]
async fn a_noisy_tenant_keeps_to_its_rate_and_holds_nobody_up() {
    let tenants = Tenants::by_header("tenant")
        .rate("2/1h".parse().unwrap())
        .rate_for("gold", "5/1h".parse().unwrap());
    for instances in each_way(tenants).await {
        let (sandbox, runs) = (Sandbox::new().await, Runs::default());
        let queue = sandbox.queue("work").await;
        sandbox
            .send(
                [from("noisy", &queue, 40), from("gold", &queue, 9), from("quiet", &queue, 2)]
                    .concat(),
            )
            .await;
        let begin = |tenants| {
            start(consumer(&sandbox, &*queue).tenants(tenants).prefetch(4), runs.succeeding())
        };
        let _running = Vec::from_iter(instances.into_iter().map(begin));
        runs.until_done(9).await;
        eventually("the others wait in the ladder", async || sandbox.delayed().await == 42).await;
        assert_eq!(
            ["noisy", "gold", "quiet"].map(|tenant| done_by(&runs.now(), tenant)),
            [2, 5, 2]
        );
        assert_eq!(sandbox.depth(&dlq(&queue)).await, 0);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn messages_over_a_rate_come_back_and_use_no_retry() {
    for instances in each_way(Tenants::by_header("tenant").rate("10/200ms".parse().unwrap())).await
    {
        let (sandbox, runs) = (Sandbox::new().await, Runs::default());
        let queue = sandbox.queue("work").await;
        sandbox.send(from("noisy", &queue, 60)).await;
        let strict = || consumer(&sandbox, &*queue).retry(Retry::default().max_retries(0));
        let before = tokio::time::Instant::now();
        let _running = Vec::from_iter(
            instances
                .into_iter()
                .map(|tenants| start(strict().tenants(tenants), runs.succeeding())),
        );
        let started = runs.until_done(60).await.started;
        assert!(started.iter().all(|(run, _)| run.retry_count() == 0));
        assert!(started[59].1 - before >= seconds(1), "six windows are five windows apart");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tenant_at_its_cap_leaves_the_other_handlers_free() {
    let by_id = Tenants::by(|message: &Message| message.id.split('-').next().unwrap().to_owned());
    for instances in each_way(by_id.concurrency(2).concurrency_for("quiet", 1)).await {
        let (sandbox, runs) = (Sandbox::new().await, Runs::default());
        let (queue, gate) =
            (sandbox.queue("work").await, std::sync::Arc::new(tokio::sync::Semaphore::new(0)));
        sandbox.send([from("slow", &queue, 30), from("quiet", &queue, 3)].concat()).await;
        let begin = |tenants| {
            let gate = gate.clone();
            let handler = runs.of(move |delivery| {
                let gate = delivery.message().id.starts_with("slow").then(|| gate.clone());
                async move { if let Some(gate) = gate { pass(gate).await } else { Ok(()) } }
            });
            start(consumer(&sandbox, &*queue).tenants(tenants).concurrency(4).prefetch(12), handler)
        };
        let _running = Vec::from_iter(instances.into_iter().map(begin));
        runs.until_done(3).await;
        assert_eq!(
            runs.until_started(5).await.started.len(),
            5,
            "two slow ones, and the quiet ones"
        );
        gate.add_permits(30);
        assert!(runs.until_done(33).await.most_at_once <= 3);
    }
}

#[tokio::test]
async fn limits_that_cannot_hold_are_refused() {
    let sandbox = Sandbox::new().await;
    let (queue, tenants) = (sandbox.name("work"), Tenants::by_header("tenant"));
    for (consumer, named) in [
        (consumer(&sandbox, &*queue).skip_dead_letters().tenants(tenants.clone()), "ordered mode"),
        (
            consumer(&sandbox, &*queue).tenants(tenants.concurrency_for("a", 0)),
            "a tenant's concurrency",
        ),
    ] {
        let error = start(consumer, Runs::default().succeeding()).result().await.unwrap_err();
        assert!(error.to_string().contains(named), "{error}");
    }
}
