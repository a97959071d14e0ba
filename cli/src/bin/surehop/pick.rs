//! The flags that pick messages in a queue.

use std::time::Duration;

use anyhow::ensure;
use chrono::{DateTime, Utc};
use clap::Args;
use humantime::format_duration;
use surehop_consumer::{Filter, Rate};
use surehop_core::internal::parse_duration;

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
    pub limit: Option<Rate>,
}

impl Pick {
    /// The flags that say what a message must be like, but for `--id`.
    pub fn filter(&self) -> Filter {
        let mut filter = Filter::new();
        if let Some(text) = &self.reason {
            filter = filter.reason(text);
        }
        if let Some(text) = &self.contains {
            filter = filter.contains(text);
        }
        if let Some(time) = self.since {
            filter = filter.since(time);
        }
        if let Some(time) = self.before {
            filter = filter.before(time);
        }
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

    /// The [filter](Self::filter), such as ` that match --reason "late"`, or nothing.
    pub fn in_words(&self) -> String {
        let mut flags = String::new();
        flags.extend(self.reason.iter().map(|text| format!(" --reason {text:?}")));
        flags.extend(self.contains.iter().map(|text| format!(" --contains {text:?}")));
        for (name, value) in &self.header {
            flags += &format!(" --header {:?}", format!("{name}={value}"));
        }
        flags.extend(self.since.map(|time| format!(" --since {time:?}")));
        flags.extend(self.before.map(|time| format!(" --before {time:?}")));
        flags.extend(self.older_than.map(|age| format!(" --older-than {}", format_duration(age))));
        flags.extend(self.newer_than.map(|age| format!(" --newer-than {}", format_duration(age))));
        if flags.is_empty() { flags } else { format!(" that match{flags}") }
    }

    /// Refuses flags that would pick nothing, or do nothing. `sends` says whether the command sends messages.
    pub fn check(&self, sends: bool) -> anyhow::Result<()> {
        ensure!(
            sends || self.limit.is_none(),
            "--limit paces a replay or a move; for a number of messages use --count"
        );
        if let (Some(since), Some(before)) = (self.since, self.before) {
            ensure!(
                since < before,
                "no time is both at or after --since and before --before; swap them"
            );
        }
        if let (Some(least), Some(most)) = (self.older_than, self.newer_than) {
            ensure!(
                least < most,
                "no age is both over --older-than and under --newer-than; swap them"
            );
        }
        Ok(())
    }

    pub fn ids(&self) -> &[String] {
        &self.id
    }

    pub fn is_all(&self) -> bool {
        let is_bounded = self.first.is_some() || self.count.is_some();
        self.id.is_empty() && self.filter() == Filter::new() && !is_bounded
    }
}
