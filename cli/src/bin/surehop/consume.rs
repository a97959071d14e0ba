use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use clap::Args;
use surehop_consumer::{
    Breaker, Consumer, HeldFilter, Queue, Retry, Topology, shutdown_signal, with_state,
};
use surehop_core::internal::parse_duration;
use surehop_outbox_relay::internal::exit_after_signal;

use crate::command::Command;
use crate::limit::Limit;
use crate::push::{Push, Worker};
use crate::servers::Servers;
use crate::tenants::PerTenant;

/// What a stop may take beyond its grace period.
const TIME_TO_CLOSE: Duration = Duration::from_secs(3);

/// Run a command for each message, or POST each to a worker, until SIGTERM or Ctrl-C.
#[derive(Args)]
#[command(override_usage = "\
surehop consume [OPTIONS] <QUEUE> -- <COMMAND>...
       surehop consume [OPTIONS] <QUEUE> --url <URL>")]
#[command(after_help = "\
The command gets the body on standard input, and SUREHOP_MESSAGE_ID, SUREHOP_DIGEST,
SUREHOP_ROUTING_KEY, SUREHOP_RETRY_COUNT and SUREHOP_HEADERS in its environment. Exit 0 acks the
message, 65 moves it to QUEUE.dlq at once, and anything else retries it. Its standard error is the
recorded reason.

A worker gets the body in a POST, with Surehop-Message-Id, Surehop-Routing-Key, Surehop-Retry-Count,
Surehop-Headers and more. 2xx acks, and 422 dead-letters at once. 429 and 503 postpone the message,
and use no retry. Anything else retries it. While the worker is down, messages wait without limit.

Examples:
  surehop consume orders.timeout --max-retries 5 --dedupe -- python3 close_order.py
  surehop consume orders.timeout --concurrency 16 --url http://127.0.0.1:8000/close")]
pub struct Consume {
    /// The queue, which is declared if it is missing
    queue: String,
    /// Dead-letter a message after this many retries
    #[arg(long, value_name = "N", default_value_t = 3)]
    max_retries: u32,
    /// Wait this long before each retry [default: 1s, doubling]
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    backoff: Option<Duration>,
    /// Dead-letter a message that a worker has postponed for so long in all
    #[arg(long, value_name = "D", default_value = "24h", value_parser = parse_duration)]
    max_postponement: Duration,
    /// The most commands or requests that run at once
    #[arg(long, value_name = "N", default_value_t = 1)]
    concurrency: usize,
    /// How many messages the broker sends ahead [default: 16 times the concurrency]
    #[arg(long, value_name = "N")]
    prefetch: Option<u16>,
    /// Skip a duplicate of a message that was handled in the last 24 hours; needs REDIS_URL
    #[arg(long)]
    dedupe: bool,
    /// One message at a time for each ordering key; needs --hold-key or --skip-dead-letters
    #[arg(long)]
    ordered: bool,
    /// As --ordered, and a key waits in the database behind a dead letter; needs DATABASE_URL
    #[arg(long)]
    hold_key: bool,
    /// As --ordered, and a key goes on after its dead letter
    #[arg(long, conflicts_with = "hold_key")]
    skip_dead_letters: bool,
    /// As --ordered, with the keys shared among all instances in so many partitions
    #[arg(long, value_name = "N")]
    partitions: Option<u16>,
    #[command(flatten)]
    limit: Limit,
    /// After this many messages have failed in a row, try one message every 10s until one succeeds
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    breaker: Option<u32>,
    /// End a command or a request that takes longer, and retry
    #[arg(long, value_name = "D", default_value = "10m", value_parser = parse_duration)]
    timeout: Duration,
    /// The broker's consumer_timeout, which --timeout must stay below
    #[arg(long, value_name = "D", default_value = "30m", value_parser = parse_duration)]
    ack_timeout: Duration,
    /// How long a stop waits for running commands or requests
    #[arg(long, value_name = "D", default_value = "20s", value_parser = parse_duration)]
    grace: Duration,
    /// Declare the exchanges, queues and bindings in this TOML file first
    #[arg(long, value_name = "FILE")]
    topology: Option<PathBuf>,
    /// The command and its arguments, run with no shell between
    #[arg(last = true, required_unless_present = "url", value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    push: Push,
    #[command(flatten)]
    per_tenant: PerTenant,
}

impl Consume {
    pub async fn run(self, servers: &Servers) -> anyhow::Result<()> {
        let worker = self.push.worker(self.timeout)?;
        let topology = match &self.topology {
            Some(path) => crate::topology::read(path)?,
            None => Topology::new(),
        };
        let broker = servers.broker().await?;
        broker.declare(&topology).await?;
        let retry =
            self.backoff.map(Retry::fixed).unwrap_or_default().max_retries(self.max_retries);
        let mut queue =
            broker.declarer().declared_queue(&self.queue).unwrap_or_else(|| Queue::new(self.queue));
        if let Some(count) = self.partitions {
            if let Some(described) = queue.partition_count().filter(|&described| described != count)
            {
                bail!(
                    "--partitions says {count}, and the topology says {described}; leave one out"
                );
            }
            queue = queue.partitions(count);
        }
        let mut consumer = Consumer::new(broker, queue)
            .ladder(servers.ladder())
            .retry(retry)
            .max_postponement(self.max_postponement)
            .concurrency(self.concurrency)
            .handler_timeout(self.timeout)
            .ack_timeout(self.ack_timeout)
            .grace(self.grace);
        if let Some(prefetch) = self.prefetch {
            ensure!(
                usize::from(prefetch) >= self.concurrency,
                "--prefetch {prefetch} would let no more than that run at once; raise it, or lower --concurrency"
            );
            consumer = consumer.prefetch(prefetch);
        }
        if self.dedupe {
            let redis =
                servers.redis().await?.context("--dedupe needs REDIS_URL or --redis-url")?;
            consumer = consumer.dedupe(redis);
        }
        if self.ordered {
            consumer = consumer.ordered();
        }
        if self.skip_dead_letters {
            consumer = consumer.skip_dead_letters();
        }
        if self.hold_key {
            let held = servers.held_keys()?;
            // A wrong URL or a missing table is told now, and not at the first message.
            held.list(&HeldFilter::new(), 1).await?;
            consumer = consumer.hold_key(held);
        }
        let sharing = self.limit.sharing(servers).await?;
        if let Some(tenants) = self.per_tenant.tenants(self.limit.limit, sharing.as_ref())? {
            consumer = consumer.tenants(tenants);
        } else if let Some(limiter) = self.limit.limiter(sharing.as_ref()) {
            consumer = consumer.limit(limiter);
        } else {
            ensure!(sharing.is_none(), "--limit-key needs --limit or --limit-by");
        }
        if let Some(failures) = self.breaker {
            consumer = consumer.breaker(Breaker::after(failures));
        }
        exit_after_signal(self.grace.saturating_add(TIME_TO_CLOSE))?;
        if let Some(worker) = worker {
            let below_ack_timeout = self.ack_timeout.mul_f64(0.9).max(self.timeout);
            let consumer = consumer.handler_timeout(worker.longest_run().min(below_ack_timeout));
            let handler = with_state(Arc::new(worker), Worker::run);
            return Ok(consumer.run(handler, shutdown_signal()?).await?);
        }
        let command = Arc::new(Command::new(self.command, consumer.control()));
        consumer.run(with_state(command.clone(), Command::run), shutdown_signal()?).await?;
        command.check_started()
    }
}
