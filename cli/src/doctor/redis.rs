use chrono::Utc;
use redis::{InfoDict, cmd};
use surehop_consumer::{Redis, RedisError};

use super::{Findings, Level};
use crate::Deployment;

pub(super) async fn check(deployment: &Deployment) -> Findings {
    let mut findings = Findings::default();
    match &deployment.redis {
        None => {
            findings.add(Level::Skipped, "redis", "none was given", "set REDIS_URL, if you use it")
        }
        Some(redis) => {
            if let Err(error) = examine(redis, &mut findings).await {
                findings.problem("redis", error, "check REDIS_URL, and that Redis runs");
            }
        }
    }
    findings
}

async fn examine(redis: &Redis, findings: &mut Findings) -> Result<(), RedisError> {
    // A cluster sends a script to one node, where it would send INFO to all.
    let ask =
        |command: &str| cmd("EVAL").arg(format!("return redis.call('{command}')")).arg(0).clone();
    let info: InfoDict = redis.command(&ask("INFO")).await?;
    findings.version(
        "redis",
        "Redis",
        &info.get::<String>("redis_version").unwrap_or_default(),
        &[6],
    );
    let asked = Utc::now();
    let (seconds, micros): (i64, i64) = redis.command(&ask("TIME")).await?;
    findings.clock("redis clock", asked, seconds.saturating_mul(1_000_000).saturating_add(micros));
    let policy: String = info.get("maxmemory_policy").unwrap_or_default();
    if policy != "noeviction" && info.get::<u64>("maxmemory") > Some(0) {
        let found = format!("with {policy}, it can forget what was handled");
        findings.add(
            Level::Warning,
            "redis eviction",
            found,
            "redis-cli config set maxmemory-policy noeviction",
        );
    }
    Ok(())
}
