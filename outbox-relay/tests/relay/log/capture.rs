use std::collections::HashSet;

use serde_json::json;

use super::*;

on_database_servers!(
    each_change_since_the_set_up_becomes_a_message,
    a_change_that_cannot_be_delivered_is_parked_and_holds_its_own_row,
    a_replay_gives_the_same_ids,
    a_relay_that_is_killed_inside_a_large_transaction_loses_nothing,
);

async fn each_change_since_the_set_up_becomes_a_message(engine: Engine) {
    let f = Fixture::new(engine).await;
    f.create("items", "id INT PRIMARY KEY, name VARCHAR(20), secret VARCHAR(20)").await;
    f.log().set_up(&[]).await.unwrap();
    f.db.execute("INSERT INTO items VALUES (9, 'too early', '')").await;
    let capture = Capture::new("Items", &f.exchange).routing_key("{table}.{op}").exclude("SECRET");
    f.log().set_up(std::slice::from_ref(&capture)).await.unwrap();
    for op in ["insert", "update", "delete", "truncate"] {
        f.bind(&format!("items.{op}")).await;
    }
    let started = chrono::Utc::now().timestamp_millis();
    f.db.execute("INSERT INTO items VALUES (1, 'a', 's3cret')").await;
    f.db.execute("BEGIN; INSERT INTO items VALUES (5, 'undone', ''); ROLLBACK").await;
    let (_relay, mut tap) = (following(f.relay().capture(capture)).await, f.tap().await);
    let mut arrivals = tap.take(1).await;
    for (statement, messages) in [
        ("UPDATE items SET name = NULL WHERE id = 1", 1),
        ("ALTER TABLE items ADD size INT", 0),
        ("UPDATE items SET id = 2, size = 7 WHERE id = 1", 2),
        ("DELETE FROM items WHERE id = 2", 1),
        ("TRUNCATE TABLE items", 1),
    ] {
        f.db.execute(statement).await;
        arrivals.extend(tap.take(messages).await);
    }

    let schema = engine.pick(
        "public".to_owned(),
        f.db.url.rsplit('/').next().unwrap().to_owned(),
        String::new(),
    );
    let summary = |arrival: &Arrival| {
        let (change, key) = (change(arrival), arrival.ordering_key.as_ref().unwrap());
        assert_eq!(change["source"]["table"], "items");
        assert!(change["source"][engine.pick("lsn", "pos", "")].as_u64() > Some(0));
        let at = change["source"]["ts_ms"].as_i64().unwrap();
        assert!((started - 1000..=chrono::Utc::now().timestamp_millis()).contains(&at));
        json!([
            arrival.routing_key,
            key.strip_prefix(&schema),
            change["op"],
            change["before"],
            change["after"]
        ])
    };
    let (one, two) = (r#".items:{"id":1}"#, r#".items:{"id":2}"#);
    let (named, blank) = (json!({"id": 1, "name": "a"}), json!({"id": 1, "name": null}));
    let (wider, moved) =
        (json!({"id": 1, "name": null, "size": null}), json!({"id": 2, "name": null, "size": 7}));
    assert_eq!(
        Value::from_iter(arrivals.iter().map(summary)),
        json!([
            ["items.insert", one, "c", null, named],
            ["items.update", one, "u", named, blank],
            ["items.delete", one, "d", wider, null],
            ["items.insert", two, "c", null, moved],
            ["items.delete", two, "d", moved, null],
            ["items.truncate", ".items:{}", "t", null, null],
        ])
    );
    assert_eq!(arrivals.iter().map(|arrival| &arrival.id).collect::<HashSet<_>>().len(), 6);
}

async fn a_change_that_cannot_be_delivered_is_parked_and_holds_its_own_row(engine: Engine) {
    let f = Fixture::capturing(engine, "id INT PRIMARY KEY, name TEXT").await;
    let _relay = start(f.relay().capture(f.items()).max_body(2000));
    f.db.execute("INSERT INTO items VALUES (1, REPEAT('x', 3000)), (2, 'small')").await;
    f.db.execute("DELETE FROM items WHERE id = 1").await;
    assert_eq!(change(&f.tap().await.next().await)["after"]["id"], 2);
    assert!(f.until_parked(1).await[0].reason.contains("2000"));
    f.db.until_count("state = 'held'", 1).await;
}

async fn a_replay_gives_the_same_ids(engine: Engine) {
    let f = Fixture::capturing(engine, ITEMS).await;
    f.db.execute("INSERT INTO items VALUES (1, 'a'), (2, 'b'); UPDATE items SET name = 'c'").await;
    f.db.execute("CREATE TABLE earlier AS SELECT * FROM surehop_outbox_log").await;
    if engine == Engine::Postgres {
        f.db.execute("SELECT pg_copy_logical_replication_slot(origin::name, (origin || 'c')::name) FROM earlier").await;
    }
    let mut tap = f.tap().await;
    let mut read = async || {
        let relay = start(f.relay().capture(f.items()));
        let arrivals = tap.take(4).await;
        relay.stop().await;
        HashSet::<_>::from_iter(
            arrivals.iter().map(|arrival| (arrival.id.clone(), arrival.text().to_owned())),
        )
    };
    let first = read().await;
    f.db.execute(
        "DELETE FROM surehop_outbox_log; INSERT INTO surehop_outbox_log SELECT * FROM earlier",
    )
    .await;
    if engine == Engine::Postgres {
        drop_slot(&f).await;
        f.db.execute("SELECT pg_copy_logical_replication_slot((origin || 'c')::name, origin::name) FROM earlier").await;
    }
    assert_eq!((first.len(), read().await), (4, first));
}

pub async fn drop_slot(f: &Fixture) {
    let slot =
        "FROM pg_replication_slots WHERE slot_name = (SELECT origin FROM surehop_outbox_log)";
    f.db.execute(&format!("SELECT pg_terminate_backend(active_pid, 5000) {slot}; SELECT pg_drop_replication_slot(slot_name) {slot}")).await;
}

async fn a_relay_that_is_killed_inside_a_large_transaction_loses_nothing(engine: Engine) {
    const ROWS: usize = 12_000;
    let f = Fixture::capturing(engine, ITEMS).await;
    let rows: Vec<_> = (0..ROWS).map(|id| format!("({id})")).collect();
    f.db.execute(&format!("INSERT INTO items (id) VALUES {}", rows.join(","))).await;
    f.db.execute("UPDATE items SET name = 'later' WHERE id < 100").await;
    let config = f.items_config();
    let run = format!("run --history 1h --config {}", config.path().display());
    let mut tap = f.tap().await;
    let mut first = active_worker(&mut f.worker(&run)).await;
    let _second = Process::spawn(&mut f.worker(&run));
    let mut arrivals = tap.take(1).await;
    first.end(Signal::SIGKILL).await;

    let mut ids = HashSet::from([arrivals[0].id.clone()]);
    while ids.len() < ROWS + 100 {
        arrivals.extend(Some(tap.next().await).filter(|arrival| ids.insert(arrival.id.clone())));
    }
    let mut inserted = HashSet::new();
    for change in arrivals.iter().map(change) {
        assert_eq!(
            inserted.insert(change["after"]["id"].as_u64()),
            change["op"] == "c",
            "{change}"
        );
    }
    f.db.until_empty().await;
    let stored = f.db.integers("SELECT COUNT(*) FROM surehop_outbox_sent").await;
    assert_eq!(stored, [ROWS as i64 + 100], "a change was put in the outbox twice");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partitioned_table_and_rows_that_share_an_lsn_are_captured() {
    let f = Fixture::new(Engine::Postgres).await;
    f.db.execute(
        "CREATE TABLE items (id INT PRIMARY KEY) PARTITION BY RANGE (id); ALTER TABLE items REPLICA IDENTITY FULL; \
         CREATE TABLE low PARTITION OF items DEFAULT",
    )
    .await;
    let refused = f.log().set_up(&[f.items()]).await.unwrap_err().to_string();
    assert!(refused.contains("ALTER TABLE low REPLICA IDENTITY FULL"), "{refused}");
    f.db.execute("ALTER TABLE low REPLICA IDENTITY FULL").await;
    f.log().set_up(&[f.items()]).await.unwrap();
    f.db.execute("COPY items FROM PROGRAM 'seq 5'").await;

    let _relay = start(f.relay().capture(f.items()));
    let arrivals = f.tap().await.take(5).await;
    assert_eq!(arrivals.iter().map(|arrival| &arrival.id).collect::<HashSet<_>>().len(), 5);
    assert_eq!(arrivals[4].ordering_key.as_deref(), Some(r#"public.items:{"id":5}"#));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_binlog_is_followed_into_new_files_and_compressed_transactions() {
    let f = Fixture::capturing(Engine::MySql, ITEMS).await;
    let compress =
        if f.is_mariadb().await { "" } else { "SET binlog_transaction_compression = ON;" };
    let mut tap = f.tap().await;
    for round in 0..2 {
        let insert = |n| format!("INSERT INTO items VALUES ({}, REPEAT('x', 300))", 3 * round + n);
        f.db.execute(&format!(
            "{}; FLUSH BINARY LOGS; {compress} {}; {}",
            insert(0),
            insert(1),
            insert(2)
        ))
        .await;
        let relay = following(f.relay().capture(f.items())).await;
        let ids: Vec<_> = tap
            .take(3)
            .await
            .iter()
            .map(|arrival| change(arrival)["after"]["id"].clone())
            .collect();
        assert_eq!(ids, [0, 1, 2].map(|n| 3 * round + n));
        relay.stop().await;
    }
    tap.assert_empty().await;
}
