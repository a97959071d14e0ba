use surehop_testkit::*;
use tokio::time::Instant;

use crate::{file, refusal, surehop};

#[tokio::test]
async fn exit_zero_means_confirmed_and_routed() {
    let sandbox = Sandbox::new().await;
    let (exchange, queue) = sandbox.route("created").await;
    let (mut tap, start) = (sandbox.tap(&queue).await, Instant::now());
    let publish = |rest: &str| surehop(&sandbox, &format!("publish --exchange {exchange} {rest}"));

    Process::succeed(&mut publish(
        "--key created --id m-1 --delay 500ms --header a=b=c --body -$(x)",
    ))
    .await;
    let arrival = tap.next().await;
    assert_eq!(
        (&*arrival.id, &*arrival.text(), arrival.headers.text("a")),
        ("m-1", "-$(x)", Some("b=c"))
    );
    assert!(arrival.at >= start + millis(500));

    for (rest, named) in [
        ("--key creatd --body x", "routing key \"creatd\""),
        ("--key created --body x --delay 500d", "490 days"),
        ("--key created --body x --delay soon", "--delay"),
        ("--key created --body x --limit 0/1s", "count is 0"),
        ("--key created --body x --amqp-url amqp://u:s3cret@host:port", "invalid AMQP URL"),
        ("--key created --lines /no/such/file", "cannot read"),
    ] {
        let (code, output) = Process::run(&mut publish(rest)).await;
        assert!(
            matches!(code, Some(1 | 2)) && output.contains(named) && !output.contains("s3cret"),
            "{rest}: {output}"
        );
    }
    tap.assert_empty().await;
}

#[tokio::test]
async fn lines_give_the_same_messages_however_the_file_was_saved() {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue("mail").await;
    let mut tap = sandbox.tap(&queue).await;
    for text in ["one\n zwö\n", "\u{feff}one\r\n\r\n \t\r\n zwö", "\none\n\u{feff} zwö\n\n"] {
        let mut command =
            surehop(&sandbox, &format!("publish --exchange  --key {queue} --max-body 5 --lines -"));
        Process::succeed(command.stdin(file(text).reopen().unwrap())).await;
        assert_eq!(Vec::from_iter(tap.rest().await.iter().map(Arrival::text)), ["one", " zwö"]);
    }
}

#[tokio::test]
async fn a_bad_line_is_named_with_what_was_and_was_not_sent() {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue("mail").await;
    let (mut tap, words) = (
        sandbox.tap(&queue).await,
        format!("publish --exchange  --key {queue} --id run --max-body 100 --lines"),
    );
    for (bad, named) in [
        (&b"\xff\xfea\0"[..], "not UTF-8"),
        (b"a\rb", "carriage return"),
        (&[b'x'; 200], "100 bytes"),
    ] {
        let lines = file([b"one\n\n", bad, b"\nfour\n"].concat());
        let (code, output) = Process::run(surehop(&sandbox, &words).arg(lines.path())).await;
        assert!(
            code == Some(1)
                && output.contains("line 3: ")
                && output.contains(named)
                && output.contains("1 sent"),
            "{output}"
        );
        assert_eq!(
            Vec::from_iter(tap.rest().await.iter().map(|arrival| arrival.body.clone())),
            ["one"]
        );
    }
    let (code, output) = Process::run(surehop(&sandbox, &words).arg("/dev/zero")).await;
    assert!(
        code == Some(1) && output.contains("line 1: it is over the limit"),
        "an endless line: {output}"
    );
}

#[tokio::test]
async fn two_processes_share_a_limit_or_a_stagger_by_its_name() {
    let sandbox = Sandbox::new().await;
    let (queue, lines) = (sandbox.queue("mail").await, file("x\n".repeat(10)));
    let mut tap = sandbox.tap(&queue).await;
    for (pacing, each, gap) in [
        ("--limit 5/1s", 5, 1000),
        ("--limit 5/1s --over-limit defer", 5, 1000),
        ("--stagger 150ms", 1, 150),
    ] {
        let words = format!(
            "publish --exchange  --key {queue} {pacing} --limit-key {} --lines",
            unique("key")
        );
        let (start, send) = (Instant::now(), async || {
            Process::succeed(surehop(&sandbox, &words).arg(lines.path())).await
        });
        tokio::join!(send(), send());
        for (arrival, n) in tap.take(20).await.iter().zip(0..) {
            assert!(arrival.at >= start + millis(n / each * gap), "{pacing}: {n}");
        }
    }
    let words =
        format!("publish --exchange  --key {queue} --limit 4/1h --over-limit refuse --lines");
    let (code, output) = Process::run(surehop(&sandbox, &words).arg(lines.path())).await;
    assert!(
        code == Some(1)
            && output.contains("lines 5-10: over the rate limit")
            && output.contains("4 sent"),
        "{output}"
    );
}

#[tokio::test]
async fn a_broker_that_asks_for_a_client_certificate_gets_one() {
    let servers = Servers::take_turn().await;
    let mut rabbit = servers.prepare("rabbitmq");
    let (Certificates { authority, certificate, key }, port) =
        (Certificates::new(rabbit.folder()), rabbit.spare_port());
    let settings = format!(
        "listeners.ssl.1 = 127.0.0.1:{port}\nssl_options.cacertfile = {authority}\n\
         ssl_options.certfile = {certificate}\nssl_options.keyfile = {key}\n\
         ssl_options.verify = verify_peer\nssl_options.fail_if_no_peer_cert = true"
    );
    rabbit.start_with(&[&settings]).await;
    let sandbox = Sandbox::on(&rabbit.url()).await;
    let queue = sandbox.queue("work").await;
    let words = format!(
        "publish --exchange= --key {queue} --body x --amqp-url amqps://localhost:{port} --amqp-ca {authority}"
    );
    assert!(refusal(&mut surehop(&sandbox, &words)).await.contains("cannot connect"));
    let words = format!("{words} --amqp-cert {certificate} --amqp-key {key}");
    Process::succeed(&mut surehop(&sandbox, &words)).await;
    sandbox.until_depth(&queue, 1).await;
}

#[tokio::test]
async fn a_second_run_of_a_changed_file_sends_each_line_once_in_effect() {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue("work").await;
    for lines in ["a\nb\nb\n", "new\r\na\r\nb\r\nb"] {
        let lines = crate::file(lines);
        let words = format!("publish --exchange= --key {queue} --id run --lines");
        Process::succeed(surehop(&sandbox, &words).arg(lines.path())).await;
    }
    let words = format!("consume {queue} --dedupe --prefetch 1 -- sh -c");
    let consumer = Process::spawn(surehop(&sandbox, &words).arg("echo ran $(cat)"));
    let skipped = || consumer.output().matches("skipped a duplicate").count();
    eventually("three are skipped", async || skipped() == 3).await;
    let output = consumer.output();
    let ran = Vec::from_iter(output.lines().filter_map(|line| line.strip_prefix("ran ")));
    assert_eq!(ran, ["a", "b", "b", "new"]);
}

#[tokio::test]
async fn a_flag_that_would_not_do_what_it_says_is_refused() {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue("work").await;
    for (flags, named) in
        [("--limit 1/1s --limit-key mail", "REDIS_URL"), ("--delay 5M", "minutes or months")]
    {
        let words = format!("publish --exchange= --key {queue} --body x {flags}");
        let output = crate::refusal(surehop(&sandbox, &words).env_remove("REDIS_URL")).await;
        assert!(output.contains(named), "{output}");
    }
}
