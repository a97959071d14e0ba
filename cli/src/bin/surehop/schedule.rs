use std::time::Duration;

use anyhow::bail;
use chrono::{DateTime, SecondsFormat, Utc};
use clap::{ArgGroup, Args, Subcommand};
use surehop::Action;
use surehop::internal::{address, counted, last_run, next_run, timing};
use surehop_core::internal::parse_duration;
use surehop_outbox_relay::{
    CatchUp, Message, OutboxAdmin, Schedule, ScheduleChange, ScheduleStatus, Timing,
};

use crate::operator::Operator;
use crate::parsers::parse_header;
use crate::servers::Servers;
use crate::terminal::{Terminal, table};

/// Have the relay send a message again and again
#[derive(Subcommand)]
#[command(after_help = "Examples:
  surehop schedule set report --cron '30 2 * * *' --zone Europe/Berlin --exchange jobs --key report --body sales
  surehop schedule list")]
pub enum Schedules {
    /// Add a schedule, or change the one with this name
    #[command(
        after_help = "Example:\n  surehop schedule set sweep --every 5m --exchange '' --key sweeps --body {}"
    )]
    Set(Box<Set>),
    /// List schedules by name, with the last and the next run of each
    #[command(after_help = "Example:\n  surehop schedule list --json")]
    List {
        /// Begin at this name
        #[arg(long, value_name = "NAME", default_value = "", hide_default_value = true)]
        from: String,
        /// At most so many
        #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=100_000))]
        count: u32,
    },
    /// Send nothing until it is resumed
    #[command(after_help = "Example:\n  surehop schedule pause report")]
    Pause(Named),
    /// Go on from now, without what fell into the pause
    #[command(after_help = "Example:\n  surehop schedule resume report")]
    Resume(Named),
    /// Have the relay send one extra message now
    #[command(after_help = "Example:\n  surehop schedule run report")]
    Run(Named),
    /// Delete a schedule
    #[command(after_help = "Example:\n  surehop schedule remove report")]
    Remove(Named),
    /// Print when an expression fires, in UTC. It needs no server
    #[command(
        after_help = "Example:\n  surehop schedule next --cron '30 2 * * *' --zone Europe/Berlin --count 3"
    )]
    Next {
        #[command(flatten)]
        when: When,
        /// An RFC 3339 instant, such as 2030-01-31T12:00:00Z [default: now]
        #[arg(long, value_name = "INSTANT")]
        after: Option<DateTime<Utc>>,
        /// So many
        #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=100_000))]
        count: u32,
    },
}

#[derive(Args)]
pub struct Named {
    /// The schedule's name
    name: String,
}

#[derive(Args)]
#[command(group = ArgGroup::new("timing").required(true))]
pub struct When {
    /// Five fields, or six with the seconds first
    #[arg(long, value_name = "EXPR", group = "timing")]
    cron: Option<String>,
    /// The IANA time zone of --cron
    #[arg(long, value_name = "TZ", default_value = "UTC", conflicts_with = "every")]
    zone: String,
    /// A fixed interval, such as 90s or 6h
    #[arg(long, value_name = "D", value_parser = parse_duration, group = "timing")]
    every: Option<Duration>,
}

#[derive(Args)]
pub struct Set {
    /// The schedule's name
    name: String,
    #[command(flatten)]
    when: When,
    /// What to send of the runs that a downtime missed: skip, last, or the last N
    #[arg(long, value_name = "RULE", default_value = "last")]
    catch_up: CatchUp,
    /// The exchange; with '', the key is a queue's name
    #[arg(long, value_name = "E")]
    exchange: String,
    /// The routing key
    #[arg(long, value_name = "K", allow_hyphen_values = true)]
    key: String,
    /// The body
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    body: String,
    /// A text header; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_header)]
    header: Vec<(String, String)>,
    /// The key by which the relay and an ordered consumer keep order
    #[arg(long, value_name = "KEY")]
    ordering_key: Option<String>,
    /// The MIME type of the body
    #[arg(long, value_name = "TYPE")]
    content_type: Option<String>,
}

impl Schedules {
    pub async fn run(self, servers: &Servers, terminal: &Terminal) -> anyhow::Result<()> {
        let action = match self {
            Self::List { from, count } => {
                let (database, table) = servers.needed_outbox()?;
                let admin = OutboxAdmin::new(database, table);
                return list(&admin, &from, count as usize, terminal).await;
            }
            Self::Next { when, after, count } => {
                let timing = when.timing()?;
                let times = timing.times_after(after.unwrap_or_else(Utc::now)).take(count as usize);
                let lines: Vec<_> =
                    times.map(|at| at.to_rfc3339_opts(SecondsFormat::AutoSi, true)).collect();
                return terminal.report(&lines, || lines.join("\n"));
            }
            Self::Set(set) => Action::SetSchedule(set.schedule()?.into()),
            Self::Pause(named) => Action::ChangeSchedule(named.name, ScheduleChange::Pause),
            Self::Resume(named) => Action::ChangeSchedule(named.name, ScheduleChange::Resume),
            Self::Run(named) => Action::ChangeSchedule(named.name, ScheduleChange::RunNow),
            Self::Remove(named) => Action::ChangeSchedule(named.name, ScheduleChange::Remove),
        };
        Operator::new(servers.tables()?, terminal).run(action).await
    }
}

impl When {
    fn timing(&self) -> anyhow::Result<Timing> {
        Ok(match (&self.cron, self.every) {
            (Some(expression), _) => Timing::cron(expression, &self.zone)?,
            (None, Some(interval)) => Timing::every(interval)?,
            (None, None) => bail!("give --cron or --every"),
        })
    }
}

impl Set {
    fn schedule(self) -> anyhow::Result<Schedule> {
        let mut message = Message::bytes(self.body).to(self.exchange, self.key);
        message.headers = self.header.into_iter().collect();
        message.ordering_key = self.ordering_key;
        message.properties.content_type = self.content_type;
        Ok(Schedule::new(self.name, self.when.timing()?, message).catch_up(self.catch_up))
    }
}

async fn list(
    admin: &OutboxAdmin,
    from: &str,
    count: usize,
    terminal: &Terminal,
) -> anyhow::Result<()> {
    let mut schedules = admin.schedules(from, count + 1).await?;
    let more =
        schedules.get(count).map(|next| format!("; there are more, from {:?} on", next.name));
    schedules.truncate(count);
    let row = |schedule: &ScheduleStatus| {
        let to = address(&schedule.exchange, &schedule.routing_key);
        [schedule.name.clone(), timing(schedule), to, last_run(schedule), next_run(schedule)]
    };
    terminal.report(&schedules, || {
        let rows = table(["NAME", "WHEN", "TO", "LAST RUN", "NEXT RUN"], schedules.iter().map(row));
        rows + &counted(schedules.len() as u64, "schedule") + &more.unwrap_or_default()
    })
}
