use std::future::ready;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;
use surehop_migrations::adapter::Adapter;
use surehop_producer::adapter::Blocking;
use tokio_util::sync::CancellationToken;

use super::{Inbox, InboxTransaction, Pool, keep_clean};
use crate::saga::Steps;
use crate::{Delivery, Failure, Handler, Next, Payload, Raw, Saga};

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
        let inbox = Arc::new(self);
        let cleaned = inbox.clone();
        let cleaning = keep_clean(inbox.settings.retention, move || {
            on_a_thread(cleaned.clone().delete_old_records())
        });
        let shared = Arc::new((cleaning, handler));
        move |delivery: Delivery<Raw>| -> BoxFuture<'static, Result<(), Failure>> {
            let (inbox, shared) = (inbox.clone(), shared.clone());
            let given_up = CancellationToken::new();
            let while_awaited = given_up.clone().drop_guard();
            let handling = on_a_thread(async move {
                let is_awaited = || match given_up.is_cancelled() {
                    true => Err(Failure::transient("the consumer has given this handler up")),
                    false => Ok(()),
                };
                let unless_given_up = |transaction, delivery| {
                    let handled = is_awaited().and_then(|()| shared.1(transaction, delivery));
                    ready(is_awaited().and(handled))
                };
                inbox.handle(delivery, unless_given_up).await
            });
            Box::pin(async move {
                let _while_awaited = while_awaited;
                handling.await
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
