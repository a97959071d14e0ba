use std::time::Duration;

use chrono::SecondsFormat;
use clap::Args;
use surehop::internal::printable;
use surehop::{BlindSpot, Event, Story};
use surehop_core::internal::parse_duration;

use crate::parsers::not_blank;
use crate::servers::{Servers, Watched};
use crate::terminal::{Terminal, progress_bar};

/// Tell what happened to a message, from all that is configured. Exit 1 means that nothing was found.
#[derive(Args)]
#[command(after_help = "Examples:
  surehop find 0193e5a2-7c1e-7bbb-8ccc-5d2f1a9b3e44
  surehop find order-7 --queue billing --json")]
pub struct Find {
    /// A message id, an ordering key, a timer key or a correlation id
    #[arg(value_name = "ID", value_parser = not_blank, allow_negative_numbers = true)]
    name: String,
    /// The longest to look into dead-letter queues
    #[arg(long, value_name = "D", default_value = "5m", value_parser = parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    watched: Watched,
}

impl Find {
    pub async fn run(self, servers: &Servers, terminal: &Terminal) -> anyhow::Result<()> {
        let deployment = servers.deployment(&self.watched)?;
        let spinner = progress_bar(None);
        spinner.enable_steady_tick(Duration::from_millis(100));
        let story = deployment.find(&self.name, self.timeout).await;
        drop(spinner);
        terminal.report(&story, || describe(&story))?;
        anyhow::ensure!(!story.events.is_empty(), "nothing was found for {:?}", self.name);
        Ok(())
    }
}

fn describe(story: &Story) -> String {
    let event = |Event { at, kind, message_id, detail, .. }: &Event| {
        let at = at.map_or("—".into(), |at| at.to_rfc3339_opts(SecondsFormat::Millis, true));
        printable(&format!("{at:24}  {kind:13}  {message_id}  {detail}")) + "\n"
    };
    let blind_spot = |BlindSpot { what, why, fix, .. }: &BlindSpot| {
        format!("\n  {}\n    {}", printable(&format!("{what}: {why}")), printable(fix))
    };
    let events: String = story.events.iter().map(event).collect();
    let blind_spots: String = story.blind_spots.iter().map(blind_spot).collect();
    format!("{events}\nNot looked at:{blind_spots}")
}
