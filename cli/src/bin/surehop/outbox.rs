use anyhow::{Context, ensure};
use clap::{ArgGroup, Args, Subcommand, ValueEnum};
use serde_json::json;
use surehop::internal::{Detail, Groups, address, counted, relative, row_state, span};
use surehop::{Action, Rate, RowChange, RowSearch, Rows};
use surehop_core::internal::reason_group;
use surehop_outbox_relay::{OutboxAdmin, OutboxRow, RowState};

use crate::operator::Operator;
use crate::parsers::{not_blank, parse_limit};
use crate::servers::Servers;
use crate::terminal::{Terminal, detail_text, excerpt, groups_table, table};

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
        /// Rows that are behind an earlier row of their key have the state `held`, or `behind`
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
    Retry(Change),
    /// Delete parked rows for good, which releases their keys
    #[command(after_help = "Example:\n  surehop outbox discard 4711 4712")]
    Discard(Change),
    /// Delete timers that have not fired
    #[command(after_help = "Example:\n  surehop outbox cancel --timer-key order-7")]
    Cancel(Change),
}

#[derive(Clone, Copy, ValueEnum)]
pub enum State {
    Ready,
    Scheduled,
    Retrying,
    Deferred,
    #[value(name = "held", alias = "behind")]
    Behind,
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
pub struct Change {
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
        let mut search = RowSearch::default();
        search.filter.message_id = self.id.clone();
        search.filter.timer_key = self.timer_key.clone();
        search.filter.reason = self.reason.clone();
        search.contains = self.contains.clone();
        search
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
            Self::Retry(flags) => flags.run(RowChange::Retry, servers, terminal).await,
            Self::Discard(flags) => flags.run(RowChange::Discard, servers, terminal).await,
            Self::Cancel(flags) => flags.run(RowChange::Cancel, servers, terminal).await,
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
    let body_start = &content.body[..content.body.len().min(terminal.body_bytes())];
    value["body_start"] = json!(String::from_utf8_lossy(body_start));
    terminal.report(value, || detail_text(&Detail::of_row(&row, &content, terminal.body_bytes())))
}

async fn status(admin: &OutboxAdmin, terminal: &Terminal) -> anyhow::Result<()> {
    let counts = admin.counts().await?;
    let mut value = json!(counts);
    value["backlog"] = json!(counts.backlog());
    // A login that may not read the log's table still gets the counts.
    let capture_stop = admin.why_log_stopped().await.unwrap_or_default();
    value["capture_stopped"] = json!(capture_stop);
    terminal.report(value, || {
        let rows = [
            ("ready", counts.ready, "the relay"),
            ("retrying", counts.retrying, "their next attempt"),
            ("deferred", counts.deferred, "a full queue or a rate limit"),
            ("behind", counts.held, "an earlier row of their key"),
            ("scheduled", counts.scheduled, "their time"),
            ("parked", counts.parked, "you"),
        ];
        let rows =
            rows.map(|(state, count, waits)| [state.into(), count.to_string(), waits.into()]);
        format!(
            "{}backlog: {}, the oldest {} old\nactive relay: {}{}{}",
            table(["STATE", "ROWS", "WAITING FOR"], rows),
            counted(counts.backlog(), "row"),
            span(counts.backlog_age),
            counts.active_relay.as_deref().unwrap_or("none"),
            counts
                .relay_trouble
                .as_ref()
                .map(|why| format!(", which is stuck, {why}"))
                .unwrap_or_default(),
            capture_stop
                .as_ref()
                .map(|why| format!("\ncapture has stopped: {why}"))
                .unwrap_or_default()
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
        State::Behind => RowState::Held,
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
    search.scan_as_counted(admin, state, || false, each).await?;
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
        let listed = counted(rows.len() as u64, &format!("{} row", row_state(state)));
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

impl Change {
    async fn run(
        self,
        change: RowChange,
        servers: &Servers,
        terminal: &Terminal,
    ) -> anyhow::Result<()> {
        let mut operator = Operator::new(servers.tables()?, terminal);
        operator.pace = self.limit;
        let rows = if self.rows.is_empty() {
            Rows::Matching(self.filter.build())
        } else {
            Rows::Numbered(self.rows)
        };
        let question = operator.ask(Action::Rows(rows, change)).await?;
        if self.dry_run {
            return operator.dry_run(&question);
        }
        if question.count() == 0 {
            ensure!(self.all, "no {} row matches", change.state());
            return operator.go_ahead(question).await;
        }
        operator.answer(question).await
    }
}
