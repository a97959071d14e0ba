//! The cap on a tenant's running handlers.
//!
//! Nobody knows when a handler will end. So a few messages wait in this process, to fill a seat as soon
//! as it is free, and the others are postponed by an estimate from the tenant's earlier handlers.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

use super::Tenants;
#[cfg(feature = "redis")]
use super::shared_places::{Lease, SharedPlaces};
use crate::dispatch::RunEnd;

const FIRST_GUESS: Duration = Duration::from_millis(100);
const LEAST_WAITERS: usize = 4;
const LONGEST_IN_PLACE: Duration = Duration::from_secs(60);
const FIRST_SWEEP_AT: usize = 64;

pub(super) struct Occupancy {
    active: Mutex<Active>,
    #[cfg(feature = "redis")]
    shared: Option<SharedPlaces>,
}

#[derive(Default)]
struct Active {
    tenants: HashMap<String, Tenant>,
    kept_by_last_sweep: usize,
}

struct Tenant {
    running: usize,
    /// A moving average of how long its runs keep their seats.
    usual: Option<Duration>,
    /// When each message that waits in this process looks again.
    waiters: Vec<Instant>,
    /// When its last postponed message comes back.
    line_ends_at: Instant,
}

pub(super) struct Seat<'a> {
    occupancy: &'a Occupancy,
    key: String,
    #[cfg(feature = "redis")]
    lease: Option<Lease>,
}

impl Occupancy {
    #[cfg_attr(not(feature = "redis"), allow(unused_variables))]
    pub fn new(tenants: &Tenants) -> Self {
        Self {
            active: Mutex::default(),
            #[cfg(feature = "redis")]
            shared: tenants.shared.clone().map(|(redis, name)| SharedPlaces { redis, name }),
        }
    }

    /// `waited` is how long the message has been in this process.
    pub async fn take_seat(
        &self,
        key: &str,
        cap: usize,
        waited: Duration,
    ) -> Result<Seat<'_>, RunEnd> {
        {
            let mut active = self.lock();
            let tenant = active.tenant(key);
            if tenant.running >= cap {
                return Err(tenant.next_chance(cap, waited));
            }
            tenant.running += 1;
        }
        #[cfg_attr(not(feature = "redis"), allow(unused_mut))]
        let mut seat = Seat {
            occupancy: self,
            key: key.to_owned(),
            #[cfg(feature = "redis")]
            lease: None,
        };
        #[cfg(feature = "redis")]
        if let Some(shared) = &self.shared {
            let lease = shared.take(key, cap).await;
            let lease =
                lease.map_err(|error| RunEnd::Failed(crate::Failure::unavailable(error)))?;
            let no_room = || self.lock().tenant(key).next_chance(cap, waited);
            seat.lease = Some(lease.ok_or_else(no_room)?);
        }
        Ok(seat)
    }

    fn lock(&self) -> MutexGuard<'_, Active> {
        self.active.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Active {
    fn tenant(&mut self, key: &str) -> &mut Tenant {
        let now = Instant::now();
        // Idle tenants are forgotten each time the map has doubled, so a call costs little on average.
        if self.tenants.len() >= FIRST_SWEEP_AT.max(2 * self.kept_by_last_sweep) {
            self.tenants.retain(|_, tenant| tenant.running > 0 || tenant.line_ends_at > now);
            self.tenants.shrink_to(2 * self.tenants.len());
            self.kept_by_last_sweep = self.tenants.len();
        }
        let idle = || Tenant { running: 0, usual: None, waiters: Vec::new(), line_ends_at: now };
        self.tenants.entry(key.to_owned()).or_insert_with(idle)
    }
}

impl Tenant {
    /// Says when a message that found no seat looks again, and where it waits until then.
    fn next_chance(&mut self, cap: usize, waited: Duration) -> RunEnd {
        let now = Instant::now();
        let between_seats = self.usual.unwrap_or(FIRST_GUESS).div_f64(cap as f64);
        self.waiters.retain(|&looks_at| looks_at > now);
        if self.waiters.len() < cap.max(LEAST_WAITERS) && waited < LONGEST_IN_PLACE {
            let wait = (between_seats / 4).clamp(Duration::from_millis(1), FIRST_GUESS);
            self.waiters.push(now + wait);
            return RunEnd::OverLimit { wait, in_place: true };
        }
        self.line_ends_at = self.line_ends_at.max(now) + between_seats;
        RunEnd::OverLimit { wait: self.line_ends_at - now, in_place: false }
    }
}

impl Seat<'_> {
    /// After a run that took so long.
    #[cfg_attr(not(feature = "redis"), allow(unused_mut))]
    pub async fn leave(mut self, took: Duration) {
        #[cfg(feature = "redis")]
        if let Some(lease) = self.lease.take() {
            lease.end().await;
        }
        let mut active = self.occupancy.lock();
        let usual = &mut active.tenant(&self.key).usual;
        *usual = Some(usual.map_or(took, |usual| (usual * 3 + took) / 4));
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.occupancy.lock().tenant(&self.key).running -= 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_active_tenants_are_remembered() {
        let occupancy = Occupancy::new(&Tenants::by_header("tenant"));
        let take = async |key: &str| occupancy.take_seat(key, 1, Duration::ZERO).await;
        let busy = take("busy").await.unwrap();
        for tenant in 0..100_000 {
            take(&tenant.to_string()).await.unwrap().leave(FIRST_GUESS).await;
            assert!(occupancy.lock().tenants.len() <= FIRST_SWEEP_AT);
        }
        assert!(take("busy").await.is_err());
        drop(busy);
        assert!(take("busy").await.is_ok());
    }
}
