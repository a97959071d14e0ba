//! Showing a queue's first messages, and giving them back.

use anyhow::ensure;
use serde_json::{Value, json};
use surehop::Controls;
use surehop::internal::{Detail, Groups, address, relative, without_time};
use surehop_consumer::internal::Readable;
use surehop_consumer::{Queued, Tally};

use crate::selection::Selection;
use crate::terminal::{detail_text, excerpt, groups_table, table};

/// How far a look goes without `--first` or a filter.
const DEFAULT_FIRST: u32 = 1000;
const LISTED_FOR_PEOPLE: u32 = 20;
const MOST_LISTED: u32 = 10_000;
const MOST_SHOWN: u32 = 100;

#[derive(clap::Args)]
pub struct Paging {
    /// List from the match after the first N on
    #[arg(long, value_name = "N", default_value_t = 0)]
    skip: u32,
}

/// What a list says of each message.
#[derive(Clone, Copy)]
pub enum About {
    Reasons,
    Bodies,
}

impl Selection<'_> {
    pub async fn list(&self, about: About, Paging { skip }: &Paging) -> anyhow::Result<()> {
        let by_default = if self.terminal.json { DEFAULT_FIRST } else { LISTED_FOR_PEOPLE };
        let most_listed = self.pick.count.unwrap_or(by_default).min(MOST_LISTED) as usize;
        let mut groups = Groups::default();
        let mut summaries = Vec::new();
        let mut rows = Vec::new();
        let mut to_skip = *skip;
        let each = |queued: Queued| {
            groups.add(queued.group(), queued.since());
            if to_skip > 0 {
                to_skip -= 1;
            } else if rows.len() < most_listed {
                rows.push(table_row(&queued, about));
                summaries.push(summary(&queued));
            }
        };
        let most_matches = self.pick.count.map_or(u32::MAX, |count| count.saturating_add(*skip));
        let tally = self.look(most_matches, *skip, each).await?;
        let mut value = self.json_report(&tally, summaries);
        value["groups"] = json!(groups.largest_first());
        value["in_smaller_groups"] = json!(groups.in_smaller_groups());
        let next = skip.saturating_add(rows.len() as u32);
        let ended_early = tally.seen < tally.depth && self.pick.first.is_none();
        let more = if next < tally.done || ended_early {
            format!("; --skip {next} lists the next")
        } else {
            String::new()
        };
        self.terminal.report(value, || {
            let (groups, last_column) = match about {
                About::Reasons => (groups_table(&groups), "REASON"),
                About::Bodies => (String::new(), "BODY"),
            };
            let listed = rows.len();
            let messages = table(["ID", "WHEN", "PUBLISHED TO", last_column], rows);
            format!(
                "{groups}{messages}{}; {} match, {listed} listed{}{more}",
                self.looked_at(&tally),
                tally.done,
                without_time(tally.without_time)
            )
        })
    }

    pub async fn show(&self) -> anyhow::Result<()> {
        let mut values = Vec::new();
        let mut texts = Vec::new();
        let each = |queued: Queued| {
            if self.terminal.json {
                values.push(in_full(&queued));
            } else {
                texts.push(detail_text(&Detail::of_message(&queued, self.terminal.body_bytes())));
            }
        };
        let tally = self.look(self.pick.count.unwrap_or(1).min(MOST_SHOWN), 0, each).await?;
        let further = if tally.seen < tally.depth { "; --first N looks further" } else { "" };
        ensure!(
            tally.done > 0,
            "no message matches: {}{}{further}",
            self.looked_at(&tally),
            without_time(tally.without_time)
        );
        self.terminal.report(self.json_report(&tally, values), || {
            format!("{}\n{}", texts.join("\n"), self.looked_at(&tally))
        })
    }

    async fn look(
        &self,
        count: u32,
        skip: u32,
        mut each: impl FnMut(Queued) + Send,
    ) -> anyhow::Result<Tally> {
        self.pick.check(false)?;
        let first = match self.pick.first {
            Some(first) => first,
            None if self.is_a_search() => u32::MAX,
            None => DEFAULT_FIRST.saturating_add(skip),
        };
        let messages = self.messages().first(first).count(count);
        let mut each = |queued| {
            each(queued);
            Ok(())
        };
        let look = async |controls: &Controls| {
            let (pass, _turn) = messages.pass(&self.operator.deployment, controls).await?;
            Ok(pass.look(&mut each).await?)
        };
        self.operator.watch(look).await
    }

    fn json_report(&self, tally: &Tally, messages: Vec<Value>) -> Value {
        json!({
            "queue": self.queue,
            "depth": tally.depth,
            "seen": tally.seen,
            "matched": tally.done,
            "without_time": tally.without_time,
            "messages": messages,
        })
    }

    fn looked_at(&self, tally: &Tally) -> String {
        format!("looked at {} of {} in {}", tally.seen, tally.depth, self.queue)
    }
}

fn table_row(queued: &Queued, about: About) -> [String; 4] {
    let message = queued.message();
    let id = if message.id.is_empty() { queued.fingerprint() } else { message.id.clone() };
    let text = match about {
        About::Reasons => excerpt(queued.reason()),
        About::Bodies => body_excerpt(queued),
    };
    [id, relative(queued.since()), address(&message.exchange, &message.routing_key), text]
}

fn body_excerpt(queued: &Queued) -> String {
    let body = Readable::new(&queued.message().body, &queued.message().properties).bytes;
    excerpt(&String::from_utf8_lossy(&body[..body.len().min(1024)]))
}

fn summary(queued: &Queued) -> Value {
    let message = queued.message();
    json!({
        "id": message.id,
        "fingerprint": queued.fingerprint(),
        "exchange": message.exchange,
        "routing_key": message.routing_key,
        "since": queued.since(),
        "body_bytes": message.body.len(),
        "body_start": body_excerpt(queued),
        "dead_letter": queued.dead_letter(),
    })
}

fn in_full(queued: &Queued) -> Value {
    let exported: Option<Value> = queued.to_json().ok().and_then(|line| line.parse().ok());
    let mut value = summary(queued);
    value["deaths"] = json!(queued.deaths());
    value["message"] = exported.unwrap_or(Value::Null);
    value
}
