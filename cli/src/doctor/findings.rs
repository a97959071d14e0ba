//! What the checks report, and the checks of version and clock that all servers share.

use std::fmt;

use chrono::{DateTime, Utc};
use serde::Serialize;

/// Timers and limits run on the servers' clocks, and a `deliver_at` is made on the application's.
const SKEW_LIMIT_MILLIS: i64 = 1000;

/// The result of one check.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// What was checked.
    pub check: &'static str,
    /// How bad it is.
    pub level: Level,
    /// What was found.
    pub found: String,
    /// What to do about it.
    pub fix: Option<String>,
}

/// How bad a [`Finding`] is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Level {
    /// All is well.
    Ok,
    /// It could not be checked.
    Skipped,
    /// It may cause trouble.
    Warning,
    /// Messages are stuck or can be lost.
    Problem,
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Default)]
pub(super) struct Findings(Vec<Finding>);

impl Findings {
    pub fn into_vec(self) -> Vec<Finding> {
        self.0
    }

    pub fn ok(&mut self, check: &'static str, found: impl ToString) {
        self.0.push(Finding { check, level: Level::Ok, found: found.to_string(), fix: None });
    }

    pub fn add(
        &mut self,
        level: Level,
        check: &'static str,
        found: impl ToString,
        fix: impl ToString,
    ) {
        self.0.push(Finding { check, level, found: found.to_string(), fix: Some(fix.to_string()) });
    }

    pub fn problem(&mut self, check: &'static str, found: impl ToString, fix: impl ToString) {
        self.add(Level::Problem, check, found, fix);
    }

    /// A table could not be read, most likely for lack of a privilege.
    pub fn unreadable(&mut self, check: &'static str, error: impl ToString) {
        self.add(Level::Skipped, check, error, "see docs/privileges.md");
    }

    /// Adds `found` as good news, unless `check` has found something else.
    pub fn otherwise_ok(&mut self, check: &'static str, found: impl ToString) {
        if self.0.iter().all(|finding| finding.check != check) {
            self.ok(check, found);
        }
    }

    pub fn version(&mut self, check: &'static str, product: &str, version: &str, least: &[u32]) {
        let parts: Vec<u32> = version
            .split(|c: char| !c.is_ascii_digit())
            .map_while(|part| part.parse().ok())
            .collect();
        if *parts >= *least {
            return self.ok(check, format!("{product} {version}"));
        }
        let least = least.iter().map(u32::to_string).collect::<Vec<_>>().join(".");
        self.problem(
            check,
            format!("{product} {version} is too old"),
            format!("upgrade to {least} or later"),
        );
    }

    /// The server read its clock at some time between `asked` and now, so only its distance from
    /// that span counts as skew.
    pub fn clock(&mut self, check: &'static str, asked: DateTime<Utc>, server_micros: i64) {
        let nearest_micros =
            server_micros.max(asked.timestamp_micros()).min(Utc::now().timestamp_micros());
        let skew = server_micros.saturating_sub(nearest_micros) / 1000;
        if skew.abs() <= SKEW_LIMIT_MILLIS {
            return self.ok(check, "within a second of this machine's");
        }
        let side = if skew > 0 { "ahead of" } else { "behind" };
        let found = format!("{} ms {side} this machine's", skew.abs());
        self.problem(check, found, "run NTP on both: timedatectl set-ntp true");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_version_and_a_skewed_clock_are_problems() {
        let mut findings = Findings::default();
        for version in ["3.9.29", "3.10.8", "4.2.5-rc1"] {
            findings.version("broker", "RabbitMQ", version, &[3, 10]);
        }
        for seconds in [-5, 0, 5] {
            findings.clock(
                "clock",
                Utc::now(),
                Utc::now().timestamp_micros() + seconds * 1_000_000,
            );
        }
        let levels: Vec<_> = findings.0.iter().map(|finding| finding.level == Level::Ok).collect();
        assert_eq!(levels, [false, true, true, false, true, false]);
        assert!(findings.0[3].found.contains("behind") && findings.0[5].found.contains("ahead"));
    }
}
