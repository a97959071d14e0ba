//! A safety net under a look.
//!
//! Up to RabbitMQ 4.2, giving a message back counts as a delivery, and past a policy's limit, which
//! AMQP does not show, a dead-letter queue drops it. So a pass keeps a copy of each message that it
//! holds, and gives the most delivered one back first. If that does not return, the copies are
//! published in place of the messages.

use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};

use surehop_core::internal::{Limits, stable_hash};
use surehop_producer::{Message, Producer};
use tempfile::SpooledTempFile;

use super::{AdminError, QueueAdmin, Queued};
use crate::slim;

/// Further copies go to a file that has no name.
const IN_MEMORY_BYTES: usize = 16 << 20;
const COPIES_AT_ONCE: usize = 500;

pub(super) struct Net {
    /// An export line for each of `held`.
    lines: BufWriter<SpooledTempFile>,
    held: Vec<Caught>,
}

#[derive(Clone, Copy)]
pub(super) struct Caught {
    pub tag: u64,
    /// How often it had come back before.
    pub returns: u32,
    /// A hash of the whole message.
    pub print: i64,
}

/// What was published again.
#[derive(Default)]
pub(super) struct Rescue {
    pub confirmed: Vec<u64>,
    pub failure: Option<String>,
}

impl Net {
    pub fn new() -> Self {
        Self { lines: BufWriter::new(SpooledTempFile::new(IN_MEMORY_BYTES)), held: Vec::new() }
    }

    pub fn keep(&mut self, tag: u64, queued: &Queued) -> io::Result<Caught> {
        let line = queued.to_json().or_else(|_| nearest_sendable(queued).to_json());
        let line = line.map_err(io::Error::other)?;
        let caught =
            Caught { tag, returns: queued.returns, print: stable_hash(&[line.as_bytes()]) };
        writeln!(self.lines, "{line}")?;
        self.held.push(caught);
        Ok(caught)
    }

    /// The first of those that are nearest to any limit.
    pub fn scout(&self) -> Option<Caught> {
        self.held.iter().rev().max_by_key(|caught| caught.returns).copied()
    }

    /// Publishes the copies that `wanted` picks, to the end of `queue`.
    pub async fn rescue(
        &mut self,
        admin: &QueueAdmin,
        queue: &str,
        wanted: impl Fn(&Caught) -> bool,
    ) -> Result<Rescue, AdminError> {
        self.lines.rewind()?;
        let producer = Producer::builder(&admin.broker).forwarding().build();
        let lines = self.held.iter().zip(BufReader::new(self.lines.get_mut()).lines());
        let (mut lines, mut rescue) =
            (lines.filter(|(caught, _)| wanted(caught)), Rescue::default());
        loop {
            let (mut tags, mut copies) = (Vec::new(), Vec::new());
            for (caught, line) in lines.by_ref().take(COPIES_AT_ONCE) {
                tags.push(caught.tag);
                copies.push(Queued::from_json(&line?)?.copy_to(queue));
            }
            if copies.is_empty() {
                return Ok(rescue);
            }
            for (tag, verdict) in tags.into_iter().zip(producer.publish_batch(copies).await) {
                match verdict {
                    Ok(()) => rescue.confirmed.push(tag),
                    Err(error) => drop(rescue.failure.get_or_insert(error.to_string())),
                }
            }
        }
    }

    /// The last resort: an export of all that was held.
    pub fn save(&mut self) -> io::Result<std::path::PathBuf> {
        self.lines.rewind()?;
        let mut file = tempfile::Builder::new().prefix("rescued-").suffix(".jsonl").tempfile()?;
        io::copy(self.lines.get_mut(), &mut file)?;
        file.as_file().sync_all()?;
        Ok(file.keep()?.1)
    }
}

/// For a message of which no exact copy can be published. It has the whole body at least.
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
