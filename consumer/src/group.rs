use std::fmt;
use std::future::pending;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::task::JoinSet;

use crate::{ConsumeError, Consumer, ConsumerStatus, Control, Handler, Payload};

/// Many consumers, on any brokers and vhosts, under one shutdown.
///
/// ```no_run
/// # use surehop_consumer::*;
/// # async fn run(broker: Broker) -> Result<(), Box<dyn std::error::Error>> {
/// let group = ConsumerGroup::new()
///     .with(Consumer::new(&broker, "mail"), async |_: Delivery<String>| Ok(()))
///     .with(Consumer::new(&broker, "ledger").skip_dead_letters(), async |_: Delivery<i64>| Ok(()));
/// let is_ready = group.readiness(); // For the application's health endpoint.
/// group.run(shutdown_signal()?).await?;
/// # Ok(()) }
/// ```
#[derive(Default)]
#[must_use]
pub struct ConsumerGroup {
    controls: Vec<Control>,
    runs: Vec<BoxFuture<'static, Result<(), ConsumeError>>>,
}

impl ConsumerGroup {
    /// An empty group.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a consumer with its handler.
    pub fn with<T: Payload>(mut self, consumer: Consumer, handler: impl Handler<T>) -> Self {
        self.controls.push(consumer.control());
        self.runs.push(consumer.run(handler, pending()).boxed());
        self
    }

    /// A function for health checks, which tells whether every consumer is [ready](ConsumerStatus::is_ready).
    pub fn readiness(&self) -> impl Fn() -> bool + Clone + Send + Sync + use<> {
        let controls = self.controls.clone();
        move || controls.iter().map(Control::status).all(ConsumerStatus::is_ready)
    }

    /// Runs all until `shutdown` resolves or one fails, then stops all, and gives the first error.
    ///
    /// Dropping the future cancels the handlers, and their messages go back to their queues.
    pub async fn run(self, shutdown: impl Future<Output = ()>) -> Result<(), ConsumeError> {
        let mut running: JoinSet<_> = self.runs.into_iter().collect();
        let mut next_error = async || loop {
            match running.join_next().await? {
                Ok(Ok(())) => {}
                Ok(Err(error)) => return Some(error),
                Err(ended) => std::panic::resume_unwind(ended.try_into_panic().ok()?),
            }
        };
        let mut first_error = tokio::select! {
            error = next_error() => error,
            () = shutdown => None,
        };
        self.controls.iter().for_each(Control::stop);
        while let Some(error) = next_error().await {
            first_error.get_or_insert(error);
        }
        first_error.map_or(Ok(()), Err)
    }
}

impl fmt::Debug for ConsumerGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConsumerGroup").field("consumers", &self.runs.len()).finish()
    }
}
