//! Copies of the messages that a pass has taken, in case the queue drops them when they are given back.
//!
//! Up to RabbitMQ 4.2, giving a message back counts as a delivery. Past a policy's delivery limit,
//! which AMQP does not show, a queue with no dead-letter route drops the message. So a pass keeps a
//! copy of each message that it takes, and first gives back the most delivered one, as a canary. If
//! the canary does not return, the pass publishes the copies in place of the messages.
//!
//! Rotating the queue would need no guess: publish a confirmed copy of each message to its end, and
//! ack the original. But then every look is a write, and a worse one than the rare rescue here:
//! - A look that is cut off leaves the queue out of order, and a batch of it twice.
//! - Messages that arrive meanwhile get ahead of older ones of their key.
//! - To keep the order, a look at the first ten must rewrite them all.
//! - A copy starts its TTL anew, and cannot have its sender's `user_id`.
//! - It needs the right to publish, and an alarm blocks it, just when an operator needs to look.

use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};

use surehop_core::Broker;
use surehop_core::internal::{Limits, stable_hash};
use surehop_producer::{Message, Producer};
use tempfile::SpooledTempFile;

use super::{AdminError, Queued};
use crate::slim;

/// Copies beyond this size go to an anonymous temporary file.
const IN_MEMORY_BYTES: usize = 16 << 20;
const COPIES_AT_ONCE: usize = 500;

pub(super) struct Backup {
    /// An export line for each of `entries`.
    lines: BufWriter<SpooledTempFile>,
    entries: Vec<Entry>,
}

/// A message of which the backup has a copy.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub tag: u64,
    /// How often it had come back before.
    pub returns: u32,
    /// A hash of the whole message.
    pub hash: i64,
}

/// The result of publishing copies.
#[derive(Default)]
pub(super) struct Rescue {
    /// The delivery tags of the messages whose copies the broker confirmed.
    pub confirmed: Vec<u64>,
    /// The first failure.
    pub failure: Option<String>,
}

impl Backup {
    pub fn new() -> Self {
        Self { lines: BufWriter::new(SpooledTempFile::new(IN_MEMORY_BYTES)), entries: Vec::new() }
    }

    pub fn keep(&mut self, tag: u64, queued: &Queued) -> io::Result<Entry> {
        let line = queued.to_json().or_else(|_| nearest_sendable(queued).to_json());
        let line = line.map_err(io::Error::other)?;
        let entry = Entry { tag, returns: queued.returns, hash: stable_hash(&[line.as_bytes()]) };
        writeln!(self.lines, "{line}")?;
        self.entries.push(entry);
        Ok(entry)
    }

    /// The message that a delivery limit would drop first: the earliest of the most delivered.
    pub fn canary(&self) -> Option<Entry> {
        self.entries.iter().rev().max_by_key(|entry| entry.returns).copied()
    }

    /// Publishes the copies that `wanted` picks, to the end of `queue`.
    pub async fn rescue(
        &mut self,
        broker: &Broker,
        queue: &str,
        wanted: impl Fn(&Entry) -> bool,
    ) -> Result<Rescue, AdminError> {
        self.lines.rewind()?;
        let producer = Producer::builder(broker).forwarding().build();
        let all_lines = BufReader::new(self.lines.get_mut()).lines();
        let mut lines = self.entries.iter().zip(all_lines).filter(|(entry, _)| wanted(entry));
        let mut rescue = Rescue::default();
        loop {
            let (mut tags, mut copies) = (Vec::new(), Vec::new());
            for (entry, line) in lines.by_ref().take(COPIES_AT_ONCE) {
                tags.push(entry.tag);
                copies.push(Queued::from_json(&line?)?.copy_to(queue));
            }
            if copies.is_empty() {
                return Ok(rescue);
            }
            for (tag, verdict) in tags.into_iter().zip(producer.publish_batch(copies).await) {
                match verdict {
                    Ok(()) => rescue.confirmed.push(tag),
                    Err(error) => {
                        rescue.failure.get_or_insert(error.to_string());
                    }
                }
            }
        }
    }

    /// The last resort: an export of every copy.
    pub fn save(&mut self) -> io::Result<std::path::PathBuf> {
        self.lines.rewind()?;
        let mut file = tempfile::Builder::new().prefix("rescued-").suffix(".jsonl").tempfile()?;
        io::copy(self.lines.get_mut(), &mut file)?;
        file.as_file().sync_all()?;
        let (_file, path) = file.keep()?;
        Ok(path)
    }
}

/// A stand-in for a message of which no exact copy can be published. It keeps the whole body.
fn nearest_sendable(queued: &Queued) -> Queued {
    let mut copy = Message::clone(&queued.verbatim);
    slim::make_sendable(&mut copy);
    while Limits::FORWARDING.check(&copy).is_err() {
        if !slim::slim(&mut copy) {
            return Queued::new(Message::bytes(copy.body).id(queued.fingerprint()));
        }
    }
    Queued::new(copy)
}
