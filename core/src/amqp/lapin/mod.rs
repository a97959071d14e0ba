//! RabbitMQ through lapin. `wire` converts messages, and `errors` sorts failures into kinds.

mod address;
mod channel;
mod connection;
mod errors;
mod greeting;
mod legible;
mod publisher;
mod socket;
pub mod wire;

pub(crate) use address::Address;
pub(crate) use channel::into_lapin_channel;
