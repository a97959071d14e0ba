use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use clap::{ArgGroup, Args, ValueEnum};
use surehop_consumer::{InvalidMessage, Message, OverLimit, Producer, PublishError, Stagger};
use surehop_core::internal::{parse_duration, stable_hash, with_ordering_key};

use crate::limit::{Limit, Sharing};
use crate::lines;
use crate::parsers::{not_blank, parse_header};
use crate::sending::send_lines;
use crate::servers::Servers;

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
    /// The message id; with --lines, the start of an id that follows from each line's text [default: a UUIDv7]
    #[arg(long, value_parser = not_blank)]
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
    #[arg(long, value_name = "KEY", value_parser = not_blank)]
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

/// Gives a line the same id in each run, wherever in the file it stands by then.
struct LineIds {
    start: String,
    /// How often each text has come, by its hash.
    seen: HashMap<i64, u32>,
}

impl LineIds {
    const MOST: usize = 10_000_000;

    fn new(start: String) -> Self {
        Self { start, seen: HashMap::new() }
    }

    fn next_for(&mut self, text: &str) -> Result<String, InvalidMessage> {
        if self.seen.len() >= Self::MOST {
            let problem =
                format!("--id takes up to {} different lines; split the file", Self::MOST);
            return Err(InvalidMessage::new("line", problem));
        }
        let hash = stable_hash(&[text.as_bytes()]);
        let times = self.seen.entry(hash).and_modify(|times| *times += 1).or_insert(1);
        Ok(format!("{}-{hash:016x}-{times}", self.start))
    }
}

impl Publish {
    pub async fn run(self, servers: &Servers) -> anyhow::Result<()> {
        let names = HashSet::<_>::from_iter(self.header.iter().map(|(name, _)| name));
        ensure!(
            names.len() == self.header.len(),
            "a --header is given twice, and a message has only one of each name"
        );
        let sharing = self.limit.sharing(servers).await?;
        let is_paced = self.limit.limit.is_some() || self.stagger.is_some();
        ensure!(is_paced || sharing.is_none(), "--limit-key needs --limit or --stagger");
        let broker = servers.broker().await?;
        let builder = Producer::builder(broker).ladder(servers.ladder()).timeout(self.timeout);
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
            Some(Sharing { redis, name }) => stagger.shared(redis, *name),
            None => stagger,
        });
        let sender = Sender { producer, stagger };
        match &self.lines {
            Some(path) => {
                let mut ids = self.id.clone().map(LineIds::new);
                let read = |text: String| {
                    let id = ids.as_mut().map(|ids| ids.next_for(&text)).transpose()?;
                    Ok(self.message(text, id))
                };
                let lines = lines::read(path, self.max_body).await?;
                send_lines(lines, read, async |batch| sender.send(batch).await).await?;
            }
            None => {
                let message = self.message(self.body.clone().unwrap_or_default(), self.id.clone());
                for verdict in sender.send(vec![message]).await {
                    verdict?;
                }
            }
        }
        Ok(())
    }

    fn message(&self, body: String, id: Option<String>) -> Message {
        let mut message = Message::bytes(body).to(&self.exchange, &self.key);
        message.id = id.unwrap_or(message.id);
        message.headers = self.header.iter().cloned().collect();
        message.ordering_key = self.ordering_key.clone();
        message.properties.content_type = self.content_type.clone();
        message.due = self.delay.map(Into::into);
        with_ordering_key(message)
    }
}
