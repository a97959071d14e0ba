use std::collections::HashSet;
use std::time::Duration;

use futures_util::FutureExt;
use surehop_core::internal::{Limits, has_stray_wildcard};
use surehop_core::{Backoff, Broker};
use surehop_migrations::internal::Dialect;
use surehop_migrations::{Database, Table};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, info_span};

use crate::lease::Lease;
use crate::lookout::Lookout;
use crate::outbox_table::OutboxTable;
use crate::pace::Pacing;
use crate::rows::sequencer::Policy;
use crate::rows::store::{Decoder, Inspector};
use crate::schedules::ScheduleOrder;
use crate::sender::SenderSettings;
use crate::side_tables::Refusals;
use crate::standby::Standby;
use crate::term::Terms;
use crate::{DestinationLimit, RelayError, RelayHandle, Schedule, ScheduleChange};

const HOUR: Duration = Duration::from_secs(3600);
const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);

/// Publishes the rows of one outbox table. Run as many as you like: one is active, and the rest
/// stand by.
///
/// ```no_run
/// # use surehop_outbox_relay::*;
/// # async fn run(database: Database, broker: Broker) -> Result<(), Box<dyn std::error::Error>> {
/// let mail = DestinationLimit::exchange("mail", Limiter::window("100/1s".parse()?));
/// Relay::new(database, &broker).max_attempts(5).limit(mail).run(shutdown_signal()?).await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use]
pub struct Relay {
    database: Database,
    broker: Broker,
    table: Table,
    name: Option<String>,
    max_attempts: u32,
    backoff: Backoff,
    max_in_flight: usize,
    max_body: usize,
    lease: Duration,
    idle_poll: Duration,
    /// Takes the place of `lease` and `idle_poll`.
    pacing: Option<Pacing>,
    publish_timeout: Duration,
    grace: Duration,
    history: Option<Duration>,
    limits: Vec<DestinationLimit>,
    schedules: Vec<ScheduleOrder>,
    handle: RelayHandle,
    #[cfg(feature = "log")]
    captures: Vec<crate::Capture>,
    #[cfg(feature = "log")]
    follows_log: bool,
    notify: bool,
}

impl Relay {
    /// A relay for `surehop_outbox` in a [`Database`] or a `&sqlx::Pool`.
    pub fn new(database: impl Into<Database>, broker: &Broker) -> Self {
        Self {
            database: database.into(),
            broker: broker.clone(),
            table: Table::default(),
            name: None,
            max_attempts: 20,
            backoff: Backoff::exponential(Duration::from_secs(1)).cap(Duration::from_secs(15)),
            max_in_flight: 4000,
            max_body: Limits::DEFAULT.body,
            lease: Duration::from_secs(6),
            idle_poll: Duration::from_millis(50),
            pacing: None,
            publish_timeout: Duration::from_secs(30),
            grace: Duration::from_secs(10),
            history: None,
            limits: Vec::new(),
            schedules: Vec::new(),
            handle: RelayHandle::new(broker),
            #[cfg(feature = "log")]
            captures: Vec::new(),
            #[cfg(feature = "log")]
            follows_log: false,
            notify: false,
        }
    }

    /// Relays another table.
    pub fn table(mut self, table: Table) -> Self {
        self.table = table;
        self
    }

    /// The `outbox` label in logs and metrics. Default: the table's name.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Parks a row after this many failures of its own. Outages and full queues do not count.
    /// Default: 20.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.max_attempts = attempts;
        self
    }

    /// The waits between a row's attempts. Default: 1 s, doubling to 15 s.
    pub fn backoff(mut self, backoff: Backoff) -> Self {
        self.backoff = backoff;
        self
    }

    /// The most rows that are published and not yet deleted, and so the most that a crash sends
    /// twice. Default: 4,000.
    pub fn max_in_flight(mut self, rows: usize) -> Self {
        self.max_in_flight = rows;
        self
    }

    /// Parks a row with a larger body. Default: 16 MiB.
    pub fn max_body(mut self, bytes: usize) -> Self {
        self.max_body = bytes;
        self
    }

    /// How long the others wait for an active relay that has gone silent. Default: 6 s.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.lease = lease;
        self
    }

    /// The time between polls once a second has passed without work. Default: 50 ms.
    pub fn idle_poll(mut self, interval: Duration) -> Self {
        self.idle_poll = interval;
        self
    }

    /// How long to wait for a confirm before sending the row again. Default: 30 s.
    pub fn publish_timeout(mut self, timeout: Duration) -> Self {
        self.publish_timeout = timeout;
        self
    }

    /// How long a stop waits for outstanding confirms and deletes. Default: 10 s.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.grace = grace;
        self
    }

    /// Records each sent id for this long, for [`OutboxAdmin::sent_at`](crate::OutboxAdmin::sent_at).
    pub fn history(mut self, retention: Duration) -> Self {
        self.history = Some(retention);
        self
    }

    /// Adds a limit for one destination. The relay does not start if that is missing on the broker.
    pub fn limit(mut self, limit: DestinationLimit) -> Self {
        self.limits.push(limit);
        self
    }

    /// Sets a schedule when the relay starts. The relay also runs every other one in the table.
    pub fn schedule(mut self, schedule: Schedule) -> Self {
        self.schedules.push(ScheduleOrder::Set(Box::new(schedule)));
        self
    }

    /// Also wakes on PostgreSQL's `NOTIFY`, which needs a direct connection.
    pub fn notify(mut self) -> Self {
        self.notify = true;
        self
    }

    /// Learns of new rows from the database's log, in place of polling. The log must be
    /// [set up](crate::LogAdmin::set_up).
    #[cfg(feature = "log")]
    pub fn follow_log(mut self) -> Self {
        self.follows_log = true;
        self
    }

    /// Follows the log, and also sends the changes of another table.
    #[cfg(feature = "log")]
    pub fn capture(mut self, capture: crate::Capture) -> Self {
        self.captures.push(capture);
        self.follow_log()
    }

    /// A handle to watch and wake this relay while it runs.
    pub fn handle(&self) -> RelayHandle {
        self.handle.clone()
    }

    /// Relays until `shutdown` resolves, then settles what is in flight and frees the lease.
    /// It waits for a database or broker that is not there yet.
    ///
    /// Dropping the future is as safe as a crash: some rows may be sent twice.
    pub async fn run(self, shutdown: impl Future<Output = ()>) -> Result<(), RelayError> {
        self.check()?;
        self.broker.links().publishing().start();
        let label = self.name.clone().unwrap_or_else(|| self.table.to_string());
        let span = info_span!("relay", outbox = label);
        let outbox = OutboxTable {
            database: self.database.clone(),
            table: self.table.clone(),
            label,
            refusals: Refusals::default(),
        };
        self.handle.set_outbox(outbox.clone());
        #[cfg(feature = "postgres")]
        let _listener = self.notify.then(|| crate::notify::listen(&outbox, self.handle.nudges()));
        let stop = CancellationToken::new();
        let inspector = Inspector::new(&self.database, &self.table, self.history.is_some());
        #[cfg(feature = "log")]
        let reads_log = self.follows_log;
        #[cfg(not(feature = "log"))]
        let reads_log = false;
        let lookout = Lookout { inspector, reads_log, vitals: self.handle.vitals() };
        let mut work = self.assemble(outbox).run(lookout, &stop).instrument(span).boxed();
        tokio::select! {
            result = &mut work => return result,
            () = shutdown => stop.cancel(),
        }
        work.await
    }

    /// Gives each part of the running relay the settings that it needs.
    fn assemble(self, outbox: OutboxTable) -> Standby {
        let broker = self.broker;
        let vitals = self.handle.vitals();
        let pacing = self.pacing.unwrap_or(Pacing::usual(self.lease, self.idle_poll));
        let limiters: Vec<_> = self.limits.iter().map(|limit| limit.limiter.clone()).collect();
        #[cfg(feature = "log")]
        let captures = self.follows_log.then_some(self.captures);
        let terms = Terms {
            outbox: outbox.clone(),
            broker: broker.clone(),
            policy: Policy::new(
                self.max_attempts,
                self.backoff,
                self.max_in_flight,
                limiters.len(),
            ),
            decoder: Decoder::new(self.max_body, self.limits.clone()),
            sending: SenderSettings {
                label: outbox.label.clone(),
                publish_timeout: self.publish_timeout,
                max_body: self.max_body,
                limiters,
            },
            history: self.history,
            pacing,
            grace: self.grace,
            #[cfg(feature = "log")]
            captures: captures.clone(),
            vitals: vitals.clone(),
            nudges: self.handle.nudges(),
            scheduler_nudges: self.handle.scheduler_nudges(),
        };
        Standby {
            lease: Lease::new(&outbox, broker.links().name(), pacing.lease),
            schedules: self.schedules,
            limits: self.limits,
            #[cfg(feature = "log")]
            captures,
            outbox,
            broker,
            vitals,
            terms,
        }
    }

    fn invalid_setting(&self) -> Option<String> {
        let Self { lease, idle_poll, .. } = self;
        let limited =
            HashSet::<_>::from_iter(self.limits.iter().map(DestinationLimit::destination));
        let mut limited_keys = self.limits.iter().filter_map(|limit| limit.routing_key.as_ref());
        let problem = if self.max_attempts == 0 {
            "max_attempts must be at least 1".into()
        } else if self.max_in_flight == 0 {
            "max_in_flight must be at least 1".into()
        } else if !(Duration::from_secs(1)..=HOUR).contains(lease) {
            format!("lease must be from 1s to 1h, and is {lease:?}")
        } else if !(Duration::from_millis(1)..=HOUR).contains(idle_poll) {
            format!("idle_poll must be from 1ms to 1h, and is {idle_poll:?}")
        } else if limited.len() < self.limits.len() {
            "two limits are for one exchange and routing key, and a row counts for only one".into()
        } else if let Some(key) = limited_keys.find(|key| has_stray_wildcard(key)) {
            format!(
                "the limit on {key:?} has a * inside a word; it is a wildcard only as in mail.*"
            )
        } else if self.publish_timeout.is_zero() {
            "publish_timeout must be above zero".into()
        } else if self.history.is_some_and(|retention| retention > CENTURY) {
            "history must be at most 100 years".into()
        } else if self.notify && self.database.dialect() != Dialect::Postgres {
            "NOTIFY exists only on PostgreSQL".into()
        } else {
            return None;
        };
        Some(problem)
    }
}

// For the worker and the test harness.
#[doc(hidden)]
impl Relay {
    /// The worker's file can also pause, resume and remove a schedule at each start.
    pub fn change_schedule(mut self, name: &str, change: ScheduleChange) -> Self {
        self.schedules.push(ScheduleOrder::Change(name.to_owned(), change));
        self
    }

    /// Sets the file's schedules at the start, and tells one that it has renamed from a new one.
    pub fn schedules_of_file(mut self, schedules: Vec<Schedule>) -> Self {
        self.schedules.push(ScheduleOrder::SetFromFile(schedules));
        self
    }

    /// Sets the lease and all polling at once, with no bounds.
    pub fn pacing(mut self, pacing: Pacing) -> Self {
        self.pacing = Some(pacing);
        self
    }

    /// Whether it learns of rows by `NOTIFY` or from the database's log.
    pub fn listens_to_the_database(&self) -> bool {
        #[cfg(feature = "log")]
        if self.follows_log {
            return true;
        }
        self.notify
    }

    pub fn outbox(&self) -> (&Database, &Table) {
        (&self.database, &self.table)
    }

    /// Refuses the settings that `run` would refuse.
    pub fn check(&self) -> Result<(), RelayError> {
        self.schedules.iter().try_for_each(ScheduleOrder::check)?;
        match self.invalid_setting() {
            Some(problem) => Err(RelayError::Invalid(problem)),
            None => Ok(()),
        }
    }
}
