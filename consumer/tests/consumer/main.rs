//! The consumer against real servers.

mod ack_timeout;
mod blame;
mod control;
mod dead_letters;
mod dedupe;
mod fixture;
mod handlers;
mod held_keys;
mod identity;
mod inbox;
mod lifecycle;
mod ordered;
mod other_clients;
mod partitions;
mod retries;
mod returns;
mod sick_keys;
mod stuck_keys;
mod tenants;
mod unavailable;
mod undeliverable;
mod waiting;
