use surehop_producer::Limiter;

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

    /// Limits the rows with exactly this exchange and routing key. It wins over a limit on the
    /// whole exchange.
    pub fn route(
        exchange: impl Into<String>,
        routing_key: impl Into<String>,
        limiter: Limiter,
    ) -> Self {
        Self { routing_key: Some(routing_key.into()), ..Self::exchange(exchange, limiter) }
    }
}
