//! From a row, which a person may have typed, to a message or to what is wrong with it.

use bytes::Bytes;
use serde::de::DeserializeOwned;
use surehop_core::internal::{Limits, parse_json, stable_hash};
use surehop_core::{Headers, InvalidMessage, Message, Properties};
use surehop_migrations::internal::{Dialect, Row};

use crate::DestinationLimit;
use crate::rows::sequencer::{Fingerprint, Listed, Loaded, Queue};

/// Headers within their limit take no more than this as JSON.
const JSON_ALLOWANCE: usize = 1 << 20;
/// Headers with more JSON than this wait in memory as that text.
const LONGEST_UNPACKED: usize = 512;
/// Less JSON than this cannot make headers that are over their limit.
const HARMLESS_JSON: usize = 16 << 10;
/// The statement `load` cuts a name after this many bytes, which is far over its limit.
const NAME_ALLOWANCE: usize = 1024;

/// The columns of a load, by position.
#[derive(Clone, Copy)]
enum Column {
    Attempts = 1,
    Mandatory,
    Exchange,
    RoutingKey,
    MessageId,
    ContentType,
    OrderingKey,
    UnreadableTime,
    Headers,
    Properties,
    Body,
    Fingerprint,
}

#[derive(Clone)]
pub(crate) struct Decoder {
    max_body: usize,
    limits: Vec<DestinationLimit>,
}

impl Decoder {
    pub fn new(max_body: usize, limits: Vec<DestinationLimit>) -> Self {
        Self { max_body, limits }
    }

    /// The body of such a row is never read.
    pub fn is_oversize(&self, row: &Listed) -> bool {
        row.bytes > self.max_body.saturating_add(JSON_ALLOWANCE)
    }

    pub fn decode(&self, dialect: Dialect, listed: Listed, row: &dyn Row) -> sqlx::Result<Loaded> {
        let bytes = |column: Column| row.bytes(column as usize).map(Option::unwrap_or_default);
        let (exchange, routing_key) = (bytes(Column::Exchange)?, bytes(Column::RoutingKey)?);
        let route = stable_hash(&[exchange, routing_key]);
        let (destination, queue) = match self.limit_on(exchange, routing_key) {
            Some((index, limit)) => (limit.destination(), Queue::Limited(index)),
            None => (route, Queue::Unlimited),
        };
        let key = Some(bytes(Column::OrderingKey)?).filter(|key| !key.is_empty());
        let oversize = self.is_oversize(&listed);
        let mut message = if oversize {
            Err(InvalidMessage::too_large("row", listed.bytes, self.max_body))
        } else {
            message(row)
        };
        let headers = bytes(Column::Headers)?;
        let large = message
            .as_mut()
            .ok()
            .filter(|message| headers.len() > LONGEST_UNPACKED && !message.headers.is_empty());
        let packed_headers = large.map(|message| {
            message.headers = Headers::default();
            String::from_utf8_lossy(headers).trim().into()
        });
        let fingerprint = match dialect {
            Dialect::Sqlite => {
                Fingerprint::Text(String::from_utf8_lossy(bytes(Column::Fingerprint)?).into())
            }
            _ => Fingerprint::Number(row.integer(Column::Fingerprint as usize)?),
        };
        Ok(Loaded {
            id: listed.id,
            fingerprint,
            bytes: if oversize { 0 } else { listed.bytes },
            attempts: u32::try_from(row.integer(Column::Attempts as usize)?).unwrap_or_default(),
            key: key.map(|key| stable_hash(&[key])),
            route,
            destination,
            queue,
            content: message,
            packed_headers,
        })
    }

    /// The most exact that applies, and of two that are alike in that the first.
    fn limit_on(&self, exchange: &[u8], routing_key: &[u8]) -> Option<(usize, &DestinationLimit)> {
        let all = self.limits.iter().enumerate();
        let applying = all.filter(|(_, limit)| limit.applies_to(exchange, routing_key));
        applying.min_by_key(|(_, limit)| limit.breadth())
    }
}

pub(crate) fn message(row: &dyn Row) -> Result<Message, InvalidMessage> {
    let text = |field, column| match text(row, field, column)? {
        Some(cut) if cut.len() > NAME_ALLOWANCE => {
            Err(InvalidMessage::new(field, "it is far over the limit of 255 bytes"))
        }
        text => Ok(text.map(str::to_owned)),
    };
    if let Some(time) = text("deliver_at", Column::UnreadableTime)? {
        let problem = format!("{time:?} is no time; write it like 2030-01-31 12:00:00");
        return Err(InvalidMessage::new("deliver_at", problem));
    }
    let id = text("message_id", Column::MessageId)?.ok_or_else(|| {
        InvalidMessage::new("message_id", "it is empty; leave it out to have one made")
    })?;
    let body =
        row.bytes(Column::Body as usize).map_err(|error| InvalidMessage::new("body", error))?;
    let mut message = Message::with_id(id, Bytes::copy_from_slice(body.unwrap_or_default())).to(
        text("exchange", Column::Exchange)?.unwrap_or_default(),
        text("routing_key", Column::RoutingKey)?.unwrap_or_default(),
    );
    message.ordering_key = text("ordering_key", Column::OrderingKey)?;
    message.mandatory = row.integer(Column::Mandatory as usize).ok() != Some(0);
    message.headers = json(row, "headers", Column::Headers)?;
    message.properties = json::<Properties>(row, "properties", Column::Properties)?;
    if let Some(content_type) = text("content_type", Column::ContentType)? {
        message.properties.content_type = Some(content_type);
    }
    // A row has committed, so it is too late to refuse the two together. Its key's order comes first.
    message.properties.priority.take_if(|_| message.ordering_key.is_some());
    // Those that will be refused are not kept.
    let headers_json = row.bytes(Column::Headers as usize).ok().flatten().unwrap_or_default();
    if headers_json.len() > HARMLESS_JSON {
        Limits { body: usize::MAX, ..Limits::DEFAULT }.check(&message)?;
    }
    Ok(message)
}

/// `None` for NULL and for the empty string.
fn text<'r>(
    row: &'r dyn Row,
    field: &'static str,
    column: Column,
) -> Result<Option<&'r str>, InvalidMessage> {
    let bytes = row.bytes(column as usize).map_err(|error| InvalidMessage::new(field, error))?;
    let text = bytes.filter(|bytes| !bytes.is_empty()).map(str::from_utf8).transpose();
    text.map_err(|_| InvalidMessage::new(field, "it is not UTF-8"))
}

fn json<T: DeserializeOwned + Default>(
    row: &dyn Row,
    field: &'static str,
    column: Column,
) -> Result<T, InvalidMessage> {
    let invalid = |problem: String| InvalidMessage::new(field, problem);
    match text(row, field, column)?.map(str::trim) {
        None | Some("" | "null") => Ok(T::default()),
        Some(text) if text.len() > JSON_ALLOWANCE => {
            Err(InvalidMessage::too_large(field, text.len(), JSON_ALLOWANCE))
        }
        Some(text) if !text.starts_with('{') => {
            Err(invalid("it must be a JSON object, like {\"name\": 1}".into()))
        }
        Some(text) => parse_json(text).map_err(|error| invalid(format!("in its JSON, {error}"))),
    }
}
