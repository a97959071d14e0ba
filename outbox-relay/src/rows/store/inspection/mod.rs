//! Finds out whether a committed row would really be seen, sent and deleted, with this login and on
//! the table as it is. A DBA can change either in more ways than a catalog tells, so it also tries.

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use surehop_migrations::internal::{Cause, Dialect, Fault, Session, Sql, Statement, Value, sql};
use surehop_migrations::{Database, DatabaseError, Table};

use super::{Result, Statements};

/// Something that keeps rows from being relayed safely.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Obstacle {
    /// What is wrong.
    pub found: String,
    /// What mends it.
    pub fix: String,
    /// Whether rows go until a timer falls due.
    pub only_timers: bool,
    /// Whether it is the server's state, such as a full disk, and not the table's or the login's.
    pub of_server: bool,
}

pub(crate) struct Inspector {
    session: Session,
    statements: Statements,
    keeps_history: bool,
}

impl Inspector {
    pub fn new(database: &Database, table: &Table, keeps_history: bool) -> Self {
        let statements = Statements { dialect: database.dialect(), table: table.clone() };
        Self { session: database.session(), statements, keeps_history }
    }

    /// It changes nothing. With `with_row`, or if the table has triggers, it takes a row of its own
    /// through the table in a transaction that it rolls back. Otherwise its statements match no
    /// row, so that a process that freezes holds no lock.
    pub async fn obstacles(&mut self, with_row: bool) -> Result<Vec<Obstacle>> {
        let mut obstacles = self.in_catalog().await?;
        if obstacles.is_empty() {
            let with_row = with_row || self.has_triggers().await?;
            // A negative id is below every real one, and uses none of them up.
            let id = -1 - i64::from(std::process::id());
            let (has_row, of_insert) = self.try_insert(id, with_row).await?;
            let of_the_rest = self.try_relaying(id, has_row).await?;
            obstacles.extend(of_the_rest.or(of_insert));
            self.session.roll_back().await?;
        }
        Ok(obstacles)
    }

    /// For a relay that does not read the log. A login that may not see the log's table cannot tell.
    pub async fn unread_captures(
        &mut self,
        read_within: Option<Duration>,
    ) -> Result<Option<Obstacle>> {
        if self.statements.dialect == Dialect::Sqlite {
            return Ok(None);
        }
        let query = self.statements.draft(sql!("find_captures" in postgres, mysql)).once();
        let lag_seconds = match self.session.integer(query).await {
            Err(error) if error.fault() == Some(Fault::Denied) => None,
            lag => lag?,
        };
        let is_recent =
            |lag: i64| read_within.is_none_or(|within| lag < within.as_secs().cast_signed());
        let has_captures = lag_seconds.is_some_and(is_recent);
        Ok(has_captures.then(|| Obstacle::new(
            "tables are captured for this outbox, and this relay does not read the log, so it would send none of their changes",
            "give it the captures and `source = \"log\"`, or end them with `outbox-relay remove-log`",
        )))
    }

    /// What no single row shows.
    async fn in_catalog(&mut self) -> Result<Vec<Obstacle>> {
        if self.statements.dialect == Dialect::Sqlite {
            return Ok(Vec::new());
        }
        let query = self.about_the_table(sql!("find_in_catalog" in postgres, mysql));
        let mut obstacles = Vec::new();
        for row in self.session.query(query).await? {
            let text = |column| row.lossy_text(column).map(Option::unwrap_or_default);
            obstacles.push(Obstacle::new(text(0)?, text(1)?));
        }
        if self.statements.dialect == Dialect::MySql {
            obstacles.extend(self.in_cluster().await?);
        }
        Ok(obstacles)
    }

    /// Where each node of a cluster counts ids by itself, a later commit can have a lower id.
    async fn in_cluster(&mut self) -> Result<Option<Obstacle>> {
        let query = self.statements.draft(sql!("find_cluster_settings" in mysql)).once();
        let mut settings = HashMap::new();
        for row in self.session.query(query).await? {
            settings.extend(row.lossy_text(0)?.zip(row.lossy_text(1)?));
        }
        let is = |name, value| settings.get(name).is_some_and(|found| found == value);
        let leaves_gaps = !is("auto_increment_increment", "1");
        let fix =
            if is("wsrep_on", "ON") && (leaves_gaps || is("wsrep_auto_increment_control", "ON")) {
                "write through one node, and on each set wsrep_auto_increment_control = OFF and \
             auto_increment_increment = 1"
            } else if is("group_replication_single_primary_mode", "OFF") {
                "run the group in single-primary mode"
            } else {
                return Ok(None);
            };
        let found = "each node of this cluster counts row ids by itself, so a key's rows that are \
                     written through two nodes would be sent out of order";
        Ok(Some(Obstacle::new(found, fix)))
    }

    fn about_the_table(&self, sql: Sql) -> Statement {
        let table = &self.statements.table;
        // Both are checked words, and MySQL's catalog takes a literal in any collation.
        let literal = |word: &str| Value::Sql(format!("'{word}'"), Vec::new());
        let schema = table.schema().map_or(Value::Sql("NULL".into(), Vec::new()), literal);
        self.statements.draft(sql).with("schema", schema).with("name", literal(table.name())).once()
    }

    async fn has_triggers(&mut self) -> Result<bool> {
        let query = self.about_the_table(sql!("find_triggers"));
        Ok(!self.session.query(query).await?.is_empty())
    }

    /// The relay inserts each timer that falls due. Also says whether the row is there now.
    async fn try_insert(&mut self, id: i64, with_row: bool) -> Result<(bool, Option<Obstacle>)> {
        let insert = self.statements.draft(sql!("try_insert")).with("id", Value::number(id));
        let insert = insert.with("rows", Value::number(with_row)).once();
        let inserted = async {
            if with_row {
                self.session.begin().await?;
            }
            self.session.execute(insert).await
        };
        let Err(error) = inserted.await else { return Ok((with_row, None)) };
        // A constraint of the user's own may refuse this row, and yet no real one.
        let refuses_any_row =
            error.fault() == Some(Fault::MissingValue) || error.cause() == Cause::Database;
        let obstacle =
            Obstacle { only_timers: true, ..self.refusal("insert a timer that is due", error)? };
        Ok((false, refuses_any_row.then_some(obstacle)))
    }

    async fn try_relaying(&mut self, id: i64, has_row: bool) -> Result<Option<Obstacle>> {
        let on_own_row = |sql: Sql| -> Statement {
            self.statements.draft(sql).with("id", Value::number(id)).once()
        };
        let reads = [
            ("see a new row", on_own_row(sql!("try_listing"))),
            ("read a row", self.statements.load(vec![id])),
        ];
        // The last field says whether the statement must change a row.
        let mut writes = vec![
            ("use the indexes", on_own_row(sql!("try_indexes")), false),
            ("take the lease", on_own_row(sql!("try_lease")), false),
            ("set a row aside", on_own_row(sql!("try_setting_aside")), has_row),
        ];
        if self.keeps_history {
            writes.push(("keep the history", on_own_row(sql!("try_history")), has_row));
        }
        writes.push(("delete a row", on_own_row(sql!("try_delete")), has_row));

        for (what, query) in reads {
            let found = self.session.query(query).await.map(|rows| rows.len() as u64);
            if let Some(obstacle) = self.judge(what, found, has_row)? {
                return Ok(Some(obstacle));
            }
        }
        for (what, statement, needs_row) in writes {
            let changed = self.session.execute(statement).await;
            if let Some(obstacle) = self.judge(what, changed, needs_row)? {
                return Ok(Some(obstacle));
            }
        }
        Ok(None)
    }

    fn judge(&self, what: &str, rows: Result<u64>, needs_row: bool) -> Result<Option<Obstacle>> {
        match rows {
            Ok(0) if needs_row => Ok(Some(Obstacle::new(
                format!(
                    "a relay cannot {what}: its statement on {} passes the row over",
                    self.statements.table
                ),
                "undo the trigger, rule or column default that does that",
            ))),
            Ok(_) => Ok(None),
            Err(error) => self.refusal(what, error).map(Some),
        }
    }

    /// A lost connection says nothing about the table, so it stays an error.
    fn refusal(&self, what: &str, error: DatabaseError) -> Result<Obstacle> {
        let (table, text) = (&self.statements.table, error.in_full());
        let fix = match (error.cause(), error.fault()) {
            (Cause::Connection, _) => return Err(error),
            (_, Some(Fault::Denied)) => format!(
                "GRANT SELECT, INSERT, UPDATE, DELETE to this login on {table}, {table}_lease, {table}_sent and {table}_log"
            ),
            (_, Some(Fault::ReplicaIdentity)) => {
                format!(
                    "ALTER TABLE {table} REPLICA IDENTITY DEFAULT, with its primary key in place"
                )
            }
            (Cause::Database, _) => {
                "use the primary database, and see to its locks and its space".into()
            }
            _ => format!(
                "make {table} again as its migration has it; a column of your own needs a default"
            ),
        };
        let of_server = error.cause() == Cause::Database
            && error
                .fault()
                .is_none_or(|fault| fault != Fault::Denied && fault != Fault::MissingTable);
        Ok(Obstacle {
            of_server,
            ..Obstacle::new(format!("a relay with this login cannot {what}: {text}"), fix)
        })
    }
}

impl Obstacle {
    fn new(found: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { found: found.into(), fix: fix.into(), only_timers: false, of_server: false }
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}. Fix: {}", self.found, self.fix)
    }
}
