//! `surehop consume` with an HTTP worker, beside its command mode and a consumer in Rust.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use axum::Router;
use axum::body::Bytes;
use axum::routing::post;
use axum::serve::ListenerExt;
use surehop_testkit::*;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use crate::consume::{emptying, with_defaults};
use crate::measure::*;

const CONCURRENCY: &str = "16";
const COMMANDS: u32 = 2000;
const INTERPRETERS: u32 = 300;

fn consume(queue: &str, arguments: &[&str]) -> Process {
    let mut command = Process::command(crate::beside_this_program("surehop"));
    command.args(["consume", queue, "--concurrency", CONCURRENCY]).args(arguments);
    Process::spawn(command.env("AMQP_URL", amqp_url()))
}

/// The worker reads the body and answers 200.
async fn pushing(queue: &str) -> Speed {
    let (seen, enough) = (Arc::new(AtomicU32::new(0)), Arc::new(Notify::new()));
    let signal = enough.clone();
    let worker = Router::new().route(
        "/",
        post(async move |_: Bytes| {
            if seen.fetch_add(1, Ordering::Relaxed) + 1 == MESSAGES {
                signal.notify_one();
            }
        }),
    );
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let listener = listener.tap_io(|socket| socket.set_nodelay(true).unwrap());
    let _serving =
        AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, worker).into_future()));
    let (watch, mut process) = (Stopwatch::start(), consume(queue, &["--url", &url]));
    soon("the worker has all", enough.notified()).await;
    let speed = watch.stop(MESSAGES);
    assert!(process.end(Signal::SIGTERM).await.success());
    speed
}

/// `command` must print one line.
async fn running(queue: &str, count: u32, command: &[&str]) -> Speed {
    let (watch, mut process) = (Stopwatch::start(), consume(queue, &[&["--"], command].concat()));
    eventually("all have run", async || process.output().lines().count() == count as usize).await;
    let speed = watch.stop(count);
    assert!(process.end(Signal::SIGTERM).await.success());
    speed
}

pub async fn run() {
    let sandbox = Sandbox::new().await;
    let python = ["/usr/bin/python3", "-c", "import json, sys; sys.stdin.read(); print()"];
    let [in_rust, pushed, echoed, interpreted] = side_by_side!(FEW_ROUNDS =>
        with_defaults(&sandbox),
        emptying(&sandbox, MESSAGES, pushing),
        emptying(&sandbox, COMMANDS, async |queue| running(queue, COMMANDS, &["echo"]).await),
        emptying(&sandbox, INTERPRETERS, async |queue| running(queue, INTERPRETERS, &python).await),
    );
    report_ratio("push to an HTTP worker", &pushed, "the Rust consumer", &in_rust);
    report_ratio("push to an HTTP worker", &pushed, "a Python command", &interpreted);
    report_ratio("push to an HTTP worker", &pushed, "the command echo", &echoed);
}
