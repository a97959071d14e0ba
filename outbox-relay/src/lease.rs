//! The row that makes one relay the active one. Its token grows with each takeover, and fences
//! out the writes of a relay that was frozen.

use std::time::Duration;

use surehop_migrations::sql::{Session, Statement};
use surehop_migrations::{DatabaseError, Table, restore_lease};
use tokio::time::Instant;
use tracing::warn;

use crate::Relay;

pub(crate) struct Lease {
    session: Session,
    table: Table,
    holder: String,
    duration: Duration,
    pub token: i64,
    /// On this machine's clock, and never later than the expiry on the database's.
    pub valid_until: Instant,
}

/// What came of a look at the lease.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Bid {
    Won,
    /// Another relay holds it, or this one does not want it.
    Lost,
    /// Its row was deleted and put back, and nobody may hold it yet.
    Barred,
}

impl Lease {
    pub fn new(relay: &Relay) -> Self {
        let host = std::env::var("HOSTNAME").map(|host| format!(" on {host}")).unwrap_or_default();
        Self {
            session: relay.database.session().timeout(relay.lease.max(Duration::from_secs(3))),
            table: relay.table.clone(),
            holder: format!("{} (pid {}{host})", relay.broker.name(), std::process::id()),
            duration: relay.lease,
            token: 0,
            valid_until: Instant::now(),
        }
    }

    /// Reads first, so that standing by writes nothing.
    pub async fn try_acquire(&mut self, wanted: bool) -> Result<Bid, DatabaseError> {
        let expired = format!("expires_at <= {}", self.session.dialect().now());
        let query = format!(
            "SELECT CASE WHEN {expired} THEN token END, holder FROM {}_lease WHERE id = 1",
            self.table
        );
        let Some(row) = self.session.query(Statement::cached(query)).await?.pop() else {
            if restore_lease(&mut self.session, &self.table, self.duration).await? {
                warn!("the lease's row was missing, and is put back");
            }
            return Ok(Bid::Barred);
        };
        Ok(match row.optional_integer(0)? {
            Some(token)
                if wanted && self.write(token, token + 1, self.duration, &expired).await? =>
            {
                Bid::Won
            }
            None if row.bytes(1)?.is_none_or(<[u8]>::is_empty) => Bid::Barred,
            _ => Bid::Lost,
        })
    }

    /// False if another relay has taken over. Having expired without that is harmless.
    pub async fn renew(&mut self) -> Result<bool, DatabaseError> {
        self.write(self.token, self.token, self.duration, "1 = 1").await
    }

    pub async fn release(&mut self) -> Result<bool, DatabaseError> {
        self.write(self.token, self.token, Duration::ZERO, "1 = 1").await
    }

    async fn write(
        &mut self,
        old: i64,
        new: i64,
        lasts: Duration,
        condition: &str,
    ) -> Result<bool, DatabaseError> {
        let (dialect, started) = (self.session.dialect(), Instant::now());
        let update = Statement::cached(format!(
            "UPDATE {}_lease SET token = ?, holder = ?, expires_at = {} \
             WHERE id = 1 AND token = ? AND {condition}",
            self.table,
            dialect.plus(dialect.now(), lasts.as_micros()),
        ));
        let written =
            self.session.execute(update.integer(new).text(&self.holder).integer(old)).await? > 0;
        if written {
            (self.token, self.valid_until) = (new, started + lasts);
        }
        Ok(written)
    }
}
