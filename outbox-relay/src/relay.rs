use std::time::Duration;

use futures_util::FutureExt;

use surehop_core::internal::Limits;
use surehop_core::{Backoff, Broker};
use surehop_migrations::{Database, DatabaseError, SchemaError, Table, check_schema};
use surehop_producer::Limiter;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, info_span, warn};

use crate::lease::{Bid, Lease};
use crate::lookout::{Lookout, watch_policies};
use crate::store::Inspector;
use crate::vitals::Caller;
use crate::{RelayHandle, term};

/// Short, so that a standby takes over at once after a clean stop.
const STANDBY_POLL: Duration = Duration::from_millis(200);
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
    pub(crate) database: Database,
    pub(crate) broker: Broker,
    pub(crate) table: Table,
    pub(crate) name: Option<String>,
    pub(crate) max_attempts: u32,
    pub(crate) backoff: Backoff,
    pub(crate) max_in_flight: usize,
    pub(crate) max_body: usize,
    pub(crate) lease: Duration,
    pub(crate) idle_poll: Duration,
    pub(crate) publish_timeout: Duration,
    pub(crate) grace: Duration,
    pub(crate) history: Option<Duration>,
    pub(crate) limits: Vec<DestinationLimit>,
    pub(crate) handle: RelayHandle,
    #[cfg(feature = "log")]
    pub(crate) captures: Vec<crate::Capture>,
    #[cfg(feature = "log")]
    pub(crate) follows_log: bool,
    notify: bool,
}

/// A send rate for one destination. Rows over it wait, and hold back no other destination.
#[derive(Debug, Clone)]
pub struct DestinationLimit {
    pub(crate) exchange: String,
    pub(crate) routing_key: Option<String>,
    pub(crate) limiter: Limiter,
}

impl DestinationLimit {
    /// Limits all rows for `exchange` together.
    pub fn exchange(exchange: impl Into<String>, limiter: Limiter) -> Self {
        Self { exchange: exchange.into(), routing_key: None, limiter }
    }

    /// Limits the rows with exactly this exchange and routing key. It wins over a limit on the
    /// whole exchange.
    pub fn route(
        exchange: impl Into<String>,
        routing_key: impl Into<String>,
        limiter: Limiter,
    ) -> Self {
        Self { routing_key: Some(routing_key.into()), ..Self::exchange(exchange, limiter) }
    }
}

/// Why a relay stopped. An outage of the database or the broker is no such reason.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RelayError {
    /// A setting is out of range, or does not go with another.
    #[error("invalid relay setting: {0}")]
    Invalid(String),
    /// The tables are not those that this release works with.
    #[error(transparent)]
    Schema(#[from] SchemaError),
    /// The database cannot work as it is set up.
    #[error(transparent)]
    Database(#[from] DatabaseError),
    /// The database is not ready for its log to be read.
    #[cfg(feature = "log")]
    #[error(transparent)]
    Log(crate::LogError),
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
            publish_timeout: Duration::from_secs(30),
            grace: Duration::from_secs(10),
            history: None,
            limits: Vec::new(),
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

    /// Adds a limit for one destination.
    pub fn limit(mut self, limit: DestinationLimit) -> Self {
        self.limits.push(limit);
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
        self.broker.publishing().start();
        self.handle.set_outbox(self.label(), &self.database, &self.table);
        let stop = CancellationToken::new();
        let mut work =
            self.work(&stop).instrument(info_span!("relay", outbox = self.label())).boxed();
        tokio::select! {
            result = &mut work => return result,
            () = shutdown => stop.cancel(),
        }
        work.await
    }

    pub(crate) fn label(&self) -> String {
        self.name.clone().unwrap_or_else(|| self.table.to_string())
    }

    #[doc(hidden)]
    pub fn check(&self) -> Result<(), RelayError> {
        let is_postgres = self.database.dialect().pick(true, false, false);
        let Self { lease, idle_poll, .. } = self;
        Err(RelayError::Invalid(if self.max_attempts == 0 {
            "max_attempts must be at least 1".into()
        } else if self.max_in_flight == 0 {
            "max_in_flight must be at least 1".into()
        } else if !(Duration::from_secs(1)..=HOUR).contains(lease) {
            format!("lease must be from 1s to 1h, and is {lease:?}")
        } else if !(Duration::from_millis(1)..=HOUR).contains(idle_poll) {
            format!("idle_poll must be from 1ms to 1h, and is {idle_poll:?}")
        } else if self.publish_timeout.is_zero() {
            "publish_timeout must be above zero".into()
        } else if self.history.is_some_and(|retention| retention > CENTURY) {
            "history must be at most 100 years".into()
        } else if self.notify && !is_postgres {
            "NOTIFY exists only on PostgreSQL".into()
        } else if self.notify && self.database.is_pooled() {
            "NOTIFY needs a direct connection, and does not work through a pooler".into()
        } else {
            return Ok(());
        }))
    }

    async fn work(&self, stop: &CancellationToken) -> Result<(), RelayError> {
        #[cfg(feature = "postgres")]
        let _listener = self.notify.then(|| crate::notify::listen(self));
        #[cfg(feature = "log")]
        if self.follows_log {
            stop.run_until_cancelled(crate::log::check_at_start(self).boxed()).await.transpose()?;
        }
        let inspector = Inspector::new(&self.database, &self.table, self.history.is_some());
        let mut lookout = Lookout { inspector, handle: self.handle() };
        let start = async {
            self.wait_for_schema().await?;
            Ok::<_, RelayError>(lookout.inspect().await)
        };
        let Some(is_well) = stop.run_until_cancelled(start.boxed()).await.transpose()? else {
            return Ok(());
        };
        tokio::select! {
            result = self.serve_terms(stop).boxed() => result,
            never = lookout.keep_inspecting(is_well).boxed() => match never {},
            never = watch_policies(&self.broker).boxed() => match never {},
        }
    }

    async fn wait_for_schema(&self) -> Result<(), RelayError> {
        let mut failures = 0;
        loop {
            match check_schema(&self.database, &self.table).await {
                Err(SchemaError::Database(error)) => {
                    self.wait_out(Caller::Lease, error, &mut failures).await?
                }
                result => return Ok(result?),
            }
        }
    }

    async fn serve_terms(&self, stop: &CancellationToken) -> Result<(), RelayError> {
        let mut lease = Lease::new(self);
        while let Some(acquired) = stop.run_until_cancelled(self.stand_by(&mut lease)).await {
            acquired?;
            term::serve(self, &mut lease, stop).await?;
            stop.run_until_cancelled(self.wait_for_schema()).await.transpose()?;
        }
        Ok(())
    }

    async fn stand_by(&self, lease: &mut Lease) -> Result<(), RelayError> {
        let mut failures = 0;
        loop {
            let attempt = async {
                // A relay that cannot publish leaves the lease to one that can.
                let bid = lease.try_acquire(self.broker.is_connected()).await?;
                // The tables may have been migrated during a long wait.
                if bid == Bid::Won
                    && let Err(error) = check_schema(&self.database, &self.table).await
                {
                    lease.release().await?;
                    return Err(error);
                }
                Ok(bid)
            };
            match attempt.await {
                Ok(bid) => {
                    self.handle.vitals().lock().lease_is_barred = bid == Bid::Barred;
                    self.handle.vitals().report(Caller::Lease, true);
                    if bid == Bid::Won {
                        return Ok(());
                    }
                    failures = 0;
                    sleep(STANDBY_POLL).await;
                }
                Err(SchemaError::Database(error)) => {
                    self.wait_out(Caller::Lease, error, &mut failures).await?
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Backs off after a database error, unless it is one that waiting cannot mend.
    pub(crate) async fn wait_out(
        &self,
        caller: Caller,
        error: DatabaseError,
        failures: &mut u32,
    ) -> Result<(), DatabaseError> {
        if matches!(error, DatabaseError::Pooler(_)) {
            return Err(error);
        }
        self.handle.vitals().report(caller, false);
        let wait = Backoff::exponential(Duration::from_millis(50))
            .cap(Duration::from_secs(2))
            .wait(*failures);
        warn!(error = %error.in_full(), ?wait, "a database call failed; trying again");
        *failures = failures.saturating_add(1);
        sleep(wait).await;
        Ok(())
    }
}
