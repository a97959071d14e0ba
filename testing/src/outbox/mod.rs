//! Reads what an outbox table holds.

use std::collections::HashMap;

use chrono::DateTime;
use surehop_consumer::{Message, SqlConnection, Table};
use surehop_migrations::internal::{Row, Sqlx, explained, sql};
use surehop_outbox_relay::internal::{read_messages, timer_name};

use crate::Selection;
use crate::record::{Kind, Record};

/// Shows what is enqueued from now on, in any database and with no relay or broker.
///
/// ```no_run
/// # use {surehop_consumer::*, surehop_testing::OutboxWatch};
/// # async fn test(pool: sqlx::SqlitePool) -> Result<(), Box<dyn std::error::Error>> {
/// let mut tx = pool.begin().await?;
/// let outbox = OutboxWatch::start(&mut tx).await;
/// Outbox::new().enqueue(&mut tx, Message::json(&7)?.to("orders", "order.created")).await?;
/// outbox.enqueued(&mut tx).await.routing_key("order.created").body(&7).assert_one();
/// # Ok(()) }
/// ```
///
/// Its methods panic if the table cannot be read.
#[derive(Debug, Clone)]
pub struct OutboxWatch {
    table: Table,
    last_id: i64,
}

impl OutboxWatch {
    /// Watches `surehop_outbox`, and passes over the rows that `connection` sees in it now.
    pub async fn start(connection: &mut impl SqlConnection) -> Self {
        Self::start_on(connection, Table::default()).await
    }

    /// The same for another table.
    pub async fn start_on(connection: &mut impl SqlConnection, table: Table) -> Self {
        let query = sql!("last_id").draft(connection.dialect(), &table).once();
        let last_id = async { connection.run_query(query).await?[0].integer(0) };
        Self { last_id: or_panic(last_id.await), table }
    }

    /// The new rows that `connection` sees, timers too. Inside a transaction those are its own,
    /// and any that others have committed since the start.
    pub async fn enqueued(&self, connection: &mut impl SqlConnection) -> Selection {
        let rows = read(connection, &self.table, self.last_id).await;
        Selection::new("enqueued", rows.into(), |_| true)
    }
}

/// The rows with an id above `after`.
pub(crate) async fn read(
    connection: &mut impl SqlConnection,
    table: &Table,
    after: i64,
) -> Vec<Record> {
    or_panic(try_read(connection, table, after).await)
}

async fn try_read(
    connection: &mut impl SqlConnection,
    table: &Table,
    after: i64,
) -> sqlx::Result<Vec<Record>> {
    let list = sql!("list").draft(connection.dialect(), table).with("after", after).once();
    let rows = connection.run_query(list).await?;
    let ids = rows.iter().map(|row| row.integer(0)).collect::<Result<Vec<_>, _>>()?;
    let mut messages = HashMap::<_, _>::from_iter(read_messages(connection, table, &ids).await?);

    let mut records = Vec::new();
    for (row, id) in rows.iter().zip(ids) {
        let Some(content) = messages.remove(&id) else { continue };
        let reason = row.lossy_text(4)?.or(content.as_ref().err().map(ToString::to_string));
        let mut message = content.or_else(|_| plain_columns(&**row))?;
        message.timer_key = timer_name(row.lossy_text(3)?);
        let due = row.optional_integer(2)?.and_then(DateTime::from_timestamp_micros);
        records.push(match row.lossy_text(1)?.as_deref() {
            Some("pending") if due.is_some() => {
                Record { due, ..Record::new(Kind::Scheduled, message) }
            }
            Some("parked") => Record { reason, ..Record::new(Kind::Parked, message) },
            _ => Record { reason, ..Record::new(Kind::Enqueued, message) },
        });
    }
    Ok(records)
}

/// What can be told of a row that the relay cannot read.
fn plain_columns(row: &dyn Row) -> sqlx::Result<Message> {
    let text = |column| row.lossy_text(column).map(Option::unwrap_or_default);
    let body = row.bytes(8)?.unwrap_or_default().to_vec();
    Ok(Message::bytes(body).id(text(5)?).to(text(6)?, text(7)?))
}

fn or_panic<T>(result: sqlx::Result<T>) -> T {
    let explained = |error| explained::<Sqlx>(&error, "SELECT on the outbox");
    result.unwrap_or_else(|error| panic!("cannot read the outbox: {}", explained(error)))
}
