//! The table of backfills, which has one row for each captured table that had one.

use serde_json::json;
use surehop_migrations::internal::{Dialect, Draft, Fault, Row, Session, Sql, Value, sql};
use surehop_migrations::{Database, Table};

use super::request::{BackfillState, BackfillStatus, Condition};
use super::shape::{KeyRange, Shape};
use crate::log::{LogError, LogProblem, Result};

pub struct Backfills {
    session: Session,
    outbox: Table,
}

pub(super) struct Stored {
    pub status: BackfillStatus,
    pub started_at: i64,
    pub conditions: Vec<Condition>,
    pub rate: Option<u32>,
    pub range: Option<KeyRange>,
}

/// Counts of the outbox's rows. While either is high, a backfill adds no more.
pub(super) struct Ahead {
    pub unsent: usize,
    pub own_parked: usize,
}

impl Stored {
    /// For `LIKE`: the ids of its messages.
    fn pattern_of_ids(&self) -> String {
        format!("%-{:x}-%-r", self.started_at)
    }
}

impl Backfills {
    pub fn new(database: &Database, outbox: &Table) -> Self {
        Self { session: database.session(), outbox: outbox.clone() }
    }

    pub(super) async fn list(&mut self) -> Result<Vec<Stored>> {
        if self.session.dialect() == Dialect::Sqlite {
            return Ok(Vec::new());
        }
        let rows = self.session.query(self.draft(sql!("list" in postgres, mysql)).cached()).await?;
        Ok(rows.iter().map(|row| stored(&**row)).collect::<sqlx::Result<_>>()?)
    }

    /// A login without a grant on this table has started no backfill, and can still end a capture.
    pub async fn forget(&mut self, table: &str) -> Result<()> {
        let delete = self.draft(sql!("delete" in postgres, mysql)).with("name", table);
        match self.session.execute(delete.once()).await {
            Ok(_) => Ok(()),
            Err(error) if error.fault() == Some(Fault::Denied) => Ok(()),
            Err(error) => Err(self.with_fix(error.into())),
        }
    }

    /// Tells a person what to do if `error` says that this table is missing.
    pub(super) fn with_fix(&self, error: LogError) -> LogError {
        match error {
            LogError::Database(error) if error.fault() == Some(Fault::MissingTable) => {
                let found = format!("there is no table {}_backfills", self.outbox);
                LogProblem::new(found, "run `outbox-relay migrate`").into()
            }
            other => other,
        }
    }

    /// Takes the place of the table's last one.
    pub(super) async fn create(
        &mut self,
        shape: &Shape,
        conditions: &[Condition],
        rate: Option<u32>,
    ) -> Result<()> {
        let name = shape.table.to_string();
        self.forget(&name).await?;
        let waits_for =
            format!("a relay that captures it, and that may update {}_backfills", self.outbox);
        let insert = self
            .draft(sql!("create" in postgres, mysql))
            .with("name", name)
            .with("started_at", chrono::Utc::now().timestamp_micros())
            .with("conditions", json!(conditions).to_string())
            .with("rate", rate.map(i64::from))
            .with("estimate", shape.estimate.cast_signed())
            .with("waits_for", waits_for);
        self.run(insert).await
    }

    pub(super) async fn steer(
        &mut self,
        backfill: &Stored,
        state: BackfillState,
        rate: Option<u32>,
    ) -> Result<()> {
        let update = self.draft_for(backfill, sql!("steer" in postgres, mysql));
        self.run(update.with("state", name_of(state)).with("rate", rate.map(i64::from))).await
    }

    /// Commits a write, which takes a place in the log.
    pub(super) async fn mark(&mut self, backfill: &Stored) -> Result<()> {
        self.run(self.draft_for(backfill, sql!("mark" in postgres, mysql))).await
    }

    pub(super) async fn note(
        &mut self,
        backfill: &Stored,
        waits_for: Option<&str>,
        problem: Option<&str>,
    ) -> Result<()> {
        let status = &backfill.status;
        if status.waits_for.as_deref() == waits_for && status.problem.as_deref() == problem {
            return Ok(());
        }
        let update = self
            .draft_for(backfill, sql!("note" in postgres, mysql))
            .with("waits_for", waits_for.map(str::to_owned))
            .with("problem", problem.map(str::to_owned));
        self.run(update).await
    }

    /// For the transaction that enqueues the chunk. It lacks the value of `:sent`.
    pub(super) fn advance(&self, backfill: &Stored, read: usize, rest: Option<&KeyRange>) -> Draft {
        let state = if rest.is_some() { BackfillState::Running } else { BackfillState::Done };
        self.draft_for(backfill, sql!("advance" in postgres, mysql))
            .with("state", name_of(state))
            .with("key_range", rest.map(|rest| json!(rest).to_string()))
            .with("read", read)
            .with("read_before", backfill.status.read.cast_signed())
    }

    pub(super) async fn count_ahead(&mut self, backfill: &Stored, most: usize) -> Result<Ahead> {
        let query =
            self.draft(sql!("count_ahead" in postgres, mysql)).with("most", Value::number(most));
        let rows =
            self.session.query(query.with("own", backfill.pattern_of_ids()).cached()).await?;
        let row = rows.first().ok_or(sqlx::Error::RowNotFound)?;
        Ok(Ahead { unsent: row.integer(0)? as usize, own_parked: row.integer(1)? as usize })
    }

    pub(super) async fn why_unsent(&mut self, backfill: &Stored) -> Result<Option<String>> {
        let query = self
            .draft(sql!("why_unsent" in postgres, mysql))
            .with("own", backfill.pattern_of_ids());
        let rows = self.session.query(query.once()).await?;
        Ok(rows.first().ok_or(sqlx::Error::RowNotFound)?.lossy_text(0)?)
    }

    fn draft(&self, sql: Sql) -> Draft {
        sql.draft(self.session.dialect(), &self.outbox)
    }

    fn draft_for(&self, backfill: &Stored, sql: Sql) -> Draft {
        self.draft(sql)
            .with("name", &*backfill.status.table)
            .with("started_at", backfill.started_at)
    }

    async fn run(&mut self, draft: Draft) -> Result<()> {
        Ok(self.session.execute(draft.cached()).await.map(drop)?)
    }
}

fn name_of(state: BackfillState) -> &'static str {
    match state {
        BackfillState::Running => "running",
        BackfillState::Paused => "paused",
        BackfillState::Done => "done",
    }
}

fn stored(row: &dyn Row) -> sqlx::Result<Stored> {
    let damaged = |error: serde_json::Error| sqlx::Error::Decode(error.into());
    let count = |column| row.integer(column).map(|count| count.max(0).cast_unsigned());
    let state = match row.lossy_text(4)?.as_deref() {
        Some("running") => BackfillState::Running,
        Some("done") => BackfillState::Done,
        _ => BackfillState::Paused,
    };
    let while_running = |column| {
        Ok::<_, sqlx::Error>(row.lossy_text(column)?.filter(|_| state == BackfillState::Running))
    };
    Ok(Stored {
        status: BackfillStatus {
            table: row.lossy_text(0)?.unwrap_or_default(),
            state,
            read: count(6)?,
            sent: count(7)?,
            estimate: count(8)?,
            waits_for: while_running(9)?,
            problem: while_running(10)?,
        },
        started_at: row.integer(1)?,
        conditions: serde_json::from_slice(row.bytes(2)?.unwrap_or_default()).map_err(damaged)?,
        rate: row.optional_integer(3)?.map(|rate| rate.clamp(1, u32::MAX.into()) as u32),
        range: row.bytes(5)?.map(serde_json::from_slice).transpose().map_err(damaged)?,
    })
}
