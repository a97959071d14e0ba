use surehop_consumer::{DeadLetters, Message, Queue, Topology};
use surehop_testkit::*;

use crate::{file, surehop};

fn consume(sandbox: &Sandbox, words: &str, script: &str) -> Process {
    Process::spawn(surehop(sandbox, &format!("consume {words} -- sh -c")).arg(script))
}

#[tokio::test]
async fn the_exit_code_decides_and_standard_error_is_the_reason() {
    let sandbox = Sandbox::new().await;
    let (exchange, queue) = sandbox.route("created").await;
    let script = r#"body=$(cat); echo "ran $SUREHOP_MESSAGE_ID $SUREHOP_ROUTING_KEY $SUREHOP_RETRY_COUNT"
        echo "because $body" >&2; exit "$body""#;
    let message =
        |id: &str, code: &'static str| Message::bytes(code).to(&exchange, "created").id(id);
    sandbox.send([message("$(ok)", "0"), message("bad", "65"), message("flaky", "1")]).await;
    let mut process =
        consume(&sandbox, &format!("{queue} --max-retries 2 --backoff 10ms --dedupe"), script);

    let parked = sandbox.tap(&format!("{queue}.dlq")).await.take(2).await;
    let reasons =
        Vec::from_iter(parked.iter().map(|dead| dead.headers.text("surehop-dead-reason").unwrap()));
    assert_eq!(reasons, ["because 65", "because 1"]);
    sandbox.send([message("$(ok)", "0"), message("last", "0")]).await;
    process.until_output("ran last").await;
    assert!(process.end(Signal::SIGTERM).await.success());
    assert_eq!(
        Vec::from_iter(process.output().lines().filter_map(|line| line.strip_prefix("ran "))),
        [
            "$(ok) created 0",
            "bad created 0",
            "flaky created 0",
            "flaky created 1",
            "flaky created 2",
            "last created 0"
        ]
    );
}

#[tokio::test]
async fn a_command_may_ignore_its_input_and_flood_its_errors() {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue("work").await;
    sandbox.send([Message::bytes(vec![0; 4 << 20]).to_queue(&queue)]).await;
    let _process =
        consume(&sandbox, &queue, "yes | head -c 1000000 >&2; echo the end >&2; exit 65");
    let dead = sandbox.tap(&format!("{queue}.dlq")).await.next().await;
    assert!(
        dead.body.len() == 4 << 20
            && dead.headers.text("surehop-dead-reason").unwrap().ends_with("the end")
    );
}

#[tokio::test]
async fn a_command_that_cannot_start_stops_the_consumer_and_costs_no_message() {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue("work").await;
    sandbox.send((0..5).map(|_| Message::bytes("x").to_queue(&queue))).await;
    for program in ["/no/such", "/dev/null", "/dev/null/below"] {
        let words = format!("consume {queue} --max-retries 0 -- {program}");
        let (code, output) = Process::run(&mut surehop(&sandbox, &words)).await;
        assert!(code == Some(1) && output.contains(&format!("cannot run {program:?}")), "{output}");
        sandbox.until_depth(&queue, 5).await;
    }
}

#[tokio::test]
async fn sigterm_lets_a_running_command_finish_on_a_topology_from_a_file() {
    let sandbox = Sandbox::new().await;
    let (exchange, queue) = (sandbox.name("exchange"), sandbox.name("work"));
    let topology = file(format!(
        "[[exchange]]\nname = '{exchange}'\ntype = 'fanout'\n[[queue]]\nname = '{queue}'\nmax_length = 9\n\
         [[binding]]\nexchange = '{exchange}'\nqueue = '{queue}'"
    ));
    let words = format!("{queue} --topology {}", topology.path().display());
    let mut process =
        consume(&sandbox, &words, "echo begun; kill -TERM $PPID; sleep 1; echo finished");
    let producer = sandbox.producer();
    eventually("it is bound", async || {
        producer.publish(Message::bytes("x").to(&exchange, "")).await.is_ok()
    })
    .await;
    assert!(process.wait().await.success());
    assert_eq!((&*process.output(), sandbox.depth(&queue).await), ("begun\nfinished\n", 0));
}

#[tokio::test]
async fn a_timeout_ends_all_that_the_command_started() {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue("work").await;
    sandbox.send([Message::bytes("x").to_queue(&queue)]).await;
    let process = consume(
        &sandbox,
        &format!("{queue} --timeout 1s --max-retries 0"),
        "sleep 600 & echo $!; wait",
    );
    sandbox.until_depth(&format!("{queue}.dlq"), 1).await;
    until_gone(process.output().lines().next().unwrap()).await;
}

#[tokio::test]
async fn a_message_that_kills_the_process_is_parked_and_its_neighbours_are_handled() {
    let dead = kill_until_parked(Queue::new, "--prefetch 10").await;
    assert_eq!(dead.headers.text("x-first-death-reason"), Some("delivery_limit"));
}

#[tokio::test]
async fn in_ordered_mode_it_does_not_take_the_rest_of_its_key_along() {
    let dead = kill_until_parked(
        |name| Queue::new(name).single_active_consumer(),
        "--skip-dead-letters --prefetch 50",
    )
    .await;
    assert_eq!(dead.headers.text("surehop-dead-cause"), Some("delivery_limit"));
}

#[tokio::test]
async fn on_another_clients_queue_it_is_parked_before_the_broker_drops_it() {
    // Like that of a dead-letter queue, this description has no dead-letter route.
    let foreign = |name: String| {
        Queue::new("")
            .dead_letters(DeadLetters::new().queue(name))
            .dead_letter_queue()
            .delivery_limit(10)
    };
    let dead = kill_until_parked(foreign, "--prefetch 10").await;
    assert_eq!(dead.headers.text("surehop-dead-cause"), Some("delivery_limit"));
}

#[tokio::test]
async fn under_a_low_limit_with_no_way_out_only_the_killer_is_parked() {
    let foreign = |name: String| {
        let without_route = Queue::new("").dead_letters(DeadLetters::new().queue(name));
        without_route.dead_letter_queue().delivery_limit(2)
    };
    kill_until_parked(foreign, "--prefetch 10").await;
}

/// Restarts a consumer until the message that kills it is parked, and then checks the other twenty.
async fn kill_until_parked(describe: fn(String) -> Queue, flags: &str) -> Arrival {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue_with("work", describe).await;
    let bodies = ["killer".to_owned()].into_iter().chain((0..20).map(|n| n.to_string()));
    sandbox
        .send(
            bodies
                .zip(0..)
                .map(|(body, n)| Message::bytes(body).to_queue(&queue).ordering_key(n % 2)),
        )
        .await;
    let script = r#"body=$(cat); if [ "$body" = killer ]; then kill -KILL $PPID; else echo "handled $body."; fi"#;

    sandbox.declare(Topology::new().queue(Queue::new(format!("{queue}.dlq")))).await;
    let (mut parked, mut output) = (sandbox.tap(&format!("{queue}.dlq")).await, String::new());
    let (process, dead) = loop {
        let mut process = consume(&sandbox, &format!("{queue} {flags}"), script);
        tokio::select! {
            _ = process.wait() => output += &process.output(),
            dead = parked.next() => break (process, dead),
        }
    };
    assert_eq!(dead.text(), "killer");
    let all_handled = |output: String| (0..20).all(|n| output.contains(&format!("handled {n}.")));
    eventually("the rest are handled", async || all_handled(output.clone() + &process.output()))
        .await;

    parked.assert_empty().await;
    dead
}

async fn until_gone(process_id: &str) {
    let path = format!("/proc/{process_id}/cmdline");
    eventually("a process is gone", async || std::fs::read(&path).unwrap_or_default().is_empty())
        .await;
}

#[tokio::test]
async fn a_command_ends_with_its_parent_however_that_ends() {
    // Under nohup, children would inherit that SIGHUP is ignored. A handler is not inherited.
    let _hangups = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup()).unwrap();
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue("work").await;
    sandbox.send([Message::bytes("x").to_queue(&queue)]).await;
    for signal in [Signal::SIGKILL, Signal::SIGHUP] {
        let mut process =
            consume(&sandbox, &queue, "cat >/dev/null; sleep 600 & echo $$ $! begun; wait");
        process.until_output("begun").await;
        process.end(signal).await;
        for id in process.output().split(' ').take(2) {
            until_gone(id).await;
        }
    }
}

#[tokio::test]
async fn a_command_that_fails_leaves_nothing_running() {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue("work").await;
    sandbox.send([Message::bytes("x").to_queue(&queue)]).await;
    let process =
        consume(&sandbox, &format!("{queue} --backoff 10ms"), "sleep 600 & echo left $!; exit 1");
    sandbox.until_depth(&format!("{queue}.dlq"), 1).await;
    let output = process.output();
    let left: Vec<_> = output.lines().filter_map(|line| line.strip_prefix("left ")).collect();
    assert_eq!(left.len(), 4);
    for id in left {
        until_gone(id).await;
    }
}

#[tokio::test]
async fn it_stops_although_nobody_reads_its_standard_error() {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue("work").await;
    sandbox.send([Message::bytes("x").to_queue(&queue)]).await;
    let (_unread, errors) = std::io::pipe().unwrap();
    let mut command = surehop(&sandbox, &format!("consume {queue} --grace 1s -- sh -c"));
    let mut child = command.arg("kill -TERM $PPID; yes >&2").stderr(errors).spawn().unwrap();
    assert!(soon("it to stop", child.wait()).await.unwrap().success());
    sandbox.until_depth(&queue, 1).await;
}

#[tokio::test]
async fn a_command_gets_the_headers_and_those_too_large_for_a_variable_in_a_file() {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue("work").await;
    let message = || Message::bytes("").to_queue(&queue);
    let small = message().header("n", 7_i32).header("text", "$(a)\0");
    sandbox.send([small, message().header("large", "\u{1}".repeat(30_000))]).await;
    let script = r#"printf 'got %s\n' "${SUREHOP_HEADERS:-$(wc -c <"$SUREHOP_HEADERS_FILE")}""#;
    let process = consume(&sandbox, &queue, script);
    process.until_output("got 180012").await;
    assert!(
        process.output().contains(r#"got {"n":7,"text":"$(a)\u0000"}"#),
        "{}",
        process.output()
    );
}
