//! The unpaid order that closes itself, on Diesel and PostgreSQL. It reads `DATABASE_URL` and
//! `AMQP_URL`, and needs `outbox-relay migrate` before it and `outbox-relay run` beside it.

use std::time::Duration;

use diesel::prelude::*;
use diesel::r2d2::{ConnectionManager, Pool};
use surehop_diesel::{
    Broker, Consumer, Delivery, Failure, Inbox, InboxTransaction, Message, Outbox, Timer,
};

const QUEUE: &str = "diesel.orders.timeout";
const TIME_TO_PAY: Duration = Duration::from_secs(2);

mod schema {
    diesel::table! {
        diesel_orders (id) {
            id -> BigInt,
            status -> Text,
        }
    }
}
use schema::diesel_orders::dsl::{diesel_orders as orders, id, status};

fn place(connection: &mut PgConnection) -> anyhow::Result<i64> {
    connection.transaction(|tx| {
        let order =
            diesel::insert_into(orders).values(status.eq("unpaid")).returning(id).get_result(tx)?;
        let timeout = Message::json(&order)?.to_queue(QUEUE).delay(TIME_TO_PAY);
        Outbox::new().enqueue(tx, timeout.timer_key(format!("order-{order}")))?;
        Ok(order)
    })
}

fn pay(connection: &mut PgConnection, order: i64) -> anyhow::Result<()> {
    connection.transaction(|tx| {
        let unpaid = orders.find(order).filter(status.eq("unpaid"));
        diesel::update(unpaid).set(status.eq("paid")).execute(tx)?;
        // If it is too late, the handler finds the order paid, and leaves it.
        let cancelled = Outbox::new().cancel(tx, Timer::key(format!("order-{order}")))?;
        println!("order {order} is paid; cancelling its timeout: {cancelled:?}");
        Ok(())
    })
}

fn close_if_unpaid(
    mut tx: InboxTransaction<PgConnection>,
    order: Delivery<i64>,
) -> Result<(), Failure> {
    let unpaid = orders.find(*order).filter(status.eq("unpaid"));
    diesel::update(unpaid).set(status.eq("closed")).execute(&mut *tx)?;
    Ok(())
}

fn main() -> anyhow::Result<()> {
    let pool = Pool::new(ConnectionManager::<PgConnection>::new(std::env::var("DATABASE_URL")?))?;
    let connection = &mut pool.get()?;
    let table =
        "CREATE TABLE IF NOT EXISTS diesel_orders (id bigserial PRIMARY KEY, status text NOT NULL)";
    diesel::sql_query(table).execute(connection)?;

    // Only the consumer needs a runtime.
    let runtime = tokio::runtime::Runtime::new()?;
    let consuming = runtime.spawn(async move {
        let broker = Broker::connect(&std::env::var("AMQP_URL")?).await?;
        let handler = Inbox::new(&pool, "close-orders").handler(close_if_unpaid);
        anyhow::Ok(
            Consumer::new(&broker, QUEUE)
                .concurrency(4)
                .run(handler, std::future::pending())
                .await?,
        )
    });

    let (paid, unpaid) = (place(connection)?, place(connection)?);
    pay(connection, paid)?;
    let mut status_of = |order: i64| orders.find(order).select(status).first::<String>(connection);
    for _ in 0..600 {
        if consuming.is_finished() {
            return runtime.block_on(consuming)?;
        }
        if status_of(unpaid)? == "closed" {
            println!("order {unpaid} is closed, and order {paid} is {}", status_of(paid)?);
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    anyhow::bail!("the order is still open after a minute; does `outbox-relay run` run?")
}
