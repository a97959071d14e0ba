//! The row binlog of MySQL and MariaDB. A position is a file's number and an offset in it, which
//! mean something on one server only, so the origin is that server's identity. After a failover, `gtids`
//! lead to the same place on the new server.

mod connection;
mod gtids;
mod layout;
mod place;
mod reader;
mod shape;
mod statements;
mod tokens;
mod torn_file;
mod values;

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Value, json};
use surehop_migrations::internal::{Row, Session, Statement};
use surehop_migrations::{Database, Table};
use tokio::sync::watch;

use super::backfill::Shape;
use super::bookmark::Bookmark;
use super::capture::{TableName, Watched, quoted};
use super::catalog::{first, texts};
use super::engine::{Engine, Entries, Start};
use super::{LogError, LogProblem, Result};
use gtids::{Gtids, Tracker};
use place::Place;
use reader::Reader;

/// A server variable, and the value that it must have.
struct Setting {
    name: &'static str,
    wanted: &'static str,
    only_for_captures: bool,
}

const SETTINGS: [Setting; 6] = [
    Setting { name: "log_bin", wanted: "ON", only_for_captures: false },
    Setting { name: "binlog_format", wanted: "ROW", only_for_captures: false },
    Setting { name: "log_bin_compress", wanted: "OFF", only_for_captures: false },
    Setting { name: "binlog_row_image", wanted: "FULL", only_for_captures: true },
    Setting { name: "binlog_row_metadata", wanted: "FULL", only_for_captures: true },
    Setting { name: "binlog_row_value_options", wanted: "", only_for_captures: true },
];

/// The SQLSTATE of a statement for which a privilege is missing.
const ACCESS_RULE_VIOLATION: &str = "42000";

pub(super) struct MySql {
    database: Database,
    session: Session,
    outbox: Table,
    variables: HashMap<String, String>,
}

impl MySql {
    pub fn new(database: &Database, outbox: &Table) -> Self {
        Self {
            database: database.clone(),
            session: database.session(),
            outbox: outbox.clone(),
            variables: HashMap::new(),
        }
    }

    async fn options(&mut self) -> Result<connection::Options> {
        self.database.ask_for_url().await;
        connection::options(&self.database)
    }

    async fn outbox_name(&mut self) -> Result<TableName> {
        let [schema] = match self.outbox.schema() {
            Some(schema) => [schema.to_owned()],
            None => first(&mut self.session, Statement::once("SELECT DATABASE()")).await?,
        };
        Ok(TableName { schema, name: self.outbox.name().to_owned() })
    }

    /// `None` if this server has no such variable.
    async fn variable(&mut self, name: &str) -> Result<Option<&str>> {
        if self.variables.is_empty() {
            let query = "SHOW GLOBAL VARIABLES WHERE Variable_name REGEXP '^(log_bin|binlog_|server_|version$|lower_case_t|innodb_native_f)'";
            let rows = texts(&mut self.session, Statement::once(query)).await?;
            self.variables = rows.into_iter().map(|[name, value]| (name, value)).collect();
        }
        Ok(self.variables.get(name).map(String::as_str))
    }

    async fn is_mariadb(&mut self) -> Result<bool> {
        Ok(self.variable("version").await?.is_some_and(|version| version.contains("MariaDB")))
    }

    /// The last file, its end, and the lists of databases that are logged and ignored.
    async fn status(&mut self) -> Result<Box<dyn Row>> {
        let version = self.variable("version").await?.unwrap_or_default();
        let is_old = version.contains("MariaDB")
            || ["5.", "8.0.", "8.1."].iter().any(|old| version.starts_with(old));
        let query = if is_old { "SHOW MASTER STATUS" } else { "SHOW BINARY LOG STATUS" };
        let mut rows = self.session.query(Statement::once(query)).await?;
        rows.pop().ok_or_else(|| LogError::connection("the binlog is off"))
    }

    async fn end(&mut self) -> Result<Place> {
        place(&*self.status().await?)
    }

    /// `None` if the server no longer has this part of the binlog.
    async fn find(&mut self, position: u64) -> Result<Option<Place>> {
        let files = self.session.query(Statement::once("SHOW BINARY LOGS")).await?;
        let ends = files.iter().map(|row| place(&**row)).collect::<Result<Vec<_>>>()?;
        Ok(ends.into_iter().find_map(|end| end.rewound_to(position)))
    }

    /// The end of the binlog. It fails unless the session is still on the server that `origin`
    /// names, as a session reconnects to the new server after a failover.
    async fn end_on(&mut self, origin: &str) -> Result<(Place, u64)> {
        let end = self.end().await?;
        let is_by_id = origin.starts_with("server_id ");
        let name = if is_by_id { "server_id" } else { "server_uuid" };
        let query = Statement::once(format!("SELECT CONCAT('{name} ', @@{name})"));
        let [now] = first(&mut self.session, query).await?;
        if now != origin {
            return Err(LogError::connection("another server has taken over"));
        }
        let position = end
            .position()
            .ok_or_else(|| LogError::connection(format!("cannot resume inside {}", end.file)))?;
        Ok((end, position))
    }

    /// Where another server's bookmark is in this server's binlog, or why that cannot be told.
    async fn translate(&mut self, bookmark: &Bookmark) -> Result<std::result::Result<u64, String>> {
        let Some(mut gtids) = bookmark.gtids.as_deref().and_then(Gtids::parse) else {
            return Ok(Err("no GTIDs were saved with it".into()));
        };
        if let Some(old) = bookmark.origin.strip_prefix("server_uuid ") {
            let query = Statement::once("SELECT @@global.gtid_purged, @@global.gtid_executed");
            let sets = first(&mut self.session, query).await?.map(|text| Gtids::parse(&text));
            if let [Some(purged), Some(executed)] = sets {
                gtids.pass_over_errant(old, purged, &executed);
            }
        }
        let Place { file, offset } =
            match connection::find_next_after(self.options().await?, &gtids).await? {
                Ok(place) => place,
                Err(why) => return Ok(Err(why)),
            };
        // A file's name may come with a checksum after it.
        let files = texts(&mut self.session, Statement::once("SHOW BINARY LOGS")).await?;
        let file = files.into_iter().map(|[name]| name).rfind(|name| file.starts_with(name));
        Ok(file
            .and_then(|file| Place { file, offset }.position())
            .ok_or_else(|| "its file was just purged".into()))
    }

    /// Only captured tables need the ids.
    async fn tracker(&mut self, bookmark: &Bookmark) -> Result<Tracker> {
        if bookmark.captured.is_empty() {
            return Ok(Tracker::new(None, None));
        }
        let query = if self.is_mariadb().await? {
            "SELECT @@gtid_binlog_pos"
        } else {
            "SELECT @@global.gtid_executed"
        };
        let [so_far] = first(&mut self.session, Statement::once(query)).await?;
        let head = self.head().await?;
        let saved = bookmark.gtids.as_deref().and_then(Gtids::parse);
        Ok(Tracker::new(saved, Gtids::parse(&so_far).map(|gtids| (head, gtids))))
    }

    async fn filter_problem(&mut self, schema: &str) -> Result<Option<LogProblem>> {
        // A binlog that is off or out of reach is reported by the other checks.
        let Ok(status) = self.status().await else { return Ok(None) };
        let filter = |column| status.lossy_text(column).map(Option::unwrap_or_default);
        let logged = filter(2)?;
        let ignored = filter(3)?;
        let is_in = |list: &str| list.split(',').any(|name| name == schema);
        let logs_only_others = !logged.is_empty() && !is_in(&logged);
        let is_left_out = is_in(&ignored) || logs_only_others;
        let fix = "start the server without binlog-do-db and binlog-ignore-db";
        Ok(is_left_out
            .then(|| LogProblem::new(format!("the binlog leaves out the database {schema}"), fix)))
    }

    async fn character_sets(&mut self) -> Result<HashMap<u16, String>> {
        let query =
            "SELECT id, character_set_name FROM information_schema.collations WHERE id IS NOT NULL";
        let rows = self.session.query(Statement::once(query)).await?;
        rows.iter()
            .map(|row| Ok((row.integer(0)? as u16, row.lossy_text(1)?.unwrap_or_default())))
            .collect()
    }
}

fn place(row: &dyn Row) -> Result<Place> {
    Ok(Place {
        file: row.lossy_text(0)?.unwrap_or_default(),
        offset: row.integer(1)?.cast_unsigned(),
    })
}

#[async_trait]
impl Engine for MySql {
    async fn setting_problems(&mut self, capturing: bool) -> Result<Vec<LogProblem>> {
        let is_mariadb = self.is_mariadb().await?;
        let mut problems = Vec::new();
        for Setting { name, wanted, only_for_captures } in SETTINGS {
            if only_for_captures && !capturing {
                continue;
            }
            let Some(value) = self.variable(name).await?.filter(|value| *value != wanted) else {
                continue;
            };
            let fix = if name == "log_bin" {
                "start the server with `--log-bin --binlog-format=ROW`".to_owned()
            } else if is_mariadb {
                format!(
                    "SET GLOBAL {name} = '{wanted}'; and put the same in the server's option file"
                )
            } else {
                format!("SET PERSIST {name} = '{wanted}'")
            };
            problems.push(LogProblem::new(format!("{name} is {value}"), fix));
        }
        let schema = self.outbox_name().await?.schema;
        problems.extend(self.filter_problem(&schema).await?);
        Ok(problems)
    }

    async fn access_problem(&mut self) -> Result<Option<LogProblem>> {
        if self.variable("log_bin").await? != Some("ON") {
            return Ok(None);
        }
        let allowed = match self.end().await {
            Ok(end) => connection::may_read(self.options().await?, &end).await?,
            Err(LogError::Database(error)) if error.has_code(ACCESS_RULE_VIOLATION) => false,
            Err(error) => return Err(error),
        };
        let [account] = first(&mut self.session, Statement::once("SELECT CURRENT_USER()")).await?;
        let (user, host) = account.rsplit_once('@').unwrap_or((&account, "%"));
        let account = format!("{}@{}", quoted(user, '\''), quoted(host, '\''));
        let fix = format!("GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {account}");
        Ok((!allowed).then(|| LogProblem::new(format!("{account} may not read the binlog"), fix)))
    }

    async fn table_problems(&mut self, table: &TableName) -> Result<Vec<LogProblem>> {
        let ask = |query: &str| Statement::once(query).text(&table.schema).text(&table.name);
        let cascades = ask(
            "SELECT constraint_name FROM information_schema.referential_constraints WHERE constraint_schema = ? \
             AND table_name = ? AND (update_rule NOT IN ('RESTRICT', 'NO ACTION') OR delete_rule NOT IN ('RESTRICT', 'NO ACTION'))",
        );
        let mut problems = Vec::new();
        // Since 9.6, MySQL carries cascades out above the engine, and logs them.
        let logs_cascades = self.variable("innodb_native_foreign_keys").await? == Some("OFF");
        let unlogged =
            if logs_cascades { Vec::new() } else { texts(&mut self.session, cascades).await? };
        for [name] in unlogged {
            problems.push(LogProblem::new(
                format!("the foreign key {name} changes rows of {table}, and the binlog leaves such changes out"),
                format!("ALTER TABLE {} DROP FOREIGN KEY {}; then add it again with RESTRICT", table.quoted('`'), quoted(&name, '`')),
            ));
        }
        let kind = ask(
            "SELECT table_type FROM information_schema.tables WHERE table_schema = ? AND table_name = ?",
        );
        for [kind] in texts(&mut self.session, kind).await? {
            if kind != "BASE TABLE" {
                let found = format!("{table} is no plain table ({kind})");
                problems.push(LogProblem::new(found, "capture only plain tables"));
            }
        }
        problems.extend(self.filter_problem(&table.schema).await?);
        Ok(problems)
    }

    async fn new_origin(&mut self) -> Result<String> {
        let name = if self.is_mariadb().await? { "server_id" } else { "server_uuid" };
        Ok(format!("{name} {}", self.variable(name).await?.unwrap_or_default()))
    }

    async fn is_own(&mut self, origin: &str) -> Result<bool> {
        Ok(self.new_origin().await? == origin)
    }

    /// The binlog includes every table.
    async fn publish(&mut self, _origin: &str, _tables: &[TableName]) -> Result<()> {
        Ok(())
    }

    async fn is_published(&mut self, _origin: &str, _table: &str) -> Result<bool> {
        Ok(true)
    }

    async fn start_over(&mut self, _origin: &str) -> Result<Start> {
        Ok(Start { origin: self.new_origin().await?, position: self.head().await? })
    }

    /// The server keeps nothing for a reader.
    async fn remove(&mut self, _origin: &str) -> Result<()> {
        Ok(())
    }

    async fn carry_over(&mut self, bookmark: &Bookmark) -> Result<Option<Start>> {
        let origin = self.new_origin().await?;
        if origin == bookmark.origin {
            return Ok(None);
        }
        Ok(self.translate(bookmark).await?.ok().map(|position| Start { origin, position }))
    }

    async fn why_position_is_lost(&mut self, bookmark: &Bookmark) -> Result<Option<String>> {
        let saved = &bookmark.origin;
        let current = self.new_origin().await?;
        if *saved != current {
            let lost = |why| {
                format!(
                    "the binlog position is from another server ({saved}, and this is {current}), and {why}"
                )
            };
            return Ok(self.translate(bookmark).await?.err().map(lost));
        }
        let is_gone = self.find(bookmark.resume_at).await?.is_none();
        Ok(is_gone.then(|| "the binlog was purged or reset past the relay's position".to_owned()))
    }

    async fn head(&mut self) -> Result<u64> {
        let origin = self.new_origin().await?;
        self.end_on(&origin).await.map(|(_, position)| position)
    }

    async fn shape(&mut self, table: &TableName) -> Result<Shape> {
        shape::shape(&mut self.session, table).await
    }

    /// A commit is in the binlog before it is visible.
    async fn place_after_reading(
        &mut self,
        origin: &str,
        table: &TableName,
    ) -> Result<(u64, Value)> {
        let connector = if self.is_mariadb().await? { "mariadb" } else { "mysql" };
        let (Place { file, offset }, position) = self.end_on(origin).await?;
        Ok((
            position,
            json!({"connector": connector, "db": table.schema, "file": file, "pos": offset, "row": 0}),
        ))
    }

    async fn read(
        &mut self,
        bookmark: &Bookmark,
        watched: Vec<Arc<Watched>>,
        saved: watch::Receiver<u64>,
    ) -> Result<Entries> {
        let position = *saved.borrow();
        let start = self
            .find(position)
            .await?
            .ok_or_else(|| LogError::connection("its file was just purged"))?;
        let outbox = self.outbox_name().await?;
        let server = layout::Server {
            is_mariadb: self.is_mariadb().await?,
            ignores_case: self.variable("lower_case_table_names").await? != Some("0"),
            character_sets: self.character_sets().await?,
        };
        let gtids = self.tracker(bookmark).await?;
        let events = connection::start(self.options().await?, &start).await?;
        Ok(Reader::new(events, start, server, outbox, watched, gtids)
            .into_entries(self.database.clone()))
    }
}
