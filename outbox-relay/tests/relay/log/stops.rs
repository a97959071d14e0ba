//! What cannot be followed stops the capture, says why, and leaves the outbox running.

use super::capture::drop_slot;
use super::*;

on_database_servers!(
    a_lost_log_stops_only_the_capture,
    a_table_that_the_relay_does_not_know_is_not_skipped
);

async fn a_lost_log_stops_only_the_capture(engine: Engine) {
    let servers = Servers::take_turn().await;
    let server = servers.start(engine.pick("postgres", "mysql", ""), &[]).await;
    let f = Fixture::with(
        TestDatabase::on(engine, &server.url()).await.migrate().await,
        Sandbox::new().await,
    )
    .await;
    let mut tap = f.tap().await;
    let lose = async || match engine {
        Engine::Postgres => drop_slot(&f).await,
        _ => {
            let old = f.db.texts("SHOW BINARY LOGS").await.pop().unwrap();
            f.db.execute("FLUSH BINARY LOGS").await;
            let purge = format!(
                "PURGE BINARY LOGS TO '{}'",
                f.db.texts("SHOW BINARY LOGS").await.pop().unwrap()
            );
            eventually("the file is purged", async || {
                f.db.execute(&purge).await;
                !f.db.texts("SHOW BINARY LOGS").await.contains(&old)
            })
            .await;
        }
    };
    f.log().set_up(&[]).await.unwrap();
    f.db.enqueue([f.message("before")]).await;
    lose().await;
    let relay = following(f.relay()).await;
    assert_eq!(tap.texts(1).await, ["before"]);
    relay.stop().await;

    f.create("items", ITEMS).await;
    f.log().set_up(&[f.items()]).await.unwrap();
    lose().await;
    let _relay = start(f.relay().capture(f.items())).until_log(LogState::Stopped).await;
    let why = f.why_stopped().await;
    assert!(
        why.contains(engine.pick("is gone", "purged", "")) && why.contains("outbox-relay recover"),
        "{why}"
    );
    assert_eq!(f.log().problems().await.unwrap()[0].to_string(), why);
    assert_eq!(f.log().set_up(&[f.items()]).await.unwrap_err().to_string(), why);
    f.db.enqueue([f.message("meanwhile")]).await;
    assert_eq!(tap.texts(1).await, ["meanwhile"]);

    f.db.execute("INSERT INTO items (id) VALUES (1)").await;
    let config = f.items_config();
    let recover = || f.worker(&format!("recover --config {}", config.path().display()));
    assert!(Process::succeed(&mut recover()).await.contains("done, 1 rows read"));
    f.db.execute("INSERT INTO items (id) VALUES (2)").await;
    let ops = tap
        .take(2)
        .await
        .into_iter()
        .map(|one| (change(&one)["after"]["id"].to_string(), change(&one)["op"].to_string()));
    assert_eq!(
        std::collections::BTreeMap::from_iter(ops),
        [("1".into(), "\"r\"".into()), ("2".into(), "\"c\"".into())].into()
    );
    assert!(refusal(&mut recover()).await.contains("no change has to be skipped"));
}

async fn a_table_that_the_relay_does_not_know_is_not_skipped(engine: Engine) {
    let f = Fixture::with_log(engine).await;
    let old = following(f.relay()).await;
    f.create("items", ITEMS).await;
    f.log().set_up(&[f.items()]).await.unwrap();
    f.db.execute("INSERT INTO items (id) VALUES (1)").await;
    old.until_log(LogState::Stopped).await.stop().await;
    assert!(f.why_stopped().await.contains("settings leave it out"));

    let _new = following(f.relay().capture(f.items())).await;
    assert_eq!(change(&f.tap().await.next().await)["after"]["id"], 1);
    assert_eq!(f.log().status().await.unwrap().unwrap().stopped, None);
}

/// The change before `statements` must arrive, and nothing after it until the operator skips on.
pub(super) async fn assert_stops(engine: Engine, statements: &str, reason: &str) {
    let f = Fixture::capturing(engine, ITEMS).await;
    f.db.execute("INSERT INTO items VALUES (1, 'a')").await;
    f.db.execute(statements).await;
    f.db.execute("INSERT INTO items (id) VALUES (50)").await;
    let (relay, mut tap) =
        (start(f.relay().capture(f.items())).until_log(LogState::Stopped).await, f.tap().await);
    let why = f.why_stopped().await;
    assert!(why.contains(reason), "{statements}: {why}");
    assert_eq!(change(&tap.next().await)["after"]["id"], 1);
    f.db.until_empty().await;
    relay.stop().await;

    f.log().stop_capturing("items").await.unwrap();
    f.log().set_up(&[f.items()]).await.unwrap();
    f.db.execute("INSERT INTO items (id) VALUES (51)").await;
    let _relay = start(f.relay().capture(f.items()));
    assert_eq!(change(&tap.next().await)["after"]["id"], 51);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_without_its_old_row_stops_the_capture() {
    for change in ["UPDATE items SET name = 'b'", "DELETE FROM items"] {
        let statements = format!(
            "ALTER TABLE items REPLICA IDENTITY DEFAULT; {change}; ALTER TABLE items REPLICA IDENTITY FULL"
        );
        assert_stops(Engine::Postgres, &statements, "REPLICA IDENTITY FULL").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partition_that_lacked_its_replica_identity_gives_no_false_old_row() {
    let f = Fixture::new(Engine::Postgres).await;
    f.db.execute(&format!("CREATE TABLE items ({ITEMS}) PARTITION BY RANGE (id); ALTER TABLE items REPLICA IDENTITY FULL")).await;
    f.log().set_up(&[f.items()]).await.unwrap();
    let guard = f.db.texts("SELECT evtname::text FROM pg_event_trigger").await.remove(0);
    f.db.execute(&format!("ALTER EVENT TRIGGER {guard} DISABLE")).await;
    f.db.execute("CREATE TABLE low PARTITION OF items DEFAULT; INSERT INTO items VALUES (1, 'a')")
        .await;
    f.db.execute("DELETE FROM items; ALTER TABLE low REPLICA IDENTITY FULL").await;
    let (_relay, mut tap) =
        (start(f.relay().capture(f.items())).until_log(LogState::Stopped).await, f.tap().await);
    assert_eq!(change(&tap.next().await)["op"], "c");
    assert!(f.why_stopped().await.contains("REPLICA IDENTITY FULL"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_that_was_replaced_is_not_published_again_in_silence() {
    let f = Fixture::capturing(Engine::Postgres, ITEMS).await;
    f.db.execute("DROP TABLE items").await;
    f.create("items", ITEMS).await;
    let refusal = f.log().set_up(&[f.items()]).await.unwrap_err().to_string();
    assert!(
        refusal.contains("replaced") && refusal.contains("--captured public.items"),
        "{refusal}"
    );
    f.log().stop_capturing("items").await.unwrap();
    f.log().set_up(&[f.items()]).await.unwrap();
    assert_eq!(f.log().problems().await.unwrap(), []);
}

on_database_servers!(an_excluded_column_is_not_sent_under_a_new_name);

async fn an_excluded_column_is_not_sent_under_a_new_name(engine: Engine) {
    let f = Fixture::capturing(engine, ITEMS).await;
    let relay = following(f.relay().capture(f.items().exclude("name"))).await;
    f.db.execute(
        "ALTER TABLE items RENAME COLUMN name TO title; INSERT INTO items VALUES (1, 's3cret')",
    )
    .await;
    let _relay = relay.until_log(LogState::Stopped).await;
    assert!(f.why_stopped().await.contains("no column \"name\""));
    f.db.until_empty().await;
    f.tap().await.assert_empty().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_that_the_binlog_does_not_have_whole_stops_the_capture() {
    let as_statement =
        "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ; SET binlog_format = STATEMENT";
    let xid = unique("xa");
    for (statements, reason) in [
        ("SET binlog_row_image = MINIMAL; UPDATE items SET name = 'b'", "binlog_row_image"),
        (&format!("{as_statement}; /* app */ update items SET name = 'b'"), "binlog_format"),
        (
            &format!(
                "XA START '{xid}'; DELETE FROM items; XA END '{xid}'; XA PREPARE '{xid}'; XA ROLLBACK '{xid}'"
            ),
            "XA",
        ),
        ("ALTER TABLE items ADD odd TEXT CHARSET koi8r; UPDATE items SET odd = 'x'", "koi8r"),
        ("ALTER TABLE items ADD odd TIME(2); UPDATE items SET odd = '00:00:01.5'", "TIME(2)"),
    ] {
        assert_stops(Engine::MySql, statements, reason).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_column_that_cannot_be_read_can_be_left_out() {
    let f = Fixture::capturing(Engine::MySql, "id INT PRIMARY KEY, odd TEXT CHARSET koi8r").await;
    f.db.execute("INSERT INTO items VALUES (1, 'x')").await;
    start(f.relay().capture(f.items())).until_log(LogState::Stopped).await.stop().await;
    let _relay = start(f.relay().capture(f.items().exclude("odd")));
    assert_eq!(change(&f.tap().await.next().await)["after"].to_string(), r#"{"id":1}"#);
}
