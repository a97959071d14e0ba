use serde_json::Value;
use surehop_consumer::*;
use surehop_outbox_relay::{LogAdmin, Relay};
use surehop_testkit::*;

use crate::{dead_letter, json, refusal, surehop};

pub fn problems(findings: &Value) -> Vec<&str> {
    let problems =
        findings.as_array().unwrap().iter().filter(|finding| finding["level"] == "problem");
    problems
        .inspect(|finding| assert!(finding["fix"].is_string()))
        .map(|finding| finding["check"].as_str().unwrap())
        .collect()
}

on_every_database!(each_trouble_is_found_and_a_healthy_system_passes);

async fn each_trouble_is_found_and_a_healthy_system_passes(engine: Engine) {
    let (sandbox, db) = (Sandbox::new().await, TestDatabase::empty(engine).await);
    let queue = sandbox.queue("work").await;
    // This makes SQLite's file.
    db.begin().await.commit().await;
    let mut doctor =
        surehop(&sandbox, &format!("doctor --queue {queue} --database-url {}", db.url));
    let output = refusal(&mut doctor).await;
    assert!(
        output.contains("fix: run `outbox-relay migrate") && output.contains("RabbitMQ"),
        "{output}"
    );
    let doctor = async || {
        json(&mut surehop(&sandbox, &format!("doctor --queue {queue} --database-url {}", db.url)))
            .await
    };
    migrate(&db.database, &Table::default()).await.unwrap();
    assert_eq!(problems(&doctor().await), ["relay"]);
    db.execute("INSERT INTO surehop_outbox_schema VALUES (-99)").await;
    assert!(doctor().await.to_string().contains("is at version 99, which is compatible"));

    let relay = Relay::new(&db.database, &sandbox.broker).max_attempts(1);
    let (handle, relay) = (relay.handle(), tokio::spawn(relay.run(std::future::pending())));
    eventually("the relay is active", async || handle.status().active).await;
    assert_eq!(problems(&doctor().await), [""; 0]);

    db.enqueue([Message::bytes("x").to_queue("nowhere")]).await;
    db.until_count("state = 'parked'", 1).await;
    sandbox.send([dead_letter(&queue, 1, "no")]).await;
    assert_eq!(problems(&doctor().await), ["dead letters", "parked rows"]);
    sandbox.delete_queue(&format!("{queue}.dlq")).await;
    assert_eq!(problems(&doctor().await), ["dead-letter routes", "parked rows"]);
    relay.abort();
}

on_database_servers!(a_log_that_is_not_set_up_or_not_read_is_found);

async fn a_log_that_is_not_set_up_or_not_read_is_found(engine: Engine) {
    let (sandbox, db) = (Sandbox::new().await, TestDatabase::migrated(engine).await);
    let doctor = |flags| surehop(&sandbox, &format!("doctor --database-url {} {flags}", db.url));
    assert!(refusal(&mut doctor("--source log")).await.contains("migrate --source log"));
    LogAdmin::new(&db.database, Table::default()).set_up(&[]).await.unwrap();
    assert_eq!(problems(&json(&mut doctor("--source log")).await), ["relay"]);
    db.execute("UPDATE surehop_outbox_log SET read_up_to = '2001-01-01'").await;
    assert!(refusal(&mut doctor("--source poll")).await.contains("remove-log"));
}

#[tokio::test]
async fn a_server_that_is_down_is_a_finding_without_its_password() {
    let (sandbox, servers) = (Sandbox::new().await, Servers::take_turn().await);
    let down = format!("u:s3cret@127.0.0.1:{}", servers.prepare("redis").port);
    drop(servers);
    let words = format!(
        "doctor --amqp-url amqp://{down} --database-url postgres://{down}/db --redis-url redis://{down}"
    );
    let findings = json(&mut surehop(&sandbox, &words)).await;
    assert_eq!(problems(&findings), ["broker", "database", "redis"]);
    assert!(!findings.to_string().contains("s3cret"));
    let address = down.split_once('@').unwrap().1;
    for finding in findings.as_array().unwrap() {
        assert!(finding["found"].as_str().unwrap().contains(address), "{finding}");
    }
}

#[tokio::test]
async fn dead_letters_that_cannot_be_found_are_skipped_aloud() {
    let findings = json(&mut surehop(&Sandbox::new().await, "doctor")).await;
    let mut findings = findings.as_array().unwrap().iter();
    assert_eq!(
        findings.find(|found| found["check"] == "dead letters").unwrap()["level"],
        "skipped"
    );
}

#[tokio::test]
async fn the_management_api_finds_queues_and_held_delays_also_without_statistics() {
    let broker = ManagedBroker::start(&["management_agent.disable_metrics_collector = true"]).await;
    let (sandbox, port) = (&broker.sandbox, broker.server.spare_port());
    let (exchange, queue) = (sandbox.name("exchange"), sandbox.queue("bound").await);
    sandbox.declare(Topology::new().exchange(Exchange::direct(&exchange).alternate(""))).await;
    let durable = lapin::options::QueueDeclareOptions { durable: true, ..Default::default() };
    sandbox
        .channel()
        .await
        .queue_declare("by hand".into(), durable, Default::default())
        .await
        .unwrap();
    sandbox.send([Message::bytes("x").to(&exchange, "unbound").delay(millis(10))]).await;
    let run = |words: &str, password: &str| {
        surehop(
            sandbox,
            &format!("{words} --management-url http://guest:{password}@127.0.0.1:{port}"),
        )
    };

    eventually("both are found", async || {
        problems(&json(&mut run("doctor", "guest")).await) == ["dead-letter routes", "held delays"]
    })
    .await;
    let queues = json(&mut run("queue stats", "guest")).await;
    let names: Vec<_> =
        queues.as_array().unwrap().iter().map(|queue| queue["name"].as_str().unwrap()).collect();
    assert_eq!(names, ["by hand", &queue, &format!("{queue}.dlq"), &sandbox.ladder.parked_queue()]);
    let output = refusal(&mut run("queue stats", "s3cret")).await;
    assert!(output.contains("401") && !output.contains("s3cret"), "{output}");
}
