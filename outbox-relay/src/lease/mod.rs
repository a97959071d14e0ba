//! The row that makes one relay the active one. Its token grows with each takeover, and fences
//! out the writes of a relay that was frozen.

use std::time::Duration;

use surehop_migrations::internal::{Draft, Session, Sql, Value, restore_lease, sql};
use surehop_migrations::{DatabaseError, Table};
use tokio::time::Instant;
use tracing::warn;

use crate::outbox_table::OutboxTable;

pub(crate) struct Lease {
    session: Session,
    table: Table,
    holder: String,
    pub duration: Duration,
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
    pub fn new(outbox: &OutboxTable, relay_name: &str, duration: Duration) -> Self {
        let host = std::env::var("HOSTNAME").map(|host| format!(" on {host}")).unwrap_or_default();
        Self {
            session: outbox.database.session().timeout(duration.max(Duration::from_secs(3))),
            table: outbox.table.clone(),
            holder: format!("{relay_name} (pid {}{host})", std::process::id()).replace('\n', " "),
            duration,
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
        let token = row.integer(0)?;
        let has_expired = row.integer(2)? == 1;
        if !has_expired {
            let has_holder = row.bytes(1)?.is_some_and(|holder| !holder.is_empty());
            return Ok(if has_holder { Bid::Lost } else { Bid::Barred });
        }
        // A failover can lose a takeover, and the next one then starts from the same token. If each
        // added one, two relays would get the same new token. So a token is the database's time. If
        // that clock has been set back, it is a random step above the old token.
        let now_micros = row.integer(3)?;
        let new_token = now_micros.max(token.saturating_add(fastrand::i64(1..1000)));
        let take_over = self.draft(sql!("take_over"), token).with("new_token", new_token);
        if !wanted || !self.write(take_over, self.duration).await? {
            return Ok(Bid::Lost);
        }
        self.token = new_token;
        Ok(Bid::Won)
    }

    /// False if another relay has taken over. Having expired without that is harmless.
    ///
    /// `trouble` is why the holder sends nothing. It goes on a line below its name, for operators.
    pub async fn renew(&mut self, trouble: Option<String>) -> Result<bool, DatabaseError> {
        let trouble = trouble.map(|why| format!("\n{:.2000}", why.replace('\0', "")));
        let holder = format!("{}{}", self.holder, trouble.unwrap_or_default());
        let renew = sql!("renew").draft(self.session.dialect(), &self.table);
        self.write(renew.with("holder", holder).with("token", self.token), self.duration).await
    }

    pub async fn release(&mut self) -> Result<bool, DatabaseError> {
        self.write(self.draft(sql!("renew"), self.token), Duration::ZERO).await
    }

    /// A change to the row, which is made only if the row still has `token`.
    fn draft(&self, sql: Sql, token: i64) -> Draft {
        let draft = sql.draft(self.session.dialect(), &self.table);
        draft.with("holder", &*self.holder).with("token", token)
    }

    /// Says whether the change was made.
    async fn write(&mut self, change: Draft, lasts: Duration) -> Result<bool, DatabaseError> {
        let started = Instant::now();
        let update = change.with("lasts", Value::number(lasts.as_micros())).cached();
        let written = self.session.execute(update).await? > 0;
        if written {
            self.valid_until = started + lasts;
        }
        Ok(written)
    }
}
