//! Carries out the dispatcher's commands, and tells it what has happened. It decides nothing.
//!
//! `event_loop` is the one task that owns the dispatcher and the `subscription`. It has the
//! `subscriber` open that after an `inspection`, the `runner` run each handler in a task of its own, and the
//! `copier` publish retries and dead letters. `wiring` puts those together.

mod acks;
mod copier;
mod event_loop;
mod inspection;
mod meters;
mod runner;
mod session;
mod subscriber;
mod subscription;
mod wiring;

pub(crate) use copier::{DeadLetterHook, Holds};
pub(crate) use event_loop::EventLoop;
pub(crate) use meters::Meters;
pub(crate) use runner::{Ended, Gate, Run};
#[cfg(any(feature = "postgres", feature = "mysql", feature = "sqlite"))]
pub(crate) use session::Session;
pub(crate) use wiring::{Job, Replays, Wiring};
