//! RabbitMQ 4.3 in memory, as far as surehop uses it. It refuses whatever else it is asked for.
//!
//! The `server` is a state machine with no I/O and no clock of its own. `topology`, `publishing`,
//! `consuming`, `dead_letters`, `timeouts` and `alarms` each hold a part of it. The `client` implements
//! surehop's interface to a broker, over a wire that is instant in `local`, and faulty in the simulation.

mod alarms;
mod channel;
mod client;
mod consuming;
mod dead_letters;
mod exchange;
mod local;
mod publishing;
mod queue;
mod refusal;
mod server;
mod timeouts;
mod topology;

pub use client::{Client, Reply, Request, Wire};
pub use local::LocalBroker;
pub use server::{Happening, Server, Switches};
