//! A body that is too large for one statement waits in parts, in a table of its own.
//!
//! The parts are written before their row, and swept away some time after it has gone.

use bytes::Bytes;
use surehop_migrations::DatabaseError;
use surehop_migrations::internal::{Draft, Session, Values, sql};

use super::envelope::Stored;
use super::table::HeldKeys;

/// Two instances may store the same message, so this must not depend on the server's limit.
const PART_BYTES: usize = 256 << 10;

pub(super) fn count(body: &[u8]) -> usize {
    body.len().div_ceil(PART_BYTES)
}

/// A statement for each part. `owner` has the hashes of the message's row.
pub(super) fn inserts(table: &HeldKeys, owner: Values, body: &[u8]) -> impl Iterator<Item = Draft> {
    body.chunks(PART_BYTES).enumerate().map(move |(number, part)| {
        let insert = table.draft(sql!("append_part")).with_all(owner.clone());
        insert.with("number", number).with("bytes", part.to_vec())
    })
}

/// Gives a message the body that waits in parts, if it does.
pub(super) async fn load(
    table: &HeldKeys,
    session: &mut Session,
    stored: &mut Stored,
) -> Result<(), DatabaseError> {
    let (Ok(message), 1..) = (&mut stored.message, stored.parts) else { return Ok(()) };
    let rows = session.query(table.draft(sql!("load_parts")).with("id", stored.id).once()).await?;
    let parts = rows.iter().map(|row| row.bytes(0).map(Option::unwrap_or_default));
    message.body = Bytes::from(parts.collect::<Result<Vec<_>, _>>()?.concat());
    if rows.len() != stored.parts {
        stored.message = Err("a part of its body is missing from surehop_inbox_held_parts".into());
    }
    Ok(())
}
