//! Six orders, and all that goes wrong on the way.

use std::fmt::Display;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use surehop_consumer::{
    ConsumerGroup, Delivery, Exchange, Failure, Message, Outbox, Producer, Queue, Table, Topology,
    migrate, with_state,
};
use surehop_examples::Stage;
use surehop_outbox_relay::{OutboxAdmin, Relay};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::report;
use crate::shop::{Order, Orders, Shop, TIME_TO_PAY};

pub const ORDERS: [i64; 6] = [1, 2, 3, 4, 5, 6];
pub const PAID: [i64; 2] = [1, 3];
pub const ROLLED_BACK: i64 = 4;
pub const POISON: &str = "<order>this is no JSON</order>";
const MAIL_FAILS_ONCE: i64 = 2;
const ARRIVES_TWICE: i64 = 5;
const PLACED: u32 = ORDERS.len() as u32 - 1;

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

fn say(who: &str, what: impl Display) {
    println!("{:5.1}s  {who:<8}  {what}", START.elapsed().as_secs_f32());
}

/// The shop, and counts of what has been handled, to wait on.
struct Scene<S> {
    shop: S,
    mails: Semaphore,
    timeouts: Semaphore,
}

pub async fn tell<Pool>(stage: &Stage, pool: Pool, cancel: bool) -> Result<()>
where
    Shop<Pool>: Orders,
{
    let table: Table = "surehop_demo_outbox".parse()?;
    let (exchange, created, timeout) =
        (stage.name("orders"), stage.name("orders.created"), stage.name("orders.timeout"));
    let topology = Topology::new()
        .exchange(Exchange::topic(&exchange))
        .queue(Queue::new(&created))
        .queue(Queue::new(&timeout))
        .bind(&exchange, "order.created", &created)
        .bind(&exchange, "order.timeout", &timeout);
    stage.broker.declare(&topology).await?;
    let shop =
        Shop { pool, outbox: Outbox::new().table(table.clone()), exchange: exchange.clone() };
    migrate(shop.database(), &table).await?;
    shop.open().await?;
    let scene = Arc::new(Scene { shop, mails: Semaphore::new(0), timeouts: Semaphore::new(0) });

    let relay = Relay::new(scene.shop.database(), &stage.broker).table(table.clone());
    let mailer =
        stage.consumer(&created).dedupe(stage.redis().await?).on_dead_letter(async |letter, _| {
            say("mailer", format_args!("parked the poison message: {}", letter.reason));
        });
    let consumers = ConsumerGroup::new()
        .with(mailer, with_state(scene.clone(), on_created))
        .with(stage.consumer(&timeout), with_state(scene.clone(), on_timeout));

    let end = CancellationToken::new();
    let ((), (), ()) = tokio::try_join!(
        async { Ok(relay.run(end.cancelled()).await?) },
        async { Ok(consumers.run(end.cancelled()).await?) },
        async {
            let _end = end.drop_guard_ref();
            play(&scene, &Producer::new(&stage.broker), &exchange, cancel).await
        },
    )?;
    let outbox = OutboxAdmin::new(scene.shop.database(), table).counts().await?;
    report::check(stage, scene.shop.all().await?, &outbox, &created, &timeout).await
}

async fn play(
    scene: &Scene<impl Orders>,
    producer: &Producer,
    exchange: &str,
    cancel: bool,
) -> Result<()> {
    for id in ORDERS {
        scene.shop.place(Order { id }, id != ROLLED_BACK).await?;
        match id {
            ROLLED_BACK => say(
                "shop",
                format_args!(
                    "order {id}: the card is declined, so it rolls back, messages and all"
                ),
            ),
            _ => say("shop", format_args!("order {id}: placed, with {TIME_TO_PAY:?} to pay")),
        }
        if PAID.contains(&id) {
            match scene.shop.pay(Order { id }, cancel).await? {
                Some(change) => say(
                    "shop",
                    format_args!("order {id}: paid; cancelling its timeout: {change:?}"),
                ),
                None => say("shop", format_args!("order {id}: paid")),
            }
        }
    }
    producer.publish(Message::bytes(POISON).to(exchange, "order.created")).await?;
    say("stranger", "sends a poison message");

    scene.mails.acquire_many(PLACED).await?.forget();
    producer.publish(scene.shop.created(Order { id: ARRIVES_TWICE })?).await?;
    say(
        "network",
        format_args!(
            "order {ARRIVES_TWICE}: \"created\" arrives a second time, and should be skipped"
        ),
    );

    let cancelled = if cancel { PAID.len() as u32 } else { 0 };
    scene.timeouts.acquire_many(PLACED - cancelled).await?.forget();
    // A skipped duplicate gives no sign, so a wrong second mail gets a moment to show itself.
    let _ = tokio::time::timeout(Duration::from_millis(500), scene.mails.acquire()).await;
    Ok(())
}

async fn on_created(scene: Arc<Scene<impl Orders>>, order: Delivery<Order>) -> Result<(), Failure> {
    if order.id == MAIL_FAILS_ONCE && order.retry_count() == 0 {
        say("mailer", format_args!("order {}: the mail server is down, so this fails", order.id));
        return Err("the mail server is down".into());
    }
    scene.shop.confirm(*order).await?;
    say(
        "mailer",
        format_args!(
            "order {}: confirmation sent (x-retry-count {})",
            order.id,
            order.retry_count()
        ),
    );
    scene.mails.add_permits(1);
    Ok(())
}

async fn on_timeout(scene: Arc<Scene<impl Orders>>, order: Delivery<Order>) -> Result<(), Failure> {
    let outcome = if scene.shop.close_if_unpaid(*order).await? {
        "unpaid, so it closes"
    } else {
        "paid, so it stays"
    };
    say("timeout", format_args!("order {}: {outcome}", order.id));
    scene.timeouts.add_permits(1);
    Ok(())
}
