//! Checks a deployment, one server or topic to a file.

mod broker;
mod database;
mod delays;
mod findings;
mod held_keys;
mod later;
mod partitions;
mod policies;
mod probe;
mod redis;
mod routes;
mod text;

use crate::Deployment;
use findings::Findings;
pub use findings::{Finding, Level};

impl Deployment {
    /// Checks versions, the table, the relay, clocks, policies, dead-letter routes, and what is held
    /// or parked. A server that does not answer is a finding too.
    pub async fn doctor(&self) -> Vec<Finding> {
        let (broker, database, redis) =
            tokio::join!(broker::check(self), database::check(self), redis::check(self));
        [broker, database, redis].into_iter().flat_map(Findings::into_vec).collect()
    }

    /// Sends one message of its own through the outbox and its relay, and one through the ladder.
    /// It then removes all that it made. If the future is dropped, one wait queue may stay.
    pub async fn probe(&self) -> Vec<Finding> {
        probe::run(self).await.into_vec()
    }
}
