//! A relay with 100,000 schedules: how late they are, a crowd in one second, and what they cost.

use chrono::{DateTime, TimeDelta, Timelike, Utc};
use surehop_consumer::{Message, Occurrence};
use surehop_outbox_relay::Relay;
use surehop_testkit::*;
use tokio::time::{Instant, sleep};

use crate::drain::{USUAL, drain_fresh, drain_with};
use crate::measure::*;
use crate::outbox::*;

const SCHEDULES: u32 = 100_000;
const CROWD: u32 = 10_000;
/// With 100,000 schedules, 167 fire each second.
const INTERVAL_MS: u32 = 600_000;
const SAMPLES: usize = 5000;

/// `timing` is columns, and SQL for their values.
async fn add(db: &TestDatabase, queue: &str, count: u32, (columns, values): (&str, &str)) {
    let name =
        db.engine.pick(format!("'{queue}' || n"), format!("CONCAT('{queue}', n)"), String::new());
    db.execute(&format!(
        "INSERT INTO surehop_outbox_schedules (name, exchange, routing_key, body, {columns}) \
         SELECT {name}, '', '{queue}', 'x', {values} FROM {}",
        TestDatabase::numbers(count)
    ))
    .await;
}

async fn until_planned(db: &TestDatabase) {
    let unplanned = "SELECT id FROM surehop_outbox_schedules WHERE look_at = 0 LIMIT 1";
    while !db.integers(unplanned).await.is_empty() {
        sleep(millis(100)).await;
    }
}

fn lateness_of(arrival: &Arrival, now: (Instant, DateTime<Utc>)) -> std::time::Duration {
    let due = Occurrence::of(&Message::bytes("").id(&arrival.id)).unwrap().at;
    (now.1 - (now.0 - arrival.at) - due).to_std().expect("it came early")
}

async fn take_lateness(tap: &mut Tap, count: usize) -> Vec<std::time::Duration> {
    let (arrivals, doubles) = tap.take_distinct(count).await;
    assert_eq!(doubles, 0);
    let now = (Instant::now(), Utc::now());
    arrivals.iter().map(|arrival| lateness_of(arrival, now)).collect()
}

pub async fn run() {
    let sandbox = Sandbox::new().await;
    for (engine, name) in SERVERS {
        let db = TestDatabase::migrated(engine).await;
        let [steady, crowd] =
            [sandbox.queue(&unique("steady")).await, sandbox.queue(&unique("crowd")).await];
        let first = Utc::now().timestamp_micros() - i64::from(INTERVAL_MS) * 1000;
        let spread = format!("{INTERVAL_MS}, {first} + n * {}", INTERVAL_MS * 1000 / SCHEDULES);
        add(&db, &steady, SCHEDULES, ("every_ms, timed_since", &spread)).await;

        let measure = async {
            let (mut tap, start) = (sandbox.tap(&steady).await, Instant::now());
            until_planned(&db).await;
            println!(
                "{:<52} {:.1?}",
                format!("{name}, 100,000 new schedules are planned in"),
                start.elapsed()
            );
            sleep(seconds(2)).await;
            tap.rest().await;
            report_times(
                &format!("{name}, 100,000 schedules, 167 a second"),
                take_lateness(&mut tap, SAMPLES).await,
            );

            let (mut tap, at) = (sandbox.tap(&crowd).await, Utc::now() + TimeDelta::seconds(6));
            let cron = format!("'{} {} {} * * *'", at.second(), at.minute(), at.hour());
            add(&db, &crowd, CROWD, ("cron", &cron)).await;
            report_times(
                &format!("{name}, 10,000 more at one instant"),
                take_lateness(&mut tap, CROWD as usize).await,
            );
        };
        relaying(&db, &sandbox, measure).await;

        // What falls due between two rounds is no part of a round.
        db.execute("UPDATE surehop_outbox_schedules SET catch_up = 0").await;
        let beside_schedules = async || {
            relaying(&db, &sandbox, sleep(seconds(2))).await;
            drain_with(Relay::new(&db.database, &sandbox.broker), &db, &sandbox, USUAL).await
        };
        let [clean, burdened] =
            side_by_side!(FEW_ROUNDS => drain_fresh(engine, &sandbox, USUAL), beside_schedules());
        report_ratio(
            &format!("{name}, drain beside those schedules"),
            &burdened,
            "its own rate",
            &clean,
        );
    }
}
