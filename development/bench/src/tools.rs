//! The `surehop` command on a backlog: the speed of a move and of a search, and the memory of each tool.

use std::cell::Cell;

use surehop_consumer::Message;
use surehop_testkit::*;
use tokio::time::sleep;

use crate::bare;
use crate::measure::*;

const BACKLOG: u32 = 1_000_000;

/// Runs the command to its end, and gives its peak memory.
async fn surehop(words: &str) -> f64 {
    let mut command = Process::command(crate::beside_this_program("surehop"));
    let mut process = Process::spawn(command.args(words.split(' ')).env("AMQP_URL", amqp_url()));
    let (id, mut peak) = (process.id(), 0.0);
    while process.is_running() {
        peak = memory(id, "VmHWM").unwrap_or(peak);
        sleep(millis(20)).await;
    }
    assert!(process.wait().await.success(), "{}", process.output());
    peak
}

pub async fn run() {
    let sandbox = Sandbox::new().await;
    let from = sandbox.queue("from").await;
    let moving = async |to: &str| {
        bare::publish_to(&sandbox, &from, MESSAGES).await;
        until_quiet().await;
        let watch = Stopwatch::start();
        surehop(&format!("queue move {from} {to}")).await;
        watch.stop(MESSAGES)
    };
    let [moves, baselines] = side_by_side!(FEW_ROUNDS =>
        filling(&sandbox, MESSAGES, &moving),
        bare::publish(&sandbox),
    );
    report_ratio("queue move", &moves, "bare lapin's publishing", &baselines);

    search(&sandbox).await;

    let (to, folder) = (sandbox.queue("to").await, tempfile::tempdir().unwrap());
    let file = folder.path().join("export.jsonl").display().to_string();
    bare::publish_to(&sandbox, &from, BACKLOG).await;
    for (tool, arguments, ends_in) in [
        ("move", format!("{from} {to}"), Some(&to)),
        ("export", format!("{to} {file} --remove --yes"), None),
        ("import", format!("{from} {file}"), Some(&from)),
    ] {
        let peak = surehop(&format!("queue {tool} {arguments}")).await;
        for queue in [&from, &to] {
            sandbox.until_depth(queue, if ends_in == Some(queue) { BACKLOG } else { 0 }).await;
        }
        println!("{:<52} peak {peak:.0} MiB", format!("queue {tool}, 1,000,000 messages"));
    }
}

/// For the last of a queue, by its body. The command fails if it finds none.
async fn search(sandbox: &Sandbox) {
    let (queue, peak) = (sandbox.queue("search").await, Cell::new(0.0_f64));
    let dlq = format!("{queue}.dlq");
    let searching = async || {
        bare::publish_to(sandbox, &dlq, MESSAGES).await;
        sandbox.send([Message::bytes(r#"{"name": "Zo\u00eb"}"#).to_queue(&dlq)]).await;
        until_quiet().await;
        let watch = Stopwatch::start();
        let used = surehop(&format!("dlq show {queue} --contains zoë")).await;
        let speed = watch.stop(MESSAGES);
        peak.set(peak.get().max(used));
        sandbox.until_depth(&dlq, MESSAGES + 1).await;
        surehop(&format!("queue purge {dlq} --yes")).await;
        speed
    };
    let [searches, baselines] = side_by_side!(FEW_ROUNDS => searching(), bare::publish(sandbox));
    report_ratio("a search", &searches, "bare lapin's publishing", &baselines);
    println!("{:<52} peak {:.0} MiB", "a search", peak.get());
}
