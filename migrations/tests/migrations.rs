//! The runner and the SQL files, on every database.

mod catalog;

use std::path::{Path, PathBuf};

use futures_util::future::join_all;
use sqlx::migrate::Migrator;
use surehop_migrations::internal::Statement;
use surehop_migrations::{
    Database, Migrated, SCHEMA_VERSION, SchemaError, Table, check_schema, migrate,
};
use surehop_testkit::*;

use catalog::assert_is_like_a_fresh_one;

on_every_database!(
    each_file_is_a_step_and_makes_its_tables,
    racing_replicas_all_succeed_and_apply_each_step_once,
    the_applications_own_migrations_still_run,
    a_repeat_does_not_wait_for_an_open_writer,
    another_tool_ends_at_the_same_schema,
    another_tool_records_no_version_if_it_left_a_file_out,
    a_database_with_any_of_the_files_migrates_whole,
    a_newer_schema_is_refused_only_if_it_says_so,
);
on_database_servers!(
    a_login_that_may_only_read_the_version_passes_or_is_told_the_step,
    routines_that_a_dump_left_out_are_put_back,
    an_applications_own_routine_stops_the_migration_and_keeps_its_calls,
    a_replaced_routine_keeps_its_grants,
    a_second_outbox_does_not_wait_for_the_inbox_that_it_shares,
    writers_go_on_while_a_step_waits_for_a_lock_and_fails,
);

const INSERT: &str =
    "INSERT INTO surehop_outbox (exchange, routing_key, body) VALUES ('e', 'k', 'b')";

fn folder(engine: Engine) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(engine.pick("postgres", "mysql", "sqlite"))
}

/// Each file's number and text, in order.
fn files(engine: Engine) -> Vec<(i64, String)> {
    let mut files = Vec::new();
    for entry in std::fs::read_dir(folder(engine)).unwrap().map(Result::unwrap) {
        let number = entry.file_name().to_str().unwrap()[..4].parse().unwrap();
        files.push((number, std::fs::read_to_string(entry.path()).unwrap()));
    }
    files.sort();
    files
}

/// A database to which someone has applied these files by hand.
async fn with_files(engine: Engine, is_applied: impl Fn(i64) -> bool) -> TestDatabase {
    let db = TestDatabase::empty(engine).await;
    if engine == Engine::Sqlite {
        // surehop itself makes the file only to migrate it.
        sqlx::SqlitePool::connect(&db.url).await.unwrap().close().await;
    }
    for (_, text) in files(engine).iter().filter(|(number, _)| is_applied(*number)) {
        db.execute(text).await;
    }
    db
}

/// Version 2, with all the files that record no version.
async fn with_files_1_to_7(engine: Engine) -> TestDatabase {
    with_files(engine, |number| number <= 7).await
}

async fn migrate_as(url: &str) -> Result<Migrated, SchemaError> {
    migrate(Database::from_url(url).unwrap(), &Table::default()).await
}

fn numbers(migrated: &Migrated) -> Vec<i64> {
    migrated.steps.iter().map(|step| step.version()).collect()
}

/// A routine's answer.
async fn call(engine: Engine, url: &str, routine: &str) -> String {
    let postgres = format!("SELECT {routine}::text");
    let sql = engine.pick(postgres, format!("CALL {routine}"), String::new());
    let rows = Database::from_url(url).unwrap().session().query(Statement::once(sql)).await;
    rows.unwrap()[0].lossy_text(0).unwrap().unwrap()
}

/// sqlx's migrator stands for any other tool.
async fn apply_folder(db: &TestDatabase, folder: &Path) {
    let migrator = Migrator::new(folder).await.unwrap();
    match db.engine {
        Engine::Postgres => migrator.run(&sqlx::PgPool::connect(&db.url).await.unwrap()).await,
        Engine::MySql => migrator.run(&sqlx::MySqlPool::connect(&db.url).await.unwrap()).await,
        Engine::Sqlite => migrator.run(&sqlx::SqlitePool::connect(&db.url).await.unwrap()).await,
    }
    .unwrap();
}

async fn each_file_is_a_step_and_makes_its_tables(engine: Engine) {
    let db = TestDatabase::empty(engine).await;
    let migrated = migrate_as(&db.url).await.unwrap();
    assert_eq!(numbers(&migrated), Vec::from_iter(files(engine).iter().map(|file| file.0)));
    assert_eq!(migrated.version, SCHEMA_VERSION);
    assert_eq!(migrated.steps[1].to_string(), "0002_inbox.sql (the inbox)");

    let mut tables = vec!["inbox", "inbox_held", "inbox_sagas", "outbox", "outbox_fired"];
    tables.extend(["inbox_held_queues", "inbox_held_parts"]);
    tables.extend(["outbox_schedules", "outbox_sent", "outbox_sent_keys"]);
    if engine != Engine::Sqlite {
        tables.extend(["outbox_log", "outbox_backfills"]);
        assert_eq!(call(engine, &db.url, "surehop_outbox_withdraw('a::b')").await, "not found");
        assert_eq!(call(engine, &db.url, "surehop_inbox_clean('c', '0')").await, "0");
    }
    for table in tables {
        assert_eq!(db.integers(&format!("SELECT COUNT(*) FROM surehop_{table}")).await, [0]);
    }
}

async fn racing_replicas_all_succeed_and_apply_each_step_once(engine: Engine) {
    let db = TestDatabase::empty(engine).await;
    for round in 0..engine.pick(5, 5, 20) {
        // SQLite's race includes creating the file and switching it to WAL.
        let own_file = db.url.replace(".db", &format!("{round}.db"));
        let database = Database::from_url(engine.pick(&db.url, &db.url, &own_file)).unwrap();
        let table = format!("outbox_{round}").parse().unwrap();
        let reports = join_all((0..8).map(|_| migrate(&database, &table))).await;
        let applied: usize = reports.into_iter().map(|report| report.unwrap().steps.len()).sum();
        assert_eq!(applied, files(engine).len());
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
    writer.execute(INSERT).await;
    assert_eq!(soon("the repeat", migrate_as(&db.url)).await.unwrap().steps, []);
    writer.commit().await;
    assert_eq!(db.count("1 = 1").await, 1);
}

async fn another_tool_ends_at_the_same_schema(engine: Engine) {
    let db = TestDatabase::empty(engine).await;
    apply_folder(&db, &folder(engine)).await;
    assert_is_like_a_fresh_one(&db).await;
    assert_eq!(migrate_as(&db.url).await.unwrap().steps, []);

    // SQLite has no way to add a column only if it is missing.
    let can_run_twice =
        |text: &str| engine != Engine::Sqlite || !text.contains("ADD COLUMN digest");
    for (_, text) in files(engine).into_iter().filter(|(_, text)| can_run_twice(text)) {
        db.execute(&text).await;
    }
    assert_is_like_a_fresh_one(&db).await;
}

async fn another_tool_records_no_version_if_it_left_a_file_out(engine: Engine) {
    for (left_out, _) in files(engine).into_iter().filter(|file| (3..10).contains(&file.0)) {
        let db = with_files(engine, |number| number < 10 && number != left_out).await;
        let (_, last_file) = files(engine).into_iter().find(|file| file.0 == 10).unwrap();
        let error = db.database.session().execute(Statement::once(last_file)).await.unwrap_err();
        let advice = format!("first apply {left_out:04}");
        assert!(error.to_string().contains(engine.pick(&*advice, &advice, "no such")), "{error}");
        let too_old = check_schema(&db.database, &Table::default()).await.unwrap_err();
        assert!(matches!(too_old, SchemaError::TooOld { found: 2, .. }), "{too_old}");
    }
}

/// Those are the releases' schemas, and what a migration leaves that is cut off.
async fn a_database_with_any_of_the_files_migrates_whole(engine: Engine) {
    let cases: [&[i64]; 6] = [
        &[1],
        &[1, 2],
        &[1, 2, 4, 6],
        &[1, 2, 3, 5, 7],
        &[1, 2, 3, 4, 5, 6, 7],
        &[1, 2, 3, 4, 5, 6, 7, 8, 9],
    ];
    for applied in cases {
        let db = with_files(engine, |number| applied.contains(&number)).await;
        db.execute(INSERT).await;
        let too_old = check_schema(&db.database, &Table::default()).await.unwrap_err().to_string();
        assert!(
            too_old.contains(&format!("needs {SCHEMA_VERSION}; run `outbox-relay migrate")),
            "{too_old}"
        );
        migrate_as(&db.url).await.unwrap();
        assert_is_like_a_fresh_one(&db).await;
        assert_eq!(db.count("1 = 1").await, 1);
    }
}

async fn a_newer_schema_is_refused_only_if_it_says_so(engine: Engine) {
    let (db, table) = (TestDatabase::migrated(engine).await, Table::default());
    db.execute(&format!("INSERT INTO surehop_outbox_schema VALUES (-99), ({SCHEMA_VERSION})"))
        .await;
    check_schema(&db.database, &table).await.unwrap();
    let migrated = migrate_as(&db.url).await.unwrap();
    assert_eq!((migrated.version, migrated.steps), (99, vec![]));

    db.execute("INSERT INTO surehop_outbox_schema VALUES (98)").await;
    let checked = check_schema(&db.database, &table).await.unwrap_err();
    for error in [checked, migrate_as(&db.url).await.unwrap_err()] {
        assert!(matches!(error, SchemaError::TooNew { found: 99, needs: 98, .. }), "{error}");
        let text = error.to_string();
        assert!(text.contains("version 99") && text.contains(&format!("only {SCHEMA_VERSION}")));
    }
}

async fn a_login_that_may_only_read_the_version_passes_or_is_told_the_step(engine: Engine) {
    let db = with_files(engine, |number| number <= 2).await;
    let (account, url) = db.bare_login().await;
    db.execute(&format!("GRANT SELECT ON surehop_outbox_schema TO {account}")).await;
    let error = migrate_as(&url).await.unwrap_err().to_string();
    assert!(error.contains("failed at 000") && error.contains("as the tables' owner"), "{error}");

    let db = db.migrate().await;
    let mut other_migration = db.begin().await;
    let take_its_lock = engine.pick(
        "SELECT pg_advisory_xact_lock(32498756509790064)",
        "DO GET_LOCK(CONCAT('surehop.', DATABASE()), 60)",
        "",
    );
    other_migration.execute(take_its_lock).await;
    assert_eq!(migrate_as(&url).await.unwrap().steps, []);
    other_migration.rollback().await;
}

async fn routines_that_a_dump_left_out_are_put_back(engine: Engine) {
    let db = TestDatabase::migrated(engine).await;
    let routine = engine.pick("FUNCTION", "PROCEDURE", "");
    for name in ["surehop_inbox_claim", "surehop_outbox_withdraw"] {
        db.execute(&format!("DROP {routine} {name}")).await;
    }
    assert_eq!(numbers(&migrate_as(&db.url).await.unwrap()), [3, 9]);
    assert_is_like_a_fresh_one(&db).await;
}

async fn an_applications_own_routine_stops_the_migration_and_keeps_its_calls(engine: Engine) {
    let (db, table) = (TestDatabase::empty(engine).await, "outbox".parse().unwrap());
    let [create, remove] = engine.pick(
        ["FUNCTION outbox_cancel(varchar) RETURNS int RETURN 7", "FUNCTION outbox_cancel"],
        ["PROCEDURE outbox_cancel(id TEXT) SELECT 7", "PROCEDURE outbox_cancel"],
        [""; 2],
    );
    db.execute(&format!("CREATE {create}")).await;
    let error = migrate(&db.database, &table).await.unwrap_err().to_string();
    for words in ["0009_routines.sql", "your own is called outbox_cancel", "rename yours"] {
        assert!(error.contains(words), "{error}");
    }
    assert_eq!(call(engine, &db.url, "outbox_cancel('id')").await, "7");
    check_schema(&db.database, &table).await.unwrap_err();

    db.execute(&format!("DROP {remove}")).await;
    assert_eq!(migrate(&db.database, &table).await.unwrap().version, SCHEMA_VERSION);
}

/// A login that may call `cancel` by a grant on its name, and a due timer that only the new one reaches.
async fn caller_of_cancel(db: &TestDatabase) -> String {
    let (account, url) = db.login("SELECT, DELETE").await;
    let routine = db.engine.pick("FUNCTION", "PROCEDURE", "");
    if db.engine == Engine::Postgres {
        db.execute("REVOKE EXECUTE ON ALL FUNCTIONS IN SCHEMA public FROM PUBLIC").await;
    }
    db.execute(&format!("GRANT EXECUTE ON {routine} surehop_outbox_cancel TO {account}")).await;
    db.execute(INSERT).await;
    db.execute("UPDATE surehop_outbox SET state = 'held', timer_key = 'due'").await;
    url
}

async fn a_replaced_routine_keeps_its_grants(engine: Engine) {
    let db = with_files_1_to_7(engine).await;
    let caller = caller_of_cancel(&db).await;
    call(engine, &caller, "surehop_outbox_cancel('due')").await;
    assert_eq!(db.count("1 = 1").await, 1);
    migrate_as(&db.url).await.unwrap();
    call(engine, &caller, "surehop_outbox_cancel('due')").await;
    assert_eq!(db.count("1 = 1").await, 0);
}

/// A MySQL login with these privileges on the whole database: its name for SQL, and its URL.
async fn owner(db: &TestDatabase, privileges: &str) -> (String, String) {
    let (account, url) = db.bare_login().await;
    db.execute(&format!("GRANT {privileges} ON {}.* TO {account}", db.name())).await;
    (account, url)
}

#[tokio::test]
async fn mysql_drops_no_procedure_unless_it_can_keep_the_grants() {
    let db = TestDatabase::empty(Engine::MySql).await;
    let (account, url) = owner(&db, "ALL").await;
    let mut as_owner = Database::from_url(&url).unwrap().session();
    for (_, text) in files(Engine::MySql).into_iter().take(7) {
        as_owner.execute(Statement::once(text)).await.unwrap();
    }
    let caller = caller_of_cancel(&db).await;
    let whole_database = format!("{}.*", db.name());
    for (said, remedy) in [
        ("must read mysql.procs_priv", "SELECT ON mysql.procs_priv".to_owned()),
        ("as the tables' owner", format!("GRANT OPTION ON {whole_database}")),
    ] {
        let error = migrate_as(&url).await.unwrap_err().to_string();
        assert!(error.contains("0009_routines.sql") && error.contains(said), "{error}");
        assert_eq!(call(Engine::MySql, &caller, "surehop_outbox_cancel('due')").await, "0");
        db.execute(&format!("GRANT {remedy} TO {account}")).await;
    }
    migrate_as(&url).await.unwrap();
    assert_eq!(call(Engine::MySql, &caller, "surehop_outbox_cancel('due')").await, "1");
    assert_is_like_a_fresh_one(&db).await;
}

#[tokio::test]
async fn mysql_keeps_the_grants_of_a_replacement_that_was_cut_off_after_its_drop() {
    let db = with_files_1_to_7(Engine::MySql).await;
    let caller = caller_of_cancel(&db).await;
    // Without the right to drop the old ones, it stops when the stand-ins have their grants.
    let rights = "CREATE, ALTER, INDEX, INSERT, SELECT, CREATE ROUTINE, EXECUTE, GRANT OPTION";
    let (account, url) = owner(&db, rights).await;
    db.execute(&format!("GRANT SELECT ON mysql.procs_priv TO {account}")).await;
    let error = migrate_as(&url).await.unwrap_err().to_string();
    assert!(error.contains("alter routine"), "{error}");
    db.execute("DROP PROCEDURE surehop_outbox_cancel").await;

    migrate_as(&db.url).await.unwrap();
    assert_eq!(call(Engine::MySql, &caller, "surehop_outbox_cancel('due')").await, "1");
    assert_is_like_a_fresh_one(&db).await;
}

#[tokio::test]
async fn mysql_needs_only_the_documented_privileges_for_a_new_outbox() {
    let db = TestDatabase::empty(Engine::MySql).await;
    let rights = "CREATE, ALTER, CREATE ROUTINE, INDEX, SELECT, INSERT, UPDATE, DELETE";
    let (_, url) = owner(&db, rights).await;
    migrate_as(&url).await.unwrap();
    db.execute("DROP PROCEDURE surehop_outbox_cancel").await;
    assert_eq!(numbers(&migrate_as(&url).await.unwrap()), [9]);
    assert_is_like_a_fresh_one(&db).await;
}

async fn a_second_outbox_does_not_wait_for_the_inbox_that_it_shares(engine: Engine) {
    let db = TestDatabase::migrated(engine).await;
    let mut handler = db.begin().await;
    for table in ["surehop_inbox", "surehop_inbox_held", "surehop_inbox_sagas"] {
        handler.execute(&format!("DELETE FROM {table}")).await;
    }
    let second = "second".parse().unwrap();
    migrate(&db.database, &second).await.unwrap();
    check_schema(&db.database, &second).await.unwrap();
    handler.commit().await;
}

/// On PostgreSQL the failure also leaves an invalid index behind.
async fn writers_go_on_while_a_step_waits_for_a_lock_and_fails(engine: Engine) {
    let db = with_files_1_to_7(engine).await;
    let mut left_open = db.begin().await;
    left_open.execute(INSERT).await;
    let write = async {
        loop {
            let mut writer = db.begin().await;
            writer
                .execute(engine.pick("SET lock_timeout = '10s'", "SET lock_wait_timeout = 10", ""))
                .await;
            writer.execute(INSERT).await;
            writer.commit().await;
            tokio::time::sleep(millis(100)).await;
        }
    };
    let error = tokio::select! {
        result = migrate_as(&db.url) => result.unwrap_err().to_string(),
        never = write => never,
    };
    assert!(error.contains("0008_timer_index.sql") && error.contains("end that one"), "{error}");

    left_open.commit().await;
    migrate_as(&db.url).await.unwrap();
    assert_is_like_a_fresh_one(&db).await;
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
    let enqueue = "SELECT postgres.surehop_outbox_enqueue('e', 'k', $$a \\\\ b$$)";
    sqlx::raw_sql(enqueue).execute(&sqlx::PgPool::connect(&url).await.unwrap()).await.unwrap();
    assert_eq!(db.texts("SELECT body FROM surehop_outbox").await, ["a \\\\ b"]);
}
