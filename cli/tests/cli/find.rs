//! What happened to a message, and where its dead letters are.

use lapin::ExchangeKind;
use lapin::options::QueueDeclareOptions;
use serde_json::Value;
use surehop_consumer::Message;
use surehop_outbox_relay::Relay;
use surehop_testkit::*;

use crate::console::{Console, assert_shows, target};
use crate::policies::managed;
use crate::{json, refusal, surehop};

on_every_database!(a_story_covers_the_outbox_the_broker_and_the_handlers);

/// Each event as its kind, its message's id and its detail.
fn events(story: &Value) -> String {
    let line = |event: &Value| {
        ["kind", "message_id", "detail"].map(|field| event[field].as_str().unwrap()).join(" ")
            + "\n"
    };
    story["events"].as_array().unwrap().iter().map(line).collect()
}

async fn a_story_covers_the_outbox_the_broker_and_the_handlers(engine: Engine) {
    let (sandbox, db) = (Sandbox::new().await, TestDatabase::migrated(engine).await);
    let (exchange, queue) = sandbox.route("good").await;
    let command = |words: &str| surehop(&sandbox, &format!("{words} --database-url {}", db.url));
    let find = async |name: &str| json(&mut command(&format!("find {name} --queue {queue}"))).await;
    assert_shows(
        &find("nobody").await["blind_spots"].to_string(),
        &["--history", "inbox", "SUREHOP_MANAGEMENT_URL"],
    );
    assert_shows(
        &refusal(&mut surehop(&sandbox, "find nobody")).await,
        &["set DATABASE_URL", "nothing was found"],
    );

    let message = |id: &str, key: &str, exit_code: &'static str| {
        let mut message = Message::bytes(exit_code).id(id).to(&exchange, key);
        message.properties.correlation_id = Some("order-7".into());
        message
    };
    db.enqueue([
        message("fine", "good", "0"),
        message("doomed", "good", "1"),
        message("lost", "nowhere", "0").ordering_key("k"),
        message("behind", "good", "0").ordering_key("k"),
        message("reminder", "good", "0").delay(seconds(3600)).timer_key("t"),
    ])
    .await;
    let relay = Relay::new(&db.database, &sandbox.broker).max_attempts(1).history(seconds(3600));
    let relay = tokio::spawn(relay.run(std::future::pending()));
    let script =
        r#"echo starting >&2; echo "error <b>$SUREHOP_RETRY_COUNT</b>" >&2; exit "$(cat)""#;
    let _consumer = Process::spawn(
        surehop(
            &sandbox,
            &format!("consume {queue} --max-retries 1 --backoff 10ms --dedupe -- sh -c"),
        )
        .arg(script),
    );
    sandbox.until_depth(&format!("{queue}.dlq"), 1).await;
    db.until_count("state IN ('parked', 'held')", 2).await;
    db.until_count("1 = 1", 3).await;
    let time = engine.pick("now()", "UTC_TIMESTAMP()", "1700000000000000");
    db.execute(&format!(
        "INSERT INTO surehop_inbox (consumer, message_key, handled_at) \
         VALUES ('auditor', 'other', {time}), ('mailer', 'fine', {time})"
    ))
    .await;

    let story = events(&find("order-7").await);
    assert_shows(
        &story,
        &[
            "sent fine to ",
            "handled fine by mailer",
            &format!("handled fine from {queue}"),
            "parked lost row 3",
            "holds up row 4",
            "held behind row 4",
            "waits behind row 3",
            "scheduled reminder",
        ],
    );
    let doomed = events(&find("doomed").await);
    assert_eq!(
        Vec::from_iter(
            doomed
                .lines()
                .filter(|line| line.contains(" doomed "))
                .map(|line| line.split(' ').next().unwrap())
                .filter(|kind| *kind != "sent")
        ),
        ["failed", "failed", "dead-lettered"]
    );
    assert_shows(
        &doomed,
        &["sent doomed", "attempt 1 in ", "error <b>0</b>", "attempt 2 in ", "error <b>1</b>"],
    );
    assert_eq!(
        [events(&find("k").await).lines().count(), events(&find("t").await).lines().count()],
        [2, 1]
    );

    let console = Console::run(&mut command(&format!("console --queue {queue}"))).await;
    let page = console.page("/find?q=+doomed+").await;
    let letter = console.page(&target(&page, "Open")).await;
    assert_shows(&letter, &["attempt 1 failed", "error &#60;b&#62;0"]);
    assert!(!page.contains("<b>") && !letter.contains("<b>"));
    relay.abort();
}

#[tokio::test]
async fn status_and_list_agree_on_a_timer_that_is_due() {
    let (sandbox, db) = (Sandbox::new().await, TestDatabase::migrated(Engine::Postgres).await);
    let report = async |words: &str| {
        json(&mut surehop(&sandbox, &format!("outbox {words} --database-url {}", db.url))).await
    };
    db.enqueue(
        [1, 3_600_000, 3_600_000]
            .map(|delay| Message::bytes("").to_queue("q").delay(millis(delay))),
    )
    .await;
    eventually("it is due", async || report("status").await["ready"] == 1).await;
    for state in ["ready", "scheduled"] {
        let listed =
            report(&format!("list --state {state}")).await["rows"].as_array().unwrap().len();
        assert_eq!(report("status").await[state], listed);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn dead_letters_behind_an_exchange_and_a_policy_are_found() {
    // Without AMQP_URL, the console looks at the vhost "/".
    let broker = ManagedBroker::start(&[]).await;
    let (sandbox, durable) =
        (&broker.sandbox, QueueDeclareOptions { durable: true, ..Default::default() });
    let channel = sandbox.channel().await;
    channel
        .exchange_declare(
            "errors".into(),
            ExchangeKind::Topic,
            Default::default(),
            Default::default(),
        )
        .await
        .unwrap();
    for queue in ["orders", "orders_error", "mail_error"] {
        channel.queue_declare(queue.into(), durable, Default::default()).await.unwrap();
    }
    for (queue, pattern) in [("orders_error", "failed.orders.#"), ("mail_error", "failed.mail.#")] {
        channel
            .queue_bind(
                queue.into(),
                "errors".into(),
                pattern.into(),
                Default::default(),
                Default::default(),
            )
            .await
            .unwrap();
    }
    broker.set_policy("^orders$", r#"{"dead-letter-exchange": "errors", "dead-letter-routing-key": "failed.orders", "max-length": 0}"#).await;
    sandbox.send([Message::bytes("x").id("order-7").to_queue("orders")]).await;
    sandbox.until_depth("orders_error", 1).await;

    let is_found = async || {
        events(&json(&mut managed(&broker, "find order-7")).await).contains("waits in orders_error")
    };
    eventually("the management API tells of the policy", is_found).await;
    assert_eq!(
        json(&mut managed(&broker, "dlq list orders")).await["messages"][0]["id"],
        "order-7"
    );
    let console = Console::run(&mut managed(&broker, "console")).await;
    console.until_page("/dead-letters", ">orders_error<").await;
    assert!(!console.page("/dead-letters").await.contains("mail_error"));
    assert_shows(
        &console.page("/dead-letters?queue=orders_error&search=order-7").await,
        &["Messages · 1<"],
    );

    let without_amqp = Console::run(managed(&broker, "console").env_remove("AMQP_URL")).await;
    without_amqp.until_page("/live", ">orders_error<").await;
    for path in ["/live", "/dead-letters?queue=orders_error", "/find?q=order-7"] {
        assert_shows(&without_amqp.page(path).await, &["AMQP_URL"]);
    }
}
