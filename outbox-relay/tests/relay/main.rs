//! The relay against real servers. What is in `store` runs on every database.

mod brokers;
mod fixture;
mod log;
mod secrets;
mod settings;
mod store;
mod tls;
mod worker;
