use std::future::{Ready, ready};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;
use surehop_migrations::adapter::Adapter;
use surehop_producer::adapter::Blocking;
use tokio_util::sync::CancellationToken;

use super::{Inbox, InboxTransaction, Pool};
use crate::saga::Steps;
use crate::{BatchResult, Delivery, Failure, Handler, Next, Payload, Raw, Saga};

const NOT_BLOCKING: &str = "a blocking inbox needs an adapter whose futures are ready at once";

impl<A: Adapter, P: Pool<A>> Inbox<A, P, Blocking> {
    /// Wraps `handler`, which runs on a thread where it may block. For as long as the result lives,
    /// it also deletes old records in bounded steps. Call it inside a Tokio runtime.
    ///
    /// A thread cannot be stopped. A handler that outlasts its timeout or the grace period runs to
    /// its end, and is then rolled back.
    pub fn handler<T: Payload>(
        self,
        handler: impl Fn(InboxTransaction<P::Transaction>, Delivery<T>) -> Result<(), Failure>
        + Send
        + Sync
        + 'static,
    ) -> impl Handler<Raw> {
        let running =
            self.start(handler, |inbox, rows| on_a_thread(inbox.delete_old_records(rows)));
        move |delivery: Delivery<Raw>| {
            let running = running.clone();
            while_awaited(move |given_up| async move {
                let handler =
                    |lent, delivery| unless(&given_up, || (running.handler)(lent, delivery));
                running.inbox.handle(delivery, handler).await
            })
        }
    }

    /// Like [`handler`](Self::handler), for [`run_batches`](crate::Consumer::run_batches): one
    /// transaction records and handles many messages. If it fails, it is rolled back and each half
    /// is tried by itself, so that only a message that fails alone counts as failed.
    pub fn batch_handler<T: Payload>(
        self,
        handler: impl Fn(InboxTransaction<P::Transaction>, Vec<Delivery<T>>) -> Result<(), Failure>
        + Send
        + Sync
        + 'static,
    ) -> impl Fn(Vec<Delivery<Raw>>) -> BoxFuture<'static, BatchResult> + Send + Sync + 'static
    {
        let running =
            self.start(handler, |inbox, rows| on_a_thread(inbox.delete_old_records(rows)));
        move |batch| {
            let running = running.clone();
            while_awaited(move |given_up| async move {
                let handler = |lent, part| unless(&given_up, || (running.handler)(lent, part));
                Ok(running.inbox.handle_batch(&batch, handler).await)
            })
        }
    }

    /// Runs a saga: `decide` gets the instance's state, or `None` before its start, and a message.
    /// What it returns commits together with its own work and the inbox's record. Messages for one
    /// instance take turns. Call it inside a Tokio runtime.
    pub fn saga<Event: Payload, State: Serialize + DeserializeOwned>(
        mut self,
        saga: Saga<Event>,
        decide: impl Fn(
            InboxTransaction<P::Transaction>,
            Option<State>,
            Delivery<Event>,
        ) -> Result<Next<State>, Failure>
        + Send
        + Sync
        + 'static,
    ) -> impl Handler<Raw> {
        let steps = Steps::<A, _>::new(saga, &mut self.settings);
        self.handler(move |transaction, event| {
            let at_once = |transaction, state, event| ready(decide(transaction, state, event));
            steps.take(transaction, event, &at_once).now_or_never().ok_or(NOT_BLOCKING)?
        })
    }
}

/// Runs `work` on a thread, with a token that is cancelled when the returned future is dropped.
fn while_awaited<T: Send + 'static, Work>(
    work: impl FnOnce(CancellationToken) -> Work,
) -> BoxFuture<'static, Result<T, Failure>>
where
    Work: Future<Output = Result<T, Failure>> + Send + 'static,
{
    let given_up = CancellationToken::new();
    let guard = given_up.clone().drop_guard();
    let work = on_a_thread(work(given_up));
    Box::pin(async move {
        let _guard = guard;
        work.await
    })
}

/// Fails if the consumer gives up before or during `handler`, so that nothing is committed.
fn unless(
    given_up: &CancellationToken,
    handler: impl FnOnce() -> Result<(), Failure>,
) -> Ready<Result<(), Failure>> {
    let still_awaited = || {
        if given_up.is_cancelled() {
            return Err(Failure::unavailable("the consumer has given this handler up"));
        }
        Ok(())
    };
    let handled = still_awaited().and_then(|()| handler());
    ready(still_awaited().and(handled))
}

/// Runs work that blocks in its first poll, and is then done.
async fn on_a_thread<T: Send + 'static>(
    work: impl Future<Output = Result<T, Failure>> + Send + 'static,
) -> Result<T, Failure> {
    let span = tracing::Span::current();
    // Tokio's budget would otherwise make a free lock seem taken.
    let work = tokio::task::unconstrained(work);
    match tokio::task::spawn_blocking(move || span.in_scope(|| work.now_or_never())).await {
        Ok(done) => done.ok_or(NOT_BLOCKING)?,
        Err(stop) => std::panic::resume_unwind(stop.try_into_panic()?),
    }
}
