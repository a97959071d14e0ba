use std::sync::{Arc, OnceLock};
use std::time::Duration;

use metrics::gauge;
use surehop_core::Broker;
use surehop_migrations::{Database, Table};
use tokio::sync::{Notify, watch};

use crate::vitals::{Term, Vitals};
use crate::{Counts, OutboxAdmin};

/// Together within Prometheus's default scrape timeout.
const COUNT_TIMEOUT: Duration = Duration::from_secs(8);
#[cfg(feature = "log")]
const LAG_TIMEOUT: Duration = Duration::from_secs(1);

/// Watches and wakes a running [`Relay`](crate::Relay).
#[derive(Debug, Clone)]
pub struct RelayHandle(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    broker: Broker,
    /// The label and the table, which are known once the relay runs.
    outbox: OnceLock<(String, Database, Table)>,
    nudged: Notify,
    vitals: Vitals,
    log: watch::Sender<LogState>,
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

/// Whether a relay learns of rows from the database's log. Unless it is following, it polls.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum LogState {
    /// It stands by, or its source is not the log.
    Unused,
    /// It is connecting, or catching up.
    Behind,
    /// It is up to date.
    Following,
    /// Something that a person must mend keeps it from reading on.
    Stopped,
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
            nudged: Notify::new(),
            vitals: Vitals::default(),
            log: watch::Sender::new(LogState::Unused),
        }))
    }

    /// Makes the relay poll now. Call it after a commit, to save the wait for the next poll.
    pub fn nudge(&self) {
        self.0.nudged.notify_one();
    }

    /// How the relay is doing now.
    pub fn status(&self) -> RelayStatus {
        let stalled = self.stall().is_some();
        let signs = self.0.vitals.lock();
        RelayStatus {
            active: signs.term.is_some(),
            database_ok: signs.database_ok(),
            broker_ok: self.0.broker.is_connected(),
            log: *self.0.log.borrow(),
            stalled,
        }
    }

    /// Why the relay is [stalled](RelayStatus::stalled), if it is.
    pub fn stall(&self) -> Option<String> {
        let link = self.0.broker.publishing();
        let blocked = (link.is_up() && !link.takes_publishes()).then(|| link.trouble());
        blocked.or_else(|| self.0.vitals.lock().stall().map(str::to_owned))
    }

    /// Counts the rows and sets the `surehop_outbox_` gauges. Call it when you are scraped.
    pub async fn record_gauges(&self) {
        let Some((label, database, table)) = self.0.outbox.get() else { return };
        let admin = OutboxAdmin::new(database, table.clone());
        let set =
            |metric: &'static str, value: f64| gauge!(metric, "outbox" => label.clone()).set(value);
        let counts =
            tokio::time::timeout(COUNT_TIMEOUT, admin.counts()).await.ok().and_then(Result::ok);
        // Unknown is NaN: a stale figure would hide a growing backlog.
        let count =
            |metric, read: fn(&Counts) -> f64| set(metric, counts.as_ref().map_or(f64::NAN, read));
        count("surehop_outbox_backlog_rows", |counts| counts.backlog() as f64);
        count("surehop_outbox_backlog_age_seconds", |counts| counts.backlog_age.as_secs_f64());
        count("surehop_outbox_held_rows", |counts| counts.held as f64);
        count("surehop_outbox_parked_rows", |counts| counts.parked as f64);
        count("surehop_outbox_scheduled_rows", |counts| counts.scheduled as f64);
        set("surehop_outbox_relay_active", u8::from(self.status().active).into());
        set("surehop_outbox_relay_ready", u8::from(self.status().is_ready()).into());
        // Also when polling, as a slot that no relay reads fills the server's disk.
        #[cfg(feature = "log")]
        {
            let log = crate::LogAdmin::new(database, table.clone());
            let lag = match tokio::time::timeout(LAG_TIMEOUT, log.status()).await {
                Ok(Ok(status)) => status.map_or(0.0, |status| status.lag.as_secs_f64()),
                _ => f64::NAN,
            };
            set("surehop_outbox_log_lag_seconds", lag);
        }
    }

    pub(crate) fn set_outbox(&self, label: String, database: &Database, table: &Table) {
        let _ = self.0.outbox.set((label, database.clone(), table.clone()));
    }

    pub(crate) async fn nudged(&self) {
        self.0.nudged.notified().await;
    }

    /// `None` when it stands by.
    pub(crate) fn set_term(&self, term: Option<Term>) {
        self.0.vitals.lock().term = term;
        self.set_log(LogState::Unused);
    }

    /// Returns the state before.
    pub(crate) fn set_log(&self, state: LogState) -> LogState {
        self.0.log.send_replace(state)
    }

    pub(crate) fn vitals(&self) -> &Vitals {
        &self.0.vitals
    }
}
