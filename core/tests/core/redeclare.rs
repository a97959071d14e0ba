//! What a reconnect declares again.

use surehop_core::*;
use surehop_testkit::*;

async fn reconnect(broker: &Broker, proxy: &Proxy, meanwhile: impl Future<Output = ()>) {
    proxy.set(Link::Cut);
    eventually("it is down", async || !broker.is_connected()).await;
    meanwhile.await;
    proxy.restore();
    eventually("it is up", async || broker.is_connected() && broker.links().consuming().is_up())
        .await;
}

#[tokio::test]
async fn a_missing_exchange_holds_up_nothing_else_and_its_binding_comes_once_it_is_back() {
    let (sandbox, proxy) = (Sandbox::new().await, Proxy::to(&amqp_url()).await);
    let (theirs, queue) = (sandbox.name("theirs"), sandbox.name("queue"));
    let create = Topology::new().exchange(Exchange::fanout(&theirs));
    sandbox.declare(create.clone()).await;
    let broker = Broker::connect(&proxy.url).await.unwrap();
    let own = Topology::new().exchange(Exchange::existing(&theirs)).queue(Queue::new(&queue));
    broker.declare(&own.bind(&theirs, "", &queue)).await.unwrap();

    reconnect(&broker, &proxy, async {
        sandbox
            .channel()
            .await
            .exchange_delete(theirs.as_str().into(), Default::default())
            .await
            .unwrap();
        sandbox.delete_queue(&queue).await;
    })
    .await;
    assert!(
        sandbox
            .broker
            .declarer()
            .has(&Topology::new().queue(Queue::existing(&queue)))
            .await
            .unwrap()
    );

    sandbox.declare(create).await;
    let producer = sandbox.producer();
    eventually("it is bound", async || {
        producer.publish(Message::bytes("x").to(&theirs, "")).await.is_ok()
    })
    .await;
}

#[tokio::test]
async fn what_is_forgotten_is_not_declared_again() {
    let (sandbox, proxy) = (Sandbox::new().await, Proxy::to(&amqp_url()).await);
    let [kept, gone] = ["kept", "gone"].map(|label| sandbox.name(label));
    let only = |name: &String| Topology::new().queue(Queue::new(name));
    let broker = Broker::connect(&proxy.url).await.unwrap();
    broker
        .declare(&only(&kept).queue(Queue::new(&gone)).bind("amq.direct", &gone, &gone))
        .await
        .unwrap();
    broker.forget(&only(&gone));

    reconnect(&broker, &proxy, async {
        sandbox.delete_queue(&kept).await;
        sandbox.delete_queue(&gone).await;
    })
    .await;
    assert!(
        broker.declarer().has(&only(&kept)).await.unwrap()
            && !broker.declarer().has(&only(&gone)).await.unwrap()
    );
    assert_eq!(broker.declarer().declared_bindings(&gone), Topology::new());
}
