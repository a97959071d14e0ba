use std::collections::HashMap;
use std::time::Duration;

use surehop_core::internal::{Destination, Piece};
use surehop_producer::*;
use surehop_testkit::*;
use tokio::time::Instant;

/// Sends delayed messages, and checks as they arrive that none is early.
#[derive(Default)]
pub struct Timetable(HashMap<String, Instant>);

impl Timetable {
    pub async fn send(&mut self, producer: &Producer, message: Message, delay: Duration) {
        self.0.insert(message.id.clone(), Instant::now() + delay);
        producer.publish(message.delay(delay)).await.unwrap();
    }

    pub async fn all_arrive(&mut self, tap: &mut Tap) -> Vec<Arrival> {
        let (arrivals, _duplicates) = tap.take_distinct(self.0.len()).await;
        arrivals.iter().for_each(|arrival| self.check(arrival));
        arrivals
    }

    pub fn check(&mut self, arrival: &Arrival) {
        let due = self.0.remove(&arrival.id).expect("it came twice");
        assert!(arrival.at >= due, "{} came {:?} early", arrival.text(), due - arrival.at);
    }
}

fn hops(arrival: &Arrival) -> usize {
    let Some(HeaderValue::Array(deaths)) = arrival.headers.get("x-death") else {
        panic!("{arrival:?}")
    };
    deaths.len()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_short_delay_overtakes_a_long_one_and_none_is_early() {
    let sandbox = Sandbox::new().await;
    let (exchange, queue) = sandbox.route("due").await;
    let (producer, mut tap, mut timetable) =
        (sandbox.producer(), sandbox.tap(&queue).await, Timetable::default());
    for delay in [10, 1, 5] {
        timetable
            .send(&producer, Message::bytes(delay.to_string()).to(&exchange, "due"), seconds(delay))
            .await;
    }
    assert_eq!(
        timetable.all_arrive(&mut tap).await.iter().map(Arrival::text).collect::<Vec<_>>(),
        ["1", "5", "10"]
    );

    let mut tap = sandbox.tap(&sandbox.queue("many").await).await;
    for n in 0..1000 {
        let message = Message::bytes(n.to_string()).to_queue(sandbox.name("many"));
        timetable.send(&producer, message, millis(1 + n * 7919 % 5000)).await;
    }
    timetable.all_arrive(&mut tap).await;
    tap.assert_empty().await;
    let level =
        |n| Topology::new().queue(Queue::existing(sandbox.ladder.name_of(&Piece::Level(n))));
    assert!(
        sandbox.broker.declarer().has(&level(9)).await.unwrap()
            && !sandbox.broker.declarer().has(&level(10)).await.unwrap()
    );
}

#[tokio::test]
async fn a_delay_reaches_any_kind_of_exchange_with_its_key_and_headers() {
    let sandbox = Sandbox::new().await;
    let (queue, producer) = (sandbox.queue(&"q".repeat(190)).await, sandbox.producer());
    let mut tap = sandbox.tap(&queue).await;
    let [topic, fanout, headers] = ["topic", "fanout", "headers"].map(|label| sandbox.name(label));
    let topology = Topology::new()
        .exchange(Exchange::topic(&topic))
        .exchange(Exchange::fanout(&fanout))
        .exchange(Exchange::headers(&headers))
        .bind(&topic, "a.*.c", &queue)
        .bind(&fanout, "", &queue)
        .binding(Binding::to_queue(&headers, &queue).header("tenant", 7));
    sandbox.declare(topology).await;

    for (exchange, key) in [(&*topic, "a.b.c"), (&fanout, "any"), (&headers, "#.*"), ("", &queue)] {
        let due = chrono::Utc::now() + millis(150);
        let message = Message::bytes("x")
            .to(exchange, key)
            .header("tenant", 7)
            .header("big", "v".repeat(95 << 10));
        producer.publish(message.deliver_at(due)).await.unwrap();
        let arrival = tap.next().await;
        assert!(chrono::Utc::now() >= due);
        assert_eq!((&*arrival.exchange, &*arrival.routing_key), (exchange, key));
        assert_eq!(arrival.headers.get("tenant"), Some(&HeaderValue::I32(7)));
    }
}

#[tokio::test]
async fn the_longest_delay_waits_in_the_top_level() {
    let sandbox = Sandbox::new().await;
    let (queue, producer) =
        (sandbox.queue("queue").await, sandbox.producer_builder().timeout(PATIENCE).build());
    producer.publish(Message::bytes("x").to_queue(&queue).delay(Due::MAX_DELAY)).await.unwrap();
    sandbox.until_depth(&sandbox.ladder.name_of(&Piece::Level(31)), 1).await;
    assert_eq!(sandbox.depth(&queue).await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wide_ladder_takes_fewer_hops_beside_the_usual_one_and_none_is_early() {
    let sandbox = Sandbox::new().await;
    let (exchange, queue) = sandbox.route("due").await;
    let (usual, wide) = (sandbox.producer(), sandbox.wide_producer());
    let (mut tap, mut timetable) = (sandbox.tap(&queue).await, Timetable::default());
    for n in 0..600 {
        let (producer, name) = if n % 4 == 0 { (&usual, "usual") } else { (&wide, "wide") };
        let message = Message::bytes(name).to(&exchange, "due");
        timetable.send(producer, message, millis(1 + n * 7919 % 3000)).await;
    }
    let arrivals = timetable.all_arrive(&mut tap).await;
    let most_hops = |name| arrivals.iter().filter(|one| one.text() == name).map(hops).max();
    assert_eq!(most_hops("wide"), Some(4), "three digits and the exit");
    assert!(most_hops("usual") > Some(6));
    assert!(arrivals.iter().all(|one| one.exchange == exchange && one.routing_key == "due"));

    // Only looking finds a queue missing that is not the message's first.
    let level = sandbox.ladder.clone().wide().name_of(&Piece::Level(0));
    sandbox.delete_queue(&format!("{level}.15")).await;
    for _ in 0..2 {
        timetable.send(&wide, Message::bytes("x").to(&exchange, "due"), millis(2550)).await;
        tokio::time::sleep(millis(2100)).await;
    }
    timetable.all_arrive(&mut tap).await;
}

#[tokio::test]
async fn a_tier_is_one_hop() {
    let sandbox = Sandbox::new().await;
    let (exchange, queue) = sandbox.route("due").await;
    let (producer, mut timetable) = (sandbox.producer_with_tier(millis(630)), Timetable::default());
    let mut tap = sandbox.tap(&queue).await;
    timetable.send(&producer, Message::bytes("x").to(&exchange, "due"), millis(630)).await;
    let arrival = timetable.all_arrive(&mut tap).await.remove(0);
    assert_eq!((hops(&arrival), &arrival.exchange, &*arrival.routing_key), (1, &exchange, "due"));
}

/// A full wait queue stands in for one that is still starting: both nack.
#[tokio::test]
async fn a_wait_queue_that_refuses_is_tried_again_for_a_while() {
    let managed = ManagedBroker::vhost().await;
    managed.set_policy(".", r#"{"max-length": 1}"#).await;
    let sandbox = &managed.sandbox;
    let proxy = Proxy::to(&sandbox.url).await;
    let (queue, broker) = (sandbox.queue("due").await, Broker::connect(&proxy.url).await.unwrap());
    let producer = Producer::builder(&broker).tier(seconds(3600)).build();
    for number in 0..10 {
        let body = format!("body {number}");
        let message = Message::bytes(body.clone()).to_queue(&queue).delay(seconds(3600));
        if let Err(error) = producer.publish(message).await {
            assert!(matches!(error, PublishError::Refused), "{error}");
            return assert!(proxy.count_sent(&body) > 1);
        }
    }
    panic!("the wait queue never refused");
}

#[tokio::test]
async fn a_missing_destination_or_a_taken_name_fails_the_call() {
    let sandbox = Sandbox::new().await;
    let (producer, missing) = (sandbox.producer(), sandbox.name("missing"));
    let send = |message: Message| producer.publish(message.delay(seconds(1)));
    assert!(matches!(
        send(Message::bytes("x").to(&missing, "k")).await,
        Err(PublishError::ExchangeNotFound { .. })
    ));
    assert!(matches!(
        send(Message::bytes("x").to_queue(&missing)).await,
        Err(PublishError::Unroutable { .. })
    ));

    sandbox.queue_with("level.00", Queue::classic).await;
    let error = send(Message::bytes("x").to_queue(sandbox.queue("queue").await)).await.unwrap_err();
    assert!(
        matches!(error, PublishError::Delay(_)) && error.to_string().contains("inequivalent"),
        "{error}"
    );
}

#[tokio::test]
async fn a_delayed_message_with_no_route_is_parked_and_a_plain_one_still_returned() {
    let sandbox = Sandbox::new().await;
    let (exchange, producer) = (sandbox.name("exchange"), sandbox.producer());
    sandbox
        .declare(
            Topology::new().exchange(Exchange::direct(&exchange).park_delayed(&sandbox.ladder)),
        )
        .await;
    let lost = Message::bytes("x").to(&exchange, "unbound");

    assert!(matches!(producer.publish(lost.clone()).await, Err(PublishError::Unroutable { .. })));
    producer.publish(lost.delay(millis(20))).await.unwrap();
    let parked = sandbox.tap(&sandbox.ladder.parked_queue()).await.next().await;
    assert_eq!((&parked.exchange, &*parked.routing_key), (&exchange, "unbound"));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_undeliverable_destination_holds_up_no_other_and_shows() {
    let rabbit = ManagedBroker::vhost().await;
    let sandbox = &rabbit.sandbox;
    let (late, healthy) = (sandbox.queue("late").await, sandbox.queue("healthy").await);
    let exchange = sandbox.name("exchange");
    sandbox.declare(Topology::new().exchange(Exchange::direct(&exchange).alternate(""))).await;
    sandbox
        .send((0..200).map(|_| Message::bytes("x").to(&exchange, "unbound").delay(millis(50))))
        .await;

    let exit = sandbox.ladder.name_of(&Piece::Exit(Destination::Exchange(exchange.clone())));
    let listing = async || rabbit.rabbitmqctl(&["list_queues", "name", "messages"]).await;
    eventually("the held messages show", async || {
        listing().await.contains(&format!("{exit}\t200"))
    })
    .await;
    sandbox.send([Message::bytes("on time").to_queue(&healthy).delay(millis(50))]).await;
    assert_eq!(sandbox.tap(&healthy).await.texts(1).await, ["on time"]);

    sandbox.declare(Topology::new().bind(&exchange, "unbound", &late)).await;
    sandbox.tap(&late).await.take_distinct(200).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deleted_wait_queue_is_declared_again() {
    let sandbox = Sandbox::new().await;
    let (queue, producer, mut timetable) =
        (sandbox.queue("queue").await, sandbox.producer(), Timetable::default());
    let mut tap = sandbox.tap(&queue).await;
    let mut round = async |delay| {
        timetable.send(&producer, Message::bytes("x").to_queue(&queue), delay).await;
        timetable.all_arrive(&mut tap).await;
    };
    round(millis(3000)).await;
    // The exit and a middle level give no return, so only looking finds them missing.
    for piece in [Piece::Exit(Destination::Queue(queue.clone())), Piece::Level(5)] {
        sandbox.delete_queue(&sandbox.ladder.name_of(&piece)).await;
        round(millis(3000)).await;
    }
    // The first queue is found missing even while its declaration is fresh.
    round(millis(30)).await;
    sandbox.delete_queue(&sandbox.ladder.name_of(&Piece::Level(1))).await;
    round(millis(30)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn waiting_messages_survive_a_restart_and_a_kill_of_the_broker() {
    let servers = Servers::take_turn().await;
    let mut rabbit = servers.start("rabbitmq", &[]).await;
    let sandbox = Sandbox::on(&rabbit.url()).await;
    let (queue, producer, mut timetable) =
        (sandbox.queue("queue").await, sandbox.producer(), Timetable::default());
    for kill in [false, true] {
        for n in 0..50 {
            timetable
                .send(&producer, Message::bytes("x").to_queue(&queue), millis(12_000 - n * 230))
                .await;
        }
        if kill {
            rabbit.kill().await
        } else {
            rabbit.stop().await
        }
        rabbit.start().await;
    }
    timetable.all_arrive(&mut sandbox.tap(&queue).await).await;
}

#[tokio::test]
async fn a_priority_has_no_effect_until_the_destination() {
    let sandbox = Sandbox::new().await;
    let (queue, wait) = (sandbox.queue("queue").await, seconds(3));
    let (producer, mut tap) = (sandbox.producer_with_tier(wait), sandbox.tap(&queue).await);
    let priorities = [None, Some(9), Some(1), Some(6), Some(200)];
    for priority in priorities {
        let mut message = Message::bytes("x").to_queue(&queue).delay(wait);
        message.properties.priority = priority;
        producer.publish(message).await.unwrap();
        // Each enters while the one before it waits.
        tokio::time::sleep(millis(400)).await;
    }
    let arrived = tap.take(priorities.len()).await;
    assert_eq!(Vec::from_iter(arrived.iter().map(|one| one.properties.priority)), priorities);

    let urgent = Message::bytes("x").to_queue(&queue).priority(9).delay(millis(150));
    sandbox.send([urgent]).await;
    assert_eq!(tap.next().await.properties.priority, Some(9));
}

#[tokio::test]
async fn delays_with_no_route_are_parked_by_default_and_hold_up_no_other() {
    let sandbox = Sandbox::new().await;
    let (exchange, queue) = sandbox.route("bound").await;
    let delayed = |key: &str, delay| Message::bytes("").to(&exchange, key).delay(millis(delay));
    sandbox.send((0..40).map(|_| delayed("unbound", 10)).chain([delayed("bound", 200)])).await;
    sandbox.tap(&queue).await.next().await;
    sandbox.until_depth(&sandbox.ladder.parked_queue(), 40).await;
}

#[tokio::test]
async fn an_x_delay_header_delays_on_any_exchange() {
    let sandbox = Sandbox::new().await;
    let (exchange, queue) = sandbox.route("k").await;
    let (mut tap, sent_at) = (sandbox.tap(&queue).await, tokio::time::Instant::now());
    let late = Message::bytes("late").to(&exchange, "k").header("x-delay", 700);
    let as_text = Message::bytes("late").to_queue(&queue).header("x-delay", "700");
    sandbox
        .send([late, as_text, Message::bytes("now").to_queue(&queue).header("x-delay", -700)])
        .await;
    assert_eq!(tap.next().await.text(), "now");
    for arrival in tap.take(2).await {
        assert!(arrival.at - sent_at >= millis(700) && arrival.headers.get("x-delay").is_none());
    }
    let unclear = sandbox
        .producer()
        .publish(Message::bytes("").to_queue(&queue).header("x-delay", "30m"))
        .await;
    assert!(unclear.unwrap_err().to_string().contains("milliseconds"));
}
