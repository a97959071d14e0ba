//! A topology from TOML, with a short queue that pushes its oldest messages into its dead letters.

use surehop_consumer::{Message, Producer, Topology};
use surehop_examples::Stage;

const TOPOLOGY: &str = r#"
[[exchange]]
name = "PRICES"
type = "topic"

[[queue]]
name = "TICKER"
type = "classic"
max_length = 2
overflow = "drop-head" # The hop to TICKER.dlq is at most once.

[[binding]]
exchange = "PRICES"
key = "price.*"
queue = "TICKER"
"#;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    Stage::play(async |stage| {
        let (prices, ticker) = (stage.name("prices"), stage.name("ticker"));
        let topology =
            Topology::from_toml(&TOPOLOGY.replace("PRICES", &prices).replace("TICKER", &ticker))?;
        stage.broker.declare(&topology).await?;

        let producer = Producer::new(&stage.broker);
        for price in [101, 102, 103] {
            producer.publish(Message::json(&price)?.to(&prices, "price.gold")).await?;
        }
        for price in stage.receive::<u32>(&ticker, 2).await? {
            println!("in the ticker: {}", *price);
        }
        for price in stage.receive::<u32>(format!("{ticker}.dlq"), 1).await? {
            println!("pushed out: {}, because of {}", *price, price.deaths()[0].cause);
        }
        Ok(())
    })
    .await
}
