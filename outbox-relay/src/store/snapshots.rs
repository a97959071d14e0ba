//! Finds new rows on PostgreSQL as the difference between two snapshots.
//!
//! Reading from the head of the table slows down for as long as any old transaction keeps deleted
//! rows alive. A cursor on the id does not, but it misses a transaction that commits late. So each
//! pass reads exactly the rows whose transactions the new snapshot sees and the old one did not.

use surehop_migrations::sql::{Row, Statement};

use super::Sql;

#[derive(Debug, Default)]
pub(super) struct Snapshots {
    /// All rows that this snapshot sees were listed.
    done: Option<String>,
    pass: Option<Pass>,
}

#[derive(Debug)]
struct Pass {
    snapshot: String,
    after: i64,
    last: i64,
}

impl Snapshots {
    pub fn is_mid_pass(&self) -> bool {
        self.pass.is_some()
    }

    /// What must run before the first pass, which reads the whole table. A visible row from a
    /// transaction that has yet to end can only come from another cluster.
    pub fn adopt_restored_rows(&self, sql: &Sql) -> Option<Statement> {
        if self.done.is_some() {
            return None;
        }
        Some(Statement::once(format!(
            "UPDATE {} SET xid = '3' WHERE state = 'pending' AND deliver_at IS NULL \
             AND xid >= pg_snapshot_xmax(pg_current_snapshot())",
            sql.table
        )))
    }

    /// Selects `columns`, then the new snapshot and the range of ids that it adds.
    pub fn probe(&self, sql: &Sql, columns: &str) -> Statement {
        let ready = sql.ready();
        let Some(done) = &self.done else {
            return Statement::cached(format!(
                "SELECT {columns}, pg_current_snapshot()::text, (SELECT min(id) {ready}), (SELECT max(id) {ready})"
            ));
        };
        // Materialised, or min and max would walk the index on id from its dead end.
        let query = format!(
            "WITH old AS (SELECT ?::text::pg_snapshot AS snapshot),
             added AS MATERIALIZED (
                 SELECT id {ready} AND xid = ANY(ARRAY(
                     SELECT running FROM old, pg_snapshot_xip(snapshot) running
                     WHERE pg_visible_in_snapshot(running, pg_current_snapshot())))
                 UNION ALL
                 SELECT id {ready} AND xid >= (SELECT pg_snapshot_xmax(snapshot) FROM old)
                     AND xid < pg_snapshot_xmax(pg_current_snapshot()))
             SELECT {columns}, pg_current_snapshot()::text, min(id), max(id) FROM added"
        );
        Statement::cached(query).text(done)
    }

    /// Reads the three columns that `probe` added, from `first` on.
    pub fn begin_pass(&mut self, row: &dyn Row, first: usize) -> sqlx::Result<()> {
        let snapshot = row.lossy_text(first)?.unwrap_or_default();
        match row.optional_integer(first + 1)?.zip(row.optional_integer(first + 2)?) {
            Some((min, last)) => {
                self.pass = Some(Pass { snapshot, after: min.saturating_sub(1), last })
            }
            None => self.done = Some(snapshot),
        }
        Ok(())
    }

    pub fn next_page(&self, sql: &Sql, limit: usize) -> Option<Statement> {
        let pass = self.pass.as_ref()?;
        let query = format!(
            "SELECT id, {} {} AND id > ? AND id <= ?
                 AND pg_visible_in_snapshot(xid, (SELECT ?::text::pg_snapshot))
                 AND NOT pg_visible_in_snapshot(xid, (SELECT ?::text::pg_snapshot))
             ORDER BY id LIMIT ?",
            sql.bytes(),
            sql.ready()
        );
        let sees_nothing = "1:1:";
        let page =
            Statement::cached(query).integer(pass.after).integer(pass.last).text(&pass.snapshot);
        Some(page.text(self.done.as_deref().unwrap_or(sees_nothing)).integer(limit as i64))
    }

    /// `full_up_to` is the last id of a page that reached its limit.
    pub fn page_read(&mut self, full_up_to: Option<i64>) {
        match (&mut self.pass, full_up_to) {
            (Some(pass), Some(id)) => pass.after = id,
            _ => self.done = self.pass.take().map(|pass| pass.snapshot),
        }
    }
}
