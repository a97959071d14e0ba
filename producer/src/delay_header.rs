//! A message that the application itself addresses to an exchange of the x-delay plugin. The plugin
//! stores it and also returns it, so each resend would be one more copy.

use std::collections::HashMap;
use std::time::Duration;

use surehop_core::internal::header;
use surehop_core::{Broker, HeaderValue, Message};
use tokio::sync::Mutex;
use tokio::time::Instant;

const TRUST_FOR: Duration = Duration::from_secs(30);
const MAX_REMEMBERED: usize = 1000;

/// Which exchanges are the plugin's.
#[derive(Debug, Default)]
pub(crate) struct PluginExchanges(Mutex<HashMap<String, (bool, Instant)>>);

/// Whether the plugin would store `message`. It routes any other at once.
pub(crate) fn asks_for_delay(message: &Message) -> bool {
    let millis = message.headers.get(header::PLUGIN_DELAY).and_then(HeaderValue::whole_number);
    millis.is_some_and(|millis| (1..=i64::from(u32::MAX)).contains(&millis))
}

impl PluginExchanges {
    /// False too if the broker does not say.
    pub async fn contains(&self, broker: &Broker, exchange: &str) -> bool {
        let mut known = self.0.lock().await;
        if let Some(&(answer, _)) = known.get(exchange).filter(|(_, at)| at.elapsed() < TRUST_FOR) {
            return answer;
        }
        let Ok(answer) = broker.is_delay_exchange(exchange).await else { return false };
        if known.len() >= MAX_REMEMBERED {
            known.clear();
        }
        known.insert(exchange.to_owned(), (answer == Some(true), Instant::now()));
        answer == Some(true)
    }
}
