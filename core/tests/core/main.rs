//! The core crate against real servers.

mod connection;
mod redis_link;
mod topology;
