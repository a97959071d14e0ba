use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::Args;
use surehop::{Deployment, Management};
use surehop_consumer::{Broker, BrokerBuilder, HeldKeys, Ladder, Redis};
use surehop_core::internal::{Api, stable_hash};
use surehop_outbox_relay::internal::{Secret, with_tls_files};
use surehop_outbox_relay::{Database, Table};
use tokio::sync::OnceCell;

const NO_BROKER: &str = "no broker: set AMQP_URL or --amqp-url";
const NEEDS_AMQP: &str = "no broker: this needs AMQP_URL or --amqp-url; the management URL alone serves \
                          `queue stats` and the console's counts";

#[derive(Args)]
#[command(next_help_heading = "Servers")]
pub struct Servers {
    /// RabbitMQ's URL, or several between commas
    #[arg(long, global = true, env = "AMQP_URL", hide_env_values = true, value_name = "URL")]
    amqp_url: Option<String>,
    /// A file that holds it, read again at each reconnect
    #[arg(long, global = true, env = "AMQP_URL_FILE", hide_env_values = true, value_name = "FILE")]
    amqp_url_file: Option<String>,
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
    /// A file that holds it, read again at each reconnect
    #[arg(
        long,
        global = true,
        env = "DATABASE_URL_FILE",
        hide_env_values = true,
        value_name = "FILE"
    )]
    database_url_file: Option<String>,
    /// Redis's URL, for --dedupe and --limit-key
    #[arg(long, global = true, env = "REDIS_URL", hide_env_values = true, value_name = "URL")]
    redis_url: Option<String>,
    /// A file that holds it, read again at each reconnect
    #[arg(
        long,
        global = true,
        env = "REDIS_URL_FILE",
        hide_env_values = true,
        value_name = "FILE"
    )]
    redis_url_file: Option<String>,
    /// The URL of RabbitMQ's management API, with its login, to find queues and policies by
    #[arg(
        long,
        global = true,
        env = "SUREHOP_MANAGEMENT_URL",
        hide_env_values = true,
        value_name = "URL"
    )]
    management_url: Option<String>,
    /// A file that holds it, read again at each reconnect
    #[arg(
        long,
        global = true,
        env = "SUREHOP_MANAGEMENT_URL_FILE",
        hide_env_values = true,
        value_name = "FILE"
    )]
    management_url_file: Option<String>,
    /// The vhost to list if there is a management URL and no AMQP_URL
    #[arg(long, global = true, env = "SUREHOP_VHOST", value_name = "NAME", default_value = "/")]
    vhost: String,
    /// The outbox table, perhaps as SCHEMA.NAME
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

impl Servers {
    pub async fn broker(&self) -> anyhow::Result<&Broker> {
        let connect = async || {
            let management = self.management()?;
            let missing = if management.is_some() { NEEDS_AMQP } else { NO_BROKER };
            let mut builder = self.broker_builder()?.context(missing)?;
            if let Some(api) = management {
                builder = builder.management_api(api);
            }
            Ok(builder.connect().await?)
        };
        self.connected.get_or_try_init(connect).await
    }

    fn broker_builder(&self) -> std::io::Result<Option<BrokerBuilder>> {
        let url = Secret::given(&self.amqp_url, &self.amqp_url_file)?;
        url.map(|url| self.with_tls(url.broker())).transpose()
    }

    pub fn broker_at(&self, url: &str) -> std::io::Result<BrokerBuilder> {
        self.with_tls(Broker::builder(url))
    }

    fn with_tls(&self, broker: BrokerBuilder) -> std::io::Result<BrokerBuilder> {
        with_tls_files(broker, &self.amqp_ca, &self.amqp_cert, &self.amqp_key)
    }

    fn management(&self) -> anyhow::Result<Option<Api>> {
        let url = Secret::given(&self.management_url, &self.management_url_file)?;
        Ok(url.map(Secret::management).transpose()?)
    }

    /// Fails if Redis does not answer.
    pub async fn redis(&self) -> anyhow::Result<Option<Redis>> {
        let Some(redis) = self.redis_on_use()? else { return Ok(None) };
        redis.command::<()>(&redis::cmd("PING")).await?;
        Ok(Some(redis))
    }

    fn redis_on_use(&self) -> anyhow::Result<Option<Redis>> {
        Ok(Secret::given(&self.redis_url, &self.redis_url_file)?.map(Secret::redis).transpose()?)
    }

    pub fn outbox(&self) -> anyhow::Result<Option<(Database, Table)>> {
        let Some(url) = Secret::given(&self.database_url, &self.database_url_file)? else {
            return Ok(None);
        };
        let mut database = url.database()?;
        if self.pooler {
            database = database.through_pooler();
        }
        Ok(Some((database, self.table.clone())))
    }

    pub fn needed_outbox(&self) -> anyhow::Result<(Database, Table)> {
        self.outbox()?.context("no database: set DATABASE_URL or --database-url")
    }

    /// The database alone.
    pub fn tables(&self) -> anyhow::Result<Deployment> {
        let (database, table) = self.needed_outbox()?;
        Ok(Deployment::new().outbox(database, table))
    }

    pub fn held_keys(&self) -> anyhow::Result<HeldKeys> {
        let (database, table) =
            self.outbox()?.context("held keys need DATABASE_URL or --database-url")?;
        Ok(HeldKeys::new(database).beside(table))
    }

    pub fn ladder(&self) -> Ladder {
        self.ladder.as_ref().map(Ladder::with_prefix).unwrap_or_default()
    }

    /// Does not wait for any server, because the doctor and the console report one that is down.
    pub fn deployment(&self, watched: &Watched) -> anyhow::Result<Deployment> {
        let broker = self.broker_builder()?;
        let outbox = self.outbox()?;
        ensure!(
            broker.is_some() || outbox.is_some() || self.management()?.is_some(),
            "nothing to look at: set AMQP_URL, DATABASE_URL or both"
        );
        let mut deployment = Deployment::new().ladder(self.ladder()).vhost(&self.vhost);
        if let Some(broker) = broker {
            let broker = broker.connect_in_background()?;
            deployment = deployment.broker(&broker);
            let _ = self.connected.set(broker);
        }
        if let Some((database, table)) = outbox {
            deployment = deployment.outbox(database, table);
        }
        if let Some(redis) = self.redis_on_use()? {
            deployment = deployment.redis(&redis);
        }
        if let Some(api) = self.management()? {
            deployment = deployment.management(Management::on_api(api));
        }
        for name in &watched.queues {
            deployment = deployment.queue(name);
        }
        for name in &watched.dead_letter_queues {
            deployment = deployment.dead_letter_queue(name);
        }
        Ok(deployment)
    }

    /// The queues alone, through the broker or else through the management API.
    pub async fn queues(&self) -> anyhow::Result<Deployment> {
        let deployment = Deployment::new().ladder(self.ladder()).vhost(&self.vhost);
        Ok(match self.management()? {
            Some(api) if self.broker_builder()?.is_none() => {
                deployment.management(Management::on_api(api))
            }
            _ => deployment.broker(self.broker().await?),
        })
    }

    pub fn has_management(&self) -> anyhow::Result<bool> {
        Ok(self.management()?.is_some())
    }

    /// The same for each start on the same servers, whatever their passwords.
    pub fn identity(&self) -> anyhow::Result<i64> {
        let urls =
            [(&self.amqp_url, &self.amqp_url_file), (&self.database_url, &self.database_url_file)];
        let mut parts = vec![self.table.to_string(), self.ladder().parked_queue()];
        for (url, file) in urls {
            let url = Secret::given(url, file)?.map(|url| url.value).unwrap_or_default();
            parts.push(url.rsplit('@').next().unwrap_or_default().to_owned());
        }
        Ok(stable_hash(&Vec::from_iter(parts.iter().map(String::as_bytes))))
    }

    pub async fn close(&self) {
        if let Some(broker) = self.connected.get() {
            broker.close().await;
        }
    }
}
