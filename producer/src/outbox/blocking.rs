use std::pin::pin;
use std::task::{Context, Poll, Waker};

use chrono::TimeDelta;
use surehop_core::{Due, Message};
use surehop_migrations::adapter::{Adapter, Connection};

use super::keyed::Keyed;
use super::timers::{Timer, TimerChange};
use super::{Outbox, OutboxError};

/// Marks an [`Outbox`] whose calls block, and need no runtime. Its adapter's futures must be ready
/// at once, or the call panics.
#[derive(Debug)]
pub enum Blocking {}

impl<A: Adapter> Outbox<A, Blocking> {
    /// Adds a message to `transaction`, with one statement. A message with a delay becomes a timer
    /// on the database's clock.
    pub fn enqueue(
        &self,
        transaction: &mut impl Connection<A>,
        message: Message,
    ) -> Result<(), OutboxError<A>> {
        self.enqueue_all(transaction, [message])
    }

    /// Adds messages in order. If one is invalid, none is written.
    pub fn enqueue_all(
        &self,
        transaction: &mut impl Connection<A>,
        messages: impl IntoIterator<Item = Message>,
    ) -> Result<(), OutboxError<A>> {
        at_once(self.awaited().enqueue_all(transaction, messages))
    }

    /// Cancels timers that the relay has not read to send, also those that are due and wait behind
    /// their ordering key. It cannot take them while `transaction` is open.
    pub fn cancel(
        &self,
        transaction: &mut impl Connection<A>,
        timer: Timer,
    ) -> Result<TimerChange, OutboxError<A>> {
        at_once(self.awaited().cancel(transaction, timer))
    }

    /// Moves timers that the relay has not taken yet to a `Duration` from now or a `DateTime`.
    pub fn reschedule(
        &self,
        transaction: &mut impl Connection<A>,
        timer: Timer,
        due: impl Into<Due>,
    ) -> Result<TimerChange, OutboxError<A>> {
        at_once(self.awaited().reschedule(transaction, timer, due))
    }

    /// Moves each timer that the relay has not taken by `span`, so that a series keeps its spacing.
    pub fn shift(
        &self,
        transaction: &mut impl Connection<A>,
        timer: Timer,
        span: TimeDelta,
    ) -> Result<TimerChange, OutboxError<A>> {
        at_once(self.awaited().shift(transaction, timer, span))
    }

    /// Keeps one timer for the message's timer key. True if none was waiting.
    ///
    /// It waits for another transaction that has written this key. Once the relay has taken the
    /// timer, the next call makes a new one. A timer from a plain `enqueue` does not count.
    pub fn enqueue_keyed(
        &self,
        transaction: &mut impl Connection<A>,
        message: Message,
        mode: Keyed,
    ) -> Result<bool, OutboxError<A>> {
        at_once(self.awaited().enqueue_keyed(transaction, message, mode))
    }

    /// Adds a schedule, or changes the one with its name. False if it was so already, and then
    /// nothing is written. A paused schedule stays paused.
    #[cfg(feature = "schedules")]
    pub fn set_schedule(
        &self,
        transaction: &mut impl Connection<A>,
        schedule: &crate::Schedule,
    ) -> Result<bool, OutboxError<A>> {
        at_once(self.awaited().set_schedule(transaction, schedule))
    }

    /// Pauses, resumes, runs or removes a schedule. False if there is none of this name.
    #[cfg(feature = "schedules")]
    pub fn change_schedule(
        &self,
        transaction: &mut impl Connection<A>,
        name: &str,
        change: crate::ScheduleChange,
    ) -> Result<bool, OutboxError<A>> {
        at_once(self.awaited().change_schedule(transaction, name, change))
    }
}

fn at_once<T>(call: impl Future<Output = T>) -> T {
    match pin!(call).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => result,
        Poll::Pending => {
            panic!("a blocking outbox needs an adapter whose futures are ready at once")
        }
    }
}
