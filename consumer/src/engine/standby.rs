//! Finds out whether a single active consumer is the active one, while no delivery shows it.

use std::convert::Infallible;
use std::time::Duration;

use surehop_core::Backoff;
use surehop_core::internal::simulation::between_chores;
use tokio::time::{sleep, timeout};

use super::Subscriber;
use crate::{ConsumerStatus, Control};

const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// A queue's only consumer is its active one.
pub(super) async fn watch(subscriber: &Subscriber, control: &Control) -> Infallible {
    let Subscriber { broker, queue, .. } = subscriber;
    let mut statuses = control.status_changes();
    let is_subscribed = |status: &ConsumerStatus| *status == ConsumerStatus::Consuming;
    let count = async || broker.consuming().channel().await?.find_queue(queue.name()).await.ok();
    loop {
        drop(statuses.wait_for(is_subscribed).await);
        let ask_until_active = async {
            let backoff = Backoff::exponential(Duration::from_millis(50)).cap(LONGEST_PAUSE);
            let mut asked = 0;
            while queue.has_single_active_consumer() && !control.is_active() {
                let counts = timeout(LONGEST_PAUSE, count()).await.ok().flatten();
                if counts.is_some_and(|counts| counts.consumers == 1) {
                    control.report_active(true);
                }
                sleep(between_chores(backoff.wait(asked))).await;
                asked = asked.saturating_add(1);
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            _ = statuses.changed() => {}
            () = ask_until_active => {}
        }
    }
}
