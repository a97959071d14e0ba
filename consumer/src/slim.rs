//! Makes a dead letter fit in a frame, at the least cost in detail. The body is never touched.

use surehop_core::internal::{Limits, header};
use surehop_core::{HeaderValue, Message};

const SHORT_REASON_BYTES: usize = 200;
const MOST_NAMED_BYTES: usize = 500;

/// Shortens the reason, or else leaves out the application's largest headers. False if neither is
/// left to do.
pub(crate) fn slim(copy: &mut Message) -> bool {
    let reason = copy.headers.text(header::DEAD_REASON).unwrap_or_default();
    if reason.len() > SHORT_REASON_BYTES {
        let short = reason[..reason.floor_char_boundary(SHORT_REASON_BYTES)].to_owned();
        copy.headers.insert(header::DEAD_REASON, short);
        return true;
    }
    let is_own = |name: &str| name.starts_with("surehop-dead-") || name == header::DEAD_OMITTED;
    let mut headers: Vec<_> = (copy.headers.iter().filter(|(name, _)| !is_own(name)))
        .map(|(name, value)| {
            (Limits::header_bytes(name, value).unwrap_or(usize::MAX), name.to_owned())
        })
        .collect();
    headers.sort_unstable_by(|a, b| b.cmp(a));
    // Of very many small ones, an eighth goes at a time.
    let mut to_free = headers.iter().fold(0usize, |sum, (bytes, _)| sum.saturating_add(*bytes)) / 8;
    for (bytes, name) in &headers {
        omit(copy, name);
        to_free = to_free.saturating_sub(*bytes);
        if to_free == 0 {
            break;
        }
    }
    !headers.is_empty()
}

/// Leaves out each header that no publish may hold, and writes `?` for each NUL in a property.
pub(crate) fn make_sendable(copy: &mut Message) {
    let unsendable =
        |(name, value): &(&str, &HeaderValue)| Limits::header_bytes(name, value).is_err();
    let names: Vec<_> =
        copy.headers.iter().filter(unsendable).map(|(name, _)| name.to_owned()).collect();
    names.iter().for_each(|name| omit(copy, name));
    let properties = &mut copy.properties;
    let texts = [
        &mut properties.content_type,
        &mut properties.content_encoding,
        &mut properties.correlation_id,
        &mut properties.reply_to,
        &mut properties.message_type,
        &mut properties.app_id,
        &mut properties.cluster_id,
    ];
    for text in texts.into_iter().flatten().chain([&mut copy.id]) {
        *text = text.replace('\0', "?");
    }
}

fn omit(copy: &mut Message, name: &str) {
    copy.headers.remove(name);
    let named = copy.headers.text(header::DEAD_OMITTED).unwrap_or_default();
    if named.len() < MOST_NAMED_BYTES {
        let comma = if named.is_empty() { "" } else { ", " };
        copy.headers.insert(header::DEAD_OMITTED, format!("{named}{comma}{}", name.escape_debug()));
    }
}
