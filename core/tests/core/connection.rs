use std::time::Instant;

use surehop_core::{Backoff, Broker, ConnectError, Exchange, Message, Queue, Topology};
use surehop_testkit::*;

#[tokio::test]
async fn a_dead_or_silent_address_is_passed_over() {
    let (dead, silent) = (Proxy::to(&amqp_url()).await, Proxy::to(&amqp_url()).await);
    dead.set(Link::Cut);
    silent.set(Link::Swallowing);
    let connect = |urls: String| Broker::builder(&urls).connect_timeout(seconds(2)).connect();

    let error = connect(format!("{},{}", dead.url, silent.url)).await.unwrap_err();
    assert!(
        matches!(&error, ConnectError::Unreachable(reason) if reason.contains("no answer in 2s")),
        "{error}"
    );
    let broker = connect(format!("{}, {}, {}", dead.url, silent.url, amqp_url())).await.unwrap();
    assert!(broker.is_connected());
}

#[tokio::test]
async fn the_escape_hatch_gives_a_working_channel_until_the_broker_is_closed() {
    let (sandbox, broker) = (Sandbox::new().await, Broker::connect(&amqp_url()).await.unwrap());
    let queue = sandbox.queue("queue").await;
    sandbox.send([Message::bytes("").to_queue(&queue)]).await;
    let channel = broker.lapin_channel().await.unwrap();
    assert_eq!(channel.queue_purge(queue.into(), Default::default()).await.unwrap(), 1);
    broker.close().await;
    assert!(broker.lapin_channel().await.unwrap_err().to_string().contains("closed"));
}

#[tokio::test]
async fn publishing_and_consuming_have_a_named_connection_each() {
    let proxy = Proxy::to(&amqp_url()).await;
    let broker = Broker::builder(&proxy.url).name("billing").connect().await.unwrap();
    broker.declare(&Topology::new()).await.unwrap();
    assert_eq!(
        [proxy.count_sent("billing (publishing)"), proxy.count_sent("billing (consuming)")],
        [1, 1]
    );
}

#[tokio::test]
async fn topology_is_declared_again_after_a_reconnect() {
    let (sandbox, proxy) = (Sandbox::new().await, Proxy::to(&amqp_url()).await);
    let (exchange, queue) = (sandbox.name("exchange"), sandbox.name("queue"));
    let broker = Broker::connect(&proxy.url).await.unwrap();
    let topology = Topology::new().exchange(Exchange::direct(&exchange)).queue(Queue::new(&queue));
    broker.declare(&topology.bind(&exchange, "key", &queue)).await.unwrap();

    proxy.set(Link::Cut);
    eventually("the link is down", async || !broker.is_connected()).await;
    sandbox.delete_queue(&queue).await;
    proxy.restore();
    eventually("the link is up", async || broker.is_connected()).await;

    sandbox.send([Message::bytes("x").to(&exchange, "key")]).await;
    sandbox.until_depth(&queue, 1).await;
}

#[tokio::test]
async fn a_reconnect_comes_no_sooner_than_its_backoff() {
    let (proxy, wait) = (Proxy::to(&amqp_url()).await, seconds(2));
    let builder = Broker::builder(&proxy.url).reconnect(Backoff::fixed(wait));
    let broker = builder.connect().await.unwrap();

    let before_the_cut = Instant::now();
    proxy.set(Link::Cut);
    eventually("the link is down", async || !broker.is_connected()).await;
    proxy.restore();
    eventually("the link is up", async || broker.is_connected()).await;
    assert!(before_the_cut.elapsed() >= wait);
}

#[tokio::test]
async fn no_password_shows_in_an_error_or_in_debug_output() {
    let url = amqp_url().replace("://", "://nobody:s3cret@");
    let builder = Broker::builder(&url).identity("certificate", "s3cret");
    let mut shown = format!("{builder:?}");
    assert!(builder.connect().await.unwrap_err().to_string().contains("write amqps://"));
    let error = Broker::connect(&url).await.unwrap_err();
    shown +=
        &format!("{error} {error:?} {:?}", Broker::builder(&url).connect_in_background().unwrap());
    assert!(shown.contains("password is wrong") && !shown.contains("s3cret"), "{shown}");
}
