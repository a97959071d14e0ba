//! PostgreSQL logs no rows when a partition comes or goes, or while a table is unlogged or out of the
//! publication. The catalog shows that it happened.

use std::collections::BTreeMap;

use surehop_migrations::internal::{Fault, Session, Statement};

use crate::log::Result;
use crate::log::bookmark::Storage;
use crate::log::capture::TableName;
use crate::log::catalog::texts;

/// The table and its partitions. Unlike `pg_partition_tree`, this takes no lock. A table's row type is
/// as old as the table, and a new file rewrites its row in `pg_class`.
const TREE: &str = "
    WITH RECURSIVE tree (oid, linked) AS (
        SELECT to_regclass(?)::oid, NULL::text
        UNION ALL
        SELECT inhrelid, pg_inherits.xmin::text FROM pg_inherits JOIN tree ON inhparent = tree.oid)
    SELECT tree.oid::text, relfilenode::text, tree.oid::regclass::text, relpersistence::text,
        pg_class.xmin::text, NULLIF(linked, pg_type.xmin::text),
        (SELECT entry.oid::text FROM pg_publication_rel entry JOIN pg_publication p ON p.oid = prpubid
         WHERE pubname = ? AND prrelid = tree.oid)
    FROM tree JOIN pg_class ON pg_class.oid = tree.oid JOIN pg_type ON pg_type.oid = reltype
    ORDER BY linked IS NOT NULL";

struct Relation {
    oid: u32,
    /// 0 if its rows are in partitions.
    file: u32,
    name: String,
    is_logged: bool,
    changed_by: u32,
    /// The transaction that attached it, if it was a table of its own before.
    attached_by: Option<u32>,
    published_as: Option<u32>,
}

pub(super) async fn follow(
    session: &mut Session,
    origin: &str,
    table: &TableName,
    known: &mut Storage,
) -> Result<()> {
    let found =
        texts(session, Statement::cached(TREE).text(table.quoted('"')).text(origin)).await?;
    let found = Vec::from_iter(found.into_iter().map(Relation::read));
    let is_first_look = known.published_as == 0;
    let published_as = found.first().and_then(|table| table.published_as);
    let partitions = Vec::from_iter(found.iter().skip(1).filter(|partition| partition.file != 0));
    let files =
        BTreeMap::from_iter(partitions.iter().map(|partition| (partition.oid, partition.file)));

    known.gap = if let Some(unlogged) = found.iter().find(|relation| !relation.is_logged) {
        Some(format!("{} was unlogged", unlogged.name))
    } else if is_first_look {
        for partition in &partitions {
            let size = format!("SELECT pg_relation_size({}::oid)", partition.oid);
            if session.integer(Statement::once(size)).await? > Some(0) {
                known.filled.insert(partition.oid);
            }
        }
        None
    } else if published_as != Some(known.published_as) {
        Some(
            "the table was dropped, renamed or replaced, or has been out of the publication".into(),
        )
    } else if known.filled.iter().any(|oid| !files.contains_key(oid)) {
        Some("a partition was dropped or detached, and the log lacks its rows".into())
    } else {
        refilled(session, &partitions, known).await?
    };
    known.published_as = published_as.unwrap_or(known.published_as);
    known.files = files;
    Ok(())
}

/// Says which partition was attached with rows, or truncated by itself.
async fn refilled(
    session: &mut Session,
    partitions: &[&Relation],
    known: &Storage,
) -> Result<Option<String>> {
    // A truncate of the whole table is logged, and leaves no partition its file.
    let one_kept_its_file =
        partitions.iter().any(|own| known.files.get(&own.oid) == Some(&own.file));
    for partition in partitions {
        let what = match (known.files.get(&partition.oid), partition.attached_by) {
            (None, Some(attached_by)) => {
                let first = first_row(session, partition, attached_by).await?;
                matches!(first, FirstRow::Older | FirstRow::AsOld).then_some("attached")
            }
            (Some(&file), _)
                if file != partition.file
                    && one_kept_its_file
                    && known.filled.contains(&partition.oid) =>
            {
                // `VACUUM FULL` also makes a new file, but leaves the rows their age.
                let first = first_row(session, partition, partition.changed_by).await?;
                (!matches!(first, FirstRow::Older | FirstRow::Hidden))
                    .then_some("truncated or rewritten")
            }
            _ => None,
        };
        if let Some(what) = what {
            return Ok(Some(format!(
                "the partition {} was {what}, and the log lacks its rows",
                partition.name
            )));
        }
    }
    Ok(None)
}

/// Its age beside a transaction's.
enum FirstRow {
    None,
    Older,
    AsOld,
    Newer,
    /// The login may read the partition only through its table.
    Hidden,
}

async fn first_row(
    session: &mut Session,
    partition: &Relation,
    transaction: u32,
) -> Result<FirstRow> {
    let query = format!(
        "SELECT CASE WHEN age(xmin) < 0 THEN 1 ELSE sign(age(xmin)::bigint - age('{transaction}'::xid)) END::bigint \
         FROM {} LIMIT 1",
        partition.name
    );
    Ok(match session.integer(Statement::once(query)).await {
        Err(error) if error.fault() == Some(Fault::Denied) => FirstRow::Hidden,
        difference => match difference? {
            None => FirstRow::None,
            Some(1..) => FirstRow::Older,
            Some(0) => FirstRow::AsOld,
            Some(_) => FirstRow::Newer,
        },
    })
}

impl Relation {
    fn read(
        [oid, file, name, persistence, changed_by, attached_by, published_as]: [String; 7],
    ) -> Self {
        Self {
            oid: oid.parse().unwrap_or_default(),
            file: file.parse().unwrap_or_default(),
            name,
            is_logged: persistence == "p",
            changed_by: changed_by.parse().unwrap_or_default(),
            attached_by: attached_by.parse().ok(),
            published_as: published_as.parse().ok(),
        }
    }
}
