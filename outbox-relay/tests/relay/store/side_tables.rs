//! Rows go on without the tables that serve one feature each, and the log says once what is lost.

use surehop_testkit::*;

use crate::fixture::*;

const COSTS: [&str; 3] = ["no schedule runs", "a timer that has fired", "by their ids only"];

on_database_servers!(a_login_needs_no_grant_for_a_feature_that_it_does_not_use);
on_every_database!(a_missing_table_is_an_error_that_names_migrate);

/// Sends a timer, for which a relay with a history meets each of those tables.
async fn send_a_timer(f: &Fixture, tap: &mut Tap) {
    f.db.enqueue([f.message("timer").delay(millis(1)).scoped_timer_key("order", 7)]).await;
    assert_eq!(tap.texts(1).await, ["timer"]);
    f.db.until_empty().await;
}

async fn assert_each_cost_is_logged_once(worker: &Process, with_words: &str) {
    for cost in COSTS {
        worker.until_output(cost).await;
        let output = worker.output();
        let lines: Vec<_> = output.lines().filter(|line| line.contains(cost)).collect();
        assert!(matches!(lines[..], [line] if line.contains(with_words)), "{output}");
    }
}

async fn a_login_needs_no_grant_for_a_feature_that_it_does_not_use(engine: Engine) {
    let f = Fixture::new(engine).await;
    let (login, url) = f.db.bare_login().await;
    for suffix in ["", "_lease", "_sent", "_log", "_schema"] {
        let grant =
            format!("GRANT SELECT, INSERT, UPDATE, DELETE ON surehop_outbox{suffix} TO {login}");
        f.db.execute(&grant).await;
    }
    let mut run = f.worker("run --history 1h --lease 1s");
    let worker = active_worker(run.env("DATABASE_URL", url)).await;
    let mut tap = f.tap().await;
    send_a_timer(&f, &mut tap).await;

    // In a new term, it meets each refusal again.
    f.db.execute("UPDATE surehop_outbox_lease SET token = token + 1").await;
    worker.until_output("another relay has taken over").await;
    send_a_timer(&f, &mut tap).await;
    assert_each_cost_is_logged_once(&worker, "lacks a grant").await;
}

async fn a_missing_table_is_an_error_that_names_migrate(engine: Engine) {
    let f = Fixture::new(engine).await;
    let worker = active_worker(&mut f.worker("run --history 1h")).await;
    for suffix in ["schedules", "fired", "sent_keys"] {
        f.db.execute(&format!("DROP TABLE surehop_outbox_{suffix}")).await;
    }
    send_a_timer(&f, &mut f.tap().await).await;
    assert_each_cost_is_logged_once(&worker, "run `outbox-relay migrate`").await;
}
