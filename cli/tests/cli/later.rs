//! Schedules, keyed timers and sagas, by command and in the console.

use serde_json::json;
use surehop_consumer::*;
use surehop_outbox_relay::Relay;
use surehop_testkit::*;

use crate::console::Console;
use crate::{json, refusal, surehop};

on_every_database!(
    a_schedule_is_set_run_and_removed,
    the_console_adds_and_changes_a_schedule,
    a_stuck_saga_and_a_keyed_timer_are_shown,
);

#[tokio::test]
async fn next_prints_instants_and_needs_no_server() {
    let next = |cron, zone| {
        let mut command = Process::command(env!("CARGO_BIN_EXE_surehop"));
        command.args(["schedule", "next", "--cron", cron, "--zone", zone]);
        command.args(["--after", "2027-03-27T13:00:00+01:00", "--count", "2"]);
        command
    };
    let output = Process::succeed(&mut next("30 2 * * *", "Europe/Berlin")).await;
    assert_eq!(output, "2027-03-28T01:00:00Z\n2027-03-29T00:30:00Z\n");
    assert!(refusal(&mut next("0 0 31 2 *", "UTC")).await.contains("never fires"));
    assert!(refusal(&mut next("0 0 * * *", "Berlin")).await.contains("IANA"));
}

async fn a_schedule_is_set_run_and_removed(engine: Engine) {
    let (sandbox, db) = (Sandbox::new().await, TestDatabase::migrated(engine).await);
    let queue = sandbox.queue("jobs").await;
    let command = |words: &str| surehop(&sandbox, &format!("{words} --database-url {}", db.url));
    let set = format!("schedule set report --every 1h --exchange= --key {queue} --body sales");
    for changed in [true, false] {
        assert_eq!(json(&mut command(&set)).await["changed"], changed);
    }
    let finding = async || {
        let report = json(&mut command("doctor")).await.to_string();
        ["none is overdue", "overdue: 1"].map(|words| report.contains(words))
    };
    db.execute("UPDATE surehop_outbox_schedules SET timed_since = 0, done_until = 0, catch_up = 0")
        .await;
    assert_eq!(finding().await, [false, true]);

    let work = async {
        eventually("the doctor is content", async || finding().await == [true, false]).await;
        for verb in ["pause", "run"] {
            Process::succeed(&mut command(&format!("schedule {verb} report"))).await;
        }
        assert_eq!(sandbox.tap(&queue).await.texts(1).await, ["sales"]);
    };
    Relay::new(&db.database, &sandbox.broker).run(work).await.unwrap();
    let listed = json(&mut command("schedule list")).await;
    assert!(listed[0]["paused"] == true && listed[0]["last_run"].is_string(), "{listed}");
    Process::succeed(&mut command("schedule remove report")).await;
    assert!(refusal(&mut command("schedule resume report")).await.contains("no schedule"));
    assert_eq!(json(&mut command("schedule list")).await, json!([]));
}

async fn the_console_adds_and_changes_a_schedule(engine: Engine) {
    let (sandbox, db) = (Sandbox::new().await, TestDatabase::migrated(engine).await);
    let console = Console::start(&sandbox, &["--database-url", &db.url]).await;
    let post = async |path: &str, form: &str| {
        let answer = console
            .post(path)
            .header("origin", &console.url)
            .body(form.to_owned())
            .send()
            .await
            .unwrap();
        (answer.status().as_u16(), answer.text().await.unwrap())
    };
    let page = async || console.get("/schedules").send().await.unwrap().text().await.unwrap();
    let add = "name=%3Cb%3E&zone=UTC&catch_up=last&routing_key=jobs&body=sales";
    let (status, form) = post("/schedule", &format!("{add}&cron=0+0+30+2+*")).await;
    assert!(status == 422 && form.contains("never fires") && form.contains("sales"), "{form}");
    assert_eq!(post("/schedule", &format!("{add}&cron=0+0+29+2+*")).await.0, 303);
    eventually("it is listed", async || page().await.contains("-02-29T00:00:00Z")).await;
    assert!(
        !page().await.contains("<b>")
            && post("/schedule", &format!("{add}&every=1h")).await.1.contains("already")
    );

    assert_eq!(post("/schedule", "is_change=true&name=%3Cb%3E&every=5m&catch_up=3").await.0, 303);
    assert_eq!(post("/act?action=Pause&schedule=%3Cb%3E", "").await.0, 303);
    eventually("it is changed", async || {
        page().await.contains("every 5m") && page().await.contains("Resume")
    })
    .await;
    assert_eq!(db.texts("SELECT body FROM surehop_outbox_schedules").await, ["sales"]);
    for malformed in ["action=Remove", "action=Drop&schedule=a", "action=Run&schedule=a&row=1"] {
        assert_eq!(post(&format!("/act?{malformed}"), "").await.0, 400);
    }
}

async fn a_stuck_saga_and_a_keyed_timer_are_shown(engine: Engine) {
    let (sandbox, db) = (Sandbox::new().await, TestDatabase::migrated(engine).await);
    let command = |words: &str| surehop(&sandbox, &format!("{words} --database-url {}", db.url));
    db.execute(
        r#"INSERT INTO surehop_inbox_sagas VALUES ('order', '7', '"<b>"', 2, 'saga:7', 1, 1, NULL),
           ('order', '8', '"Waiting"', 2, 'saga:8', 1, 1, NULL), ('order', '9', '"Done"', 2, '', 1, 1, 1)"#,
    )
    .await;
    let (mut tx, timer) = (db.begin().await, Message::bytes("").to_queue("q").delay(seconds(3600)));
    Outbox::new().enqueue_keyed(&mut tx, timer.timer_key("saga:8"), Keyed::Throttle).await.unwrap();
    tx.commit().await;
    for (flags, keys) in
        [("", "78"), (" --all", "789"), (" --stuck 1h", "7"), (" --saga order --after 7", "8")]
    {
        let listed = json(&mut command(&format!("saga list{flags}"))).await;
        assert_eq!(
            String::from_iter(
                listed.as_array().unwrap().iter().map(|one| one["key"].as_str().unwrap())
            ),
            keys
        );
    }
    assert!(Process::succeed(&mut command("saga show order 8")).await.contains("or 1 timeout"));
    assert!(json(&mut command("doctor")).await.to_string().contains("no timeout to come: 1"));
    let console = Console::start(&sandbox, &["--database-url", &db.url]).await;
    for path in ["/sagas?stuck=true", "/saga?saga=order&key=7"] {
        let page = console.get(path).send().await.unwrap().text().await.unwrap();
        assert!(page.contains("&#60;b&#62;") && !page.contains("Waiting"), "{page}");
    }

    // A keyed timer's row has a negative number.
    let row = json(&mut command("outbox list --state scheduled")).await["rows"][0]["id"].clone();
    assert!(Process::succeed(&mut command(&format!("outbox show {row}"))).await.contains("saga:8"));
    Process::succeed(&mut command(&format!("outbox cancel {row} --yes"))).await;
    assert_eq!(db.count("1 = 1").await, 0);
}
