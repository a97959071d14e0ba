//! A capture goes on when a replica takes over.

use surehop_migrations::internal::{Session, Statement};

use super::*;

/// A primary behind a proxy, with a table `items` that is captured.
async fn behind_a_proxy(engine: Engine, primary: &Server) -> (Fixture, Proxy) {
    let proxy = Proxy::to(&primary.url()).await;
    let f = Fixture::with(
        TestDatabase::on(engine, &proxy.url).await.migrate().await,
        Sandbox::new().await,
    )
    .await;
    f.create("items", ITEMS).await;
    f.log().set_up(&[f.items()]).await.unwrap();
    (f, proxy)
}

async fn insert(f: &Fixture, id: u32) {
    f.db.execute(&format!("INSERT INTO items (id) VALUES ({id})")).await;
}

/// Such as "1c 2r", once the outbox is empty.
async fn sent(f: &Fixture, tap: &mut Tap, count: usize) -> String {
    let mut arrivals = tap.take(count).await;
    f.db.until_empty().await;
    arrivals.extend(tap.rest().await);
    let mut sent = Vec::from_iter(
        arrivals
            .iter()
            .map(change)
            .map(|one| format!("{}{}", one["after"]["id"], one["op"].as_str().unwrap())),
    );
    sent.sort();
    sent.join(" ")
}

fn session_on(server: &Server) -> Session {
    Database::from_url(&server.url()).unwrap().session().timeout(PATIENCE)
}

fn sql(text: &str) -> Statement {
    Statement::once(text)
}

#[tokio::test(flavor = "multi_thread")]
async fn postgres_by_its_failover_slot_or_before_17_by_a_recovery() {
    let servers = Servers::take_turn().await;
    let mut primary = servers.start("postgres", &["--hot_standby_feedback=on"]).await;
    let (f, proxy) = behind_a_proxy(Engine::Postgres, &primary).await;
    let copies_slots =
        f.db.integers("SELECT current_setting('server_version_num')::bigint").await[0] >= 170_000;
    if copies_slots {
        // As an earlier release made it.
        let slot = f.db.texts("SELECT slot_name::text FROM pg_replication_slots").await.remove(0);
        f.db.execute(&format!("SELECT pg_drop_replication_slot('{slot}')")).await;
        let made = format!(
            "SELECT (lsn - '0/0')::bigint FROM pg_create_logical_replication_slot('{slot}', 'pgoutput')"
        );
        f.db.execute(&format!(
            "UPDATE surehop_outbox_log SET resume_at = {}",
            f.db.integers(&made).await[0]
        ))
        .await;
    }
    f.db.execute("SELECT pg_create_physical_replication_slot('standby', true)").await;
    let mut standby = servers.start_standby(&primary).await;
    if copies_slots {
        standby.stop().await;
        let source = format!(
            "--primary_conninfo=host=127.0.0.1 port={} user=postgres dbname=postgres",
            primary.port
        );
        standby
            .start_with(&[
                "--hot_standby_feedback=on",
                "--sync_replication_slots=on",
                "--primary_slot_name=standby",
                &source,
            ])
            .await;
    }
    let (relay, mut tap, mut replica) =
        (following(f.relay().capture(f.items())).await, f.tap().await, session_on(&standby));
    insert(&f, 1).await;
    assert_eq!(sent(&f, &mut tap, 1).await, "1c");
    eventually("the standby has the slot", async || {
        !copies_slots || {
            f.db.execute("SELECT pg_log_standby_snapshot()").await;
            let copied =
                sql("SELECT 1::bigint FROM pg_replication_slots WHERE synced AND NOT temporary");
            replica.integer(copied).await.is_ok_and(|found| found.is_some())
        }
    })
    .await;
    if copies_slots {
        let wait_for = async |slots: &str| {
            f.db.execute(&format!("ALTER SYSTEM SET synchronized_standby_slots = '{slots}'")).await;
            f.db.execute("SELECT pg_reload_conf()").await;
        };
        f.db.execute("SELECT pg_create_physical_replication_slot('away', true)").await;
        wait_for("away").await;
        eventually("it stops", async || relay.handle.status().log == LogState::Stopped).await;
        assert!(f.why_stopped().await.contains("the slot away"));
        wait_for("").await;
        eventually("it goes on", async || relay.handle.status().log == LogState::Following).await;
    }
    relay.stop().await;
    insert(&f, 2).await;
    primary.stop().await;
    eventually("it is promoted", async || {
        replica.execute(sql("SELECT pg_promote()")).await.is_ok()
    })
    .await;
    proxy.redirect(&standby.url());
    proxy.interrupt().await;

    insert(&f, 3).await;
    let relay = start(f.relay().capture(f.items()));
    if copies_slots {
        assert_eq!(sent(&f, &mut tap, 2).await, "2c 3c");
    } else {
        let _relay = relay.until_log(LogState::Stopped).await;
        f.log().recover(&[f.items()]).await.unwrap();
        assert_eq!(sent(&f, &mut tap, 3).await, "1r 2r 3r");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn mysql_by_its_gtids() {
    let is_mariadb = Fixture::new(Engine::MySql).await.is_mariadb().await;
    let gtids: &[_] = if is_mariadb {
        &["--log-slave-updates"]
    } else {
        &["--gtid-mode=ON", "--enforce-gtid-consistency=ON"]
    };
    let (servers, arguments) = (Servers::take_turn().await, [gtids, &["--server-id=2"]].concat());
    let (mut primary, standby) =
        tokio::join!(servers.start("mysql", gtids), servers.start("mysql", &arguments));
    let (mut source, mut replica, port) =
        (session_on(&primary), session_on(&standby), primary.port);
    let (reset, follow) = if is_mariadb {
        (
            "RESET MASTER",
            format!(
                "CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {port}, MASTER_USER = 'root', MASTER_USE_GTID = slave_pos"
            ),
        )
    } else {
        (
            "DO 0",
            format!(
                "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {port}, SOURCE_USER = 'root', SOURCE_AUTO_POSITION = 1"
            ),
        )
    };
    // The new server's positions are then far below the old one's.
    source
        .execute(sql(&format!("{reset}; FLUSH LOCAL BINARY LOGS; FLUSH LOCAL BINARY LOGS")))
        .await
        .unwrap();
    replica.execute(sql(&format!("{reset}; {follow}; START REPLICA"))).await.unwrap();
    // The replica does things of its own. One is purged by the time of the failover, and one is not.
    let analyze = "ANALYZE TABLE mysql.db";
    if !is_mariadb {
        let purge = "FLUSH LOCAL BINARY LOGS; DO SLEEP(1.1); PURGE BINARY LOGS BEFORE NOW()";
        replica.execute(sql(&format!("{analyze}; {purge}; {analyze}"))).await.unwrap();
        assert_eq!(replica.integer(sql("SELECT @@gtid_purged <> ''")).await.unwrap(), Some(1));
    }
    let (f, proxy) = behind_a_proxy(Engine::MySql, &primary).await;
    let (relay, mut tap) = (following(f.relay().capture(f.items())).await, f.tap().await);
    insert(&f, 1).await;
    assert_eq!(sent(&f, &mut tap, 1).await, "1c");
    relay.stop().await;
    insert(&f, 2).await;
    let copied = format!("SELECT COUNT(*) FROM {}.items", f.db.name());
    eventually("the replica has it", async || {
        replica.integer(sql(&copied)).await.is_ok_and(|rows| rows == Some(2))
    })
    .await;
    primary.kill().await;
    replica.execute(sql("STOP REPLICA; FLUSH LOCAL BINARY LOGS")).await.unwrap();
    proxy.redirect(&standby.url());
    proxy.interrupt().await;

    insert(&f, 3).await;
    assert_eq!(f.log().problems().await.unwrap(), []);
    let stored = f.db.texts("SELECT last_change FROM surehop_outbox_log").await.remove(0);
    f.db.execute(
        "UPDATE surehop_outbox_log SET last_change = '{\"transaction\":0,\"step\":0,\"row\":0}'",
    )
    .await;
    let relay = start(f.relay().capture(f.items())).until_log(LogState::Stopped).await;
    assert!(f.why_stopped().await.contains("no GTIDs were saved"));
    relay.stop().await;

    f.db.execute(&format!("UPDATE surehop_outbox_log SET last_change = '{stored}'")).await;
    let _relay = following(f.relay().capture(f.items())).await;
    insert(&f, 4).await;
    assert_eq!(sent(&f, &mut tap, 3).await, "2c 3c 4c");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_binlog_that_a_full_disk_has_torn_is_read_on_in_its_next_file() {
    let servers = Servers::take_turn().await;
    let mut server = servers.start("mysql", &[]).await;
    let (f, _proxy) = behind_a_proxy(Engine::MySql, &server).await;
    insert(&f, 1).await;
    let last = f.db.texts("SHOW BINARY LOGS").await.pop().unwrap();
    server.kill().await;
    // The header of a query of 200 bytes, and no more.
    let torn = [0, 0, 0, 0, 2, 1, 0, 0, 0, 200, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    let mut file = std::fs::File::options()
        .append(true)
        .open(server.folder().join("data").join(last))
        .unwrap();
    std::io::Write::write_all(&mut file, &torn).unwrap();
    server.start().await;
    eventually("it answers", async || f.log().status().await.is_ok()).await;
    insert(&f, 2).await;
    let _relay = following(f.relay().capture(f.items())).await;
    assert_eq!(sent(&f, &mut f.tap().await, 2).await, "1c 2c");
}
