//! The runner and the SQL files, on every database.

use futures_util::future::join_all;
use sqlx::migrate::Migrator;
use surehop_migrations::{Database, SCHEMA_VERSION, SchemaError, Table, check_schema, migrate};
use surehop_testkit::*;

on_every_database!(
    racing_replicas_all_succeed_and_record_each_version_once,
    the_applications_own_migrations_still_run,
    a_repeat_does_not_wait_for_an_open_writer,
    another_tool_can_apply_the_files,
    an_older_schema_is_upgraded_and_a_newer_one_refused,
);

/// sqlx's migrator stands for any other tool.
async fn apply_folder(db: &TestDatabase, folder: &std::path::Path) {
    let migrator = Migrator::new(folder).await.unwrap();
    match db.engine {
        Engine::Postgres => migrator.run(&sqlx::PgPool::connect(&db.url).await.unwrap()).await,
        Engine::MySql => migrator.run(&sqlx::MySqlPool::connect(&db.url).await.unwrap()).await,
        Engine::Sqlite => migrator.run(&sqlx::SqlitePool::connect(&db.url).await.unwrap()).await,
    }
    .unwrap();
}

async fn racing_replicas_all_succeed_and_record_each_version_once(engine: Engine) {
    let db = TestDatabase::empty(engine).await;
    for round in 0..20 {
        // SQLite's race includes creating the file and switching it to WAL.
        let url = engine.pick(
            db.url.clone(),
            db.url.clone(),
            db.url.replace(".db", &format!("{round}.db")),
        );
        let (database, table) =
            (Database::from_url(&url).unwrap(), format!("outbox_{round}").parse().unwrap());
        let applied = join_all((0..8).map(|_| migrate(&database, &table))).await;
        assert_eq!(applied.into_iter().map(Result::unwrap).sum::<usize>(), SCHEMA_VERSION as usize);
        check_schema(&database, &table).await.unwrap();
    }
}

async fn the_applications_own_migrations_still_run(engine: Engine) {
    let (db, folder) = (TestDatabase::empty(engine).await, tempfile::tempdir().unwrap());
    std::fs::write(folder.path().join("1_orders.sql"), "CREATE TABLE orders (id INT)").unwrap();
    apply_folder(&db, folder.path()).await;
    let db = db.migrate().await;
    std::fs::write(folder.path().join("2_invoices.sql"), "CREATE TABLE invoices (id INT)").unwrap();
    apply_folder(&db, folder.path()).await;
    assert_eq!(db.integers("SELECT version FROM _sqlx_migrations ORDER BY 1").await, [1, 2]);
}

async fn a_repeat_does_not_wait_for_an_open_writer(engine: Engine) {
    let db = TestDatabase::migrated(engine).await;
    let mut writer = db.begin().await;
    writer
        .execute("INSERT INTO surehop_outbox (exchange, routing_key, body) VALUES ('e', 'k', 'b')")
        .await;
    assert_eq!(soon("the repeat", migrate(&db.database, &Table::default())).await.unwrap(), 0);
    writer.commit().await;
    assert_eq!(db.count("1 = 1").await, 1);
}

async fn another_tool_can_apply_the_files(engine: Engine) {
    let db = TestDatabase::empty(engine).await;
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR"))
        .join(engine.pick("postgres", "mysql", "sqlite"));
    apply_folder(&db, &folder).await;
    check_schema(&db.database, &Table::default()).await.unwrap();
}

async fn an_older_schema_is_upgraded_and_a_newer_one_refused(engine: Engine) {
    let (db, table) = (TestDatabase::migrated(engine).await, Table::default());
    db.execute("DROP TABLE surehop_inbox; DELETE FROM surehop_outbox_schema WHERE version = 2")
        .await;
    let error = check_schema(&db.database, &table).await.unwrap_err();
    assert!(
        matches!(error, SchemaError::TooOld { found: 1, .. })
            && error.to_string().contains("outbox-relay migrate")
    );
    assert_eq!(migrate(&db.database, &table).await.unwrap(), 1);
    assert_eq!(db.integers("SELECT COUNT(*) FROM surehop_inbox").await, [0]);

    db.execute("INSERT INTO surehop_outbox_schema VALUES (99)").await;
    assert!(matches!(
        migrate(&db.database, &table).await,
        Err(SchemaError::TooNew { found: 99, .. })
    ));
}

#[tokio::test]
async fn bad_names_and_urls_are_refused_without_the_password() {
    for name in ["", "Outbox", "a;DROP TABLE b", "1st", &"x".repeat(41)] {
        assert!(name.parse::<Table>().is_err(), "{name}");
    }
    for url in [
        "s3cret",
        "oracle://u:s3cret@h",
        "postgres://u:s3cret@h:port/db",
        "mysql://u:12/s3cret@h/db",
        "postgres://u:12?s3cret@h/db",
    ] {
        let error = Database::from_url(url).unwrap_err();
        assert!(!format!("{error} {error:?}").contains("s3cret"), "{error}");
    }
    assert!(!format!("{:?}", Database::from_url("postgres://u:s3cret@h/db")).contains("s3cret"));
}

#[tokio::test]
async fn an_applications_own_function_keeps_its_calls() {
    let db = TestDatabase::empty(Engine::Postgres).await;
    db.execute("CREATE FUNCTION outbox_enqueue(text, text, jsonb) RETURNS int RETURN 7").await;
    migrate(&db.database, &"outbox".parse().unwrap()).await.unwrap();
    assert_eq!(db.integers("SELECT outbox_enqueue('kind', 'id', '{}')").await, [7]);
}

#[tokio::test]
async fn the_functions_use_their_own_schema_whoever_calls() {
    let db = TestDatabase::empty(Engine::Postgres).await;
    db.execute("CREATE SCHEMA postgres").await;
    let db = db.migrate().await;
    let (account, url) = db.bare_login().await;
    let tables = "ALL TABLES IN SCHEMA postgres";
    db.execute(&format!(
        "GRANT USAGE ON SCHEMA postgres TO {account}; GRANT ALL ON {tables} TO {account}"
    ))
    .await;
    let enqueue = "SELECT postgres.surehop_outbox_enqueue('e', 'k', 'a \\\\ b')";
    sqlx::raw_sql(enqueue).execute(&sqlx::PgPool::connect(&url).await.unwrap()).await.unwrap();
    assert_eq!(db.texts("SELECT body FROM surehop_outbox").await, ["a \\\\ b"]);
}
