use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::Args;
use surehop::{Deployment, Management};
use surehop_consumer::{Broker, BrokerBuilder, Ladder, Redis};
use surehop_outbox_relay::internal::with_tls_files;
use surehop_outbox_relay::{Database, Table};
use tokio::sync::OnceCell;

#[derive(Args)]
#[command(next_help_heading = "Servers")]
pub struct Servers {
    /// RabbitMQ's URL, or several between commas
    #[arg(long, global = true, env = "AMQP_URL", hide_env_values = true, value_name = "URL")]
    amqp_url: Option<String>,
    /// PEM certificates to trust for amqps://
    #[arg(long, global = true, env = "SUREHOP_AMQP_CA", value_name = "FILE")]
    amqp_ca: Option<PathBuf>,
    /// A PEM client certificate for amqps://
    #[arg(long, global = true, env = "SUREHOP_AMQP_CERT", value_name = "FILE")]
    amqp_cert: Option<PathBuf>,
    /// That certificate's PKCS#8 key
    #[arg(long, global = true, env = "SUREHOP_AMQP_KEY", value_name = "FILE")]
    amqp_key: Option<PathBuf>,
    /// The URL of the outbox's database
    #[arg(long, global = true, env = "DATABASE_URL", hide_env_values = true, value_name = "URL")]
    database_url: Option<String>,
    /// Redis's URL, for --dedupe and --limit-key
    #[arg(long, global = true, env = "REDIS_URL", hide_env_values = true, value_name = "URL")]
    redis_url: Option<String>,
    /// The URL of RabbitMQ's management API, with its login, to find queues and policies by
    #[arg(
        long,
        global = true,
        env = "SUREHOP_MANAGEMENT_URL",
        hide_env_values = true,
        value_name = "URL"
    )]
    management_url: Option<String>,
    /// The outbox table
    #[arg(long, global = true, env = "SUREHOP_TABLE", value_name = "NAME", default_value_t)]
    table: Table,
    /// PostgreSQL is behind a pooler in transaction mode, such as PgBouncer
    #[arg(long, global = true, env = "SUREHOP_POOLER", value_parser = clap::builder::BoolishValueParser::new())]
    pooler: bool,
    /// The name prefix of the wait queues for delays and retries [default: surehop.delay]
    #[arg(long, global = true, env = "SUREHOP_LADDER", value_name = "PREFIX")]
    ladder: Option<String>,
    #[arg(skip)]
    connected: OnceCell<Broker>,
}

#[derive(Args)]
pub struct Watched {
    /// A queue to watch, with its .dlq; may be repeated
    #[arg(long = "queue", env = "SUREHOP_QUEUES", value_delimiter = ',', value_name = "NAME")]
    queues: Vec<String>,
    /// A dead-letter queue of another name; may be repeated
    #[arg(long = "dlq", value_name = "NAME")]
    dead_letter_queues: Vec<String>,
}

/// A variable that is set to nothing counts as unset.
fn given(url: &Option<String>) -> Option<&str> {
    url.as_deref().filter(|url| !url.is_empty())
}

impl Servers {
    pub async fn broker(&self) -> anyhow::Result<&Broker> {
        let url = given(&self.amqp_url).context("no broker: set AMQP_URL or --amqp-url")?;
        let connect = async || {
            let mut builder = self.broker_at(url)?;
            if let Some(management_url) = given(&self.management_url) {
                builder = builder.management(management_url);
            }
            Ok(builder.connect().await?)
        };
        self.connected.get_or_try_init(connect).await
    }

    pub fn broker_at(&self, url: &str) -> std::io::Result<BrokerBuilder> {
        with_tls_files(Broker::builder(url), &self.amqp_ca, &self.amqp_cert, &self.amqp_key)
    }

    pub async fn redis(&self) -> anyhow::Result<Option<Redis>> {
        let Some(url) = given(&self.redis_url) else { return Ok(None) };
        Ok(Some(Redis::connect(url).await?))
    }

    pub fn outbox(&self) -> anyhow::Result<Option<(Database, Table)>> {
        let Some(url) = given(&self.database_url) else { return Ok(None) };
        let mut database = Database::from_url(url)?;
        if self.pooler {
            database = database.through_pooler();
        }
        Ok(Some((database, self.table.clone())))
    }

    pub fn ladder(&self) -> Ladder {
        self.ladder.as_ref().map(Ladder::with_prefix).unwrap_or_default()
    }

    /// Does not wait for any server, because the doctor and the console report one that is down.
    pub fn deployment(&self, watched: &Watched) -> anyhow::Result<Deployment> {
        let amqp_url = given(&self.amqp_url);
        let outbox = self.outbox()?;
        ensure!(
            amqp_url.is_some() || outbox.is_some(),
            "nothing to look at: set AMQP_URL, DATABASE_URL or both"
        );
        let mut deployment = Deployment::new().ladder(self.ladder());
        if let Some(url) = amqp_url {
            let broker = self.broker_at(url)?.connect_in_background()?;
            deployment = deployment.broker(&broker);
            let _ = self.connected.set(broker);
        }
        if let Some((database, table)) = outbox {
            deployment = deployment.outbox(database, table);
        }
        if let Some(url) = given(&self.redis_url) {
            deployment = deployment.redis(&Redis::connect_on_use(url)?);
        }
        if let Some(url) = given(&self.management_url) {
            deployment = deployment.management(Management::new(url)?);
        }
        for name in &watched.queues {
            deployment = deployment.queue(name);
        }
        for name in &watched.dead_letter_queues {
            deployment = deployment.dead_letter_queue(name);
        }
        Ok(deployment)
    }

    pub async fn close(&self) {
        if let Some(broker) = self.connected.get() {
            broker.close().await;
        }
    }
}
