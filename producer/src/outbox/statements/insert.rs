use surehop_core::{InvalidMessage, Message, Properties};
use surehop_migrations::internal::{Dialect, Param, Statement, Value, Values, sql};

use super::{DueTime, Statements};

/// Keeps a statement within SQLite's 32,766 parameters.
const MAX_ROWS: usize = 2500;
const MAX_BYTES: usize = 16 << 20;
/// Longer statements would push the application's own out of the connection's cache.
const MAX_CACHED_ROWS: usize = 8;
/// What a row adds to a statement beside its text and bytes.
const ROW_OVERHEAD: usize = 256;

impl Statements {
    /// Checks every message, and only then gives the statements that insert them.
    pub fn enqueue(
        &self,
        dialect: Dialect,
        messages: impl IntoIterator<Item = Message>,
    ) -> Result<Vec<Statement>, InvalidMessage> {
        let (mut statements, mut rows, mut bytes) = (Vec::new(), Vec::new(), 0);
        for message in messages {
            let (row, row_bytes) = self.row(dialect, message)?;
            let most_bytes = MAX_BYTES.min(self.packet(dialect));
            let is_full = rows.len() == MAX_ROWS || bytes + row_bytes > most_bytes;
            if is_full && !rows.is_empty() {
                statements.push(self.insert(dialect, std::mem::take(&mut rows)));
                bytes = 0;
            }
            bytes += row_bytes;
            rows.push(row);
        }
        if !rows.is_empty() {
            statements.push(self.insert(dialect, rows));
        }
        Ok(statements)
    }

    /// A message's values, and the bytes that they add to a statement.
    pub(super) fn row(
        &self,
        dialect: Dialect,
        message: Message,
    ) -> Result<(Values, usize), InvalidMessage> {
        let row = self.values(message)?;
        let bytes = ROW_OVERHEAD + row.iter().map(|(_, value)| size(value)).sum::<usize>();
        if bytes > self.packet(dialect) {
            return Err(over_the_packet(bytes, self.packet(dialect)));
        }
        Ok((row, bytes))
    }

    fn packet(&self, dialect: Dialect) -> usize {
        if dialect == Dialect::MySql { self.mysql_packet } else { usize::MAX }
    }

    fn values(&self, mut message: Message) -> Result<Values, InvalidMessage> {
        self.limits.check(&message)?;
        if message.id.is_empty() {
            let problem = "it is empty, so a resend could not be recognised";
            return Err(InvalidMessage::new("message id", problem));
        }
        if message.timer_key.is_some() && message.due.is_none() {
            let problem = "the message has no delay, so it is no timer";
            return Err(InvalidMessage::new("timer key", problem));
        }
        let time = message.due.map(DueTime::new).transpose()?.unwrap_or_default();
        let content_type = message.properties.content_type.take();
        let headers = (!message.headers.is_empty())
            .then(|| serde_json::to_string(&message.headers))
            .transpose()
            .map_err(|error| InvalidMessage::new("headers", error))?;
        let properties = (message.properties != Properties::default())
            .then(|| serde_json::to_string(&message.properties))
            .transpose()
            .map_err(|error| InvalidMessage::new("properties", error))?;
        Ok(vec![
            ("exchange", message.exchange.into()),
            ("routing_key", message.routing_key.into()),
            ("body", Vec::from(message.body).into()),
            ("message_id", message.id.into()),
            ("content_type", content_type.into()),
            ("headers", headers.into()),
            ("properties", properties.into()),
            ("mandatory", message.mandatory.into()),
            ("ordering_key", message.ordering_key.into()),
            ("timer_key", message.timer_key.into()),
            ("delay", time.delay.into()),
            ("due_at", time.due_at.into()),
        ])
    }

    fn insert(&self, dialect: Dialect, rows: Vec<Values>) -> Statement {
        let notifies = self.notify && dialect == Dialect::Postgres;
        let sql = if notifies { sql!("enqueue_and_notify" in postgres) } else { sql!("enqueue") };
        let is_short = rows.len() <= MAX_CACHED_ROWS;
        let draft = sql.draft(dialect, &self.table).repeat(rows);
        if is_short { self.finish(draft) } else { draft.for_adapter(false) }
    }
}

fn size(value: &Value) -> usize {
    match value {
        Value::Param(Param::Text(Some(text))) => text.len(),
        Value::Param(Param::Bytes(bytes)) => bytes.len(),
        _ => 0,
    }
}

fn over_the_packet(bytes: usize, limit: usize) -> InvalidMessage {
    let problem = format!(
        "a row of {bytes} bytes is over the limit of {limit} bytes; raise the server's \
         max_allowed_packet and Outbox::mysql_max_packet"
    );
    InvalidMessage::new("body", problem)
}
