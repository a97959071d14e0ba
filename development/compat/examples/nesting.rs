//! This only has to compile. To prove a future `Send`, the compiler follows each `await` inside it,
//! and gives up at a depth of 128. surehop's futures must leave an application its share of that.
//! lapin's connection type alone takes over 80.
#![recursion_limit = "100"]

use std::future::pending;

use surehop::Deployment;
use surehop_consumer::*;
use surehop_outbox_relay::{LogAdmin, OutboxAdmin, Relay};

fn main() {
    fn is_send<F: Future + Send>(_: impl FnOnce(Broker, Producer, Limiter, sqlx::PgPool) -> F) {}
    let message = || Message::bytes("");
    let handler = async |_: Delivery<Raw>| Ok::<_, Failure>(());

    is_send(async |_, producer, _, _| producer.publish(message()).await);
    is_send(async |_, producer, _, _| producer.publish_batch([message()]).await);
    is_send(async |_, _, limiter, _| limiter.acquire().await);
    is_send(async |_, _, _, _| Redis::connect("").await);
    is_send(async |_, _, _, _| Broker::connect("").await);
    is_send(async |broker, _, _, _| broker.declare(&Topology::new()).await);
    is_send(async |broker, _, _, _| broker.lapin_channel().await);
    is_send(async |broker, _, _, _| Consumer::new(&broker, "").run(handler, pending()).await);
    is_send(async |broker, _, _, pool| {
        let batches = Inbox::new(&pool, "").batch_handler(async |_, _: Vec<Delivery<Raw>>| Ok(()));
        Consumer::new(&broker, "").run_batches(1, Default::default(), batches, pending()).await
    });
    is_send(async |broker, _, _, _| QueueAdmin::new(&broker).pass("").replay().await);
    is_send(async |broker, _, _, _| QueueAdmin::new(&broker).settings("").await);
    is_send(async |broker, _, _, pool| Relay::new(&pool, &broker).run(pending()).await);
    is_send(async |_, _, _, pool| Outbox::new().enqueue(&mut pool.begin().await?, message()).await);
    is_send(async |_, _, _, pool| {
        let (outbox, mut tx) = (Outbox::new(), pool.begin().await?);
        outbox.enqueue_keyed(&mut tx, message(), Keyed::Throttle).await?;
        outbox.set_schedule(&mut tx, &Schedule::new("", Timing::cron("", "")?, message())).await
    });
    is_send(async |_, _, _, pool| Sagas::new(&pool).find("", "").await);
    is_send(async |_, _, _, pool| migrate(&pool, &Table::default()).await);
    is_send(async |_, _, _, pool| OutboxAdmin::new(&pool, Table::default()).counts().await);
    is_send(async |_, _, _, pool| LogAdmin::new(&pool, Table::default()).set_up(&[]).await);
    is_send(async |broker, _, _, _| QueueAdmin::new(&broker).repartition(&Queue::new("")).await);
    is_send(async |_, _, _, pool| LogAdmin::new(&pool, Table::default()).recover(&[]).await);
    is_send(async |_, _, _, pool| HeldKeys::new(&pool).discard(0).await);
    is_send(async |broker, _, _, _| QueueAdmin::new(&broker).pass("").replay_edited("").await);
    is_send(async |broker, _, _, _| QueueAdmin::new(&broker).delete("", 0).await);
    is_send(async |_, _, _, _| Deployment::new().find("", Default::default()).await);
    is_send(async |_, _, _, _| Deployment::new().probe().await);
    is_send(async |_, _, _, _| Deployment::new().delete_unused_wait_queues(&[]).await);
}
