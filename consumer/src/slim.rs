//! Makes a dead letter fit in a frame, at the least cost in detail. The body is never touched.

use surehop_core::internal::{Limits, header};
use surehop_core::{HeaderValue, Message};

const SHORT_REASON_BYTES: usize = 200;
/// The list of omitted headers stops growing at this length.
const MAX_OMITTED_LIST_BYTES: usize = 500;

/// Leaves out the attempts, or else shortens the reason, or else leaves out the application's largest
/// headers. False if none of that is left to do.
pub(crate) fn slim(copy: &mut Message) -> bool {
    forget_attempts(copy) || shorten_reason(copy) || omit_largest_headers(copy)
}

pub(crate) fn forget_attempts(copy: &mut Message) -> bool {
    copy.headers.remove(header::ATTEMPTS).is_some()
}

fn shorten_reason(copy: &mut Message) -> bool {
    let reason = copy.headers.text(header::DEAD_REASON).unwrap_or_default();
    if reason.len() <= SHORT_REASON_BYTES {
        return false;
    }
    let short = reason[..reason.floor_char_boundary(SHORT_REASON_BYTES)].to_owned();
    copy.headers.insert(header::DEAD_REASON, short);
    true
}

/// Leaves out at least one header and an eighth of their bytes, so that very many small ones take
/// few rounds.
fn omit_largest_headers(copy: &mut Message) -> bool {
    let is_own = |name: &str| name.starts_with("surehop-dead-") || name == header::DEAD_OMITTED;
    let mut headers = Vec::new();
    for (name, value) in copy.headers.iter().filter(|(name, _)| !is_own(name)) {
        // One that cannot be sent at all counts as the largest.
        let bytes = Limits::header_bytes(name, value).unwrap_or(usize::MAX);
        headers.push((bytes, name.to_owned()));
    }
    headers.sort_unstable_by(|a, b| b.cmp(a));
    let total_bytes = headers.iter().map(|(bytes, _)| *bytes).fold(0, usize::saturating_add);
    let mut to_free = total_bytes / 8;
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
    if named.len() < MAX_OMITTED_LIST_BYTES {
        let comma = if named.is_empty() { "" } else { ", " };
        copy.headers.insert(header::DEAD_OMITTED, format!("{named}{comma}{}", name.escape_debug()));
    }
}
