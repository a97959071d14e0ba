//! Turns the occurrences of schedules into outbox rows.
//!
//! The `scheduler` of the active relay reads the schedules that are due, and `plan` decides, with no
//! I/O, what each sends. One transaction then enqueues that and moves the schedules on, unless they
//! were changed meanwhile. So no crash or handover can double or skip an occurrence, and it needs no
//! fence. `admin` is the operator's side, and `orders` writes the relay's own schedules.

mod admin;
mod from_file;
mod orders;
mod plan;
mod scheduler;
mod statements;
mod stored;

pub use admin::ScheduleStatus;
pub(crate) use orders::ScheduleOrder;
pub(crate) use scheduler::Scheduler;
