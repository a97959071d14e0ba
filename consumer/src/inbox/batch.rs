//! Many messages in one transaction. What cannot commit together is halved, down to single messages,
//! which take the usual way. So a batch adds no rule of its own about duplicates or blame.

use surehop_migrations::adapter::Adapter;

use super::{Inbox, InboxTransaction, Pool, blame, note_duplicate};
use crate::handler::catching;
use crate::{Delivery, Failure, FailureKind, Payload, Raw};

/// Each takes three parameters, of the 32,766 that SQLite allows in a statement.
const MOST_IN_A_TRANSACTION: usize = 10_000;

type Outcome = Result<(), Failure>;

impl<A: Adapter, P: Pool<A>, Calls> Inbox<A, P, Calls> {
    /// Gives an outcome for each message, in their order.
    pub(super) async fn handle_batch<T: Payload, Handling: Future<Output = Outcome>>(
        &self,
        batch: &[Delivery<Raw>],
        handler: impl Fn(InboxTransaction<P::Transaction>, Vec<Delivery<T>>) -> Handling,
    ) -> Vec<Outcome> {
        let mut outcomes = Vec::with_capacity(batch.len());
        let mut parts = Vec::from_iter(batch.chunks(MOST_IN_A_TRANSACTION).rev());
        while let Some(part) = parts.pop() {
            let outcome = if let [alone] = part {
                catching(self.handle(alone.clone(), |lent, one| handler(lent, vec![one]))).await
            } else {
                catching(self.handle_together(part, &handler)).await
            };
            match &outcome {
                // Smaller parts, and those that are left, would meet the same outage.
                Err(failure) if failure.kind() == FailureKind::NotStarted => {
                    outcomes.resize(batch.len(), outcome);
                    break;
                }
                Err(_) if part.len() > 1 => {
                    let (first, second) = part.split_at(part.len() / 2);
                    parts.extend([second, first]);
                }
                _ => outcomes.resize(outcomes.len() + part.len(), outcome),
            }
        }
        outcomes
    }

    /// Commits all of `part` or nothing.
    async fn handle_together<T: Payload, Handling: Future<Output = Outcome>>(
        &self,
        part: &[Delivery<Raw>],
        handler: &impl Fn(InboxTransaction<P::Transaction>, Vec<Delivery<T>>) -> Handling,
    ) -> Outcome {
        let decoded = part.iter().map(|one| one.clone().decode()).collect::<Result<_, _>>()?;
        let mut records =
            part.iter().map(|one| self.record_of(one)).collect::<Result<Vec<_>, _>>()?;
        // Two consumers that hold copies of the same messages then wait for each other in one order.
        records.sort_unstable_by(|one, other| one.key.cmp(&other.key));
        let (mut transaction, new) = self.record(&records).await?;
        if new == 0 {
            self.check_duplicates(&mut transaction, &records).await?;
            part.iter().for_each(note_duplicate);
            return Ok(());
        }
        // MySQL cannot say which rows an INSERT has left out.
        if new < records.len() as u64 {
            return Err("some of the batch are duplicates".into());
        }
        let handle = |lent| {
            let handling = handler(lent, decoded);
            async { handling.await.map_err(Failure::without_commit) }
        };
        let outcome = self.run_and_commit(transaction, &records, handle).await;
        outcome.map_err(blame::from_the_handler_on::<A>)
    }
}
