//! A consumer's copy is the table, whatever a DBA does beside the capture.

use std::collections::BTreeSet;

use super::*;

on_database_servers!(
    a_truncate_comes_after_the_earlier_changes_and_before_the_later,
    a_backfill_begins_anew_when_its_key_sorts_otherwise,
    a_dropped_secret_is_not_sent_once_it_is_no_longer_excluded,
    a_secret_is_followed_through_its_renames,
    a_secret_that_swaps_its_name_is_not_sent,
    a_replaced_table_loses_no_earlier_change,
    a_relay_that_polls_refuses_an_outbox_with_captures,
    a_stopped_table_holds_up_no_other_and_loses_only_what_cannot_be_read,
);

/// Such as "c1 d1 t".
fn brief(arrivals: &[Arrival]) -> String {
    let brief = |change: Value| {
        let id = change["after"]["id"].as_i64().or(change["before"]["id"].as_i64());
        format!(
            "{}{}",
            change["op"].as_str().unwrap(),
            id.map(|id| id.to_string()).unwrap_or_default()
        )
    };
    Vec::from_iter(arrivals.iter().map(change).map(brief)).join(" ")
}

async fn a_truncate_comes_after_the_earlier_changes_and_before_the_later(engine: Engine) {
    let f = Fixture::capturing(engine, ITEMS).await;
    let capture = || Capture::new("items", &f.exchange).routing_key("{op}");
    for op in ["insert", "truncate"] {
        f.bind(op).await;
    }
    for statement in [
        "INSERT INTO items VALUES (1, 'a')",
        "UPDATE items SET name = 'b'",
        "UPDATE items SET name = 'c'",
        "TRUNCATE items",
        "INSERT INTO items VALUES (2, 'a')",
        "TRUNCATE items",
    ] {
        f.db.execute(statement).await;
    }
    // The updates have no route yet, so the truncate must wait for an operator, and through a restart.
    let relay = || start(f.relay().max_attempts(1).capture(capture()));
    relay().until_log(LogState::Stopped).await.stop().await;
    assert!(f.why_stopped().await.contains("was truncated"));
    let _relay = relay();
    f.bind("update").await;
    f.admin().retry(&[f.until_parked(1).await[0].id]).await.unwrap();
    let arrivals = f.tap().await.take(6).await;
    assert_eq!(brief(&arrivals), "c1 u1 u1 t c2 t");
    assert!(arrivals[3].headers.get("surehop-barrier").is_some());
}

async fn ids_when_done(f: &Fixture) -> usize {
    f.log().backfill(&Backfill::new("items")).await.unwrap();
    f.until_backfill("done").await;
    f.db.until_empty().await;
    let id = |row: &Arrival| change(row)["after"]["id"].to_string().replace('"', "");
    BTreeSet::from_iter(f.tap().await.rest().await.iter().map(id)).len()
}

const IN_BOTH_CASES: &str = "CONCAT(CASE WHEN n % 2 = 0 THEN 'a' ELSE 'A' END, n)";

async fn a_backfill_begins_anew_when_its_key_sorts_otherwise(engine: Engine) {
    let f = Fixture::new(engine).await;
    let (key, values, alter) = engine.pick(
        ("INT", "n", "ALTER id TYPE text"),
        (
            "VARCHAR(9) COLLATE utf8mb4_general_ci",
            IN_BOTH_CASES,
            "CONVERT TO CHARACTER SET utf8mb4 COLLATE utf8mb4_bin",
        ),
        Default::default(),
    );
    f.create("items", &format!("id {key} PRIMARY KEY")).await;
    f.db.execute(&format!("INSERT INTO items SELECT {values} FROM {}", TestDatabase::numbers(500)))
        .await;
    f.log().set_up(&[f.items()]).await.unwrap();
    f.log().backfill(&Backfill::new("items").rate(20)).await.unwrap();
    let _relay = start(f.relay().capture(f.items()));
    eventually("it has begun", async || f.log().backfills().await.unwrap()[0].read > 0).await;
    f.db.execute(&format!("ALTER TABLE items {alter}")).await;
    assert_eq!(ids_when_done(&f).await, 500);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_is_walked_by_its_own_operators_wherever_they_are() {
    let f = Fixture::new(Engine::Postgres).await;
    f.db.execute("CREATE SCHEMA \"far away\"; CREATE EXTENSION citext SCHEMA \"far away\"").await;
    f.create("items", "id \"far away\".citext COLLATE \"C\" PRIMARY KEY").await;
    f.db.execute(&format!(
        "INSERT INTO items SELECT {IN_BOTH_CASES} FROM {}",
        TestDatabase::numbers(500)
    ))
    .await;
    f.log().set_up(&[f.items()]).await.unwrap();
    let _relay = start(f.relay().capture(f.items()));
    assert_eq!(ids_when_done(&f).await, 500);
}

async fn a_dropped_secret_is_not_sent_once_it_is_no_longer_excluded(engine: Engine) {
    let f = Fixture::new(engine).await;
    f.create("items", ITEMS).await;
    f.log().set_up(&[f.items().exclude("name")]).await.unwrap();
    f.db.execute("INSERT INTO items VALUES (1, 's3cret')").await;
    f.db.execute("ALTER TABLE items DROP COLUMN name").await;
    let _relay = start(f.relay().capture(f.items()));
    assert_eq!(change(&f.tap().await.next().await)["after"].to_string(), r#"{"id":1}"#);
}

async fn a_secret_is_followed_through_its_renames(engine: Engine) {
    let f = Fixture::new(engine).await;
    f.create("items", ITEMS).await;
    let (capture, mut tap) = (|| f.items().exclude("name"), f.tap().await);
    f.log().set_up(&[capture()]).await.unwrap();
    let rename = async |from, to| {
        f.db.execute(&format!("ALTER TABLE items RENAME COLUMN {from} TO {to}")).await
    };
    rename("name", "briefly").await;
    f.db.execute("INSERT INTO items VALUES (1, 's3cret')").await;
    // The column is missing, which keeps no relay from starting.
    start(f.relay().capture(capture())).until_log(LogState::Stopped).await.stop().await;
    rename("briefly", "name").await;
    let relay = start(f.relay().capture(capture()));
    assert_eq!(change(&tap.next().await)["after"].to_string(), r#"{"id":1}"#);

    f.db.execute("ALTER TABLE items RENAME COLUMN name TO former; ALTER TABLE items ADD name INT; UPDATE items SET name = 7").await;
    let says_so =
        async || relay.handle.log_trouble().is_some_and(|why| why.contains("the column former"));
    eventually("it names the column", says_so).await;
    relay.stop().await;
    let _relay = start(f.relay().capture(capture().exclude("former")));
    assert_eq!(change(&tap.next().await)["after"].to_string(), r#"{"id":1}"#);
}

async fn a_secret_that_swaps_its_name_is_not_sent(engine: Engine) {
    let f = Fixture::new(engine).await;
    f.create("items", "id INT PRIMARY KEY, note TEXT, pw TEXT").await;
    f.log().set_up(&[f.items().exclude("pw")]).await.unwrap();
    let relay = following(f.relay().capture(f.items().exclude("pw"))).await;
    f.db.execute(engine.pick(
        "ALTER TABLE items DROP note; ALTER TABLE items RENAME pw TO note; ALTER TABLE items ADD pw TEXT",
        "ALTER TABLE items RENAME COLUMN pw TO note, RENAME COLUMN note TO pw",
        "",
    ))
    .await;
    f.db.execute("INSERT INTO items (id, note) VALUES (1, 's3cret')").await;
    let _relay = relay.until_log(LogState::Stopped).await;
    assert!(f.why_stopped().await.contains("the column note"));
    f.db.until_empty().await;
    f.tap().await.assert_empty().await;
}

async fn a_replaced_table_loses_no_earlier_change(engine: Engine) {
    let f = Fixture::capturing(engine, ITEMS).await;
    for statement in ["INSERT INTO items VALUES (1, 'a')", "DELETE FROM items", "DROP TABLE items"]
    {
        f.db.execute(statement).await;
    }
    f.create("items", ITEMS).await;
    let _relay = start(f.relay().capture(f.items())).until_log(LogState::Stopped).await;
    f.log().recover(&[f.items()]).await.unwrap();
    let arrivals = f.tap().await.take(2).await;
    assert_eq!(brief(&arrivals), "c1 d1");
    assert!(arrivals[1].ordering_key.as_ref().unwrap().ends_with(r#"{"id":1}"#));
}

async fn a_relay_that_polls_refuses_an_outbox_with_captures(engine: Engine) {
    let f = Fixture::new(engine).await;
    let running = start(f.relay()).until_active().await;
    f.create("items", ITEMS).await;
    f.log().set_up(&[f.items()]).await.unwrap();
    assert!(refusal(&mut f.worker("run")).await.contains("does not read the log"));
    let says_so = async || running.handle.trouble().is_some_and(|why| why.contains("captured"));
    eventually("the one that runs is not ready", says_so).await;
}

async fn a_stopped_table_holds_up_no_other_and_loses_only_what_cannot_be_read(engine: Engine) {
    let f = Fixture::new(engine).await;
    for table in ["items", "others"] {
        f.create(table, ITEMS).await;
    }
    let captures = [f.items(), Capture::new("others", &f.exchange).routing_key("good")];
    f.log().set_up(&captures).await.unwrap();
    let unreadable = engine.pick(
        "ALTER TABLE items REPLICA IDENTITY DEFAULT; UPDATE items SET name = 'b'; ALTER TABLE items REPLICA IDENTITY FULL",
        "SET binlog_row_image = MINIMAL; UPDATE items SET name = 'b'",
        "",
    );
    let (mut tap, relay) =
        (f.tap().await, || start(captures.iter().cloned().fold(f.relay(), Relay::capture)));
    for statement in ["INSERT INTO items VALUES (1, 'a')", unreadable, "DELETE FROM items"] {
        f.db.execute(statement).await;
    }
    let mut running = relay().until_log(LogState::Stopped).await;
    assert_eq!(brief(&tap.take(1).await), "c1");
    for id in [7, 8] {
        f.db.execute(&format!("INSERT INTO others (id) VALUES ({id})")).await;
        assert_eq!(brief(&tap.take(1).await), format!("c{id}"));
        running.stop().await;
        running = relay().until_log(LogState::Stopped).await;
    }

    f.log().recover(&captures).await.unwrap();
    assert_eq!(brief(&tap.take(1).await), "d1");
    let _running = running.until_log(LogState::Following).await;
    f.db.until_empty().await;
    tap.assert_empty().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_that_come_or_go_with_a_partition_stop_its_table() {
    let partition = |name, from| {
        format!(
            "CREATE TABLE {name} PARTITION OF items FOR VALUES FROM ({from}) TO ({from} + 10); ALTER TABLE {name} REPLICA IDENTITY FULL"
        )
    };
    let f = Fixture::new(Engine::Postgres).await;
    f.db.execute(&format!("CREATE TABLE items ({ITEMS}) PARTITION BY RANGE (id); ALTER TABLE items REPLICA IDENTITY FULL")).await;
    for table in ["apart", "filled"] {
        f.create(table, ITEMS).await;
    }
    f.db.execute(&format!(
        "INSERT INTO apart VALUES (95); {}; {}",
        partition("a", 0),
        partition("b", 10)
    ))
    .await;
    f.log().set_up(&[f.items()]).await.unwrap();
    let (mut relay, mut tap) = (following(f.relay().capture(f.items())).await, f.tap().await);
    for harmless in ["TRUNCATE items", &partition("c", 20), &partition("empty", 30)] {
        f.db.execute(harmless).await;
    }
    f.db.execute("INSERT INTO items VALUES (1), (11), (21)").await;
    tap.take(4).await;
    relay.stop().await;
    following(f.relay().capture(f.items())).await.stop().await;
    for harmless in ["VACUUM FULL a", "DROP TABLE empty"] {
        f.db.execute(harmless).await;
    }
    relay = following(f.relay().capture(f.items())).await;

    let publication = f.db.texts("SELECT pubname::text FROM pg_publication").await.remove(0);
    for (statement, what) in [
        ("TRUNCATE a; INSERT INTO a VALUES (2); ANALYZE a", "a was truncated"),
        ("DROP TABLE b", "dropped or detached"),
        ("ALTER TABLE items DETACH PARTITION c", "dropped or detached"),
        (
            "ALTER TABLE items ATTACH PARTITION apart FOR VALUES FROM (90) TO (99)",
            "apart was attached",
        ),
        (
            "INSERT INTO filled VALUES (85); ALTER TABLE items ATTACH PARTITION filled FOR VALUES FROM (80) TO (89)",
            "filled was attached",
        ),
        (
            &format!(
                "ALTER PUBLICATION {publication} DROP TABLE items; ALTER PUBLICATION {publication} ADD TABLE items"
            ),
            "out of the publication",
        ),
    ] {
        f.db.execute(statement).await;
        relay = relay.until_log(LogState::Stopped).await;
        let why = f.why_stopped().await;
        assert!(why.contains(what), "{statement}: {why}");
        f.log().recover(&[f.items()]).await.unwrap();
        relay = relay.until_log(LogState::Following).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_online_schema_change_and_a_checksum_stop_nothing() {
    let f = Fixture::capturing(Engine::MySql, ITEMS).await;
    for statements in [
        "INSERT INTO items VALUES (1, 'a')",
        "CREATE TABLE sums (name TEXT, total INT); SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ;
         SET binlog_format = STATEMENT; REPLACE INTO sums SELECT 'items', COUNT(*) FROM items;
         UPDATE sums SET total = 0 WHERE name = 'items'",
        "CREATE TABLE _items_gho LIKE items; ALTER TABLE _items_gho ADD size INT;
         INSERT INTO _items_gho (id, name) SELECT * FROM items;
         RENAME TABLE items TO _items_del, _items_gho TO items; DROP TABLE _items_del",
        "DELETE FROM items",
    ] {
        f.db.execute(statements).await;
    }
    let _relay = following(f.relay().capture(f.items())).await;
    assert_eq!(brief(&f.tap().await.take(2).await), "c1 d1");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cascade_is_captured_where_mysql_logs_it_and_refused_elsewhere() {
    let f = Fixture::new(Engine::MySql).await;
    f.create("owners", "id INT PRIMARY KEY").await;
    f.create("items", "id INT PRIMARY KEY, owner INT, FOREIGN KEY (owner) REFERENCES owners (id) ON DELETE CASCADE").await;
    let logs_them =
        !f.db.texts("SHOW VARIABLES LIKE 'innodb_native_foreign_keys'").await.is_empty();
    let set_up = f.log().set_up(&[f.items()]).await;
    if !logs_them {
        return assert!(set_up.unwrap_err().to_string().contains("foreign key"));
    }
    f.db.execute(
        "INSERT INTO owners VALUES (7); INSERT INTO items VALUES (1, 7); DELETE FROM owners",
    )
    .await;
    let _relay = start(f.relay().capture(f.items()));
    assert_eq!(brief(&f.tap().await.take(2).await), "c1 d1");
}
