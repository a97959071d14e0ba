//! The harness as its users meet it, and the broker in memory beside a real one.

mod assertions;
mod conformance;
mod later;
mod order_saga;
mod order_timeout;
mod own_database;
mod switches;
mod time;

use std::time::Duration;

const MINUTE: Duration = Duration::from_secs(60);
const DAY: Duration = Duration::from_secs(86_400);
