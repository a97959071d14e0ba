//! The inbox. Its logic is here, for any library that has an adapter. `batch` puts many messages
//! in one transaction, and `blocking` runs either on a thread of its own. `cleaning` deletes old
//! records, and `on_sqlx` adapts sqlx 0.9.

mod batch;
mod blame;
mod blocking;
mod cleaning;
#[cfg(any(feature = "postgres", feature = "mysql", feature = "sqlite"))]
pub(crate) mod on_sqlx;
mod settings;
mod statements;
mod texts;
mod transaction;

use std::collections::HashMap;
use std::error::Error;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;
use surehop_migrations::adapter::{Adapter, Connection};
use surehop_migrations::internal::Cause;
use surehop_producer::adapter::Async;
use tokio::sync::Mutex;
use tokio::time::timeout;

pub use transaction::{InboxTransaction, Pool};

use crate::saga::Steps;
use crate::{BatchResult, Delivery, Failure, Handler, Next, Payload, Raw, Saga};
pub(crate) use blame::on_own_table;
pub(crate) use settings::Settings;
use statements::Record;
pub(crate) use statements::Stored;
pub(crate) use texts::query_texts;

type BoxError = Box<dyn Error + Send + Sync>;

/// Some pools wait for ever, and the handler's timeout would then cost a retry.
const BEGIN_TIMEOUT: Duration = Duration::from_secs(60);

/// Makes a handler's database work happen exactly once, by recording each message in the table
/// `surehop_inbox`, in the handler's own transaction of the library `A`. Each adapter's crate has an
/// alias for it, called `Inbox`.
#[must_use]
pub struct Inbox<A, P, Calls = Async> {
    pool: P,
    settings: Settings,
    library: PhantomData<fn() -> (A, Calls)>,
}

impl<A: Adapter, P: Pool<A>, Calls> Inbox<A, P, Calls> {
    /// `consumer` names the work: each name handles a message once.
    pub fn new(pool: &P, consumer: &str) -> Self {
        Self { pool: pool.clone(), settings: Settings::new(consumer), library: PhantomData }
    }

    async fn handle<T: Payload, Handling: Future<Output = Result<(), Failure>>>(
        &self,
        delivery: Delivery<Raw>,
        handler: impl Fn(InboxTransaction<P::Transaction>, Delivery<T>) -> Handling,
    ) -> Result<(), Failure> {
        let record = self.record_of(&delivery)?;
        let mut result = self.transact(&record, delivery.clone().decode()?, &handler).await;
        // An outage and a message that ends its connection look alike. A second try tells them
        // apart: in an outage, it fails before the handler.
        if result.as_ref().err().and_then(blame::cause::<A>) == Some(Cause::Connection) {
            result = self.transact(&record, delivery.decode()?, &handler).await;
        }
        result.map_err(blame::from_the_handler_on::<A>)
    }

    fn record_of(&self, delivery: &Delivery<Raw>) -> Result<Record, Failure> {
        Ok(Record::new(self.settings.key.identify(delivery)?, delivery.time_for_handler()))
    }

    async fn transact<T, Handling: Future<Output = Result<(), Failure>>>(
        &self,
        record: &Record,
        delivery: Delivery<T>,
        handler: &impl Fn(InboxTransaction<P::Transaction>, Delivery<T>) -> Handling,
    ) -> Result<(), Failure> {
        let records = std::slice::from_ref(record);
        let (mut transaction, new) = self.record(records).await?;
        if new == 0 {
            self.check_duplicates(&mut transaction, records).await?;
            note_duplicate(&delivery);
            return Ok(());
        }
        self.run_and_commit(transaction, records, |lent| handler(lent, delivery)).await
    }

    /// For messages whose keys are all recorded. It fails if one of them was for another message.
    async fn check_duplicates(
        &self,
        transaction: &mut P::Transaction,
        records: &[Record],
    ) -> Result<(), Failure> {
        let find = self.settings.statements.find_digests(transaction.dialect(), records);
        let found = query_texts(transaction, find).await;
        let found = found.map_err(|error| self.before_the_handler(error.into()))?;
        let digests = found.iter().filter_map(|row| row.split_once(' '));
        let by_key = HashMap::<_, _>::from_iter(digests.map(|(digest, key)| (key, digest)));
        records.iter().try_for_each(|Record { key, identity, .. }| {
            identity.check_against(by_key.get(key.text()).unwrap_or(&""))
        })
    }

    /// Lends `handler` a transaction that has made `records`. A failure that asks for a commit is
    /// recorded for the first only, so a batch must not give one.
    async fn run_and_commit<Handling: Future<Output = Result<(), Failure>>>(
        &self,
        transaction: P::Transaction,
        records: &[Record],
        handler: impl FnOnce(InboxTransaction<P::Transaction>) -> Handling,
    ) -> Result<(), Failure> {
        let transaction = Arc::new(Mutex::new(transaction));
        let lent = InboxTransaction(transaction.clone().lock_owned().await);
        let outcome = match handler(lent).await {
            Err(failure) if !failure.commits => return Err(failure),
            outcome => outcome,
        };
        let given_back = Arc::into_inner(transaction).ok_or("the handler kept its transaction")?;
        let mut transaction = given_back.into_inner();

        // After an error that the handler passed over, the database may have rolled back, and
        // COMMIT would still report success.
        let recorded = self.settings.statements.find_recorded(transaction.dialect(), records);
        if transaction.query_ids(recorded).await?.len() < records.len() {
            return Err("the database rolled the handler's transaction back".into());
        }
        if outcome.is_ok() || self.record_as_parked(&mut transaction, &records[0]).await? {
            P::commit(transaction).await?;
        }
        outcome
    }

    /// Moves the record of a message that commits and is then parked to another key. Under its own
    /// key, the message would look like a duplicate when it is replayed, or when it is delivered
    /// again because a crash came before its dead letter. False if it was parked before.
    async fn record_as_parked(
        &self,
        transaction: &mut P::Transaction,
        record: &Record,
    ) -> Result<bool, A::Error> {
        let statements = &self.settings.statements;
        let dialect = transaction.dialect();
        transaction.run(statements.forget(dialect, &record.key)).await?;
        Ok(transaction.run(statements.record(dialect, &[record.as_parked()])).await? > 0)
    }

    /// Begins a transaction, makes `records` in it, and says how many of them are new. If another
    /// transaction has recorded one of them, this waits for that one to end.
    async fn record(&self, records: &[Record]) -> Result<(P::Transaction, u64), Failure> {
        let record = async {
            let begun = timeout(BEGIN_TIMEOUT, self.pool.begin()).await;
            let mut transaction =
                begun.map_err(|_| "the pool gave no transaction in a minute")??;
            let record = self.settings.statements.record(transaction.dialect(), records);
            let new = transaction.run(record).await?;
            Ok((transaction, new))
        };
        record.await.map_err(|error| self.before_the_handler(error))
    }

    fn before_the_handler(&self, error: BoxError) -> Failure {
        blame::before_the_handler::<A>(error, &self.settings.statements.outbox)
    }
}

impl<A: Adapter, P: Pool<A>> Inbox<A, P> {
    /// Wraps `handler`. For as long as the result lives, it also deletes old records in bounded
    /// steps. Call it inside a Tokio runtime.
    pub fn handler<T: Payload, Handling>(
        self,
        handler: impl Fn(InboxTransaction<P::Transaction>, Delivery<T>) -> Handling
        + Send
        + Sync
        + 'static,
    ) -> impl Handler<Raw>
    where
        Handling: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let running = self.start(handler, Self::delete_old_records);
        move |delivery: Delivery<Raw>| -> BoxFuture<'static, Result<(), Failure>> {
            let running = running.clone();
            Box::pin(async move { running.inbox.handle(delivery, &running.handler).await })
        }
    }

    /// Like [`handler`](Self::handler), for [`run_batches`](crate::Consumer::run_batches): one
    /// transaction records and handles many messages. If it fails, it is rolled back and each half
    /// is tried by itself, so that only a message that fails alone counts as failed.
    pub fn batch_handler<T: Payload, Handling>(
        self,
        handler: impl Fn(InboxTransaction<P::Transaction>, Vec<Delivery<T>>) -> Handling
        + Send
        + Sync
        + 'static,
    ) -> impl Fn(Vec<Delivery<Raw>>) -> BoxFuture<'static, BatchResult> + Send + Sync + 'static
    where
        Handling: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let running = self.start(handler, Self::delete_old_records);
        move |batch| {
            let running = running.clone();
            Box::pin(async move { Ok(running.inbox.handle_batch(&batch, &running.handler).await) })
        }
    }

    /// Runs a saga: `decide` gets the instance's state, or `None` before its start, and a message.
    /// What it returns commits together with its own work and the inbox's record. Messages for one
    /// instance take turns. Call it inside a Tokio runtime.
    pub fn saga<Event: Payload, State: Serialize + DeserializeOwned + Send, Deciding>(
        mut self,
        saga: Saga<Event>,
        decide: impl Fn(InboxTransaction<P::Transaction>, Option<State>, Delivery<Event>) -> Deciding
        + Send
        + Sync
        + 'static,
    ) -> impl Handler<Raw>
    where
        Deciding: Future<Output = Result<Next<State>, Failure>> + Send + 'static,
    {
        let steps = Steps::<A, _>::new(saga, &mut self.settings);
        let shared = Arc::new((steps, decide));
        self.handler(move |transaction, event| -> BoxFuture<'static, _> {
            let shared = shared.clone();
            Box::pin(async move {
                let (steps, decide) = &*shared;
                steps.take(transaction, event, decide).await
            })
        })
    }
}

fn note_duplicate<T>(delivery: &Delivery<T>) {
    delivery.received().is_duplicate.store(true, Relaxed);
}

impl<A, P, Calls> fmt::Debug for Inbox<A, P, Calls> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Inbox").field(&self.settings).finish()
    }
}
