//! The publication never makes the application's own statements fail.

use super::*;

const WRITES: &str =
    "INSERT INTO items (id) VALUES (1); UPDATE items SET id = 2; DELETE FROM items";

async fn publishes_generated_columns(f: &Fixture) -> bool {
    f.db.integers("SELECT current_setting('server_version_num')::bigint").await[0] >= 180_000
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stored_generated_column_fails_no_write_whenever_it_comes() {
    const TWICE: &str = "twice INT GENERATED ALWAYS AS (id * 2) STORED";
    for comes_later in [false, true] {
        let columns = if comes_later { ITEMS.to_owned() } else { format!("{ITEMS}, {TWICE}") };
        let f = Fixture::capturing(Engine::Postgres, &columns).await;
        if comes_later {
            f.db.execute(&format!("ALTER TABLE items ADD {TWICE}")).await;
        }
        f.db.execute(WRITES).await;
        let _relay = start(f.relay().capture(f.items()));
        let first = change(
            &f.tap().await.take(4).await.into_iter().min_by_key(|one| one.id.clone()).unwrap(),
        );
        assert_eq!(first["after"].get("twice").is_some(), publishes_generated_columns(&f).await);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_virtual_generated_column_is_refused_or_stops_the_capture_and_fails_no_write() {
    let f = Fixture::capturing(Engine::Postgres, ITEMS).await;
    let add = "ALTER TABLE items ADD twice INT GENERATED ALWAYS AS (id * 2) VIRTUAL";
    if !publishes_generated_columns(&f).await {
        let statement = surehop_migrations::internal::Statement::once(add);
        assert!(f.db.database.session().execute(statement).await.is_err(), "it has none to test");
        return;
    }
    let relay = following(f.relay().capture(f.items())).await;
    f.db.execute(&format!("{add}; {WRITES}")).await;
    relay.until_log(LogState::Stopped).await.stop().await;
    assert!(f.why_stopped().await.contains("virtual generated column twice"));

    f.log().stop_capturing("items").await.unwrap();
    let refusal = f.log().set_up(&[f.items()]).await.unwrap_err().to_string();
    assert!(refusal.contains("STORED"), "{refusal}");
    f.db.execute(WRITES).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_or_a_partition_left_without_an_identity_fails_no_write_and_loses_no_change() {
    let f = Fixture::new(Engine::Postgres).await;
    f.db.execute("CREATE TABLE items (id INT) PARTITION BY RANGE (id); ALTER TABLE items REPLICA IDENTITY FULL").await;
    f.log().set_up(&[f.items()]).await.unwrap();
    f.db.execute(&format!("CREATE TABLE low PARTITION OF items DEFAULT; {WRITES}")).await;
    f.db.execute(&format!("ALTER TABLE low REPLICA IDENTITY NOTHING; {WRITES}")).await;
    let _relay = start(f.relay().capture(f.items()));
    let ops: Vec<_> =
        f.tap().await.take(6).await.iter().map(|one| change(one)["op"].to_string()).collect();
    assert_eq!(ops.concat().replace('"', ""), "cudcud");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_outbox_is_relayed_with_any_replica_identity() {
    for (identity, before_set_up) in
        [("FULL", true), ("FULL", false), ("NOTHING", true), ("NOTHING", false)]
    {
        let f = Fixture::new(Engine::Postgres).await;
        let change = format!("ALTER TABLE surehop_outbox REPLICA IDENTITY {identity}");
        f.db.execute(if before_set_up { &change } else { "SELECT 1" }).await;
        Process::succeed(&mut f.worker("migrate --source log")).await;
        f.db.execute(if before_set_up { "SELECT 1" } else { &change }).await;
        f.db.execute("DELETE FROM surehop_outbox").await;

        let _relay = following(f.relay()).await;
        f.db.enqueue([f.message("x")]).await;
        f.db.until_empty().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn without_a_superuser_migrate_warns_and_the_relay_guards() {
    let db = TestDatabase::empty(Engine::Postgres).await;
    let (login, url) = db.login("ALL").await;
    let name = db.url.rsplit('/').next().unwrap();
    db.execute(&format!("ALTER ROLE {login} REPLICATION; ALTER DATABASE {name} OWNER TO {login}"))
        .await;
    let f = Fixture::with(db, Sandbox::new().await).await;
    let output =
        Process::succeed(&mut f.worker(&format!("migrate --source log --database-url {url}")))
            .await;
    assert!(output.contains("no event trigger"), "{output}");

    let _relay = following(Relay::new(Database::from_url(&url).unwrap(), &f.sandbox.broker)).await;
    f.db.execute("ALTER TABLE surehop_outbox REPLICA IDENTITY FULL").await;
    f.db.enqueue([f.message("x")]).await;
    f.db.until_empty().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_publication_that_someone_has_narrowed_is_a_gap() {
    for (since_version, change) in [
        (14, "SET (publish = 'insert, update, delete')"),
        (15, "SET TABLE surehop_outbox, items WHERE (id > 5)"),
    ] {
        let f = Fixture::capturing(Engine::Postgres, ITEMS).await;
        let version = "SELECT current_setting('server_version_num')::bigint / 10000";
        if f.db.integers(version).await[0] < since_version {
            continue;
        }
        let name = f.db.texts("SELECT pubname::text FROM pg_publication").await.remove(0);
        f.db.execute(&format!("ALTER PUBLICATION {name} {change}")).await;
        assert!(
            f.log().problems().await.unwrap()[0].found.contains("published in full"),
            "{change}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn ending_one_capture_hides_no_gap_in_another() {
    let f = Fixture::capturing(Engine::Postgres, ITEMS).await;
    f.create("others", ITEMS).await;
    f.log().set_up(&[Capture::new("others", "changes")]).await.unwrap();
    let publication = f.db.texts("SELECT pubname::text FROM pg_publication").await.remove(0);
    f.db.execute(&format!("ALTER PUBLICATION {publication} DROP TABLE items, others")).await;
    f.log().stop_capturing("others").await.unwrap();
    let refusal = f.log().set_up(&[f.items()]).await.unwrap_err().to_string();
    assert!(refusal.contains("no longer published"), "{refusal}");
}
