use surehop_consumer::*;
use surehop_outbox_relay::{LogAdmin, OutboxAdmin, Relay, RowFilter, RowState};
use surehop_testkit::*;

use crate::{assert_is_rich, own_broker, stored};

on_every_database!(a_dump_is_relayed_whole, a_dump_keeps_its_history_inbox_and_captures);

async fn restored(engine: Engine) -> TestDatabase {
    let db = TestDatabase::empty(engine).await;
    if engine == Engine::Sqlite {
        // surehop itself makes the file only to migrate it.
        sqlx::SqlitePool::connect(&db.url).await.unwrap().close().await;
    }
    let is_mariadb =
        engine == Engine::MySql && db.texts("SELECT VERSION()").await[0].contains("Maria");
    let name = engine.pick("postgres", if is_mariadb { "mariadb" } else { "mysql" }, "sqlite");
    db.execute(&stored(&format!("{name}.sql"))).await;
    db.migrate().await
}

async fn a_dump_is_relayed_whole(engine: Engine) {
    let (db, broker) = (restored(engine).await, own_broker().await);
    let (sandbox, admin) = (&broker.0, OutboxAdmin::new(&db.database, Table::default()));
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
    let db = restored(engine).await;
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
