//! Each consumes with an empty handler, and prints the seconds until it has handled the last message.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Instant;

use carrot_cake::amqp::ConnectionFactory;
use carrot_cake::amqp::configuration::RabbitMqSettings;
use carrot_cake::consumers::{BrokerAction, ConsumerGroup, HandlerError, Incoming, MessageHandler};
use ruststream_lapin::prelude::*;
use tokio::sync::Notify;

const PREFETCH: u16 = 250;

static LEFT: AtomicU32 = AtomicU32::new(0);
static DONE: Notify = Notify::const_new();

fn count_one() {
    if LEFT.fetch_sub(1, Relaxed) == 1 {
        DONE.notify_one();
    }
}

/// It goes on until it is killed, so that the last acks get out.
async fn time(count: u32, consume: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    LEFT.store(count, Relaxed);
    let start = Instant::now();
    tokio::spawn(async move {
        DONE.notified().await;
        println!("{} seconds", start.elapsed().as_secs_f64());
    });
    consume.await
}

struct Empty;

#[async_trait::async_trait]
impl carrot_cake::consumers::Handler for Empty {
    type Context = ();
    type Error = anyhow::Error;

    async fn handle(&self, _: &Incoming<()>) -> Result<BrokerAction, HandlerError<anyhow::Error>> {
        count_one();
        Ok(BrokerAction::Ack)
    }
}

pub async fn carrot_cake(broker: &str, queue: &str, count: u32) -> anyhow::Result<()> {
    let url = url::Url::parse(broker)?;
    let (uri, port) = (url.host_str().unwrap_or_default().to_owned(), url.port().unwrap_or(5672));
    let factory =
        ConnectionFactory::new_from_config(&RabbitMqSettings { uri, port, ..Default::default() })?;
    let group = ConsumerGroup::builder(factory, ()).with_prefetch_count(PREFETCH);
    let group =
        group.message_handler(MessageHandler::builder(queue).handler(Empty)).build().await?;
    time(count, group.run_until_sigterm()).await
}

#[derive(Deserialized)]
struct Raw<'a>(#[allow(dead_code)] &'a [u8]);

/// The attribute below takes the name before there is a variable to hold it.
static QUEUE: OnceLock<String> = OnceLock::new();

#[subscriber(RabbitQueue::new(QUEUE.wait().as_str()), workers(16))]
async fn empty(_body: &Raw<'_>) -> HandlerOutcome {
    count_one();
    HandlerOutcome::ack()
}

pub async fn ruststream(broker: &str, queue: &str, count: u32) -> anyhow::Result<()> {
    QUEUE.get_or_init(|| queue.to_owned());
    let broker = LapinBroker::new(broker).prefetch(PREFETCH.try_into()?);
    let app = RustStream::new(AppInfo::new("bench", "0.1.0")).with_broker(broker, |scope| {
        scope.include(empty);
    });
    time(count, async { Ok(app.run().await?) }).await
}
