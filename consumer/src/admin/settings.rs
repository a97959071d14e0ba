//! AMQP cannot ask how a queue was declared. But a declaration that differs is refused with the
//! first setting that does and its value, so a few declarations learn them all.

use lapin::options::QueueDeclareOptions;
use surehop_core::internal::{broker_refusal, wire};
use surehop_core::{HeaderValue, Headers};

use super::{AdminError, QueueAdmin};

const MOST_SETTINGS: usize = 24;
/// No one looks this often.
const HARMLESS_LIMIT: i64 = 1_000_000;

/// How a queue was declared. Policies do not show in it.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct QueueSettings {
    /// Its `x-` arguments.
    pub arguments: Headers,
    /// Whether it is deleted when its last consumer leaves.
    pub auto_delete: bool,
    /// False if the login may not configure the queue, or the broker cut its answer short.
    pub complete: bool,
}

impl QueueSettings {
    /// `classic`, `quorum` or `stream`, if that is known.
    pub fn kind(&self) -> Option<&str> {
        self.arguments.text("x-queue-type").or(self.complete.then_some("classic"))
    }

    /// The exchange that takes the broker's dead letters, and their routing key if it is fixed.
    pub fn dead_letter_route(&self) -> Option<(&str, Option<&str>)> {
        let key = self.arguments.text("x-dead-letter-routing-key");
        self.arguments.text("x-dead-letter-exchange").map(|exchange| (exchange, key))
    }

    /// What may happen to a message that is taken and given back, if anything can.
    #[doc(hidden)]
    pub fn risk_of_looking(&self) -> Option<String> {
        let fate = if self.dead_letter_route().is_some() { "dead-letters" } else { "drops" };
        match (self.kind(), self.arguments.integer("x-delivery-limit")) {
            (Some("classic"), _) | (_, Some(HARMLESS_LIMIT..)) => None,
            (_, Some(limit)) => {
                Some(format!("the queue {fate} a message that comes back more than {limit} times"))
            }
            _ if !self.complete => {
                Some("its delivery limit, which could drop a message, cannot be read".into())
            }
            _ => Some(format!("RabbitMQ 4 {fate} a message that comes back more than 20 times")),
        }
    }
}

impl QueueAdmin {
    /// How a queue was declared. The broker logs a refused declaration for each setting.
    pub async fn settings(&self, queue: &str) -> Result<QueueSettings, AdminError> {
        self.existing(queue).await?;
        let mut known = QueueSettings::default();
        for _ in 0..MOST_SETTINGS {
            let options = QueueDeclareOptions {
                durable: true,
                auto_delete: known.auto_delete,
                ..Default::default()
            };
            let channel = self.channel().await?;
            let declare =
                channel.queue_declare(wire::short(queue), options, wire::table(&known.arguments));
            let Err(error) = self.call(declare).await? else {
                known.complete = true;
                break;
            };
            let Some((_, refusal)) = broker_refusal(&error) else {
                return Err(AdminError::amqp(error));
            };
            match difference(refusal) {
                // Only classic queues can be other than durable, and RabbitMQ 4.3 would close the
                // connection over declaring one.
                Some(("durable", _)) => {
                    known.arguments.insert("x-queue-type", "classic");
                    break;
                }
                Some(("auto_delete", _)) => known.auto_delete = true,
                Some((name, value)) => known.arguments.insert(name, value),
                None => break,
            }
        }
        Ok(known)
    }
}

/// Reads `inequivalent arg 'NAME' for … but current is [the value ]'VALUE'[ of type 'TYPE']`.
fn difference(refusal: &str) -> Option<(&str, HeaderValue)> {
    let (name, rest) = refusal.split_once("inequivalent arg '")?.1.split_once('\'')?;
    let current = rest.rsplit_once(" but current is ")?.1;
    let current =
        current.trim_start_matches("the value ").strip_prefix('\'')?.strip_suffix('\'')?;
    let (text, kind) = current.rsplit_once("' of type '").unwrap_or((current, "longstr"));
    Some(match kind {
        "longstr" => (name, text.into()),
        "bool" => (name, (text == "true").into()),
        _ => (name, text.parse::<i64>().ok()?.into()),
    })
}
