//! Batches, as a handler of single messages that waits for its batch. So retries, order and
//! idempotency work for batches with no code of their own.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use surehop_core::internal::simulation::users_code;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::handler::guarded;
use crate::{Control, Delivery, Failure, Handler, Payload};

/// What a batch handler returns: an outcome for each message in order, or one failure for all.
///
/// ```
/// # use surehop_consumer::{BatchResult, Delivery, Failure};
/// async fn index(pages: Vec<Delivery<String>>) -> BatchResult {
///     let check = |page: Delivery<String>| match page.into_body().as_str() {
///         "" => Err(Failure::fatal("an empty page")),
///         _ => Ok(()),
///     };
///     Ok(pages.into_iter().map(check).collect())
/// }
/// ```
pub type BatchResult = Result<Vec<Result<(), Failure>>, Failure>;

/// A message that waits for its batch.
struct Waiting<T> {
    delivery: Delivery<T>,
    reply: oneshot::Sender<Result<(), Failure>>,
}

pub(crate) struct Batcher<T> {
    /// Bounded by the consumer's concurrency.
    waiting: mpsc::UnboundedSender<Waiting<T>>,
    _collector: AbortOnDropHandle<()>,
}

impl<T: Payload> Batcher<T> {
    /// `limit` is how long the handler may take for one batch.
    pub fn new<F, Handling>(
        size: usize,
        wait: Duration,
        limit: Duration,
        control: Control,
        handler: F,
    ) -> Self
    where
        F: Fn(Vec<Delivery<T>>) -> Handling + Send + Sync + 'static,
        Handling: Future<Output = BatchResult> + Send + 'static,
    {
        let (waiting, mut arrivals) = mpsc::unbounded_channel::<Waiting<T>>();
        let handler = Arc::new(handler);
        let collector = tokio::spawn(async move {
            let mut running = JoinSet::new();
            while let Some(first) = arrivals.recv().await {
                // A suspect runs alone, so nothing would join it.
                let size = if first.delivery.is_suspect() { 1 } else { size };
                let mut batch = vec![first];
                let fill = async {
                    while batch.len() < size {
                        batch.extend(arrivals.recv().await);
                    }
                };
                tokio::select! {
                    () = fill => {}
                    () = sleep(wait) => {}
                    () = control.stopping().cancelled() => {}
                }
                while running.len() >= control.concurrency() {
                    running.join_next().await;
                }
                // More may have come during the wait for a free place.
                while batch.len() < size
                    && let Ok(next) = arrivals.try_recv()
                {
                    batch.push(next);
                }
                let handler = handler.clone();
                running.spawn(run(batch, move |deliveries| {
                    let deliveries =
                        deliveries.into_iter().map(|one| one.limited_to(limit)).collect();
                    guarded(limit, users_code(Box::pin(async move { handler(deliveries).await })))
                }));
            }
        });
        Self { waiting, _collector: AbortOnDropHandle::new(collector) }
    }
}

async fn run<T, Handling>(
    batch: Vec<Waiting<T>>,
    handler: impl FnOnce(Vec<Delivery<T>>) -> Handling,
) where
    Handling: Future<Output = BatchResult>,
{
    let (deliveries, mut replies): (Vec<_>, Vec<_>) = batch
        .into_iter()
        .filter(|waiting| !waiting.reply.is_closed())
        .map(|waiting| (waiting.delivery, waiting.reply))
        .unzip();
    let count = deliveries.len();
    let result = tokio::select! {
        biased;
        // The grace period is over, or the broker has taken the messages back.
        _ = join_all(replies.iter_mut().map(oneshot::Sender::closed)) => return,
        result = handler(deliveries) => result,
    };
    let outcomes = match result {
        Ok(outcomes) if outcomes.len() == count => outcomes,
        Ok(outcomes) => {
            let problem =
                format!("the handler gave {} outcomes for {count} messages", outcomes.len());
            vec![Err(Failure::transient(problem)); count]
        }
        Err(failure) => vec![Err(failure); count],
    };
    for (reply, outcome) in replies.into_iter().zip(outcomes) {
        let _ = reply.send(outcome);
    }
}

impl<T: Payload> Handler<T> for Batcher<T> {
    async fn handle(&self, delivery: Delivery<T>) -> Result<(), Failure> {
        let (reply, outcome) = oneshot::channel();
        let _ = self.waiting.send(Waiting { delivery, reply });
        outcome.await.unwrap_or_else(|_| Err(Failure::transient("the batch was cancelled")))
    }
}
