//! Partitions, held keys and tenants, as the command and the console show them.

use surehop_consumer::*;
use surehop_testkit::*;

use crate::console::Console;
use crate::doctor::problems;
use crate::{json, refusal, surehop};

/// A message fails for good while a file of its id exists.
const SCRIPT: &str = r#"if [ -e "$0/$SUREHOP_MESSAGE_ID" ]; then echo '<b>no account' >&2; exit 65; fi
    echo "ran $SUREHOP_MESSAGE_ID""#;

fn entry(queue: &str, id: &str) -> Message {
    Message::bytes("an entry").id(id).to_queue(queue).ordering_key(&id[..1])
}

#[tokio::test]
async fn an_operator_sees_held_keys_and_replays_or_discards_their_heads() {
    let (sandbox, db) = (Sandbox::new().await, TestDatabase::empty(Engine::Postgres).await);
    let queue =
        sandbox.queue_with("ledger", |name| Queue::new(name).single_active_consumer()).await;
    let command = |words: &str| surehop(&sandbox, &format!("--database-url {} {words}", db.url));
    let consume = format!("consume {queue} --hold-key -- sh -c");
    assert!(refusal(&mut command(&consume)).await.contains("outbox-relay migrate"));
    migrate(&db.database, &Table::default()).await.unwrap();
    let broken = tempfile::tempdir().unwrap();
    for id in ["a1", "b1", "c1", "d1"] {
        std::fs::write(broken.path().join(id), "").unwrap();
    }
    sandbox
        .send(["a1", "a2", "b1", "b2", "c1", "c2", "d1", "d2", "e1"].map(|id| entry(&queue, id)))
        .await;
    let consumer = Process::spawn(command(&consume).arg(SCRIPT).arg(broken.path()));
    consumer.until_output("ran e1").await;
    eventually("all are held", async || {
        db.integers("SELECT COUNT(*) FROM surehop_inbox_held").await == [8]
    })
    .await;
    let row = async |key: &str| {
        json(&mut command(&format!("held list --key {key}"))).await[0]["id"].to_string()
    };

    assert!(problems(&json(&mut command("doctor")).await).contains(&"held keys"));
    let listed = Process::succeed(&mut command(&format!("held list --queue {queue}"))).await;
    assert!(listed.contains("<b>no account") && listed.contains("4 held keys"), "{listed}");
    assert!(
        Process::succeed(&mut command(&format!("held show {}", row("a").await)))
            .await
            .contains("an entry")
    );
    assert!(refusal(&mut command("held replay --key e")).await.contains("not parked"));
    std::fs::remove_file(broken.path().join("a1")).unwrap();
    Process::succeed(&mut command("held replay --key a")).await;
    consumer.until_output("ran a1\nran a2").await;
    let discard = format!("held discard {}", row("b").await);
    assert!(refusal(&mut command(&discard)).await.contains("--yes"));
    Process::succeed(command(&discard).arg("--yes")).await;
    consumer.until_output("ran b2").await;

    let console = Console::start(&sandbox, &["--database-url", &db.url]).await;
    for path in ["/held".to_owned(), format!("/held/{}", row("c").await)] {
        let page = console.get(&path).send().await.unwrap().text().await.unwrap();
        assert!(
            page.contains("no account") && page.contains("Replay") && !page.contains("<b>"),
            "{page}"
        );
    }
    let act = async |order: String| {
        let request = console.post(&format!("/act?{order}")).header("origin", &console.url);
        request.send().await.unwrap().status().as_u16()
    };
    assert_eq!(act(format!("action=Drop&held={}", row("c").await)).await, 400);
    std::fs::remove_file(broken.path().join("c1")).unwrap();
    assert_eq!(act(format!("action=Replay&held={}", row("c").await)).await, 303);
    consumer.until_output("ran c1\nran c2").await;
    assert_eq!(act(format!("action=Discard&held={}", row("d").await)).await, 303);
    consumer.until_output("ran d2").await;
    assert!(!consumer.output().contains("ran b1") && !consumer.output().contains("ran d1"));
    assert!(!problems(&json(&mut command("doctor")).await).contains(&"held keys"));

    eventually("none is held", async || {
        db.integers("SELECT COUNT(*) FROM surehop_inbox_held").await == [0]
    })
    .await;
    let skipping = format!("consume {queue} --skip-dead-letters -- echo skips");
    let forget = format!("held forget {queue} --yes");
    assert!(refusal(&mut command(&skipping)).await.contains("held forget"));
    assert!(refusal(&mut command(&forget)).await.contains(&queue));
    drop(consumer);
    eventually("it is forgotten", async || Process::run(&mut command(&forget)).await.0 == Some(0))
        .await;
    sandbox.send([entry(&queue, "e2")]).await;
    Process::spawn(&mut command(&skipping)).until_output("skips").await;
}

#[tokio::test]
async fn a_partitioned_queue_is_one_queue_to_an_operator() {
    let sandbox = Sandbox::new().await;
    let (old, _new) = (sandbox.partitioned("ledger", 2), sandbox.partitioned("ledger", 3));
    let queue = old.name();
    let topology = crate::file(format!("[[queue]]\nname = '{queue}'\npartitions = 2"));
    Process::succeed(surehop(&sandbox, "topology apply").arg(topology.path())).await;
    let passed_on = |id: &str| entry(&old.partition_for(Some(&id[..1])), id);
    sandbox.send([passed_on("a1"), passed_on("b1"), entry(queue, "a2")]).await;
    sandbox.until_depth(queue, 1).await;
    let stats =
        async || json(&mut surehop(&sandbox, &format!("queue stats {queue}"))).await[0].clone();
    eventually("all count", async || stats().await["messages"] == 3).await;
    let peeked =
        Process::succeed(&mut surehop(&sandbox, &format!("queue peek {queue} --yes"))).await;
    assert!(["a1", "b1", "a2"].iter().all(|id| peeked.contains(id)), "{peeked}");
    assert!(
        refusal(&mut surehop(&sandbox, &format!("queue purge {queue}"))).await.contains("now 3")
    );

    let consume = format!("consume {queue} --partitions 3 --skip-dead-letters -- sh -c");
    assert!(refusal(surehop(&sandbox, &consume).arg("true")).await.contains("queue repartition"));
    let changed = json(&mut surehop(&sandbox, &format!("queue repartition {queue} 3"))).await;
    assert_eq!(changed["done"], 2);
    let consumer = Process::spawn(surehop(&sandbox, &consume).arg(SCRIPT).arg("/nowhere"));
    consumer.until_output("ran a2").await;
    assert!(consumer.output().find("ran a1").unwrap() < consumer.output().find("ran a2").unwrap());
    eventually("each has its consumer", async || {
        let partitions = stats().await["partitions"].as_array().unwrap().clone();
        partitions.len() == 3 && partitions.iter().all(|partition| partition["consumers"] == 1)
    })
    .await;
    let findings =
        Process::succeed(&mut surehop(&sandbox, &format!("doctor --queue {queue}"))).await;
    assert!(findings.contains(&format!("{queue} has 3 (1: 0 waiting")), "{findings}");
    let console = Console::start(&sandbox, &["--queue", queue]).await;
    let page = async || console.get("/live").send().await.unwrap().text().await.unwrap();
    eventually("the console shows them", async || page().await.contains("partition 3")).await;
}

#[tokio::test]
async fn a_limit_for_each_tenant_lets_a_quiet_one_past() {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue("work").await;
    let from = |id: &str| entry(&queue, id).header("tenant", &id[..1]);
    sandbox.send(["a1", "a2", "a3", "g1", "g2", "q1"].map(from)).await;
    let words =
        format!("consume {queue} --limit 1/1h --limit-by tenant --limit-for g=5/1h -- sh -c");
    let consumer = Process::spawn(surehop(&sandbox, &words).arg(SCRIPT).arg("/nowhere"));
    consumer.until_output("ran q1").await;
    assert_eq!(consumer.output(), "ran a1\nran g1\nran g2\nran q1\n");
    let words = format!("consume {queue} --limit-by tenant -- true");
    assert!(refusal(&mut surehop(&sandbox, &words)).await.contains("needs --limit"));
}
