use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::Duration;

use anyhow::bail;
use clap::{ArgGroup, Args, ValueEnum};
use futures_util::StreamExt;
use humantime::parse_duration;
use surehop_consumer::{Message, OverLimit, Producer, PublishError, Stagger};

use crate::lines;
use crate::servers::{Limit, Servers};

const LINES_PER_BATCH: usize = 10_000;
const FAILURES_SHOWN: usize = 20;

/// Send messages. Exit 0 means that the broker confirmed and routed every one.
#[derive(Args)]
#[command(
    group = ArgGroup::new("content").required(true),
    after_help = "Examples:
  surehop publish --exchange orders --key order.timeout --delay 30m --body '{\"id\": 7}'
  surehop publish --exchange '' --key mail --limit 100/1s --limit-key mailer --lines mails.txt"
)]
pub struct Publish {
    /// The exchange; with '', the key is a queue's name
    #[arg(long, value_name = "E")]
    exchange: String,
    /// The routing key
    #[arg(long, value_name = "K", allow_hyphen_values = true)]
    key: String,
    /// Send one message with this body
    #[arg(long, value_name = "TEXT", group = "content", allow_hyphen_values = true)]
    body: Option<String>,
    /// Send one message for each line that is not blank; - is standard input
    #[arg(long, value_name = "FILE", group = "content")]
    lines: Option<PathBuf>,
    /// The message id; with --lines, line N gets ID-N [default: a UUIDv7]
    #[arg(long)]
    id: Option<String>,
    /// Deliver no sooner than this from now, such as 250ms, 5s, 30m or 7d
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    delay: Option<Duration>,
    /// Have the broker deliver one message every D; the command need not wait for that
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    stagger: Option<Duration>,
    #[command(flatten)]
    limit: Limit,
    /// What a message over the limit does
    #[arg(
        long,
        value_name = "ANSWER",
        default_value = "wait",
        ignore_case = true,
        requires = "limit"
    )]
    over_limit: Answer,
    /// A text header; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_header)]
    header: Vec<(String, String)>,
    /// The key by which an ordered consumer keeps order
    #[arg(long, value_name = "KEY")]
    ordering_key: Option<String>,
    /// The MIME type of the body
    #[arg(long, value_name = "TYPE")]
    content_type: Option<String>,
    /// How long to wait for the broker's verdict on a message
    #[arg(long, value_name = "D", default_value = "30s", value_parser = parse_duration)]
    timeout: Duration,
    /// Refuse a larger body
    #[arg(long, value_name = "BYTES", default_value_t = 16 << 20)]
    max_body: usize,
}

#[derive(Clone, Copy, ValueEnum)]
enum Answer {
    /// Wait for its turn
    Wait,
    /// Fail, with the time to come back
    Refuse,
    /// Go to the broker at once, delayed until the next free slot
    Defer,
}

fn parse_header(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(name, value)| (name.into(), value.into()))
        .ok_or("write it as NAME=VALUE")
}

struct Sender {
    producer: Producer,
    stagger: Option<Stagger>,
}

impl Sender {
    async fn send(&self, messages: Vec<Message>) -> Vec<Result<(), PublishError>> {
        match &self.stagger {
            Some(stagger) => self.producer.publish_staggered(messages, stagger).await,
            None => self.producer.publish_batch(messages).await,
        }
    }
}

impl Publish {
    pub async fn run(self, servers: &Servers) -> anyhow::Result<()> {
        let sharing = self.limit.sharing(servers).await?;
        let broker = servers.broker().await?;
        let builder = Producer::builder(&broker).ladder(servers.ladder()).timeout(self.timeout);
        let mut producer = builder.max_body(self.max_body).build();
        if let Some(limiter) = self.limit.limiter(sharing.as_ref()) {
            let over_limit = match self.over_limit {
                Answer::Wait => OverLimit::Wait,
                Answer::Refuse => OverLimit::Refuse,
                Answer::Defer => OverLimit::Defer,
            };
            producer = producer.limited(limiter, over_limit);
        }
        let stagger = self.stagger.map(Stagger::every).map(|stagger| match &sharing {
            Some((redis, name)) => stagger.shared(redis, *name),
            None => stagger,
        });
        let sender = Sender { producer, stagger };
        let result = match &self.lines {
            Some(path) => self.send_lines(&sender, path).await,
            None => {
                let message = self.message(self.body.clone().unwrap_or_default(), self.id.clone());
                sender.send(vec![message]).await.into_iter().try_for_each(|verdict| Ok(verdict?))
            }
        };
        broker.close().await;
        result
    }

    fn message(&self, body: String, id: Option<String>) -> Message {
        let mut message = Message::bytes(body).to(&self.exchange, &self.key);
        message.id = id.unwrap_or(message.id);
        message.headers = self.header.iter().cloned().collect();
        message.ordering_key = self.ordering_key.clone();
        message.properties.content_type = self.content_type.clone();
        message.due = self.delay.map(Into::into);
        message
    }

    /// Stops after the first batch with a failure, and says exactly what was sent.
    async fn send_lines(&self, sender: &Sender, path: &Path) -> anyhow::Result<()> {
        let mut batches =
            pin!(lines::read(path, self.max_body).await?.ready_chunks(LINES_PER_BATCH));
        let mut sent = 0;
        while let Some(batch) = batches.next().await {
            let (mut numbers, mut messages, mut unreadable) = (Vec::new(), Vec::new(), None);
            for (number, line) in batch {
                match line {
                    Ok(text) => {
                        numbers.push(number);
                        messages.push(
                            self.message(text, self.id.as_ref().map(|id| format!("{id}-{number}"))),
                        );
                    }
                    Err(problem) => {
                        unreadable = Some((number, problem));
                        break;
                    }
                }
            }
            let mut failures = Failures::default();
            for (&number, verdict) in numbers.iter().zip(sender.send(messages).await) {
                sent += u64::from(verdict.is_ok());
                failures.note(number, verdict.err().map(|error| error.to_string()));
            }
            let last = unreadable.as_ref().map(|(number, _)| *number).or(numbers.last().copied());
            unreadable
                .into_iter()
                .for_each(|(number, problem)| failures.note(number, Some(problem)));
            if let Some(last) = last.filter(|_| !failures.runs.is_empty()) {
                bail!(
                    "{failures}{sent} sent: the other lines up to line {last}. Nothing after it was sent."
                );
            }
        }
        Ok(())
    }
}

/// Failed lines, with neighbours that failed alike taken together.
#[derive(Default)]
struct Failures {
    runs: Vec<(u64, u64, String)>,
    run_is_open: bool,
}

impl Failures {
    fn note(&mut self, line: u64, failure: Option<String>) {
        let was_open = std::mem::replace(&mut self.run_is_open, failure.is_some());
        match (failure, self.runs.last_mut()) {
            (Some(failure), Some((_, last, same))) if was_open && *same == failure => *last = line,
            (Some(failure), _) => self.runs.push((line, line, failure)),
            (None, _) => {}
        }
    }
}

impl std::fmt::Display for Failures {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        for (index, (first, last, failure)) in self.runs.iter().enumerate() {
            let lines = if first == last {
                format!("line {first}")
            } else {
                format!("lines {first}-{last}")
            };
            let failure = if index < FAILURES_SHOWN { failure } else { "failed" };
            writeln!(f, "{lines}: {failure}")?;
        }
        Ok(())
    }
}
