//! A changed row, and the message that it becomes.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use surehop_core::Message;

use super::LogProblem;
use super::capture::Watched;

/// Stands for a large value that an update left alone, and that PostgreSQL did not log again.
pub(super) const UNCHANGED: &str = "__debezium_unavailable_value";
const LONGEST_ORDERING_KEY: usize = 255;

pub(super) type Image = Map<String, Value>;

/// A change's place in the log. It is the same on each reading, whichever tables are captured.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Mark {
    pub transaction: u64,
    pub step: u64,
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
    /// One message, or a delete and an insert if the primary key changed.
    pub fn into_messages(mut self) -> Result<Vec<Message>, LogProblem> {
        let (before, after) = (self.before.take(), self.after.take());
        let old_key = before.as_ref().map(|before| self.key_of(before, None));
        let new_key = after.as_ref().map(|after| self.key_of(after, before.as_ref()));
        match (old_key, new_key) {
            (Some(old), Some(new)) if old != new => {
                let after = after.zip(before.as_ref()).map(|(after, before)| filled(after, before));
                let delete = (!self.old_key_lives_on).then(|| self.message(&old, before, None));
                delete.into_iter().chain([self.message(&new, None, after)]).collect()
            }
            (_, None) if self.old_key_lives_on => Ok(Vec::new()),
            (old, new) => {
                Ok(vec![self.message(&new.or(old).unwrap_or_default(), before, after)?])
            }
        }
    }

    fn key_of(&self, image: &Image, before: Option<&Image>) -> Image {
        let key = self.key.iter().filter_map(|name| Some((name.clone(), image.get(name)?.clone())));
        before.into_iter().fold(key.collect(), filled)
    }

    fn message(
        &self,
        key: &Image,
        mut before: Option<Image>,
        mut after: Option<Image>,
    ) -> Result<Message, LogProblem> {
        let Watched { capture, table, .. } = &*self.watched;
        let (op, word) = match (&before, &after) {
            (None, Some(_)) => ("c", "insert"),
            (Some(_), Some(_)) => ("u", "update"),
            (Some(_), None) => ("d", "delete"),
            (None, None) => ("t", "truncate"),
        };
        for image in [&mut before, &mut after].into_iter().flatten() {
            image.retain(|column, _| !capture.excludes(column));
        }
        let micros = self.committed_at_micros;
        let mut body = json!({ "op": op, "ts_ms": micros / 1000, "source": self.source });
        body["source"]["table"] = table.name.as_str().into();
        body["source"]["ts_ms"] = (micros / 1000).into();
        body["source"]["ts_us"] = micros.into();
        body["source"]["snapshot"] = "false".into();
        (body["before"], body["after"]) = (before.into(), after.into());

        let failed = |problem: String| LogProblem::unfollowable(table, problem);
        let routing_key = capture.route(table, word).map_err(failed)?;
        let message = Message::json(&body).map_err(|error| failed(error.to_string()))?;
        let Mark { transaction, step, row } = self.mark;
        // The time keeps ids apart between servers, and after a log is reset.
        let id = format!("{micros:x}-{transaction:x}-{step:x}-{row:x}-{op}");
        Ok(message.to(&capture.exchange, routing_key).id(id).ordering_key(self.ordering_key(key)))
    }

    fn ordering_key(&self, key: &Image) -> String {
        let Watched { capture, table, .. } = &*self.watched;
        let plain = format!("{table}:{}", Value::from(key.clone()));
        if plain.len() > LONGEST_ORDERING_KEY || key.keys().any(|name| capture.excludes(name)) {
            return BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(plain));
        }
        plain
    }
}

fn filled(mut image: Image, before: &Image) -> Image {
    for (name, value) in image.iter_mut().filter(|(_, value)| **value == UNCHANGED) {
        value.clone_from(before.get(name).unwrap_or(&UNCHANGED.into()));
    }
    image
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
