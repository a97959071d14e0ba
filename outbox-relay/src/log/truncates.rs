//! A truncate concerns every row, so no ordering key can give it its place. It enters the outbox only
//! when its table's earlier changes have left, and the later ones only when it has left itself.

use std::time::Duration;

use surehop_migrations::internal::{Session, Sql};
use tokio::time::{Instant, sleep};

use super::capture::Watched;
use super::{LogProblem, Result};
use crate::outbox_table::OutboxTable;

/// The other tables wait no longer than this, and then go on alone.
const PATIENCE: Duration = Duration::from_secs(2);
const SHORTEST_WAIT: Duration = Duration::from_millis(5);

/// Gives NULL if none of the table's messages is left, and else 1 if one is parked. A hashed ordering
/// key does not name its table, so it counts by where it goes.
const LEFT: &str = "
    SELECT MAX(CASE WHEN state = 'parked' THEN 1 ELSE 0 END) FROM surehop_outbox
    WHERE (state = 'pending' AND deliver_at IS NULL OR state = 'retrying' AND deliver_at IS NOT NULL
           OR state IN ('deferred', 'held', 'parked'))
      AND message_id LIKE :ids
      AND (ordering_key LIKE :keys ESCAPE '!'
           OR ordering_key NOT LIKE '%:%' AND exchange = :exchange
              AND routing_key IN (:insert, :update, :delete, :truncate, :read))";

/// Which of a table's messages must leave the outbox before its next one enters.
#[derive(Clone, Copy)]
pub(super) enum Ahead {
    All,
    Truncates,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Left {
    Nothing,
    OnTheirWay,
    Parked,
}

pub(super) struct Unsent {
    session: Session,
    outbox: OutboxTable,
}

impl Unsent {
    pub fn new(outbox: &OutboxTable) -> Self {
        Self { session: outbox.database.session(), outbox: outbox.clone() }
    }

    pub async fn look(&mut self, watched: &Watched, ahead: Ahead) -> Result<Left> {
        let Watched { capture, table, name, .. } = watched;
        let ids = match ahead {
            Ahead::All => "%-%-%-%-_",
            Ahead::Truncates => "%-%-%-%-t",
        };
        let literal = name.replace('!', "!!").replace('%', "!%").replace('_', "!_");
        let mut query = Sql { postgres: LEFT, mysql: LEFT, ..Sql::NOWHERE }
            .draft(self.session.dialect(), &self.outbox.table)
            .with("ids", ids)
            .with("keys", literal + ":%")
            .with("exchange", &*capture.exchange);
        for op in ["insert", "update", "delete", "truncate", "read"] {
            query = query.with(op, capture.route(table, op).unwrap_or_default());
        }
        let rows = self.session.query(query.once()).await?;
        Ok(match rows.first().ok_or(sqlx::Error::RowNotFound)?.optional_integer(0)? {
            None => Left::Nothing,
            Some(0) => Left::OnTheirWay,
            Some(_) => Left::Parked,
        })
    }

    /// Waits a short while for them to leave.
    pub async fn wait(&mut self, watched: &Watched, ahead: Ahead) -> Result<Left> {
        let began = Instant::now();
        loop {
            let left = self.look(watched, ahead).await?;
            if left != Left::OnTheirWay || began.elapsed() > PATIENCE {
                return Ok(left);
            }
            sleep(SHORTEST_WAIT.max(began.elapsed() / 4)).await;
        }
    }
}

pub(super) fn parked_problem(table: &str) -> LogProblem {
    LogProblem::new(
        format!(
            "{table} was truncated, and to keep that in order its changes wait for one that is parked"
        ),
        "retry or discard its rows in `surehop outbox list`",
    )
}
