//! PostgreSQL logs no rows when a partition is dropped, detached, truncated or attached. The catalog
//! shows that it happened.

use surehop_migrations::internal::{Fault, Session, Statement};

use crate::log::Result;
use crate::log::bookmark::Partitions;
use crate::log::capture::TableName;
use crate::log::catalog::texts;

/// Unlike `pg_partition_tree`, this takes no lock. A truncate leaves `reltuples` unknown, and a
/// `VACUUM FULL`, which also makes a new file, does not. A table's row type is as old as the table.
const PARTITIONS: &str = "
    WITH RECURSIVE tree AS (
        SELECT inhrelid, xmin::text AS linked FROM pg_inherits WHERE inhparent = to_regclass(?)
        UNION ALL
        SELECT child.inhrelid, child.xmin::text FROM pg_inherits child JOIN tree ON inhparent = tree.inhrelid)
    SELECT inhrelid::text, relfilenode::text, inhrelid::regclass::text, (reltuples < 0)::text,
        NULLIF(linked, pg_type.xmin::text)
    FROM tree JOIN pg_class ON pg_class.oid = inhrelid JOIN pg_type ON pg_type.oid = reltype
    WHERE relkind = 'r'";

struct Partition {
    oid: u32,
    file: u32,
    name: String,
    has_no_statistics: bool,
    /// The transaction that attached it, if it was a table of its own before.
    attached_by: Option<u32>,
}

pub(super) async fn follow(
    session: &mut Session,
    table: &TableName,
    known: &mut Option<Partitions>,
) -> Result<Option<String>> {
    let found = texts(session, Statement::cached(PARTITIONS).text(table.quoted('"'))).await?;
    let found =
        Vec::from_iter(found.into_iter().map(|[oid, file, name, is_fresh, attached_by]| {
            Partition {
                oid: oid.parse().unwrap_or_default(),
                file: file.parse().unwrap_or_default(),
                name,
                has_no_statistics: is_fresh == "true",
                attached_by: attached_by.parse().ok(),
            }
        }));
    let now = Partitions::from_iter(found.iter().map(|partition| (partition.oid, partition.file)));
    if let Some(known) = known {
        if known.keys().any(|oid| !now.contains_key(oid)) {
            return Ok(Some(
                "a partition was dropped or detached, and the log lacks its rows".into(),
            ));
        }
        // A truncate of the whole table is logged, and leaves no partition its file.
        let some_kept_their_file = now.iter().any(|(oid, file)| known.get(oid) == Some(file));
        for partition in &found {
            let what = match known.get(&partition.oid) {
                None | Some(0) if came_with_rows(session, partition).await? => "attached",
                None | Some(0) => continue,
                Some(&file)
                    if file != partition.file
                        && partition.has_no_statistics
                        && some_kept_their_file =>
                {
                    "truncated"
                }
                Some(_) => continue,
            };
            return Ok(Some(format!(
                "the partition {} was {what}, and the log lacks its rows",
                partition.name
            )));
        }
    }
    *known = Some(now);
    Ok(None)
}

/// Goes by its first row. A login that may read it only through its table cannot tell.
async fn came_with_rows(session: &mut Session, partition: &Partition) -> Result<bool> {
    let Some(attached_by) = partition.attached_by else { return Ok(false) };
    let query = format!(
        "SELECT (age(xmin) NOT BETWEEN 0 AND age('{attached_by}'::xid))::int::bigint FROM {} LIMIT 1",
        partition.name
    );
    match session.integer(Statement::once(query)).await {
        Err(error) if error.fault() == Some(Fault::Denied) => Ok(false),
        is_older => Ok(is_older? == Some(1)),
    }
}
