use surehop_consumer::*;
use surehop_outbox_relay::{BackfillChange, Capture, LogAdmin, Relay};
use surehop_testkit::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_paused_backfill_goes_on_from_its_place_with_its_condition() {
    let (db, sandbox) = (TestDatabase::migrated(Engine::Postgres).await, Sandbox::new().await);
    db.execute(
        "CREATE TABLE items (shelf text, id int, name text, PRIMARY KEY (shelf, id));
         ALTER TABLE items REPLICA IDENTITY FULL;
         INSERT INTO items SELECT 'é', n, CASE WHEN n % 2 = 0 THEN 'even' ELSE 'odd' END
         FROM generate_series(1, 100) AS n",
    )
    .await;
    let (exchange, queue) = sandbox.route("items").await;
    let capture = Capture::new("items", &exchange).routing_key("items");
    let log = LogAdmin::new(&db.database, Table::default());
    log.set_up(std::slice::from_ref(&capture)).await.unwrap();
    db.execute(include_str!("../../stored/2/backfill-postgres.sql")).await;
    assert!(log.change_backfill("items", BackfillChange::Resume).await.unwrap());

    let check = async {
        let mut ids = Vec::new();
        for arrival in sandbox.tap(&queue).await.take(20).await {
            let change: serde_json::Value = arrival.text().parse().unwrap();
            ids.extend(change["after"]["id"].as_i64());
        }
        ids.sort_unstable();
        assert_eq!(ids, Vec::from_iter((62..=100).step_by(2)));
    };
    Relay::new(&db.database, &sandbox.broker).capture(capture).run(check).await.unwrap();
}
