//! Finds out whether a committed row would really be seen, sent and deleted, with this login and on
//! the table as it is. A DBA can change either in more ways than a catalog tells, so it also tries.

use std::fmt;

use surehop_migrations::sql::{Cause, Dialect, Session, Statement};
use surehop_migrations::{Database, DatabaseError, Table};

use super::decode::Decoder;
use super::{Result, Sql};
use crate::schedule::Listed;

/// Something that keeps rows from being relayed safely.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Obstacle {
    /// What is wrong.
    pub found: String,
    /// What mends it.
    pub fix: String,
    /// Whether rows go until a timer falls due.
    pub only_timers: bool,
}

pub(crate) struct Inspector {
    session: Session,
    sql: Sql,
    keeps_history: bool,
}

impl Inspector {
    pub fn new(database: &Database, table: &Table, keeps_history: bool) -> Self {
        let sql = Sql { dialect: database.dialect(), table: table.clone() };
        Self { session: database.session(), sql, keeps_history }
    }

    /// It changes nothing. With `with_row`, or if the table has triggers, it takes a row of its own
    /// through the table in a transaction that it rolls back. Otherwise its statements match no
    /// row, so that a process that freezes holds no lock.
    pub async fn obstacles(&mut self, with_row: bool) -> Result<Vec<Obstacle>> {
        let mut obstacles = self.in_catalog().await?;
        if obstacles.is_empty() {
            let with_row = with_row || self.has_triggers().await?;
            // Below every real id, and so it uses none up.
            let id = -1 - i64::from(std::process::id());
            let (has_row, of_insert) = self.try_insert(id, with_row).await?;
            let of_the_rest = self.try_relaying(id, has_row).await?;
            obstacles.extend(of_the_rest.or(of_insert));
            self.session.roll_back().await?;
        }
        Ok(obstacles)
    }

    /// What no single row shows.
    async fn in_catalog(&mut self) -> Result<Vec<Obstacle>> {
        let Sql { dialect, table } = &self.sql;
        let query = match dialect {
            Dialect::Postgres => format!(
                "WITH own AS (SELECT * FROM pg_class WHERE oid IN (to_regclass('{table}'), to_regclass('{table}_lease'))),
                 policies AS (
                     SELECT polrelid, polcmd, polpermissive, COALESCE(pg_get_expr(polqual, polrelid), '') = 'true' AS passes_all
                     FROM pg_policy WHERE 0 = ANY(polroles)
                         OR EXISTS (SELECT FROM unnest(polroles) role WHERE role <> 0 AND pg_has_role(role, 'USAGE')))
                 SELECT relname || ' is unlogged, so a crash or a failover empties it', 'ALTER TABLE ' || relname || ' SET LOGGED'
                 FROM own WHERE relpersistence <> 'p'
                 UNION ALL
                 SELECT 'row-level security can hide rows of ' || relname || ' from ' || current_user,
                        format('CREATE POLICY relay ON %I TO %I USING (true); or ALTER ROLE %2$I BYPASSRLS', relname, current_user)
                 FROM own WHERE row_security_active(oid) AND EXISTS (
                     SELECT FROM unnest('{{r,w,d}}'::\"char\"[]) command
                     WHERE (SELECT bool_or(polpermissive AND passes_all) AND bool_and(polpermissive OR passes_all)
                            FROM policies WHERE polrelid = own.oid AND polcmd IN (command, '*')) IS NOT TRUE)"
            ),
            Dialect::MySql => format!(
                "SELECT CONCAT(table_name, ' uses ', engine, ', so a row that is rolled back would be sent'),
                        CONCAT('ALTER TABLE ', table_name, ' ENGINE = InnoDB')
                 FROM information_schema.tables JOIN information_schema.engines USING (engine)
                 WHERE table_schema = DATABASE() AND table_name IN ('{table}', '{table}_lease') AND transactions <> 'YES'"
            ),
            Dialect::Sqlite => return Ok(Vec::new()),
        };
        let mut obstacles = Vec::new();
        for row in self.session.query(Statement::once(query)).await? {
            let text = |column| row.lossy_text(column).map(Option::unwrap_or_default);
            obstacles.push(Obstacle::new(text(0)?, text(1)?));
        }
        Ok(obstacles)
    }

    async fn has_triggers(&mut self) -> Result<bool> {
        let Sql { dialect, table } = &self.sql;
        let query = dialect.pick(
            format!("SELECT 1 FROM pg_class WHERE oid = to_regclass('{table}') AND (relhastriggers OR relhasrules)"),
            format!(
                "SELECT 1 FROM information_schema.triggers \
                 WHERE event_object_schema = DATABASE() AND event_object_table = '{table}'"
            ),
            format!("SELECT 1 FROM sqlite_master WHERE type = 'trigger' AND tbl_name = '{table}'"),
        );
        Ok(!self.session.query(Statement::once(query)).await?.is_empty())
    }

    /// The relay inserts each timer that falls due. Says whether the row is there now.
    async fn try_insert(&mut self, id: i64, with_row: bool) -> Result<(bool, Option<Obstacle>)> {
        let Sql { dialect, table } = self.sql.clone();
        let insert = format!(
            "INSERT INTO {table} (id, exchange, routing_key, body) {} SELECT {id}, '', 'rehearsal', {} {} WHERE {with_row}",
            dialect.pick("OVERRIDING SYSTEM VALUE", "", ""),
            dialect.pick("''::bytea", "''", "x''"),
            dialect.pick("", "FROM DUAL", ""),
        );
        let inserted = async {
            if with_row {
                self.session.rehearse().await?;
            }
            self.session.execute(Statement::once(insert)).await
        };
        let Err(error) = inserted.await else { return Ok((with_row, None)) };
        // A constraint of the user's own may refuse this row, and no real one.
        let lacks_default = ["not-null", "NOT NULL", "default value"]
            .iter()
            .any(|words| error.to_string().contains(words));
        let is_general = lacks_default || cause(&error) == Cause::Database;
        let obstacle =
            Obstacle { only_timers: true, ..self.refusal("insert a timer that is due", error)? };
        Ok((false, is_general.then_some(obstacle)))
    }

    async fn try_relaying(&mut self, id: i64, has_row: bool) -> Result<Option<Obstacle>> {
        let sql = self.sql.clone();
        let (Sql { dialect, table }, own) = (&sql, format!("id = {id}"));
        let load = Decoder::new(usize::MAX, Vec::new()).queries(&sql, &[Listed { id, bytes: 0 }]);
        let indexes = dialect.by_index("by_key, by_timer_id, by_timer_key");
        let transaction = dialect.pick(", xid", "", "");
        let reads = [
            (
                "see a new row",
                format!("SELECT id, {}{transaction} {} AND {own}", sql.bytes(), sql.ready()),
            ),
            ("read a row", load[0].text.clone()),
        ];
        let mark = "state = 'held', key_hash = 1, waits_for = 1, attempts = 1, last_error = '', timer_key = NULL, deliver_at = NULL";
        let lease = "token = token, holder = holder, expires_at = expires_at";
        let mut writes = vec![
            ("use the indexes", format!("SELECT 1 FROM {table} {indexes} WHERE FALSE"), false),
            ("take the lease", format!("UPDATE {table}_lease SET {lease} WHERE {own}"), false),
            ("set a row aside", format!("UPDATE {table} SET {mark} WHERE {own}"), has_row),
        ];
        writes.extend(
            self.keeps_history.then(|| ("keep the history", sql.record_sent(&own), has_row)),
        );
        writes.push((
            "delete a row",
            format!("{} WHERE {own}", dialect.delete_from(table)),
            has_row,
        ));

        for (what, query) in reads {
            let found =
                self.session.query(Statement::once(query)).await.map(|rows| rows.len() as u64);
            if let Some(obstacle) = self.judge(what, found, has_row)? {
                return Ok(Some(obstacle));
            }
        }
        for (what, statement, needs_row) in writes {
            let changed = self.session.execute(Statement::once(statement)).await;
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
                    self.sql.table
                ),
                "undo the trigger, rule or column default that does that",
            ))),
            Ok(_) => Ok(None),
            Err(error) => self.refusal(what, error).map(Some),
        }
    }

    /// An error that is no answer says nothing about the table.
    fn refusal(&self, what: &str, error: DatabaseError) -> Result<Obstacle> {
        let (table, text) = (&self.sql.table, error.in_full());
        let fix = match cause(&error) {
            Cause::Connection => return Err(error),
            _ if text.contains("denied") => format!(
                "GRANT SELECT, INSERT, UPDATE, DELETE to this login on {table}, {table}_lease, {table}_sent and {table}_log"
            ),
            _ if text.contains("replica identity") => {
                format!(
                    "ALTER TABLE {table} REPLICA IDENTITY DEFAULT, with its primary key in place"
                )
            }
            Cause::Database => {
                "use the primary database, and see to its locks and its space".into()
            }
            _ => format!(
                "make {table} again as its migration has it; a column of your own needs a default"
            ),
        };
        Ok(Obstacle::new(format!("a relay with this login cannot {what}: {text}"), fix))
    }
}

fn cause(error: &DatabaseError) -> Cause {
    if let DatabaseError::Sql(error) = error { Cause::of(error) } else { Cause::Connection }
}

impl Obstacle {
    fn new(found: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { found: found.into(), fix: fix.into(), only_timers: false }
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}. Fix: {}", self.found, self.fix)
    }
}
