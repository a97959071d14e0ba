use anyhow::{Context, bail, ensure};
use clap::{ArgGroup, Args, Subcommand, ValueEnum};
use serde_json::json;
use surehop::internal::{
    Detail, Groups, MOST_ROWS, RowAction, RowProgress, RowSearch, address, counted, relative, span,
};
use surehop_consumer::Rate;
use surehop_consumer::internal::Needle;
use surehop_core::internal::reason_group;
use surehop_outbox_relay::{OutboxAdmin, OutboxRow, RowFilter, RowState};

use crate::interrupt::Interruptible;
use crate::parsers::{not_blank, parse_limit};
use crate::servers::Servers;
use crate::terminal::{Terminal, detail_text, excerpt, groups_table, progress_bar, table};

/// See what waits in the outbox table, and retry, discard or cancel rows
#[derive(Subcommand)]
#[command(after_help = "Examples:
  surehop outbox status
  surehop outbox list --state parked
  surehop outbox retry --reason unroutable")]
pub enum Outbox {
    /// Count the rows in each state, and name the active relay
    #[command(after_help = "Example:\n  surehop outbox status --json")]
    Status,
    /// List the rows in one state, and group those that failed by reason
    #[command(after_help = "Example:\n  surehop outbox list --state scheduled --timer-key order-7")]
    List {
        #[arg(long, default_value = "parked", ignore_case = true)]
        state: State,
        /// List no more than N
        #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u32).range(..=100_000))]
        count: u32,
        #[command(flatten)]
        filter: Filter,
    },
    /// Show one row with its reason, headers and body
    #[command(after_help = "Example:\n  surehop outbox show 4711")]
    Show {
        /// The row's number, from `outbox list`
        #[arg(allow_negative_numbers = true)]
        row: i64,
    },
    /// Give parked rows a fresh set of attempts
    #[command(after_help = "Example:\n  surehop outbox retry --reason 'exchange not found'")]
    Retry(Rows),
    /// Delete parked rows for good, which releases their keys
    #[command(after_help = "Example:\n  surehop outbox discard 4711 4712")]
    Discard(Rows),
    /// Delete timers that have not fired
    #[command(after_help = "Example:\n  surehop outbox cancel --timer-key order-7")]
    Cancel(Rows),
}

#[derive(Clone, Copy, ValueEnum)]
pub enum State {
    Ready,
    Scheduled,
    Retrying,
    Deferred,
    Held,
    Parked,
}

#[derive(Args)]
pub struct Filter {
    /// With this message id
    #[arg(long, value_parser = not_blank)]
    id: Option<String>,
    /// With this timer key
    #[arg(long, value_name = "KEY", value_parser = not_blank)]
    timer_key: Option<String>,
    /// With this in their reason, in any letter case, or with this group
    #[arg(long, value_name = "TEXT", value_parser = not_blank)]
    reason: Option<String>,
    /// With this in their body, in any letter case, after unpacking and decoding
    #[arg(long, value_name = "TEXT", value_parser = not_blank, allow_hyphen_values = true)]
    contains: Option<String>,
}

#[derive(Args)]
#[command(group = ArgGroup::new("which").args(["rows", "all", "id", "timer_key", "reason", "contains"]).required(true).multiple(true))]
pub struct Rows {
    /// Rows by number, from `outbox list`
    #[arg(value_name = "ROW", conflicts_with_all = ["all", "id", "timer_key", "reason", "contains"])]
    #[arg(allow_negative_numbers = true)]
    rows: Vec<i64>,
    /// Every row that it can work on
    #[arg(long)]
    all: bool,
    /// Say what would be done
    #[arg(long)]
    dry_run: bool,
    /// No more than N in any span of D, such as 100/1s
    #[arg(long, value_name = "N/D", value_parser = parse_limit)]
    limit: Option<Rate>,
    #[command(flatten)]
    filter: Filter,
}

impl Filter {
    fn build(&self) -> RowSearch {
        let mut filter = RowFilter::default();
        filter.message_id = self.id.clone();
        filter.timer_key = self.timer_key.clone();
        filter.reason = self.reason.clone();
        RowSearch {
            filter,
            contains: self.contains.as_deref().map(Needle::new),
            ..RowSearch::default()
        }
    }

    /// Such as ` that match --reason "late"`, or nothing.
    fn in_words(&self) -> String {
        let flags = [
            ("id", &self.id),
            ("timer-key", &self.timer_key),
            ("reason", &self.reason),
            ("contains", &self.contains),
        ];
        let flags = String::from_iter(
            flags.iter().filter_map(|(flag, text)| Some(format!(" --{flag} {:?}", text.as_ref()?))),
        );
        if flags.is_empty() { flags } else { format!(" that match{flags}") }
    }
}

impl Outbox {
    pub async fn run(self, servers: &Servers, terminal: &Terminal) -> anyhow::Result<()> {
        let (database, table) = servers.needed_outbox()?;
        surehop_migrations::check_schema(&database, &table).await?;
        let admin = &OutboxAdmin::new(database, table);
        match self {
            Self::Status => status(admin, terminal).await,
            Self::List { state, count, filter } => {
                list(admin, state, count, &filter.build(), terminal).await
            }
            Self::Show { row } => show(admin, row, terminal).await,
            Self::Retry(rows) => rows.change(admin, RowAction::Retry, terminal).await,
            Self::Discard(rows) => rows.change(admin, RowAction::Discard, terminal).await,
            Self::Cancel(rows) => rows.change(admin, RowAction::Cancel, terminal).await,
        }
    }
}

async fn show(admin: &OutboxAdmin, id: i64, terminal: &Terminal) -> anyhow::Result<()> {
    let found = admin.show(id, u32::MAX).await?;
    let (row, content) =
        found.with_context(|| format!("there is no row {id}; it was sent or deleted"))?;
    let mut value = json!(row);
    value["content_type"] = json!(content.content_type);
    value["headers"] = json!(content.headers);
    value["properties"] = json!(content.properties);
    value["body_bytes"] = json!(content.body_bytes);
    value["body_start"] = json!(String::from_utf8_lossy(
        &content.body[..content.body.len().min(terminal.body_bytes())]
    ));
    terminal.report(value, || detail_text(&Detail::of_row(&row, &content, terminal.body_bytes())))
}

async fn status(admin: &OutboxAdmin, terminal: &Terminal) -> anyhow::Result<()> {
    let counts = admin.counts().await?;
    let mut value = json!(counts);
    value["backlog"] = json!(counts.backlog());
    terminal.report(value, || {
        let rows = [
            ("ready", counts.ready, "the relay"),
            ("retrying", counts.retrying, "their next attempt"),
            ("deferred", counts.deferred, "a full queue or a rate limit"),
            ("held", counts.held, "an earlier row of their key"),
            ("scheduled", counts.scheduled, "their time"),
            ("parked", counts.parked, "you"),
        ];
        let rows =
            rows.map(|(state, count, waits)| [state.into(), count.to_string(), waits.into()]);
        format!(
            "{}backlog: {}, the oldest {} old\nactive relay: {}",
            table(["STATE", "ROWS", "WAITING FOR"], rows),
            counted(counts.backlog(), "row"),
            span(counts.backlog_age),
            counts.active_relay.as_deref().unwrap_or("none")
        )
    })
}

async fn list(
    admin: &OutboxAdmin,
    state: State,
    count: u32,
    search: &RowSearch,
    terminal: &Terminal,
) -> anyhow::Result<()> {
    let state = match state {
        State::Ready => RowState::Ready,
        State::Scheduled => RowState::Scheduled,
        State::Retrying => RowState::Retrying,
        State::Deferred => RowState::Deferred,
        State::Held => RowState::Held,
        State::Parked => RowState::Parked,
    };
    let has_reasons = matches!(state, RowState::Parked | RowState::Retrying);
    let mut groups = Groups::default();
    let mut rows = Vec::new();
    let mut more = false;
    let each = |row: OutboxRow| {
        if has_reasons {
            groups.add(reason_group(&row.reason), Some(row.created_at));
        }
        if rows.len() < count as usize {
            rows.push(row);
        } else {
            more = true;
        }
        // The groups count every row, so their scan goes on past the listed ones.
        has_reasons || !more
    };
    search.scan_as_counted(admin, state, each).await?;
    let value =
        json!({"state": state, "groups": groups.largest_first(), "rows": rows, "more": more});
    terminal.report(value, || {
        let hint = if more {
            "; --count N lists more"
        } else if rows.is_empty() {
            "; `surehop outbox status` counts each state, and --state lists another"
        } else {
            ""
        };
        let listed = rows_in(state, rows.len() as u64);
        format!("{}{}{listed} listed{hint}", groups_table(&groups), rows_table(state, &rows))
    })
}

fn rows_table(state: RowState, rows: &[OutboxRow]) -> String {
    let are_timers = state == RowState::Scheduled;
    let cells = rows.iter().map(|row| {
        let key = if are_timers { &row.timer_key } else { &row.ordering_key };
        let when = match state {
            RowState::Parked => row.created_at,
            _ => row.due_at.unwrap_or(row.created_at),
        };
        [
            row.id.to_string(),
            row.message_id.clone(),
            relative(Some(when)),
            address(&row.exchange, &row.routing_key),
            key.clone().unwrap_or_default(),
            row.waits_for
                .map_or_else(|| excerpt(&row.reason), |first| format!("it waits for row {first}")),
        ]
    });
    let key = if are_timers { "TIMER KEY" } else { "ORDERING KEY" };
    table(["ROW", "MESSAGE ID", "WHEN", "TO", key, "REASON"], cells)
}

fn rows_in(state: RowState, count: u64) -> String {
    counted(count, &format!("{state} row"))
}

impl Rows {
    async fn change(
        self,
        admin: &OutboxAdmin,
        action: RowAction,
        terminal: &Terminal,
    ) -> anyhow::Result<()> {
        let state = action.state();
        let done = match action {
            RowAction::Retry => "retried",
            RowAction::Discard => "discarded",
            RowAction::Cancel => "cancelled",
        };
        let mut ids = self.rows;
        if ids.is_empty() {
            ids = action.find(admin, &self.filter.build()).await?;
        } else {
            ids.sort_unstable();
            ids.dedup();
            ensure_all_in_state(admin, &ids, state).await?;
        }
        let count = ids.len() as u64;
        let rows = rows_in(state, count);
        if self.dry_run {
            return terminal.report(json!({"dry_run": true, "matched": count}), || {
                format!("would have {done} {rows}")
            });
        }
        ensure!(count > 0 || self.all, "no {state} row matches");
        if action != RowAction::Retry && count > 0 {
            terminal.agree(&format!("this deletes {rows}{} for good", self.filter.in_words()))?;
        }
        let bar = progress_bar(Some(count));
        let (_interruptible, report) = (Interruptible::begin(), move |progress: RowProgress| {
            bar.set_position(progress.tried);
            !Interruptible::was_interrupted()
        });
        let RowProgress { tried, changed, .. } =
            action.apply(admin, &ids, self.limit, report).await?;
        let reported = terminal.report(json!({"matched": count, "done": changed}), || {
            format!("{done} {changed} of {rows}")
        });
        ensure!(tried == count, "it was stopped; the rest stay as they are");
        if changed < count {
            bail!(
                "left {}: no longer {state}, or with a deliver_at that cannot be read",
                counted(count - changed, "row")
            );
        }
        ensure!(ids.len() < MOST_ROWS, "that is the most for one run; run it again for the rest");
        reported
    }
}

async fn ensure_all_in_state(
    admin: &OutboxAdmin,
    ids: &[i64],
    state: RowState,
) -> anyhow::Result<()> {
    for &id in ids {
        let Some((row, _)) = admin.show(id, 0).await? else {
            bail!("there is no row {id}; nothing was changed");
        };
        ensure!(row.state == state, "row {id} is {}, not {state}; nothing was changed", row.state);
    }
    Ok(())
}
