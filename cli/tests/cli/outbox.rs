use surehop_consumer::Message;
use surehop_outbox_relay::Relay;
use surehop_testkit::*;

use crate::{json, refusal, surehop};

on_every_database!(an_operator_finds_and_mends_parked_rows_and_cancels_timers);

async fn an_operator_finds_and_mends_parked_rows_and_cancels_timers(engine: Engine) {
    let (sandbox, db) = (Sandbox::new().await, TestDatabase::migrated(engine).await);
    let (exchange, queue) = sandbox.route("good").await;
    let run = |words: &str| {
        let mut command = surehop(&sandbox, words);
        command.env("DATABASE_URL", &db.url);
        command
    };
    let message =
        |id: &str, key: &str| Message::bytes(format!("\"{id}\"")).id(id).to(&exchange, key);
    let timers =
        (0..1500).map(|n| message(&format!("t{n}"), "good").delay(seconds(3600)).timer_key(n % 2));
    db.enqueue([
        message("a", "late").ordering_key(1),
        message("b", "good").ordering_key(1),
        message("c", "never"),
    ])
    .await;
    db.enqueue(timers).await;
    let relay = tokio::spawn(
        Relay::new(&db.database, &sandbox.broker).max_attempts(1).run(std::future::pending()),
    );
    db.until_count("state IN ('parked', 'held')", 3).await;

    let status = json(&mut run("outbox status")).await;
    assert_eq!(
        ["parked", "held", "scheduled"].map(|state| status[state].as_u64().unwrap()),
        [2, 1, 1500]
    );
    assert!(Process::succeed(&mut run("outbox status")).await.contains("active relay: "));
    let row = json(&mut run("outbox list --id c")).await["rows"][0]["id"].clone();
    let shown = Process::succeed(&mut run(&format!("outbox show {row}"))).await;
    assert!(shown.contains("unroutable") && shown.contains("\"c\""), "{shown}");
    assert!(
        refusal(&mut run(&format!("outbox cancel {row} --yes")))
            .await
            .contains("is parked, not scheduled")
    );
    let question = refusal(&mut run(&format!("outbox discard {row}"))).await;
    assert!(question.contains("1 parked row for good; add --yes"), "{question}");
    assert_eq!(json(&mut run(&format!("outbox discard {row} --yes"))).await["done"], 1);

    sandbox.declare(surehop_consumer::Topology::new().bind(&exchange, "late", &queue)).await;
    assert_eq!(json(&mut run("outbox retry --reason Unroutable")).await["done"], 1);
    assert_eq!(sandbox.tap(&queue).await.texts(2).await, ["\"a\"", "\"b\""]);
    assert!(Process::succeed(&mut run("outbox list")).await.contains("--state lists another"));
    assert_eq!(json(&mut run("outbox cancel --all --dry-run")).await["matched"], 1500);
    assert_eq!(json(&mut run("outbox cancel --timer-key 1 --yes")).await["done"], 750);
    db.until_count("1 = 1", 750).await;
    relay.abort();
}
