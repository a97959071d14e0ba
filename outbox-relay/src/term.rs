//! One spell as the active relay, from taking the lease to losing or freeing it.

use std::sync::Arc;
use std::time::Duration;

use surehop_migrations::DatabaseError;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, info, warn};

use crate::Relay;
use crate::cycle::{Cycle, is_connection_loss};
use crate::lease::Lease;
use crate::pace::{News, Pace};
use crate::schedule::{Policy, Schedule, SharedSchedule};
use crate::sender::Sender;
use crate::store::{SqlEraser, SqlStore, history};
use crate::vitals::{Caller, Term};

const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) async fn serve(
    relay: &Relay,
    lease: &mut Lease,
    shutdown: &CancellationToken,
) -> Result<(), DatabaseError> {
    info!(token = lease.token, "this relay is now the active one");
    relay.handle.set_term(Some(Term::new(lease.valid_until)));
    let stop = shutdown.child_token();
    let schedule = SharedSchedule::new(Schedule::new(Policy::of(relay)));
    let sender = Arc::new(Sender::new(relay, schedule.clone(), lease.valid_until));
    let mut sending =
        AbortOnDropHandle::new(tokio::spawn(sender.clone().run(stop.clone()).in_current_span()));
    let mut cycle = Cycle::new(schedule, SqlStore::new(relay, lease.token), SqlEraser::new(relay));
    let news = watch::Sender::new(News::default());
    #[cfg(feature = "log")]
    let follower = relay.follows_log.then(|| crate::log::follow(relay, lease.token, news.clone()));

    let work = async {
        let turns = stop.run_until_cancelled(take_turns(relay, &mut cycle, news.subscribe()));
        let lost_database = turns.await.transpose()?.is_some();
        stop.cancel();

        let wind_down = async {
            // Leaves a part of the grace period for deleting what was confirmed.
            let _ = timeout(relay.grace.mul_f64(0.75), &mut sending).await;
            let mut failures = 0;
            // Marks rest on what was read of a key's other rows, which may be gone.
            while let Err(error) =
                if lost_database { cycle.delete_sent().await } else { cycle.flush().await }
            {
                relay.wait_out(Caller::Cycle, error, &mut failures).await?;
            }
            Ok(())
        };
        let grace = async {
            if lost_database {
                shutdown.cancelled().await;
            }
            sleep(relay.grace).await;
            warn!("the grace period is over; rows that were not deleted will be sent again");
        };
        tokio::select! {
            result = wind_down => result,
            () = grace => Ok(()),
        }
    };
    let result = tokio::select! {
        result = work => result,
        result = keep(relay, lease, &sender, &stop) => result,
        never = history::clean(relay) => match never {},
    };
    drop(sending);
    #[cfg(feature = "log")]
    drop(follower);
    relay.handle.set_term(None);
    if !matches!(timeout(RELEASE_TIMEOUT, lease.release()).await, Ok(Ok(_))) {
        warn!("cannot free the lease; another relay takes over when it expires");
    }
    result
}

/// Returns if the database is lost while rows are in memory: their ids may not hold afterwards.
async fn take_turns(
    relay: &Relay,
    cycle: &mut Cycle<SqlStore, SqlEraser>,
    news: watch::Receiver<News>,
) -> Result<(), DatabaseError> {
    let (mut failures, mut pace) = (0, Pace::new(relay, news));
    loop {
        relay.handle.vitals().in_term(|term| term.turn_began = Some(Instant::now()));
        let progress = match cycle.turn().await {
            Ok(progress) => progress,
            Err(error) => {
                let in_doubt = is_connection_loss(&error) && cycle.knows_rows();
                relay.wait_out(Caller::Cycle, error, &mut failures).await?;
                if in_doubt {
                    info!("starting afresh once the rows that were sent are deleted");
                    return Ok(());
                }
                continue;
            }
        };
        failures = 0;
        relay.handle.vitals().report(Caller::Cycle, true);
        pace.wait_after(&progress).await;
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
            Ok(true) => {
                sender.allow_until(lease.valid_until);
                relay.handle.vitals().in_term(|term| term.lease_valid_until = lease.valid_until);
                relay.handle.vitals().report(Caller::Lease, true);
            }
            Ok(false) => {
                warn!("another relay has taken over, or the lease's row is gone");
                return Ok(());
            }
            Err(error) => {
                relay.wait_out(Caller::Lease, error, &mut failures).await?;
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
