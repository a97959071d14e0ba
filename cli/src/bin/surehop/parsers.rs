//! Parsers for the values of flags.

use anyhow::ensure;
use surehop_consumer::Rate;

pub fn parse_header(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

pub fn parse_limit(text: &str) -> anyhow::Result<Rate> {
    ensure!(
        text.contains('/'),
        "a limit is a rate, like 100/1s; for a number of messages use --count"
    );
    Ok(text.parse()?)
}

/// A script's unset variable must not turn a filter into "all".
pub fn not_blank(text: &str) -> anyhow::Result<String> {
    ensure!(!text.trim().is_empty(), "it is blank");
    Ok(text.to_owned())
}
