//! What a limiter keeps for each key, and when it forgets that.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

use super::pacer::Pacer;
use super::window::Window;
use super::{Admission, LimitError, Rate};

const FIRST_SWEEP_AT: usize = 64;
const SWEEP_EVERY: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(super) enum Counter {
    Window(Window),
    Pacer(Pacer),
}

/// The state of one key.
#[derive(Debug)]
pub(super) struct Lane {
    /// Tokio's mutex is fair, which serves waiters in order.
    pub turn: tokio::sync::Mutex<Turn>,
    /// The permits that all the waiters want together.
    wanted: AtomicU64,
    local: Mutex<Local>,
}

/// What one waiter leaves for those behind it, so that they share one trip to Redis.
#[derive(Debug)]
pub(super) struct Turn {
    /// The permits that it did not use, or the error that it met.
    pub spare: Result<u32, LimitError>,
    pub left_at: Instant,
}

#[derive(Debug)]
struct Local {
    counter: Counter,
    window: Duration,
    started: Instant,
    /// Until then, past admissions still count, so the key must not be forgotten.
    busy_until: Instant,
}

/// Counts a waiter for as long as it waits.
pub(super) struct Waiting<'a> {
    lane: &'a Lane,
    permits: u32,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.lane.wanted.fetch_sub(self.permits.into(), Ordering::Relaxed);
    }
}

impl Lane {
    pub fn window(rate: Rate) -> Self {
        Self::new(rate, Counter::Window(Window::new(rate)))
    }

    pub fn paced(rate: Rate) -> Self {
        Self::new(rate, Counter::Pacer(Pacer::new(rate)))
    }

    fn new(rate: Rate, counter: Counter) -> Self {
        let now = Instant::now();
        Self {
            turn: tokio::sync::Mutex::new(Turn { spare: Ok(0), left_at: now }),
            wanted: AtomicU64::new(0),
            local: Mutex::new(Local {
                counter,
                window: rate.window(),
                started: now,
                busy_until: now,
            }),
        }
    }

    pub fn wait_for(&self, permits: u32) -> Waiting<'_> {
        self.wanted.fetch_add(permits.into(), Ordering::Relaxed);
        Waiting { lane: self, permits }
    }

    pub fn wanted(&self) -> u32 {
        u32::try_from(self.wanted.load(Ordering::Relaxed)).unwrap_or(u32::MAX)
    }

    pub fn admit(&self, wanted: u32, horizon: Duration) -> Admission {
        let mut local = self.local.lock().unwrap_or_else(PoisonError::into_inner);
        let now = Instant::now();
        let since_start = now - local.started;
        let admission = match &mut local.counter {
            Counter::Window(window) => window.admit(since_start, wanted, horizon),
            Counter::Pacer(pacer) => pacer.admit(since_start, wanted, horizon),
        };
        if let Some(last) = admission.slots.last() {
            local.busy_until = now + last.wait + local.window;
        }
        admission
    }

    fn is_busy(&self, now: Instant) -> bool {
        now <= self.local.lock().unwrap_or_else(PoisonError::into_inner).busy_until
    }
}

#[derive(Debug, Default)]
pub(super) struct Lanes {
    by_key: HashMap<Arc<str>, Arc<Lane>>,
    kept_by_last_sweep: usize,
    last_sweep: Option<Instant>,
}

impl Lanes {
    pub fn get(&mut self, key: &Arc<str>, new: impl FnOnce() -> Lane) -> Arc<Lane> {
        let now = Instant::now();
        let has_doubled = self.by_key.len() >= FIRST_SWEEP_AT.max(2 * self.kept_by_last_sweep);
        let is_time = self.last_sweep.is_none_or(|at| now > at + SWEEP_EVERY);
        if has_doubled || is_time {
            self.sweep(now);
        }
        self.by_key.entry(key.clone()).or_insert_with(|| Arc::new(new())).clone()
    }

    /// Forgets the keys that no caller holds and whose admissions no longer count.
    fn sweep(&mut self, now: Instant) {
        self.by_key.retain(|_, lane| Arc::strong_count(lane) > 1 || lane.is_busy(now));
        self.by_key.shrink_to(2 * self.by_key.len());
        self.kept_by_last_sweep = self.by_key.len();
        self.last_sweep = Some(now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn idle_keys_are_forgotten_and_busy_ones_are_not() {
        let rate = "1/1s".parse().unwrap();
        let mut lanes = Lanes::default();
        let mut admit = |key: String| {
            let admitted = lanes.get(&key.into(), || Lane::window(rate)).admit(1, Duration::ZERO);
            (admitted.count(), lanes.by_key.len())
        };
        for round in 0..50 {
            for tenant in 0..100 {
                let (admitted, remembered) = admit(format!("{round}-{tenant}"));
                assert_eq!(admitted, 1);
                assert!(remembered <= 400);
            }
            assert_eq!(admit(format!("{round}-0")).0, 0);
            tokio::time::advance(Duration::from_secs(2)).await;
        }
    }
}
