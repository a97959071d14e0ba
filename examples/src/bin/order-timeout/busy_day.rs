//! Orders keep coming until Ctrl-C, and some of their messages get stuck, for the console to mend.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use sqlx::SqlitePool;
use surehop::{Console, Deployment};
use surehop_consumer::{
    Backoff, ConsumerGroup, Delivery, Exchange, Failure, Message, Outbox, Queue, Retry, Table,
    Topology, migrate, shutdown_signal, with_state,
};
use surehop_examples::Stage;
use surehop_outbox_relay::Relay;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::shop::{Order, Orders, Shop};

struct Day {
    shop: Shop<SqlitePool>,
    /// The orders whose mail has failed. It works when they are replayed.
    failed: Mutex<HashSet<i64>>,
}

pub async fn run(stage: &Stage) -> Result<()> {
    let table: Table = "surehop_demo_outbox".parse()?;
    let (exchange, mail, timeout) =
        (stage.name("orders"), stage.name("mail"), stage.name("timeout"));
    let topology = (Topology::new().exchange(Exchange::topic(&exchange)))
        .queue(Queue::new(&mail))
        .queue(Queue::new(&timeout))
        .bind(&exchange, "order.created", &mail)
        .bind(&exchange, "order.timeout", &timeout);
    stage.broker.declare(&topology).await?;
    let shop =
        Shop { pool: stage.sqlite().await?, outbox: Outbox::new().table(table.clone()), exchange };
    migrate(shop.database(), &table).await?;
    shop.open().await?;
    let day = Arc::new(Day { shop, failed: Mutex::default() });

    let relay = Relay::new(day.shop.database(), &stage.broker).table(table.clone());
    let relay = relay.max_attempts(3).backoff(Backoff::fixed(Duration::from_secs(3)));
    let mailer =
        stage.consumer(&mail).concurrency(1).prefetch(1).retry(Retry::default().max_retries(0));
    let consumers = ConsumerGroup::new()
        .with(mailer, with_state(day.clone(), send_mail))
        .with(stage.consumer(&timeout), with_state(day.clone(), close_order));
    let deployment = Deployment::new().broker(&stage.broker).outbox(day.shop.database(), table);
    let console = Console::new(deployment.ladder(stage.ladder.clone()).queue(mail).queue(timeout));
    let address =
        std::env::var("SUREHOP_DEMO_LISTEN").unwrap_or("127.0.0.1:8470".into()).parse()?;

    let (end, signal) = (CancellationToken::new(), shutdown_signal()?);
    println!("The shop is open. It closes at Ctrl-C.");
    let ((), (), (), ()) = tokio::try_join!(
        async { Ok(relay.run(end.cancelled()).await?) },
        async { Ok(consumers.run(end.cancelled()).await?) },
        async { Ok(console.serve(address, end.cancelled()).await?) },
        async {
            let _end = end.drop_guard_ref();
            tokio::select! {
                result = customers(&day.shop) => result,
                () = signal => Ok(()),
            }
        },
    )?;
    Ok(())
}

async fn customers(shop: &Shop<SqlitePool>) -> Result<()> {
    for id in 1.. {
        let order = Order { id };
        shop.place(order, true).await?;
        if id % 3 != 0 {
            shop.pay(order, true).await?;
        }
        if id % 50 == 7 {
            // No queue is bound for it, so the relay parks it.
            let invoice = Message::json(&order)?.to(&shop.exchange, "order.invoice");
            shop.outbox.enqueue(&mut shop.pool.acquire().await?, invoice).await?;
        }
        let is_rush = id % 100 < 60;
        sleep(Duration::from_millis(if is_rush { 120 } else { 600 })).await;
    }
    Ok(())
}

async fn send_mail(day: Arc<Day>, order: Delivery<Order>) -> Result<(), Failure> {
    sleep(Duration::from_millis(250)).await;
    let trouble = match order.id % 40 {
        5 | 25 => Some(format!("the mail server timed out on order {}", order.id)),
        11 => Some(format!("customer {} has no address", order.id * 31)),
        _ => None,
    };
    match trouble {
        Some(trouble) if day.failed.lock().expect("no thread panics with it").insert(order.id) => {
            Err(Failure::transient(trouble))
        }
        _ => Ok(day.shop.confirm(*order).await?),
    }
}

async fn close_order(day: Arc<Day>, order: Delivery<Order>) -> Result<(), Failure> {
    day.shop.close_if_unpaid(*order).await?;
    Ok(())
}
