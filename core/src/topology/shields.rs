//! What an ordered quorum queue is declared with beyond its description, so that the broker never lets
//! a key go on by itself. Of such an argument and a policy's, the lower counts.

use super::Queue;
use super::queue::NO_DELIVERY_LIMIT;

impl Queue {
    /// Each argument with its value. Only RabbitMQ 4.3 reads any but the delivery limit.
    pub(crate) fn shields(&self) -> Vec<(&'static str, i64)> {
        let mut shields = Vec::new();
        if !self.has_single_active_consumer() || !self.is_quorum() {
            return shields;
        }
        // The broker would take whole keys away at its limit, so the consumer keeps the limit instead.
        if self.counted_deliveries().is_some_and(|limit| limit < NO_DELIVERY_LIMIT) {
            shields.push(("x-delivery-limit", NO_DELIVERY_LIMIT.into()));
        }
        let user_chose = |start| self.arguments.iter().any(|(name, _)| name.starts_with(start));
        // A policy can delay what a consumer requeues, so that later messages overtake it. Zero is off.
        if !user_chose("x-delayed-retry-") {
            shields.push(("x-delayed-retry-min", 0));
        }
        // By default, a consumer whose node is lost stays the active one for a minute.
        if !user_chose("x-consumer-disconnected-timeout") {
            shields.push(("x-consumer-disconnected-timeout", 5000));
        }
        shields
    }
}
