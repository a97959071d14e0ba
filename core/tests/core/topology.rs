use surehop_core::{
    Binding, Broker, DeadLetters, Exchange, Message, Overflow, Queue, Topology, TopologyError,
};
use surehop_testkit::*;

#[tokio::test]
async fn every_kind_of_exchange_and_binding_routes() {
    let sandbox = Sandbox::new().await;
    let [direct, topic, fanout, headers] =
        ["direct", "topic", "fanout", "headers"].map(|label| sandbox.name(label));
    let (matched, rest) = (sandbox.queue("matched").await, sandbox.queue("rest").await);
    let topology = Topology::new()
        .exchange(Exchange::direct(&direct).alternate(&fanout))
        .exchange(Exchange::topic(&topic))
        .exchange(Exchange::fanout(&fanout))
        .exchange(Exchange::headers(&headers))
        .bind(&direct, "a", &matched)
        .bind(&fanout, "", &rest)
        .binding(Binding::to_exchange(&topic, &headers).key("order.*"))
        .binding(
            Binding::to_queue(&headers, &matched).header("x-region", "eu").header("vip", true),
        );
    sandbox.declare(topology).await;

    let order = |body| {
        Message::bytes(body).to(&topic, "order.created").header("vip", true).mandatory(false)
    };
    sandbox
        .send([
            Message::bytes("direct").to(&direct, "a"),
            Message::bytes("alternate").to(&direct, "b"),
        ])
        .await;
    sandbox
        .send([order("us").header("x-region", "us"), order("eu").header("x-region", "eu")])
        .await;
    assert_eq!(sandbox.tap(&matched).await.texts(2).await, ["direct", "eu"]);
    assert_eq!(sandbox.tap(&rest).await.texts(1).await, ["alternate"]);
}

#[tokio::test]
async fn what_exists_with_other_settings_is_used_and_the_difference_named() {
    let sandbox = Sandbox::new().await;
    let (exchange, queue) = sandbox.route("old").await;
    let changed = Topology::new()
        .exchange(Exchange::direct(&exchange).alternate("other"))
        .queue(Queue::new(&queue).max_length(5));
    let differences =
        sandbox.broker.declare(&changed.bind(&exchange, "new", &queue)).await.unwrap();

    assert!(
        differences[0].name == exchange && differences[0].detail.contains("alternate-exchange"),
        "{differences:?}"
    );
    assert!(
        differences[1].name == queue && differences[1].detail.contains("x-max-length"),
        "{differences:?}"
    );
    sandbox.send([Message::bytes("x").to(&exchange, "new")]).await;
}

#[tokio::test]
async fn what_the_broker_would_weaken_or_refuse_is_refused_with_the_reason() {
    let sandbox = Sandbox::new().await;
    let quorum = || Queue::new(sandbox.name("queue"));
    for (queue, reason) in [
        (quorum().overflow(Overflow::RejectPublishDlx), "reject-publish-dlx"),
        (quorum().max_priority(5), "max_priority"),
        (quorum().exclusive(), "exclusive"),
        (quorum().ttl(seconds(u64::MAX)), "3650 days"),
        (quorum().argument("message-ttl", 1000), "start with x-"),
        (Queue::existing("theirs").max_length(5), "it is existing"),
        (quorum().argument("x-queue-mode", "lazy"), "lazy"),
        (quorum().argument("x-delivery-limit", -1), "use the setting"),
        (quorum().dead_letters(DeadLetters::new().key("dead")), "needs a dead-letter exchange"),
        (Queue::classic("classic").delivery_limit(3), "delivery_limit"),
        (Queue::new("é".repeat(128)), "256 bytes"),
        (Queue::new(""), "empty"),
    ] {
        let error = sandbox.broker.declare(&Topology::new().queue(queue)).await.unwrap_err();
        assert!(
            matches!(&error, TopologyError::Invalid(text) if text.contains(reason)),
            "{reason}: {error}"
        );
    }
    let missing = Topology::new().queue(Queue::existing(sandbox.name("missing")));
    assert!(sandbox.broker.declare(&missing).await.unwrap_err().to_string().contains("NOT_FOUND"));
}

#[tokio::test]
async fn priorities_byte_limits_and_overflow_to_a_named_dead_letter_queue_work() {
    let sandbox = Sandbox::new().await;
    let (exchange, parked) = (sandbox.name("dlx"), sandbox.name("parked"));
    let dead_letters = DeadLetters::new()
        .exchange(&exchange)
        .key("dead")
        .queue(&parked)
        .max_length(9)
        .ttl(PATIENCE);
    let describe = |name| {
        Queue::classic(name).max_priority(5).max_bytes(8).overflow(Overflow::RejectPublishDlx)
    };
    let queue = sandbox.queue_with("queue", |name| describe(name).dead_letters(dead_letters)).await;

    let producer = sandbox.producer();
    for (body, priority, accepted) in [("low", 1, true), ("high", 5, true), ("extra", 1, false)] {
        let verdict =
            producer.publish(Message::bytes(body).to_queue(&queue).priority(priority)).await;
        assert_eq!(verdict.is_ok(), accepted, "{body}");
    }
    assert_eq!(sandbox.tap(&queue).await.texts(2).await, ["high", "low"]);
    let dead = sandbox.tap(&parked).await.next().await;
    assert_eq!(
        (dead.text().as_str(), &dead.exchange, dead.routing_key.as_str()),
        ("extra", &exchange, "dead")
    );
}

#[test]
fn a_file_that_would_not_do_what_it_says_is_refused() {
    let bound = |kind: &str, filter: &str| {
        format!(
            "[[exchange]]\nname = 'e'\ntype = '{kind}'\n\
             [[binding]]\nexchange = 'e'\nqueue = 'q'\n{filter}"
        )
    };
    for (file, reason) in [
        (bound("fanout", "key = 'order.*'"), "ignores its key"),
        (bound("headers", "key = 'order.*'"), "ignores its key"),
        (bound("topic", "headers = { region = 'eu' }"), "ignores its headers"),
        (bound("fanout", "headers = { region = 'eu' }"), "ignores its headers"),
        ("[[queue]]\nname = 'q'\nttl = '5M'".into(), "minutes or months"),
        (String::new(), "no settings"),
        ("\u{feff}# to do\r\n\r\n".into(), "no settings"),
    ] {
        let error = Topology::from_toml(&file).unwrap_err().to_string();
        assert!(error.contains(reason), "{file}: {error}");
    }
    assert!(Topology::from_toml(&bound("fanout", "key = '#'")).is_ok());
}

const FILE: &str = r#"[[exchange]]
name = "orders"
type = "topic"

[[queue]]
name = "billing"
ttl = "30m"
overflow = "drop-head"
dead_letters = { queue = "parked", max_length = 10 }

[[binding]]
exchange = "orders"
key = "order.*"
queue = "billing"
"#;

#[test]
fn a_file_gives_the_same_topology_however_it_was_saved() {
    let dead_letters = DeadLetters::new().queue("parked").max_length(10);
    let expected = Topology::new()
        .exchange(Exchange::topic("orders"))
        .queue(
            Queue::new("billing")
                .ttl(seconds(1800))
                .overflow(Overflow::DropHead)
                .dead_letters(dead_letters),
        )
        .bind("orders", "order.*", "billing");
    let typed = FILE.replace("topic", "Topic").replace("drop-head", "DROP-HEAD");
    for text in [FILE, &typed, &format!("\u{feff}\n\n{}", FILE.trim_end().replace('\n', "\r\n"))] {
        assert_eq!(Topology::from_toml(text).unwrap(), expected);
    }
}

#[test]
fn a_mistake_in_a_file_is_named() {
    for (text, named) in [
        (FILE.replace("ttl", "tll"), "line 7: unknown field `tll`"),
        (FILE.replace("30m", "soon"), "line 7"),
        (FILE.replace("queue = \"billing\"", ""), "exactly one of"),
        (format!("{FILE}[[queue]]\nname = \"billing\""), "described twice"),
    ] {
        let error = Topology::from_toml(&text).unwrap_err().to_string();
        assert!(error.contains(named), "{error}");
    }
}

/// Now and then, the broker tells the slower one that the new queue's node is down.
#[tokio::test(flavor = "multi_thread")]
async fn replicas_that_start_together_all_declare_their_queues() {
    let sandbox = Sandbox::new().await;
    let add = |topology: Topology, n| topology.queue(sandbox.name(&format!("q{n}")).into());
    let topology = (0..10).fold(Topology::new(), add);
    let replica = async |_| Broker::connect(&sandbox.url).await.unwrap().declare(&topology).await;
    for declared in futures_util::future::join_all((0..8).map(replica)).await {
        assert_eq!(declared.unwrap(), []);
    }
}

#[tokio::test]
async fn no_binding_is_made_that_would_pass_more_than_it_says() {
    let sandbox = Sandbox::new().await;
    let (fanout, queue) = (sandbox.name("all"), sandbox.queue("work").await);
    let other = surehop_core::Broker::connect(&sandbox.url).await.unwrap();
    other.declare(&Topology::new().exchange(Exchange::fanout(&fanout))).await.unwrap();
    for (described, named) in [
        (Topology::new().exchange(Exchange::topic(&fanout)), "exists with the type \"fanout\""),
        (Topology::new().exchange(Exchange::existing(&fanout)), "ignores its key"),
        (Topology::new(), "ignores its key"),
    ] {
        let error = sandbox.broker.declare(&described.bind(&fanout, "order.*", &queue)).await;
        assert!(error.unwrap_err().to_string().contains(named));
    }
    let sent = sandbox.producer().publish(surehop_core::Message::bytes("").to(&fanout, "")).await;
    assert!(sent.unwrap_err().to_string().contains("unroutable"));

    let direct = Topology::new().exchange(Exchange::direct("d")).bind("d", "order.*", &queue);
    assert!(direct.check().unwrap_err().to_string().contains("matches no pattern"));
}

#[test]
fn a_file_may_have_its_numbers_in_quotes() {
    let read = |text: &str| Topology::from_toml(&format!("[[queue]]\nname = 'q'\n{text}"));
    assert_eq!(
        read("max_length = '10'\nsingle_active_consumer = 'true'\ndead_letters.max_length = '5'")
            .unwrap(),
        read("max_length = 10\nsingle_active_consumer = true\ndead_letters.max_length = 5")
            .unwrap(),
    );
    assert!(read("max_length = 'ten'").unwrap_err().to_string().contains("line 3"));
}

#[test]
fn a_route_that_would_double_or_miss_messages_is_refused() {
    let queue = |name| {
        format!("[[queue]]\nname = '{name}'\ndead_letters = {{ exchange = 'dlx', key = 'dead' }}\n")
    };
    let binding = |kind, rest| {
        format!(
            "[[exchange]]\nname = 'e'\ntype = '{kind}'\n[[binding]]\nexchange = 'e'\nqueue = 'q'\n{rest}"
        )
    };
    for (text, reason) in [
        (queue("a") + &queue("b"), "lead to both"),
        (binding("topic", "key = 'order*'"), "whole word"),
        (binding("headers", "match_any = true\nheaders = { x-match = 'all' }"), "match_any"),
    ] {
        let error = Topology::from_toml(&text).unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}
