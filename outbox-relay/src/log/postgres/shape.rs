//! Reading a table's rows as logical replication gives them, and what a query can see.

use surehop_migrations::internal::{Dialect, Session, Statement};

use super::connection::TEXT_FORMS;
use super::reader::key_columns;
use super::values::Kind;
use crate::log::Result;
use crate::log::backfill::{Column, Shape};
use crate::log::capture::{TableName, quoted};
use crate::log::catalog::{first, texts};

/// An id that is further ahead of the newest than this is an old one, as ids wrap round.
const MOST_IDS_AHEAD: u32 = 1 << 24;

/// A domain is read as the type under it. Before version 18, the log has no generated columns.
const COLUMNS: &str = "
    WITH RECURSIVE typed AS (
        SELECT attnum, attname, atttypid AS type_id FROM pg_attribute
        WHERE attrelid = to_regclass(?) AND attnum > 0 AND NOT attisdropped
            AND (attgenerated = '' OR current_setting('server_version_num')::int >= 180000)
        UNION ALL
        SELECT attnum, attname, typbasetype FROM typed JOIN pg_type ON oid = type_id WHERE typtype = 'd')
    SELECT attname::text, type_id::text, format_type(type_id, -1), (typlen < 0)::text
    FROM typed JOIN pg_type ON oid = type_id WHERE typtype <> 'd' ORDER BY attnum";
/// Each column of the key, how it sorts, and the schema of the operators that sort it so.
const INDEX_ORDER: &str = "
    SELECT attname::text, concat_ws(' ', atttypid, attcollation, class), opcnamespace::regnamespace::text
    FROM pg_index, unnest(indkey, indclass) WITH ORDINALITY AS part (number, class, place), pg_attribute, pg_opclass
    WHERE indrelid = to_regclass(?) AND indisprimary AND place <= indnkeyatts
      AND attrelid = indrelid AND attnum = number AND pg_opclass.oid = class ORDER BY place";
const TABLE: &str = "
    SELECT COALESCE(root::oid, 0)::text,
        (SELECT COALESCE(sum(greatest(reltuples, 0)), 0)::bigint::text FROM pg_class
         WHERE relkind = 'r' AND oid = ANY(root || ARRAY(SELECT relid FROM pg_partition_tree(root))))
    FROM to_regclass(?) AS root";
const OPEN_WRITERS: &str = "
    SELECT DISTINCT virtualtransaction FROM pg_locks, to_regclass(?) AS root
    WHERE mode = 'RowExclusiveLock' AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
        AND relation = ANY(root || ARRAY(SELECT relid FROM pg_partition_tree(root)))";

pub(super) async fn shape(session: &mut Session, table: &TableName) -> Result<Shape> {
    let ask = |query: &str| Statement::cached(query).text(table.quoted('"'));
    let [oid, estimate] = first(session, ask(TABLE)).await?;
    let key_of_changes = key_columns(session, oid.parse().unwrap_or_default()).await?;
    let key: Vec<[String; 3]> = texts(session, ask(INDEX_ORDER)).await?;
    let forms = TEXT_FORMS.map(|(name, value)| format!("SET LOCAL {name} = '{value}'; "));
    // `ORDER BY` finds a type's operators anywhere, and `>` only on the search path.
    let schemas = String::from_iter(key.iter().map(|[.., schema]| format!(", {schema}")));
    let path = format!(
        "SELECT set_config('search_path', concat_ws(', ', NULLIF(current_setting('search_path'), ''), 'pg_catalog') \
         || convert_from(decode('{}', 'hex'), 'UTF8'), true); ",
        hex::encode(schemas)
    );
    Ok(Shape {
        table: table.clone(),
        dialect: Dialect::Postgres,
        quoted: format!("{}.{}", identifier(&table.schema), identifier(&table.name)),
        // A policy would hide rows in silence. With this, it is an error.
        settings: forms.concat() + &path + "SET LOCAL row_security = off",
        columns: texts(session, ask(COLUMNS)).await?.into_iter().map(column).collect(),
        key_order: key.iter().map(|[_, order, _]| order.clone()).collect(),
        key: key.into_iter().map(|[name, ..]| name).collect(),
        key_of_changes: key_of_changes.into_iter().map(|[name, _]| name).collect(),
        estimate: estimate.parse().unwrap_or_default(),
    })
}

fn column([name, type_id, type_name, is_of_any_length]: [String; 4]) -> Column {
    let quoted = format!("t.{}", identifier(&name));
    let kind = Kind::of(type_id.parse().unwrap_or_default());
    // Unlike a cast, `format` gives a type's own text.
    let text = format!("format('%s', {quoted})");
    let parameter = format!("?::text::{type_name}");
    // The server knows the size of these without reading the value.
    let is_measured_unread = matches!(&*type_name, "text" | "bytea" | "character varying");
    Column {
        selected: format!("CASE WHEN num_nulls({quoted}) = 0 THEN {text} END"),
        read: Box::new(move |bytes| kind.read(bytes).map_err(str::to_owned)),
        size: (is_of_any_length == "true").then(|| {
            format!("octet_length({})::bigint", if is_measured_unread { &quoted } else { &text })
        }),
        key_text: text,
        key_parameter: parameter.clone(),
        typed_parameter: parameter,
        accepts: |_| true,
        name,
        quoted,
    }
}

/// A `?` in a statement would be taken for a parameter.
fn identifier(name: &str) -> String {
    format!("U&{}", quoted(name, '"').replace('\\', r"\\").replace('?', r"\003F"))
}

pub(super) async fn open_writers(session: &mut Session, table: &TableName) -> Result<Vec<String>> {
    let writers = texts(session, Statement::cached(OPEN_WRITERS).text(table.quoted('"'))).await?;
    Ok(writers.into_iter().map(|[writer]| writer).collect())
}

pub(super) async fn are_visible(session: &mut Session, transactions: &[u32]) -> Result<bool> {
    if transactions.is_empty() {
        return Ok(true);
    }
    let [snapshot] =
        first(session, Statement::cached("SELECT pg_current_snapshot()::text")).await?;
    Ok(sees_all(&snapshot, transactions))
}

/// A snapshot is the lowest open id, the first that has not ended, and the open ones between those.
fn sees_all(snapshot: &str, transactions: &[u32]) -> bool {
    // The log gives only the low 32 bits of an id.
    let ids = snapshot.split([':', ',']).filter_map(|id| id.parse::<u64>().ok());
    let ids: Vec<_> = ids.map(|id| id as u32).collect();
    let [_lowest_open, end, open @ ..] = &ids[..] else { return false };
    let is_before_the_end = |id: &u32| id.wrapping_sub(*end) > MOST_IDS_AHEAD;
    transactions.iter().all(|id| is_before_the_end(id) && !open.contains(id))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_commit_is_seen_only_once_it_has_left_the_snapshot() {
        for (id, is_seen) in [
            (9, true),
            (10, false),
            (11, true),
            (14, false),
            (20, false),
            (25, false),
            (u32::MAX, true),
        ] {
            assert_eq!(
                sees_all("4294967306:4294967316:4294967306,4294967310", &[id]),
                is_seen,
                "{id}"
            );
        }
        assert!(sees_all("20:20:", &[19]));
    }
}
