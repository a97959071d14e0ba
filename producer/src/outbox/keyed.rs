//! At most one timer for a key and a destination.
//!
//! Its row's id is the negative of their hash. So writers meet on the primary key, and the outbox
//! needs no further index. The relay gives a timer a new id when it takes it, which frees the key.

use std::time::Duration;

use surehop_core::Message;
use surehop_core::internal::enqueue_span;
use surehop_migrations::adapter::{Adapter, Connection, Dialect, Statement};

use super::statements::KeyedTimer;
use super::{Outbox, OutboxError};

/// What [`enqueue_keyed`](Outbox::enqueue_keyed) does if the key has a timer already.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Keyed {
    /// The new message and its time take the timer's place: "once, after the last edit".
    Debounce {
        /// The timer fires no later than this long after the call that made it.
        longest_wait: Duration,
    },
    /// The new message takes the timer's place, and the time stays: "at most once a minute".
    Throttle,
    /// The timer stays as it is, and the new message is not sent.
    IfAbsent,
}

impl<A: Adapter> Outbox<A> {
    /// Keeps one timer for the message's timer key, exchange and routing key. True if none was waiting.
    ///
    /// It waits for another transaction that has written this key. Once the relay has taken the
    /// timer, the next call makes a new one. A timer from a plain `enqueue` does not count.
    pub async fn enqueue_keyed(
        &self,
        transaction: &mut impl Connection<A>,
        mut message: Message,
        mode: Keyed,
    ) -> Result<bool, OutboxError<A>> {
        let _span = enqueue_span(&mut message);
        let timer = self.statements.keyed(transaction.dialect(), message, mode)?;
        let is_new = write(transaction, timer).await.map_err(OutboxError::Database)?;
        self.count_enqueued(is_new.into());
        Ok(is_new)
    }
}

async fn write<A: Adapter>(
    transaction: &mut impl Connection<A>,
    mut timer: KeyedTimer<'_>,
) -> Result<bool, A::Error> {
    if !write_at_its_id(transaction, &timer).await? {
        return Ok(false);
    }
    // A timer that was stored in format 2 has an id from its key alone.
    let Some(stored) = transaction.query_ids(timer.find_other()).await?.pop() else {
        return Ok(true);
    };
    transaction.run(timer.delete()).await?;
    timer.id = stored;
    write_at_its_id(transaction, &timer).await
}

async fn write_at_its_id<A: Adapter>(
    transaction: &mut impl Connection<A>,
    timer: &KeyedTimer<'_>,
) -> Result<bool, A::Error> {
    let inserted = match transaction.dialect() {
        Dialect::MySql => in_single_file(transaction, timer, timer.insert_or_lock()).await?,
        _ => transaction.run(timer.insert_or_lock()).await?,
    };
    if inserted == 1 {
        return Ok(true);
    }
    if transaction.run(timer.merge()).await? > 0 {
        return Ok(false);
    }
    // The row did not merge: it is overdue, or it is that of another key with the same hash. It
    // becomes a plain timer, and a new row takes its place. Merging into an overdue one would keep it
    // locked for as long as writers are busy, and the relay passes over a locked row.
    for statement in timer.make_room_and_insert() {
        transaction.run(statement).await?;
    }
    Ok(true)
}

/// If an insert is rolled back while two others wait for its row, InnoDB ends one of those as a
/// deadlock. So those who see no row yet let each other wait for it one at a time.
async fn in_single_file<A: Adapter>(
    transaction: &mut impl Connection<A>,
    timer: &KeyedTimer<'_>,
    insert: Statement,
) -> Result<u64, A::Error> {
    let has_turn = transaction.query_ids(timer.take_turn()).await? == [1];
    let inserted = transaction.run(insert).await;
    if !has_turn {
        return inserted;
    }
    // The turn ends also after a failed insert, whose error then comes first.
    let ended = transaction.query_ids(timer.end_turn()).await;
    let inserted = inserted?;
    ended?;
    Ok(inserted)
}
