//! What a pass can do with the messages that it picks.

use std::io;
use std::path::Path;

use bytes::Bytes;
use surehop_core::{Broker, InvalidMessage, Message};
use surehop_producer::{Limiter, OverLimit, Producer, PublishError};
use tokio::fs::File;
use tokio::io::AsyncWriteExt;

use super::origins::Origins;
use super::pass::{Action, Outcome};
use super::{AdminError, InTurn, Pass, QueueAdmin, Queued, Tally};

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
        self.replay_with(None).await
    }

    /// Replays the first message that it picks, with `body` in place of its own, as UTF-8 without
    /// compression. The copy has a new id, and the old one in the header `surehop-edited-from`. Each
    /// duplicate of the message would get that same id.
    pub async fn replay_edited(self, body: impl Into<Bytes>) -> Result<Tally, AdminError> {
        self.count(1).replay_with(Some(body.into())).await
    }

    async fn replay_with(self, new_body: Option<Bytes>) -> Result<Tally, AdminError> {
        let (sender, origins) =
            (self.sender(&self.admin.broker), Origins::new(&self.admin, &self.queue));
        self.run(Replay { sender, origins, new_body }).await
    }

    /// Moves messages to the end of a queue, on this broker or another.
    pub async fn move_to(self, broker: &Broker, queue: &str) -> Result<Tally, AdminError> {
        QueueAdmin::new(broker).existing(queue).await?;
        let sender = self.sender(broker);
        self.run(Move { sender, copy_of: |queued: &Queued| queued.copy_to(queue) }).await
    }

    /// Moves each message, as the copy that `copy_of` makes and addresses.
    pub(super) async fn move_each(
        self,
        copy_of: impl Fn(&Queued) -> Message + Send + Sync,
    ) -> Result<Tally, AdminError> {
        let sender = self.sender(&self.admin.broker);
        self.run(Move { sender, copy_of }).await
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

    fn sender(&self, broker: &Broker) -> InTurn {
        let producer = Producer::builder(broker).forwarding().build();
        InTurn::new(
            broker,
            match self.rate {
                Some(rate) => producer.limited(Limiter::window(rate), OverLimit::Wait),
                None => producer,
            },
        )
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

struct Move<F> {
    sender: InTurn,
    copy_of: F,
}

impl<F: Fn(&Queued) -> Message + Send + Sync> Action for Move<F> {
    fn removes(&self) -> bool {
        true
    }

    async fn apply(&mut self, batch: Vec<Queued>) -> Result<Vec<Outcome>, AdminError> {
        let copies = batch.iter().map(|queued| Some((self.copy_of)(queued))).collect();
        Ok(send(&mut self.sender, &batch, copies).await)
    }
}

struct Replay {
    sender: InTurn,
    origins: Origins,
    new_body: Option<Bytes>,
}

impl Action for Replay {
    fn removes(&self) -> bool {
        true
    }

    async fn apply(&mut self, batch: Vec<Queued>) -> Result<Vec<Outcome>, AdminError> {
        let mut copies = Vec::new();
        for queued in &batch {
            copies.push(self.origins.of(queued).await?.map(|origin| match &self.new_body {
                Some(body) => queued.edited(origin, body.clone()),
                None => queued.replay(origin),
            }));
        }
        Ok(send(&mut self.sender, &batch, copies).await)
    }
}

/// A message that has nowhere to go has no copy.
async fn send(sender: &mut InTurn, batch: &[Queued], copies: Vec<Option<Message>>) -> Vec<Outcome> {
    let has_copy: Vec<_> = copies.iter().map(Option::is_some).collect();
    let mut verdicts = sender.publish(copies.into_iter().flatten().collect()).await.into_iter();
    let no_origin =
        || InvalidMessage::new("dead letter", "it names no queue to go back to; move it instead");
    let outcome = |(queued, has_copy)| match if has_copy { verdicts.next() } else { None } {
        Some(Ok(())) => Outcome::Done,
        Some(Err(error)) => failed_publish(queued, error),
        None => failed_publish(queued, no_origin().into()),
    };
    batch.iter().zip(has_copy).map(outcome).collect()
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
    let mut options = tokio::fs::OpenOptions::from(surehop_core::internal::private_file());
    let file = options.create_new(true).open(path).await.map_err(named)?;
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
