use std::collections::HashSet;

use surehop_consumer::*;
use surehop_testkit::*;

use crate::{file, json, refusal, surehop};

fn numbered(queue: &str, count: u32) -> Vec<Message> {
    (0..count).map(|n| Message::bytes(n.to_string()).id(n).to_queue(queue)).collect()
}

#[tokio::test]
async fn an_export_comes_back_exactly_however_the_file_was_saved() {
    let (sandbox, folder) = (Sandbox::new().await, tempfile::tempdir().unwrap());
    let (queue, path) = (sandbox.queue("work").await, folder.path().join("out.jsonl"));
    let binary =
        (Message::bytes((0..=255).collect::<Vec<u8>>()).to_queue(&queue).ordering_key("k"))
            .header("small", 7_i16)
            .header("float", 0.1_f32)
            .header("bytes", vec![0_u8, 255])
            .header("time", HeaderValue::Timestamp(5))
            .header("list", vec![HeaderValue::from(true), i64::MAX.into()]);
    let text = Message::bytes("two\r\nlines é").to_queue(&queue).correlation_id("c").priority(4);
    let sent = [binary, text];
    sandbox.send(sent.clone()).await;
    let export = format!("queue export {queue} {} --remove", path.display());
    assert!(refusal(&mut surehop(&sandbox, &export)).await.contains("add --yes"));
    assert_eq!(json(surehop(&sandbox, &export).arg("--yes")).await["done"], 2);

    let (clean, mut tap) = (std::fs::read_to_string(&path).unwrap(), sandbox.tap(&queue).await);
    for text in [clean.clone(), format!("\u{feff}{}", clean.replace('\n', "\r\n\r\n").trim_end())] {
        let saved = file(text);
        assert_eq!(
            json(surehop(&sandbox, &format!("queue import {queue}")).arg(saved.path())).await["done"],
            2
        );
        for (mut arrival, sent) in tap.take(2).await.into_iter().zip(&sent) {
            arrival
                .message
                .headers
                .retain(|name| !name.starts_with("x-") && name != "surehop-sent-at");
            assert_eq!(arrival.message, *sent);
        }
    }
}

#[tokio::test]
async fn a_bad_line_is_named_and_an_export_replaces_no_file() {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue_with("work", Queue::classic).await;
    for (bad, named) in [
        ("{\"bdy\": 1}".into(), "unknown field `bdy`"),
        ("x".repeat(5000), "over the limit of 1000"),
    ] {
        let lines = file(format!("{{\"body\": \"a\"}}\n\n{bad}\n{{\"body\": \"b\"}}\n"));
        let output = refusal(
            surehop(&sandbox, &format!("queue import {queue} --max-line 1000")).arg(lines.path()),
        )
        .await;
        assert!(
            ["line 3: ", named, "1 sent", "Nothing after it"]
                .iter()
                .all(|part| output.contains(part)),
            "{output}"
        );
    }
    let older = file("older");
    assert!(
        refusal(surehop(&sandbox, &format!("queue export {queue}")).arg(older.path()))
            .await
            .contains("exists")
    );
    assert_eq!(std::fs::read(older.path()).unwrap(), b"older");
    sandbox.until_depth(&queue, 2).await;
}

#[tokio::test]
async fn a_move_or_export_that_is_killed_loses_nothing() {
    const COUNT: u32 = 20_000;
    let (sandbox, folder) = (Sandbox::new().await, tempfile::tempdir().unwrap());
    let (from, to, path) =
        (sandbox.queue("from").await, sandbox.queue("to").await, folder.path().join("out"));
    sandbox.send(numbered(&from, COUNT)).await;
    for words in [
        format!("queue move {from} {to}"),
        format!("queue export {from} {} --remove --yes", path.display()),
    ] {
        let (before, mut process) =
            (sandbox.depth(&from).await, Process::spawn(&mut surehop(&sandbox, &words)));
        eventually("it is under way", async || sandbox.depth(&from).await + 3000 < before).await;
        process.end(Signal::SIGKILL).await;
        eventually("the broker has noticed", async || sandbox.stats(&from).await.1 == 0).await;
    }
    let lines = std::fs::read_to_string(&path).unwrap();
    let mut ids: HashSet<_> = lines
        .lines()
        .filter_map(|line| Some(Queued::from_json(line).ok()?.message().id.clone()))
        .collect();
    let (mut left, mut moved) = (sandbox.tap(&from).await, sandbox.tap(&to).await);
    assert!(!ids.is_empty());
    while ids.len() < COUNT as usize {
        ids.insert(
            tokio::select! { arrival = left.next() => arrival, arrival = moved.next() => arrival }
                .id
                .clone(),
        );
    }
}

#[tokio::test]
async fn a_move_reaches_another_broker_in_order_and_stops_at_a_full_queue() {
    let (here, elsewhere) = (Sandbox::new().await, ManagedBroker::vhost().await);
    let there = &elsewhere.sandbox;
    let (from, to) = (here.queue("from").await, there.queue("to").await);
    let full = there.queue_with("full", |name| Queue::classic(name).max_length(5)).await;
    here.send(numbered(&from, 3000)).await;
    let move_to = |to: &str, flags: &str| {
        surehop(&here, &format!("queue move {from} {to} --to-url {}{flags}", there.url))
    };
    assert!(refusal(&mut move_to("nowhere", "")).await.contains("no queue \"nowhere\""));
    assert_eq!(json(&mut move_to(&to, " --count 2000")).await["done"], 2000);
    assert_eq!(
        there.tap(&to).await.texts(2000).await,
        (0..2000).map(|n| n.to_string()).collect::<Vec<_>>()
    );
    assert!(refusal(&mut move_to(&full, "")).await.contains("failed and stay"));
    here.until_depth(&from, 995).await;
    there.until_depth(&full, 5).await;
}

#[tokio::test]
async fn a_look_that_counts_towards_a_delivery_limit_needs_a_yes() {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue("work").await;
    sandbox.send(numbered(&queue, 5)).await;
    let run = |words: &str| surehop(&sandbox, &words.replace('Q', &queue));
    let look_counts = !sandbox.is_from_4_3().await;
    if look_counts {
        assert!(refusal(&mut run("queue peek Q")).await.contains("more than 20 times; add --yes"));
    } else {
        assert_eq!(json(&mut run("queue peek Q")).await["seen"], 5);
    }
    let output = Process::succeed(&mut run("queue peek Q --first 2 --yes")).await;
    assert!(output.contains("2 of 5"), "{output}");
    assert_eq!(output.contains("warning:"), look_counts, "{output}");
    assert!(refusal(&mut run("queue remove Q --yes")).await.contains("say which"));
    assert_eq!(json(&mut run("queue remove Q --id 3 --yes")).await["done"], 1);
    assert!(refusal(&mut run("queue remove Q --id 3 --yes")).await.contains("matches"));
    assert!(refusal(&mut run("queue purge Q")).await.contains("now 4"));
    assert_eq!(json(&mut run("queue stats Q")).await[0]["messages"], 4);
    assert_eq!(json(&mut run("queue purge Q --yes")).await["done"], 4);
    assert!(refusal(&mut run("queue stats Q.typo")).await.contains("no queue"));
}

#[tokio::test]
async fn a_look_keeps_an_auto_delete_queue_and_works_on_a_single_consumer_queue() {
    let sandbox = Sandbox::new().await;
    let fleeting = sandbox.queue_with("fleeting", |name| Queue::classic(name).auto_delete()).await;
    let single =
        sandbox.queue_with("single", |name| Queue::new(name).single_active_consumer()).await;
    for queue in [fleeting, single] {
        sandbox.send(numbered(&queue, 50)).await;
        assert_eq!(
            json(&mut surehop(&sandbox, &format!("queue peek {queue} --yes"))).await["seen"],
            50
        );
        sandbox.until_depth(&queue, 50).await;
    }
}

#[tokio::test]
async fn applying_a_topology_declares_what_is_new_and_reports_what_differs() {
    let sandbox = Sandbox::new().await;
    let (old, new) = (sandbox.queue("old").await, sandbox.name("new"));
    let toml = file(format!(
        "[[queue]]\r\nname = '{old}'\r\nmax_length = 9\r\n\r\n[[queue]]\r\nname = '{new}'"
    ));
    let output = refusal(surehop(&sandbox, "topology apply").arg(toml.path())).await;
    assert!(
        output.contains("x-max-length") && output.contains("change the file to match"),
        "{output}"
    );
    assert_eq!(sandbox.depth(&new).await, 0);
}

#[tokio::test]
async fn a_purge_deletes_no_more_than_it_asked_about() {
    let sandbox = Sandbox::new().await;
    let (queue, full) = (sandbox.name("work"), format!("{}.work.dlq", sandbox.prefix));
    sandbox
        .declare(
            Topology::new().queue(Queue::new(&queue)).queue(Queue::classic(&full).max_length(1)),
        )
        .await;
    let expiring = numbered(&queue, 6).into_iter().map(|message| message.expires_after(millis(1)));
    sandbox.send(expiring).await;
    sandbox.until_depth(&queue, 0).await;
    sandbox.send(numbered(&queue, 3)).await;

    let purge = format!("queue purge {queue}");
    assert!(refusal(&mut surehop(&sandbox, &purge)).await.contains("now 3,"));
    assert_eq!(json(surehop(&sandbox, &purge).arg("--yes")).await["done"], 3);
    assert_eq!(sandbox.tap(&full).await.take_distinct(6).await.0.len(), 6);
}
