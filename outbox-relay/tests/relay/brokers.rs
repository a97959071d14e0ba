//! What the broker's troubles cost a row.

use surehop_outbox_relay::*;
use surehop_testkit::*;
use tokio::time::sleep;

use crate::fixture::*;

#[tokio::test(flavor = "multi_thread")]
async fn an_outage_an_alarm_or_an_oversize_neighbour_costs_no_attempt() {
    let servers = Servers::take_turn().await;
    let mut rabbit = servers.start("rabbitmq", &["max_message_size = 100000"]).await;
    let f = Fixture::with(
        TestDatabase::migrated(Engine::Postgres).await,
        Sandbox::on(&rabbit.url()).await,
    )
    .await;
    let relay = start(f.relay().max_attempts(1).publish_timeout(millis(500))).until_active().await;

    rabbit.stop().await;
    f.db.enqueue(f.numbered(0..50, 5)).await;
    assert!(!relay.handle.status().is_ready());
    rabbit.start().await;
    let mut tap = f.tap().await;
    assert_in_key_order(&tap.take_distinct(50).await.0);
    f.db.until_empty().await;
    tap.rest().await;

    rabbit.memory_alarm(true).await;
    f.db.enqueue(f.numbered(50..100, 5)).await;
    let states = async || rabbit.rabbitmqctl(&["list_connections", "state"]).await;
    eventually("the relay has met the alarm", async || states().await.contains("blocked")).await;
    sleep(seconds(3)).await; // The alarm lasts for several publish timeouts.
    assert_eq!(f.db.count("attempts > 0").await, 0);
    rabbit.memory_alarm(false).await;
    assert_in_key_order(&tap.take_distinct(50).await.0);
    f.db.until_empty().await;
    relay.stop().await;
    tap.rest().await;

    let mut rows = f.numbered(100..200, 100);
    rows.insert(50, f.message("x".repeat(200_000)));
    f.db.enqueue(rows).await;
    let _relay = start(f.relay().max_attempts(3));
    tap.take_distinct(100).await;
    let parked = f.until_parked(1).await.remove(0);
    assert!(parked.attempts == 3 && parked.reason.contains("message size"), "{parked:?}");
    f.db.until_count("1 = 1", 1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_written_while_the_broker_is_out_of_reach_arrive() {
    let (f, proxy) = (Fixture::new(Engine::Sqlite).await, Proxy::to(&amqp_url()).await);
    let broker = Broker::connect(&proxy.url).await.unwrap();
    let (relay, mut tap) =
        (start(f.relay_on(&broker).lease(seconds(1))).until_active().await, f.tap().await);
    for long_enough_to_resign in [false, true] {
        proxy.set(Link::Cut);
        eventually("the relay notices", async || !relay.handle.status().broker_ok).await;
        f.db.enqueue(f.numbered(0..20, 2)).await;
        if long_enough_to_resign {
            eventually("it frees the lease", async || {
                f.admin().counts().await.unwrap().active_relay.is_none()
            })
            .await;
        }
        proxy.restore();
        assert_in_key_order(&tap.take(20).await);
        f.db.until_empty().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_login_that_is_denied_everything_costs_no_attempt_and_one_exchange_does() {
    let broker = ManagedBroker::vhost().await;
    let (login, sandbox) = (unique("relay"), Sandbox::on(&broker.sandbox.url).await);
    let url = broker.login(&login, [".*", "^$", ".*"]).await;
    let f = Fixture::with(TestDatabase::migrated(Engine::Postgres).await, sandbox).await;
    f.db.enqueue(f.numbered(0..50, 5)).await;
    let relay = start(f.relay_on(&Broker::connect(&url).await.unwrap()).max_attempts(1));
    let says_so = async || {
        let trouble = f.admin().counts().await.unwrap().relay_trouble;
        trouble.is_some_and(|why| why.contains("ACCESS_REFUSED"))
    };
    eventually("the lease names the cause", says_so).await;
    assert!(!relay.handle.status().is_ready());
    assert_eq!(f.db.count("attempts > 0").await, 0);

    broker
        .rabbitmqctl(&["set_permissions", &login, ".*", &format!("^{}$", f.exchange), ".*"])
        .await;
    assert_in_key_order(&f.tap().await.take(50).await);
    f.db.enqueue([f.message("denied").to_queue(&f.queue)]).await;
    assert!(f.until_parked(1).await[0].reason.contains("ACCESS_REFUSED"));
    assert!(relay.handle.status().is_ready());
}
