//! `migrate` and readiness say "well" only if a committed row would be sent and deleted.

use surehop_migrations::internal::Statement;
use surehop_outbox_relay::*;
use surehop_testkit::*;

use crate::fixture::*;

const ALL: &str = "SELECT, INSERT, UPDATE, DELETE";

impl Running {
    async fn until_ready(&self, ready: bool, when: &str) {
        eventually(&format!("ready is {ready} {when}"), async || {
            self.handle.status().is_ready() == ready
        })
        .await;
    }
}

/// Each is a change, the words that name it, and what undoes it.
fn changes(engine: Engine) -> Vec<[&'static str; 3]> {
    let renamed = [
        "ALTER TABLE surehop_outbox RENAME COLUMN mandatory TO required",
        "mandatory",
        "ALTER TABLE surehop_outbox RENAME COLUMN required TO mandatory",
    ];
    let revoked = [
        [
            "REVOKE DELETE ON surehop_outbox FROM LOGIN",
            "cannot delete a row",
            "GRANT DELETE ON surehop_outbox TO LOGIN",
        ],
        [
            "REVOKE UPDATE ON surehop_outbox FROM LOGIN",
            "cannot set a row aside",
            "GRANT UPDATE ON surehop_outbox TO LOGIN",
        ],
    ];
    let postgres = [
        [
            "ALTER TABLE surehop_outbox ENABLE ROW LEVEL SECURITY",
            "row-level security",
            "CREATE POLICY relay ON surehop_outbox TO LOGIN USING (true)",
        ],
        [
            "ALTER TABLE surehop_outbox SET UNLOGGED",
            "unlogged",
            "ALTER TABLE surehop_outbox SET LOGGED",
        ],
        [
            "CREATE RULE keep AS ON DELETE TO surehop_outbox DO INSTEAD NOTHING",
            "passes the row over",
            "DROP RULE keep ON surehop_outbox",
        ],
    ];
    let mysql = [
        [
            "DROP INDEX by_key ON surehop_outbox",
            "by_key",
            "CREATE INDEX by_key ON surehop_outbox (key_hash, id)",
        ],
        [
            "ALTER TABLE surehop_outbox_lease ENGINE = MyISAM",
            "MyISAM",
            "ALTER TABLE surehop_outbox_lease ENGINE = InnoDB",
        ],
    ];
    let sqlite = [[
        "CREATE TRIGGER keep BEFORE DELETE ON surehop_outbox BEGIN SELECT RAISE(IGNORE); END",
        "passes the row over",
        "DROP TRIGGER keep",
    ]];
    let own = engine.pick(
        [&revoked[..], &postgres].concat(),
        [&revoked[..], &mysql].concat(),
        sqlite.into(),
    );
    [&[renamed][..], &own].concat()
}

on_every_database!(
    what_a_dba_has_changed_is_named_before_a_row_meets_it,
    a_deleted_lease_row_is_put_back_by_the_relay_and_by_migrate,
);

async fn what_a_dba_has_changed_is_named_before_a_row_meets_it(engine: Engine) {
    let f = Fixture::new(engine).await;
    let (login, url) = match engine {
        Engine::Sqlite => (String::new(), f.db.url.clone()),
        _ => f.db.login(ALL).await,
    };
    let mut tap = f.tap().await;
    for [change, named, undo] in changes(engine) {
        f.db.execute(&change.replace("LOGIN", &login)).await;
        let output = refusal(&mut f.worker(&format!("migrate --database-url {url}"))).await;
        assert!(output.contains(named) && output.contains("Fix: "), "{change}: {output}");
        let relay = start(Relay::new(Database::from_url(&url).unwrap(), &f.sandbox.broker))
            .until_active()
            .await;
        assert!(!relay.handle.status().is_ready(), "{change}");

        f.db.execute(&undo.replace("LOGIN", &login)).await;
        relay.until_ready(true, undo).await;
        f.db.enqueue([f.message(change)]).await;
        assert_eq!(tap.texts(1).await, [change]);
        relay.stop().await;
    }
    Process::succeed(&mut f.worker(&format!("migrate --database-url {url}"))).await;
    f.db.until_empty().await;
}

async fn a_deleted_lease_row_is_put_back_by_the_relay_and_by_migrate(engine: Engine) {
    let f = Fixture::new(engine).await;
    let token = async || f.db.integers("SELECT token FROM surehop_outbox_lease").await;
    let relay = start(f.relay().lease(seconds(2))).until_active().await;
    let before = token().await;
    f.db.execute("DELETE FROM surehop_outbox_lease").await;
    relay.until_ready(false, "without a lease").await;
    f.db.enqueue([f.message("x")]).await;
    assert_eq!(f.tap().await.texts(1).await, ["x"]);
    assert!(token().await > before);
    relay.stop().await;

    f.db.execute("DELETE FROM surehop_outbox_lease").await;
    Process::succeed(&mut f.worker("migrate")).await;
    assert_eq!(token().await.len(), 1);
}

on_database_servers!(a_relay_is_not_ready_for_as_long_as_a_lock_stops_it);

async fn a_relay_is_not_ready_for_as_long_as_a_lock_stops_it(engine: Engine) {
    let f = Fixture::new(engine).await;
    let relay = start(f.relay().lease(seconds(2))).until_active().await;
    let whole_table =
        engine.pick("BEGIN; LOCK TABLE surehop_outbox", "LOCK TABLES surehop_outbox WRITE", "");
    for lock in ["BEGIN; SELECT token FROM surehop_outbox_lease FOR UPDATE", whole_table] {
        relay.until_ready(true, "before the lock").await;
        let mut locker = f.db.database.session();
        eventually("it is locked", async || locker.execute(Statement::once(lock)).await.is_ok())
            .await;
        relay.until_ready(false, lock).await;
        for _ in 0..100 {
            tokio::time::sleep(millis(20)).await;
            assert!(!relay.handle.status().is_ready(), "{lock}");
        }
    }
    relay.until_ready(true, "after the lock").await;
}

/// Adds the trigger `keep`, which makes that kind of statement change nothing, with no error.
async fn keep_rows_from(statement: &str, db: &TestDatabase) {
    db.execute(&format!(
        "CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
         CREATE TRIGGER keep BEFORE {statement} ON surehop_outbox FOR EACH ROW WHEN (OLD.id > 0) EXECUTE FUNCTION keep()"
    ))
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_row_that_survives_its_delete_is_not_sent_over_and_over() {
    let f = Fixture::new(Engine::Postgres).await;
    let (relay, mut tap) = (start(f.relay()).until_active().await, f.tap().await);
    keep_rows_from("DELETE", &f.db).await;
    f.db.enqueue([f.message("x")]).await;
    relay.until_ready(false, "while the row stays").await;
    f.db.execute("DROP TRIGGER keep ON surehop_outbox").await;
    f.db.until_empty().await;
    assert_eq!(tap.rest().await.len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_row_whose_mark_a_trigger_drops_still_holds_its_key() {
    let f = Fixture::new(Engine::Postgres).await;
    let relay = start(f.relay().max_body(100)).until_active().await;
    keep_rows_from("UPDATE", &f.db).await;
    f.db.enqueue(f.bad_rows_far_ahead_of_their_followers()).await;
    relay.until_ready(false, "while the rows stay pending").await;
    f.db.until_count("ordering_key IS NULL", 0).await;
    f.db.execute("DROP TRIGGER keep ON surehop_outbox").await;

    f.until_parked(2).await;
    f.db.until_count("state = 'pending'", 0).await;
    assert_eq!(f.db.count("state = 'held'").await, 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_relay_whose_broker_confirms_nothing_is_not_ready() {
    let (f, proxy) = (Fixture::new(Engine::Sqlite).await, Proxy::to(&amqp_url()).await);
    let broker = Broker::builder(&proxy.url).heartbeat(seconds(60)).connect().await.unwrap();
    let relay = start(f.relay_on(&broker)).until_active().await;
    proxy.set(Link::Stalled);
    f.db.enqueue([f.message("x")]).await;
    relay.until_ready(false, "while the broker is silent").await;
    assert!(relay.handle.status().broker_ok);
    proxy.restore();
    relay.until_ready(true, "once it confirms").await;
}

/// Only MariaDB comes with Galera. Gaps in the ids do no harm on a single server.
#[tokio::test]
async fn a_cluster_whose_nodes_count_ids_by_themselves_is_refused() {
    let servers = Servers::take_turn().await;
    let mut server = servers.prepare("mysql");
    let shared = TestDatabase::empty(Engine::MySql).await;
    let is_galera = shared.texts("SELECT VERSION()").await[0].contains("Maria");
    let listen = format!(
        "--wsrep-provider-options=gmcast.listen_addr=tcp://127.0.0.1:{}",
        server.spare_port()
    );
    let galera = [
        "--wsrep-on",
        "--wsrep-provider=/usr/lib/galera/libgalera_smm.so",
        "--wsrep-cluster-address=gcomm://",
        "--wsrep-node-address=127.0.0.1",
        &listen,
    ];
    server.start_with(if is_galera { &galera } else { &["--auto-increment-increment=2"] }).await;
    let is_up = async || {
        Database::from_url(&server.url())
            .unwrap()
            .session()
            .execute(Statement::once("SELECT 1 FROM user"))
            .await
            .is_ok()
    };
    eventually("it takes statements", is_up).await;
    let db = TestDatabase::on(Engine::MySql, &server.url()).await.migrate().await;
    let obstacles =
        async || OutboxAdmin::new(&db.database, Table::default()).obstacles(false).await.unwrap();
    if is_galera {
        assert!(obstacles().await[0].fix.contains("wsrep_auto_increment_control = OFF"));
        db.execute("SET GLOBAL wsrep_auto_increment_control = OFF").await;
    }
    assert_eq!(obstacles().await, []);
}

#[tokio::test(flavor = "multi_thread")]
async fn timers_that_cannot_fire_hold_up_no_other_row_and_are_named() {
    let f = Fixture::new(Engine::Postgres).await;
    f.db.enqueue([f.message("timer").delay(millis(1)), f.message("plain")]).await;
    f.db.execute(
        "CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$;
         CREATE TRIGGER no_room BEFORE INSERT ON surehop_outbox FOR EACH ROW EXECUTE FUNCTION no_room()",
    )
    .await;
    let (relay, mut tap) = (start(f.relay()), f.tap().await);
    assert_eq!(tap.texts(1).await, ["plain"]);
    let says_so = async || relay.handle.trouble().is_some_and(|why| why.contains("disk_full"));
    eventually("it names the cause", says_so).await;
    assert!(f.admin().obstacles(false).await.unwrap()[0].of_server);

    f.db.execute("DROP TRIGGER no_room ON surehop_outbox").await;
    assert_eq!(tap.texts(1).await, ["timer"]);
    eventually("it is ready", async || relay.handle.status().is_ready()).await;
}
