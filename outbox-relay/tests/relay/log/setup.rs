use super::*;

on_database_servers!(
    each_missing_setting_and_privilege_is_named_with_a_fix_that_works,
    the_worker_sets_up_and_removes_the_log,
    a_mistake_in_a_capture_is_named,
);

async fn each_missing_setting_and_privilege_is_named_with_a_fix_that_works(engine: Engine) {
    let servers = Servers::take_turn().await;
    let mut server = servers.prepare(engine.pick("postgres", "mysql", ""));
    server.start_with(&[engine.pick("--wal_level=replica", "--skip-log-bin", "")]).await;
    let f = Fixture::with(
        TestDatabase::on(engine, &server.url()).await.migrate().await,
        Sandbox::new().await,
    )
    .await;
    for command in ["run --source log", "migrate --source log"] {
        let output = refusal(&mut f.worker(command)).await;
        assert!(
            output.contains(engine.pick("ALTER SYSTEM SET wal_level = logical", "--log-bin", "")),
            "{output}"
        );
    }
    server.stop().await;
    server
        .start_with(engine.pick(
            &[],
            &["--binlog-row-metadata=MINIMAL", "--binlog-row-image=MINIMAL"],
            &[],
        ))
        .await;

    let name = f.db.url.rsplit('/').next().unwrap();
    let user = engine.pick(
        "CREATE ROLE plain LOGIN PASSWORD 's3cret%'; GRANT ALL ON ALL TABLES IN SCHEMA public TO plain".to_owned(),
        format!("CREATE USER plain@localhost IDENTIFIED BY 's3cret%'; GRANT ALL ON {name}.* TO plain@localhost"),
        String::new(),
    );
    eventually("the database answers", async || f.log().status().await.is_ok()).await;
    f.db.execute(&format!("CREATE TABLE items ({ITEMS}); {user}")).await;
    let url = f.db.url.replacen(engine.pick("postgres@", "root@", ""), "plain:s3cret%25@", 1);
    let database = Database::from_url(&url).unwrap();
    let refused = LogAdmin::new(&database, Table::default()).set_up(&[f.items()]).await;
    let Err(LogError::Problems(problems)) = refused else { panic!("{refused:?}") };
    assert_eq!(problems.len(), engine.pick(2, 3, 0), "{problems:?}");
    for problem in problems {
        f.db.execute(problem.fix.split(';').next().unwrap()).await;
    }

    f.log().set_up(&[f.items()]).await.unwrap();
    let _relay = start(Relay::new(database, &f.sandbox.broker).capture(f.items()));
    f.db.execute("INSERT INTO items (id) VALUES (1)").await;
    assert_eq!(change(&f.tap().await.next().await)["after"]["id"], 1);
    assert_eq!(f.log().problems().await.unwrap(), []);
}

async fn the_worker_sets_up_and_removes_the_log(engine: Engine) {
    let f = Fixture::new(engine).await;
    f.create("items", ITEMS).await;
    let config = f.items_config();
    let worker = |command| f.worker(&format!("{command} --config {}", config.path().display()));
    assert!(refusal(&mut worker("run")).await.contains("migrate --source log"));
    assert!(refusal(&mut worker("run --source poll")).await.contains("needs source"));
    for _ in 0..2 {
        Process::succeed(&mut worker("migrate")).await;
    }
    // Setting up without the file must not end the capture.
    Process::succeed(&mut f.worker("migrate --source LOG")).await;
    assert!(refusal(&mut f.worker("run --source log")).await.contains("remove-log --captured"));

    let relay = Process::spawn(&mut worker("run"));
    relay.until_output("following the database's log").await;
    assert!(refusal(&mut worker("remove-log")).await.contains("--yes"));
    assert!(refusal(&mut worker("remove-log --yes --captured other")).await.contains("items"));
    Process::succeed(&mut worker("remove-log --yes")).await;
    relay.until_output("not set up").await;
    assert!(f.log().status().await.unwrap().is_none());
    if engine == Engine::Postgres {
        let slots = "SELECT COUNT(*) FROM pg_replication_slots WHERE database = current_database()";
        assert_eq!(
            f.db.integers(&format!("{slots} UNION SELECT COUNT(*) FROM pg_publication")).await,
            [0]
        );
    }
    f.db.enqueue([f.message("polled")]).await;
    assert_eq!(f.tap().await.texts(1).await, ["polled"]);
}

async fn a_mistake_in_a_capture_is_named(engine: Engine) {
    let f = Fixture::new(engine).await;
    f.create("items", ITEMS).await;
    f.create("parts", ITEMS).await;
    f.db.execute("CREATE VIEW shown AS SELECT * FROM items").await;
    let of = |table| Capture::new(table, "changes");
    let mut cases = vec![
        (vec![of("items'; DROP TABLE items; --")], "there is no table"),
        (vec![of("surehop_outbox")], "relay's own"),
        (vec![of("shown")], "is no"),
        (vec![of("items"), of("ITEMS")], "twice"),
        (vec![of("items").exclude("pasword")], "no column \"pasword\""),
        (vec![of("items").routing_key("{tabel}")], "{tabel}"),
        (vec![of("items").routing_key("x".repeat(256))], "255 bytes"),
    ];
    if engine == Engine::Postgres {
        f.db.execute("CREATE TABLE heir () INHERITS (parts)").await;
        cases.push((vec![of("parts")], "inherit"));
    }
    for (captures, expected) in cases {
        let error = f.log().set_up(&captures).await.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
    assert!(f.log().status().await.unwrap().is_none());
}

#[tokio::test]
async fn sqlite_has_no_log() {
    let f = Fixture::new(Engine::Sqlite).await;
    assert!(refusal(&mut f.worker("run --source log")).await.contains("SQLite has no log"));
}
