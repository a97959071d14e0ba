//! Between surehop's types and lapin's.

use std::collections::BTreeMap;
use std::time::Duration;

use lapin::BasicProperties;
use lapin::message::Delivery;
use lapin::types::{AMQPValue, DecimalValue, FieldTable, ShortString};

use crate::names::header;
use crate::time::millis;
use crate::{HeaderValue, Headers, Message, Properties};

const TRANSIENT: u8 = 1;
const PERSISTENT: u8 = 2;

/// Converts a name that was checked already. Unlike lapin's `From`, it cannot panic.
pub(super) fn short(name: &str) -> ShortString {
    ShortString::truncated(name)
}

/// The properties of a checked message, marked with `publish_number` if there is one.
pub(super) fn properties(message: &Message, publish_number: Option<i64>) -> BasicProperties {
    let ours = &message.properties;
    let mode = if ours.transient { TRANSIENT } else { PERSISTENT };
    let mut theirs = BasicProperties::default().with_delivery_mode(mode);

    type Setter = fn(BasicProperties, ShortString) -> BasicProperties;
    let expiration = ours.expiration.map(|ttl| millis(ttl).to_string());
    let texts: [(Option<&String>, Setter); 10] = [
        (Some(&message.id).filter(|id| !id.is_empty()), BasicProperties::with_message_id),
        (ours.content_type.as_ref(), BasicProperties::with_content_type),
        (ours.content_encoding.as_ref(), BasicProperties::with_content_encoding),
        (ours.correlation_id.as_ref(), BasicProperties::with_correlation_id),
        (ours.reply_to.as_ref(), BasicProperties::with_reply_to),
        (expiration.as_ref(), BasicProperties::with_expiration),
        (ours.message_type.as_ref(), BasicProperties::with_type),
        (ours.user_id.as_ref(), BasicProperties::with_user_id),
        (ours.app_id.as_ref(), BasicProperties::with_app_id),
        (ours.cluster_id.as_ref(), BasicProperties::with_cluster_id),
    ];
    for (text, set) in texts {
        if let Some(text) = text {
            theirs = set(theirs, short(text));
        }
    }
    if let Some(priority) = ours.priority {
        theirs = theirs.with_priority(priority);
    }
    if let Some(timestamp) = ours.timestamp {
        theirs = theirs.with_timestamp(timestamp);
    }

    let mut headers = table(&message.headers);
    if let Some(key) = &message.ordering_key {
        headers.insert(short(header::ORDERING_KEY), AMQPValue::LongString(key.as_str().into()));
    }
    if let Some(number) = publish_number {
        headers.insert(short(header::PUBLISH_NUMBER), AMQPValue::LongLongInt(number));
    }
    if headers.inner().is_empty() { theirs } else { theirs.with_headers(headers) }
}

/// The message in a delivery, with every header as the broker sent it.
pub fn read(delivery: Delivery) -> Message {
    let theirs = &delivery.properties;
    let text = |value: &Option<ShortString>| value.as_ref().map(|text| text.as_str().to_owned());
    let mut message =
        Message::with_id(text(theirs.message_id()).unwrap_or_default(), delivery.data.into())
            .to(delivery.exchange, delivery.routing_key);
    message.properties = Properties {
        content_type: text(theirs.content_type()),
        content_encoding: text(theirs.content_encoding()),
        transient: *theirs.delivery_mode() != Some(PERSISTENT),
        priority: *theirs.priority(),
        correlation_id: text(theirs.correlation_id()),
        reply_to: text(theirs.reply_to()),
        expiration: text(theirs.expiration())
            .and_then(|millis| millis.parse().ok())
            .map(Duration::from_millis),
        timestamp: *theirs.timestamp(),
        message_type: text(theirs.kind()),
        user_id: text(theirs.user_id()),
        app_id: text(theirs.app_id()),
        cluster_id: text(theirs.cluster_id()),
    };
    message.headers = theirs.headers().as_ref().map(read_table).unwrap_or_default();
    message
}

/// Checked headers as an AMQP table.
pub fn table(headers: &Headers) -> FieldTable {
    let entries = headers.iter().map(|(name, item)| (short(name), value(item)));
    entries.collect::<BTreeMap<_, _>>().into()
}

fn value(ours: &HeaderValue) -> AMQPValue {
    match ours {
        HeaderValue::Null => AMQPValue::Void,
        HeaderValue::Bool(value) => AMQPValue::Boolean(*value),
        HeaderValue::I8(n) => AMQPValue::ShortShortInt(*n),
        HeaderValue::U8(n) => AMQPValue::ShortShortUInt(*n),
        HeaderValue::I16(n) => AMQPValue::ShortInt(*n),
        HeaderValue::U16(n) => AMQPValue::ShortUInt(*n),
        HeaderValue::I32(n) => AMQPValue::LongInt(*n),
        HeaderValue::U32(n) => AMQPValue::LongUInt(*n),
        HeaderValue::I64(n) => AMQPValue::LongLongInt(*n),
        HeaderValue::F32(n) => AMQPValue::Float(*n),
        HeaderValue::F64(n) => AMQPValue::Double(*n),
        &HeaderValue::Decimal { scale, digits } => {
            AMQPValue::DecimalValue(DecimalValue { scale, value: digits })
        }
        HeaderValue::Text(text) => AMQPValue::LongString(text.as_str().into()),
        HeaderValue::RawText(bytes) => AMQPValue::LongString(bytes.clone().into()),
        HeaderValue::Bytes(bytes) => AMQPValue::ByteArray(bytes.clone().into()),
        HeaderValue::Timestamp(seconds) => AMQPValue::Timestamp(*seconds),
        HeaderValue::Array(items) => {
            AMQPValue::FieldArray(items.iter().map(value).collect::<Vec<_>>().into())
        }
        HeaderValue::Table(headers) => AMQPValue::FieldTable(table(headers)),
    }
}

/// An AMQP table as headers.
pub(crate) fn read_table(table: &FieldTable) -> Headers {
    table.into_iter().map(|(name, item)| (name.as_str(), read_value(item))).collect()
}

fn read_value(theirs: &AMQPValue) -> HeaderValue {
    match theirs {
        AMQPValue::Void => HeaderValue::Null,
        AMQPValue::Boolean(value) => (*value).into(),
        AMQPValue::ShortShortInt(n) => (*n).into(),
        AMQPValue::ShortShortUInt(n) => (*n).into(),
        AMQPValue::ShortInt(n) => (*n).into(),
        AMQPValue::ShortUInt(n) => (*n).into(),
        AMQPValue::LongInt(n) => (*n).into(),
        AMQPValue::LongUInt(n) => (*n).into(),
        AMQPValue::LongLongInt(n) => (*n).into(),
        AMQPValue::Float(n) => (*n).into(),
        AMQPValue::Double(n) => (*n).into(),
        AMQPValue::DecimalValue(n) => HeaderValue::Decimal { scale: n.scale, digits: n.value },
        AMQPValue::ShortString(text) => text.as_str().into(),
        AMQPValue::LongString(text) => String::from_utf8(text.as_bytes().to_vec())
            .map_or_else(|raw| HeaderValue::RawText(raw.into_bytes()), HeaderValue::Text),
        AMQPValue::ByteArray(bytes) => bytes.as_slice().into(),
        AMQPValue::Timestamp(seconds) => HeaderValue::Timestamp(*seconds),
        AMQPValue::FieldArray(items) => {
            HeaderValue::Array(items.as_slice().iter().map(read_value).collect())
        }
        AMQPValue::FieldTable(table) => read_table(table).into(),
    }
}
