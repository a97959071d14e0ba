//! Carries out the dispatcher's commands, and tells it what has happened. It decides nothing.
//!
//! `event_loop` is the one task that owns the dispatcher and the `subscription`. It has the
//! `subscriber` open that, the `runner` run each handler in a task of its own, and the `copier`
//! publish retries and dead letters.

mod acks;
mod copier;
mod event_loop;
mod holds;
mod meters;
mod runner;
mod session;
mod slots;
mod subscriber;
mod subscription;

pub(crate) use copier::{Copier, DeadLetterHook};
pub(crate) use event_loop::{EventLoop, Workers};
pub(crate) use holds::{Holds, Replays};
pub(crate) use meters::Meters;
pub(crate) use runner::Runner;
#[cfg(any(feature = "postgres", feature = "mysql", feature = "sqlite"))]
pub(crate) use session::Session;
pub(crate) use slots::Slots;
pub(crate) use subscriber::Subscriber;
