//! The core crate against real servers.

mod connection;
mod redeclare;
mod redis_link;
mod topology;
