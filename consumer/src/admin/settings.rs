//! Finds out how a queue was declared. The broker logs each guess that is wrong, so the likely settings
//! are tried first.

use std::sync::{MutexGuard, PoisonError};

use surehop_core::{Queue, QueueSettings};

use super::{AdminError, QueueAdmin};

/// A delivery limit that no number of looks will reach.
const HARMLESS_LIMIT: i64 = 1_000_000;

/// The queue whose settings were last found in full.
#[derive(Debug, Clone)]
pub(super) struct LastSettings {
    queue: String,
    settings: QueueSettings,
}

pub(super) fn may_auto_delete(settings: &QueueSettings) -> bool {
    settings.kind() != Some("quorum") && (settings.auto_delete || !settings.complete)
}

/// What may happen to a message that is given back, on a broker that counts that as a delivery.
/// `None` if it is safe.
pub(super) fn risk_of_looking(
    settings: &QueueSettings,
    policy_limit: Option<i64>,
) -> Option<String> {
    let fate = if settings.dead_letter_route().is_some() { "dead-letters" } else { "drops" };
    let own = settings.delivery_limit();
    // The lower of the two limits applies.
    let by_policy = policy_limit.filter(|limit| own.is_none_or(|own| *limit < own));
    match (settings.kind(), by_policy.or(own)) {
        (_, Some(HARMLESS_LIMIT..)) if settings.is_single_active() => {
            Some("its consumers may dead-letter a message that comes back too often".into())
        }
        (Some("classic"), _) | (_, Some(HARMLESS_LIMIT..)) => None,
        (_, Some(limit)) => {
            let who = if by_policy.is_some() { "by a policy, the queue" } else { "the queue" };
            Some(format!("{who} {fate} a message that comes back more than {limit} times"))
        }
        _ if !settings.complete => {
            Some("its delivery limit, which could drop a message, cannot be read".into())
        }
        _ => Some(format!("RabbitMQ 4 {fate} a message that comes back more than 20 times")),
    }
}

impl LastSettings {
    /// The settings that `other` would have if it was declared alike: a dead-letter routing key such
    /// as `QUEUE.dlq` becomes `OTHER.dlq`.
    fn renamed(self, other: &str) -> QueueSettings {
        const KEY: &str = "x-dead-letter-routing-key";
        let Self { queue, mut settings } = self;
        if let Some(suffix) = settings.arguments.text(KEY).and_then(|key| key.strip_prefix(&queue))
        {
            settings.arguments.insert(KEY, format!("{other}{suffix}"));
        }
        settings
    }
}

impl QueueAdmin {
    /// How a queue was declared. Unless that was as usual, the broker logs a refused declaration
    /// for each setting.
    pub async fn settings(&self, queue: &str) -> Result<QueueSettings, AdminError> {
        self.existing(queue).await?;
        let declarer = self.broker.declarer();
        let mut found = None;
        for guess in self.guesses(queue) {
            if declarer.objection(queue, &guess).await.map_err(AdminError::topology)?.is_none() {
                found = Some(guess);
                break;
            }
        }
        let settings = match found {
            Some(guess) => guess,
            None => declarer.learn_settings(queue).await.map_err(AdminError::topology)?,
        };
        *self.last_settings() = settings
            .complete
            .then(|| LastSettings { queue: queue.to_owned(), settings: settings.clone() });
        Ok(settings)
    }

    /// The likely settings, with the most likely first.
    fn guesses(&self, queue: &str) -> Vec<QueueSettings> {
        let usual = QueueSettings::with_arguments(Queue::new(queue).all_arguments());
        let last = self.last_settings().clone();
        match last.map(|last| last.renamed(queue)) {
            Some(like_last) if like_last != usual => vec![like_last, usual],
            _ => vec![usual],
        }
    }

    fn last_settings(&self) -> MutexGuard<'_, Option<LastSettings>> {
        self.last_settings.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
