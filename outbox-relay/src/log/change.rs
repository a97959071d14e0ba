//! A changed row, and the message that it becomes.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use surehop_core::Message;
use surehop_core::internal::header;

use super::LogProblem;
use super::capture::Watched;

/// An operation, as the body and the routing key name it.
type Op = (&'static str, &'static str);
const READ: Op = ("r", "read");
const TRUNCATE: Op = ("t", "truncate");
const LONGEST_ORDERING_KEY: usize = 255;

/// A row before or after a change, by column name.
pub(super) type Image = Map<String, Value>;

/// A change's place in the log. It is the same on each reading, whichever tables are captured.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Mark {
    /// The transaction's log position.
    pub transaction: u64,
    /// Orders the events of a transaction.
    pub step: u64,
    /// Orders the rows of an event.
    pub row: u64,
}

/// With neither image, the table was truncated.
#[derive(Debug)]
pub(super) struct Change {
    pub watched: Arc<Watched>,
    pub mark: Mark,
    pub committed_at_micros: i64,
    /// The fields of `source` that differ between databases.
    pub source: Value,
    /// The columns of the primary key. The images have them even if they are excluded.
    pub key: Arc<[String]>,
    /// Whether another row has taken the key that this one leaves, so that consumers must keep it.
    pub old_key_lives_on: bool,
    pub before: Option<Image>,
    pub after: Option<Image>,
}

impl Change {
    pub fn is_truncate(&self) -> bool {
        self.before.is_none() && self.after.is_none()
    }

    /// One message, or a delete and an insert if the primary key changed.
    pub fn into_messages(mut self) -> Result<Vec<Message>, LogProblem> {
        let (before, after) = (self.before.take(), self.after.take());
        match (before, after) {
            (Some(before), Some(after)) => self.update_messages(before, after),
            (_, None) if self.old_key_lives_on => Ok(Vec::new()),
            (before, after) => {
                let row = after.as_ref().or(before.as_ref());
                let key = row.map(|row| self.key_of(row)).unwrap_or_default();
                Ok(vec![self.message(&key, before, after)?])
            }
        }
    }

    /// The message for a row that a backfill has read. Each takes the next mark.
    pub fn next_read(&mut self, row: Image) -> Result<Message, LogProblem> {
        self.mark.row += 1;
        self.message_for(READ, &self.key_of(&row), None, Some(row))
    }

    fn update_messages(&self, before: Image, after: Image) -> Result<Vec<Message>, LogProblem> {
        let old_key = self.key_of(&before);
        let new_key = self.key_of(&after);
        if old_key == new_key {
            return Ok(vec![self.message(&new_key, Some(before), Some(after))?]);
        }
        let mut messages = Vec::new();
        if !self.old_key_lives_on {
            messages.push(self.message(&old_key, Some(before), None)?);
        }
        messages.push(self.message(&new_key, None, Some(after))?);
        Ok(messages)
    }

    fn key_of(&self, image: &Image) -> Image {
        self.key.iter().filter_map(|name| Some((name.clone(), image.get(name)?.clone()))).collect()
    }

    fn message(
        &self,
        key: &Image,
        before: Option<Image>,
        after: Option<Image>,
    ) -> Result<Message, LogProblem> {
        let op = match (&before, &after) {
            (None, Some(_)) => ("c", "insert"),
            (Some(_), Some(_)) => ("u", "update"),
            (Some(_), None) => ("d", "delete"),
            (None, None) => TRUNCATE,
        };
        self.message_for(op, key, before, after)
    }

    fn message_for(
        &self,
        (op, op_name): Op,
        key: &Image,
        mut before: Option<Image>,
        mut after: Option<Image>,
    ) -> Result<Message, LogProblem> {
        let Watched { capture, table, .. } = &*self.watched;
        for image in [&mut before, &mut after].into_iter().flatten() {
            image.retain(|column, _| !self.watched.hides(column));
        }
        let micros = self.committed_at_micros;
        let mut body = json!({ "op": op, "ts_ms": micros / 1000, "source": self.source });
        body["source"]["table"] = table.name.as_str().into();
        body["source"]["ts_ms"] = (micros / 1000).into();
        body["source"]["ts_us"] = micros.into();
        body["source"]["snapshot"] =
            if (op, op_name) == READ { "incremental" } else { "false" }.into();
        body["before"] = before.into();
        body["after"] = after.into();

        let failed = |problem: String| LogProblem::unfollowable(table, problem);
        let routing_key = capture.route(table, op_name).map_err(failed)?;
        let mut message = Message::json(&body).map_err(|error| failed(error.to_string()))?;
        if (op, op_name) == TRUNCATE {
            message.headers.insert(header::BARRIER, true);
        }
        let Mark { transaction, step, row } = self.mark;
        // The time keeps ids apart between servers, and after a log is reset.
        let id = format!("{micros:x}-{transaction:x}-{step:x}-{row:x}-{op}");
        Ok(message.to(&capture.exchange, routing_key).id(id).ordering_key(self.ordering_key(key)))
    }

    fn ordering_key(&self, key: &Image) -> String {
        let plain = format!("{}:{}", self.watched.table, Value::from(key.clone()));
        let reveals_excluded_column = key.keys().any(|name| self.watched.hides(name));
        if plain.len() > LONGEST_ORDERING_KEY || reveals_excluded_column {
            return BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(plain));
        }
        plain
    }
}

pub(super) fn binary(bytes: &[u8]) -> Value {
    BASE64_STANDARD.encode(bytes).into()
}

/// A float from its shortest decimal form. JSON has no number for NaN or an infinity.
pub(super) fn float(text: &str) -> Value {
    text.parse()
        .ok()
        .and_then(serde_json::Number::from_f64)
        .map_or_else(|| text.into(), Value::Number)
}
