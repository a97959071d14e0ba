use surehop_core::{InvalidMessage, Message, Properties};
use surehop_migrations::sql::{Dialect, Param, Statement};

use super::Outbox;
use super::timers::deliver_at;

const COLUMNS: &str = "exchange, routing_key, body, message_id, content_type, headers, properties, \
                       mandatory, ordering_key, timer_key, deliver_at";
/// Keeps a statement within SQLite's 32,766 parameters.
const MAX_ROWS: usize = 2500;
const MAX_BYTES: usize = 16 << 20;
/// Longer statements would push the application's own out of the connection's cache.
const MAX_CACHED_ROWS: usize = 8;
/// What a row adds to a statement beside its text and bytes.
const ROW_OVERHEAD: usize = 256;

struct Row {
    values: String,
    params: Vec<Param>,
    bytes: usize,
}

/// Checks every message, and only then gives the statements that insert them.
pub(super) fn statements(
    outbox: &Outbox,
    dialect: Dialect,
    messages: impl IntoIterator<Item = Message>,
) -> Result<Vec<Statement>, InvalidMessage> {
    let max_bytes = dialect.pick(MAX_BYTES, MAX_BYTES.min(outbox.mysql_packet), MAX_BYTES);
    let (mut statements, mut rows, mut bytes) = (Vec::new(), Vec::new(), 0);
    for message in messages {
        let row = row(outbox, dialect, message)?;
        if !rows.is_empty() && (rows.len() == MAX_ROWS || bytes + row.bytes > max_bytes) {
            statements.push(insert(outbox, dialect, std::mem::take(&mut rows)));
            bytes = 0;
        }
        bytes += row.bytes;
        rows.push(row);
    }
    if !rows.is_empty() {
        statements.push(insert(outbox, dialect, rows));
    }
    Ok(statements)
}

fn row(outbox: &Outbox, dialect: Dialect, mut message: Message) -> Result<Row, InvalidMessage> {
    outbox.limits.check(&message)?;
    if message.id.is_empty() {
        return Err(InvalidMessage::new(
            "message id",
            "it is empty, so a resend could not be recognised",
        ));
    }
    if message.timer_key.is_some() && message.due.is_none() {
        return Err(InvalidMessage::new(
            "timer key",
            "the message has no delay, so it is no timer",
        ));
    }
    let (time, micros) = deliver_at(dialect, message.due)?;
    let content_type = message.properties.content_type.take();
    let headers = (!message.headers.is_empty()).then(|| serde_json::to_string(&message.headers));
    let properties = (message.properties != Properties::default())
        .then(|| serde_json::to_string(&message.properties));
    let params = vec![
        Param::Text(Some(message.exchange)),
        Param::Text(Some(message.routing_key)),
        Param::Bytes(message.body.into()),
        Param::Text(Some(message.id)),
        Param::Text(content_type),
        Param::Text(headers.transpose().map_err(|error| InvalidMessage::new("headers", error))?),
        Param::Text(
            properties.transpose().map_err(|error| InvalidMessage::new("properties", error))?,
        ),
        Param::Bool(message.mandatory),
        Param::Text(message.ordering_key),
        Param::Text(message.timer_key),
        Param::Integer(micros),
    ];
    let bytes = ROW_OVERHEAD + params.iter().map(size).sum::<usize>();
    if dialect == Dialect::MySql && bytes > outbox.mysql_packet {
        let limit = outbox.mysql_packet;
        let problem = format!(
            "a row of {bytes} bytes is over the limit of {limit} bytes; raise the server's \
             max_allowed_packet and Outbox::mysql_max_packet"
        );
        return Err(InvalidMessage::new("body", problem));
    }
    Ok(Row { values: format!("(?, ?, ?, ?, ?, ?, ?, ?, ?, ?, {time})"), params, bytes })
}

fn size(param: &Param) -> usize {
    match param {
        Param::Text(Some(text)) => text.len(),
        Param::Bytes(bytes) => bytes.len(),
        _ => 0,
    }
}

fn insert(outbox: &Outbox, dialect: Dialect, rows: Vec<Row>) -> Statement {
    let table = &outbox.table;
    let values: Vec<_> = rows.iter().map(|row| row.values.as_str()).collect();
    let mut text = format!("INSERT INTO {table} ({COLUMNS}) VALUES {}", values.join(", "));
    if outbox.notify && dialect == Dialect::Postgres {
        text = format!("WITH enqueued AS ({text}) SELECT pg_notify('{table}', '')");
    }
    let mut statement = outbox.statement(text);
    statement.cached &= rows.len() <= MAX_CACHED_ROWS;
    statement.params = rows.into_iter().flat_map(|row| row.params).collect();
    statement
}
