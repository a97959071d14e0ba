//! The settings of one outbox. Each is a flag, an environment variable and a key in the file.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use clap::{Args, ValueEnum};
use serde::Deserialize;
use surehop_core::Redis;
use surehop_core::internal::{
    any_case, maybe_quoted, optional_duration, optional_maybe_quoted, parse_duration,
};
use surehop_outbox_relay::internal::{Secret, is_typed, with_tls_files};
use surehop_outbox_relay::{Backoff, Broker, Capture, Database, DestinationLimit, Relay, Table};
use surehop_producer::Limiter;

use crate::schedules::{self, ScheduleEntry};

#[derive(Args, Deserialize, Clone, Default)]
#[serde(default, deny_unknown_fields)]
pub struct Outbox {
    #[arg(skip)]
    name: Option<String>,
    #[arg(skip)]
    database_url: Option<String>,
    #[arg(skip)]
    database_url_file: Option<String>,
    #[arg(skip)]
    table: Option<String>,
    #[arg(skip)]
    #[serde(deserialize_with = "optional_maybe_quoted")]
    pooler: Option<bool>,
    #[arg(skip)]
    #[serde(rename = "limit")]
    limits: Vec<Limit>,
    #[arg(skip)]
    #[serde(deserialize_with = "optional_any_case")]
    source: Option<Source>,
    #[arg(skip)]
    #[serde(rename = "capture")]
    captures: Vec<CapturedTable>,
    #[arg(skip)]
    #[serde(rename = "schedule")]
    schedules: Vec<ScheduleEntry>,

    /// RabbitMQ's URL, or several between commas
    #[arg(long, env = "AMQP_URL", hide_env_values = true, value_name = "URL")]
    amqp_url: Option<String>,
    /// A file that holds it, read again at each reconnect
    #[arg(long, env = "AMQP_URL_FILE", hide_env_values = true, value_name = "FILE")]
    amqp_url_file: Option<String>,
    /// PEM certificates to trust for amqps://
    #[arg(long, env = "SUREHOP_AMQP_CA", value_name = "FILE")]
    amqp_ca: Option<PathBuf>,
    /// A PEM client certificate for amqps://
    #[arg(long, env = "SUREHOP_AMQP_CERT", value_name = "FILE")]
    amqp_cert: Option<PathBuf>,
    /// That certificate's PKCS#8 key
    #[arg(long, env = "SUREHOP_AMQP_KEY", value_name = "FILE")]
    amqp_key: Option<PathBuf>,
    /// The URL of RabbitMQ's management API, with its login, to warn of harmful policies
    #[arg(long, env = "SUREHOP_MANAGEMENT_URL", hide_env_values = true, value_name = "URL")]
    management_url: Option<String>,
    /// A file that holds it, read again for each request
    #[arg(long, env = "SUREHOP_MANAGEMENT_URL_FILE", hide_env_values = true, value_name = "FILE")]
    management_url_file: Option<String>,
    /// Park a row after this many failures of its own [default: 20]
    #[arg(long, env = "SUREHOP_MAX_ATTEMPTS", value_name = "N")]
    #[serde(deserialize_with = "optional_maybe_quoted")]
    max_attempts: Option<u32>,
    /// The first wait between attempts, doubling to 15s [default: 1s]
    #[arg(long, env = "SUREHOP_FIRST_BACKOFF", value_name = "D", value_parser = parse_duration)]
    #[serde(deserialize_with = "optional_duration")]
    first_backoff: Option<Duration>,
    /// The most rows published and not yet deleted [default: 4000]
    #[arg(long, env = "SUREHOP_MAX_IN_FLIGHT", value_name = "N")]
    #[serde(deserialize_with = "optional_maybe_quoted")]
    max_in_flight: Option<usize>,
    /// Park a row with a larger body [default: 16777216]
    #[arg(long, env = "SUREHOP_MAX_BODY", value_name = "BYTES")]
    #[serde(deserialize_with = "optional_maybe_quoted")]
    max_body: Option<usize>,
    /// How long a standby waits for a silent relay [default: 6s]
    #[arg(long, env = "SUREHOP_LEASE", value_name = "D", value_parser = parse_duration)]
    #[serde(deserialize_with = "optional_duration")]
    lease: Option<Duration>,
    /// The time between polls when idle [default: 50ms]
    #[arg(long, env = "SUREHOP_IDLE_POLL", value_name = "D", value_parser = parse_duration)]
    #[serde(deserialize_with = "optional_duration")]
    idle_poll: Option<Duration>,
    /// How long a stop waits for confirms [default: 10s]
    #[arg(long, env = "SUREHOP_GRACE", value_name = "D", value_parser = parse_duration)]
    #[serde(deserialize_with = "optional_duration")]
    grace: Option<Duration>,
    /// Record sent ids for this long [default: not at all]
    #[arg(long, env = "SUREHOP_HISTORY", value_name = "D", value_parser = parse_duration)]
    #[serde(deserialize_with = "optional_duration")]
    history: Option<Duration>,
    /// Also wake on PostgreSQL's NOTIFY
    #[arg(long, env = "SUREHOP_NOTIFY", value_parser = clap::builder::BoolishValueParser::new())]
    #[serde(deserialize_with = "maybe_quoted")]
    notify: bool,
}

/// The flags that say which outbox is meant.
#[derive(Args)]
pub struct Location {
    /// The database's URL
    #[arg(long, env = "DATABASE_URL", hide_env_values = true, value_name = "URL")]
    database_url: Option<String>,
    /// A file that holds it, read again at each reconnect
    #[arg(long, env = "DATABASE_URL_FILE", hide_env_values = true, value_name = "FILE")]
    database_url_file: Option<String>,
    /// The outbox table, perhaps as SCHEMA.NAME [default: surehop_outbox]
    #[arg(long, env = "SUREHOP_TABLE", value_name = "NAME")]
    table: Option<String>,
    /// PostgreSQL is behind a pooler in transaction mode, such as PgBouncer
    #[arg(long, env = "SUREHOP_POOLER", value_parser = clap::builder::BoolishValueParser::new())]
    pooler: bool,
    /// How the relay learns of new rows [default: poll]
    #[arg(long, env = "SUREHOP_SOURCE", ignore_case = true)]
    source: Option<Source>,
}

#[derive(ValueEnum, Deserialize, Clone, Copy, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Source {
    /// By asking the table
    Poll,
    /// From PostgreSQL's logical replication, or the binlog of MySQL or MariaDB
    Log,
}

#[derive(Deserialize, Clone)]
#[serde(deny_unknown_fields)]
struct CapturedTable {
    table: String,
    exchange: String,
    routing_key: Option<String>,
    #[serde(default)]
    exclude: Vec<String>,
    #[serde(default, deserialize_with = "maybe_quoted")]
    backfill: bool,
}

#[derive(Deserialize, Clone)]
#[serde(deny_unknown_fields)]
struct Limit {
    exchange: String,
    routing_key: Option<String>,
    rate: String,
    /// The name under which Redis counts it.
    shared: Option<String>,
}

/// Reads an optional keyword from the file, in any letter case.
pub fn optional_any_case<'de, D: serde::Deserializer<'de>, T: serde::de::DeserializeOwned>(
    from: D,
) -> Result<Option<T>, D::Error> {
    any_case(from).map(Some)
}

/// A setting, and the name of a file that holds it.
type ValueOrFile = (Option<String>, Option<String>);

/// `first` if it has the setting in either way.
pub fn either_way(first: ValueOrFile, second: ValueOrFile) -> ValueOrFile {
    if first == (None, None) { second } else { first }
}

impl Outbox {
    /// Flags tune every outbox, but only fill in addresses that the file leaves out: the file may
    /// name several.
    pub fn with_flags(self, location: &Location, flags: &Self) -> Self {
        let flags = flags.clone();
        let (database_url, database_url_file) = either_way(
            (self.database_url, self.database_url_file),
            (location.database_url.clone(), location.database_url_file.clone()),
        );
        let (amqp_url, amqp_url_file) =
            either_way((self.amqp_url, self.amqp_url_file), (flags.amqp_url, flags.amqp_url_file));
        let (management_url, management_url_file) = either_way(
            (self.management_url, self.management_url_file),
            (flags.management_url, flags.management_url_file),
        );
        Self {
            name: self.name.filter(|name| !name.trim().is_empty()),
            limits: self.limits,
            captures: self.captures,
            schedules: self.schedules,
            source: location.source.or(self.source),
            database_url,
            database_url_file,
            table: self.table.or(location.table.clone()),
            pooler: self.pooler.or(Some(location.pooler)),
            amqp_url,
            amqp_url_file,
            amqp_ca: self.amqp_ca.or(flags.amqp_ca),
            amqp_cert: self.amqp_cert.or(flags.amqp_cert),
            amqp_key: self.amqp_key.or(flags.amqp_key),
            management_url,
            management_url_file,
            max_attempts: flags.max_attempts.or(self.max_attempts),
            first_backoff: flags.first_backoff.or(self.first_backoff),
            max_in_flight: flags.max_in_flight.or(self.max_in_flight),
            max_body: flags.max_body.or(self.max_body),
            lease: flags.lease.or(self.lease),
            idle_poll: flags.idle_poll.or(self.idle_poll),
            grace: flags.grace.or(self.grace),
            history: flags.history.or(self.history),
            notify: flags.notify || self.notify,
        }
    }

    /// The first flag whose address none of `outboxes` has taken, as the file gives each another.
    pub fn overruled(location: &Location, flags: &Self, outboxes: &[Self]) -> Option<&'static str> {
        let typed = Self::default().with_flags(location, flags).addresses();
        typed.into_iter().enumerate().find_map(|(place, (flag, value))| {
            let value = value.filter(|value| is_typed(value))?;
            let has_it = |outbox: &Self| outbox.addresses()[place].1.as_ref() == Some(&value);
            (!outboxes.iter().any(has_it)).then_some(flag)
        })
    }

    fn addresses(&self) -> [(&'static str, Option<OsString>); 10] {
        let text = |value: &Option<String>| {
            value.clone().filter(|text| !text.is_empty()).map(OsString::from)
        };
        let path = |value: &Option<PathBuf>| value.clone().map(OsString::from);
        [
            ("--database-url", text(&self.database_url)),
            ("--database-url-file", text(&self.database_url_file)),
            ("--table", text(&self.table)),
            ("--amqp-url", text(&self.amqp_url)),
            ("--amqp-url-file", text(&self.amqp_url_file)),
            ("--management-url", text(&self.management_url)),
            ("--management-url-file", text(&self.management_url_file)),
            ("--amqp-ca", path(&self.amqp_ca)),
            ("--amqp-cert", path(&self.amqp_cert)),
            ("--amqp-key", path(&self.amqp_key)),
        ]
    }

    pub fn name(&self) -> String {
        self.name.clone().or(self.table.clone()).unwrap_or_else(|| Table::default().to_string())
    }

    pub fn keeps_history(&self) -> bool {
        self.history.is_some()
    }

    pub fn grace(&self) -> Option<Duration> {
        self.grace
    }

    pub fn table(&self) -> anyhow::Result<Table> {
        Ok(self.table.as_deref().map(str::parse).transpose()?.unwrap_or_default())
    }

    pub fn database(&self) -> anyhow::Result<Database> {
        let url = Secret::given(&self.database_url, &self.database_url_file)?;
        let database =
            url.context("no database: set DATABASE_URL or --database-url")?.database()?;
        Ok(if self.pooler == Some(true) { database.through_pooler() } else { database })
    }

    /// The captured tables, if the source is the log.
    pub fn log(&self) -> anyhow::Result<Option<Vec<Capture>>> {
        if self.source == Some(Source::Log) {
            return Ok(Some(
                self.captures.iter().cloned().map(CapturedTable::into_capture).collect(),
            ));
        }
        if !self.captures.is_empty() {
            bail!("{} captures tables, which needs source = \"log\"", self.name());
        }
        Ok(None)
    }

    pub fn broker(&self) -> anyhow::Result<Broker> {
        let url = Secret::given(&self.amqp_url, &self.amqp_url_file)?;
        let url = url.context("no broker: set AMQP_URL or --amqp-url")?;
        let broker = url.broker().name(format!("outbox-relay {}", self.name()));
        let mut broker = with_tls_files(broker, &self.amqp_ca, &self.amqp_cert, &self.amqp_key)?;
        if let Some(url) = Secret::given(&self.management_url, &self.management_url_file)? {
            broker = broker.management_api(url.management()?);
        }
        Ok(broker.connect_on_use()?)
    }

    pub fn relay(
        &self,
        database: &Database,
        broker: &Broker,
        redis: Option<&Redis>,
    ) -> anyhow::Result<Relay> {
        fn set<T>(relay: Relay, value: Option<T>, setter: fn(Relay, T) -> Relay) -> Relay {
            match value {
                Some(value) => setter(relay, value),
                None => relay,
            }
        }
        let backoff = self
            .first_backoff
            .map(|first| Backoff::exponential(first).cap(first.max(Duration::from_secs(15))));
        let mut relay = Relay::new(database, broker).table(self.table()?).name(self.name());
        relay = set(relay, self.max_attempts, Relay::max_attempts);
        relay = set(relay, backoff, Relay::backoff);
        relay = set(relay, self.max_in_flight, Relay::max_in_flight);
        relay = set(relay, self.max_body, Relay::max_body);
        relay = set(relay, self.lease, Relay::lease);
        relay = set(relay, self.idle_poll, Relay::idle_poll);
        relay = set(relay, self.grace, Relay::grace);
        relay = set(relay, self.history, Relay::history);
        for limit in &self.limits {
            relay = relay.limit(limit.build(redis)?);
        }
        if let Some(captures) = self.log()? {
            relay = captures.into_iter().fold(relay.follow_log(), Relay::capture);
        }
        relay = schedules::add_all(relay, &self.schedules)?;
        let relay = if self.notify { relay.notify() } else { relay };
        relay.check().map_err(|error| anyhow!("{}: {error}", self.name()))?;
        Ok(relay)
    }
}

impl CapturedTable {
    fn into_capture(self) -> Capture {
        let mut capture = Capture::new(self.table, self.exchange);
        if let Some(template) = self.routing_key {
            capture = capture.routing_key(template);
        }
        for column in self.exclude {
            capture = capture.exclude(column);
        }
        if self.backfill { capture.backfill() } else { capture }
    }
}

impl Limit {
    fn build(&self, redis: Option<&Redis>) -> anyhow::Result<DestinationLimit> {
        let rate = self.rate.parse()?;
        let limiter = match &self.shared {
            Some(name) => {
                Limiter::shared(redis.context("a shared limit needs REDIS_URL")?, name, rate)
            }
            None => Limiter::window(rate),
        };
        Ok(match &self.routing_key {
            Some(key) => DestinationLimit::route(&self.exchange, key, limiter),
            None => DestinationLimit::exchange(&self.exchange, limiter),
        })
    }
}
