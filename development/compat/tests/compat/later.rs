//! Schedules, keyed timers, sagas, the history's keys and a dead letter's attempts.

use surehop::Deployment;
use surehop_consumer::*;
use surehop_outbox_relay::Relay;
use surehop_testkit::*;

use crate::databases::restored;

async fn decide<DB: SqlDatabase>(
    _: InboxTransaction<DB>,
    state: Option<String>,
    _: Delivery<i64>,
) -> Result<Next<String>, Failure> {
    Ok(match state {
        Some(state) => Next::complete(format!("paid after {state}")),
        None => Next::state("waiting".to_owned())
            .timeout(Message::json(&7)?.to_queue("stored.orders").delay(seconds(86_400))),
    })
}

#[tokio::test]
async fn what_was_stored_for_later_goes_on() {
    let broker = ManagedBroker::vhost().await;
    goes_on::<sqlx::Postgres>(Engine::Postgres, &broker.sandbox).await;
    goes_on::<sqlx::MySql>(Engine::MySql, &broker.sandbox).await;
    goes_on::<sqlx::Sqlite>(Engine::Sqlite, &broker.sandbox).await;
}

async fn goes_on<DB: SqlDatabase>(engine: Engine, sandbox: &Sandbox) {
    let db = restored(engine, "2/later-").await;
    let pool = sqlx::Pool::<DB>::connect(&db.url).await.unwrap();
    // Its timers were a day away when it was written.
    let tomorrow = engine.due_in(seconds(86_400).as_micros());
    db.execute(&format!("UPDATE surehop_outbox SET deliver_at = {tomorrow}")).await;
    sandbox
        .declare(
            Topology::new().queue(Queue::new("stored.orders")).queue(Queue::new("stored.jobs")),
        )
        .await;

    let (mut tx, timer) =
        (db.begin().await, Message::bytes("new").to_queue("stored.jobs").delay(seconds(60)));
    Outbox::new()
        .enqueue_keyed(&mut tx, timer.timer_key("digest:é"), Keyed::Throttle)
        .await
        .unwrap();
    tx.commit().await;
    assert_eq!(
        db.texts("SELECT body FROM surehop_outbox WHERE timer_key = 'digest:é'").await,
        ["new"]
    );

    sandbox.send([Message::json(&7).unwrap().to_queue("stored.orders")]).await;
    let handler = Inbox::new(&pool, "orders")
        .saga(Saga::new("order", |event: &Delivery<i64>| **event), decide::<DB>);
    Consumer::new(&sandbox.broker, "stored.orders")
        .run(handler, db.until_count("1 = 1", 1))
        .await
        .unwrap();
    assert_eq!(
        Sagas::new(&pool).find("order", "7").await.unwrap().unwrap().state,
        "\"paid after waiting\""
    );

    let story = Deployment::new().outbox(&pool, Table::default()).find("request-1", PATIENCE).await;
    assert_eq!((&*story.events[0].kind, &*story.events[0].message_id), ("sent", "gone"));

    db.execute("DELETE FROM surehop_outbox").await;
    let check = async {
        let run = sandbox.tap("stored.jobs").await.next().await;
        assert_eq!(Occurrence::of(&run).unwrap().schedule, "tick");
        assert_eq!(run.headers.text("tenant"), Some("Zoë"));
    };
    Relay::new(&pool, &sandbox.broker).run(check).await.unwrap();
    // A further run must not pass for that of the next database.
    sandbox.delete_queue("stored.jobs").await;
}

#[test]
fn a_stored_dead_letter_has_its_attempts() {
    let letter = Queued::from_json(include_str!("../../stored/2/attempts.jsonl")).unwrap();
    let attempts =
        letter.dead_letter().unwrap().attempts.iter().map(|one| (one.number, &*one.error));
    assert_eq!(Vec::from_iter(attempts), [(1, "é 0"), (2, "é 1")]);
}
