//! A broker whose operator has set policies.

use serde_json::Value;
use surehop_consumer::*;
use surehop_testkit::*;
use tokio::process::Command;

use crate::doctor::problems;
use crate::{dead_letter, json, refusal, surehop};

pub fn managed(broker: &ManagedBroker, words: &str) -> Command {
    let mut command = surehop(&broker.sandbox, words);
    command.env("SUREHOP_MANAGEMENT_URL", broker.management_url());
    command
}

/// Waits for a finding of `doctor` that has all these parts.
async fn finding(broker: &ManagedBroker, parts: &[&str]) -> Value {
    let mut found = None;
    eventually(&format!("doctor finds {parts:?}"), async || {
        let findings = json(&mut managed(broker, "doctor")).await;
        let text = |one: &Value| {
            format!("{} {}", one["level"].as_str().unwrap(), one["found"].as_str().unwrap())
        };
        found = findings
            .as_array()
            .unwrap()
            .iter()
            .find(|one| parts.iter().all(|part| text(one).contains(part)))
            .cloned();
        found.is_some()
    })
    .await;
    found.unwrap()
}

async fn apply_fix(broker: &ManagedBroker, finding: &Value) {
    let words = shlex::split(finding["fix"].as_str().unwrap()).unwrap();
    broker.server.rabbitmqctl(&Vec::from_iter(words[1..].iter().map(String::as_str))).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn doctor_names_each_harmful_key_and_its_fix_works() {
    let broker = ManagedBroker::vhost().await;
    let (exchange, queue) = broker.sandbox.route("work").await;
    // It must not move on under the policy, which would leave it with no route.
    broker.sandbox.send([Message::bytes("x").to(&exchange, "work").delay(seconds(3600))]).await;
    let definition = r#"{"message-ttl": 5000, "expires": 600000, "delivery-limit": 3,
        "dead-letter-routing-key": "other", "max-length": 9, "max-in-memory-length": 5}"#;
    broker.set_policy(".*", definition).await;
    for parts in [
        ["problem", "message-ttl", "delays end early"],
        ["problem", "message-ttl", "dead letters of that age"],
        ["problem", "expires", ".level."],
        ["problem", "delivery-limit", ".dlq"],
        ["problem", "dead-letter-routing-key", ".level."],
        ["warning", "max-length", ".dlq"],
    ] {
        finding(&broker, &[&parts[..], &["policy \"limits\""]].concat()).await;
    }
    assert!(!refusal(&mut managed(&broker, "doctor")).await.contains("max-in-memory-length"));
    let refused = refusal(&mut managed(&broker, &format!("consume {queue} -- true"))).await;
    assert!(refused.contains(".dlq") && refused.contains("policy \"limits\" sets"), "{refused}");

    let is_well = async || problems(&json(&mut managed(&broker, "doctor")).await).is_empty();
    apply_fix(&broker, &finding(&broker, &["problem", "message-ttl"]).await).await;
    eventually("the shield holds", is_well).await;

    broker.rabbitmqctl(&["set_operator_policy", "caps", ".*", r#"{"message-ttl": 7000}"#]).await;
    apply_fix(&broker, &finding(&broker, &["problem", "operator policy \"caps\""]).await).await;
    eventually("the operator's shield holds", is_well).await;

    broker.set_policy(".*", r#"{"overflow": "drop-head"}"#).await;
    // The sandbox's own names begin with the ladder's prefix, and so are shielded.
    broker.sandbox.declare(Topology::new().queue(Queue::new("unshielded"))).await;
    finding(&broker, &["problem", "overflow", "unshielded"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn no_look_destroys_a_dead_letter_under_a_delivery_limit() {
    let broker = ManagedBroker::vhost().await;
    let sandbox = &broker.sandbox;
    broker.set_policy(".*", r#"{"delivery-limit": 3}"#).await;
    let counts_looks = !sandbox.is_from_4_3().await;
    let (queue, mut refusals) = (sandbox.queue("work").await, String::new());
    let dlq = format!("{queue}.dlq");
    sandbox.send((0..20).map(|n| dead_letter(&queue, n, "no"))).await;
    for look in [
        "dlq list Q",
        "dlq list Q --first 7",
        "dlq drop Q --dry-run",
        "dlq replay Q --reason other",
    ]
    .repeat(3)
    {
        let (code, output) = Process::run(&mut surehop(sandbox, &look.replace('Q', &queue))).await;
        refusals.extend((code != Some(0)).then_some(output));
        assert_eq!(sandbox.depth(&dlq).await, 20, "{look}: {refusals}");
    }
    assert_eq!(
        refusals.contains("delivery-limit") && refusals.contains("Nothing is lost"),
        counts_looks,
        "{refusals}"
    );

    let (code, output) = Process::run(&mut managed(&broker, &format!("dlq list {queue}"))).await;
    assert_eq!(
        (code == Some(1), output.contains("by a policy")),
        (counts_looks, counts_looks),
        "{output}"
    );
    for _ in 0..5 {
        Process::run(&mut managed(&broker, &format!("dlq list {queue} --yes"))).await;
    }
    let (letters, duplicates) = sandbox.tap(&dlq).await.take_distinct(20).await;
    assert!(
        duplicates == 0
            && letters
                .iter()
                .all(|letter| letter.headers.text("surehop-dead-reason") == Some("no"))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn order_holds_under_a_delayed_retry_or_ordered_mode_refuses() {
    let broker = ManagedBroker::vhost().await;
    let (sandbox, has_key) = (&broker.sandbox, broker.sandbox.is_from_4_3().await);
    if has_key {
        broker
            .set_policy(".*", r#"{"delayed-retry-type": "failed", "delayed-retry-min": 4000}"#)
            .await;
    }
    let queue = sandbox.queue_with("own", |name| Queue::new(name).single_active_consumer()).await;
    sandbox
        .send((0..100).map(|n| Message::bytes("x").id(n).to_queue(&queue).ordering_key("k")))
        .await;
    let consume = |queue: &str| {
        let mut command = managed(
            &broker,
            &format!("consume {queue} --skip-dead-letters --prefetch 40 -- sh -c"),
        );
        command.arg("echo ran $SUREHOP_MESSAGE_ID; sleep 0.02");
        command
    };
    let mut first = Process::spawn(&mut consume(&queue));
    first.until_output("ran 5\n").await;
    let second = Process::spawn(&mut consume(&queue));
    first.end(Signal::SIGTERM).await;
    second.until_output("ran 99\n").await;
    let output = first.output() + &second.output();
    let ran = output.lines().filter_map(|line| line.strip_prefix("ran ")?.parse().ok());
    assert_eq!(Vec::<u32>::from_iter(ran), Vec::from_iter(0..100));

    // As the first release declared it, with nothing against the policy.
    let older = sandbox.name("older");
    let arguments = surehop_core::internal::wire::table(
        &Queue::new(&older).single_active_consumer().all_arguments(),
    );
    let durable = lapin::options::QueueDeclareOptions { durable: true, ..Default::default() };
    sandbox.channel().await.queue_declare(older.as_str().into(), durable, arguments).await.unwrap();
    if has_key {
        assert!(refusal(&mut consume(&older)).await.contains("delayed-retry-type"));
        apply_fix(&broker, &finding(&broker, &["problem", "policy \"limits\"", &older]).await)
            .await;
    }
    sandbox.send([Message::bytes("x").id("older").to_queue(&older)]).await;
    Process::spawn(&mut consume(&older)).until_output("ran older").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn no_look_destroys_a_dead_letter_while_others_arrive() {
    let broker = ManagedBroker::vhost().await;
    let sandbox = &broker.sandbox;
    broker.set_policy(".*", r#"{"delivery-limit": 2}"#).await;
    let queue = sandbox.queue("work").await;
    sandbox.send((0..3).map(|n| dead_letter(&queue, n, "first"))).await;
    let arrivals = async {
        for n in 3.. {
            sandbox.send([dead_letter(&queue, n, "later")]).await;
            tokio::time::sleep(millis(20)).await;
        }
    };
    let looks = async {
        for _ in 0..8 {
            Process::run(&mut surehop(sandbox, &format!("dlq list {queue} --first 3"))).await;
        }
    };
    tokio::select! { () = arrivals => {}, () = looks => {} }
    let letters = sandbox.tap(&format!("{queue}.dlq")).await.rest().await;
    let ids = std::collections::BTreeSet::from_iter(letters.iter().map(|letter| &letter.id));
    assert!((0..ids.len().max(3)).all(|n| ids.contains(&n.to_string())), "{ids:?}");
}
