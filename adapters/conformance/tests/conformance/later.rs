//! Keyed timers and schedules.

use chrono::{TimeDelta, Utc};
use futures_util::future::join_all;
use surehop_consumer::{Keyed, Message};
use surehop_outbox_relay::OutboxAdmin;
use surehop_testkit::*;

use crate::library::{Call, Case};

/// The timers that are due in about so many hours.
async fn due_in(case: &Case, hours: i64, condition: &str) -> i64 {
    let [early, late] =
        [-60, 60].map(|slack| case.db.engine.due_in((hours * 3600 + slack) * 1_000_000));
    case.count(&format!("deliver_at BETWEEN {early} AND {late} AND {condition}")).await
}

/// SQLite has no routines, and its statements can neither hash a key nor answer in words.
fn lacks_routines(case: &Case) -> bool {
    case.library.is_plain_sql && case.db.engine == Engine::Sqlite
}

pub async fn a_key_has_one_timer_in_every_mode(case: Case) {
    let call_to = |route: &str, version: &str, hours: u64, mode| {
        let timer =
            Message::bytes(format!("é{version}")).to("jobs", route).delay(seconds(hours * 3600));
        Call::Keyed(Box::new(timer.timer_key("it's é")), mode)
    };
    let body = case.db.engine.pick("convert_from(body, 'UTF8')", "body", "CAST(body AS TEXT)");
    let has = |version: &str| format!("{body} = 'é{version}'");
    let call = |version, hours, mode| call_to("index", version, hours, mode);
    // Every way in must give a key the same row.
    let sqlx = crate::libraries::sqlx(case.target.clone()).await;
    let library = if lacks_routines(&case) { &sqlx } else { &case.library };
    let first = join_all(
        [library, library, &sqlx].map(|library| library.commit(call("a", 1, Keyed::IfAbsent))),
    );
    assert_eq!(first.await.iter().filter(|&&is_new| is_new).count(), 1);

    let debounce = |hours: u64| Keyed::Debounce { longest_wait: seconds(hours * 3600) };
    for (version, hours, mode, expected) in [
        ("b", 2, Keyed::IfAbsent, ("a", 1)),
        ("c", 2, Keyed::Throttle, ("c", 1)),
        ("c", 2, debounce(9), ("c", 2)),
        ("d", 3, debounce(3), ("d", 3)),
    ] {
        assert!(!library.commit(call(version, hours, mode)).await);
        let kept = format!("{} AND attempts = 0", has(expected.0));
        assert_eq!((due_in(&case, expected.1, &kept).await, case.count("1 = 1").await), (1, 1));
    }
    let tx = library.begin();
    assert!(tx.call(call("e", 2, debounce(1))).await.unwrap_err().contains("longest wait"));
    assert_eq!(tx.call(Call::Cancel("it's é".into())).await, Ok(true));
    assert_eq!(tx.call(call("f", 1, Keyed::Throttle)).await, Ok(true));
    tx.commit().await;

    let overdue = case.db.engine.due_in(-5_000_000);
    case.db.execute(&format!("UPDATE {} SET deliver_at = {overdue}", case.target.table)).await;
    assert!(library.commit(call("g", 1, Keyed::IfAbsent)).await);
    assert_eq!(case.count(&format!("{} AND id > 0 OR {} AND id < 0", has("f"), has("g"))).await, 2);

    // Another destination has a timer of its own, and one that was stored under another id counts.
    case.db.execute(&format!("UPDATE {} SET id = -7 WHERE id < 0", case.target.table)).await;
    for (route, is_new) in [("mail", true), ("index", false), ("mail", false)] {
        assert_eq!(library.commit(call_to(route, "h", 1, Keyed::Throttle)).await, is_new);
    }
    assert_eq!([case.count("id < 0").await, case.count(&has("h")).await], [2, 2]);
}

pub async fn a_timer_that_is_newer_than_the_snapshot_is_reached(case: Case) {
    let timer = |key: &str| Message::bytes("").to_queue("q").delay(seconds(3600)).timer_key(key);
    let library = &case.library;
    library.commit(Call::Enqueue(vec![timer("order-7")])).await;
    let [one, other] = [library.begin(), library.begin()];
    for (tx, key) in [(&one, "order-1"), (&other, "order-2")] {
        assert_eq!(tx.call(Call::Cancel(key.into())).await, Ok(false));
    }
    // Nobody waits for what those have locked: not for a key beside theirs, nor for the other's enqueue.
    library.commit(Call::Enqueue(["order-7", "order-8", "order-11"].map(timer).into())).await;
    for (tx, key) in [(&one, "order-1"), (&other, "order-2")] {
        tx.call(Call::Enqueue(vec![timer(key)])).await.unwrap();
    }
    assert_eq!(one.call(Call::Withdraw("order-7".into())).await, Ok(true));
    assert_eq!(other.call(Call::Shift("order-8".into(), TimeDelta::hours(1))).await, Ok(true));
    one.commit().await;
    other.commit().await;
    assert_eq!([due_in(&case, 1, "1 = 1").await, due_in(&case, 2, "1 = 1").await], [3, 1]);
    assert_eq!(case.count("1 = 1").await, 4);
}

pub async fn a_series_is_shifted_and_withdrawn(case: Case) {
    let reminder = |hours: u64| {
        Message::bytes("").to_queue("q").delay(seconds(hours * 3600)).scoped_timer_key("order", 7)
    };
    let library = &case.library;
    library.commit(Call::Enqueue(vec![reminder(2), reminder(5)])).await;
    for (key, hours, in_time) in
        [("order::7", 3, true), ("order::7", 0, true), ("order::7", -1, true), ("7", 1, false)]
    {
        assert_eq!(library.commit(Call::Shift(key.into(), TimeDelta::hours(hours))).await, in_time);
    }
    assert_eq!([due_in(&case, 4, "1 = 1").await, due_in(&case, 7, "1 = 1").await], [1, 1]);
    assert!(
        library.commit(Call::Reschedule("order::7".into(), Utc::now() + TimeDelta::hours(9))).await
    );
    assert_eq!([due_in(&case, 9, "id = 1").await, due_in(&case, 12, "id = 2").await], [1, 1]);

    let table = &case.target.table;
    case.db
        .execute(&format!("UPDATE {table} SET state = 'held', deliver_at = NULL WHERE id = 1"))
        .await;
    case.db
        .execute(&format!("INSERT INTO {table}_fired (timer_key, fired_at) VALUES ('order::8', 0)"))
        .await;
    let tx = library.begin();
    assert_eq!(tx.call(Call::Withdraw("order::7".into())).await, Ok(true));
    assert_eq!(tx.call(Call::Withdraw("order::8".into())).await, Ok(false));
    let never = if lacks_routines(&case) { Ok(false) } else { Err("not found".into()) };
    assert_eq!(tx.call(Call::Withdraw("order::9".into())).await, never);
    tx.commit().await;
    assert_eq!(case.count("1 = 1").await, 0);

    // `cancel` too reaches a due timer that waits behind its key.
    library.commit(Call::Enqueue(vec![reminder(1)])).await;
    case.db.execute(&format!("UPDATE {table} SET state = 'held', deliver_at = NULL")).await;
    assert!(library.commit(Call::Cancel("order::7".into())).await);
    assert_eq!(case.count("1 = 1").await, 0);
}

pub async fn a_schedule_commits_with_its_transaction(case: Case) {
    let (admin, name) = (OutboxAdmin::new(&case.db.database, case.target.table.clone()), "it's é");
    let tx = case.library.begin();
    assert_eq!(tx.call(Call::SetSchedule("gone".into(), String::new())).await, Ok(true));
    tx.roll_back().await;
    assert!(case.library.commit(Call::SetSchedule(name.into(), "é".into())).await);
    let [schedule] = &admin.schedules("", 9).await.unwrap()[..] else { panic!("not one") };
    assert!(schedule.name == name && schedule.next_run > Some(chrono::Utc::now()), "{schedule:?}");
    assert_eq!(admin.schedule_message(name).await.unwrap().unwrap().body, "é");
    for exists in [true, false] {
        assert_eq!(case.library.commit(Call::RemoveSchedule(name.into())).await, exists);
    }
}
