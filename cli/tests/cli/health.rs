//! `doctor` at size, its probe, and what it finds left over.

use surehop_consumer::*;
use surehop_outbox_relay::Relay;
use surehop_testkit::*;

use crate::console::Console;
use crate::doctor::problems;
use crate::policies::managed;
use crate::{json, surehop};

#[tokio::test(flavor = "multi_thread")]
async fn doctor_passes_more_queues_than_it_has_channels_and_logs_no_error_for_each() {
    let broker = ManagedBroker::start(&["channel_max = 16"]).await;
    let names: Vec<_> = (0..40).map(|n| format!("work-{n:02}")).collect();
    let describe = |name: &String| match name < &names[20] {
        true => Queue::new(name),
        false => Queue::new(name).max_length(99).delivery_limit(7),
    };
    broker.sandbox.declare(names.iter().map(describe).fold(Topology::new(), Topology::queue)).await;
    Process::succeed(&mut surehop(&broker.sandbox, &format!("doctor --queue {}", names.join(","))))
        .await;
    Process::succeed(&mut managed(&broker, "doctor")).await;
    let errors = broker.server.log().matches("caused a channel exception").count();
    assert!(errors < 15, "{errors}");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_probe_takes_the_whole_way_and_leaves_nothing_behind() {
    let (broker, db) =
        (ManagedBroker::start(&[]).await, TestDatabase::migrated(Engine::Postgres).await);
    let sandbox = &broker.sandbox;
    let objects = async || {
        let lists = [
            broker.server.rabbitmqctl(&["list_queues", "name"]).await,
            broker.server.rabbitmqctl(&["list_exchanges", "name"]).await,
        ];
        std::collections::BTreeSet::from_iter(lists.concat().lines().map(str::to_owned))
    };
    let probe = async || {
        let before = objects().await;
        let findings =
            json(&mut surehop(sandbox, &format!("doctor --probe --database-url {}", db.url))).await;
        let rows = db
            .integers("SELECT id FROM surehop_outbox UNION SELECT id FROM surehop_outbox_sent")
            .await;
        assert_eq!((objects().await, rows), (before, vec![]));
        findings
    };
    assert_eq!(problems(&probe().await), ["relay", "probe: outbox"]);

    let relay = Relay::new(&db.database, &sandbox.broker).history(PATIENCE);
    let (handle, relay) = (relay.handle(), tokio::spawn(relay.run(std::future::pending())));
    eventually("the relay is active", async || handle.status().active).await;
    sandbox
        .send([Message::bytes("x").to_queue(sandbox.queue("work").await).delay(seconds(1))])
        .await;
    let findings = probe().await;
    assert!(
        problems(&findings).is_empty() && findings.to_string().matches("a canary was").count() == 2,
        "{findings}"
    );

    broker.set_policy(r"\.level\.", r#"{"dead-letter-routing-key": "x", "message-ttl": 0}"#).await;
    // On a busy machine, a canary whose delay was cut short can still take that long.
    eventually("the probe sees it", async || problems(&probe().await) == ["probe: ladder"]).await;
    relay.abort();
}

#[tokio::test(flavor = "multi_thread")]
async fn wait_queues_whose_destination_is_gone_are_listed_and_the_empty_ones_removed() {
    let broker = ManagedBroker::vhost().await;
    let sandbox = &broker.sandbox;
    let mut queues = Vec::new();
    for label in ["kept", "gone", "held"] {
        let queue = sandbox.queue(label).await;
        sandbox.send([Message::bytes("x").to_queue(&queue).delay(millis(10))]).await;
        sandbox.until_depth(&queue, 1).await;
        queues.push(queue);
    }
    let exit = |queue: &String| format!("{}.exit.queue.{queue}", sandbox.prefix);
    sandbox.delete_queue(&queues[1]).await;
    sandbox.delete_queue(&queues[2]).await;
    let findings = json(&mut managed(&broker, "doctor")).await.to_string();
    assert!(
        findings.contains(&exit(&queues[1])) && findings.contains("surehop queue prune"),
        "{findings}"
    );

    // The broker has yet to count this one.
    sandbox.send([Message::bytes("held").to_queue(exit(&queues[2]))]).await;
    eventually("the empty one is removed", async || {
        let pruned = json(&mut managed(&broker, "queue prune --yes")).await;
        assert!(
            pruned["queues"].as_array().unwrap().iter().all(|name| *name == exit(&queues[1])),
            "{pruned}"
        );
        pruned["queues"][0].is_string()
    })
    .await;
    sandbox.declare(Topology::new().queue(Queue::new(&queues[2]))).await;
    sandbox.send([Message::bytes("later").to_queue(&queues[2]).delay(millis(10))]).await;
    let mut arrived = sandbox.tap(&queues[2]).await.texts(2).await;
    arrived.sort();
    assert_eq!(arrived, ["held", "later"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn doctor_and_the_overview_name_an_alarm_and_the_relay_that_it_stops() {
    let (broker, db) =
        (ManagedBroker::start(&[]).await, TestDatabase::migrated(Engine::Postgres).await);
    let sandbox = &broker.sandbox;
    let queue = sandbox.queue("work").await;
    let relay = tokio::spawn(Relay::new(&db.database, &sandbox.broker).run(std::future::pending()));
    let console = Console::start(sandbox, &["--database-url", &db.url]).await;
    console.until_page("/", "relay active").await;

    broker.server.memory_alarm(true).await;
    db.enqueue([Message::bytes("x").to_queue(&queue)]).await;
    for text in ["Nothing moves: the broker has a memory or disk alarm", "relay stuck"] {
        console.until_page("/", text).await;
    }
    let findings = json(&mut surehop(sandbox, &format!("doctor --database-url {}", db.url))).await;
    assert_eq!(problems(&findings), ["alarms", "relay"]);
    assert_eq!(problems(&json(&mut managed(&broker, "doctor")).await), ["alarms"]);

    broker.server.memory_alarm(false).await;
    console.until_page("/", "relay active").await;
    let log = broker.server.log();
    assert!(!log.contains("handshake") && !log.contains("connection_closed_abruptly"), "{log}");
    relay.abort();
}

#[tokio::test(flavor = "multi_thread")]
async fn the_management_api_alone_gives_the_consumers_and_is_asked_through_no_proxy() {
    let broker = ManagedBroker::vhost().await;
    let (queue, proxy) =
        (broker.sandbox.queue("work").await, Proxy::to(&broker.management_url()).await);
    let _tap = broker.sandbox.tap(&queue).await;
    let mut stats =
        surehop(&broker.sandbox, &format!("queue stats {queue} --vhost {}", broker.vhost));
    stats.env_remove("AMQP_URL").env("SUREHOP_MANAGEMENT_URL", broker.management_url());
    stats.env("HTTP_PROXY", &proxy.url).env_remove("NO_PROXY").env_remove("no_proxy").arg("--json");
    let has_one = async || Process::succeed(&mut stats).await.contains(r#""consumers":1"#);
    eventually("it has its consumer", has_one).await;
    assert_eq!(proxy.sent(), b"");
}
