//! The application's session has settings of its own, and surehop's statements run in it.

use futures_util::future::join_all;
use surehop_producer::{Outbox, SqlConnection, Timer, TimerChange};
use surehop_testkit::*;

use crate::fixture::*;

#[tokio::test(flavor = "multi_thread")]
async fn text_is_unchanged_by_a_sessions_character_set() {
    let f = Fixture::new(Engine::MySql).await;
    let pool = sqlx::MySqlPool::connect(&format!("{}?charset=latin1", f.db.url)).await.unwrap();
    let message = f.message("x").id("李😀").ordering_key("李😀").header("name", "李😀");
    let mut transaction = pool.begin().await.unwrap();
    Outbox::new().enqueue(&mut transaction, message).await.unwrap();
    transaction.commit().await.unwrap();
    let _relay = start(surehop_outbox_relay::Relay::new(&pool, &f.sandbox.broker));
    let arrival = f.tap().await.next().await;
    let texts = [Some(&*arrival.id), arrival.ordering_key.as_deref(), arrival.headers.text("name")];
    assert_eq!(texts, [Some("李😀"); 3]);
}

#[tokio::test(flavor = "multi_thread")]
async fn snapshot_isolation_fails_no_writer_of_a_keyed_timer() {
    let f = Fixture::new(Engine::MySql).await;
    f.db.execute("CREATE TABLE seen (id INT)").await;
    let call = "CALL surehop_outbox_enqueue_keyed('debounce', '', 'q', 'x', 3600, 'one', 7200, NULL, NULL, NULL)";
    let write = async |_| {
        for _ in 0..20 {
            let mut transaction = f.db.begin().await;
            transaction
                .execute("/*M!101108 SET innodb_snapshot_isolation = ON */ /*!80000 DO 0 */")
                .await;
            transaction.execute("SELECT * FROM seen").await;
            transaction.execute(call).await;
            transaction.commit().await;
        }
    };
    join_all((0..8).map(write)).await;
    assert_eq!(f.db.count("timer_key = 'one'").await, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_mysql_trigger_can_call_the_quiet_procedures() {
    let f = Fixture::new(Engine::MySql).await;
    f.db.execute(
        "CREATE TABLE carts (id INT);
         CREATE TRIGGER remind AFTER INSERT ON carts FOR EACH ROW CALL surehop_outbox_enqueue_keyed_quiet(
             'debounce', '', 'q', 'x', 3600, CONCAT('cart-', NEW.id), 7200, NULL, NULL, NULL);
         CREATE TRIGGER forget AFTER DELETE ON carts FOR EACH ROW CALL surehop_outbox_withdraw_quiet(CONCAT('cart-', OLD.id));
         INSERT INTO carts VALUES (1), (1), (2); DELETE FROM carts WHERE id = 2",
    )
    .await;
    assert_eq!(f.db.texts("SELECT timer_key FROM surehop_outbox").await, ["cart-1"]);
}

on_database_servers!(a_cancel_that_misses_needs_no_grant_on_the_fired_timers);

async fn a_cancel_that_misses_needs_no_grant_on_the_fired_timers(engine: Engine) {
    let f = Fixture::new(engine).await;
    let (login, url) = f.db.bare_login().await;
    f.db.execute(&format!("GRANT ALL ON surehop_outbox TO {login}")).await;
    let answer = match engine {
        Engine::Postgres => cancel_and_go_on::<sqlx::Postgres>(&f, &url).await,
        _ => cancel_and_go_on::<sqlx::MySql>(&f, &url).await,
    };
    assert_eq!((answer, f.db.count("1 = 1").await), (TimerChange::TooLate, 1));
}

async fn cancel_and_go_on<DB: sqlx::Database>(f: &Fixture, url: &str) -> TimerChange
where
    sqlx::Transaction<'static, DB>: SqlConnection,
{
    let mut transaction = sqlx::Pool::<DB>::connect(url).await.unwrap().begin().await.unwrap();
    let answer = Outbox::new().cancel(&mut transaction, Timer::key("cart::7")).await.unwrap();
    Outbox::new().enqueue(&mut transaction, f.message("x")).await.unwrap();
    transaction.commit().await.unwrap();
    answer
}
