//! One suite for RabbitMQ and for the broker in memory, so that the model cannot drift.

use futures_util::StreamExt;
use futures_util::future::poll_fn;
use surehop_consumer::*;
use surehop_core::internal::amqp::{Channel, Deliveries, Error, ErrorKind, Incoming, Verdict};
use surehop_testing::internal::LocalBroker;
use surehop_testkit::{Sandbox, Servers, eventually, millis, soon};

macro_rules! on_both_brokers {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn rabbitmq() {
                super::$test(super::Subject::rabbitmq().await).await;
            }

            #[tokio::test]
            async fn in_memory() {
                super::$test(super::Subject::in_memory()).await;
            }
        }
    )+};
}

on_both_brokers!(
    topics_match_by_words,
    headers_match_all_or_any_and_pass_over_x,
    exchanges_chain_and_fall_back_and_a_queue_gets_one_copy,
    each_publish_has_its_verdict,
    a_refusal_closes_the_channel,
    a_declaration_must_match_what_exists,
    a_message_arrives_as_it_was_sent,
    the_prefetch_bounds_what_is_unacked,
    a_closed_channel_puts_deliveries_back_in_order_until_the_delivery_limit,
    a_standby_takes_over_from_a_single_active_consumer,
    what_comes_back_goes_behind_earlier_returns_and_before_the_rest,
    a_nack_counts_as_a_delivery_only_before_4_3,
    a_deleted_queue_cancels_its_consumers_and_loses_its_bindings,
    temporary_queues_go_with_their_consumer_or_connection,
    each_kind_of_dead_letter_says_why,
    a_dead_letter_is_stranded_until_it_has_a_route,
    a_higher_priority_goes_first,
    a_short_delay_overtakes_a_long_one,
);

struct Subject {
    broker: Broker,
    place: Place,
}

enum Place {
    Rabbitmq(Box<Sandbox>),
    InMemory(LocalBroker),
}

impl Subject {
    async fn rabbitmq() -> Self {
        let sandbox = Sandbox::new().await;
        Self { broker: sandbox.broker.clone(), place: Place::Rabbitmq(sandbox.into()) }
    }

    fn in_memory() -> Self {
        let local = LocalBroker::start(|_| {});
        local.with(|server| server.switches.stranded_retry = millis(100));
        Self { broker: local.connect(), place: Place::InMemory(local) }
    }

    async fn is_from_4_3(&self) -> bool {
        !self.broker.server().version().await.unwrap().counts_nacks()
    }

    fn name(&self, label: &str) -> String {
        match &self.place {
            Place::Rabbitmq(sandbox) => sandbox.name(label),
            Place::InMemory(_) => label.to_owned(),
        }
    }

    async fn other_connection(&self) -> Broker {
        match &self.place {
            Place::Rabbitmq(sandbox) => Broker::connect(&sandbox.url).await.unwrap(),
            Place::InMemory(local) => local.connect(),
        }
    }

    async fn declare(&self, topology: Topology) {
        assert_eq!(self.broker.declarer().declare_once(&topology).await.unwrap(), []);
    }

    async fn queue(&self, label: &str, describe: impl FnOnce(String) -> Queue) -> String {
        let name = self.name(label);
        self.declare(Topology::new().queue(describe(name.clone()))).await;
        name
    }

    async fn channel(&self) -> Box<dyn Channel> {
        self.broker.links().consuming().channel().await.unwrap()
    }

    async fn publish(&self, message: Message) -> Result<Verdict, ErrorKind> {
        let mut publisher = self.channel().await.into_publisher().await.unwrap();
        publisher.publish(&message);
        let verdict = soon("a verdict", poll_fn(|context| publisher.poll_verdict(context))).await;
        verdict.map_err(|error| error.kind)
    }

    async fn fill(&self, queue: &str, ids: impl IntoIterator<Item = u32>) {
        for id in ids {
            assert_eq!(self.publish(message(id).to_queue(queue)).await, Ok(Verdict::Confirmed));
        }
    }

    async fn consume(&self, queue: &str, prefetch: u16) -> (Box<dyn Channel>, Deliveries) {
        let channel = self.channel().await;
        channel.set_prefetch(prefetch).await.unwrap();
        let deliveries = channel.consume(queue, "", &Headers::default()).await.unwrap();
        (channel, deliveries)
    }

    async fn until_counts(&self, queue: &str, expected: Result<(u32, u32), ErrorKind>) {
        eventually(&format!("{queue} has {expected:?}"), async || {
            let counts = self.channel().await.find_queue(queue).await;
            counts.map(|counts| (counts.messages, counts.consumers)).map_err(kind) == expected
        })
        .await;
    }
}

fn message(id: impl ToString) -> Message {
    Message::bytes("body").id(id)
}

fn kind(error: Error) -> ErrorKind {
    error.kind
}

async fn next(deliveries: &mut Deliveries) -> Incoming {
    soon("a delivery", deliveries.stream.next()).await.unwrap().unwrap()
}

async fn ids(deliveries: &mut Deliveries, count: usize) -> String {
    let mut ids = Vec::new();
    for _ in 0..count {
        ids.push(next(deliveries).await.message.id);
    }
    ids.join(" ")
}

async fn topics_match_by_words(subject: Subject) {
    let queue = subject.queue("q", Queue::classic).await;
    let keys = ["", "a", "b", "a.b", "a.b.c", "a..c", "ab", "a."];
    for (index, (pattern, matching)) in [
        ("#", &keys[..]),
        ("*", &["a", "b", "ab"]),
        ("a.*", &["a.b", "a."]),
        ("a.#", &["a", "a.b", "a.b.c", "a..c", "a."]),
        ("a.*.c", &["a.b.c", "a..c"]),
        ("#.b.#", &["b", "a.b", "a.b.c"]),
        ("", &[""]),
    ]
    .into_iter()
    .enumerate()
    {
        let topic = subject.name(&format!("topic{index}"));
        let topology = Topology::new().exchange(Exchange::topic(&topic));
        subject.declare(topology.bind(&topic, pattern, &queue)).await;
        for key in keys {
            let is_routed =
                subject.publish(message(0).to(&topic, key)).await == Ok(Verdict::Confirmed);
            assert_eq!(is_routed, matching.contains(&key), "{pattern:?} and {key:?}");
        }
    }
}

async fn headers_match_all_or_any_and_pass_over_x(subject: Subject) {
    let queue = subject.queue("q", Queue::classic).await;
    let messages = [
        message(0),
        message(0).header("a", 1_i64),
        message(0).header("a", 1_i32).header("x-b", true),
        message(0).header("a", "1").header("x-b", true),
    ];
    for (mode, expected) in [
        ("all", [false, true, true, false]),
        ("any", [false, true, true, false]),
        ("all-with-x", [false, false, true, false]),
        ("any-with-x", [false, true, true, true]),
    ] {
        let exchange = subject.name(mode);
        let binding = Binding::to_queue(&exchange, &queue).header("x-match", mode);
        let binding = binding.header("a", 1_i64).header("x-b", true);
        subject
            .declare(Topology::new().exchange(Exchange::headers(&exchange)).binding(binding))
            .await;
        for (message, is_routed) in messages.iter().zip(expected) {
            let verdict = subject.publish(message.clone().to(&exchange, "")).await;
            assert_eq!(
                verdict == Ok(Verdict::Confirmed),
                is_routed,
                "{mode}: {:?}",
                message.headers
            );
        }
    }
}

async fn exchanges_chain_and_fall_back_and_a_queue_gets_one_copy(subject: Subject) {
    let [first, second, spare] = ["first", "second", "spare"].map(|label| subject.name(label));
    let (main, rest) =
        (subject.queue("main", Queue::new).await, subject.queue("rest", Queue::new).await);
    let topology = Topology::new()
        .exchange(Exchange::fanout(&spare))
        .exchange(Exchange::fanout(&first))
        .exchange(Exchange::direct(&second).alternate(&spare))
        .binding(Binding::to_exchange(&first, &second))
        .binding(Binding::to_exchange(&second, &first).key("known"))
        .bind(&first, "", &main)
        .bind(&second, "known", &main)
        .bind(&spare, "", &rest);
    subject.declare(topology).await;
    for key in ["known", "unknown"] {
        assert_eq!(subject.publish(message(key).to(&first, key)).await, Ok(Verdict::Confirmed));
    }
    assert_eq!(ids(&mut subject.consume(&main, 0).await.1, 2).await, "known unknown");
    assert_eq!(ids(&mut subject.consume(&rest, 0).await.1, 1).await, "unknown");
}

async fn each_publish_has_its_verdict(subject: Subject) {
    let by_count = subject.queue("count", |name| Queue::classic(name).max_length(1)).await;
    let by_bytes = subject.queue("bytes", |name| Queue::classic(name).max_bytes(7)).await;
    let nowhere = message(0).to_queue(subject.name("missing"));
    for (message, verdict) in [
        (message(0).to_queue(&by_count), Verdict::Confirmed),
        (message(0).to_queue(&by_count), Verdict::Nacked),
        (message(0).to_queue(&by_bytes), Verdict::Confirmed),
        (message(0).to_queue(&by_bytes), Verdict::Nacked),
        (nowhere.clone(), Verdict::Returned),
        (nowhere.mandatory(false), Verdict::Confirmed),
    ] {
        assert_eq!(subject.publish(message.clone()).await, Ok(verdict), "{message:?}");
    }
    assert_eq!(subject.channel().await.purge_queue(&by_count).await.unwrap(), 1);
    subject.fill(&by_count, [1]).await;
}

async fn a_refusal_closes_the_channel(subject: Subject) {
    let (queue, missing) = (subject.queue("q", Queue::new).await, subject.name("missing"));
    assert_eq!(subject.publish(message(0).to(&missing, "")).await, Err(ErrorKind::NotFound));
    let mut forged = message(0).to_queue(&queue);
    forged.properties.user_id = Some("someone else".into());
    assert_eq!(subject.publish(forged).await, Err(ErrorKind::OtherRefusal));

    let channel = subject.channel().await;
    assert_eq!(
        channel.find_queue(&missing).await.map(drop).map_err(kind),
        Err(ErrorKind::NoSuchQueue)
    );
    assert!(channel.find_queue(&queue).await.is_err() && !channel.is_open());

    let (channel, mut deliveries) = subject.consume(&queue, 1).await;
    channel.ack(7, false).await.unwrap();
    let end = soon("the error", deliveries.stream.next()).await.unwrap();
    assert_eq!(end.map(drop).map_err(kind), Err(ErrorKind::OtherRefusal));
}

async fn a_declaration_must_match_what_exists(subject: Subject) {
    let (queue, exchange) = (subject.queue("q", Queue::new).await, subject.name("exchange"));
    let same = Topology::new().queue(Queue::new(&queue)).exchange(Exchange::topic(&exchange));
    subject.declare(same.clone()).await;
    subject.declare(same).await;
    let other = Topology::new()
        .queue(Queue::new(&queue).max_length(5))
        .exchange(Exchange::direct(&exchange));
    let differences = subject.broker.declarer().declare_once(&other).await.unwrap();
    let details: Vec<_> = differences.iter().map(|difference| &*difference.detail).collect();
    assert!(details[0].contains("'type'") && details[1].contains("'x-max-length'"), "{details:?}");

    let reserved =
        subject.channel().await.declare_exchange("amq.own", "direct", &Headers::default());
    assert!(reserved.await.unwrap_err().is_access_refused());
    let loose = Topology::new().bind(&exchange, "", subject.name("missing"));
    assert!(
        subject
            .broker
            .declarer()
            .declare_once(&loose)
            .await
            .unwrap_err()
            .to_string()
            .contains("NOT_FOUND")
    );
}

async fn a_message_arrives_as_it_was_sent(subject: Subject) {
    let queue = subject.queue("q", Queue::classic).await;
    let sent = message(1).to_queue(&queue).header("n", 7_u8).correlation_id("c").priority(3);
    let sent = sent.ordering_key("k").content_type("text/plain");
    subject.publish(sent.clone()).await.unwrap();
    let channel = subject.channel().await;
    let mut got = channel.get(&queue).await.unwrap().unwrap();
    assert_eq!((got.tag, got.redelivered), (1, false));
    assert!(got.message.headers.remove("surehop-publish-number").is_some());
    assert_eq!(surehop_core::internal::with_ordering_key(got.message), sent);
    assert!(channel.get(&queue).await.unwrap().is_none());
    channel.requeue(1, false).await.unwrap();
    assert!(channel.get(&queue).await.unwrap().unwrap().redelivered);
}

async fn the_prefetch_bounds_what_is_unacked(subject: Subject) {
    let queue = subject.queue("q", Queue::new).await;
    subject.fill(&queue, 1..=9).await;
    let (channel, mut deliveries) = subject.consume(&queue, 3).await;
    assert_eq!(ids(&mut deliveries, 3).await, "1 2 3");
    subject.until_counts(&queue, Ok((6, 1))).await;
    channel.ack(2, true).await.unwrap();
    assert_eq!(ids(&mut deliveries, 2).await, "4 5");
    subject.until_counts(&queue, Ok((4, 1))).await;

    channel.cancel(&deliveries.consumer_tag).await.unwrap();
    assert!(soon("the end", deliveries.stream.next()).await.is_none());
    channel.ack(4, false).await.unwrap();
    channel.close().await.unwrap();
    subject.until_counts(&queue, Ok((6, 0))).await;
    assert_eq!(ids(&mut subject.consume(&queue, 0).await.1, 6).await, "3 5 6 7 8 9");
}

async fn a_closed_channel_puts_deliveries_back_in_order_until_the_delivery_limit(subject: Subject) {
    let queue = subject.queue("q", |name| Queue::new(name).delivery_limit(2)).await;
    subject.fill(&queue, 1..=3).await;
    for returns in 0..=2 {
        subject.until_counts(&queue, Ok((3, 0))).await;
        let (channel, mut deliveries) = subject.consume(&queue, 2).await;
        for id in ["1", "2"] {
            let Incoming { message, redelivered, .. } = next(&mut deliveries).await;
            let count = message.headers.integer("x-delivery-count").unwrap_or(0);
            assert_eq!((&*message.id, count, redelivered), (id, returns, returns > 0));
        }
        channel.close().await.unwrap();
    }
    subject.until_counts(&queue, Ok((1, 0))).await;
    let letter = next(&mut subject.consume(&format!("{queue}.dlq"), 0).await.1).await.message;
    assert_eq!(Delivery::<Raw>::new(letter).unwrap().deaths()[0].cause, Cause::DeliveryLimit);
}

async fn a_standby_takes_over_from_a_single_active_consumer(subject: Subject) {
    let queue = subject.queue("q", |name| Queue::new(name).single_active_consumer()).await;
    let (active, mut first) = subject.consume(&queue, 2).await;
    let (_standby, mut second) = subject.consume(&queue, 2).await;
    subject.fill(&queue, 1..=4).await;
    assert_eq!(ids(&mut first, 2).await, "1 2");
    active.ack(1, false).await.unwrap();
    assert_eq!(ids(&mut first, 1).await, "3");
    active.close().await.unwrap();
    assert_eq!(ids(&mut second, 2).await, "2 3");
}

async fn what_comes_back_goes_behind_earlier_returns_and_before_the_rest(subject: Subject) {
    let queue = subject.queue("q", Queue::new).await;
    subject.fill(&queue, 1..=6).await;
    for (prefetch, expected) in [(4, "1 2 3 4"), (1, "1"), (6, "2 3 4 1 5 6")] {
        subject.until_counts(&queue, Ok((6, 0))).await;
        let (channel, mut deliveries) = subject.consume(&queue, prefetch).await;
        assert_eq!(ids(&mut deliveries, prefetch.into()).await, expected);
        channel.close().await.unwrap();
    }
}

async fn counts_of_next(deliveries: &mut Deliveries) -> (String, [Option<i64>; 2]) {
    let message = next(deliveries).await.message;
    let counts = ["x-delivery-count", "x-acquired-count"].map(|name| message.headers.integer(name));
    (message.id, counts)
}

/// From 4.3 on, neither does a consumer timeout, for which a consumer of a higher priority takes over.
async fn a_nack_counts_as_a_delivery_only_before_4_3(subject: Subject) {
    let queue = subject.queue("q", |name| Queue::new(name).single_active_consumer()).await;
    subject.fill(&queue, 1..=3).await;
    let (channel, mut deliveries) = subject.consume(&queue, 2).await;
    assert_eq!(ids(&mut deliveries, 2).await, "1 2");
    channel.requeue(1, false).await.unwrap();
    if !subject.is_from_4_3().await {
        return assert_eq!(counts_of_next(&mut deliveries).await, ("1".into(), [Some(1), None]));
    }
    assert_eq!(counts_of_next(&mut deliveries).await, ("1".into(), [None, Some(1)]));

    let impatient = subject.channel().await;
    impatient.set_prefetch(1).await.unwrap();
    let arguments = Headers::from_iter([("x-priority", 1_i64), ("x-consumer-timeout", 100)]);
    let mut timing_out = impatient.consume(&queue, "", &arguments).await.unwrap();
    impatient.set_prefetch(1).await.unwrap();
    channel.requeue(0, true).await.unwrap();
    assert_eq!(ids(&mut timing_out, 1).await, "2");
    assert!(soon("the timeout", timing_out.stream.next()).await.is_none());
    assert_eq!(counts_of_next(&mut deliveries).await, ("1".into(), [None, Some(2)]));
    assert_eq!(counts_of_next(&mut deliveries).await, ("2".into(), [None, Some(2)]));
}

async fn a_deleted_queue_cancels_its_consumers_and_loses_its_bindings(subject: Subject) {
    let (queue, exchange) = (subject.queue("q", Queue::new).await, subject.name("exchange"));
    let topology = Topology::new().exchange(Exchange::fanout(&exchange));
    subject.declare(topology.bind(&exchange, "", &queue)).await;
    let (channel, mut deliveries) = subject.consume(&queue, 1).await;
    subject.channel().await.delete_queue(&queue).await.unwrap();
    assert!(soon("the end", deliveries.stream.next()).await.is_none() && channel.is_open());
    subject.queue("q", Queue::new).await;
    assert_eq!(subject.publish(message(0).to(&exchange, "")).await, Ok(Verdict::Returned));
}

/// Only a broker of its own can have an alarm.
mod an_alarm_blocks_a_connection_at_its_next_publish {
    use super::*;

    async fn check(subject: &Subject, set_alarm: impl AsyncFn(bool)) {
        let queue = subject.queue("q", Queue::new).await;
        subject.fill(&queue, [1]).await;
        set_alarm(true).await;
        let link = subject.broker.links().publishing();
        let producer = Producer::new(&subject.broker);
        assert!(!link.is_blocked());
        let verdict = producer.pipeline(message(2).to_queue(&queue)).await.unwrap();
        eventually("it is blocked", async || link.is_blocked()).await;
        let (_channel, mut deliveries) = subject.consume(&queue, 2).await;
        assert_eq!(ids(&mut deliveries, 1).await, "1");
        set_alarm(false).await;
        verdict.await.unwrap();
        assert_eq!(ids(&mut deliveries, 1).await, "2");
    }

    #[tokio::test]
    async fn rabbitmq() {
        let servers = Servers::take_turn().await;
        let rabbit = servers.start("rabbitmq", &[]).await;
        let sandbox = Sandbox::on(&rabbit.url()).await;
        let subject =
            Subject { broker: sandbox.broker.clone(), place: Place::Rabbitmq(sandbox.into()) };
        check(&subject, async |is_raised| rabbit.memory_alarm(is_raised).await).await;
    }

    #[tokio::test]
    async fn in_memory() {
        let subject = Subject::in_memory();
        let Place::InMemory(local) = &subject.place else { unreachable!() };
        check(&subject, async |is_raised| local.with(|server| server.set_alarm(is_raised))).await;
    }
}

async fn temporary_queues_go_with_their_consumer_or_connection(subject: Subject) {
    let passing = subject.queue("passing", |name| Queue::classic(name).auto_delete()).await;
    subject.consume(&passing, 1).await.0.close().await.unwrap();
    subject.until_counts(&passing, Err(ErrorKind::NoSuchQueue)).await;

    let (owner, own) = (subject.other_connection().await, subject.name("own"));
    owner
        .declarer()
        .declare_once(&Topology::new().queue(Queue::classic(&own).exclusive()))
        .await
        .unwrap();
    subject.until_counts(&own, Err(ErrorKind::OtherRefusal)).await;
    owner.close().await;
    subject.until_counts(&own, Err(ErrorKind::NoSuchQueue)).await;
}

async fn each_kind_of_dead_letter_says_why(subject: Subject) {
    let full = |overflow| move |name| Queue::classic(name).max_length(1).overflow(overflow);
    let aged = subject.queue("aged", |name| Queue::new(name).ttl(millis(10))).await;
    let dropping = subject.queue("dropping", full(Overflow::DropHead)).await;
    let refusing = subject.queue("refusing", full(Overflow::RejectPublishDlx)).await;
    let expiring = subject.queue("expiring", Queue::new).await;
    let rejecting = subject.queue("rejecting", Queue::new).await;
    for queue in [&aged, &dropping, &refusing, &rejecting] {
        subject.fill(queue, [1]).await;
    }
    subject.fill(&dropping, [2]).await;
    assert_eq!(subject.publish(message(2).to_queue(&refusing)).await, Ok(Verdict::Nacked));
    subject.publish(message(1).to_queue(&expiring).expires_after(millis(10))).await.unwrap();
    let (channel, mut deliveries) = subject.consume(&rejecting, 1).await;
    channel.reject(next(&mut deliveries).await.tag).await.unwrap();

    for (queue, id, cause) in [
        (aged, "1", Cause::Expired),
        (expiring, "1", Cause::Expired),
        (dropping, "1", Cause::OverLength),
        (refusing, "2", Cause::OverLength),
        (rejecting, "1", Cause::Rejected),
    ] {
        let dead_letters = format!("{queue}.dlq");
        let letter = next(&mut subject.consume(&dead_letters, 0).await.1).await.message;
        assert_eq!((&*letter.id, &letter.routing_key), (id, &dead_letters));
        assert_eq!(letter.properties.expiration, None);
        let death = Delivery::<Raw>::new(letter).unwrap().deaths()[0].clone();
        assert_eq!((death.cause, &death.queue, death.count), (cause, &queue, 1));
        assert_eq!((&*death.exchange, death.routing_keys), ("", vec![queue]));
    }
}

async fn a_dead_letter_is_stranded_until_it_has_a_route(subject: Subject) {
    let queue = subject.queue("q", |name| Queue::new(name).ttl(millis(0))).await;
    let dead_letters = format!("{queue}.dlq");
    subject.channel().await.delete_queue(&dead_letters).await.unwrap();
    subject.fill(&queue, [1]).await;
    subject.until_counts(&queue, Ok((0, 0))).await;
    subject.declare(Topology::new().queue(Queue::new(&dead_letters))).await;
    assert_eq!(ids(&mut subject.consume(&dead_letters, 0).await.1, 1).await, "1");
}

async fn a_higher_priority_goes_first(subject: Subject) {
    let classic = subject.queue("classic", |name| Queue::classic(name).max_priority(5)).await;
    let mut cases = vec![(classic, "9 5 1 none")];
    // What a quorum queue makes of priorities has changed with each release. The model is of 4.3.
    if !subject.broker.server().version().await.unwrap().counts_nacks() {
        cases.push((subject.queue("quorum", Queue::new).await, "9 5 none 1"));
    }
    for (queue, expected) in cases {
        subject.publish(message("none").to_queue(&queue)).await.unwrap();
        for priority in [1, 9, 5] {
            subject.publish(message(priority).to_queue(&queue).priority(priority)).await.unwrap();
        }
        assert_eq!(ids(&mut subject.consume(&queue, 0).await.1, 4).await, expected);
    }
}

async fn a_short_delay_overtakes_a_long_one(subject: Subject) {
    let queue = subject.queue("q", Queue::new).await;
    let producer = match &subject.place {
        Place::Rabbitmq(sandbox) => sandbox.producer(),
        Place::InMemory(_) => Producer::new(&subject.broker),
    };
    let (_channel, mut deliveries) = subject.consume(&queue, 0).await;
    let start = tokio::time::Instant::now();
    for delay in [3_600_000, 1500] {
        producer.publish(message(delay).to_queue(&queue).delay(millis(delay))).await.unwrap();
    }
    assert_eq!(ids(&mut deliveries, 1).await, "1500");
    assert!(start.elapsed() >= millis(1500));
}
