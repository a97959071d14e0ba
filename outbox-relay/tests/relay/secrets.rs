//! The worker on logins that are rotated under it, with its table in another schema.

use surehop_outbox_relay::Table;
use surehop_producer::{Message, Outbox};
use surehop_testkit::*;

use crate::fixture::worker;

on_database_servers!(a_rotated_login_needs_no_restart_for_the_table_or_the_log);

async fn a_rotated_login_needs_no_restart_for_the_table_or_the_log(engine: Engine) {
    let broker = ManagedBroker::start(&[]).await;
    let (db, other) = (TestDatabase::empty(engine).await, TestDatabase::empty(engine).await);
    let table: Table =
        format!("{}.outbox", engine.pick("messaging", other.name(), "")).parse().unwrap();
    let (queue, folder) = (broker.sandbox.queue("work").await, tempfile::tempdir().unwrap());
    let [database_file, amqp_file] = ["database", "amqp"].map(|name| folder.path().join(name));
    let command = |words: &str| {
        let mut command = worker(&format!("{words} --source log --table {table}"));
        command.env("DATABASE_URL_FILE", &database_file).env("AMQP_URL_FILE", &amqp_file);
        command
    };
    let (code, output) = Process::run(&mut command("migrate")).await;
    assert!(code == Some(1) && output.contains(database_file.to_str().unwrap()), "{output}");
    std::fs::write(&database_file, &db.url).unwrap();
    Process::succeed(&mut command("migrate")).await;

    let mut tap = broker.sandbox.tap(&queue).await;
    let (mut relay, mut retired) = (None, None);
    for round in ["first", "second"] {
        let (account, url) = db.bare_login().await;
        let powers = engine.pick(
            format!("ALTER ROLE {account} SUPERUSER"),
            format!("GRANT ALL ON *.* TO {account}"),
            String::new(),
        );
        db.execute(&powers).await;
        std::fs::write(&database_file, format!("\u{feff}{url}\r\n")).unwrap();
        std::fs::write(&amqp_file, broker.login(round, [".*"; 3]).await + "\n\n").unwrap();
        if let Some(account) = retired.replace(account) {
            broker.server.rabbitmqctl(&["delete_user", "first"]).await;
            lock_out(&db, &account).await;
        }
        let relay = relay.get_or_insert_with(|| Process::spawn(&mut command("run")));

        let mut tx = db.begin().await;
        let message = Message::bytes(round).to_queue(&queue);
        Outbox::new().table(table.clone()).enqueue(&mut tx, message).await.unwrap();
        tx.commit().await;
        while tap.next().await.text() != round {}
        let readers = engine.pick(
            "SELECT usename::text FROM pg_stat_replication",
            "SELECT user FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%'",
            "",
        );
        let reads_the_log = async || db.texts(readers).await.iter().any(|user| url.contains(user));
        eventually("this login reads the log", reads_the_log).await;
        assert!(relay.is_running() && !relay.output().contains("s3cret"));
    }
    assert!(relay.unwrap().end(Signal::SIGTERM).await.success());
}

async fn lock_out(db: &TestDatabase, account: &str) {
    let user = account.split('@').next().unwrap();
    if db.engine == Engine::Postgres {
        let end = format!(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '{user}'"
        );
        db.execute(&format!("ALTER ROLE {user} NOLOGIN")).await;
        return db.execute(&end).await;
    }
    db.execute(&format!("ALTER USER {account} IDENTIFIED BY 'rotated'")).await;
    let connections =
        format!("SELECT id FROM information_schema.processlist WHERE user = '{user}'");
    for id in db.integers(&connections).await {
        // One may have ended by itself meanwhile.
        let kill = surehop_migrations::internal::Statement::once(format!("KILL {id}"));
        let _ = db.database.session().execute(kill).await;
    }
}
