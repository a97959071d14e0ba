//! Two orders go through the saga in `saga.rs`. One is paid, and the other times out.

mod saga;

use std::time::Duration;

use saga::{Event, What};
use surehop_consumer::{Exchange, Inbox, Message, Producer, Topology};
use surehop_examples::Stage;
use surehop_outbox_relay::Relay;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    Stage::play(async |stage| {
        let (shop, pool) = (stage.name("shop"), stage.sqlite().await?);
        let (orders, reservations) = (stage.queue("orders").await?, stage.queue("stock").await?);
        let outcomes = stage.queue("outcomes").await?;
        let topology = (Topology::new().exchange(Exchange::topic(&shop)))
            .bind(&shop, "order", &orders)
            .bind(&shop, "stock.reserve", &reservations)
            .bind(&shop, "stock.release", &outcomes)
            .bind(&shop, "parcel.ship", &outcomes);
        stage.broker.declare(&topology).await?;

        let producer = Producer::new(&stage.broker);
        let tell = async |order, what| {
            anyhow::Ok(
                producer.publish(Message::json(&Event { order, what })?.to(&shop, "order")).await?,
            )
        };
        let customers_and_warehouse = async {
            tell(1, What::Paid).await?; // It overtakes its order.
            tell(1, What::Placed { pay_within: Duration::from_secs(1800) }).await?;
            tell(2, What::Placed { pay_within: Duration::from_secs(3) }).await?;
            for order in stage.receive::<i64>(&*reservations, 2).await? {
                tell(*order, What::Reserved).await?;
            }
            for outcome in stage.receive::<i64>(&*outcomes, 2).await? {
                println!("order {}: {}", *outcome, outcome.message().routing_key);
            }
            anyhow::Ok(())
        };

        let handler = Inbox::new(&pool, "orders").saga(saga::saga(), saga::decide);
        tokio::select! {
            result = customers_and_warehouse => result,
            result = Relay::new(&pool, &stage.broker).run(std::future::pending()) => Ok(result?),
            result = stage.consumer(&*orders).run(handler, std::future::pending()) => Ok(result?),
        }
    })
    .await
}
