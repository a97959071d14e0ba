//! Applies the steps that a database lacks, while the application goes on writing.
//!
//! Every step can run twice, so after any failure the way on is to start again. That holds for a
//! wait for a table's lock too. The application's statements queue behind such a wait, so it is given
//! up after a second, and tried again after a pause.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::error::StepFailure;
use super::steps::{self, Kind, Step};
use super::{Migrated, MigrationStep, SCHEMA_VERSION, SchemaError, routines, version};
use crate::database::Session;
use crate::statement::{Dialect, Draft, Sql, Statement, Value};
use crate::{DatabaseError, Table, statement_named as sql};

/// How long it waits for another process's migration. SQLite's `begin_migration` has the same figure.
pub(super) const LOCK_TIMEOUT: Duration = Duration::from_secs(60);
const LOCK_POLL: Duration = Duration::from_millis(50);
/// For how long a step is tried again that the application's transactions keep from a table.
const PATIENCE: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_secs(1);
/// An index on a large outbox takes its time.
const LONGEST_STATEMENT: Duration = Duration::from_secs(3600);

const QUERY_CANCELED: &str = "57014";

pub(super) struct Migrator {
    /// A failure closes its connection, and so ends the lock and any transaction.
    session: Session,
    table: Table,
    /// The table's name inside its schema, as an index or a routine cannot be named with one.
    local: Table,
    is_first_migration: bool,
    /// Through a pooler, an attempt is one transaction.
    is_one_transaction: bool,
    applied: Vec<MigrationStep>,
}

impl Migrator {
    pub fn new(session: Session, table: &Table, version: i64) -> Self {
        Self {
            session: session.timeout(LONGEST_STATEMENT),
            table: table.clone(),
            local: table.without_schema(),
            is_first_migration: version == 0,
            is_one_transaction: false,
            applied: Vec::new(),
        }
    }

    pub async fn run(mut self) -> Result<Migrated, SchemaError> {
        let mut first_refusal = None;
        loop {
            let error = match self.attempt().await {
                Ok(version) => return Ok(Migrated { version, steps: self.applied }),
                Err(error) => error,
            };
            let waited = first_refusal.get_or_insert_with(Instant::now).elapsed();
            if !error.is_lock_timeout() || waited > PATIENCE {
                return Err(error);
            }
            sleep(PAUSE).await;
        }
    }

    /// Gives the version that the schema has afterwards.
    async fn attempt(&mut self) -> Result<i64, SchemaError> {
        self.is_one_transaction = self.session.is_shared().await?;
        if self.is_one_transaction {
            self.applied.clear();
        }
        self.take_lock().await?;
        if let Err(cause) = self.prepare().await {
            return Err(self.failed(steps::FIRST, cause.into()));
        }
        // Another process may have migrated while this one waited for the lock.
        let found = version::read(&mut self.session, &self.table).await?;
        // A dump may have left the routines out. Those of a newer schema are not known here.
        let lacks_routines = (1..=SCHEMA_VERSION).contains(&found)
            && routines::need_restoring(&mut self.session, &self.table).await?;
        for (step, script) in steps::of(self.dialect()) {
            let is_missing = step.version > found && !self.applied.contains(&MigrationStep(step));
            let may_be_lost = step.kind == Kind::Routines && lacks_routines;
            if !is_missing && !may_be_lost {
                continue;
            }
            match self.apply(step, script).await {
                Ok(true) => self.applied.push(MigrationStep(step)),
                Ok(false) => {}
                Err(cause) => return Err(self.failed(step, cause)),
            }
        }
        self.execute(sql!("end_migration")).await?;
        if self.is_one_transaction {
            self.session.commit().await?;
        }
        Ok(found.max(SCHEMA_VERSION))
    }

    /// Keeps other processes from migrating. On a server it asks again and again, because
    /// PostgreSQL builds an index only once every earlier statement has ended, a waiting one too.
    async fn take_lock(&mut self) -> Result<(), SchemaError> {
        let deadline = Instant::now() + LOCK_TIMEOUT;
        let schema = self.table.schema().map(str::to_owned);
        loop {
            if self.is_one_transaction {
                self.session.begin().await?;
            }
            self.execute(sql!("begin_migration")).await?;
            if self.dialect() == Dialect::Sqlite {
                return Ok(());
            }
            let try_lock = self.draft(sql!("try_lock" in postgres, mysql));
            if self.session.integer(try_lock.with("schema", schema.clone()).once()).await?
                == Some(1)
            {
                return Ok(());
            }
            self.session.roll_back().await?;
            if Instant::now() > deadline {
                return Err(SchemaError::Busy);
            }
            sleep(LOCK_POLL).await;
        }
    }

    /// Enters the table's schema, and sees to it that the version can be read.
    async fn prepare(&mut self) -> Result<(), DatabaseError> {
        let dialect = self.dialect();
        if let Some(schema) = self.table.schema() {
            let [create, enter] =
                [sql!("create_schema" in postgres, mysql), sql!("enter_schema" in postgres, mysql)]
                    .map(|sql| self.draft(sql).with("schema", Value::literals([schema])).once());
            // `IF NOT EXISTS` would need the right to create it even if it does exist.
            let find = sql!("find_schema" in postgres, mysql).draft(dialect, &self.table);
            if self.session.query(find.with("schema", schema).once()).await?.is_empty() {
                self.session.execute(create).await?;
            }
            self.session.execute(enter).await?;
        }
        if self.is_first_migration {
            self.execute(sql!("create_version_table")).await?;
        }
        if dialect == Dialect::Postgres {
            self.execute(sql!("enter_schema_of_table" in postgres)).await?;
        }
        Ok(())
    }

    /// Returns false if it is sure that nothing had to be done.
    async fn apply(&mut self, step: &Step, script: &str) -> Result<bool, StepFailure> {
        let script = self.local.put_into(script);
        match (step.kind, self.dialect()) {
            (Kind::Routines, _) => {
                return routines::install(&mut self.session, &self.local, step.version).await;
            }
            (Kind::Index, Dialect::Postgres) => self.build_index(&script).await?,
            (Kind::Statements, Dialect::Postgres) => {
                let script = self.without_built_indexes(&script).await?;
                self.session.execute(Statement::once(script)).await?;
            }
            (_, Dialect::Sqlite) => {
                let script = self.without_added_columns(&script).await?;
                self.session.execute(Statement::once(script)).await?;
            }
            (_, Dialect::MySql) => {
                self.session.execute(Statement::once(script)).await?;
            }
        }
        Ok(true)
    }

    /// PostgreSQL locks a table against writes before it sees that an index exists. The table may be
    /// in use even at the first migration, as all outboxes of a schema share the inbox's tables.
    async fn without_built_indexes(&mut self, script: &str) -> Result<String, DatabaseError> {
        let built = self.texts(sql!("list_indexes" in postgres)).await?;
        let is_built = |statement: &&str| built.iter().any(|index| creates(statement, index));
        Ok(script.split_inclusive(';').filter(|statement| !is_built(statement)).collect())
    }

    /// SQLite has no `ADD COLUMN IF NOT EXISTS`, and another outbox may have upgraded the inbox.
    async fn without_added_columns(&mut self, script: &str) -> Result<String, DatabaseError> {
        let added = self.texts(sql!("list_added_columns" in sqlite)).await?;
        let is_added = |statement: &&str| added.iter().any(|start| statement.contains(start));
        Ok(script.split_inclusive(';').filter(|statement| !is_added(statement)).collect())
    }

    async fn build_index(&mut self, script: &str) -> Result<(), StepFailure> {
        let at_once = Statement::once(script.replace("INDEX CONCURRENTLY", "INDEX"));
        // Nobody writes to a new table, so it need not wait for the database's older transactions.
        if self.applied.contains(&MigrationStep(steps::FIRST)) {
            return Ok(self.session.execute(at_once).await.map(drop)?);
        }
        if self.is_one_transaction {
            self.execute(sql!("limit_build" in postgres)).await?;
            return match self.session.execute(at_once).await {
                Err(error) if error.has_code(QUERY_CANCELED) => {
                    Err(StepFailure::NeedsDirectConnection)
                }
                built => Ok(built.map(drop)?),
            };
        }
        self.execute(sql!("begin_long_step" in postgres)).await?;
        // A build that was cut off leaves an index that exists, but is never used.
        for index in self.texts(sql!("list_invalid_indexes" in postgres)).await? {
            if creates(script, &index) {
                let drop_it = format!("DROP INDEX CONCURRENTLY {index}");
                self.session.execute(Statement::once(drop_it)).await?;
            }
        }
        self.session.execute(Statement::once(script)).await?;
        Ok(self.execute(sql!("begin_migration")).await?)
    }

    fn draft(&self, sql: Sql) -> Draft {
        sql.draft(self.dialect(), &self.local)
            .with("is_local", Value::literals([self.is_one_transaction]))
    }

    async fn execute(&mut self, sql: Sql) -> Result<(), DatabaseError> {
        self.session.execute(self.draft(sql).once()).await.map(drop)
    }

    async fn texts(&mut self, sql: Sql) -> Result<Vec<String>, DatabaseError> {
        let rows = self.session.query(self.draft(sql).once()).await?;
        let texts = rows.iter().filter_map(|row| row.lossy_text(0).transpose());
        Ok(texts.collect::<Result<_, _>>()?)
    }

    fn failed(&self, step: &'static Step, cause: StepFailure) -> SchemaError {
        SchemaError::StepFailed { step: MigrationStep(step), cause }
    }

    fn dialect(&self) -> Dialect {
        self.session.dialect()
    }
}

fn creates(sql: &str, index: &str) -> bool {
    sql.contains(&format!(" IF NOT EXISTS {index} ON "))
}
