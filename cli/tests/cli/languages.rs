//! The examples in other languages, with a relay and `surehop consume --url` beside them.

use surehop_consumer::Message;
use surehop_outbox_relay::Relay;
use surehop_testkit::*;
use tokio::process::Command;

use crate::surehop;

#[tokio::test(flavor = "multi_thread")]
async fn python_closes_an_unpaid_order() {
    order_story(python(), "python/shop.py").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn node_closes_an_unpaid_order() {
    order_story(node(), "node/shop.js").await;
}

async fn order_story(mut language: Command, example: &str) {
    let (sandbox, db) = (Sandbox::new().await, TestDatabase::migrated(Engine::Postgres).await);
    let (queue, example) = (
        sandbox.queue("timeouts").await,
        format!("{}/../examples/{example}", env!("CARGO_MANIFEST_DIR")),
    );
    let shop =
        Process::spawn(language.args([&example, "0", "1", &queue]).env("DATABASE_URL", &db.url));
    shop.until_output("listening on").await;
    let address = shop
        .output()
        .split_whitespace()
        .find(|word| word.starts_with("http://"))
        .unwrap()
        .to_owned();
    surehop_core::internal::install_crypto_provider();
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let post = async |path: &str| {
        let response = client.post(format!("{address}{path}")).body("").send().await.unwrap();
        response.text().await.unwrap()
    };
    // No relay runs yet, so the payment is in time however slow the machine is.
    assert_eq!([post("/orders/1").await, post("/orders/2").await], ["placed\n"; 2]);
    assert_eq!(post("/orders/2/payment").await, "paid, and its timeout is cancelled\n");
    let id = db.texts("SELECT message_id FROM surehop_outbox").await.concat();

    let _consumer = Process::spawn(&mut surehop(
        &sandbox,
        &format!("consume {queue} --url {address}/timeouts"),
    ));
    let statuses = async || db.texts("SELECT status FROM orders ORDER BY id").await;
    let closed = eventually("the order closes", async || statuses().await == ["closed", "paid"]);
    Relay::new(&db.database, &sandbox.broker).run(closed).await.unwrap();

    // The inbox absorbs a repeat, which would close the order that is open again.
    db.execute("UPDATE orders SET status = 'unpaid' WHERE id = 1").await;
    let repeat = Message::bytes(r#"{"order": 1}"#).id(id).to_queue(&queue);
    sandbox.send([repeat, Message::bytes("no JSON").to_queue(&queue)]).await;
    let dead = sandbox.tap(&format!("{queue}.dlq")).await.next().await;
    assert!(dead.headers.text("surehop-dead-reason").unwrap().starts_with("HTTP 422"), "{dead:?}");
    assert_eq!(statuses().await, ["unpaid", "paid"]);
}
