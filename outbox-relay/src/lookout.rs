//! Looks for what would stop or harm a message, before one comes to show it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use surehop_core::Broker;
use surehop_core::internal::simulation::between_chores;
use surehop_core::internal::{Listed, Role};
use tokio::time::sleep;
use tracing::{error, info};

use crate::rows::store::{Inspector, Obstacle};
use crate::vitals::Vitals;

const INSPECT_EVERY: Duration = Duration::from_secs(10);
const UNTIL_MENDED: Duration = Duration::from_secs(2);
const POLICIES_EVERY: Duration = Duration::from_secs(3600);

/// Keeps what the last inspection of the table found.
pub(crate) struct Lookout {
    pub inspector: Inspector,
    pub reads_log: bool,
    pub vitals: Arc<Vitals>,
}

impl Lookout {
    /// Returns whether all is well. An outage changes nothing, as the relay's own calls report that.
    pub async fn inspect(&mut self) -> bool {
        let Ok(mut obstacles) = self.inspector.obstacles(false).await else { return false };
        obstacles.extend(self.unread_captures(None).await);
        let obstacle = obstacles.iter().find(|found| !found.only_timers).map(ToString::to_string);
        let before = std::mem::replace(&mut self.vitals.lock().obstacle, obstacle.clone());
        match &obstacle {
            _ if obstacle == before => {}
            Some(obstacle) => error!("{obstacle}"),
            None => info!("the table can be relayed again"),
        }
        obstacle.is_none()
    }

    pub async fn unread_captures(&mut self, read_within: Option<Duration>) -> Option<Obstacle> {
        if self.reads_log {
            None
        } else {
            self.inspector.unread_captures(read_within).await.ok()?
        }
    }

    pub async fn keep_inspecting(&mut self, mut is_well: bool) -> Infallible {
        loop {
            sleep(between_chores(if is_well { INSPECT_EVERY } else { UNTIL_MENDED })).await;
            is_well = self.inspect().await;
        }
    }
}

/// A relay can publish to any queue, so it looks at all those that surehop's promise rests on.
pub(crate) async fn watch_policies(broker: &Broker) -> Infallible {
    let role_of = |queue: &Listed| Some(queue.role()).filter(|role| *role != Role::Work);
    loop {
        broker.server().warn_of_policies(role_of).await;
        sleep(between_chores(POLICIES_EVERY)).await;
    }
}
