//! The flags that pick messages in a queue.

use std::time::Duration;

use chrono::{DateTime, Utc};
use clap::Args;
use humantime::parse_duration;
use surehop_consumer::{Filter, Pass, Rate};

use crate::parsers::{not_blank, parse_header, parse_limit};

#[derive(Args)]
#[command(next_help_heading = "Which messages")]
pub struct Pick {
    /// With this message id or @fingerprint; may be repeated
    #[arg(long, value_parser = not_blank)]
    id: Vec<String>,
    /// With this in their reason, in any letter case, or with this group or cause
    #[arg(long, value_name = "TEXT", value_parser = not_blank)]
    reason: Option<String>,
    /// With this in their body, in any letter case, after unpacking and decoding
    #[arg(long, value_name = "TEXT", value_parser = not_blank, allow_hyphen_values = true)]
    contains: Option<String>,
    /// Dead-lettered, or else sent, at or after this RFC 3339 instant
    #[arg(long, value_name = "INSTANT")]
    since: Option<DateTime<Utc>>,
    /// Dead-lettered, or else sent, before this RFC 3339 instant
    #[arg(long, value_name = "INSTANT")]
    before: Option<DateTime<Utc>>,
    /// Dead-lettered, or else sent, at least this long ago
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    older_than: Option<Duration>,
    /// Dead-lettered, or else sent, less than this long ago
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    newer_than: Option<Duration>,
    /// With this header; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_header)]
    header: Vec<(String, String)>,
    /// Among the first N in the queue [default: 1000 for a look with no filter, else all]
    #[arg(long, value_name = "N")]
    pub first: Option<u32>,
    /// No more than N
    #[arg(long, value_name = "N")]
    pub count: Option<u32>,
    /// Replay or move no more than N in any span of D, such as 100/1s
    #[arg(long, value_name = "N/D", value_parser = parse_limit)]
    limit: Option<Rate>,
}

impl Pick {
    pub fn filter(&self) -> Filter {
        let mut filter = Filter::new();
        for id in &self.id {
            filter = filter.id(id);
        }
        if let Some(text) = &self.reason {
            filter = filter.reason(text);
        }
        filter = self.contains.iter().fold(filter, |filter, text| filter.contains(text));
        filter = self.since.into_iter().fold(filter, Filter::since);
        filter = self.before.into_iter().fold(filter, Filter::before);
        if let Some(age) = self.older_than {
            filter = filter.older_than(age);
        }
        if let Some(age) = self.newer_than {
            filter = filter.newer_than(age);
        }
        for (name, value) in &self.header {
            filter = filter.header(name, value);
        }
        filter
    }

    /// Applies the flags that are no part of the filter.
    pub fn bound(&self, mut pass: Pass) -> Pass {
        if let Some(first) = self.first {
            pass = pass.first(first);
        }
        if let Some(count) = self.count {
            pass = pass.count(count);
        }
        if let Some(rate) = self.limit {
            pass = pass.limit(rate);
        }
        pass
    }

    /// Such as ` that match --reason "late"`, or nothing.
    pub fn in_words(&self) -> String {
        let quoted = |flag: &str, text: &String| format!(" --{flag} {text:?}");
        let span =
            |flag: &str, age: Duration| format!(" --{flag} {}", humantime::format_duration(age));
        let mut flags = String::from_iter(self.id.iter().map(|id| quoted("id", id)));
        flags.extend(self.reason.iter().map(|text| quoted("reason", text)));
        flags.extend(self.contains.iter().map(|text| quoted("contains", text)));
        flags.extend(
            self.header.iter().map(|(name, value)| quoted("header", &format!("{name}={value}"))),
        );
        flags.extend(self.since.map(|time| format!(" --since {time:?}")));
        flags.extend(self.before.map(|time| format!(" --before {time:?}")));
        flags.extend(self.older_than.map(|age| span("older-than", age)));
        flags.extend(self.newer_than.map(|age| span("newer-than", age)));
        if flags.is_empty() { flags } else { format!(" that match{flags}") }
    }

    pub fn ids(&self) -> &[String] {
        &self.id
    }

    pub fn is_all(&self) -> bool {
        self.filter() == Filter::new() && self.first.is_none() && self.count.is_none()
    }
}
