//! Where a test in virtual time steps in. It runs on one thread, so it is kept for that thread.
//! Without such a test, each function here costs one read of a thread-local.

use std::cell::RefCell;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use futures_util::future::{BoxFuture, poll_fn};

use crate::Message;

thread_local! {
    static CURRENT: RefCell<Option<Arc<dyn Simulation>>> = const { RefCell::new(None) };
}

/// What surehop asks of, and tells, a test in virtual time.
pub trait Simulation: Send + Sync {
    /// The time on the wall clock.
    fn now(&self) -> DateTime<Utc>;

    /// The time that surehop's statements read, if that is not the database's own clock.
    fn database_time(&self) -> Option<DateTime<Utc>> {
        None
    }

    /// See [`between_chores`].
    fn between_chores(&self, usual: Duration) -> Duration {
        usual
    }

    /// One of surehop's statements starts. The result is dropped when that has its answer.
    fn statement_starts(&self) -> Box<dyn Send> {
        Box::new(())
    }

    /// A user's future starts. The result is called at each poll of it, and dropped at its end.
    fn users_code_starts(&self) -> Box<dyn Fn() + Send> {
        Box::new(|| {})
    }

    /// The inbox or Redis has kept this message from the handler. Its run ends next, as a success.
    fn found_duplicate(&self, _message: &Message) {}

    /// A run of a handler has ended.
    fn run_ended(&self, _run: Run<'_>) {}
}

/// One run of a handler.
#[derive(Clone, Copy)]
#[expect(missing_debug_implementations, reason = "its failure is only `Display`")]
pub struct Run<'a> {
    /// The consumer's queue.
    pub queue: &'a str,
    /// The message, as it was first published.
    pub message: &'a Message,
    /// How many retries came before it.
    pub retry_count: u32,
    /// `None` if it succeeded.
    pub failure: Option<&'a dyn Display>,
}

/// Sets or clears this thread's simulation.
pub fn install(simulation: Option<Arc<dyn Simulation>>) {
    CURRENT.set(simulation);
}

/// This thread's simulation.
pub fn current() -> Option<Arc<dyn Simulation>> {
    // A thread that is ending may have dropped it already.
    CURRENT.try_with(|current| current.borrow().clone()).ok().flatten()
}

/// The time on the wall clock. Intervals use tokio's clock, which a test moves by itself.
pub fn now() -> DateTime<Utc> {
    current().map_or_else(Utc::now, |simulation| simulation.now())
}

/// The time that surehop's statements read, if a simulation stands in for the database's clock.
pub fn database_time() -> Option<DateTime<Utc>> {
    current()?.database_time()
}

/// Keeps a simulation's clock from moving until the result is dropped. A statement would otherwise
/// seem to time out.
pub fn hold_clock() -> Option<Box<dyn Send>> {
    current().map(|simulation| simulation.statement_starts())
}

/// The pause between two rounds of a chore. A test that leaps over days makes it longer, as at the
/// usual one a skipped month would take minutes.
pub fn between_chores(usual: Duration) -> Duration {
    current().map_or(usual, |simulation| simulation.between_chores(usual))
}

/// Lets a simulation see that a user's future is at work, so that it holds its clock meanwhile.
pub fn users_code<T: 'static>(mut future: BoxFuture<'static, T>) -> BoxFuture<'static, T> {
    let Some(simulation) = current() else { return future };
    let sign_of_life = simulation.users_code_starts();
    Box::pin(poll_fn(move |context| {
        sign_of_life();
        future.as_mut().poll(context)
    }))
}
