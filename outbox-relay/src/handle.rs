use std::sync::{Arc, OnceLock};
use std::time::Duration;

use metrics::gauge;
use surehop_core::Broker;
use tokio::sync::Notify;

use crate::outbox_table::OutboxTable;
use crate::vitals::{LogState, Vitals};
use crate::{Counts, OutboxAdmin};

/// Together within Prometheus's default scrape timeout.
const COUNT_TIMEOUT: Duration = Duration::from_secs(8);
const LAG_TIMEOUT: Duration = Duration::from_millis(900);

/// Watches and wakes a running [`Relay`](crate::Relay).
///
/// ```no_run
/// # use surehop_outbox_relay::RelayHandle;
/// /// For an application's own health check. The handle is from `relay.handle()`.
/// fn trouble(relay: &RelayHandle) -> Option<String> {
///     relay.trouble().or_else(|| relay.log_trouble())
/// }
/// ```
#[derive(Debug, Clone)]
pub struct RelayHandle(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    broker: Broker,
    /// It is known once the relay runs.
    outbox: OnceLock<OutboxTable>,
    nudges: Arc<Notify>,
    scheduler_nudges: Arc<Notify>,
    vitals: Arc<Vitals>,
}

/// How a relay is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct RelayStatus {
    /// Whether it holds the lease.
    pub active: bool,
    /// Whether the last database call of each of its tasks worked.
    pub database_ok: bool,
    /// Whether it is connected to the broker.
    pub broker_ok: bool,
    /// What it does with the database's log.
    pub log: LogState,
    /// Whether a row that commits now would not be sent, or not safely, although no call has failed.
    /// [`RelayHandle::stall`] says why.
    pub stalled: bool,
}

impl RelayStatus {
    /// Whether it is relaying, or could take over now.
    pub fn is_ready(self) -> bool {
        self.database_ok && self.broker_ok && !self.stalled
    }
}

impl RelayHandle {
    pub(crate) fn new(broker: &Broker) -> Self {
        Self(Arc::new(Shared {
            broker: broker.clone(),
            outbox: OnceLock::new(),
            nudges: Arc::default(),
            scheduler_nudges: Arc::default(),
            vitals: Arc::default(),
        }))
    }

    /// Makes the relay poll now. Call it after a commit, to save the wait for the next poll.
    pub fn nudge(&self) {
        self.0.nudges.notify_one();
    }

    /// Makes the relay look for changed schedules now. `nudge` does not, as a query for each commit
    /// would be a waste.
    #[doc(hidden)]
    pub fn nudge_scheduler(&self) {
        self.0.scheduler_nudges.notify_one();
    }

    /// How the relay is doing now.
    pub fn status(&self) -> RelayStatus {
        let stalled = self.stall().is_some();
        let signs = self.0.vitals.lock();
        RelayStatus {
            active: signs.term.is_some(),
            database_ok: signs.database_ok(),
            broker_ok: self.0.broker.is_connected(),
            log: signs.log.unwrap_or(LogState::Unused),
            stalled,
        }
    }

    /// Why the relay is [stalled](RelayStatus::stalled), if it is.
    pub fn stall(&self) -> Option<String> {
        self.0.vitals.stall(&self.0.broker)
    }

    /// Why the relay is not [ready](RelayStatus::is_ready), if it is not.
    pub fn trouble(&self) -> Option<String> {
        self.0.vitals.trouble(&self.0.broker)
    }

    /// Why the log is [stopped](LogState::Stopped), if it is, with the fix.
    pub fn log_trouble(&self) -> Option<String> {
        let signs = self.0.vitals.lock();
        (signs.log == Some(LogState::Stopped)).then(|| signs.log_stop.clone())
    }

    /// Counts the rows and sets the `surehop_outbox_` gauges. Call it when you are scraped.
    pub async fn record_gauges(&self) {
        let Some(OutboxTable { database, table, label, .. }) = self.0.outbox.get() else { return };
        // Unknown is NaN: a stale figure would hide a growing backlog.
        let set = |metric: &'static str, value: Option<f64>| {
            gauge!(metric, "outbox" => label.clone()).set(value.unwrap_or(f64::NAN));
        };

        let admin = OutboxAdmin::new(database, table.clone());
        let counts = answer_within(COUNT_TIMEOUT, admin.counts()).await;
        let count = |metric, read: fn(&Counts) -> f64| set(metric, counts.as_ref().map(read));
        count("surehop_outbox_backlog_rows", |counts| counts.backlog() as f64);
        count("surehop_outbox_backlog_age_seconds", |counts| counts.backlog_age.as_secs_f64());
        count("surehop_outbox_held_rows", |counts| counts.held as f64);
        count("surehop_outbox_parked_rows", |counts| counts.parked as f64);
        count("surehop_outbox_scheduled_rows", |counts| counts.scheduled as f64);

        let status = self.status();
        set("surehop_outbox_relay_active", Some(status.active.into()));
        set("surehop_outbox_relay_ready", Some(status.is_ready().into()));

        let schedule_lag = answer_within(LAG_TIMEOUT, admin.schedule_lag()).await;
        set("surehop_outbox_schedule_lag_seconds", schedule_lag.map(|lag| lag.as_secs_f64()));

        // Also when polling, as a slot that no relay reads fills the server's disk.
        #[cfg(feature = "log")]
        {
            let log = crate::LogAdmin::new(database, table.clone());
            let status = answer_within(LAG_TIMEOUT, log.status()).await;
            let lag = status.map(|set_up| set_up.map_or(0.0, |status| status.lag.as_secs_f64()));
            set("surehop_outbox_log_lag_seconds", lag);
        }
    }

    pub(crate) fn set_outbox(&self, outbox: OutboxTable) {
        let _ = self.0.outbox.set(outbox);
    }

    pub(crate) fn nudges(&self) -> Arc<Notify> {
        self.0.nudges.clone()
    }

    pub(crate) fn scheduler_nudges(&self) -> Arc<Notify> {
        self.0.scheduler_nudges.clone()
    }

    pub(crate) fn vitals(&self) -> Arc<Vitals> {
        self.0.vitals.clone()
    }
}

async fn answer_within<T, E>(
    limit: Duration,
    call: impl Future<Output = Result<T, E>>,
) -> Option<T> {
    tokio::time::timeout(limit, call).await.ok()?.ok()
}
