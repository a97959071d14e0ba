//! The worker's own settings, and the file that may hold them and its outboxes.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{anyhow, bail};
use clap::{Args, ValueEnum};
use serde::Deserialize;
use surehop_core::internal::parse_toml;
use surehop_outbox_relay::internal::read_settings_file;

use crate::options::{Location, Outbox, either_way, optional_any_case};

/// The flags that all commands share.
#[derive(Args)]
pub struct Sources {
    /// A TOML file, which may name several outboxes
    #[arg(long, env = "SUREHOP_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    location: Location,
}

#[derive(Args, Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Serve /healthz, /readyz and /metrics here, such as 127.0.0.1:9464
    #[arg(long, env = "SUREHOP_LISTEN", value_name = "ADDR")]
    pub listen: Option<SocketAddr>,
    /// How to write logs [default: human]
    #[arg(long, env = "SUREHOP_LOG_FORMAT", ignore_case = true, value_name = "FORMAT")]
    #[serde(deserialize_with = "optional_any_case")]
    pub log_format: Option<LogFormat>,
    /// Redis's URL, for limits that are shared
    #[arg(long, env = "REDIS_URL", hide_env_values = true, value_name = "URL")]
    pub redis_url: Option<String>,
    /// A file that holds it, read again at each reconnect
    #[arg(long, env = "REDIS_URL_FILE", hide_env_values = true, value_name = "FILE")]
    pub redis_url_file: Option<String>,
    #[arg(skip)]
    #[serde(rename = "outbox")]
    pub outboxes: Vec<Outbox>,
}

#[derive(ValueEnum, Deserialize, Clone, Copy, Default)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Human,
    Json,
}

impl Config {
    /// Fills what the flags leave out from the file.
    pub fn complete(self, sources: &Sources, flags: &Outbox) -> anyhow::Result<Self> {
        let mut file = match &sources.config {
            Some(path) => parse_toml(&read_settings_file(path)?)
                .map_err(|error| anyhow!("{}: {error}", path.display()))?,
            None => Self::default(),
        };
        if file.outboxes.is_empty() {
            file.outboxes.push(Outbox::default());
        }
        let outboxes: Vec<_> = file
            .outboxes
            .into_iter()
            .map(|outbox| outbox.with_flags(&sources.location, flags))
            .collect();
        if let Some(flag) = Outbox::overruled(&sources.location, flags, &outboxes) {
            bail!(
                "{flag} would be ignored, as the file gives each outbox another; leave out one of the two"
            );
        }
        let mut names = HashSet::new();
        for name in outboxes.iter().map(Outbox::name) {
            if !names.insert(name.clone()) {
                bail!("two outboxes are called {name:?}; give each a `name` of its own");
            }
        }
        let (redis_url, redis_url_file) = either_way(
            (self.redis_url, self.redis_url_file),
            (file.redis_url, file.redis_url_file),
        );
        Ok(Self {
            listen: self.listen.or(file.listen),
            log_format: self.log_format.or(file.log_format),
            redis_url,
            redis_url_file,
            outboxes,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An unknown key is an error, so this fails if a key is renamed or removed.
    #[test]
    fn the_file_of_an_earlier_release_opens() {
        let path =
            concat!(env!("CARGO_MANIFEST_DIR"), "/../development/compat/stored/1/relay.toml");
        let config: Config = parse_toml(&std::fs::read_to_string(path).unwrap()).unwrap();
        let [orders, billing] = &config.outboxes[..] else { panic!("not two outboxes") };
        assert_eq!([orders.name(), billing.name()], ["orders", "surehop_outbox"]);
        assert_eq!(orders.log().unwrap().map(|captures| captures.len()), Some(1));
    }
}
