use anyhow::ensure;
use clap::Args;
use surehop::internal::printable;
use surehop::{Finding, Level};

use crate::servers::{Servers, Watched};
use crate::terminal::Terminal;

/// Check the servers and queues, and give the fix for each finding. Exit 1 on a problem
#[derive(Args)]
#[command(after_help = "Examples:
  surehop doctor --queue billing --queue mail
  surehop doctor --management-url http://guest:guest@localhost:15672 --json")]
pub struct Doctor {
    #[command(flatten)]
    watched: Watched,
    /// With `log`, check the database's log even if it is not set up yet
    #[arg(long, env = "SUREHOP_SOURCE", ignore_case = true, value_parser = ["poll", "log"], default_value = "poll")]
    source: String,
    /// Also send a canary through the outbox, its relay and the ladder, and leave nothing behind
    #[arg(long)]
    probe: bool,
}

impl Doctor {
    pub async fn run(self, servers: &Servers, terminal: &Terminal) -> anyhow::Result<()> {
        let mut deployment = servers.deployment(&self.watched)?;
        if self.source.eq_ignore_ascii_case("log") {
            deployment = deployment.expect_log();
        }
        let mut findings = deployment.doctor().await;
        if self.probe {
            findings.extend(deployment.probe().await);
        }
        let reported = terminal.report(&findings, || findings.iter().map(describe).collect());
        let problems = findings.iter().filter(|finding| finding.level == Level::Problem).count();
        ensure!(problems == 0, "problems found: {problems}");
        reported
    }
}

fn describe(Finding { level, check, found, fix, .. }: &Finding) -> String {
    let fix = fix.as_ref().map(|fix| format!("{:28} fix: {}\n", "", printable(fix)));
    format!("{level:8} {check:19} {}\n{}", printable(found), fix.unwrap_or_default())
}
