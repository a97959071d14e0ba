//! A relay's life between its terms: it checks the database, and waits for the lease.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use surehop_core::Broker;
use surehop_migrations::{SchemaError, check_schema};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::database_backoff::DatabaseBackoff;
use crate::lease::{Bid, Lease};
use crate::lookout::{Lookout, watch_policies};
use crate::outbox_table::OutboxTable;
use crate::schedules::ScheduleOrder;
use crate::term::Terms;
use crate::vitals::{Caller, Vitals};
use crate::{DestinationLimit, OutboxAdmin, RelayError};

/// Short, so that a standby takes over at once after a clean stop.
const STANDBY_POLL: Duration = Duration::from_millis(200);

const ABANDONED_AFTER: Duration = Duration::from_secs(86_400);

pub(crate) struct Standby {
    pub outbox: OutboxTable,
    pub broker: Broker,
    pub lease: Lease,
    pub terms: Terms,
    pub schedules: Vec<ScheduleOrder>,
    pub limits: Vec<DestinationLimit>,
    pub vitals: Arc<Vitals>,
    /// `None` if the source is not the log.
    #[cfg(feature = "log")]
    pub captures: Option<Vec<crate::Capture>>,
}

impl Standby {
    pub async fn run(
        mut self,
        mut lookout: Lookout,
        stop: &CancellationToken,
    ) -> Result<(), RelayError> {
        let start = async {
            self.wait_for_schema().await?;
            self.write_schedules().await?;
            #[cfg(feature = "log")]
            self.check_log().await?;
            // Captures that nobody has read for long, as in a restored backup, must not stop the outbox.
            if let Some(obstacle) = lookout.unread_captures(Some(ABANDONED_AFTER)).await {
                return Err(RelayError::Invalid(obstacle.to_string()));
            }
            Ok(lookout.inspect().await)
        };
        let Some(is_well) = stop.run_until_cancelled(start.boxed()).await.transpose()? else {
            return Ok(());
        };
        let broker = self.broker.clone();
        tokio::select! {
            result = self.serve_terms(stop).boxed() => result,
            never = lookout.keep_inspecting(is_well).boxed() => match never {},
            never = watch_policies(&broker).boxed() => match never {},
        }
    }

    async fn wait_for_schema(&mut self) -> Result<(), RelayError> {
        let mut backoff = DatabaseBackoff::new(&self.vitals, Caller::Lease);
        loop {
            match check_schema(&self.outbox.database, &self.outbox.table).await {
                Err(SchemaError::Database(error)) => backoff.wait_after(error).await?,
                result => return Ok(result?),
            }
        }
    }

    async fn write_schedules(&mut self) -> Result<(), RelayError> {
        let admin = OutboxAdmin::new(&self.outbox.database, self.outbox.table.clone());
        let mut backoff = DatabaseBackoff::new(&self.vitals, Caller::Lease);
        for order in &self.schedules {
            order.carry_out(&admin, &mut backoff).await?;
        }
        Ok(())
    }

    /// A log that is out of reach does not keep a relay from starting, as its outbox can go on.
    #[cfg(feature = "log")]
    async fn check_log(&mut self) -> Result<(), RelayError> {
        use crate::LogError;

        let Some(captures) = self.captures.clone() else { return Ok(()) };
        let vitals = self.vitals.clone();
        let mut backoff = DatabaseBackoff::new(&vitals, Caller::Lease);
        loop {
            match crate::log::check_set_up(&self.outbox, &captures).boxed().await {
                Ok(()) => return Ok(()),
                Err(LogError::Database(error)) => {
                    backoff.wait_after(error).await?;
                    self.wait_for_schema().await?;
                }
                Err(error @ LogError::Connection(_)) => {
                    tracing::warn!(%error, "starting without the log; the outbox is polled meanwhile");
                    return Ok(());
                }
                Err(error) => return Err(RelayError::Log(error)),
            }
        }
    }

    async fn serve_terms(&mut self, stop: &CancellationToken) -> Result<(), RelayError> {
        for limit in &self.limits {
            stop.run_until_cancelled(limit.check_on(&self.broker)).await.transpose()?;
        }
        while let Some(acquired) = stop.run_until_cancelled(self.wait_for_lease()).await {
            acquired?;
            self.terms.serve(&mut self.lease, stop).await?;
            stop.run_until_cancelled(self.wait_for_schema()).await.transpose()?;
        }
        Ok(())
    }

    async fn wait_for_lease(&mut self) -> Result<(), RelayError> {
        let vitals = self.vitals.clone();
        let mut backoff = DatabaseBackoff::new(&vitals, Caller::Lease);
        loop {
            match self.bid().await {
                Ok(bid) => {
                    vitals.lock().lease_is_barred = bid == Bid::Barred;
                    backoff.succeeded();
                    if bid == Bid::Won {
                        return Ok(());
                    }
                    sleep(STANDBY_POLL).await;
                }
                Err(SchemaError::Database(error)) => backoff.wait_after(error).await?,
                Err(error) => return Err(error.into()),
            }
        }
    }

    async fn bid(&mut self) -> Result<Bid, SchemaError> {
        // A relay that cannot publish leaves the lease to one that can.
        let bid = self.lease.try_acquire(self.broker.is_connected()).await?;
        // The tables may have been migrated during a long wait.
        if bid == Bid::Won
            && let Err(error) = check_schema(&self.outbox.database, &self.outbox.table).await
        {
            self.lease.release().await?;
            return Err(error);
        }
        Ok(bid)
    }
}
