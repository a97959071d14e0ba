use std::cmp::Reverse;
use std::time::Duration;

use surehop_core::Broker;
use surehop_core::internal::{Destination, Presence, is_pattern, stable_hash, topic_matches};
use surehop_producer::Limiter;
use tokio::time::{Instant, sleep};

use crate::RelayError;

/// An application that starts together with the relay declares its exchanges within this time.
const TIME_TO_APPEAR: Duration = Duration::from_secs(5);
const ASK_EVERY: Duration = Duration::from_millis(500);

/// A send rate for one destination. Rows over it wait, and hold back no other destination.
///
/// ```no_run
/// # use surehop_outbox_relay::{DestinationLimit, Limiter, Relay};
/// # fn run(relay: Relay) -> Result<Relay, Box<dyn std::error::Error>> {
/// let all_mail = DestinationLimit::exchange("mail", Limiter::window("100/1s".parse()?));
/// let offers = DestinationLimit::route("mail", "offer", Limiter::window("10/1s".parse()?));
/// Ok(relay.limit(all_mail).limit(offers))
/// # }
/// ```
#[derive(Debug, Clone)]
pub struct DestinationLimit {
    pub(crate) exchange: String,
    pub(crate) routing_key: Option<String>,
    pub(crate) limiter: Limiter,
}

impl DestinationLimit {
    /// Limits all rows for `exchange` together.
    pub fn exchange(exchange: impl Into<String>, limiter: Limiter) -> Self {
        Self { exchange: exchange.into(), routing_key: None, limiter }
    }

    /// Limits the rows with this exchange and routing key, which may be a topic pattern such as
    /// `marketing.*`. A row counts for one limit: a plain key wins over a pattern, one with more
    /// plain words over one with fewer, and any over the exchange.
    pub fn route(
        exchange: impl Into<String>,
        routing_key: impl Into<String>,
        limiter: Limiter,
    ) -> Self {
        Self { routing_key: Some(routing_key.into()), ..Self::exchange(exchange, limiter) }
    }

    pub(crate) fn applies_to(&self, exchange: &[u8], routing_key: &[u8]) -> bool {
        let matches = |pattern: &str| topic_matches(pattern, &String::from_utf8_lossy(routing_key));
        self.exchange.as_bytes() == exchange && self.routing_key.as_deref().is_none_or(matches)
    }

    /// Of the limits that apply to a row, the least broad counts.
    pub(crate) fn breadth(&self) -> impl Ord {
        let Some(key) = &self.routing_key else { return (true, true, Reverse(0)) };
        let plain_words = key.split('.').filter(|word| !is_pattern(word)).count();
        (false, is_pattern(key), Reverse(plain_words))
    }

    /// What its deferred rows wait for in the table.
    pub(crate) fn destination(&self) -> i64 {
        let names = [&self.exchange].into_iter().chain(&self.routing_key);
        stable_hash(&Vec::from_iter(names.map(String::as_bytes)))
    }

    /// Refuses a mistyped name, with which nothing would be limited. It waits for the broker.
    pub(crate) async fn check_on(&self, broker: &Broker) -> Result<(), RelayError> {
        let named = match (&*self.exchange, &self.routing_key) {
            ("", Some(queue)) if !is_pattern(queue) => Destination::Queue(queue.clone()),
            ("", _) => return Ok(()),
            (exchange, _) => Destination::Exchange(exchange.to_owned()),
        };
        let mut missing_since = None;
        loop {
            match broker.declarer().presence(&named.as_existing()).await {
                Ok(Presence::There | Presence::Hidden) => return Ok(()),
                Ok(Presence::Missing)
                    if missing_since.get_or_insert_with(Instant::now).elapsed()
                        > TIME_TO_APPEAR =>
                {
                    let named = named.to_string().replacen('.', " ", 1);
                    return Err(RelayError::Invalid(format!(
                        "a limit is for the {named}, which does not exist; mend the name, or declare it first"
                    )));
                }
                _ => sleep(ASK_EVERY).await,
            }
        }
    }
}
