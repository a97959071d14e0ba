//! Showing a queue's first messages, and giving them back.

use anyhow::ensure;
use serde_json::{Value, json};
use surehop::internal::{Detail, Groups, address, relative};
use surehop_consumer::{Queued, Tally};

use crate::passes::Selection;
use crate::terminal::{detail_text, excerpt, groups_table, table};

const FIRST: u32 = 1000;
const LISTED_FOR_PEOPLE: u32 = 20;
const MOST_LISTED: u32 = 10_000;
const MOST_SHOWN: u32 = 100;

/// What a list says of each message.
#[derive(Clone, Copy, PartialEq)]
pub enum About {
    Reasons,
    Bodies,
}

impl Selection<'_> {
    pub async fn list(&self, about: About) -> anyhow::Result<()> {
        let listed = if self.terminal.json { FIRST } else { LISTED_FOR_PEOPLE };
        let listed = self.pick.count.unwrap_or(listed).min(MOST_LISTED) as usize;
        let (mut groups, mut values, mut rows) = (Groups::default(), Vec::new(), Vec::new());
        let tally = self
            .look(u32::MAX, |queued| {
                groups.add(queued.group(), queued.since());
                if rows.len() < listed {
                    let message = queued.message();
                    let id = if message.id.is_empty() {
                        queued.fingerprint()
                    } else {
                        message.id.clone()
                    };
                    let last = if about == About::Reasons {
                        excerpt(queued.reason())
                    } else {
                        body_excerpt(&queued)
                    };
                    rows.push([
                        id,
                        relative(queued.since()),
                        address(&message.exchange, &message.routing_key),
                        last,
                    ]);
                    values.push(summary(&queued));
                }
            })
            .await?;
        let mut value = self.heading(&tally, values);
        value["groups"] = json!(groups.largest_first());
        self.terminal.report(value, || {
            let (groups, last) = if about == About::Reasons {
                (groups_table(&groups), "REASON")
            } else {
                (String::new(), "BODY")
            };
            let listed = rows.len();
            let messages = table(["ID", "WHEN", "PUBLISHED TO", last], rows);
            format!(
                "{groups}{messages}{}; {} match, {listed} listed",
                self.looked_at(&tally),
                tally.done
            )
        })
    }

    pub async fn show(&self) -> anyhow::Result<()> {
        let (mut values, mut texts) = (Vec::new(), Vec::new());
        let tally = self
            .look(self.pick.count.unwrap_or(1).min(MOST_SHOWN), |queued| {
                if self.terminal.json {
                    let mut value = summary(&queued);
                    value["deaths"] = json!(queued.deaths());
                    value["message"] = queued
                        .to_json()
                        .ok()
                        .and_then(|line| line.parse().ok())
                        .unwrap_or_default();
                    values.push(value);
                } else {
                    texts.push(detail_text(&Detail::of_message(&queued)));
                }
            })
            .await?;
        let further = if tally.seen < tally.depth { "; --first N looks further" } else { "" };
        ensure!(tally.done > 0, "no message matches: {}{further}", self.looked_at(&tally));
        self.terminal.report(self.heading(&tally, values), || {
            format!("{}\n{}", texts.join("\n"), self.looked_at(&tally))
        })
    }

    async fn look(&self, most: u32, mut each: impl FnMut(Queued) + Send) -> anyhow::Result<Tally> {
        let (first, limit) =
            (self.pick.first.unwrap_or(FIRST), self.pick.count.unwrap_or(most).min(most));
        let mut each = |queued| {
            each(queued);
            Ok(())
        };
        self.run(async |pass| pass.first(first).count(limit).look(&mut each).await).await
    }

    fn heading(&self, tally: &Tally, messages: Vec<Value>) -> Value {
        json!({"queue": self.queue, "depth": tally.depth, "seen": tally.seen, "matched": tally.done, "messages": messages})
    }

    fn looked_at(&self, tally: &Tally) -> String {
        format!("looked at {} of {} in {}", tally.seen, tally.depth, self.queue)
    }
}

fn body_excerpt(queued: &Queued) -> String {
    let body = &queued.message().body;
    excerpt(&String::from_utf8_lossy(&body[..body.len().min(1024)]))
}

fn summary(queued: &Queued) -> Value {
    let (message, letter) = (queued.message(), queued.dead_letter());
    json!({
        "id": message.id,
        "fingerprint": queued.fingerprint(),
        "exchange": message.exchange,
        "routing_key": message.routing_key,
        "since": queued.since(),
        "body_bytes": message.body.len(),
        "body_start": body_excerpt(queued),
        "dead_letter": letter,
    })
}
