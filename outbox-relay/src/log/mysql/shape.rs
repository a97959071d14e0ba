//! Reading a table's rows with the values that the binlog gives them.

use std::collections::BTreeMap;

use serde_json::Value;
use serde_json::value::RawValue;
use surehop_migrations::internal::{Dialect, Session, Statement};

use super::values::{decimal, utf8};
use crate::log::Result;
use crate::log::backfill::{Column, Shape};
use crate::log::capture::{TableName, quoted};
use crate::log::catalog::texts;
use crate::log::change::{binary, float};

const COLUMNS: &str = "
    SELECT column_name, data_type, column_type, COALESCE(character_set_name, 'binary'),
        CONCAT(numeric_precision, ',', numeric_scale)
    FROM information_schema.columns WHERE table_schema = ? AND table_name = ? ORDER BY ordinal_position";
const KEY: &str = "
    SELECT part.column_name, CONCAT_WS(' ', own.column_type, own.collation_name)
    FROM information_schema.statistics AS part, information_schema.columns AS own
    WHERE part.table_schema = ? AND part.table_name = ? AND index_name = 'PRIMARY'
      AND own.table_schema = ? AND own.table_name = ? AND own.column_name = part.column_name
    ORDER BY seq_in_index";
const ESTIMATE: &str = "
    SELECT CAST(table_rows AS CHAR) FROM information_schema.tables WHERE table_schema = ? AND table_name = ?";
/// MySQL takes a bare parameter here for a signed number.
const UNSIGNED: &str = "CAST(CONCAT(?) AS UNSIGNED)";

type Read = fn(&[u8]) -> std::result::Result<Value, String>;

pub(super) async fn shape(session: &mut Session, table: &TableName) -> Result<Shape> {
    let ask = |query: &str| Statement::once(query).text(&table.schema).text(&table.name);
    // The catalog hides the columns that a login may not read, and this fails if there are any.
    session.query(Statement::once(format!("SELECT * FROM {} LIMIT 0", table.quoted('`')))).await?;
    let key = texts(session, ask(KEY).text(&table.schema).text(&table.name)).await?;
    let (key, key_order): (Vec<_>, _) = key.into_iter().map(|[name, order]| (name, order)).unzip();
    let estimate = texts(session, ask(ESTIMATE)).await?.pop().and_then(|[rows]| rows.parse().ok());
    Ok(Shape {
        table: table.clone(),
        dialect: Dialect::MySql,
        quoted: table.quoted('`'),
        settings: "SET time_zone = '+00:00', sql_mode = 'ALLOW_INVALID_DATES'".into(),
        columns: texts(session, ask(COLUMNS)).await?.into_iter().map(column).collect(),
        key_of_changes: key.clone().into(),
        key,
        key_order,
        estimate: estimate.unwrap_or_default(),
    })
}

/// How a column of one type is selected, and how it is found again as a part of a key. The fields
/// are those of [`Column`].
struct Form {
    selected: String,
    read: Read,
    key_text: String,
    key_parameter: String,
}

impl Form {
    /// For a type whose selected text also serves as its key.
    fn new(selected: String, read: Read, key_parameter: &str) -> Self {
        Self { key_text: selected.clone(), selected, read, key_parameter: key_parameter.into() }
    }

    fn of(quoted: &str, kind: &str, full_type: &str, is_binary: bool, digits: &str) -> Self {
        let as_text = |sql: &str| format!("CONVERT({sql} USING utf8mb4)");
        let text = as_text(quoted);
        let unsigned = as_text(&format!("CAST({quoted} AS UNSIGNED)"));
        let double = as_text(&format!("({quoted} + 0e0)"));
        match kind {
            _ if is_whole(kind) && !full_type.contains("unsigned") => {
                Self::new(text, whole, "CAST(? AS SIGNED)")
            }
            _ if is_whole(kind) => Self::new(unsigned, whole, UNSIGNED),
            "bit" | "year" => Self::new(unsigned, whole, UNSIGNED),
            "decimal" => Self::new(text, fixed_point, &format!("CAST(? AS DECIMAL({digits}))")),
            "double" => Self::new(double, |bytes| Ok(float(utf8(bytes)?)), "(? + 0e0)"),
            // It is selected as a double, as the server's own text for a float has only six digits.
            "float" => Self::new(double, single, "(? + 0e0)"),
            "datetime" => Self::new(text, |bytes| Ok(iso_time(bytes)?.into()), "?"),
            "timestamp" => Self::new(text, |bytes| Ok((iso_time(bytes)? + "Z").into()), "?"),
            "date" | "time" => Self::new(text, plain, "?"),
            "json" => Self::new(text, json, "?"),
            // These sort by their members' numbers.
            "enum" | "set" if is_binary => {
                Self { key_text: unsigned, ..Self::new(quoted.into(), base64, UNSIGNED) }
            }
            "enum" | "set" => Self { key_text: unsigned, ..Self::new(text, plain, UNSIGNED) },
            "uuid" | "inet4" | "inet6" => {
                let bytes = format!("CAST({quoted} AS BINARY)");
                Self { key_text: text, ..Self::new(bytes, base64, "?") }
            }
            _ if is_binary => {
                let key_text = format!("HEX({quoted})");
                Self { key_text, ..Self::new(quoted.into(), base64, "UNHEX(?)") }
            }
            _ => Self::new(text, plain, "?"),
        }
    }
}

fn is_whole(kind: &str) -> bool {
    kind.ends_with("int") && !kind.ends_with("point")
}

fn column([name, kind, full_type, character_set, digits]: [String; 5]) -> Column {
    let quoted = format!("t.{}", quoted(&name, '`'));
    let Form { selected, read, key_text, key_parameter } =
        Form::of(&quoted, &kind, &full_type, character_set == "binary", &digits);
    let needs_a_number =
        is_whole(&kind) || matches!(&*kind, "bit" | "year" | "decimal" | "double" | "float");
    let is_small = needs_a_number
        || kind.contains("time")
        || matches!(&*kind, "date" | "enum" | "uuid" | "inet4" | "inet6");
    let typed_parameter = match &*kind {
        "float" => "CAST(? AS FLOAT)",
        "double" => "(? + 0e0)",
        _ if needs_a_number => "CAST(? AS DECIMAL(65, 25))",
        _ => "?",
    };
    let accepts: fn(&str) -> bool = match &*kind {
        _ if needs_a_number => |text| text.parse().is_ok_and(f64::is_finite),
        "date" | "time" | "datetime" | "timestamp" => {
            |text| text.chars().all(|c| c.is_ascii_digit() || "-:. T".contains(c))
        }
        _ => |_| true,
    };
    Column {
        size: (!is_small).then(|| format!("LENGTH({quoted})")),
        typed_parameter: typed_parameter.into(),
        read: Box::new(read),
        name,
        quoted,
        selected,
        key_text,
        key_parameter,
        accepts,
    }
}

fn plain(bytes: &[u8]) -> std::result::Result<Value, String> {
    Ok(utf8(bytes)?.into())
}

fn base64(bytes: &[u8]) -> std::result::Result<Value, String> {
    Ok(binary(bytes))
}

fn whole(bytes: &[u8]) -> std::result::Result<Value, String> {
    serde_json::from_slice(bytes).map_err(|error| error.to_string())
}

fn fixed_point(bytes: &[u8]) -> std::result::Result<Value, String> {
    Ok(decimal(utf8(bytes)?).into())
}

fn iso_time(bytes: &[u8]) -> std::result::Result<String, String> {
    Ok(utf8(bytes)?.replace(' ', "T"))
}

fn json(bytes: &[u8]) -> std::result::Result<Value, String> {
    let sorted = with_sorted_keys(utf8(bytes)?).map_err(|error| error.to_string())?;
    Ok(sorted.into())
}

fn single(bytes: &[u8]) -> std::result::Result<Value, String> {
    let exact: f64 = utf8(bytes)?.parse().map_err(|_| "it is no number")?;
    Ok(float(&(exact as f32).to_string()))
}

/// The server sorts an object's keys by their length. Numbers keep their text, as some are decimals.
fn with_sorted_keys(json: &str) -> serde_json::Result<String> {
    if json.starts_with('[') {
        let items: Vec<&RawValue> = serde_json::from_str(json)?;
        let items: serde_json::Result<Vec<_>> =
            items.iter().map(|item| with_sorted_keys(item.get())).collect();
        Ok(format!("[{}]", items?.join(", ")))
    } else if json.starts_with('{') {
        let fields: BTreeMap<String, &RawValue> = serde_json::from_str(json)?;
        let field = |(name, value): (String, &RawValue)| {
            Ok(format!("{}: {}", Value::from(name), with_sorted_keys(value.get())?))
        };
        let fields: serde_json::Result<Vec<_>> = fields.into_iter().map(field).collect();
        Ok(format!("{{{}}}", fields?.join(", ")))
    } else if json.contains('e') && !json.starts_with('"') {
        Ok(json.parse::<Value>()?.to_string())
    } else {
        Ok(json.to_owned())
    }
}
