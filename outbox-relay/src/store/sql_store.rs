use std::collections::HashMap;
use std::time::Duration;

use surehop_migrations::sql::{Dialect, Row, Session, Statement, list};

use super::decode::Decoder;
use super::snapshots::Snapshots;
use super::stragglers::Stragglers;
use super::{MAX_LIST, Outlook, Result, Sql, Store, marks};
use crate::Relay;
use crate::schedule::{Aside, DestinationId, Id, Key, Listed, Loaded, State};

/// Taking a timer copies its row inside the database.
const MAX_TIMER_BYTES: usize = 32 << 20;

pub(crate) struct SqlStore {
    session: Session,
    sql: Sql,
    decoder: Decoder,
    token: i64,
    discovery: Discovery,
    stragglers: Stragglers,
}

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
    pub fn new(relay: &Relay, token: i64) -> Self {
        let dialect = relay.database.dialect();
        let sql = Sql { dialect, table: relay.table.clone() };
        Self {
            session: relay.database.session(),
            stragglers: Stragglers::watch(relay.database.session(), &sql),
            sql,
            decoder: Decoder::new(relay.max_body, relay.limits.clone()),
            token,
            discovery: Discovery::new(dialect),
        }
    }

    async fn list(&mut self, query: Statement) -> Result<Vec<Listed>> {
        Ok(self
            .session
            .query(query)
            .await?
            .iter()
            .map(|row| listed(&**row))
            .collect::<sqlx::Result<_>>()?)
    }
}

fn listed(row: &dyn Row) -> sqlx::Result<Listed> {
    Ok(Listed { id: row.integer(0)?, bytes: row.integer(1)?.unsigned_abs() as usize })
}

impl Store for SqlStore {
    async fn look(&mut self, for_new: bool) -> Result<Outlook> {
        if for_new && self.stragglers.were_found() {
            self.start_over();
        }
        let Self { session, sql, discovery, .. } = self;
        let times =
            format!("{}, {}", sql.until_first(State::Pending), sql.until_first(State::Retrying));
        let probing = for_new && !matches!(discovery, Discovery::Snapshots(s) if s.is_mid_pass());
        let query = match discovery {
            _ if !probing => Statement::cached(format!("SELECT {times}")),
            Discovery::Head { .. } => {
                Statement::cached(format!("SELECT {times}, (SELECT id {} LIMIT 1)", sql.ready()))
            }
            Discovery::Snapshots(snapshots) => {
                if let Some(update) = snapshots.adopt_restored_rows(sql) {
                    session.execute(update).await?;
                }
                snapshots.probe(sql, &times)
            }
        };
        let rows = session.query(query).await?;
        let row = &**rows.first().ok_or(sqlx::Error::RowNotFound)?;
        match discovery {
            _ if !probing => {}
            Discovery::Head { has_rows } => *has_rows = row.optional_integer(2)?.is_some(),
            Discovery::Snapshots(snapshots) => snapshots.begin_pass(row, 2)?,
        }
        let wait = |column| {
            let micros = row.optional_integer(column)?;
            Ok::<_, sqlx::Error>(
                micros.map(|micros| Duration::from_micros(micros.max(0).unsigned_abs())),
            )
        };
        Ok(Outlook { next_timer: wait(0)?, next_retry: wait(1)? })
    }

    async fn list_new(&mut self, limit: usize) -> Result<Vec<Listed>> {
        let sql = &self.sql;
        let query = match &self.discovery {
            Discovery::Snapshots(snapshots) => snapshots.next_page(sql, limit),
            Discovery::Head { has_rows } => has_rows.then(|| {
                let query =
                    format!("SELECT id, {} {} {} LIMIT ?", sql.bytes(), sql.ready(), sql.by_id());
                Statement::cached(query).integer(limit as i64)
            }),
        };
        let Some(query) = query else { return Ok(Vec::new()) };
        let rows = self.list(query).await?;
        if let Discovery::Snapshots(snapshots) = &mut self.discovery {
            snapshots.page_read(rows.get(limit - 1).map(|row| row.id));
        }
        Ok(rows)
    }

    fn start_over(&mut self) {
        self.discovery = Discovery::new(self.sql.dialect);
    }

    async fn take_timers(&mut self) -> Result<bool> {
        let due = self.list(self.sql.list_due(State::Pending, MAX_LIST)).await?;
        let mut bytes = 0;
        let fitting = due.iter().take_while(|timer| {
            bytes += timer.bytes;
            bytes <= MAX_TIMER_BYTES
        });
        let take = self.sql.take_timers(fitting.count().max(1));
        let changed = self.session.execute(take).await?;
        // SQLite repeats the count of the last change for BEGIN and COMMIT, and locks no rows.
        Ok(self.sql.dialect.pick(changed > 0, changed > 0, !due.is_empty()))
    }

    async fn list_due_retries(&mut self, limit: usize) -> Result<Vec<Listed>> {
        self.list(self.sql.list_due(State::Retrying, limit)).await
    }

    async fn list_deferred(
        &mut self,
        destination: DestinationId,
        limit: usize,
    ) -> Result<Vec<Listed>> {
        let sql = &self.sql;
        let deferred = sql.in_state(State::Deferred);
        let order = sql.dialect.pick("ORDER BY state, waits_for, id", sql.by_id(), sql.by_id());
        let query =
            format!("SELECT id, {} {deferred} AND waits_for = ? {order} LIMIT ?", sql.bytes());
        self.list(Statement::cached(query).integer(destination).integer(limit as i64)).await
    }

    async fn list_aside(&mut self, keys: &[(Key, usize)]) -> Result<Vec<Vec<(Listed, bool)>>> {
        let (Sql { dialect, table }, bytes) = (&self.sql, self.sql.bytes());
        let part = |(index, (key, limit)): (usize, &(Key, usize))| {
            // On PostgreSQL, a range keeps the planner from walking the primary key for its order.
            let (rows, order) = match dialect {
                Dialect::Postgres => (format!("BETWEEN {key} AND {key}"), "key_hash, id"),
                _ => (format!("= {key}"), "id"),
            };
            format!(
                "SELECT * FROM (SELECT id, {bytes} AS bytes, CASE WHEN state = 'held' THEN 1 ELSE 0 END AS held, \
                 {index} AS part FROM {table} {} WHERE key_hash {rows} ORDER BY {order} LIMIT {limit}) k{index}",
                dialect.by_index("by_key")
            )
        };
        let parts: Vec<_> = keys.iter().enumerate().map(part).collect();
        let mut listings = vec![Vec::new(); keys.len()];
        for row in
            self.session.query(Statement::once(parts.join(" UNION ALL ") + " ORDER BY id")).await?
        {
            listings[row.integer(3)? as usize].push((listed(&*row)?, row.integer(2)? == 1));
        }
        Ok(listings)
    }

    async fn list_waited_for(&mut self, state: State, after: i64) -> Result<Vec<i64>> {
        // No DISTINCT, which might read all the rows of one key. The next step skips them.
        let rows = self.sql.in_state(state);
        let query =
            format!("SELECT waits_for {rows} AND waits_for > ? ORDER BY waits_for LIMIT 500");
        let mut found = self.session.integers(Statement::cached(query).integer(after)).await?;
        found.dedup();
        Ok(found)
    }

    async fn keys_with_rows_aside(&mut self, keys: &[Key]) -> Result<Vec<Key>> {
        let (Sql { dialect, table }, keys) = (&self.sql, list(keys.iter().copied()));
        let asked = dialect.pick(
            format!("unnest('{{{keys}}}'::bigint[]) AS asked (value)"),
            format!("JSON_TABLE('[{keys}]', '$[*]' COLUMNS (value BIGINT PATH '$')) AS asked"),
            format!("json_each('[{keys}]') AS asked"),
        );
        let first = format!(
            "SELECT key_hash FROM {table} {} WHERE key_hash = asked.value LIMIT 1",
            dialect.by_index("by_key")
        );
        let query = format!("SELECT asked.value FROM {asked} WHERE ({first}) IS NOT NULL");
        self.session.integers(Statement::once(query)).await
    }

    async fn load(&mut self, rows: &[Listed]) -> Result<Vec<Loaded>> {
        let mut by_id = HashMap::with_capacity(rows.len());
        for query in self.decoder.queries(&self.sql, rows) {
            for row in self.session.query(query).await? {
                by_id.insert(row.integer(0)?, row);
            }
        }
        let found = rows.iter().filter_map(|listed| Some((listed, by_id.remove(&listed.id)?)));
        Ok(found
            .map(|(listed, row)| self.decoder.decode(self.sql.dialect, *listed, &*row))
            .collect::<sqlx::Result<_>>()?)
    }

    async fn set_aside(&mut self, marks: &[(Id, Aside)]) -> Result<()> {
        self.session.execute(marks::update(&self.sql, marks, self.token)).await.map(drop)
    }
}
