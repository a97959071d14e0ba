//! What a tenant's message must pass before its handler starts.
//!
//! A rate takes two windows, and so two gates. The entry books slots, which may be far ahead. The
//! start counts the handlers that really start, as messages come back from the ladder late and in
//! bunches.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use surehop_core::Due;
use surehop_core::internal::stable_hash;
use surehop_producer::{LimitError, Limiter, Rate};
use tokio::time::Instant;

use super::Tenants;
use super::occupancy::{Occupancy, Seat};
use crate::Failure;
use crate::dispatch::{RunEnd, Work};
use crate::engine::{Ended, Gate, Run};
use crate::handler::catching;

/// A message that is later than this for its slot books another.
const LONGEST_IN_PLACE: Duration = Duration::from_secs(2);
const LONGEST_KEY: usize = 128;

/// Lets a message in if its slot has come and its tenant is within its cap. It stands before the
/// other gates, so that a message that must wait takes nothing of theirs.
pub(crate) struct TenantEntry(pub Arc<TenantLimits>);

/// Counts a handler's start against its tenant's rate. No wait may come between it and the handler.
pub(crate) struct TenantStart(pub Arc<TenantLimits>);

/// What the two gates share.
pub(crate) struct TenantLimits {
    tenants: Tenants,
    windows: Option<Windows>,
    named_windows: HashMap<String, Windows>,
    occupancy: Occupancy,
    horizon: Duration,
}

struct Windows {
    bookings: Limiter,
    starts: Limiter,
}

/// The limits of one tenant.
struct Tenant<'a> {
    /// Its name, or the hash of a long one.
    key: String,
    windows: Option<&'a Windows>,
    cap: Option<usize>,
}

impl Gate for TenantEntry {
    fn pass<'a>(&'a self, run: Run<'a>) -> BoxFuture<'a, Ended> {
        Box::pin(async move {
            let seat = match self.0.enter(run.work).await {
                Ok(seat) => seat,
                Err(end) => return turn_away(run, end),
            };
            let seated_at = Instant::now();
            let ended = run.proceed().await;
            if let Some(seat) = seat
                && matches!(ended.end, RunEnd::Done | RunEnd::Failed(_))
            {
                seat.leave(seated_at.elapsed()).await;
            }
            ended
        })
    }
}

impl Gate for TenantStart {
    fn applies_to(&self, _: &Work) -> bool {
        self.0.windows.is_some() || !self.0.named_windows.is_empty()
    }

    fn pass<'a>(&'a self, run: Run<'a>) -> BoxFuture<'a, Ended> {
        Box::pin(async move {
            match self.0.start(run.work).await {
                Ok(()) => run.proceed().await,
                Err(end) => turn_away(run, end),
            }
        })
    }
}

fn turn_away(run: Run<'_>, end: RunEnd) -> Ended {
    if matches!(end, RunEnd::OverLimit { in_place: false, .. }) {
        run.runner.meters.count("over_limit");
    }
    end.into()
}

/// An error of these methods says how the run ends instead.
impl TenantLimits {
    /// No slot is booked past `horizon`.
    pub fn new(tenants: Tenants, horizon: Duration) -> Self {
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
        let named_windows = tenants.rates.iter().map(|(name, &rate)| (name.clone(), windows(rate)));
        Self {
            windows: tenants.rate.map(windows),
            named_windows: named_windows.collect(),
            occupancy: Occupancy::new(&tenants),
            horizon: horizon.min(Due::MAX_DELAY),
            tenants,
        }
    }

    /// Gives a seat if the tenant has a cap.
    async fn enter(&self, work: &Work) -> Result<Option<Seat<'_>>, RunEnd> {
        let tenant = self.tenant_of(work).await?;
        if !work.history.is_booked {
            let wait = self.book(&tenant).await?;
            if !wait.is_zero() {
                return Err(RunEnd::OverLimit { wait, in_place: false });
            }
        }
        let Some(cap) = tenant.cap else { return Ok(None) };
        self.occupancy.take_seat(&tenant.key, cap, work.waited).await.map(Some)
    }

    async fn start(&self, work: &Work) -> Result<(), RunEnd> {
        let tenant = self.tenant_of(work).await?;
        let Some(windows) = tenant.windows else { return Ok(()) };
        let wait = match windows.starts.for_key(&tenant.key).try_acquire().await {
            Ok(()) => return Ok(()),
            Err(LimitError::Exceeded { retry_after, .. }) => retry_after,
            Err(error) => return Err(RunEnd::Failed(Failure::unavailable(error))),
        };
        let in_place = work.waited.saturating_add(wait) <= LONGEST_IN_PLACE;
        let wait = if in_place { wait } else { self.book(&tenant).await?.max(wait) };
        Err(RunEnd::OverLimit { wait, in_place })
    }

    /// Gives the wait until the slot. Past the horizon it books none, and so long a wait parks the
    /// message.
    async fn book(&self, tenant: &Tenant<'_>) -> Result<Duration, RunEnd> {
        let Some(windows) = tenant.windows else { return Ok(Duration::ZERO) };
        match windows.bookings.for_key(&tenant.key).reserve(self.horizon).await {
            Ok(wait) | Err(LimitError::Exceeded { retry_after: wait, .. }) => Ok(wait),
            Err(error) => Err(RunEnd::Failed(Failure::unavailable(error))),
        }
    }

    async fn tenant_of(&self, work: &Work) -> Result<Tenant<'_>, RunEnd> {
        let name = catching(async { Ok((self.tenants.name_of)(&work.received.message)) });
        let name = name.await.map_err(RunEnd::Failed)?;
        let windows = self.named_windows.get(&name).or(self.windows.as_ref());
        let cap = self.tenants.concurrencies.get(&name).copied().or(self.tenants.concurrency);
        let is_long = name.len() > LONGEST_KEY;
        let key = if is_long { stable_hash(&[name.as_bytes()]).to_string() } else { name };
        Ok(Tenant { key, windows, cap })
    }
}
