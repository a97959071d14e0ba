use std::collections::VecDeque;
use std::time::Duration;

use surehop_core::Due;
use tokio::time::Instant;

use super::{LimitError, Limiter, OverLimit, Slot};

/// Enough to make trips to Redis rare, and few enough to be used promptly.
const PERMITS_PER_REQUEST: usize = 256;
/// Permits that backpressure kept unused for this long would bunch with later ones.
const PERMIT_LIFETIME: Duration = Duration::from_millis(100);

/// Passes the messages of one call through a limiter, asking for several permits at a time.
pub(crate) struct Gate<'a> {
    limit: Option<&'a (Limiter, OverLimit)>,
    messages_left: usize,
    /// For each permit, the time to which it defers its message, if any.
    permits: VecDeque<Option<Instant>>,
    granted_at: Instant,
    refusal: Option<LimitError>,
}

impl<'a> Gate<'a> {
    pub fn new(limit: Option<&'a (Limiter, OverLimit)>, messages: usize) -> Self {
        let granted_at = Instant::now();
        Self { limit, messages_left: messages, permits: VecDeque::new(), granted_at, refusal: None }
    }

    /// Lets one message pass, and gives the slot that it was deferred to, if any.
    pub async fn pass(&mut self) -> Result<Option<Instant>, LimitError> {
        let Some((limiter, over_limit)) = self.limit else { return Ok(None) };
        if *over_limit == OverLimit::Wait && self.granted_at.elapsed() > PERMIT_LIFETIME {
            self.permits.clear();
        }
        loop {
            if let Some(permit) = self.permits.pop_front() {
                self.messages_left = self.messages_left.saturating_sub(1);
                return Ok(permit);
            }
            // The rest of a batch shares the first refusal, which also keeps the batch in order.
            if let Some(refusal) = &self.refusal {
                return Err(refusal.clone());
            }
            self.refusal = self.ask(limiter, *over_limit).await.err();
        }
    }

    async fn ask(&mut self, limiter: &Limiter, over_limit: OverLimit) -> Result<(), LimitError> {
        let wanted = self.messages_left.clamp(1, PERMITS_PER_REQUEST) as u32;
        let horizon = match over_limit {
            OverLimit::Wait => {
                let granted = limiter.acquire_up_to(wanted).await?;
                self.permits.resize(granted as usize, None);
                self.granted_at = Instant::now();
                return Ok(());
            }
            OverLimit::Refuse => Duration::ZERO,
            OverLimit::Defer => Due::MAX_DELAY,
        };
        let admission = limiter.admit(wanted, horizon).await?;
        let now = Instant::now();
        for &Slot { wait, count } in &admission.slots {
            let deferred_to = if wait.is_zero() { None } else { Some(now + wait) };
            self.permits.extend(std::iter::repeat_n(deferred_to, count as usize));
        }
        if admission.count() < wanted {
            return Err(LimitError::Exceeded { retry_after: admission.retry_after - horizon });
        }
        Ok(())
    }
}
