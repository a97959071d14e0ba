//! The producer against real servers.

mod delay;
mod delay_plugin;
mod enqueue;
mod limits;
mod outages;
mod verdicts;
mod wear;
