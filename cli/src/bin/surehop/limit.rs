//! The flags for a rate limit, which `publish` and `consume` share.

use anyhow::Context;
use clap::Args;
use surehop_consumer::{Limiter, Rate, Redis};

use crate::servers::Servers;

#[derive(Args)]
pub struct Limit {
    /// At most N messages in any span of D, such as 100/1s
    #[arg(long, value_name = "N/D")]
    pub limit: Option<Rate>,
    /// With REDIS_URL, share the limit or the stagger with all who give this name
    #[arg(long, value_name = "NAME")]
    limit_key: Option<String>,
}

/// Where other processes count towards the same limit.
pub struct Sharing<'a> {
    pub redis: Redis,
    pub name: &'a str,
}

impl Limit {
    pub async fn sharing(&self, servers: &Servers) -> anyhow::Result<Option<Sharing<'_>>> {
        let Some(name) = &self.limit_key else { return Ok(None) };
        let redis = servers.redis().await?.context("--limit-key needs REDIS_URL or --redis-url")?;
        Ok(Some(Sharing { redis, name }))
    }

    pub fn limiter(&self, sharing: Option<&Sharing>) -> Option<Limiter> {
        self.limit.map(|rate| match sharing {
            Some(Sharing { redis, name }) => Limiter::shared(redis, *name, rate),
            None => Limiter::window(rate),
        })
    }
}
