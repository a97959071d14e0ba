//! Ends a pass: gives back what it left unacked, and publishes copies if the queue would drop those
//! messages. `backup` says when a queue does that.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tracing::warn;

use super::backup::{Backup, Entry};
use super::batches::{Batches, Fetch};
use super::unacked::Unacked;
use super::{AdminError, QueueStats, Queued};
use crate::ack_burst;
use crate::returns::RETURNS_IN_ORDER;

/// How long a queue may take to count what was given back, and as long again for each 10,000.
const TIME_TO_COUNT_RETURNS: Duration = Duration::from_secs(3);
/// A rise in depth that takes longer may be a new message, and not the one that was given back.
const PROMPT_RETURN: Duration = Duration::from_millis(500);
/// A channel that has too many commands under way keeps further ones back, and then joins them into
/// one, which would be shuffled. So a pass waits for the queue well before that.
const COMMANDS_BETWEEN_WAITS: usize = ack_burst::UNDER_WAY * 3 / 4;

impl Batches {
    /// Gives back what is unacked, and waits a little for the queue to count it. A quorum queue counts
    /// it late, and a next pass would miss those messages.
    pub async fn close(self, mut unacked: Unacked, at_start: QueueStats) -> Result<(), AdminError> {
        let mut backup = unacked.backup.take();
        let canary = backup.as_ref().and_then(Backup::canary);
        let mut drop_error = None;
        if let (Some(canary), Some(backup)) = (canary, &mut backup)
            && !self.canary_returns(canary, backup, &mut unacked, at_start.messages).await?
        {
            let rescue = backup.rescue(&self.admin.broker, &self.queue, |_| true).await?;
            let replaced: Vec<_> =
                rescue.confirmed.iter().copied().filter(|tag| *tag != canary.tag).collect();
            drop_error = Some(self.explain_drop(canary, backup, rescue.failure));
            self.ack_each(&replaced, &mut unacked).await?;
            unacked.remove(&replaced);
        }

        let depth_before = self.depth().await?;
        let given_back = unacked.count();
        if let Fetch::InOrder(in_order) = &self.fetch {
            unacked.burst.until_stored().await;
            in_order.close(&self.admin, &*self.channel, given_back > 0).await?;
        } else {
            self.requeue(&unacked, depth_before, at_start.consumers == 0).await?;
            unacked.burst.until_stored().await;
            self.admin.ask(self.channel.close()).await?;
        }
        // Other consumers take the messages at once, so the depth would never show them. The count
        // of consumers is from before the pass, as the broker still counts our cancelled ones.
        let all_returned = at_start.consumers > 0
            || self.reaches_depth(depth_before.saturating_add(given_back), given_back).await?;
        if let Some(error) = drop_error {
            return Err(error);
        }

        // If messages are missing and no consumer took them, a new message was mistaken for the
        // canary. The queue has then dropped all that had come back as often as the canary.
        if let (Some(canary), Some(backup)) = (canary, &mut backup)
            && !all_returned
            && self.consumers().await? == 0
        {
            let was_dropped = |entry: &Entry| entry.returns == canary.returns;
            let rescue = backup.rescue(&self.admin.broker, &self.queue, was_dropped).await?;
            return Err(self.explain_drop(canary, backup, rescue.failure));
        }
        Ok(())
    }

    async fn requeue(
        &self,
        unacked: &Unacked,
        mut depth: u32,
        has_no_consumer: bool,
    ) -> Result<(), AdminError> {
        let may_shuffle =
            self.admin.broker.server().version().await.is_none_or(|version| version.counts_nacks());
        // The depth shows the queue's progress only if no consumer takes the messages.
        let mut waits = may_shuffle && has_no_consumer;
        let size = if waits { RETURNS_IN_ORDER } else { usize::MAX };
        let commands = Vec::from_iter(unacked.batches.iter().flat_map(|tags| tags.chunks(size)));
        for (index, tags) in commands.into_iter().enumerate() {
            if waits && index > 0 && index % COMMANDS_BETWEEN_WAITS == 0 {
                waits = self.reaches_depth(depth, 0).await?;
            }
            self.admin.ask(self.channel.requeue(tags[tags.len() - 1], true)).await?;
            depth = depth.saturating_add(tags.len() as u32);
        }
        Ok(())
    }

    /// Gives the canary back, and tells whether the queue kept it.
    ///
    /// If nothing else uses the queue, its depth shows that. Otherwise the canary must be taken
    /// again to be sure. A second return could drop it, so its copy is then published in its place.
    async fn canary_returns(
        &self,
        canary: Entry,
        backup: &mut Backup,
        unacked: &mut Unacked,
        depth_at_start: u32,
    ) -> Result<bool, AdminError> {
        let depth_before = self.depth().await?;
        let given_at = Instant::now();
        let was_idle =
            depth_before.saturating_add(unacked.count() + unacked.acked) == depth_at_start;
        self.admin.ask(self.channel.requeue(canary.tag, false)).await?;
        unacked.remove(&[canary.tag]);
        let expected_depth = depth_before.saturating_add(1);
        if !self.reaches_depth(expected_depth, 1).await? {
            return Ok(false);
        }
        if was_idle && given_at.elapsed() < PROMPT_RETURN {
            // A look is over so soon that it can fall between two messages of a steady stream.
            sleep(PROMPT_RETURN).await;
            if self.depth().await? == expected_depth {
                return Ok(true);
            }
        }

        let Some(head) = self.get(1).await?.pop() else { return Ok(false) };
        let head = backup.keep(head.tag, &Queued::new(head.message))?;
        unacked.add_batch(vec![head.tag]);
        if head.hash != canary.hash {
            return Ok(false);
        }
        let is_head = |entry: &Entry| entry.tag == head.tag;
        let rescue = backup.rescue(&self.admin.broker, &self.queue, is_head).await?;
        if let Some(failure) = rescue.failure {
            let saved = backup.save()?;
            warn!(
                failure,
                ?saved,
                "cannot publish a copy, so a policy's delivery limit could drop a message; an export is saved"
            );
        }
        self.ack_each(&rescue.confirmed, unacked).await?;
        unacked.remove(&rescue.confirmed);
        Ok(true)
    }

    async fn depth(&self) -> Result<u32, AdminError> {
        Ok(self.admin.existing(&self.queue).await?.messages)
    }

    async fn consumers(&self) -> Result<u32, AdminError> {
        Ok(self.admin.existing(&self.queue).await?.consumers)
    }

    async fn reaches_depth(&self, depth: u32, given_back: u32) -> Result<bool, AdminError> {
        let deadline = Instant::now() + TIME_TO_COUNT_RETURNS * (1 + given_back / 10_000);
        while self.depth().await? < depth {
            if Instant::now() > deadline {
                return Ok(false);
            }
            sleep(Duration::from_millis(10)).await;
        }
        Ok(true)
    }

    /// If publishing the copies failed, this first saves them to a file.
    fn explain_drop(
        &self,
        canary: Entry,
        backup: &mut Backup,
        publish_failure: Option<String>,
    ) -> AdminError {
        let remedy = match publish_failure {
            None => {
                "Nothing is lost: copies have taken the messages' place, at the end of the queue"
                    .into()
            }
            Some(failure) => match backup.save() {
                Ok(path) => format!(
                    "Copies cannot be published ({failure}), so the messages are saved in {}, for `surehop queue import`",
                    path.display()
                ),
                Err(error) => format!(
                    "Messages may be lost: copies can be neither published ({failure}) nor saved ({error})"
                ),
            },
        };
        AdminError::Broker(format!(
            "{:?} did not take a message back at its return number {}, as under a policy's \
             delivery-limit; `surehop doctor` names the policy, if it has the management API. {remedy}",
            self.queue,
            canary.returns + 1
        ))
    }
}
