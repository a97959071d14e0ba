//! What the harness does around a relay: it sets the pace, reads the table, and frees the lease.

use std::time::Duration;

use surehop_consumer::{DatabaseError, Table};
use surehop_migrations::internal::{Session, restore_lease, sql};
use surehop_outbox_relay::Relay;
use surehop_outbox_relay::internal::Pacing;

use crate::record::Record;
use crate::{YEAR, outbox};

/// Each statement costs a test real time. So polls thin out quickly, and end once the relay is at
/// rest. The harness nudges it instead.
pub(crate) const PACING: Pacing = Pacing {
    lease: YEAR,
    longest_busy_poll: Duration::from_secs(1),
    stocked_poll: Duration::ZERO,
    idle_poll: Duration::from_secs(1),
    rest: YEAR,
};

/// The harness's own connection to the table of one of its relays.
#[derive(Debug)]
pub(crate) struct RelayedTable {
    session: Session,
    table: Table,
    lifetime: Lifetime,
}

/// How long a database lives.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lifetime {
    EndsWithTheTest,
    OutlivesTheTest,
}

impl RelayedTable {
    pub fn of(relay: &Relay, lifetime: Lifetime) -> Self {
        let (database, table) = relay.outbox();
        Self { session: database.session(), table: table.clone(), lifetime }
    }

    pub async fn rows(&mut self) -> Vec<Record> {
        outbox::read(&mut self.session, &self.table, 0).await
    }

    /// A test may end whenever time stands still, and its relay is then dropped as in a crash. Its
    /// lease would keep the next relay out for a year. So the harness lets the lease expire, which is
    /// harmless to the relay that has it, as long as no other takes over.
    pub async fn leave_lease_free(&mut self) {
        if self.lifetime == Lifetime::OutlivesTheTest
            && let Err(error) = self.expire_lease().await
        {
            panic!(
                "cannot free the lease of {}, whose tables `migrate` must have made: {error}",
                self.table
            );
        }
    }

    async fn expire_lease(&mut self) -> Result<(), DatabaseError> {
        let Self { session, table, .. } = self;
        // It reads first, as on SQLite a handler that waits for the clock may have the write lock.
        let query = sql!("is_taken").draft(session.dialect(), table).once();
        match session.integer(query).await? {
            Some(0) => return Ok(()),
            Some(_) => {}
            // Tests often empty every table. A relay would put the row back, and then wait a lease.
            None => _ = restore_lease(session, table, Duration::ZERO).await?,
        }
        session.execute(sql!("expire").draft(session.dialect(), table).once()).await?;
        Ok(())
    }
}
