//! Finds out whether the broker has a memory or disk alarm.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use surehop_consumer::{Broker, Message, Producer, PublishError};

use crate::Deployment;

pub(crate) const ALARM: &str =
    "the broker has a memory or disk alarm, and takes no message from anyone";
pub(crate) const ALARM_FIX: &str =
    "free its disk or memory; `rabbitmq-diagnostics alarms` names the node";
/// The address of a reply that nobody waits for, so no queue gets the message.
const NOBODY: &str = "amq.rabbitmq.reply-to.surehop";
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Default)]
pub(crate) struct Alarms {
    /// Asking again would leave another error in the broker's log.
    may_not_publish: Arc<AtomicBool>,
}

impl Alarms {
    /// Over AMQP, the broker tells only those who publish.
    async fn blocks(&self, broker: &Broker) -> Option<bool> {
        let link = broker.links().publishing();
        if self.may_not_publish.load(Ordering::Relaxed) {
            return None;
        }
        if !link.is_blocked() {
            let producer = Producer::builder(broker).timeout(PATIENCE).build();
            let nothing = Message::bytes("").to_queue(NOBODY).mandatory(false);
            if let Err(PublishError::Forbidden { .. }) = producer.publish(nothing).await {
                self.may_not_publish.store(true, Ordering::Relaxed);
                return None;
            }
        }
        Some(link.is_blocked())
    }
}

impl Deployment {
    /// `None` if this login may not publish, and no management API answers.
    pub(crate) async fn has_alarm(&self) -> Option<bool> {
        if let Some(api) = self.api()
            && let Ok(has_alarm) = api.has_alarm().await
        {
            return Some(has_alarm);
        }
        self.alarms.blocks(self.broker.as_ref()?).await
    }
}
