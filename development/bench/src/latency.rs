use surehop_consumer::{Message, Outbox};
use surehop_testkit::*;
use tokio::time::Instant;

use crate::measure::*;
use crate::outbox::*;

pub const COMMITS: u32 = 2000;

/// Returns the moment before the commit is sent.
pub async fn commit(db: &TestDatabase, message: Message) -> Instant {
    let mut transaction = db.begin().await;
    Outbox::new().enqueue(&mut transaction, message).await.unwrap();
    let committing = Instant::now();
    transaction.commit().await;
    committing
}

/// The baseline.
pub async fn direct(sandbox: &Sandbox, queue: &str, tap: &mut Tap) {
    let producer = sandbox.producer();
    let send = async |n| {
        let start = Instant::now();
        producer.publish(message(queue).id(n)).await.map(|()| start).unwrap()
    };
    report_times(
        "a direct publish to delivery, 200/s",
        lateness(tap, COMMITS, millis(5), send).await,
    );
}

pub async fn run() {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue("queue").await;
    let mut tap = sandbox.tap(&queue).await;
    direct(&sandbox, &queue, &mut tap).await;

    for (engine, name) in SERVERS {
        let db = TestDatabase::migrated(engine).await;
        let send = async |n| commit(&db, message(&queue).id(n).ordering_key(n % 100)).await;
        relaying(&db, &sandbox, async {
            lateness(&mut tap, 100, millis(5), send).await; // Opens the connections.
            report_times(
                &format!("{name}, commit to delivery, 200/s"),
                lateness(&mut tap, COMMITS, millis(5), send).await,
            );
            let after_idling = lateness(&mut tap, 9, millis(1311), send).await;
            report_times(&format!("{name}, the first row after idling"), after_idling);

            db.enqueue([message("no such queue").ordering_key("stuck")]).await;
            insert(&db, &queue, 100_000, 1024, ("ordering_key", "'stuck'")).await;
            db.until_count("state = 'held'", 100_000).await;
            settle(&db).await;
            let beside_stuck = lateness(&mut tap, COMMITS, millis(5), send).await;
            report_times(&format!("{name}, beside 100,000 rows of a stuck key"), beside_stuck);
        })
        .await;
    }
}
