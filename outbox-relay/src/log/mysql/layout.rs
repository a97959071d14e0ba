//! A captured table's columns, as the binlog describes them beside each change.

use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;

use mysql_async::binlog::BinlogVersion;
use mysql_async::binlog::events::{
    BinlogEventHeader, Event, OptionalMetaExtractor, OptionalMetadataField, TableMapEvent,
};
use mysql_async::binlog::row::BinlogRow;
use mysql_async::consts::ColumnType::*;

use super::values::{Encoding, Kind};
use crate::log::LogProblem;
use crate::log::capture::Watched;
use crate::log::change::Image;

/// MariaDB's Unicode 14 collations of utf8mb3 and utf8mb4, which its catalog lists without ids.
const UCA1400_UTF8: std::ops::Range<u16> = 0x800..0xA00;

pub(super) struct Server {
    pub is_mariadb: bool,
    /// Whether names of tables that differ only in letter case are the same.
    pub ignores_case: bool,
    /// By collation id.
    pub character_sets: HashMap<u16, String>,
}

pub(super) type Layout = crate::log::layout::Layout<Kind>;

type Fallible<T> = Result<T, Box<dyn Error>>;

/// MariaDB's types for `COMPRESSED` columns, each with the plain type that is laid out alike.
const COMPRESSED_TYPES: [(u8, u8); 2] =
    [(140, MYSQL_TYPE_BLOB as u8), (141, MYSQL_TYPE_VARCHAR as u8)];

/// The names of a table's columns.
struct Names {
    all: Vec<String>,
    primary_key: Arc<[String]>,
}

/// A table map that the decoder can use.
struct DecodableMap {
    map: TableMapEvent<'static>,
    /// The indexes of the compressed columns, which `map` calls plain ones.
    compressed: Vec<usize>,
}

/// For each ENUM column and each SET column, in the table's order, the names of its members.
struct Members {
    of_enums: Vec<Vec<Vec<u8>>>,
    of_sets: Vec<Vec<Vec<u8>>>,
}

impl Layout {
    /// Also gives the map by which to decode the table's rows.
    pub fn from_event(
        watched: Arc<Watched>,
        event: &Event,
        server: &Server,
    ) -> Result<(Self, TableMapEvent<'static>), LogProblem> {
        let unfollowable = |error| LogProblem::unfollowable(&watched.table, error);
        let DecodableMap { map, compressed } = decodable(event).map_err(unfollowable)?;
        let Names { all: names, primary_key } = names(&map).map_err(unfollowable)?;
        let mut kinds = kinds(&map, server).map_err(unfollowable)?;
        for index in compressed {
            kinds[index] = Kind::Unsupported("it is COMPRESSED".into());
        }
        let hidden: Vec<_> = names.iter().filter(|name| is_hidden(name, server)).cloned().collect();
        let layout = Self::new(watched, primary_key, names.into_iter().zip(kinds)).without(&hidden);
        Ok((layout, map))
    }

    pub fn read(&self, row: BinlogRow) -> Result<Image, LogProblem> {
        self.image(row.unwrap().into_iter(), Kind::read)
    }
}

/// The server's own columns for an index, which hold a hash or a function of other columns.
fn is_hidden(column: &str, server: &Server) -> bool {
    match column.strip_prefix("DB_ROW_HASH_") {
        Some(number) => server.is_mariadb && number.parse::<u32>().is_ok(),
        None => column.starts_with("!hidden!"),
    }
}

/// The decoder cannot step over a compressed column, so it is told that the column is a plain one.
fn decodable(event: &Event) -> Fallible<DecodableMap> {
    let map = event.read_event::<TableMapEvent>()?;
    let mut bytes = Vec::new();
    event.write(BinlogVersion::Version4, &mut bytes)?;
    let column_types =
        bytes.iter_mut().skip(column_types_offset(&map)).take(map.columns_count() as usize);
    let mut compressed = Vec::new();
    for (index, code) in column_types.enumerate() {
        if let Some((_, plain)) = COMPRESSED_TYPES.iter().find(|(own, _)| own == code) {
            *code = *plain;
            compressed.push(index);
        }
    }
    if compressed.is_empty() {
        return Ok(DecodableMap { map: map.into_owned(), compressed });
    }
    let event = Event::read(event.fde(), &bytes[..])?;
    Ok(DecodableMap { map: event.read_event::<TableMapEvent>()?.into_owned(), compressed })
}

/// Where in the event's bytes the list of column types starts. Each type is one byte.
fn column_types_offset(map: &TableMapEvent) -> usize {
    let table_id_and_flags = 8;
    // Each name has its length before it and a NUL after it.
    let names = (map.database_name_raw().len() + 2) + (map.table_name_raw().len() + 2);
    // The count is a length-encoded integer.
    let column_count = if map.columns_count() < 251 { 1 } else { 3 };
    BinlogEventHeader::LEN + table_id_and_flags + names + column_count
}

fn names(map: &TableMapEvent) -> Fallible<Names> {
    let meta = OptionalMetaExtractor::new(map.iter_optional_meta())?;
    let names = meta.iter_column_name().map(|name| Ok(name?.name().into_owned()));
    let names = names.collect::<Fallible<Vec<_>>>()?;
    if names.len() as u64 != map.columns_count() {
        return Err("it was made without binlog_row_metadata = FULL".into());
    }
    let key = meta
        .iter_primary_key()
        .map(|index| Ok(names.get(index? as usize).ok_or("its key has no column")?.clone()));
    let primary_key = key.collect::<Fallible<_>>()?;
    Ok(Names { all: names, primary_key })
}

/// Each list in the metadata has an entry for every column of its sort, in the table's order.
fn kinds(map: &TableMapEvent, server: &Server) -> Fallible<Vec<Kind>> {
    let meta = OptionalMetaExtractor::new(map.iter_optional_meta())?;
    let mut text_collations = meta.iter_charset();
    let mut member_collations = meta.iter_enum_and_set_charset();
    let mut unsigned = meta.iter_signedness();
    let members = members(map)?;
    let mut enums = members.of_enums.into_iter();
    let mut sets = members.of_sets.into_iter();
    let encoding = |collation: Option<std::io::Result<u16>>| -> Fallible<Encoding> {
        let id = collation.ok_or("a column has no character set")??;
        let unlisted = if UCA1400_UTF8.contains(&id) { "utf8" } else { "unknown" };
        Ok(Encoding::named(server.character_sets.get(&id).map_or(unlisted, String::as_str)))
    };
    let kinds = (0..map.columns_count() as usize).map(|index| {
        let detail = map.get_column_metadata(index).unwrap_or_default();
        let digits = detail.first().copied().unwrap_or_default().into();
        let column_type = map.get_column_type(index)?.ok_or("a column has no type")?;
        let is_unsigned = column_type.is_numeric_type() && unsigned.next().unwrap_or_default();
        Ok(match column_type {
            MYSQL_TYPE_TINY | MYSQL_TYPE_SHORT | MYSQL_TYPE_LONG | MYSQL_TYPE_LONGLONG
            | MYSQL_TYPE_FLOAT | MYSQL_TYPE_DOUBLE => Kind::Number,
            MYSQL_TYPE_INT24 if is_unsigned => Kind::Number,
            MYSQL_TYPE_INT24 => Kind::MediumInteger,
            MYSQL_TYPE_NEWDECIMAL => Kind::Decimal,
            MYSQL_TYPE_BIT => Kind::Bits,
            MYSQL_TYPE_YEAR => Kind::Year,
            MYSQL_TYPE_NEWDATE => Kind::Date,
            MYSQL_TYPE_DATETIME2 => Kind::DateTime { digits },
            MYSQL_TYPE_TIMESTAMP2 => Kind::Timestamp { digits },
            // The decoder gets negative values with one or two digits wrong.
            MYSQL_TYPE_TIME2 if !matches!(digits, 1 | 2) => Kind::Time { digits },
            MYSQL_TYPE_JSON => Kind::Json,
            MYSQL_TYPE_ENUM => {
                Kind::Enum(encoding(member_collations.next())?, enums.next().unwrap_or_default())
            }
            MYSQL_TYPE_SET => {
                Kind::Set(encoding(member_collations.next())?, sets.next().unwrap_or_default())
            }
            MYSQL_TYPE_STRING => match encoding(text_collations.next())? {
                Encoding::Binary => {
                    Kind::PaddedBinary(detail.get(1).copied().unwrap_or_default().into())
                }
                encoding => Kind::Text(encoding),
            },
            MYSQL_TYPE_GEOMETRY if !server.is_mariadb => Kind::Text(Encoding::Binary),
            MYSQL_TYPE_VARCHAR
            | MYSQL_TYPE_VAR_STRING
            | MYSQL_TYPE_BLOB
            | MYSQL_TYPE_GEOMETRY
            | MYSQL_TYPE_VECTOR => Kind::Text(encoding(text_collations.next())?),
            MYSQL_TYPE_TIME2 => {
                Kind::Unsupported(format!("TIME({digits}) is not supported, but TIME(3) is"))
            }
            other => Kind::Unsupported(format!("its type, {other:?}, is not supported")),
        })
    });
    kinds.collect()
}

fn members(map: &TableMapEvent) -> Fallible<Members> {
    let (mut enums, mut sets) = (Vec::new(), Vec::new());
    for field in map.iter_optional_meta() {
        match field? {
            OptionalMetadataField::EnumStrValue(columns) => {
                for column in columns.iter_values() {
                    enums.push(
                        column?.values().iter().map(|member| member.value_raw().to_vec()).collect(),
                    );
                }
            }
            OptionalMetadataField::SetStrValue(columns) => {
                for column in columns.iter_values() {
                    sets.push(
                        column?.values().iter().map(|member| member.value_raw().to_vec()).collect(),
                    );
                }
            }
            _ => {}
        }
    }
    Ok(Members { of_enums: enums, of_sets: sets })
}
