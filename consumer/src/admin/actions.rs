//! What a pass can do with the messages that it picks.

use std::io;
use std::path::Path;

use bytes::Bytes;
use surehop_core::{Broker, InvalidMessage, Message};
use surehop_producer::{Limiter, OverLimit, Producer, PublishError};
use tokio::fs::File;
use tokio::io::AsyncWriteExt;

use super::pass::{Action, Outcome};
use super::{AdminError, Pass, QueueAdmin, Queued, Tally};

impl Pass {
    /// Shows each picked message to `each`, and leaves the queue as it was. An error from `each`
    /// ends the pass.
    pub async fn look(
        self,
        each: impl FnMut(Queued) -> io::Result<()> + Send,
    ) -> Result<Tally, AdminError> {
        self.run(Look(each)).await
    }

    /// Sends dead letters back to the queue that each failed in, and to no other, with a fresh
    /// allowance of retries.
    pub async fn replay(self) -> Result<Tally, AdminError> {
        let producer = self.producer(&self.admin.broker);
        let queue = self.queue.clone();
        self.run(Republish { producer, copy: |queued: &Queued| queued.replay(&queue) }).await
    }

    /// Replays the first message that it picks, with `body` in place of its own, as UTF-8 without
    /// compression. The copy has a new id, and the old one in the header `surehop-edited-from`.
    pub async fn replay_edited(self, body: impl Into<Bytes>) -> Result<Tally, AdminError> {
        let (producer, queue, body) =
            (self.producer(&self.admin.broker), self.queue.clone(), body.into());
        let copy = |queued: &Queued| queued.edited(&queue, body.clone());
        self.count(1).run(Republish { producer, copy }).await
    }

    /// Moves messages to the end of a queue, on this broker or another.
    pub async fn move_to(self, broker: &Broker, queue: &str) -> Result<Tally, AdminError> {
        QueueAdmin::new(broker).existing(queue).await?;
        let producer = self.producer(broker);
        self.run(Republish { producer, copy: |queued: &Queued| Some(queued.copy_to(queue)) }).await
    }

    /// Moves each message, as the copy that `copy_of` makes and addresses.
    pub(super) async fn move_each(
        self,
        copy_of: impl Fn(&Queued) -> Message + Send + Sync,
    ) -> Result<Tally, AdminError> {
        let producer = self.producer(&self.admin.broker);
        self.run(Republish { producer, copy: |queued: &Queued| Some(copy_of(queued)) }).await
    }

    /// Copies messages to a new file, as JSON Lines.
    pub async fn export(self, path: &Path) -> Result<Tally, AdminError> {
        self.run(Export { path, file: None, removes: false }).await
    }

    /// Moves messages to a new file. Each leaves the queue once its line is synced to disk.
    pub async fn export_and_remove(self, path: &Path) -> Result<Tally, AdminError> {
        self.run(Export { path, file: None, removes: true }).await
    }

    /// Deletes messages for good.
    pub async fn remove(self) -> Result<Tally, AdminError> {
        self.run(Remove).await
    }

    fn producer(&self, broker: &Broker) -> Producer {
        let producer = Producer::builder(broker).forwarding().build();
        match self.rate {
            Some(rate) => producer.limited(Limiter::window(rate), OverLimit::Wait),
            None => producer,
        }
    }
}

struct Look<F>(F);

impl<F: FnMut(Queued) -> io::Result<()> + Send> Action for Look<F> {
    fn removes(&self) -> bool {
        false
    }

    async fn apply(&mut self, batch: Vec<Queued>) -> Result<Vec<Outcome>, AdminError> {
        let Self(each) = self;
        let mut outcomes = Vec::new();
        for queued in batch {
            each(queued)?;
            outcomes.push(Outcome::Done);
        }
        Ok(outcomes)
    }
}

struct Remove;

impl Action for Remove {
    fn removes(&self) -> bool {
        true
    }

    async fn apply(&mut self, batch: Vec<Queued>) -> Result<Vec<Outcome>, AdminError> {
        Ok(batch.iter().map(|_| Outcome::Done).collect())
    }
}

struct Republish<F> {
    producer: Producer,
    /// Gives `None` for a message that has nowhere to go.
    copy: F,
}

impl<F: Fn(&Queued) -> Option<Message> + Send + Sync> Action for Republish<F> {
    fn removes(&self) -> bool {
        true
    }

    async fn apply(&mut self, batch: Vec<Queued>) -> Result<Vec<Outcome>, AdminError> {
        let copies: Vec<_> = batch.iter().map(&self.copy).collect();
        let has_copy: Vec<_> = copies.iter().map(Option::is_some).collect();
        let copies: Vec<_> = copies.into_iter().flatten().collect();
        let mut verdicts = self.producer.publish_batch(copies).await.into_iter();
        let no_origin = || {
            InvalidMessage::new("dead letter", "it names no queue to go back to; move it instead")
        };
        let mut outcomes = Vec::new();
        for (queued, has_copy) in batch.iter().zip(has_copy) {
            let verdict = if has_copy { verdicts.next() } else { None };
            outcomes.push(match verdict {
                Some(Ok(())) => Outcome::Done,
                Some(Err(error)) => failed_publish(queued, error),
                None => failed_publish(queued, no_origin().into()),
            });
        }
        Ok(outcomes)
    }
}

fn failed_publish(queued: &Queued, error: PublishError) -> Outcome {
    let reason = failure(queued, &error);
    match error {
        PublishError::Unknown { .. } => Outcome::InDoubt(reason),
        PublishError::Refused | PublishError::NotSent { .. } => Outcome::Fatal(reason),
        _ => Outcome::Failed(reason),
    }
}

struct Export<'a> {
    path: &'a Path,
    /// Made for the first batch, so that a pass that is refused leaves no file behind.
    file: Option<File>,
    removes: bool,
}

impl Action for Export<'_> {
    fn removes(&self) -> bool {
        self.removes
    }

    async fn apply(&mut self, batch: Vec<Queued>) -> Result<Vec<Outcome>, AdminError> {
        let mut lines = String::new();
        let mut add = |queued: &Queued| match queued.to_json() {
            Ok(line) => {
                lines.extend([&line, "\n"]);
                Outcome::Done
            }
            Err(error) => Outcome::Failed(failure(queued, &error)),
        };
        let outcomes = batch.iter().map(&mut add).collect();
        let file = match self.file.take() {
            Some(file) => file,
            None => create(self.path).await?,
        };
        let file = self.file.insert(file);
        file.write_all(lines.as_bytes()).await?;
        // Only a flush reports the error of a write that went on in the background.
        file.flush().await?;
        file.sync_data().await?;
        Ok(outcomes)
    }
}

/// An older export may hold the only copy of its messages, so none is ever replaced.
async fn create(path: &Path) -> io::Result<File> {
    let named =
        |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", path.display()));
    let file = File::create_new(path).await.map_err(named)?;
    // The new file survives a crash only once its folder is synced.
    #[cfg(unix)]
    if let Some(folder) = std::path::absolute(path)?.parent() {
        File::open(folder).await?.sync_all().await?;
    }
    Ok(file)
}

fn failure(queued: &Queued, error: &dyn std::error::Error) -> String {
    format!("message {:?}: {error}", queued.message().id)
}
