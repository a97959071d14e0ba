//! One spell as the active relay, from taking the lease to losing or freeing it.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use surehop_migrations::DatabaseError;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, info, warn};

use crate::Relay;
use crate::cycle::Cycle;
use crate::lease::Lease;
use crate::schedule::{Policy, Schedule, SharedSchedule};
use crate::sender::Sender;
use crate::store::{SqlEraser, SqlStore, history};

const BUSY_POLL: Duration = Duration::from_millis(5);
/// With thousands of rows in hand, fewer and larger statements cost the database less.
const STOCKED_POLL: Duration = Duration::from_millis(20);
const IDLE_AFTER: Duration = Duration::from_secs(1);
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) async fn serve(
    relay: &Relay,
    lease: &mut Lease,
    shutdown: &CancellationToken,
) -> Result<(), DatabaseError> {
    info!(token = lease.token, "this relay is now the active one");
    relay.handle.set_active(true);
    let stop = shutdown.child_token();
    let schedule = SharedSchedule::new(Schedule::new(Policy::of(relay)));
    let sender = Arc::new(Sender::new(relay, schedule.clone(), lease.valid_until));
    let mut sending =
        AbortOnDropHandle::new(tokio::spawn(sender.clone().run(stop.clone()).in_current_span()));
    let mut cycle = Cycle::new(schedule, SqlStore::new(relay, lease.token), SqlEraser::new(relay));

    let work = async {
        stop.run_until_cancelled(poll(relay, &mut cycle)).await.transpose()?;
        let wind_down = async {
            // Leaves a part of the grace period for deleting what was confirmed.
            let _ = timeout(relay.grace.mul_f64(0.75), &mut sending).await;
            let mut failures = 0;
            while let Err(error) = cycle.flush().await {
                relay.wait_out(error, &mut failures).await?;
            }
            Ok(())
        };
        timeout(relay.grace, wind_down).await.unwrap_or_else(|_| {
            warn!("the grace period is over; rows that were not deleted will be sent again");
            Ok(())
        })
    };
    let result = tokio::select! {
        result = work => result,
        result = keep(relay, lease, &sender, &stop) => result,
        never = history::clean(relay) => match never {},
    };
    drop(sending);
    relay.handle.set_active(false);
    if !matches!(timeout(RELEASE_TIMEOUT, lease.release()).await, Ok(Ok(_))) {
        warn!("cannot free the lease; another relay takes over when it expires");
    }
    result
}

async fn poll(
    relay: &Relay,
    cycle: &mut Cycle<SqlStore, SqlEraser>,
) -> Result<Infallible, DatabaseError> {
    let (mut failures, mut last_work) = (0, Instant::now());
    loop {
        let progress = match cycle.turn().await {
            Ok(progress) => progress,
            Err(error) => {
                relay.wait_out(error, &mut failures).await?;
                continue;
            }
        };
        failures = 0;
        relay.handle.set_database_ok(true);
        if progress.worked {
            last_work = Instant::now();
        }
        let interval = match last_work.elapsed() < IDLE_AFTER {
            true if cycle.is_well_stocked() => STOCKED_POLL,
            true => BUSY_POLL,
            false => Duration::MAX,
        };
        let wait = progress.come_back_in.min(interval).min(relay.idle_poll);
        if wait.is_zero() {
            tokio::task::yield_now().await;
        } else {
            let _ = timeout(wait, pin!(relay.handle.nudged())).await;
        }
    }
}

/// Renews the lease, and returns if another relay has taken it.
async fn keep(
    relay: &Relay,
    lease: &mut Lease,
    sender: &Sender,
    stop: &CancellationToken,
) -> Result<(), DatabaseError> {
    let (mut failures, mut broker_seen) = (0, Instant::now());
    loop {
        match lease.renew().await {
            Ok(true) => sender.allow_until(lease.valid_until),
            Ok(false) => {
                warn!("another relay has taken over");
                return Ok(());
            }
            Err(error) => {
                relay.wait_out(error, &mut failures).await?;
                continue;
            }
        }
        failures = 0;
        if relay.broker.is_connected() {
            broker_seen = Instant::now();
        } else if broker_seen.elapsed() > relay.lease && !stop.is_cancelled() {
            warn!("the broker is out of reach; leaving the lease to a relay that can reach it");
            stop.cancel();
        }
        sleep(relay.lease / 6).await;
    }
}
