//! The row that makes one relay the active one. Its token grows with each takeover, and fences
//! out the writes of a relay that was frozen.

use std::time::Duration;

use surehop_core::internal::simulation;
use surehop_migrations::internal::{Session, Sql, Value, restore_lease, sql};
use surehop_migrations::{DatabaseError, Table};
use tokio::time::Instant;
use tracing::warn;

use crate::outbox_table::OutboxTable;

const YEAR: Duration = Duration::from_secs(365 * 86_400);

pub(crate) struct Lease {
    session: Session,
    table: Table,
    holder: String,
    pub duration: Duration,
    pub token: i64,
    /// On this machine's clock, and never later than the expiry on the database's.
    pub valid_until: Instant,
    /// In a test that skips time, the one relay writes no lease. That would expire in the test's
    /// future, and keep the next test's relay out.
    is_uncontested: bool,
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
    pub fn new(outbox: &OutboxTable, relay_name: &str, duration: Duration) -> Self {
        let host = std::env::var("HOSTNAME").map(|host| format!(" on {host}")).unwrap_or_default();
        let is_uncontested = simulation::skips_time();
        Self {
            session: outbox.database.session().timeout(duration.max(Duration::from_secs(3))),
            table: outbox.table.clone(),
            holder: format!("{relay_name} (pid {}{host})", std::process::id()),
            duration: if is_uncontested { YEAR } else { duration },
            is_uncontested,
            token: 0,
            valid_until: Instant::now(),
        }
    }

    /// Reads first, so that standing by writes nothing.
    pub async fn try_acquire(&mut self, wanted: bool) -> Result<Bid, DatabaseError> {
        let read = sql!("read").draft(self.session.dialect(), &self.table).cached();
        let Some(row) = self.session.query(read).await?.pop() else {
            if restore_lease(&mut self.session, &self.table, self.duration).await? {
                warn!("the lease's row was missing, and is put back");
            }
            return Ok(Bid::Barred);
        };
        let (token, has_expired) = (row.integer(0)?, row.integer(2)? == 1);
        if self.is_uncontested {
            (self.token, self.valid_until) = (token, Instant::now() + self.duration);
            return Ok(Bid::Won);
        }
        if !has_expired {
            let has_holder = row.bytes(1)?.is_some_and(|holder| !holder.is_empty());
            return Ok(if has_holder { Bid::Lost } else { Bid::Barred });
        }
        // A failover can lose a takeover, and the next one then starts from the same token. Were the
        // step always one, two relays would hold the lease. So a token is the database's time, as is
        // that of a restored row, or a random step if that clock has been set back.
        let new_token = row.integer(3)?.max(token.saturating_add(fastrand::i64(1..1000)));
        if !wanted || !self.write(sql!("take_over"), [token, new_token], self.duration).await? {
            return Ok(Bid::Lost);
        }
        self.token = new_token;
        Ok(Bid::Won)
    }

    /// False if another relay has taken over. Having expired without that is harmless.
    pub async fn renew(&mut self) -> Result<bool, DatabaseError> {
        self.write(sql!("renew"), [self.token; 2], self.duration).await
    }

    pub async fn release(&mut self) -> Result<bool, DatabaseError> {
        self.write(sql!("renew"), [self.token; 2], Duration::ZERO).await
    }

    /// False if the row no longer has `token`.
    async fn write(
        &mut self,
        sql: Sql,
        [token, new_token]: [i64; 2],
        lasts: Duration,
    ) -> Result<bool, DatabaseError> {
        let started = Instant::now();
        let update = sql
            .draft(self.session.dialect(), &self.table)
            .with("holder", &*self.holder)
            .with("lasts", Value::number(lasts.as_micros()))
            .with("token", token)
            .with("new_token", new_token);
        let written = self.is_uncontested || self.session.execute(update.cached()).await? > 0;
        if written {
            self.valid_until = started + lasts;
        }
        Ok(written)
    }
}
