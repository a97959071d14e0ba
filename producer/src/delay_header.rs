//! A message that the application itself addresses to an exchange of the x-delay plugin. The plugin
//! stores it and also returns it, so each resend would be one more copy. Any other exchange ignores
//! the header, and the sender is told so.

use std::collections::HashMap;
use std::time::Duration;

use surehop_core::internal::header;
use surehop_core::{Broker, HeaderValue, Message};
use tokio::sync::Mutex;
use tokio::time::Instant;
use tracing::warn;

const TRUST_FOR: Duration = Duration::from_secs(30);
const WARN_EVERY: Duration = Duration::from_secs(60);
const MAX_REMEMBERED: usize = 1000;

/// Which exchanges are the plugin's.
#[derive(Debug, Default)]
pub(crate) struct PluginExchanges {
    known: Mutex<HashMap<String, (Option<bool>, Instant)>>,
    warned_at: Mutex<Option<Instant>>,
}

/// Whether the plugin would store `message`. It routes any other at once.
pub(crate) fn asks_for_delay(message: &Message) -> bool {
    let millis = message.headers.get(header::PLUGIN_DELAY).and_then(HeaderValue::whole_number);
    millis.is_some_and(|millis| (1..=i64::from(u32::MAX)).contains(&millis))
}

impl PluginExchanges {
    /// `None` if the broker does not say.
    pub async fn contains(&self, broker: &Broker, exchange: &str) -> Option<bool> {
        if exchange.is_empty() {
            return Some(false);
        }
        let mut known = self.known.lock().await;
        if let Some(&(answer, _)) = known.get(exchange).filter(|(_, at)| at.elapsed() < TRUST_FOR) {
            return answer;
        }
        let answer = broker.declarer().is_delay_exchange(exchange).await.ok()?;
        if known.len() >= MAX_REMEMBERED {
            known.clear();
        }
        known.insert(exchange.to_owned(), (answer, Instant::now()));
        answer
    }

    pub async fn warn_of_ignored_delay(&self, exchange: &str) {
        let mut warned_at = self.warned_at.lock().await;
        if warned_at.is_none_or(|at| at.elapsed() > WARN_EVERY) {
            *warned_at = Some(Instant::now());
            warn!(
                exchange,
                "a message with an `x-delay` header was delivered at once, as only an exchange of \
                 the x-delay plugin reads that header; use `Message::delay`, `--delay`, or the \
                 outbox's `deliver_at` column"
            );
        }
    }
}
