//! The `x-delay` header. Only an exchange of the x-delay plugin reads it, so for any other the producer
//! takes it off and delays the message itself.

use std::collections::HashMap;
use std::time::Duration;

use surehop_core::internal::header;
use surehop_core::{Broker, InvalidMessage, Message};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

const TRUST_FOR: Duration = Duration::from_secs(30);
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(100);
const MAX_REMEMBERED: usize = 1000;
/// The plugin delivers at once whatever has a longer one.
const LONGEST_FOR_PLUGIN: Duration = Duration::from_millis(u32::MAX as u64);

/// Which exchanges are the plugin's.
#[derive(Debug, Default)]
pub(crate) struct PluginExchanges(Mutex<HashMap<String, (bool, Instant)>>);

/// What its header asks for. The plugin leaves a negative one on a message that it has delayed.
pub(crate) fn asked_delay(message: &Message) -> Result<Option<Duration>, InvalidMessage> {
    let Some(value) = message.headers.get(header::PLUGIN_DELAY) else { return Ok(None) };
    let millis = value.whole_number().ok_or_else(|| {
        InvalidMessage::new("x-delay header", "it must be a number of milliseconds, like 1800000")
    })?;
    Ok((millis > 0).then(|| Duration::from_millis(millis.unsigned_abs())))
}

impl PluginExchanges {
    /// Whether the exchange itself keeps a message for so long. It waits for the broker.
    pub async fn can_delay(&self, broker: &Broker, exchange: &str, delay: Duration) -> bool {
        if delay > LONGEST_FOR_PLUGIN {
            return false;
        }
        let mut known = self.0.lock().await;
        if let Some(&(answer, _)) = known.get(exchange).filter(|(_, at)| at.elapsed() < TRUST_FOR) {
            return answer;
        }
        let answer = loop {
            match broker.declarer().is_delay_exchange(exchange).await {
                Ok(answer) => break answer,
                Err(_) => sleep(ASK_AGAIN_AFTER).await,
            }
        };
        if known.len() >= MAX_REMEMBERED {
            known.clear();
        }
        known.insert(exchange.to_owned(), (answer, Instant::now()));
        answer
    }
}
