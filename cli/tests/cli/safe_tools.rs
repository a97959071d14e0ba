//! An operator's tools take the messages that were meant, and destroy no other.

use std::process::Stdio;

use surehop_consumer::*;
use surehop_testkit::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::console::{Console, assert_shows};
use crate::policies::managed;
use crate::{dead_letter, file, json, refusal, surehop};

fn numbered(queue: &str, numbers: std::ops::Range<u32>) -> Vec<Message> {
    numbers.map(|n| Message::bytes(n.to_string()).id(n).to_queue(queue)).collect()
}

/// Runs a command at a terminal, and says yes after `meanwhile`. Gives what it says then.
async fn agree_after(
    sandbox: &Sandbox,
    words: &str,
    meanwhile: impl Future<Output = ()>,
) -> String {
    let line = format!("{} {words}", env!("CARGO_BIN_EXE_surehop"));
    let mut terminal = tokio::process::Command::new("script");
    terminal.args(["-qc", &line, "/dev/null"]).env("AMQP_URL", &sandbox.url).kill_on_drop(true);
    let mut running = terminal.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut keys, mut screen) = (running.stdin.take().unwrap(), running.stdout.take().unwrap());
    let mut said = Vec::new();
    while !said.ends_with(b"[y/N] ") {
        said.push(soon("the question", screen.read_u8()).await.unwrap());
    }
    meanwhile.await;
    keys.write_all(b"y\n").await.unwrap();
    soon("its end", screen.read_to_end(&mut said)).await.unwrap();
    String::from_utf8_lossy(&said).into_owned()
}

#[tokio::test]
async fn what_arrives_during_the_question_stays() {
    let sandbox = Sandbox::new().await;
    for (command, answer) in [("purge", "deleted 0 of 3"), ("delete", "nothing was deleted")] {
        let queue = sandbox.queue_with(command, Queue::classic).await;
        sandbox.send(numbered(&queue, 0..3)).await;
        let exchange_them = async {
            QueueAdmin::new(&sandbox.broker).purge(&queue).await.unwrap();
            sandbox.send(numbered(&queue, 3..6)).await;
        };
        let said = agree_after(&sandbox, &format!("queue {command} {queue}"), exchange_them).await;
        assert!(said.contains(answer), "{said}");
        assert_eq!(sandbox.tap(&queue).await.texts(3).await, ["3", "4", "5"]);
    }
}

#[tokio::test]
async fn an_exit_queue_is_deleted_only_with_its_true_count() {
    let broker = ManagedBroker::vhost().await;
    let (sandbox, exchange) = (&broker.sandbox, broker.sandbox.name("plain"));
    sandbox.declare(Topology::new().exchange(Exchange::topic(&exchange).alternate(""))).await;
    sandbox.send((0..41).map(|_| Message::bytes("").to(&exchange, "k").delay(millis(10)))).await;
    let delete = format!("queue delete {}.exit.exchange.{exchange}", sandbox.prefix);
    eventually("it counts them", async || {
        refusal(&mut managed(&broker, &delete)).await.contains("and 41 that")
    })
    .await;
    assert!(
        refusal(surehop(sandbox, &delete).arg("--yes")).await.contains("SUREHOP_MANAGEMENT_URL")
    );
}

#[tokio::test]
async fn a_queue_that_is_only_named_like_a_partition_is_not_purged() {
    let sandbox = Sandbox::new().await;
    let (queue, unrelated) = (sandbox.queue("book").await, sandbox.queue("book.part-1").await);
    sandbox.send([numbered(&queue, 0..1), numbered(&unrelated, 0..2)].concat()).await;
    assert_eq!(
        json(&mut surehop(&sandbox, &format!("queue purge {queue} --yes"))).await["done"],
        1
    );
    sandbox.until_depth(&unrelated, 2).await;
}

#[tokio::test]
async fn messages_that_differ_in_a_property_alone_are_told_apart() {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue("work").await;
    let producer = sandbox.producer_builder().forwarding().build();
    for order in ["first", "second", "third"] {
        producer.publish(dead_letter(&queue, "", "no").correlation_id(order)).await.unwrap();
    }
    let deployment = ::surehop::Deployment::new().broker(&sandbox.broker);
    let third = ::surehop::Messages::in_queue(format!("{queue}.dlq"))
        .matching(Filter::new().mentions("third"));
    let (replay, controls) = (::surehop::MessageChange::Replay, ::surehop::Controls::new());
    let question =
        ::surehop::Action::Messages(third, replay).ask(&deployment, &controls).await.unwrap();
    assert_eq!(question.run(&deployment, &controls).await.unwrap().done, 1);
    assert_eq!(
        sandbox.tap(&queue).await.next().await.properties.correlation_id.as_deref(),
        Some("third")
    );
}

#[tokio::test]
async fn a_filter_goes_by_the_time_of_sending_and_says_what_it_cannot_tell() {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue_with("work", Queue::classic).await;
    let with_id = |id: &str| Message::bytes("").id(id).to_queue(&queue);
    let made_in_2020 = "016f5e66-e800-7000-8000-000000000000";
    sandbox
        .send([with_id("order-7"), with_id(made_in_2020), with_id("timer").delay(millis(10))])
        .await;
    let mut in_millis = with_id("from JavaScript");
    in_millis.properties.timestamp = Some(1_700_000_000_000);
    let other_client = sandbox.producer_builder().forwarding().build();
    for message in [in_millis, with_id(made_in_2020)] {
        other_client.publish(message).await.unwrap();
    }
    sandbox.until_depth(&queue, 5).await;
    for (filter, matched) in [("--newer-than 1h", 3), ("--older-than 1h", 0)] {
        let report = json(&mut surehop(&sandbox, &format!("queue peek {queue} {filter}"))).await;
        assert_eq!([&report["matched"], &report["without_time"]], [matched, 2], "{filter}");
    }
    let search = format!("/dead-letters?queue={queue}&from=2020-01-01T00:00");
    let page = Console::start(&sandbox, &[]).await.page(&search).await;
    assert_shows(&page, &["leaves out 2 whose time is not known"]);
    let said = Process::succeed(&mut surehop(
        &sandbox,
        &format!("queue remove {queue} --newer-than 1h --yes"),
    ))
    .await;
    assert!(said.contains("deleted 3 of 5") && said.contains("left 2 messages"), "{said}");
    let impossible = format!("queue peek {queue} --older-than 2h --newer-than 1h");
    assert!(refusal(&mut surehop(&sandbox, &impossible)).await.contains("swap them"));
}

#[tokio::test]
async fn a_copy_that_another_framework_has_parked_goes_back_to_its_queue_alone() {
    let sandbox = Sandbox::new().await;
    let (billing, audit) = (sandbox.queue("billing").await, sandbox.queue("audit").await);
    let dlq = format!("{billing}.dlq");
    let expiring_to = |target: &str| {
        let target = DeadLetters::new().queue(target);
        |name| Queue::new(name).ttl(millis(1)).dead_letters(target)
    };
    let delay = sandbox.queue_with("delay", expiring_to(&audit)).await;
    let sharing = sandbox.queue_with("sharing", expiring_to(&dlq)).await;
    sandbox.send([Message::bytes("event").to_queue(&delay)]).await;
    let delayed = sandbox.tap(&audit).await.next().await.message;
    sandbox.send([delayed.to_queue(&dlq), Message::bytes("expired").to_queue(&sharing)]).await;
    sandbox.until_depth(&dlq, 2).await;

    assert_eq!(json(&mut surehop(&sandbox, &format!("dlq replay {billing}"))).await["done"], 2);
    sandbox.until_depth(&dlq, 1).await;
    assert_eq!(
        Vec::from_iter(sandbox.tap(&billing).await.rest().await.iter().map(Arrival::text)),
        ["event"]
    );
}

#[tokio::test]
async fn a_replay_says_that_an_old_dead_letter_may_run_twice() {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue("work").await;
    let in_2020 = HeaderValue::Timestamp(1_600_000_000);
    sandbox
        .send([
            dead_letter(&queue, 1, "no").header("surehop-dead-at", in_2020),
            dead_letter(&queue, 2, "no"),
        ])
        .await;
    let said = Process::succeed(&mut surehop(&sandbox, &format!("dlq replay {queue}"))).await;
    assert!(said.contains("1 over a day old") && said.contains("cannot know"), "{said}");
}

#[tokio::test]
async fn a_paced_replay_outlasts_the_ack_timeout() {
    let servers = Servers::take_turn().await;
    let rabbit = servers.start("rabbitmq", &["consumer_timeout = 3000"]).await;
    let sandbox = Sandbox::on(&rabbit.url()).await;
    let queue = sandbox.queue("work").await;
    sandbox.send((0..40).map(|n| dead_letter(&queue, n, ["mended", "not yet"][n % 2]))).await;
    let replay = format!("dlq replay {queue} --reason mended --limit 2/1s");
    assert_eq!(json(&mut surehop(&sandbox, &replay)).await["done"], 20);
    sandbox.until_depth(&format!("{queue}.dlq"), 20).await;
    assert_eq!(sandbox.depth(&queue).await, 20);
}

#[tokio::test]
async fn no_message_is_moved_ahead_of_a_failed_one_of_its_key() {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue("work").await;
    let astray = dead_letter(&queue, "a1", "no").header("surehop-dead-queue", sandbox.name("gone"));
    let letters = [astray, dead_letter(&queue, "b1", "no"), dead_letter(&queue, "a2", "no")];
    sandbox.send(letters.map(|letter| letter.clone().ordering_key(&letter.id[..1]))).await;
    let report = json(&mut surehop(&sandbox, &format!("dlq replay {queue}"))).await;
    assert_eq!([&report["done"], &report["failed"]], [1, 2]);
    assert_eq!(sandbox.tap(&queue).await.next().await.id, "b1");
}

#[tokio::test]
async fn an_import_takes_comments_an_array_and_numbers_as_text() {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue("work").await;
    let mut tap = sandbox.tap(&queue).await;
    let (first, second) =
        (r#"{"id": 7, "body": "a],\"{"}"#, r#"{"properties": {"priority": "1"}, "body": "b"}"#);
    let import = async |text: String| {
        let (file, words) = (file(text), format!("queue import {queue}"));
        Process::run(surehop(&sandbox, &words).arg(file.path())).await
    };
    for text in [
        format!("# from Monday\n{first}\n  // mended\n{second}"),
        format!("[{first},{second}]"),
        format!("\u{feff}[\r\n  {},\r\n\r\n  {second}\r\n]\r\n", first.replace(", ", ",\r\n    ")),
    ] {
        assert_eq!(import(text).await.0, Some(0));
        assert_eq!(tap.texts(2).await, ["a],\"{", "b"]);
    }
    assert!(
        import(format!("[\n{first},\n{second}")).await.1.contains("line 3: the array has no end")
    );
}

#[tokio::test]
async fn applying_a_narrowed_file_names_the_old_binding_and_can_remove_it() {
    let broker = ManagedBroker::vhost().await;
    let apply = async |key: &str, flags: &str| {
        let file = file(format!(
            "[[exchange]]\nname = 'orders'\ntype = 'topic'\n[[queue]]\nname = 'billing'\n\
             [[binding]]\nexchange = 'orders'\nqueue = 'billing'\nkey = '{key}'"
        ));
        Process::run(managed(&broker, &format!("topology apply{flags}")).arg(file.path())).await
    };
    assert_eq!(apply("order.*", "").await.0, Some(0));
    let (code, said) = apply("order.paid", "").await;
    assert!(code == Some(1) && said.contains("with the key \"order.*\""), "{said}");
    assert_eq!(apply("order.paid", " --prune --yes").await.0, Some(0));
    let sent = broker
        .sandbox
        .producer()
        .publish_batch(
            ["order.paid", "order.created"].map(|key| Message::bytes("").to("orders", key)),
        )
        .await;
    assert!(matches!(sent[..], [Ok(()), Err(PublishError::Unroutable { .. })]), "{sent:?}");
}

#[tokio::test]
async fn nothing_is_put_where_a_policy_is_seen_to_drop_it() {
    let broker = ManagedBroker::vhost().await;
    let queue = broker.sandbox.queue("work").await;
    broker.set_policy(".*", r#"{"expires": 600000}"#).await;
    let delay = format!("publish --exchange= --key {queue} --body x --delay 1s");
    for words in [delay, format!("consume {queue} -- false")] {
        let said = refusal(&mut managed(&broker, &words)).await;
        assert!(
            said.contains("sets expires to 600000") && said.contains("surehop doctor"),
            "{said}"
        );
    }
}

async fn declare_by_hand(sandbox: &Sandbox, name: &str, argument: &str, value: i64) -> String {
    let (queue, mut arguments) = (sandbox.name(name), lapin::types::FieldTable::default());
    arguments.insert(argument.into(), value.into());
    sandbox.declare(Topology::new().queue(Queue::new(&queue))).await;
    sandbox.delete_queue(&queue).await;
    let durable = lapin::options::QueueDeclareOptions { durable: true, ..Default::default() };
    sandbox.channel().await.queue_declare((&*queue).into(), durable, arguments).await.unwrap();
    queue
}

#[tokio::test]
async fn a_replay_stops_before_a_full_queue_would_drop_its_oldest() {
    let sandbox = Sandbox::new().await;
    let queue = declare_by_hand(&sandbox, "short", "x-max-length", 10).await;
    let letters = (0..30).map(|id| dead_letter(&queue, id, "no"));
    sandbox.send(numbered(&queue, 100..105).into_iter().chain(letters)).await;
    let said = refusal(&mut surehop(&sandbox, &format!("dlq replay {queue} --yes"))).await;
    assert!(said.contains("would drop its oldest"), "{said}");
    sandbox.until_depth(&format!("{queue}.dlq"), 25).await;
    assert_eq!(sandbox.tap(&queue).await.take(10).await[0].id, "100");
}

#[tokio::test]
async fn a_consumer_refuses_a_dead_letter_queue_that_drops() {
    let sandbox = Sandbox::new().await;
    for argument in ["x-message-ttl", "x-max-length"] {
        let dlq = declare_by_hand(&sandbox, &format!("{argument}.dlq"), argument, 60_000).await;
        let words = format!("consume {} -- true", dlq.strip_suffix(".dlq").unwrap());
        let said = refusal(&mut surehop(&sandbox, &words)).await;
        assert!(said.contains(&format!("has {argument}, so dead letters")), "{said}");
    }
}

#[tokio::test]
async fn an_export_and_an_import_keep_where_a_parked_message_goes_back_to() {
    let (sandbox, folder) = (Sandbox::new().await, tempfile::tempdir().unwrap());
    let (queue, other) = (sandbox.queue("work").await, sandbox.queue("other").await);
    let (dlq, delays) = (format!("{queue}.dlq"), sandbox.queue("delays").await);
    let death = Headers::from_iter([("reason", "expired"), ("queue", &*other)]);
    let by_spring = Message::bytes("by Spring")
        .header("x-death", vec![HeaderValue::Table(death)])
        .header("x-original-exchange", "events")
        .header("x-original-routingKey", "paid");
    let delayed = Message::bytes("delayed").header("surehop-delay-to", format!("queue.{queue}"));
    sandbox.send([by_spring.to_queue(&dlq), delayed.to_queue(&delays)]).await;
    for parked_in in [dlq, delays] {
        let path = folder.path().join(&parked_in);
        for words in [
            format!("queue export {parked_in} {} --remove --yes", path.display()),
            format!("queue import {parked_in} {}", path.display()),
            format!("dlq replay --dlq {parked_in} --yes"),
        ] {
            Process::succeed(&mut surehop(&sandbox, &words)).await;
        }
    }
    assert_eq!(sandbox.tap(&queue).await.texts(2).await, ["by Spring", "delayed"]);
}
