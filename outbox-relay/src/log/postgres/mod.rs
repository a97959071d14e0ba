//! PostgreSQL's logical replication. A position is an LSN, and the origin is the name of both the
//! slot and the publication.

mod connection;
mod guard;
mod reader;
mod shape;
mod shared_keys;
mod sqlstate;
mod storage;
mod values;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use pgwire_replication::ReplicationConfig;
use serde_json::{Value, json};
use surehop_migrations::internal::{Session, Statement};
use surehop_migrations::{Database, Table};
use tokio::sync::watch;

use super::backfill::Shape;
use super::bookmark::{Bookmark, Storage};
use super::capture::{TableName, Watched, quoted};
use super::catalog::{first, texts};
use super::engine::{Engine, Entries, Start};
use super::{LogError, LogProblem, Result};
use guard::{Guard, check_origin};

const OLDEST_VERSION: i64 = 14;
const COLUMN_LISTS_SINCE: i64 = 15;
const FAILOVER_SLOTS_SINCE: i64 = 17;
const FROM_SLOT: &str =
    "FROM pg_replication_slots WHERE slot_name = ? AND database = current_database()";

pub(super) struct Postgres {
    database: Database,
    session: Session,
    outbox: Table,
}

impl Postgres {
    pub fn new(database: &Database, outbox: &Table) -> Self {
        Self { database: database.clone(), session: database.session(), outbox: outbox.clone() }
    }

    /// A pooler in session mode may know the database by another name.
    async fn database_name(&mut self) -> Result<String> {
        let query = Statement::once("SELECT current_database()::text");
        first(&mut self.session, query).await.map(|[name]| name)
    }

    async fn config(&mut self) -> Result<ReplicationConfig> {
        let database = self.database_name().await?;
        self.database.ask_for_url().await;
        let mut config = connection::config(&self.database)?;
        config.database = database;
        Ok(config)
    }

    async fn version(&mut self) -> Result<i64> {
        let query = Statement::once("SELECT current_setting('server_version_num')::bigint / 10000");
        Ok(self.session.integer(query).await?.unwrap_or_default())
    }

    async fn outbox_oid(&mut self) -> Result<i64> {
        let query =
            Statement::once("SELECT to_regclass(?)::oid::bigint").text(self.outbox.to_string());
        Ok(self.session.integer(query).await?.unwrap_or_default())
    }

    /// A transaction for a statement that waits for those of the application.
    async fn begin_patiently(&mut self) -> Result<Session> {
        let mut session = self.database.session().timeout(Duration::from_secs(70));
        session.begin().await?;
        session.execute(Statement::once("SET LOCAL lock_timeout = '60s'")).await?;
        Ok(session)
    }

    async fn drop_slot(&mut self, origin: &str) -> Result<()> {
        for action in
            ["pg_terminate_backend(active_pid, 10000)", "pg_drop_replication_slot(slot_name)"]
        {
            self.session
                .execute(Statement::once(format!("SELECT {action} {FROM_SLOT}")).text(origin))
                .await?;
        }
        Ok(())
    }
}

/// Judges a table or a partition by its `relkind`, `relpersistence` and `relreplident`. The query
/// gives the kind `parent` to a table that others inherit from.
fn relation_problem([name, kind, persistence, identity]: [String; 4]) -> Option<LogProblem> {
    let is_table = matches!(&*kind, "r" | "p");
    let is_logged = persistence == "p";
    let has_full_identity = identity == "f";
    let (found, fix) = if kind == "parent" {
        ("has tables that inherit from it", "capture those instead".to_owned())
    } else if !is_table {
        ("is no table", "capture the tables that it is made from".to_owned())
    } else if !is_logged {
        ("is unlogged", format!("ALTER TABLE {name} SET LOGGED"))
    } else if !has_full_identity {
        ("does not log its old rows", format!("ALTER TABLE {name} REPLICA IDENTITY FULL"))
    } else {
        return None;
    };
    Some(LogProblem::new(format!("{name} {found}"), fix))
}

#[async_trait]
impl Engine for Postgres {
    async fn setting_problems(&mut self, _capturing: bool) -> Result<Vec<LogProblem>> {
        let mut problems = Vec::new();
        let version = self.version().await?;
        if version < OLDEST_VERSION {
            let found = format!("PostgreSQL {version} is too old for the log source");
            problems.push(LogProblem::new(found, format!("upgrade to {OLDEST_VERSION} or later")));
        }
        let wrong = "SELECT name, setting, CASE name WHEN 'wal_level' THEN 'logical' ELSE '10' END FROM pg_settings \
                     WHERE name = 'wal_level' AND setting <> 'logical' \
                     OR name IN ('max_replication_slots', 'max_wal_senders') AND setting = '0'";
        for [name, value, wanted] in texts(&mut self.session, Statement::once(wrong)).await? {
            let fix = format!("ALTER SYSTEM SET {name} = {wanted}; then restart PostgreSQL");
            problems.push(LogProblem::new(format!("{name} is {value}"), fix));
        }
        Ok(problems)
    }

    async fn access_problem(&mut self) -> Result<Option<LogProblem>> {
        connection::access_problem(self.config().await?).await
    }

    /// A partition does not inherit its replica identity, so each is checked.
    async fn table_problems(&mut self, table: &TableName) -> Result<Vec<LogProblem>> {
        let query = Statement::once(
            "SELECT oid::regclass::text, \
         CASE WHEN relkind = 'r' AND oid IN (SELECT inhparent FROM pg_inherits) THEN 'parent' ELSE relkind::text END, \
         relpersistence::text, relreplident::text \
         FROM pg_class, to_regclass(?) AS root WHERE oid = ANY(root || ARRAY(SELECT relid FROM pg_partition_tree(root)))",
        );
        let relations = texts(&mut self.session, query.text(table.quoted('"'))).await?;
        let mut problems: Vec<_> = relations.into_iter().filter_map(relation_problem).collect();
        let virtual_columns = Statement::once(
            "SELECT quote_ident(attname) FROM pg_attribute \
             WHERE attrelid = to_regclass(?) AND attgenerated = 'v' AND NOT attisdropped",
        );
        for [column] in texts(&mut self.session, virtual_columns.text(table.quoted('"'))).await? {
            problems.push(LogProblem::new(
                format!("{table} has the virtual generated column {column}, so publishing it would make its updates fail"),
                "drop the column, and add it again as STORED",
            ));
        }
        Ok(problems)
    }

    async fn follow_storage(
        &mut self,
        origin: &str,
        table: &TableName,
        known: &mut Storage,
    ) -> Result<()> {
        storage::follow(&mut self.session, origin, table, known).await
    }

    async fn new_origin(&mut self) -> Result<String> {
        // A slot's name is shared by all databases and schemas of a server.
        let query = Statement::once(format!(
            "SELECT '{}_' || oid || '_' || '{}'::regclass::oid FROM pg_database WHERE datname = current_database()",
            self.outbox.name(),
            self.outbox
        ));
        first(&mut self.session, query).await.map(|[name]| name)
    }

    async fn publish(&mut self, origin: &str, tables: &[TableName]) -> Result<()> {
        // The relay reads outbox rows from the table, so their bodies need not travel twice.
        let columns = if self.version().await? >= COLUMN_LISTS_SINCE { " (id)" } else { "" };
        let mut list = vec![format!("{}{columns}", self.outbox)];
        for table in tables.iter().map(|table| table.quoted('"')) {
            let exists = Statement::once("SELECT to_regclass(?)::oid::bigint").text(&table);
            if self.session.integer(exists).await?.is_some() {
                list.push(format!("ONLY {table}"));
            }
        }
        let exists =
            Statement::once("SELECT 1::bigint FROM pg_publication WHERE pubname = ?").text(origin);
        let name = quoted(origin, '"');
        let list = list.join(", ");
        let statement = match self.session.integer(exists).await? {
            Some(_) => format!(
                "ALTER PUBLICATION {name} SET TABLE {list}; ALTER PUBLICATION {name} \
                 SET (publish = 'insert, update, delete, truncate', publish_via_partition_root = true)"
            ),
            None => format!(
                "CREATE PUBLICATION {name} FOR TABLE {list} WITH (publish_via_partition_root = true)"
            ),
        };
        // The guard runs in the same transaction, so that the application never sees the
        // publication unguarded.
        let guard = Guard::of(origin)?;
        let outbox_oid = self.outbox_oid().await?;
        let statement = format!("{statement}; {}", guard.once(outbox_oid));
        let mut session = self.begin_patiently().await?;
        match session.execute(Statement::once(&statement)).await {
            Err(error) if error.has_code(sqlstate::INSUFFICIENT_PRIVILEGE) => Err(LogProblem::new(
                format!("this user may not publish the tables ({error})"),
                format!(
                    "run the command as a user that owns them, after GRANT CREATE ON DATABASE {} TO that user",
                    quoted(&self.database_name().await?, '"')
                ),
            )
            .into()),
            Err(error) => Err(error.into()),
            Ok(_) => {
                session.commit().await?;
                guard.install(&mut self.session, outbox_oid).await
            }
        }
    }

    async fn is_guarded(&mut self, origin: &str) -> Result<bool> {
        Guard::of(origin)?.is_installed(&mut self.session).await
    }

    async fn run_guard(&mut self, origin: &str) -> Result<()> {
        let guard = Guard::of(origin)?.once(self.outbox_oid().await?);
        Ok(self.session.execute(Statement::once(guard)).await.map(drop)?)
    }

    async fn hazards(&mut self, origin: &str) -> Result<Vec<LogProblem>> {
        Guard::of(origin)?.hazards(&mut self.session).await
    }

    async fn is_published(&mut self, origin: &str, table: &str) -> Result<bool> {
        // Only the outbox may have a column list. The row filter and the column list are read
        // through JSON, as older versions lack `prqual` and `prattrs`.
        let query = Statement::once(format!(
            "SELECT 1::bigint FROM pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid \
             WHERE pubname = ? AND prrelid = to_regclass(?) \
             AND pubinsert AND pubupdate AND pubdelete AND pubtruncate AND pubviaroot \
             AND to_jsonb(r) ->> 'prqual' IS NULL \
             AND (to_jsonb(r) ->> 'prattrs' IS NULL OR prrelid = to_regclass('{}'))",
            self.outbox
        ));
        Ok(self.session.integer(query.text(origin).text(table)).await?.is_some())
    }

    async fn start_over(&mut self, origin: &str) -> Result<Start> {
        self.drop_slot(origin).await?;
        let failover =
            if self.version().await? >= FAILOVER_SLOTS_SINCE { ", failover => true" } else { "" };
        let create = Statement::once(format!(
            "SELECT (lsn - '0/0')::bigint FROM pg_create_logical_replication_slot(?::name, 'pgoutput'{failover})"
        ));
        let mut session = self.begin_patiently().await?;
        let problem = match session.integer(create.text(origin)).await {
            Err(error) if error.has_code(sqlstate::CONFIGURATION_LIMIT_EXCEEDED) => {
                LogProblem::new(
                    "all replication slots are in use",
                    "drop one with pg_drop_replication_slot, or raise max_replication_slots and restart PostgreSQL",
                )
            }
            Err(error) if error.has_code(sqlstate::LOCK_NOT_AVAILABLE) => LogProblem::new(
                "a new slot must wait for all open transactions, and one has lasted over a minute",
                "find it in pg_stat_activity, let it end, and try again",
            ),
            result => {
                let position = result?.unwrap_or_default().cast_unsigned();
                session.commit().await?;
                return Ok(Start { origin: origin.to_owned(), position });
            }
        };
        Err(problem.into())
    }

    async fn remove(&mut self, origin: &str) -> Result<()> {
        self.drop_slot(origin).await?;
        Guard::of(origin)?.remove(&mut self.session).await?;
        let drop_it =
            Statement::once(format!("DROP PUBLICATION IF EXISTS {}", quoted(origin, '"')));
        let mut session = self.begin_patiently().await?;
        session.execute(drop_it).await?;
        Ok(session.commit().await?)
    }

    async fn why_position_is_lost(&mut self, bookmark: &Bookmark) -> Result<Option<String>> {
        let query = Statement::once(format!(
            "SELECT CASE WHEN wal_status = 'lost' THEN 'was invalidated, as the server gave up its WAL' \
             WHEN to_jsonb(pg_replication_slots) ->> 'invalidation_reason' IS NOT NULL THEN 'was invalidated' \
             WHEN confirmed_flush_lsn - '0/0' > ? THEN 'was moved on or made again by someone else' END {FROM_SLOT}"
        ));
        let query = query.integer(bookmark.resume_at.cast_signed()).text(&bookmark.origin);
        let slot = texts(&mut self.session, query).await?.pop();
        let what = match &slot {
            None => "is gone",
            // The query gives NULL for a slot that is in order.
            Some([what]) if what.is_empty() => return Ok(None),
            Some([what]) => what,
        };
        Ok(Some(format!("the replication slot {} {what}", bookmark.origin)))
    }

    /// The server gives a failover slot only what the standbys in `synchronized_standby_slots` have.
    async fn why_held_up(&mut self, position: u64) -> Result<Option<LogProblem>> {
        let query = Statement::once(
            "SELECT name FROM regexp_split_to_table(current_setting('synchronized_standby_slots', true), '[, \"]+') name \
             LEFT JOIN pg_replication_slots ON slot_name = lower(name) \
             WHERE name <> '' AND COALESCE(restart_lsn - '0/0' < ?, true)",
        );
        let slots = texts(&mut self.session, query.integer(position.cast_signed())).await?;
        Ok(slots.first().map(|[slot]| {
            LogProblem::new(
                format!("PostgreSQL holds its log back for the standby of the slot {slot}, which is away or behind"),
                "bring that standby back, or take its slot out of synchronized_standby_slots",
            )
        }))
    }

    async fn head(&mut self) -> Result<u64> {
        let query = Statement::cached("SELECT (pg_current_wal_flush_lsn() - '0/0')::bigint");
        Ok(self.session.integer(query).await?.unwrap_or_default().cast_unsigned())
    }

    async fn shape(&mut self, table: &TableName) -> Result<Shape> {
        shape::shape(&mut self.session, table).await
    }

    async fn open_writers(&mut self, table: &TableName) -> Result<Vec<String>> {
        shape::open_writers(&mut self.session, table).await
    }

    async fn are_visible(&mut self, transactions: &[u32]) -> Result<bool> {
        shape::are_visible(&mut self.session, transactions).await
    }

    /// Not the head, as a commit can be visible before it is flushed.
    async fn place_after_reading(
        &mut self,
        _origin: &str,
        table: &TableName,
    ) -> Result<(u64, Value)> {
        let query = Statement::cached(
            "SELECT (pg_current_wal_insert_lsn() - '0/0')::text, current_database()::text",
        );
        let [lsn, database] = first(&mut self.session, query).await?;
        let lsn = lsn.parse().map_err(LogError::connection)?;
        Ok((
            lsn,
            json!({"connector": "postgresql", "db": database, "schema": table.schema, "lsn": lsn}),
        ))
    }

    async fn read(
        &mut self,
        bookmark: &Bookmark,
        watched: Vec<Arc<Watched>>,
        saved: watch::Receiver<u64>,
    ) -> Result<Entries> {
        let origin = &bookmark.origin;
        check_origin(origin)?;
        let from = *saved.borrow();
        let query = format!(
            "SELECT 1::bigint {FROM_SLOT} AND to_jsonb(pg_replication_slots) ->> 'failover' = 'false'"
        );
        let lacks_failover =
            self.session.integer(Statement::once(query).text(origin)).await?.is_some();
        let client = connection::start(self.config().await?, origin, from, lacks_failover).await?;
        reader::read(client, &self.database, &self.outbox, watched, saved).await
    }
}
