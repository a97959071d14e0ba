//! Settings and columns either do what they appear to say, or are refused.

use surehop_migrations::internal::Statement;
use surehop_outbox_relay::*;
use surehop_testkit::*;
use tokio::time::Instant;

use crate::fixture::*;

on_every_database!(
    a_schedule_that_is_renamed_in_the_file_has_one_name,
    two_outboxes_give_a_schedule_ids_of_their_own
);

async fn a_schedule_that_is_renamed_in_the_file_has_one_name(engine: Engine) {
    let f = Fixture::new(engine).await;
    let same_message = Message::bytes("sales").to_queue("q");
    let applications = Schedule::new("app's", Timing::every(seconds(3600)).unwrap(), same_message);
    f.admin().set_schedule(&applications).await.unwrap();
    for (name, every, tenant) in [
        ("report", "1h", "acme"),
        ("sales-report", "1h", "acme"),
        ("another-tenant's", "1h", "globex"),
        ("daily", "24h", "acme"),
    ] {
        let schedule = format!(
            "name = \"{name}\"\nevery = '{every}'\nrouting_key = 'q'\nbody = 'sales'\n\
             headers = {{ tenant = '{tenant}', n = 7 }}"
        );
        let config =
            file(&format!("[[outbox]]\nmax_attempts = '3'\n[[outbox.schedule]]\n{schedule}"));
        active_worker(f.worker("run --config").arg(config.path())).await.end(Signal::SIGTERM).await;
    }
    let schedules = f.admin().schedules("", 10).await.unwrap();
    let mut names = Vec::from_iter(schedules.iter().map(|schedule| &*schedule.name));
    names.sort_unstable();
    assert_eq!(names, ["another-tenant's", "app's", "daily", "sales-report"]);
}

async fn two_outboxes_give_a_schedule_ids_of_their_own(engine: Engine) {
    let (f, other) = (Fixture::new(engine).await, TestDatabase::migrated(engine).await);
    let report =
        Schedule::new("report", Timing::cron("* * * * * *", "UTC").unwrap(), f.message(""));
    let relays = [&f.db, &other].map(|db| Relay::new(&db.database, &f.sandbox.broker));
    let _running = relays.map(|relay| start(relay.schedule(report.clone())));
    let (mut tap, mut ids) = (f.tap().await, std::collections::HashMap::new());
    loop {
        let arrival = tap.next().await;
        if let Some(first) = ids.insert(Occurrence::of(&arrival).unwrap().at, arrival.id.clone()) {
            break assert_ne!(first, arrival.id);
        }
    }
}

#[tokio::test]
async fn a_flag_that_the_file_overrules_is_refused_and_one_beats_a_variable() {
    let [production, staging] = [(); 2].map(|()| TestDatabase::empty(Engine::Sqlite));
    let (production, staging) = (production.await, staging.await);
    let config = file(&format!("[[outbox]]\ndatabase_url = '{}'", production.url));
    let mut both = worker("migrate --database-url");
    let said = refusal(both.arg(&staging.url).arg("--config").arg(config.path())).await;
    assert!(said.contains("--database-url would be ignored"), "{said}");

    let (url_file, mut by_file) = (file(&staging.url), worker("migrate --database-url-file"));
    Process::succeed(by_file.arg(url_file.path()).env("DATABASE_URL", &production.url)).await;
    assert_eq!(staging.count("1 = 1").await, 0);
    assert!(
        production
            .database
            .session()
            .execute(Statement::once("SELECT 1 FROM surehop_outbox"))
            .await
            .is_err()
    );
}

#[tokio::test]
async fn a_limit_takes_a_pattern_and_refuses_a_mistyped_exchange() {
    let f = Fixture::new(Engine::Sqlite).await;
    let hourly = || Limiter::window("2/1h".parse().unwrap());
    let mistyped = f.relay().limit(DestinationLimit::exchange(f.sandbox.name("mial"), hourly()));
    let error = mistyped.run(std::future::pending()).await.unwrap_err().to_string();
    assert!(error.contains("mial, which does not exist"), "{error}");

    let stray = f.relay().limit(DestinationLimit::route(&f.exchange, "marketing*", hourly()));
    let error = stray.run(std::future::pending()).await.unwrap_err().to_string();
    assert!(error.contains("inside a word"), "{error}");

    let keys = ["marketing.a", "marketing.b", "marketing.c"];
    for key in keys {
        f.bind(key).await;
    }
    f.db.enqueue(keys.map(|key| f.message(key).to(&f.exchange, key))).await;
    let broad =
        DestinationLimit::route(&f.exchange, "#", Limiter::window("99/1s".parse().unwrap()));
    let narrow = DestinationLimit::route(&f.exchange, "marketing.*", hourly());
    let _running = start(f.relay().limit(broad).limit(narrow));
    let mut tap = f.tap().await;
    tap.take(2).await;
    f.db.enqueue([f.message("unlimited")]).await;
    assert_eq!(tap.texts(1).await, ["unlimited"]);
}

#[tokio::test]
async fn a_row_with_an_x_delay_header_waits_and_one_with_a_rounded_integer_is_parked() {
    let f = Fixture::new(Engine::Postgres).await;
    let (mut tap, began) = (f.tap().await, Instant::now());
    f.db.enqueue([f.message("late").header("x-delay", 700), f.message("big").header("n", 7)]).await;
    f.db.execute(
        "UPDATE surehop_outbox SET headers = '{\"n\": 100000000000000000001}' WHERE id = 2",
    )
    .await;
    let _running = start(f.relay());
    assert!(tap.next().await.at - began >= millis(700));
    assert!(f.until_parked(1).await[0].reason.contains("over 64 bits"));
}

#[tokio::test]
async fn on_mysql_a_timer_in_local_time_or_with_no_date_is_parked() {
    let f = Fixture::new(Engine::MySql).await;
    let mut tx = f.db.begin().await;
    tx.execute("SET time_zone = '-05:00', sql_mode = ''").await;
    for (body, time) in [
        ("local", "NOW() + INTERVAL 30 MINUTE"),
        ("zero", "'0000-00-00 00:00:00'"),
        ("overdue", "NOW() - INTERVAL 30 MINUTE"),
        ("now", "UTC_TIMESTAMP()"),
    ] {
        let values = format!("'{}', 'good', '{body}', {time}", f.exchange);
        tx.execute(&format!(
            "INSERT INTO surehop_outbox (exchange, routing_key, body, deliver_at) VALUES ({values})"
        ))
        .await;
    }
    tx.commit().await;
    let _running = start(f.relay());
    let mut tap = f.tap().await;
    assert_eq!(tap.texts(2).await, ["overdue", "now"]);
    let parked = f.until_parked(2).await;
    assert!(parked[0].reason.contains("UTC_TIMESTAMP") && parked[1].reason.contains("no date"));
    assert_eq!(f.admin().retry(&[parked[1].id]).await.unwrap(), 1);
    assert_eq!(tap.texts(1).await, ["zero"]);
}
