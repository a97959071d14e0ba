use std::collections::HashMap;
use std::time::Duration;

use surehop_migrations::internal::{Dialect, Row, Session, Statement};

use super::decode::Decoder;
use super::remaining::{Remaining, find_remaining, passed_over};
use super::snapshots::Snapshots;
use super::stragglers::Stragglers;
use super::timer_memory::TimerMemory;
use super::{Outlook, Result, Statements, Store, statements_for};
use crate::outbox_table::OutboxTable;
use crate::rows::sequencer::{DestinationId, Id, Key, Listed, Loaded, Mark, Standing};
use crate::rows::{MAX_LIST, State};

/// Taking a timer copies its row inside the database.
const MAX_TIMER_BYTES: usize = 32 << 20;

pub(crate) struct SqlStore {
    session: Session,
    statements: Statements,
    decoder: Decoder,
    token: i64,
    discovery: Discovery,
    stragglers: Stragglers,
    timer_memory: TimerMemory,
    /// The last id before this term first took a timer. The lease's last holder may have sent the
    /// rows up to it.
    own_timers_after: Option<Id>,
}

/// How new rows are found.
enum Discovery {
    /// Lists from the head of the table, in one statement, so that it misses no late commit.
    Head {
        has_rows: bool,
    },
    Snapshots(Snapshots),
}

impl Discovery {
    fn new(dialect: Dialect) -> Self {
        match dialect {
            Dialect::Postgres => Self::Snapshots(Snapshots::default()),
            Dialect::MySql | Dialect::Sqlite => Self::Head { has_rows: false },
        }
    }
}

impl SqlStore {
    /// `token` is the lease's.
    pub fn new(outbox: &OutboxTable, decoder: Decoder, token: i64) -> Self {
        let statements = statements_for(outbox);
        Self {
            session: outbox.database.session(),
            stragglers: Stragglers::watch(outbox.database.session(), &statements),
            discovery: Discovery::new(statements.dialect),
            timer_memory: TimerMemory::new(outbox),
            own_timers_after: None,
            statements,
            decoder,
            token,
        }
    }

    async fn list(&mut self, query: Statement) -> Result<Vec<Listed>> {
        let rows = self.session.query(query).await?;
        Ok(rows.iter().map(|row| listed(&**row)).collect::<sqlx::Result<_>>()?)
    }

    async fn list_by_key(&mut self, keys: &[(Key, usize)]) -> Result<Vec<Vec<(Listed, Standing)>>> {
        let mut listings = vec![Vec::new(); keys.len()];
        for row in self.session.query(self.statements.list_set_aside_by_key(keys)).await? {
            let is_behind = row.integer(2)? == 1;
            let is_claimed = row.integer(3)? == 1;
            let key_position = row.integer(4)? as usize;
            let standing = match (is_behind, is_claimed) {
                (false, _) => Standing::Blocking,
                (true, true) => Standing::Behind,
                (true, false) => Standing::Cancellable,
            };
            listings[key_position].push((listed(&*row)?, standing));
        }
        Ok(listings)
    }
}

async fn one_row(session: &mut Session, query: Statement) -> Result<Box<dyn Row>> {
    Ok(session.query(query).await?.pop().ok_or(sqlx::Error::RowNotFound)?)
}

/// The first two columns of any look.
fn outlook(row: &dyn Row) -> sqlx::Result<Outlook> {
    let wait = |micros: i64| Duration::from_micros(micros.max(0).unsigned_abs());
    Ok(Outlook {
        next_timer: row.optional_integer(0)?.map(wait),
        next_retry: row.optional_integer(1)?.map(wait),
    })
}

fn listed(row: &dyn Row) -> sqlx::Result<Listed> {
    Ok(Listed { id: row.integer(0)?, bytes: row.integer(1)?.unsigned_abs() as usize })
}

impl Store for SqlStore {
    async fn look(&mut self, for_new: bool) -> Result<Outlook> {
        if for_new && self.stragglers.were_found() {
            self.start_over();
        }
        let Self { session, statements, discovery, .. } = self;
        let row = match discovery {
            Discovery::Head { has_rows } if for_new => {
                let row = one_row(session, statements.look_at_head()).await?;
                *has_rows = row.optional_integer(2)?.is_some();
                row
            }
            Discovery::Snapshots(snapshots) if for_new && !snapshots.is_mid_pass() => {
                if snapshots.is_before_first_pass() {
                    session.execute(statements.adopt_restored_rows()).await?;
                }
                let row = one_row(session, snapshots.look(statements)).await?;
                snapshots.begin_pass(&*row, 2)?;
                row
            }
            _ => one_row(session, statements.look_at_times()).await?,
        };
        Ok(outlook(&*row)?)
    }

    async fn list_new(&mut self, limit: usize) -> Result<Vec<Listed>> {
        let query = match &self.discovery {
            Discovery::Snapshots(snapshots) => snapshots.next_page(&self.statements, limit),
            Discovery::Head { has_rows } => has_rows.then(|| self.statements.list_from_head(limit)),
        };
        let Some(query) = query else { return Ok(Vec::new()) };
        let rows = self.list(query).await?;
        if let Discovery::Snapshots(snapshots) = &mut self.discovery {
            snapshots.page_read(rows.get(limit - 1).map(|row| row.id));
        }
        Ok(rows)
    }

    fn start_over(&mut self) {
        self.discovery = Discovery::new(self.statements.dialect);
    }

    async fn take_timers(&mut self) -> Result<bool> {
        let due = self.list(self.statements.list_due(State::Pending, MAX_LIST)).await?;
        let mut bytes = 0;
        let fitting = due.iter().take_while(|timer| {
            bytes += timer.bytes;
            bytes <= MAX_TIMER_BYTES
        });
        let limit = fitting.count().max(1);
        if self.own_timers_after.is_none() {
            self.own_timers_after = self.session.integer(self.statements.last_id()).await?;
        }
        let memory = self.timer_memory.length(&self.statements).await?;
        let taken = self.session.execute(self.statements.take_timers(limit, memory)).await;
        let changed = taken.inspect_err(|_| self.timer_memory.doubt())?;
        Ok(match self.statements.dialect {
            // Its count means nothing here. But it locks no rows, so it takes all that are due.
            Dialect::Sqlite => !due.is_empty(),
            Dialect::Postgres | Dialect::MySql => changed > 0,
        })
    }

    async fn list_due_retries(&mut self, limit: usize) -> Result<Vec<Listed>> {
        self.list(self.statements.list_due(State::Retrying, limit)).await
    }

    async fn list_deferred(
        &mut self,
        destination: DestinationId,
        limit: usize,
    ) -> Result<Vec<Listed>> {
        self.list(self.statements.list_deferred(destination, limit)).await
    }

    async fn list_aside(&mut self, keys: &[(Key, usize)]) -> Result<Vec<Vec<(Listed, Standing)>>> {
        let listings = self.list_by_key(keys).await?;
        let unblocked = listings.iter().flat_map(|rows| {
            rows.iter().take_while(|(_, standing)| *standing != Standing::Blocking)
        });
        let timers = unblocked.filter(|(_, standing)| *standing == Standing::Cancellable);
        let ids: Vec<_> = timers.map(|(row, _)| row.id).take(MAX_LIST).collect();
        if ids.is_empty() {
            return Ok(listings);
        }
        self.session.execute(self.statements.claim_timers(ids)).await?;
        self.list_by_key(keys).await
    }

    async fn list_waited_for(&mut self, state: State, after: i64) -> Result<Vec<i64>> {
        let mut found =
            self.session.integers(self.statements.list_waited_for(state, after)).await?;
        found.dedup();
        Ok(found)
    }

    async fn keys_with_rows_aside(&mut self, keys: &[Key]) -> Result<Vec<Key>> {
        self.session.integers(self.statements.find_keys_set_aside(keys)).await
    }

    async fn load(&mut self, rows: &[Listed]) -> Result<Vec<Loaded>> {
        let Self { session, statements, decoder, .. } = self;
        let (mut usual, mut oversize) = (Vec::with_capacity(rows.len()), Vec::new());
        for row in rows {
            if decoder.is_oversize(row) { oversize.push(row.id) } else { usual.push(row.id) }
        }
        let usual = (!usual.is_empty()).then(|| statements.load(usual));
        let oversize = (!oversize.is_empty()).then(|| statements.load_oversize(oversize));
        let mut by_id = HashMap::with_capacity(rows.len());
        for query in usual.into_iter().chain(oversize) {
            for row in session.query(query).await? {
                by_id.insert(row.integer(0)?, row);
            }
        }
        let found = rows.iter().filter_map(|listed| Some((listed, by_id.remove(&listed.id)?)));
        let decoded = found.map(|(listed, row)| decoder.decode(statements.dialect, *listed, &*row));
        Ok(decoded.collect::<sqlx::Result<_>>()?)
    }

    async fn set_aside(&mut self, marks: &[(Id, Mark)]) -> Result<()> {
        let own_after = self.own_timers_after.unwrap_or(Id::MAX);
        let statement = self.statements.set_aside(marks, self.token, own_after);
        if self.session.execute(statement).await? >= marks.len() as u64 {
            return Ok(());
        }
        if self.session.integer(self.statements.read_token()).await? != Some(self.token) {
            return Err(sqlx::Error::Configuration("this relay has lost its lease".into()).into());
        }
        // A row that is gone needs no mark. But one that is still pending must stay in memory, or
        // the next of its key would find nothing ahead of it.
        let remaining = find_remaining(&mut self.session, &self.statements, marks).await?;
        if remaining.contains(&Remaining::StillPending) {
            return Err(passed_over(
                "rows that were set aside are still pending after their UPDATE",
            ));
        }
        Ok(())
    }
}
