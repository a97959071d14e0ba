use chrono::{TimeDelta, Utc};
use futures_util::future::join_all;
use surehop_outbox_relay::*;
use surehop_testkit::*;

use crate::fixture::*;

on_every_database!(
    setting_it_again_changes_nothing,
    each_occurrence_is_enqueued_once_through_kills,
    a_downtime_is_caught_up_by_each_rule,
    bad_schedules_stop_no_good_one,
);
on_database_servers!(a_schedule_that_is_being_changed_holds_up_no_other);

fn each_second(f: &Fixture, name: &str) -> Schedule {
    Schedule::new(name, Timing::cron("* * * * * *", "UTC").unwrap(), f.message(name))
}

fn hourly(f: &Fixture, name: &str) -> Schedule {
    Schedule::new(name, Timing::every(seconds(3600)).unwrap(), f.message(name))
}

fn occurrence(id: &str) -> Occurrence {
    Occurrence::of(&Message::bytes("").id(id)).unwrap()
}

async fn setting_it_again_changes_nothing(engine: Engine) {
    let f = Fixture::new(engine).await;
    let name = "it's ? :name @ 😀";
    let set = async |schedule: Schedule| {
        let mut tx = f.db.begin().await;
        let changed = Outbox::new().set_schedule(&mut tx, &schedule).await.unwrap();
        tx.commit().await;
        changed
    };
    join_all((0..8).map(|_| set(hourly(&f, name)))).await;
    let (admin, row) =
        (f.admin(), "SELECT version + timed_since + done_until FROM surehop_outbox_schedules");
    let next_run = admin.schedules("", 9).await.unwrap()[0].next_run;
    assert!(admin.change_schedule(name, ScheduleChange::Pause).await.unwrap());
    let before = f.db.integers(row).await;
    assert!(!set(hourly(&f, name)).await);
    assert_eq!(f.db.integers(row).await, before);
    f.db.execute("UPDATE surehop_outbox_schedules SET cron = 'by hand'").await;
    assert!(set(hourly(&f, name)).await);

    let message = f.message("new").header("n", 1_i64).ordering_key("k").content_type("text/plain");
    assert!(set(Schedule::new(name, Timing::every(seconds(3600)).unwrap(), message.clone())).await);
    assert_eq!(admin.schedule_message(name).await.unwrap(), Some(message.id(name)));
    assert!(admin.schedules("", 9).await.unwrap()[0].paused);

    let (_relay, mut tap) = (start(f.relay()), f.tap().await);
    admin.change_schedule(name, ScheduleChange::RunNow).await.unwrap();
    let run = tap.next().await;
    assert_eq!(
        (run.text(), occurrence(&run.id).schedule, occurrence(&run.id).is_extra),
        ("new".into(), name.into(), true)
    );
    admin.change_schedule(name, ScheduleChange::Resume).await.unwrap();
    let status = admin.schedules("", 9).await.unwrap().remove(0);
    assert_eq!((status.last_run, status.next_run), (Some(occurrence(&run.id).at), next_run));
    assert!(!admin.change_schedule("another", ScheduleChange::Remove).await.unwrap());
}

async fn each_occurrence_is_enqueued_once_through_kills(engine: Engine) {
    let f = Fixture::new(engine).await;
    // A resend after a kill is allowed, so the inserts themselves are counted.
    f.db.execute("CREATE TABLE enqueued (message_id TEXT)").await;
    let note = "INSERT INTO enqueued SELECT NEW.message_id WHERE NEW.id > 0";
    let trigger = "CREATE TRIGGER note AFTER INSERT ON surehop_outbox FOR EACH ROW";
    f.db.execute(&engine.pick(
        format!("CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {note}; RETURN NULL; END $$; {trigger} EXECUTE FUNCTION note()"),
        format!("{trigger} {}", note.replace("WHERE", "FROM DUAL WHERE")),
        format!("{trigger} BEGIN {note}; END"),
    ))
    .await;
    let config = file(&format!(
        "[[outbox]]\r\n[[outbox.schedule]]\r\nname = 'tick'\r\ncron = '* * * * * *'\r\n\
         catch_up = 'Skip'\r\nexchange = '{}'\r\nrouting_key = 'good'\r\n",
        f.exchange
    ));
    let worker = || Process::spawn(f.worker("run --lease 1s --config").arg(config.path()));
    let (mut tap, mut active) = (f.tap().await, worker());
    for signal in [Signal::SIGKILL, Signal::SIGTERM, Signal::SIGKILL, Signal::SIGKILL] {
        active.until_output("now the active one").await;
        let standby = worker();
        for _ in 0..2 {
            assert!(occurrence(&tap.next().await.id).at <= Utc::now(), "it came early");
        }
        active.signal(signal);
        active = standby;
    }
    let end = Utc::now();
    while occurrence(&tap.next().await.id).at <= end {}
    let ids = f.db.texts("SELECT message_id FROM enqueued ORDER BY 1").await;
    let gaps = ids.windows(2).map(|pair| occurrence(&pair[1]).at - occurrence(&pair[0]).at);
    assert_eq!(Vec::from_iter(gaps), vec![TimeDelta::seconds(1); ids.len() - 1], "{ids:?}");
}

async fn a_downtime_is_caught_up_by_each_rule(engine: Engine) {
    let f = Fixture::new(engine).await;
    let rules = [
        ("a", CatchUp::Skip),
        ("b", CatchUp::Last),
        ("c", CatchUp::UpTo(3)),
        ("d", CatchUp::UpTo(1000)),
    ];
    for (name, rule) in rules {
        f.admin().set_schedule(&hourly(&f, name).catch_up(rule)).await.unwrap();
    }
    let back = 330 * 60_000_000_i64;
    let five_hours_and_a_half =
        format!("timed_since = timed_since - {back}, done_until = done_until - {back}");
    f.db.execute(&format!(
        "UPDATE surehop_outbox_schedules SET {five_hours_and_a_half}, look_at = 0"
    ))
    .await;
    assert!(f.admin().schedule_lag().await.unwrap() >= seconds(330 * 60));

    let (_relay, mut tap) = (start(f.relay()), f.tap().await);
    let mut sent = tap.take(9).await;
    sent.sort_by_key(Arrival::text);
    let hours_ago = |run: &Arrival| {
        format!("{}{}", run.text(), (Utc::now() - occurrence(&run.id).at).num_hours())
    };
    assert_eq!(Vec::from_iter(sent.iter().map(hours_ago)).join(" "), "b0 c2 c1 c0 d4 d3 d2 d1 d0");
    f.db.until_empty().await;
    tap.assert_empty().await;
    assert!(f.admin().schedule_lag().await.unwrap().is_zero());
}

async fn bad_schedules_stop_no_good_one(engine: Engine) {
    let f = Fixture::new(engine).await;
    let (numbers, name) = (
        TestDatabase::numbers(10_000),
        engine.pick("'bad' || n", "CONCAT('bad', n)", "'bad' || n"),
    );
    f.db.execute(&format!(
        "INSERT INTO surehop_outbox_schedules (name, cron, exchange, routing_key, body) \
         SELECT {name}, '61 * * * *', '', 'q', '' FROM {numbers}"
    ))
    .await;
    f.db.execute(engine.pick(
        "ALTER TABLE surehop_outbox ADD CHECK (routing_key <> 'refused')",
        "ALTER TABLE surehop_outbox ADD CHECK (routing_key <> 'refused')",
        "CREATE TRIGGER refuse BEFORE INSERT ON surehop_outbox WHEN NEW.routing_key = 'refused' \
         BEGIN SELECT RAISE(ABORT, 'no'); END",
    ))
    .await;
    f.db.execute(&format!(
        "INSERT INTO surehop_outbox_schedules (name, cron, exchange, routing_key, body) VALUES \
         ('a refused', '* * * * * *', '', 'refused', ''), ('by SQL', '* * * * * *', '{}', 'good', 'by SQL')",
        f.exchange
    ))
    .await;
    let unroutable = Schedule::new("lost", Timing::every(seconds(1)).unwrap(), f.unroutable(""));
    let relay = start(f.relay().max_attempts(1).schedule(unroutable));
    assert_eq!(f.tap().await.texts(3).await, ["by SQL"; 3]);
    eventually("its rows are parked", async || f.db.count("state = 'parked'").await > 0).await;

    let [refused, bad] = &f.admin().schedules("", 2).await.unwrap()[..] else { panic!() };
    assert!(refused.last_run.is_none() && refused.next_run < Some(Utc::now()), "{refused:?}");
    assert!(
        bad.problem.as_ref().unwrap().contains("cron expression")
            && relay.handle.status().is_ready()
    );
}

async fn a_schedule_that_is_being_changed_holds_up_no_other(engine: Engine) {
    let f = Fixture::new(engine).await;
    for name in ["locked", "free"] {
        f.admin().set_schedule(&each_second(&f, name)).await.unwrap();
    }
    let mut tx = f.db.begin().await;
    assert!(
        Outbox::new().change_schedule(&mut tx, "locked", ScheduleChange::Remove).await.unwrap()
    );
    let (_relay, mut tap) = (start(f.relay()), f.tap().await);
    assert_eq!(tap.texts(2).await, ["free"; 2]);
    tx.rollback().await;
    while tap.next().await.text() != "locked" {}
}

#[tokio::test]
async fn the_workers_file_refuses_what_is_bad_and_sets_a_state() {
    let f = Fixture::new(Engine::Sqlite).await;
    let entry = |more: &str| {
        file(&format!("[[outbox]]\n[[outbox.schedule]]\nname = 'n'\nrouting_key = 'q'\n{more}"))
    };
    for (more, named) in [
        ("cron = '0 0 30 2 *'", "never fires"),
        ("cron = '* * * * *'\nevery = '1h'", "either cron"),
        ("every = '1h'\ncatch_up = 'all'", "skip, last or a number"),
        ("every = '1h'\ncatch_up = 1001", "1000"),
        ("every = '1h'\n[[outbox.schedule]]\nname = 'n'", "two schedules"),
    ] {
        let said = refusal(f.worker("run --config").arg(entry(more).path())).await;
        assert!(said.contains(named), "{said}");
    }
    for (state, paused) in [
        ("state = 'Paused'", vec![true]),
        ("", vec![true]),
        ("state = 'active'", vec![false]),
        ("state = 'removed'", vec![]),
    ] {
        let config = entry(&format!("every = '1h'\n{state}"));
        let _worker = active_worker(f.worker("run --lease 1s --config").arg(config.path())).await;
        let schedules = f.admin().schedules("", 9).await.unwrap();
        assert_eq!(Vec::from_iter(schedules.iter().map(|schedule| schedule.paused)), paused);
    }
}
