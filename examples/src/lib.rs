//! What the examples share, and an application would not need: names for one run only, which are
//! deleted when it ends.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use sqlx::SqlitePool;

use surehop_consumer::{
    Broker, Consumer, Delivery, Ladder, Payload, Queue, QueueAdmin, Redis, Table, Topology, migrate,
};
use tempfile::TempDir;
use tokio::sync::mpsc;

const PATIENCE: Duration = Duration::from_secs(120);

/// One run of an example.
#[derive(Debug, Clone)]
pub struct Stage {
    /// The broker that `AMQP_URL` names.
    pub broker: Broker,
    /// A ladder of this run's own. An application keeps the default.
    pub ladder: Ladder,
    prefix: String,
    names: Arc<Mutex<Vec<String>>>,
    tiers: Arc<Mutex<Vec<Duration>>>,
    folder: Arc<TempDir>,
}

fn address(variable: &str) -> Result<String> {
    std::env::var(variable).with_context(|| format!("set {variable}, or let ./dev start a server"))
}

impl Stage {
    /// Runs an example, and then deletes its queues and exchanges.
    pub async fn play(example: impl AsyncFnOnce(&Stage) -> Result<()>) -> Result<()> {
        Self::play_for(PATIENCE, example).await
    }

    /// The same, for an example that takes longer.
    pub async fn play_for(
        patience: Duration,
        example: impl AsyncFnOnce(&Stage) -> Result<()>,
    ) -> Result<()> {
        let prefix = format!("example-{:08x}", fastrand::u32(..));
        let stage = Self {
            broker: Broker::connect(&address("AMQP_URL")?).await?,
            ladder: Ladder::with_prefix(&prefix),
            prefix,
            names: Arc::default(),
            tiers: Arc::default(),
            folder: Arc::new(tempfile::tempdir()?),
        };
        let result = tokio::time::timeout(patience, Box::pin(example(&stage)))
            .await
            .context("the example did not end");
        stage.broker.close().await;
        let cleared = stage.clear().await;
        result?.and(cleared)
    }

    /// The Redis that `REDIS_URL` names.
    pub async fn redis(&self) -> Result<Redis> {
        Ok(Redis::connect(&address("REDIS_URL")?).await?)
    }

    /// The URL of a SQLite file of this run's own.
    pub fn sqlite_url(&self) -> String {
        format!("sqlite://{}?mode=rwc", self.folder.path().join("example.db").display())
    }

    /// That file, with surehop's tables.
    pub async fn sqlite(&self) -> Result<SqlitePool> {
        let pool = SqlitePool::connect(&self.sqlite_url()).await?;
        migrate(&pool, &Table::default()).await?;
        Ok(pool)
    }

    /// A name of this run's own.
    pub fn name(&self, label: &str) -> String {
        let name = format!("{}.{label}", self.prefix);
        self.names.lock().expect("no thread panics with it").push(name.clone());
        name
    }

    /// The prefix of its ladder, for another process.
    pub fn ladder_prefix(&self) -> String {
        self.prefix.clone()
    }

    /// Adds a tier's wait queues to what is deleted.
    pub fn uses_tier(&self, delay: Duration) {
        self.tiers.lock().expect("no thread panics with it").push(delay);
    }

    /// Declares a queue with the defaults.
    pub async fn queue(&self, label: &str) -> Result<String> {
        let name = self.name(label);
        self.broker.declare(&Topology::new().queue(Queue::new(&name))).await?;
        Ok(name)
    }

    /// A consumer on this run's ladder.
    pub fn consumer(&self, queue: impl Into<Queue>) -> Consumer {
        Consumer::new(&self.broker, queue).ladder(self.ladder.clone())
    }

    /// Consumes the next `count` messages of a queue.
    pub async fn receive<T: Payload>(
        &self,
        queue: impl Into<Queue>,
        count: usize,
    ) -> Result<Vec<Delivery<T>>> {
        let (sender, mut receiver) = mpsc::unbounded_channel();
        let keep = move |delivery| {
            std::future::ready(sender.send(delivery).map_err(|_| "too many".into()))
        };
        let mut deliveries = Vec::new();
        let enough = async {
            while deliveries.len() < count {
                deliveries.extend(receiver.recv().await);
            }
        };
        self.consumer(queue).concurrency(1).prefetch(250).run(keep, enough).await?;
        Ok(deliveries)
    }

    /// How many messages wait in a queue.
    pub async fn depth(&self, queue: &str) -> Result<u32> {
        Ok(QueueAdmin::new(&self.broker).stats(queue).await?.context("no such queue")?.messages)
    }

    async fn clear(&self) -> Result<()> {
        let own = self.names.lock().expect("no thread panics with it").clone();
        let tiers = self.tiers.lock().expect("no thread panics with it").clone();
        let broker = Broker::connect(&address("AMQP_URL")?).await?;
        let channel = broker.lapin_channel().await?;
        for name in self.ladder.names_with(&own, &tiers) {
            channel.queue_delete(name.as_str().into(), Default::default()).await?;
            channel.exchange_delete(name.into(), Default::default()).await?;
        }
        Ok(())
    }
}

/// Compiles the manual's snippets.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
#[doc = include_str!("../../docs/consuming.md")]
#[doc = include_str!("../../docs/delay.md")]
#[doc = include_str!("../../docs/keys.md")]
#[doc = include_str!("../../docs/outbox.md")]
#[doc = include_str!("../../docs/privileges.md")]
#[doc = include_str!("../../docs/publishing.md")]
#[doc = include_str!("../../docs/rate-limits.md")]
#[doc = include_str!("../../docs/sagas.md")]
#[doc = include_str!("../../docs/schedules.md")]
struct Manual;
