//! The outbox table, as the cycle sees it. `statements` has the SQL of each database, and the other
//! files run it.

mod decode;
mod eraser;
pub(crate) mod history;
mod inspection;
mod remaining;
mod snapshots;
mod sql_store;
mod statements;
mod stragglers;
mod timer_memory;

use std::time::Duration;

use surehop_migrations::{DatabaseError, SqlConnection, Table};

pub(crate) use decode::{Decoder, message};
pub(crate) use eraser::SqlEraser;
pub(crate) use inspection::Inspector;
pub use inspection::Obstacle;
pub(crate) use sql_store::SqlStore;
use statements::Statements;

use crate::outbox_table::OutboxTable;
use crate::rows::sequencer::{
    Content, DestinationId, Fingerprint, Id, Key, Listed, Loaded, Mark, Standing, unpacked,
};
use crate::rows::{MAX_LIST, State};

type Result<T> = std::result::Result<T, DatabaseError>;

fn statements_for(outbox: &OutboxTable) -> Statements {
    Statements { dialect: outbox.database.dialect(), table: outbox.table.clone() }
}

/// The message that the relay would make of each of these rows.
pub async fn read_messages(
    connection: &mut impl SqlConnection,
    table: &Table,
    ids: &[Id],
) -> sqlx::Result<Vec<(Id, Content)>> {
    let statements = Statements { dialect: connection.dialect(), table: table.clone() };
    let (decoder, mut messages) = (Decoder::new(usize::MAX, Vec::new()), Vec::new());
    for ids in ids.chunks(MAX_LIST) {
        for row in connection.run_query(statements.load(ids.to_vec())).await? {
            let listed = Listed { id: row.integer(0)?, bytes: 0 };
            let loaded = decoder.decode(statements.dialect, listed, &*row)?;
            messages.push((listed.id, unpacked(loaded.content, loaded.packed_headers.as_deref())));
        }
    }
    Ok(messages)
}

/// The time until things fall due. Zero means now.
pub(crate) struct Outlook {
    pub next_timer: Option<Duration>,
    pub next_retry: Option<Duration>,
}

/// Every call is safe to repeat after an error. The trait exists so that a property test can run
/// the cycle against a model.
pub(crate) trait Store {
    /// One poll. With `for_new`, it also finds out whether `list_new` has anything to give.
    async fn look(&mut self, for_new: bool) -> Result<Outlook>;

    /// Pending rows. A row never comes before one whose transaction ended before its own began,
    /// nor before an earlier row of its own transaction. Known rows may come again.
    async fn list_new(&mut self, limit: usize) -> Result<Vec<Listed>>;

    /// Makes `list_new` give all pending rows again.
    fn start_over(&mut self);

    /// Turns some due timers into new rows, and says whether there were any.
    async fn take_timers(&mut self) -> Result<bool>;

    async fn list_due_retries(&mut self, limit: usize) -> Result<Vec<Listed>>;

    async fn list_deferred(
        &mut self,
        destination: DestinationId,
        limit: usize,
    ) -> Result<Vec<Listed>>;

    /// For each key, its first rows that are set aside, by id. A timer among them is claimed
    /// from its application once no row blocks it.
    async fn list_aside(&mut self, keys: &[(Key, usize)]) -> Result<Vec<Vec<(Listed, Standing)>>>;

    /// The next few distinct `waits_for` above `after` among the rows in `state`, ascending.
    async fn list_waited_for(&mut self, state: State, after: i64) -> Result<Vec<i64>>;

    async fn keys_with_rows_aside(&mut self, keys: &[Key]) -> Result<Vec<Key>>;

    /// Those of `rows` that still exist, in the same order.
    async fn load(&mut self, rows: &[Listed]) -> Result<Vec<Loaded>>;

    /// Writes all the marks or none, and fails if the lease is lost.
    async fn set_aside(&mut self, marks: &[(Id, Mark)]) -> Result<()>;
}

/// Deletes sent rows, on a connection of its own.
pub(crate) trait Eraser {
    /// False if other rows have some of those ids by now. They stay.
    async fn delete(&mut self, rows: &[(Id, Fingerprint)]) -> Result<bool>;
}
