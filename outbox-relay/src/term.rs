//! A term: the time for which one relay is the active one, from taking the lease to losing or
//! freeing it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_all;
use surehop_core::Broker;
use surehop_migrations::DatabaseError;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, info, warn};

use crate::database_backoff::DatabaseBackoff;
use crate::lease::Lease;
use crate::outbox_table::OutboxTable;
use crate::pace::{News, Pace, Pacing};
use crate::rows::cycle::Cycle;
use crate::rows::sequencer::{Policy, Sequencer, SharedSequencer};
use crate::rows::store::{Decoder, SqlEraser, SqlStore, history};
use crate::schedules::Scheduler;
use crate::sender::{Sender, SenderSettings};
use crate::vitals::{Caller, Term, Vitals};

const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);
/// The part of the grace period that is spent waiting for confirms. The rest is for deleting the
/// rows that were confirmed.
const GRACE_FOR_CONFIRMS: f64 = 0.75;

type SqlCycle = Cycle<SqlStore, SqlEraser>;
type Result<T> = std::result::Result<T, DatabaseError>;

/// What each term starts from. Nothing that a term learns of the table outlives it.
pub(crate) struct Terms {
    pub outbox: OutboxTable,
    pub broker: Broker,
    pub policy: Policy,
    pub decoder: Decoder,
    pub sending: SenderSettings,
    pub history: Option<Duration>,
    pub pacing: Pacing,
    pub grace: Duration,
    /// `None` if the source is not the log.
    #[cfg(feature = "log")]
    pub captures: Option<Vec<crate::Capture>>,
    pub vitals: Arc<Vitals>,
    pub nudges: Arc<Notify>,
    pub scheduler_nudges: Arc<Notify>,
}

/// Why a term's relaying ends.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    /// The relay is told to stop, or cannot reach the broker.
    Stop,
    /// The cycle can no longer trust the ids that it has in memory.
    DatabaseLost,
}

impl Terms {
    /// Relays for as long as this relay keeps `lease`, and then frees that.
    pub async fn serve(&self, lease: &mut Lease, shutdown: &CancellationToken) -> Result<()> {
        info!(token = lease.token, "this relay is now the active one");
        self.vitals.set_term(Some(Term::new(lease.valid_until)));
        let result = self.work(lease, shutdown).await;
        self.vitals.set_term(None);
        if !matches!(timeout(RELEASE_TIMEOUT, lease.release()).await, Ok(Ok(_))) {
            warn!("cannot free the lease; another relay takes over when it expires");
        }
        result
    }

    /// Every task that it starts ends when it returns.
    async fn work(&self, lease: &mut Lease, shutdown: &CancellationToken) -> Result<()> {
        let stop = shutdown.child_token();
        let sequencer = SharedSequencer::new(Sequencer::new(self.policy.clone()));

        let (vitals, valid_until) = (self.vitals.clone(), lease.valid_until);
        let sender =
            Sender::new(&self.broker, &self.sending, sequencer.clone(), vitals, valid_until);
        let sender = Arc::new(sender);
        let sending = sender.clone().run(stop.clone());
        let mut sending = AbortOnDropHandle::new(tokio::spawn(sending));

        let store = SqlStore::new(&self.outbox, self.decoder.clone(), lease.token);
        let eraser = SqlEraser::new(&self.outbox, self.history.is_some());
        let mut cycle = Cycle::new(sequencer, store, eraser);

        let news = watch::Sender::new(News::default());
        let pace = Pace::new(self.pacing, self.nudges.clone(), news.subscribe());
        #[cfg(feature = "log")]
        let follower = self.captures.clone().map(|captures| {
            let (vitals, nudges) = (self.vitals.clone(), self.nudges.clone());
            crate::log::follow(self.outbox.clone(), captures, lease.token, news, vitals, nudges)
        });

        let scheduler = Scheduler::new(&self.outbox, self.pacing, self.nudges.clone());
        let scheduling = scheduler.run(self.scheduler_nudges.clone()).in_current_span();
        let mut endless = vec![AbortOnDropHandle::new(tokio::spawn(scheduling))];
        #[cfg(feature = "log")]
        endless.extend(follower);

        let relay = async {
            let turns = stop.run_until_cancelled(self.take_turns(&mut cycle, pace));
            let ending = turns.await.unwrap_or(Ok(Ending::Stop))?;
            stop.cancel();
            tokio::select! {
                result = self.wind_down(&mut cycle, &mut sending) => result,
                () = self.grace_period(ending, shutdown) => Ok(()),
            }
        };
        tokio::select! {
            result = relay => result,
            result = self.keep_lease(lease, &sender, &stop) => result,
            (Err(ended), ..) = select_all(&mut endless) => match ended.try_into_panic() {
                Ok(panic) => std::panic::resume_unwind(panic),
                Err(_runtime_shuts_down) => Ok(()),
            },
            never = history::clean(&self.outbox, self.history) => match never {},
        }
    }

    async fn take_turns(&self, cycle: &mut SqlCycle, mut pace: Pace) -> Result<Ending> {
        let mut backoff = DatabaseBackoff::new(&self.vitals, Caller::Cycle);
        loop {
            self.vitals.in_term(|term| term.turn_began = Some(Instant::now()));
            match cycle.turn().await {
                Ok(progress) => {
                    backoff.succeeded();
                    self.vitals.in_term(|term| term.timer_trouble = cycle.timer_trouble());
                    pace.wait_after(&progress).await;
                }
                Err(error) => {
                    backoff.wait_after(error).await?;
                    if cycle.ids_are_in_doubt() {
                        info!("starting afresh once the rows that were sent are deleted");
                        return Ok(Ending::DatabaseLost);
                    }
                }
            }
        }
    }

    /// Waits for the outstanding verdicts, and brings the table up to date with them.
    async fn wind_down(
        &self,
        cycle: &mut SqlCycle,
        sending: &mut AbortOnDropHandle<()>,
    ) -> Result<()> {
        let _ = timeout(self.grace.mul_f64(GRACE_FOR_CONFIRMS), sending).await;
        let mut backoff = DatabaseBackoff::new(&self.vitals, Caller::Cycle);
        loop {
            match cycle.flush().await {
                Ok(()) => return Ok(()),
                Err(error) => backoff.wait_after(error).await?,
            }
        }
    }

    /// After a lost database there is no hurry until a shutdown comes: leaving the sent rows
    /// undeleted would only send them twice.
    async fn grace_period(&self, ending: Ending, shutdown: &CancellationToken) {
        if ending == Ending::DatabaseLost {
            shutdown.cancelled().await;
        }
        sleep(self.grace).await;
        warn!("the grace period is over; rows that were not deleted will be sent again");
    }

    /// Renews the lease, and returns if another relay has taken it.
    async fn keep_lease(
        &self,
        lease: &mut Lease,
        sender: &Sender,
        stop: &CancellationToken,
    ) -> Result<()> {
        let mut backoff = DatabaseBackoff::new(&self.vitals, Caller::Lease);
        let mut broker_seen = Instant::now();
        loop {
            match lease.renew(self.vitals.trouble(&self.broker)).await {
                Ok(true) => {
                    sender.allow_until(lease.valid_until);
                    self.vitals.in_term(|term| term.lease_valid_until = lease.valid_until);
                    backoff.succeeded();
                }
                Ok(false) => {
                    warn!("another relay has taken over, or the lease's row is gone");
                    return Ok(());
                }
                Err(error) => {
                    backoff.wait_after(error).await?;
                    continue;
                }
            }
            if self.broker.is_connected() {
                broker_seen = Instant::now();
            } else if broker_seen.elapsed() > lease.duration && !stop.is_cancelled() {
                warn!("the broker is out of reach; leaving the lease to a relay that can reach it");
                stop.cancel();
            }
            sleep(lease.duration / 6).await;
        }
    }
}
