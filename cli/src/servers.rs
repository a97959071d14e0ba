use anyhow::Context;
use clap::Args;
use surehop_consumer::{Broker, Ladder, Limiter, Rate, Redis};
use tracing::warn;

#[derive(Args)]
#[command(next_help_heading = "Servers")]
pub struct Servers {
    /// RabbitMQ's URL, or several between commas
    #[arg(long, global = true, env = "AMQP_URL", hide_env_values = true, value_name = "URL")]
    amqp_url: Option<String>,
    /// Redis's URL, for --dedupe and --limit-key
    #[arg(long, global = true, env = "REDIS_URL", hide_env_values = true, value_name = "URL")]
    redis_url: Option<String>,
    /// The name prefix of the wait queues for delays and retries [default: surehop.delay]
    #[arg(long, global = true, env = "SUREHOP_LADDER", value_name = "PREFIX")]
    ladder: Option<String>,
}

#[derive(Args)]
pub struct Limit {
    /// At most N messages in any span of D, such as 100/1s
    #[arg(long, value_name = "N/D")]
    limit: Option<Rate>,
    /// With REDIS_URL, share the limit or the stagger with all who give this name
    #[arg(long, value_name = "NAME")]
    limit_key: Option<String>,
}

impl Servers {
    pub async fn broker(&self) -> anyhow::Result<Broker> {
        let url = self.amqp_url.as_ref().context("no broker: set AMQP_URL or --amqp-url")?;
        Ok(Broker::connect(url).await?)
    }

    pub async fn redis(&self) -> anyhow::Result<Option<Redis>> {
        match self.redis_url.as_deref() {
            None | Some("") => Ok(None),
            Some(url) => Ok(Some(Redis::connect(url).await?)),
        }
    }

    pub fn ladder(&self) -> Ladder {
        self.ladder.as_ref().map(Ladder::with_prefix).unwrap_or_default()
    }
}

impl Limit {
    /// The Redis and the name under which other processes count too.
    pub async fn sharing(&self, servers: &Servers) -> anyhow::Result<Option<(Redis, &str)>> {
        let Some(name) = &self.limit_key else { return Ok(None) };
        let redis = servers.redis().await?;
        if redis.is_none() {
            warn!("without REDIS_URL, {name:?} counts in this process only");
        }
        Ok(redis.map(|redis| (redis, name.as_str())))
    }

    pub fn limiter(&self, sharing: Option<&(Redis, &str)>) -> Option<Limiter> {
        self.limit.map(|rate| match sharing {
            Some((redis, name)) => Limiter::shared(redis, *name, rate),
            None => Limiter::window(rate),
        })
    }
}
