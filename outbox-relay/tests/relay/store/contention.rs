use futures_util::future::join_all;
use surehop_outbox_relay::*;
use surehop_producer::{Outbox, Timer};
use surehop_testkit::*;
use tokio::time::sleep;

use crate::fixture::*;

on_every_database!(writers_never_fail_or_wait_for_a_stalled_relay);

on_database_servers!(a_row_that_an_operator_has_locked_stops_no_other);

async fn a_row_that_an_operator_has_locked_stops_no_other(engine: Engine) {
    let f = Fixture::new(engine).await;
    f.db.enqueue([f.unroutable("locked")]).await;
    let mut operator = f.db.begin().await;
    operator.execute("UPDATE surehop_outbox SET content_type = 'edited' WHERE id = 1").await;
    let (relay, mut tap) = (start(f.relay().max_attempts(1)).until_active().await, f.tap().await);
    eventually("marking it fails", async || !relay.handle.status().database_ok).await;

    f.db.enqueue([f.message("other")]).await;
    assert_eq!(tap.texts(1).await, ["other"]);
    operator.commit().await;
    f.until_parked(1).await;
}

/// Any deadlock, lock timeout or "database is locked" in a writer panics in `execute` or `unwrap`.
async fn writers_never_fail_or_wait_for_a_stalled_relay(engine: Engine) {
    let (f, proxy) = (Fixture::new(engine).await, Proxy::to(&amqp_url()).await);
    let (writers, rounds, hold, pause) =
        engine.pick((16, 20, 0, 5), (16, 20, 0, 5), (4, 15, 20, 100));
    f.db.execute("CREATE TABLE accounts (id INT PRIMARY KEY, balance INT)").await;
    f.db.execute(&format!(
        "INSERT INTO accounts SELECT n, 0 FROM {}",
        TestDatabase::numbers(writers)
    ))
    .await;
    let broker = Broker::connect(&proxy.url).await.unwrap();
    let _relays = [(); 3].map(|()| start(f.relay_on(&broker).max_attempts(1).history(millis(1))));

    for (phase, link) in
        [Link::Open(millis(0)), Link::Stalled, Link::Open(millis(0))].into_iter().enumerate()
    {
        proxy.set(link);
        let write = async |writer| {
            for round in phase as u32 * rounds..(phase as u32 + 1) * rounds {
                let (mut transaction, outbox) = (f.db.begin().await, Outbox::new());
                transaction
                    .execute(&format!(
                        "UPDATE accounts SET balance = balance + 1 WHERE id = {writer}"
                    ))
                    .await;
                let _either = outbox.cancel(&mut transaction, Timer::key(writer)).await.unwrap();
                let timer =
                    f.unroutable("timer").mandatory(false).timer_key(writer).delay(millis(10));
                for message in [f.message(2 * round), f.message(2 * round + 1)] {
                    outbox.enqueue(&mut transaction, message.ordering_key(writer)).await.unwrap();
                }
                outbox.enqueue(&mut transaction, timer).await.unwrap();
                sleep(millis(hold)).await;
                transaction.commit().await;
                sleep(millis(pause)).await;
            }
        };
        soon("the writers", join_all((0..writers).map(write))).await;
    }

    let mut tap = f.tap().await;
    assert_in_key_order(&tap.take((writers * rounds * 6) as usize).await);
    f.db.until_empty().await;
    tap.assert_empty().await;
}
