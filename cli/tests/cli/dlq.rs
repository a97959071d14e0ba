use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use surehop_consumer::*;
use surehop_testkit::*;

use crate::{dead_letter, json, refusal, surehop};

#[tokio::test]
async fn a_replay_goes_to_its_own_queue_once_with_a_fresh_allowance() {
    let sandbox = Sandbox::new().await;
    let (fanout, billing, audit) =
        (sandbox.name("all"), sandbox.queue("billing").await, sandbox.queue("audit").await);
    let topology = Topology::new().exchange(Exchange::fanout(&fanout));
    sandbox.declare(topology.bind(&fanout, "", &billing).bind(&fanout, "", &audit)).await;
    let (mended, runs) = (Arc::new(AtomicBool::new(false)), Arc::new(Mutex::new(Vec::new())));
    let handler = with_state(
        (mended.clone(), runs.clone()),
        async |(mended, runs): (Arc<AtomicBool>, Arc<Mutex<Vec<_>>>), delivery: Delivery<Raw>| {
            let message = delivery.message();
            runs.lock().unwrap().push((
                message.id.clone(),
                delivery.retry_count(),
                message.exchange.clone(),
            ));
            if mended.load(SeqCst) {
                Ok(())
            } else {
                Err(Failure::transient(format!("order {} failed", message.id)))
            }
        },
    );
    let consumer = Consumer::new(&sandbox.broker, &billing).ladder(sandbox.ladder.clone());
    let consumer = consumer.retry(Retry::fixed(seconds(0)).max_retries(2)).dedupe(redis().await);
    let running = tokio::spawn(consumer.run(handler, std::future::pending()));
    let dlq = format!("{billing}.dlq");
    let until = async |count, depth| {
        eventually("the handler has run", async || runs.lock().unwrap().len() >= count).await;
        sandbox.until_depth(&dlq, depth).await;
        assert_eq!(runs.lock().unwrap().len(), count);
    };
    sandbox.send((0..10).map(|n| Message::bytes("x").id(n).to(&fanout, ""))).await;
    until(30, 10).await;

    let listed = json(&mut surehop(&sandbox, &format!("dlq list {billing}"))).await;
    assert_eq!(
        (&listed["groups"][0]["reason"], &listed["groups"][0]["count"]),
        (&"order # failed".into(), &10.into())
    );
    let replay = async |flags: &str| {
        json(&mut surehop(&sandbox, &format!("dlq replay {billing}{flags}"))).await
    };
    assert_eq!(replay(" --dry-run").await["matched"], 10);
    assert_eq!(replay("").await["done"], 10);
    until(60, 10).await;
    assert_eq!(runs.lock().unwrap()[30..].iter().filter(|run| run.1 == 0).count(), 10);

    mended.store(true, SeqCst);
    assert_eq!(replay(" --count 4").await["done"], 4);
    until(64, 6).await;
    let start = tokio::time::Instant::now();
    assert_eq!(replay(" --limit 2/300ms").await["done"], 6);
    assert!(start.elapsed() >= millis(600));
    until(70, 0).await;
    let mut last = runs.lock().unwrap().split_off(60);
    last.sort();
    assert_eq!(last, (0..10).map(|n| (n.to_string(), 0, fanout.clone())).collect::<Vec<_>>());
    assert_eq!(sandbox.depth(&audit).await, 10);
    running.abort();
}

#[tokio::test]
async fn a_replay_to_a_deleted_queue_fails_and_leaves_the_dead_letters() {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue("work").await;
    sandbox.send((0..5).map(|n| dead_letter(&queue, n, "no"))).await;
    sandbox.delete_queue(&queue).await;
    let output = refusal(&mut surehop(&sandbox, &format!("dlq replay {queue}"))).await;
    assert!(output.contains("5 failed and stay") && output.contains("unroutable"), "{output}");
    sandbox.until_depth(&format!("{queue}.dlq"), 5).await;
}

#[tokio::test]
async fn filters_pick_by_id_reason_age_and_header_and_deleting_needs_a_yes() {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue("work").await;
    let old = dead_letter(&queue, "old", "Timeout 1")
        .header("surehop-dead-at", HeaderValue::Timestamp(1_000_000_000));
    let acme = dead_letter(&queue, "acme", "bad card").header("tenant", 7);
    sandbox.send([old, acme, dead_letter(&queue, "other", "timeout 2")]).await;
    for (flags, wanted) in [
        ("--id acme --id old", "old acme"),
        ("--reason TIMEOUT", "old other"),
        ("--older-than 7d", "old"),
        ("--header tenant=7", "acme"),
        ("--reason fatal --first 1", "old"),
    ] {
        let listed = json(&mut surehop(&sandbox, &format!("dlq list {queue} {flags}"))).await;
        let ids: Vec<_> = listed["messages"]
            .as_array()
            .unwrap()
            .iter()
            .map(|message| message["id"].as_str().unwrap())
            .collect();
        assert_eq!(ids.join(" "), wanted, "{flags}");
    }
    let shown =
        Process::succeed(&mut surehop(&sandbox, &format!("dlq show {queue} --id acme"))).await;
    assert!(
        ["bad card", "tenant", "\"order\": 7", "of 3 in"].iter().all(|part| shown.contains(part)),
        "{shown}"
    );
    let drop = format!("dlq drop {queue} --reason timeout");
    assert!(refusal(&mut surehop(&sandbox, &drop)).await.contains("add --yes"));
    assert!(
        refusal(&mut surehop(&sandbox, &format!("dlq drop {queue} --yes --reason=")))
            .await
            .contains("blank")
    );
    assert_eq!(json(surehop(&sandbox, &drop).arg("--yes")).await["done"], 2);
    let mut rest = sandbox.tap(&format!("{queue}.dlq")).await;
    assert_eq!(rest.next().await.id, "acme");
    rest.assert_empty().await;
}

#[tokio::test]
async fn a_hundred_looks_leave_a_dead_letter_queue_as_it_was() {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue("work").await;
    sandbox.send((0..30).map(|n| dead_letter(&queue, n, "no"))).await;
    let (admin, dlq) = (QueueAdmin::new(&sandbox.broker), format!("{queue}.dlq"));
    for _ in 0..100 {
        let tally = admin.pass(&dlq).first(20).look(|_| Ok(())).await.unwrap();
        assert_eq!((tally.seen, tally.depth), (20, 30));
    }
    let mut ids: Vec<u32> = sandbox
        .tap(&dlq)
        .await
        .take(30)
        .await
        .iter()
        .map(|arrival| arrival.id.parse().unwrap())
        .collect();
    ids.sort_unstable();
    assert_eq!(ids, (0..30).collect::<Vec<_>>());
}

#[tokio::test]
async fn no_control_character_reaches_the_terminal_and_a_closed_pipe_is_no_error() {
    let sandbox = Sandbox::new().await;
    let (queue, steering) = (sandbox.queue("work").await, "a\x1b[2J\x07\r\u{9b}\u{202e}\x7fz");
    let mut letter = dead_letter(&queue, steering, steering).header(steering, steering);
    letter.body = steering.into();
    sandbox.send([letter]).await;
    for words in [
        "dlq list Q",
        "dlq show Q",
        "dlq show Q --json",
        "queue peek Q.dlq",
        "dlq drop Q --dry-run",
    ] {
        let output = Process::succeed(&mut surehop(&sandbox, &words.replace('Q', &queue))).await;
        assert!(
            !output.contains(|c: char| c.is_control() && c != '\n' || c == '\u{202e}'),
            "{words}: {output:?}"
        );
    }
    for words in [format!("dlq list {queue}"), "completions bash".into()] {
        let closed = std::io::pipe().unwrap().1;
        let child = surehop(&sandbox, &words)
            .stdout(closed)
            .stderr(std::process::Stdio::piped())
            .spawn()
            .unwrap();
        let output = soon("the command", child.wait_with_output()).await.unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
}

#[tokio::test]
async fn what_the_broker_dead_lettered_is_listed_as_it_was_published() {
    let sandbox = Sandbox::new().await;
    let (exchange, queue) = sandbox.route("created").await;
    sandbox.send([Message::bytes("x").to(&exchange, "created").expires_after(millis(1))]).await;
    sandbox.until_depth(&format!("{queue}.dlq"), 1).await;
    let listed = &json(&mut surehop(&sandbox, &format!("dlq list {queue}"))).await["messages"][0];
    assert_eq!(
        (&listed["exchange"], &listed["routing_key"]),
        (&exchange.into(), &"created".into())
    );
}
