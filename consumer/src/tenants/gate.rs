//! What a message must pass before its handler starts.
//!
//! A rate takes two windows. One books slots, which may be far ahead. The other counts the handlers
//! that really start, as messages come back from the ladder late and in bunches.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use surehop_core::Due;
use surehop_core::internal::stable_hash;
use surehop_producer::{LimitError, Limiter, Rate};
use tokio::time::Instant;

use super::Tenants;
use super::occupancy::{Occupancy, Seat};
use crate::Failure;
use crate::dispatch::{RunEnd, Work};
use crate::engine::Meters;
use crate::handler::catching;

/// A message that is later than this for its slot books another.
const LONGEST_IN_PLACE: Duration = Duration::from_secs(2);
const LONGEST_KEY: usize = 128;

pub(crate) struct Gate {
    tenants: Tenants,
    windows: Option<Windows>,
    named_windows: HashMap<String, Windows>,
    occupancy: Occupancy,
    horizon: Duration,
    meters: Arc<Meters>,
}

struct Windows {
    bookings: Limiter,
    starts: Limiter,
}

/// A message that is within its tenant's cap, and has a slot.
pub(crate) struct Place<'a> {
    gate: &'a Gate,
    windows: Option<&'a Windows>,
    key: String,
    waited: Duration,
    started_at: Instant,
    seat: Option<Seat<'a>>,
}

impl Gate {
    /// No slot is booked past `horizon`.
    pub fn new(tenants: Tenants, horizon: Duration, meters: Arc<Meters>) -> Self {
        #[cfg_attr(not(feature = "redis"), allow(unused_variables))]
        let limiter = |purpose: &str, rate: Rate| {
            #[cfg(feature = "redis")]
            if let Some((redis, name)) = &tenants.shared {
                return Limiter::shared(redis, format!("{name}{purpose}"), rate);
            }
            Limiter::window(rate)
        };
        let windows =
            |rate| Windows { bookings: limiter(".bookings", rate), starts: limiter("", rate) };
        Self {
            windows: tenants.rate.map(windows),
            named_windows: (tenants.rates.iter())
                .map(|(name, &rate)| (name.clone(), windows(rate)))
                .collect(),
            occupancy: Occupancy::new(&tenants),
            horizon: horizon.min(Due::MAX_DELAY),
            meters,
            tenants,
        }
    }

    /// An error says how the run ends instead.
    pub async fn enter(&self, work: &Work) -> Result<Place<'_>, RunEnd> {
        let name = catching(async { Ok((self.tenants.name_of)(&work.received.message)) });
        let name = name.await.map_err(RunEnd::Failed)?;
        let cap = self.tenants.concurrencies.get(&name).copied().or(self.tenants.concurrency);
        let mut place = Place {
            gate: self,
            windows: self.named_windows.get(&name).or(self.windows.as_ref()),
            key: if name.len() <= LONGEST_KEY {
                name
            } else {
                stable_hash(&[name.as_bytes()]).to_string()
            },
            waited: work.waited,
            started_at: Instant::now(),
            seat: None,
        };
        if !work.is_booked {
            let wait = place.book().await?;
            if !wait.is_zero() {
                return Err(self.counted(RunEnd::OverLimit { wait, in_place: false }));
            }
        }
        if let Some(cap) = cap {
            let seat = self.occupancy.take_seat(&place.key, cap, work.waited).await;
            place.seat = Some(seat.map_err(|end| self.counted(end))?);
        }
        Ok(place)
    }

    fn counted(&self, end: RunEnd) -> RunEnd {
        if matches!(end, RunEnd::OverLimit { in_place: false, .. }) {
            self.meters.count("over_limit");
        }
        end
    }
}

impl Place<'_> {
    /// The wait until its slot. Past the horizon it gets none, and the wait then parks it.
    async fn book(&self) -> Result<Duration, RunEnd> {
        let Some(windows) = self.windows else { return Ok(Duration::ZERO) };
        match windows.bookings.for_key(&self.key).reserve(self.gate.horizon).await {
            Ok(wait) | Err(LimitError::Exceeded { retry_after: wait, .. }) => Ok(wait),
            Err(error) => Err(RunEnd::Failed(Failure::unavailable(error))),
        }
    }

    /// The last step before the handler.
    pub async fn start(&mut self) -> Result<(), RunEnd> {
        self.started_at = Instant::now();
        let Some(windows) = self.windows else { return Ok(()) };
        let wait = match windows.starts.for_key(&self.key).try_acquire().await {
            Ok(()) => return Ok(()),
            Err(LimitError::Exceeded { retry_after, .. }) => retry_after,
            Err(error) => return Err(RunEnd::Failed(Failure::unavailable(error))),
        };
        let in_place = self.waited.saturating_add(wait) <= LONGEST_IN_PLACE;
        let wait = if in_place { wait } else { self.book().await?.max(wait) };
        Err(self.gate.counted(RunEnd::OverLimit { wait, in_place }))
    }

    pub async fn leave(self: Box<Self>) {
        if let Some(seat) = self.seat {
            seat.leave(self.started_at.elapsed()).await;
        }
    }
}
