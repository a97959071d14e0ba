use surehop_producer::{HeaderValue, Message};
use surehop_testkit::*;

use crate::fixture::*;

on_every_database!(
    any_body_and_header_arrives_exactly,
    a_plain_insert_from_python_is_sent,
    a_badly_typed_row_is_parked_with_what_is_wrong,
    an_unset_time_as_drivers_write_it_means_now,
);

async fn an_unset_time_as_drivers_write_it_means_now(engine: Engine) {
    let f = Fixture::new(engine).await;
    let (lenient, unset) =
        engine.pick(("", "-infinity"), ("SET sql_mode = '';", "0000-00-00"), ("", ""));
    let columns = "surehop_outbox (exchange, routing_key, body, deliver_at)";
    f.db.execute(&format!(
        "{lenient} INSERT INTO {columns} VALUES ('{}', 'unbound', 'unset', '{unset}')",
        f.exchange
    ))
    .await;
    f.db.enqueue([f.message("timer").delay(millis(1))]).await;

    let (_relay, mut tap) = (start(f.relay().max_attempts(2)), f.tap().await);
    assert_eq!(tap.texts(1).await, ["timer"]);
    let parked = f.until_parked(1).await;
    f.bind("unbound").await;
    assert_eq!(f.admin().retry(&[parked[0].id]).await.unwrap(), 1);
    assert_eq!(tap.texts(1).await, ["unset"]);
}

async fn any_body_and_header_arrives_exactly(engine: Engine) {
    let f = Fixture::new(engine).await;
    let _relay = start(f.relay().max_attempts(1));
    send_odd_messages(&f).await;
}

/// For a relay that parks at the first failure.
pub async fn send_odd_messages(f: &Fixture) {
    f.bind("🐇").await;
    let all_bytes: Vec<u8> = (0..=255).collect();
    let bodies = [Vec::new(), all_bytes.clone(), vec![7; 70 << 10], all_bytes.repeat(20 << 10)];
    let mut messages =
        Vec::from(bodies.map(|body| Message::bytes(body).to(&f.exchange, "🐇").ordering_key("🐇")));
    let mut typed =
        Message::json("a\0b").unwrap().to(&f.exchange, "🐇").ordering_key("🐇").id("🐇");
    typed = typed
        .header("nul", "a\0b")
        .header("🐇", "🐇")
        .header("i16", 7i16)
        .header("f64", 1.0)
        .header("bytes", all_bytes);
    typed = typed
        .header("list", vec![HeaderValue::Null, HeaderValue::Timestamp(5)])
        .expires_after(PATIENCE);
    messages.push(typed);
    f.db.enqueue(messages.clone()).await;
    f.db.enqueue([f.message("x").to(&f.exchange, "🐢 'quoted' ? $1")]).await;

    for (mut arrival, sent) in f.tap().await.take(5).await.into_iter().zip(messages) {
        arrival.message.headers.remove("x-delivery-count");
        arrival.message.headers.remove("surehop-expires-at");
        arrival.message.headers.remove("surehop-sent-at");
        assert!(arrival.message == sent, "{:?} {:?}", arrival.headers, arrival.properties);
    }
    assert!(f.until_parked(1).await[0].reason.contains("🐢 'quoted' ? $1"));
}

async fn a_plain_insert_from_python_is_sent(engine: Engine) {
    let f = Fixture::new(engine).await;
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/enqueue.py");
    Process::succeed(python().args([script, &f.exchange, "good"]).env("DATABASE_URL", &f.db.url))
        .await;
    let stored_id = f.db.texts("SELECT message_id FROM surehop_outbox ORDER BY id").await.remove(0);

    let _relay = start(f.relay());
    let [plain, full] = &f.tap().await.take(2).await[..] else { unreachable!() };
    assert_eq!(
        (plain.text().as_str(), &plain.id, plain.properties.transient),
        (r#"{"order": 7}"#, &stored_id, false)
    );
    assert_eq!((&*full.id, full.ordering_key.as_deref()), ("timeout-7", Some("order-7")));
    assert_eq!(
        (full.headers.text("tenant"), full.headers.integer("attempt")),
        (Some("acme"), Some(1))
    );
    assert_eq!(
        (full.properties.app_id.as_deref(), full.properties.content_type.as_deref()),
        (Some("shop"), Some("application/json"))
    );
}

async fn a_badly_typed_row_is_parked_with_what_is_wrong(engine: Engine) {
    let f = Fixture::new(engine).await;
    let insert = async |column: &str, value: &str| {
        let columns = format!("surehop_outbox (exchange, routing_key, body, {column})");
        f.db.execute(&format!(
            "INSERT INTO {columns} VALUES ('{}', 'good', 'x', '{value}')",
            f.exchange
        ))
        .await;
    };
    let long_id = format!(r#"{{"correlation_id": "{}"}}"#, "c".repeat(256));
    let mut cases = vec![
        (
            "headers",
            "{tenant: 1}",
            "invalid headers: in its JSON, key must be a string at line 1 column 2",
        ),
        ("headers", "[1]", "must be a JSON object"),
        ("headers", r#"{"n": {"$u8": 256}}"#, "header \"n\""),
        ("properties", r#"{"priorty": 1}"#, "unknown field `priorty`"),
        ("properties", r#"{"priority": "high"}"#, "invalid properties"),
        ("properties", &long_id, "correlation id: 256 bytes is over the limit of 255"),
        ("message_id", "", "invalid message_id"),
    ];
    if engine == Engine::Sqlite {
        cases.extend([
            ("deliver_at", "tomorrow", "is no time"),
            ("deliver_at", "1900000000", "is no time"),
        ]);
    }
    for (column, value, _) in &cases {
        insert(column, value).await;
    }
    for harmless in ["", " null ", "\r\n{ }\r\n"] {
        insert("headers", harmless).await;
    }

    let (_relay, mut tap) = (start(f.relay()), f.tap().await);
    tap.take(3).await;
    let parked = f.until_parked(cases.len()).await;
    for (row, (.., reason)) in parked.iter().zip(&cases) {
        assert!(row.reason.contains(reason) && row.attempts == 1, "{row:?}");
    }
    // Retrying mends nothing by itself, and must not send a timer whose time is unknown.
    f.admin().retry(&Vec::from_iter(parked.iter().map(|row| row.id))).await.unwrap();
    f.until_parked(cases.len()).await;
    tap.assert_empty().await;
}

#[tokio::test]
async fn a_row_with_a_key_is_sent_without_its_priority() {
    let f = Fixture::new(Engine::Sqlite).await;
    f.db.enqueue([f.message("keyed").priority(9)]).await;
    f.db.execute("UPDATE surehop_outbox SET ordering_key = 'k'").await;
    let _relay = start(f.relay());
    assert_eq!(f.tap().await.next().await.properties.priority, None);
}

#[tokio::test(flavor = "multi_thread")]
async fn large_headers_arrive_whole() {
    let f = Fixture::new(Engine::Postgres).await;
    let message = f.message("x").header("essay", "é".repeat(5000)).header("n", 7);
    f.db.enqueue([message.clone()]).await;
    let _relay = start(f.relay());
    let arrival = f.tap().await.next().await;
    for name in ["essay", "n"] {
        assert_eq!(arrival.headers.get(name), message.headers.get(name));
    }
}
