//! Finds out how a queue was declared, which AMQP cannot ask.
//!
//! The broker refuses a declaration that differs from the queue, and names the first setting that
//! differs and its value. So a few declarations reveal all the settings. The broker logs each
//! refusal, so the likely settings are tried first.

use std::sync::{MutexGuard, PoisonError};

use surehop_core::internal::amqp::QueueDeclaration;
use surehop_core::{HeaderValue, Headers, Queue};

use super::{AdminError, QueueAdmin};

const MOST_SETTINGS: usize = 24;
/// A delivery limit that no number of looks will reach.
const HARMLESS_LIMIT: i64 = 1_000_000;

/// How a queue was declared. Policies do not show in it.
///
/// ```no_run
/// # use surehop_consumer::*;
/// # async fn run(admin: QueueAdmin) -> Result<(), AdminError> {
/// let settings = admin.settings("billing").await?;
/// if settings.complete && settings.dead_letter_route().is_none() {
///     println!("the broker drops what expires in billing");
/// }
/// # Ok(()) }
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

/// The queue whose settings were last found in full.
#[derive(Debug, Clone)]
pub(super) struct LastSettings {
    queue: String,
    settings: QueueSettings,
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

    #[doc(hidden)]
    pub fn may_be_single_active(&self) -> bool {
        !self.complete || self.arguments.get("x-single-active-consumer") == Some(&true.into())
    }

    pub(super) fn may_auto_delete(&self) -> bool {
        self.kind() != Some("quorum") && (self.auto_delete || !self.complete)
    }

    /// What may happen to a message that is given back, on a broker that counts that as a delivery.
    /// `None` if it is safe.
    pub(super) fn risk_of_looking(&self, policy_limit: Option<i64>) -> Option<String> {
        let fate = if self.dead_letter_route().is_some() { "dead-letters" } else { "drops" };
        let own = self.arguments.integer("x-delivery-limit");
        // The lower of the two limits applies.
        let by_policy = policy_limit.filter(|limit| own.is_none_or(|own| *limit < own));
        match (self.kind(), by_policy.or(own)) {
            (Some("classic"), _) | (_, Some(HARMLESS_LIMIT..)) => None,
            (_, Some(limit)) => {
                let who = if by_policy.is_some() { "by a policy, the queue" } else { "the queue" };
                Some(format!("{who} {fate} a message that comes back more than {limit} times"))
            }
            _ if !self.complete => {
                Some("its delivery limit, which could drop a message, cannot be read".into())
            }
            _ => Some(format!("RabbitMQ 4 {fate} a message that comes back more than 20 times")),
        }
    }

    /// The settings that the queue `to` would have if it was declared like `from`: a dead-letter
    /// routing key such as `from.dlq` becomes `to.dlq`.
    fn renamed(mut self, from: &str, to: &str) -> Self {
        const KEY: &str = "x-dead-letter-routing-key";
        if let Some(suffix) = self.arguments.text(KEY).and_then(|key| key.strip_prefix(from)) {
            self.arguments.insert(KEY, format!("{to}{suffix}"));
        }
        self
    }
}

impl QueueAdmin {
    /// How a queue was declared. Unless that was as usual, the broker logs a refused declaration
    /// for each setting.
    pub async fn settings(&self, queue: &str) -> Result<QueueSettings, AdminError> {
        self.existing(queue).await?;
        let mut found = None;
        for guess in self.guesses(queue) {
            if self.refusal(queue, &guess).await?.is_none() {
                found = Some(guess);
                break;
            }
        }
        let settings = match found {
            Some(guess) => guess,
            None => self.learn_settings(queue).await?,
        };
        *self.last_settings() = settings
            .complete
            .then(|| LastSettings { queue: queue.to_owned(), settings: settings.clone() });
        Ok(settings)
    }

    /// The likely settings, with the most likely first.
    fn guesses(&self, queue: &str) -> Vec<QueueSettings> {
        let usual = QueueSettings {
            arguments: Queue::new(queue).all_arguments(),
            auto_delete: false,
            complete: true,
        };
        let last = self.last_settings().clone();
        match last.map(|last| last.settings.renamed(&last.queue, queue)) {
            Some(like_last) if like_last != usual => vec![like_last, usual],
            _ => vec![usual],
        }
    }

    fn last_settings(&self) -> MutexGuard<'_, Option<LastSettings>> {
        self.last_settings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Declares the queue with these settings, and returns the broker's words if it refuses.
    async fn refusal(
        &self,
        queue: &str,
        settings: &QueueSettings,
    ) -> Result<Option<String>, AdminError> {
        let QueueSettings { ref arguments, auto_delete, .. } = *settings;
        let declaration =
            QueueDeclaration { name: queue, arguments, exclusive: false, auto_delete };
        match self.call(self.channel().await?.declare_queue(declaration)).await? {
            Ok(()) => Ok(None),
            Err(error) if error.is_refusal() => Ok(Some(error.text)),
            Err(error) => Err(AdminError::amqp(error)),
        }
    }

    async fn learn_settings(&self, queue: &str) -> Result<QueueSettings, AdminError> {
        let mut known = QueueSettings::default();
        for _ in 0..MOST_SETTINGS {
            let Some(refusal) = self.refusal(queue, &known).await? else {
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
