#[path = "../../../../migrations/tests/catalog/mod.rs"]
mod catalog;

use surehop_consumer::*;
use surehop_outbox_relay::{Capture, LogAdmin, OutboxAdmin, Relay, RowFilter, RowState};
use surehop_testkit::*;

use crate::assert_is_rich;

on_every_database!(
    a_dump_is_relayed_whole,
    a_dump_keeps_its_history_inbox_and_captures,
    each_dump_migrates_to_the_schema_of_a_new_database,
    due_timers_that_were_stored_behind_a_key_can_be_cancelled,
);

/// A database from the dump whose path starts with `prefix`, such as `2/later-`. It is not migrated.
pub async fn dumped(db: TestDatabase, prefix: &str) -> TestDatabase {
    if db.engine == Engine::Sqlite {
        // surehop itself makes the file only to migrate it.
        sqlx::SqlitePool::connect(&db.url).await.unwrap().close().await;
    }
    let mysql = if is_mariadb(&db).await { "mariadb" } else { "mysql" };
    let name = db.engine.pick("postgres", mysql, "sqlite");
    let path = format!("{}/stored/{prefix}{name}.sql", env!("CARGO_MANIFEST_DIR"));
    // `pg_dump` 18 writes this setting, which servers before 17 do not know.
    let dump = std::fs::read_to_string(path).unwrap().replace("SET transaction_timeout = 0;", "");
    db.execute(&dump).await;
    db
}

pub async fn restored(engine: Engine, prefix: &str) -> TestDatabase {
    dumped(TestDatabase::empty(engine).await, prefix).await.migrate().await
}

async fn is_mariadb(db: &TestDatabase) -> bool {
    db.engine == Engine::MySql && db.texts("SELECT VERSION()").await[0].contains("Maria")
}

async fn each_dump_migrates_to_the_schema_of_a_new_database(engine: Engine) {
    for prefix in ["1/", "2/later-", "3/"] {
        catalog::assert_is_like_a_fresh_one(&restored(engine, prefix).await).await;
    }
}

async fn due_timers_that_were_stored_behind_a_key_can_be_cancelled(engine: Engine) {
    let db = restored(engine, "3/").await;
    let mut transaction = db.begin().await;
    for timer in [Timer::id("no-key"), Timer::scoped("order", 7)] {
        let cancelled = Outbox::new().cancel(&mut transaction, timer).await;
        assert_eq!(cancelled.unwrap(), TimerChange::Done(1));
    }
    transaction.commit().await;
    assert_eq!(db.texts("SELECT message_id FROM surehop_outbox").await, ["parked"]);
}

/// The new server is what a replica would be that has all of the old one's transactions.
#[tokio::test(flavor = "multi_thread")]
async fn a_capture_goes_on_from_its_gtids_on_another_server() {
    let (settings, take_over): (&[_], _) =
        if is_mariadb(&TestDatabase::empty(Engine::MySql).await).await {
            (&["--server-id=2"], "SET GLOBAL gtid_binlog_state = '0-1-70'")
        } else {
            (
                &["--gtid-mode=ON", "--enforce-gtid-consistency=ON"],
                "SET GLOBAL gtid_purged = 'e5b3be4f-06d7-11f2-8120-02fc00000001:1-11275'",
            )
        };
    let servers = Servers::take_turn().await;
    let server = servers.start("mysql", settings).await;
    let db = dumped(TestDatabase::on(Engine::MySql, &server.url()).await, "2/bookmark-").await;
    db.execute("CREATE DATABASE shop; RENAME TABLE items TO shop.items").await;
    let version = db.texts("SELECT VERSION()").await.remove(0);
    let has_old_name = version.starts_with("8.0") || version.contains("Maria");
    db.execute(if has_old_name { "RESET MASTER" } else { "RESET BINARY LOGS AND GTIDS" }).await;
    db.execute(take_over).await;

    db.execute("INSERT INTO shop.items VALUES (2)").await;
    let (db, sandbox) = (db.migrate().await, Sandbox::new().await);
    let (exchange, queue) = sandbox.route("items").await;
    let check = async {
        let change = sandbox.tap(&queue).await.texts(1).await.remove(0);
        let change: serde_json::Value = change.parse().unwrap();
        assert_eq!(change["after"]["id"], 2);
    };
    let capture = Capture::new("shop.items", &exchange).routing_key("items");
    Relay::new(&db.database, &sandbox.broker).capture(capture).run(check).await.unwrap();
}

async fn a_dump_is_relayed_whole(engine: Engine) {
    let (db, broker) = (restored(engine, "1/").await, ManagedBroker::vhost().await);
    let (sandbox, admin) = (&broker.sandbox, OutboxAdmin::new(&db.database, Table::default()));
    let counts = admin.counts().await.unwrap();
    let waiting = [counts.scheduled, counts.retrying, counts.deferred, counts.held, counts.parked];
    assert_eq!((counts.ready, waiting), (2, [1; 5]));
    let topology = Topology::new().exchange(Exchange::topic("shop")).queue("all".into());
    sandbox.broker.declare(&topology.bind("shop", "#", "all")).await.unwrap();

    let check = async {
        let mut tap = sandbox.tap("all").await;
        let mut arrivals = tap.take(4).await;
        arrivals.sort_by_key(|arrival| arrival.id.clone());
        let ids: Vec<_> = arrivals.iter().map(|arrival| &arrival.id).collect();
        assert_eq!(ids, ["deferred", "due-timer", "retrying", "rich"]);
        assert_is_rich(&arrivals[3].message);

        // A new row must find its key's stored rows, and wait behind them.
        db.enqueue([Message::bytes("new").to("shop", "good").ordering_key("order-7")]).await;
        db.until_count("state = 'held'", 2).await;
        let parked = admin.list(RowState::Parked, &RowFilter::default(), 9).await.unwrap();
        assert!(parked[0].reason.starts_with("unroutable"), "{parked:?}");
        admin.retry(&[parked[0].id]).await.unwrap();
        assert_eq!(tap.texts(3).await, ["parked", "held", "new"]);

        let mut transaction = db.begin().await;
        let cancelled = Outbox::new().cancel(&mut transaction, Timer::key("trial-7")).await;
        assert_eq!(cancelled.unwrap(), TimerChange::Done(1));
        transaction.commit().await;
        db.until_empty().await;
    };
    Relay::new(&db.database, &sandbox.broker).run(check).await.unwrap();
}

async fn a_dump_keeps_its_history_inbox_and_captures(engine: Engine) {
    let db = restored(engine, "1/").await;
    let admin = OutboxAdmin::new(&db.database, Table::default());
    assert!(admin.sent_at("sent").await.unwrap().is_some());
    match engine {
        Engine::Postgres => assert_inbox_remembers::<sqlx::Postgres>(&db.url).await,
        Engine::MySql => assert_inbox_remembers::<sqlx::MySql>(&db.url).await,
        Engine::Sqlite => assert_inbox_remembers::<sqlx::Sqlite>(&db.url).await,
    }
    let log = LogAdmin::new(&db.database, Table::default()).status().await.unwrap();
    let captured = log.map(|log| log.captured.concat());
    assert_eq!(captured.as_deref(), engine.pick(Some("public.items"), Some("shop.items"), None));
}

async fn assert_inbox_remembers<DB: SqlDatabase>(url: &str) {
    let inbox = Inbox::new(&sqlx::Pool::<DB>::connect(url).await.unwrap(), "billing");
    let handler = inbox.handler(async |_, _: Delivery<Raw>| Err("the handler ran".into()));
    let handle = |id| handler.handle(Delivery::new(Message::bytes("").id(id)).unwrap());
    handle("handled").await.unwrap();
    assert_eq!(handle("new").await.unwrap_err().to_string(), "the handler ran");
}

#[tokio::test]
async fn a_stored_digest_still_tells_a_duplicate_from_a_reused_id() {
    let db = restored(Engine::Sqlite, "3/inbox-").await;
    let inbox = Inbox::new(&sqlx::SqlitePool::connect(&db.url).await.unwrap(), "billing");
    let handler = inbox.handler(async |_, _: Delivery<Raw>| Err("the handler ran".into()));
    let handle = |body| {
        let message = Message::bytes(body).message_type("paid").ordering_key("order-7");
        handler.handle(Delivery::new(message.id("handled")).unwrap())
    };
    handle("7").await.unwrap();
    assert!(handle("8").await.unwrap_err().to_string().starts_with("reused id"));
}
