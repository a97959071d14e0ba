use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::{Delivery, Failure, Payload, Raw};

/// Handles one message. Any `async fn(Delivery<T>) -> Result<(), Failure>`, or a closure of that
/// shape, is one.
///
/// `Ok` acks the message. A panic counts as a transient failure. The future is dropped at the
/// handler timeout, and at the end of the grace period.
pub trait Handler<T>: Send + Sync + 'static {
    /// Handles it.
    fn handle(&self, delivery: Delivery<T>) -> impl Future<Output = Result<(), Failure>> + Send;
}

impl<T, F, Handling> Handler<T> for F
where
    F: Fn(Delivery<T>) -> Handling + Send + Sync + 'static,
    Handling: Future<Output = Result<(), Failure>> + Send,
{
    fn handle(&self, delivery: Delivery<T>) -> impl Future<Output = Result<(), Failure>> + Send {
        self(delivery)
    }
}

/// A handler that gets a clone of `state`, such as a pool or an `Arc`, with each message.
pub fn with_state<State, T, F, Handling>(state: State, handler: F) -> impl Handler<T>
where
    State: Clone + Send + Sync + 'static,
    F: Fn(State, Delivery<T>) -> Handling + Send + Sync + 'static,
    Handling: Future<Output = Result<(), Failure>> + Send,
{
    move |delivery| handler(state.clone(), delivery)
}

/// A handler of any type, together with the decoding of its body.
pub(crate) type AnyHandler =
    Arc<dyn Fn(Delivery<Raw>) -> BoxFuture<'static, Result<(), Failure>> + Send + Sync>;

pub(crate) fn erase<T: Payload>(handler: impl Handler<T>) -> AnyHandler {
    let handler = Arc::new(handler);
    Arc::new(move |delivery| {
        let handler = handler.clone();
        Box::pin(async move { handler.handle(delivery.decode()?).await })
    })
}

/// Runs a handler, and turns its panic or its running past `limit` into a failure.
pub(crate) async fn guarded<T>(
    limit: Duration,
    handling: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let timed_out = |_| Err(Failure::transient(format!("the handler timed out after {limit:?}")));
    tokio::time::timeout(limit, catching(handling)).await.unwrap_or_else(timed_out)
}

/// Runs a user's code, and turns its panic into a failure.
pub(crate) async fn catching<T>(
    users_code: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    AssertUnwindSafe(users_code).catch_unwind().await.unwrap_or_else(|panic| {
        let text = panic
            .downcast_ref::<String>()
            .map(String::as_str)
            .or(panic.downcast_ref::<&str>().copied());
        Err(Failure::transient(format!("the handler panicked: {}", text.unwrap_or("no message"))))
    })
}
