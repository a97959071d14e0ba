//! Finds out how a queue was declared, which AMQP cannot ask.
//!
//! The broker refuses a declaration that differs from the queue, and names the first setting that
//! differs and its value. So a few declarations reveal all the settings. The broker logs each refusal.

use super::declarer::Declarer;
use crate::amqp::QueueDeclaration;
use crate::{HeaderValue, Headers, TopologyError};

const MOST_SETTINGS: usize = 24;

/// How a queue was declared. Policies do not show in it.
///
/// ```no_run
/// # use surehop_core::QueueSettings;
/// # fn report(settings: QueueSettings) {
/// if settings.complete && settings.dead_letter_route().is_none() {
///     println!("the broker drops what expires in this queue");
/// }
/// # }
/// ```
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
}

#[doc(hidden)]
impl QueueSettings {
    pub fn with_arguments(arguments: Headers) -> Self {
        Self { arguments, auto_delete: false, complete: true }
    }

    pub fn is_single_active(&self) -> bool {
        self.arguments.get("x-single-active-consumer") == Some(&true.into())
    }

    pub fn may_be_single_active(&self) -> bool {
        !self.complete || self.is_single_active()
    }

    pub fn delivery_limit(&self) -> Option<i64> {
        self.arguments.integer("x-delivery-limit")
    }

    /// The length at which one more message deletes the oldest for good.
    pub fn dropping_length(&self) -> Option<i64> {
        self.arguments.integer("x-max-length").filter(|_| self.drops_when_full())
    }

    /// An argument by which the broker deletes what waits in the queue.
    pub fn dropping_argument(&self) -> Option<&'static str> {
        let by_age = self.complete && self.dead_letter_route().is_none();
        let arguments = [
            ("x-expires", true),
            ("x-message-ttl", by_age),
            ("x-max-length", self.drops_when_full()),
            ("x-max-length-bytes", self.drops_when_full()),
        ];
        let applies = |&(name, drops): &(_, bool)| drops && self.arguments.get(name).is_some();
        arguments.into_iter().find(applies).map(|(name, _)| name)
    }

    fn drops_when_full(&self) -> bool {
        let drops_head = self.arguments.text("x-overflow").is_none_or(|rule| rule == "drop-head");
        self.complete && drops_head && self.dead_letter_route().is_none()
    }
}

impl Declarer<'_> {
    /// The queue must exist, or this creates it.
    pub async fn learn_settings(self, queue: &str) -> Result<QueueSettings, TopologyError> {
        let mut known = QueueSettings::default();
        for _ in 0..MOST_SETTINGS {
            let Some(refusal) = self.objection(queue, &known).await? else {
                known.complete = true;
                break;
            };
            match difference(&refusal) {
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

    /// Declares the queue with these settings, and returns the broker's words if it refuses.
    pub async fn objection(
        self,
        queue: &str,
        settings: &QueueSettings,
    ) -> Result<Option<String>, TopologyError> {
        let QueueSettings { ref arguments, auto_delete, .. } = *settings;
        let declaration =
            QueueDeclaration { name: queue, arguments, exclusive: false, auto_delete };
        match self.declaring_channel().call(|on| on.declare_queue(declaration)).await? {
            Ok(()) => Ok(None),
            Err(error) if error.is_refusal() => Ok(Some(error.text)),
            Err(error) => Err(TopologyError::Unavailable(error.text)),
        }
    }
}

/// Reads `inequivalent arg 'NAME' for … but current is [the value ]'VALUE'[ of type 'TYPE']`.
fn difference(refusal: &str) -> Option<(&str, HeaderValue)> {
    let (_, rest) = refusal.split_once("inequivalent arg '")?;
    let (name, rest) = rest.split_once('\'')?;
    let (_, quoted) = rest.rsplit_once(" but current is ")?;
    let current = quoted.trim_start_matches("the value ").strip_prefix('\'')?.strip_suffix('\'')?;
    let (text, kind) = current.rsplit_once("' of type '").unwrap_or((current, "longstr"));
    Some(match kind {
        "longstr" => (name, text.into()),
        "bool" => (name, (text == "true").into()),
        _ => (name, text.parse::<i64>().ok()?.into()),
    })
}
