use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use surehop_core::{Due, InvalidMessage};
use tokio::time::Instant;

use crate::PublishError;

/// How [`Producer::publish_staggered`](crate::Producer::publish_staggered) spreads a batch.
///
/// Each batch goes behind the earlier ones of this value and its clones.
#[derive(Debug, Clone)]
pub struct Stagger {
    spacing: Spacing,
    booked_until: Arc<Mutex<Option<Instant>>>,
    #[cfg(feature = "redis")]
    shared: Option<super::shared::Shared>,
}

#[derive(Debug, Clone, Copy)]
enum Spacing {
    Every(Duration),
    Over(Duration),
}

impl Stagger {
    /// One message every `gap`.
    pub fn every(gap: Duration) -> Self {
        Self::new(Spacing::Every(gap))
    }

    /// The whole batch, evenly over `span`.
    pub fn over(span: Duration) -> Self {
        Self::new(Spacing::Over(span))
    }

    fn new(spacing: Spacing) -> Self {
        Self {
            spacing,
            booked_until: Arc::default(),
            #[cfg(feature = "redis")]
            shared: None,
        }
    }

    /// Goes behind what any process has reserved under this `name`.
    #[cfg(feature = "redis")]
    #[must_use]
    pub fn shared(mut self, redis: &surehop_core::Redis, name: impl Into<String>) -> Self {
        self.shared = Some(super::shared::Shared { redis: redis.clone(), name: name.into() });
        self
    }

    /// When each of `count` messages falls due.
    pub(crate) async fn reserve(
        &self,
        count: usize,
        not_before: Option<Instant>,
    ) -> Result<impl Iterator<Item = Instant> + use<>, PublishError> {
        let count = u32::try_from(count).unwrap_or(u32::MAX);
        let gap = match self.spacing {
            Spacing::Every(gap) => gap,
            Spacing::Over(span) => span / count.max(1),
        };
        let span = gap.saturating_mul(count);
        let start = if span > Due::MAX_DELAY { None } else { self.book(span, not_before).await? };
        let start = start.ok_or_else(|| {
            let days = Due::MAX_DELAY.as_secs() / 86_400;
            InvalidMessage::new(
                "stagger",
                format!("the batch would end past the limit of {days} days"),
            )
        })?;
        Ok((0..count).map(move |n| start + gap * n))
    }

    /// The start of the span, or `None` if it would end past the longest delay.
    async fn book(
        &self,
        span: Duration,
        not_before: Option<Instant>,
    ) -> Result<Option<Instant>, PublishError> {
        let now = Instant::now();
        let earliest = not_before.unwrap_or(now).max(now);
        #[cfg(feature = "redis")]
        if let Some(shared) = &self.shared {
            let wait = shared.reserve_span(earliest - now, span, Due::MAX_DELAY).await?;
            return Ok(wait.map(|wait| Instant::now() + wait));
        }
        let mut booked_until = self.booked_until.lock().unwrap_or_else(PoisonError::into_inner);
        let start = booked_until.unwrap_or(now).max(earliest);
        if start + span > now + Due::MAX_DELAY {
            return Ok(None);
        }
        *booked_until = Some(start + span);
        Ok(Some(start))
    }
}
