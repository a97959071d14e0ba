use chrono::Utc;
use redis::{Script, cmd};
use surehop_consumer::{Redis, RedisError};
use surehop_core::internal::RedisFailure;

use super::findings::{Findings, Level};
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
    check_writes(redis, findings).await?;
    check_clock(redis, findings).await;
    check_info(redis, findings).await;
    Ok(())
}

async fn check_clock(redis: &Redis, findings: &mut Findings) {
    let asked = Utc::now();
    // A Cluster sends a script to one node.
    match redis.command::<(i64, i64)>(cmd("EVAL").arg("return redis.call('TIME')").arg(0)).await {
        Ok((seconds, micros)) => {
            findings.clock(
                "redis clock",
                asked,
                seconds.saturating_mul(1_000_000).saturating_add(micros),
            );
        }
        Err(error) => findings.problem(
            "redis clock",
            error,
            "shared limits need EVAL, EVALSHA, SCRIPT LOAD and TIME",
        ),
    }
}

async fn check_info(redis: &Redis, findings: &mut Findings) {
    let Ok(info) = redis.info().await else {
        let found = "this login may not read its version and its eviction policy";
        findings.add(
            Level::Skipped,
            "redis",
            found,
            "allow it INFO, or see that maxmemory-policy is noeviction",
        );
        return;
    };
    findings.version(
        "redis",
        "Redis",
        &info.get::<String>("redis_version").unwrap_or_default(),
        &[6],
    );
    if let Ok(Some(policy)) = redis.eviction_policy().await {
        let found = format!("with {policy}, it can forget what was handled, so dedupe refuses it");
        findings.add(
            Level::Warning,
            "redis eviction",
            found,
            "redis-cli config set maxmemory-policy noeviction",
        );
    }
}

const ALLOW_CLAIMS: &str = "allow this login SET, GET, PEXPIRE and scripts on the keys ~surehop.*";

/// Redis has no code of its own for a command that is renamed away, or forbidden inside a script.
fn names_a_missing_command(error: &RedisError) -> bool {
    let text = error.to_string().to_lowercase();
    ["permission", "can't run", "unknown command"].iter().any(|words| text.contains(words))
}

/// Claims and releases a key, as deduplication does. A refused write is a finding, and any other
/// failure is an error.
async fn check_writes(redis: &Redis, findings: &mut Findings) -> Result<(), RedisError> {
    let key = format!("surehop.dedupe:doctor:{}", Utc::now().timestamp_micros());
    let release =
        Script::new("redis.call('GET', KEYS[1]); return redis.call('PEXPIRE', KEYS[1], 0)");
    let claim = async {
        redis.try_command::<()>(cmd("SET").arg(&key).arg("").arg("NX").arg("PX").arg(1000)).await?;
        redis.try_script::<()>(&release.key(&key)).await
    };
    let Err(RedisFailure { error, code }) = claim.await else {
        findings.ok("redis writes", "a key can be claimed and released");
        return Ok(());
    };
    let fix = match code.as_deref() {
        Some("OOM") => "it is out of memory: raise maxmemory, or shorten the dedupe retention",
        Some("READONLY") => "it is a replica: give the primary's address, or Sentinel's",
        Some("MISCONF" | "NOREPLICAS") => "it takes no writes until it can save them: see its log",
        Some("NOPERM") => ALLOW_CLAIMS,
        Some("ERR") if names_a_missing_command(&error) => ALLOW_CLAIMS,
        _ => return Err(error),
    };
    findings.problem(
        "redis writes",
        format!("{error}; deduplicated consuming and shared limits wait"),
        fix,
    );
    Ok(())
}
