//! What a queue does with a message that it gives up on.

use surehop_core::{HeaderValue, Headers, Message};

use super::server::{Happening, Server};

#[derive(Clone, Copy)]
pub(super) enum Reason {
    Expired,
    OverLength,
    DeliveryLimit,
    Rejected,
}

impl Reason {
    fn name(self) -> &'static str {
        match self {
            Self::Expired => "expired",
            Self::OverLength => "maxlen",
            Self::DeliveryLimit => "delivery_limit",
            Self::Rejected => "rejected",
        }
    }
}

impl Server {
    pub(super) fn dead_letter(&mut self, queue: &str, mut message: Message, reason: Reason) {
        let settings = &self.queues[queue].settings;
        let Some(exchange) = settings.dead_letter_exchange.clone() else { return };
        record_death(&mut message, queue, reason, self.now.as_secs());
        message.properties.expiration = None;
        message.exchange = exchange;
        if let Some(key) = &settings.dead_letter_key {
            message.routing_key.clone_from(key);
        }
        self.pass_on(queue, message);
    }

    fn pass_on(&mut self, source: &str, message: Message) {
        let mut targets = self.route(&message);
        targets.retain(|target| !would_cycle(&message, target));
        let is_taken =
            !targets.is_empty() && !targets.iter().any(|name| self.queues[name].refuses(&message));
        match self.queues.get_mut(source) {
            Some(queue) if queue.settings.dead_letters_at_least_once && !is_taken => {
                queue.stranded.push(message);
                queue.retry_stranded_at.get_or_insert(self.now + self.switches.stranded_retry);
            }
            _ => {
                if is_taken {
                    (self.listener)(Happening::DeadLettered(&message, &targets));
                }
                targets.iter().for_each(|target| self.enqueue(target, message.clone()));
            }
        }
    }

    pub(super) fn retry_stranded(&mut self, name: &str) {
        let Some(queue) = self.queues.get_mut(name) else { return };
        if queue.retry_stranded_at.take_if(|at| *at <= self.now).is_some() {
            for message in std::mem::take(&mut queue.stranded) {
                self.pass_on(name, message);
            }
        }
    }
}

/// The entries of `x-death`, newest first.
fn deaths(message: &Message) -> impl Iterator<Item = &Headers> {
    let entries = match message.headers.get("x-death") {
        Some(HeaderValue::Array(entries)) => &entries[..],
        _ => &[],
    };
    entries.iter().filter_map(|entry| match entry {
        HeaderValue::Table(entry) => Some(entry),
        _ => None,
    })
}

/// Whether the message has left `queue` before, and no consumer has rejected it since.
fn would_cycle(message: &Message, queue: &str) -> bool {
    let by_the_broker = |death: &&Headers| death.text("reason") != Some(Reason::Rejected.name());
    deaths(message).take_while(by_the_broker).any(|death| death.text("queue") == Some(queue))
}

fn record_death(message: &mut Message, queue: &str, reason: Reason, time: u64) {
    let is_same = |death: &&Headers| {
        death.text("queue") == Some(queue) && death.text("reason") == Some(reason.name())
    };
    let mut newest = deaths(message).find(is_same).cloned().unwrap_or_else(|| {
        Headers::from_iter([
            ("queue", HeaderValue::from(queue)),
            ("reason", reason.name().into()),
            ("exchange", message.exchange.clone().into()),
            ("routing-keys", vec![HeaderValue::from(&message.routing_key)].into()),
            ("time", HeaderValue::Timestamp(time)),
        ])
    });
    newest.insert("count", newest.integer("count").unwrap_or(0).saturating_add(1));
    let others = deaths(message).filter(|death| !is_same(death)).cloned();
    let all: Vec<_> = std::iter::once(newest).chain(others).map(HeaderValue::Table).collect();
    message.headers.insert("x-death", all);
}
