use std::time::Duration;

use chrono::Utc;
use surehop_consumer::{HeldKeys, Sagas};
use surehop_migrations::SCHEMA_VERSION;
use surehop_migrations::internal::{Dialect, Fault, Sql, usable_version};
use surehop_outbox_relay::internal::UNGUARDED;
use surehop_outbox_relay::{
    BackfillState, Counts, Database, DatabaseError, LogAdmin, LogError, OutboxAdmin, SchemaError,
    Table,
};

use super::findings::{Findings, Level};
use crate::Deployment;
use crate::internal::{counted, span};

const TIMEOUT: Duration = Duration::from_secs(10);
const SLOW_BACKLOG: Duration = Duration::from_secs(5);
const OLD_BACKLOG: Duration = Duration::from_secs(60);

/// The clock is in microseconds since the Unix epoch.
const VERSION_AND_CLOCK: Sql = Sql {
    postgres: "SELECT current_setting('server_version'),
                   (1e6 * extract(epoch FROM statement_timestamp()))::bigint",
    mysql: "SELECT VERSION(),
                TIMESTAMPDIFF(MICROSECOND, TIMESTAMP '1970-01-01 00:00:00', UTC_TIMESTAMP(6))",
    sqlite: "SELECT sqlite_version(),
                 CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000",
};

pub(super) async fn check(deployment: &Deployment) -> Findings {
    let mut findings = Findings::default();
    match &deployment.outbox {
        None => findings.add(Level::Skipped, "database", "none was given", "set DATABASE_URL"),
        Some((database, table)) => {
            if let Err(error) =
                examine(database, table, deployment.expects_log, &mut findings).await
            {
                let fix = match error.fault() {
                    Some(Fault::Denied) => "check --table, and this login's privileges",
                    _ => "check DATABASE_URL, and that the database runs",
                };
                findings.problem("database", error, fix);
            }
        }
    }
    findings
}

async fn examine(
    database: &Database,
    table: &Table,
    expects_log: bool,
    findings: &mut Findings,
) -> Result<(), DatabaseError> {
    check_server(database, findings).await?;
    match usable_version(database, table).await {
        Ok(SCHEMA_VERSION) => {
            findings.ok("schema", format!("{table} is at version {SCHEMA_VERSION}"))
        }
        Ok(newer) => findings.ok(
            "schema",
            format!("{table} is at version {newer}, which is compatible with this release's {SCHEMA_VERSION}"),
        ),
        Err(SchemaError::Database(error)) => return Err(error),
        Err(error) => {
            let otherwise = || [error.to_string(), "run `outbox-relay migrate`".into()];
            let [found, fix] = error.finding_and_fix().unwrap_or_else(otherwise);
            findings.problem("schema", found, fix);
            return Ok(());
        }
    }
    super::held_keys::check(&HeldKeys::new(database).beside(table.clone()), findings).await;
    let admin = OutboxAdmin::new(database, table.clone());
    super::later::check_schedules(&admin, findings).await;
    super::later::check_sagas(&Sagas::new(database).beside(table.clone()), findings).await;
    let is_usable = check_table(&admin, findings).await?;
    match admin.counts().await {
        Ok(counts) => check_rows(&counts, findings),
        // The finding about the table explains this failure.
        Err(_) if !is_usable => return Ok(()),
        Err(error) => return Err(error),
    }
    if let Err(error) =
        check_log(&LogAdmin::new(database, table.clone()), expects_log, findings).await
    {
        findings.problem(
            "log",
            error,
            "check that the database takes replication connections from here",
        );
    }
    Ok(())
}

/// Rehearses the relay's statements, and returns whether a relay can use the table.
///
/// The doctor cannot know whether the relay keeps a history, which takes other statements. So those
/// are rehearsed too, and their failure is only a warning.
async fn check_table(admin: &OutboxAdmin, findings: &mut Findings) -> Result<bool, DatabaseError> {
    let without_history = admin.obstacles(false).await?;
    if !without_history.is_empty() {
        for obstacle in without_history {
            findings.problem("table", obstacle.found, obstacle.fix);
        }
        return Ok(false);
    }
    let with_history = admin.obstacles(true).await?;
    for obstacle in with_history {
        if obstacle.of_server {
            findings.problem("table", obstacle.found, obstacle.fix);
            continue;
        }
        let found = format!("with the setting `history`, {}", obstacle.found);
        findings.add(Level::Warning, "table", found, obstacle.fix);
    }
    findings.otherwise_ok("table", "this login can see, set aside and delete a row");
    Ok(true)
}

async fn check_log(
    admin: &LogAdmin,
    expected: bool,
    findings: &mut Findings,
) -> Result<(), LogError> {
    let status = admin.status().await?;
    if status.is_none() && !expected {
        return Ok(());
    }
    let problems = admin.problems().await?;
    for problem in &problems {
        findings.problem("log", &problem.found, &problem.fix);
    }
    if !admin.is_guarded().await? {
        findings.add(
            Level::Warning,
            "log",
            UNGUARDED,
            "run `outbox-relay migrate --source log` as a superuser",
        );
    }
    if !problems.is_empty() {
        return Ok(());
    }
    let Some(status) = status else { return Ok(()) };
    let found =
        format!("read up to {} ago; captured tables: {}", span(status.lag), status.captured.len());
    match status.stop_problems() {
        Some(problems) => problems.into_iter().for_each(|problem| findings.problem("log", problem.found, problem.fix)),
        None if status.lag > OLD_BACKLOG && !status.captured.is_empty() => findings.problem(
            "log", found, "start a relay with the captures in its settings; if one runs, see its log and `surehop outbox status`"),
        None if status.lag > OLD_BACKLOG => findings.problem(
            "log",
            found,
            "start a relay with `--source log`; if none should read it, run `outbox-relay remove-log`",
        ),
        None => findings.ok("log", found),
    }
    check_backfills(admin, findings).await;
    Ok(())
}

async fn check_backfills(admin: &LogAdmin, findings: &mut Findings) {
    let backfills = match admin.backfills().await {
        Ok(backfills) => backfills,
        Err(error) => return findings.unreadable("backfill", error),
    };
    for backfill in backfills {
        let found = backfill.to_string();
        let command = format!("outbox-relay backfill {}", backfill.table);
        match backfill.state {
            BackfillState::Done => {}
            BackfillState::Paused => findings.add(
                Level::Warning,
                "backfill",
                found,
                format!("`{command} --resume`, or --cancel"),
            ),
            _ if backfill.problem.is_some() => findings.problem(
                "backfill",
                found,
                format!("remove the cause, or run `{command} --cancel`"),
            ),
            _ if backfill.waits_for.is_some() => {
                findings.add(Level::Warning, "backfill", found, "it goes on by itself after that")
            }
            _ => findings.ok("backfill", found),
        }
    }
}

async fn check_server(database: &Database, findings: &mut Findings) -> Result<(), DatabaseError> {
    let dialect = database.dialect();
    let asked = Utc::now();
    let query = VERSION_AND_CLOCK.draft(dialect, &Table::default()).once();
    for row in database.session().timeout(TIMEOUT).query(query).await? {
        let version = row.lossy_text(0)?.unwrap_or_default();
        let (product, least): (_, &[u32]) = match dialect {
            Dialect::Postgres => ("PostgreSQL", &[14]),
            Dialect::MySql if version.contains("MariaDB") => ("MariaDB", &[10, 6]),
            Dialect::MySql => ("MySQL", &[8, 0, 13]),
            Dialect::Sqlite => ("SQLite", &[3, 43]),
        };
        findings.version("database", product, &version, least);
        findings.clock("database clock", asked, row.integer(1)?);
    }
    Ok(())
}

fn check_rows(counts: &Counts, findings: &mut Findings) {
    match (&counts.active_relay, &counts.relay_trouble) {
        (Some(relay), None) => findings.ok("relay", format!("{relay} is active")),
        (Some(relay), Some(why)) => findings.problem(
            "relay",
            format!("{relay} is stuck, {why}"),
            "remove that cause, and it goes on by itself",
        ),
        (None, _) => findings.problem(
            "relay",
            "none is active",
            "start `outbox-relay run`; if one runs, see its /readyz",
        ),
    }
    let backlog = format!(
        "{}, the oldest {} old",
        counted(counts.backlog(), "row"),
        span(counts.backlog_age)
    );
    if counts.backlog_age > OLD_BACKLOG {
        findings.problem(
            "backlog",
            backlog,
            "surehop outbox status, then outbox list --state STATE",
        );
    } else if counts.retrying > 0 {
        let found = format!("{backlog}; failed and to be tried again: {}", counts.retrying);
        findings.add(Level::Warning, "backlog", found, "surehop outbox list --state retrying");
    } else if counts.ready > 0 && counts.backlog_age > SLOW_BACKLOG {
        let fix = "if that does not fall, see the relay's log";
        findings.add(Level::Warning, "backlog", backlog, fix);
    } else {
        findings.ok("backlog", backlog);
    }
    match counts.parked {
        0 => findings.ok("parked rows", "none"),
        parked => {
            let found = format!("{parked} parked; {} held behind their keys", counts.held);
            findings.problem(
                "parked rows",
                found,
                "surehop outbox list, then outbox retry or outbox discard",
            );
        }
    }
}
