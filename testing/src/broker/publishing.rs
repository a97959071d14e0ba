//! From a publish to the queues.

use std::collections::BTreeSet;

use surehop_core::internal::amqp::{ErrorKind, Verdict};
use surehop_core::internal::header;
use surehop_core::{Message, Overflow};

use super::client::new_id;
use super::dead_letters::Reason;
use super::exchange::Target;
use super::refusal::{Refusal, Result};
use super::server::{Happening, Server};

const MAX_MESSAGE_SIZE: usize = 16 << 20;
const LOGIN: &str = "guest";

impl Server {
    pub(super) fn publish(&mut self, message: Message) -> Result<Verdict> {
        check(&message)?;
        if !message.exchange.is_empty() {
            self.exchange(&message.exchange)?;
        }
        let (mandatory, mut message) = (message.mandatory, as_on_the_wire(message));
        let queues = self.route(&message);
        let is_refused = |name: &String| self.queues[name].refuses(&message);
        let verdict = if queues.is_empty() {
            Verdict::Returned
        } else if self.switches.nacks || queues.iter().any(is_refused) {
            Verdict::Nacked
        } else {
            Verdict::Confirmed
        };
        (self.listener)(Happening::Published(&message, verdict, &queues));
        if message.is_keyed() {
            // As surehop's client for RabbitMQ does.
            message.headers.insert(header::PUBLISH_NUMBER, new_id().cast_signed());
        }
        if !self.switches.nacks {
            queues.iter().for_each(|queue| self.enqueue(queue, message.clone()));
        }
        Ok(if verdict == Verdict::Returned && !mandatory { Verdict::Confirmed } else { verdict })
    }

    /// The queues that a message reaches, each once.
    pub(super) fn route(&self, message: &Message) -> BTreeSet<String> {
        let mut next = vec![match &*message.exchange {
            "" => Target::Queue(message.routing_key.clone()),
            exchange => Target::Exchange(exchange.to_owned()),
        }];
        let (mut passed, mut queues) = (BTreeSet::new(), BTreeSet::new());
        while let Some(target) = next.pop() {
            match target {
                Target::Queue(name) => {
                    if self.queues.contains_key(&name) {
                        queues.insert(name);
                    }
                }
                Target::Exchange(name) => {
                    // Bindings between exchanges may form a circle.
                    if let Some(exchange) = self.exchanges.get(&name)
                        && passed.insert(name)
                    {
                        next.extend(exchange.targets(message));
                    }
                }
            }
        }
        queues
    }

    pub(super) fn enqueue(&mut self, name: &str, message: Message) {
        let Some(queue) = self.queues.get_mut(name) else { return };
        if queue.refuses(&message) {
            if queue.settings.overflow == Overflow::RejectPublishDlx {
                self.dead_letter(name, message, Reason::OverLength);
            }
            return;
        }
        queue.push(message, self.now, self.switches.longest_ttl);
        self.gather(name);
        self.serve(name);
        while let Some(queue) = self.queues.get_mut(name)
            && queue.settings.overflow == Overflow::DropHead
            && queue.overflows(0, 0)
            && let Some(oldest) = queue.pop()
        {
            self.dead_letter(name, oldest.message, Reason::OverLength);
        }
    }
}

fn check(message: &Message) -> Result<()> {
    if message.body.len() > MAX_MESSAGE_SIZE {
        let text = format!("PRECONDITION_FAILED - message size is over {MAX_MESSAGE_SIZE}");
        return Err(Refusal::AsRabbit(ErrorKind::MessageTooLarge, text));
    }
    if message.properties.user_id.as_ref().is_some_and(|user| user != LOGIN) {
        return Err(Refusal::other(format!("PRECONDITION_FAILED - user_id is not '{LOGIN}'")));
    }
    match ["CC", "BCC"].into_iter().find(|name| message.headers.get(name).is_some()) {
        Some(name) => Err(Refusal::NotModelled(format!("routing by the header {name}"))),
        None => Ok(()),
    }
}

/// AMQP has no place for surehop's own fields.
fn as_on_the_wire(mut message: Message) -> Message {
    if let Some(key) = message.ordering_key.take() {
        message.headers.insert(header::ORDERING_KEY, key);
    }
    message.mandatory = true;
    message.due = None;
    message.timer_key = None;
    message
}
