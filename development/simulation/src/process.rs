//! A process: a runtime of its own, which can be frozen or dropped with all its tasks.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use surehop_core::internal::simulation::{self, Simulation};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tracing::{Span, info_span};

use crate::trace;

/// When each run begins, in seconds since the Unix epoch.
pub const START: Duration = Duration::from_secs(1_800_000_000);

pub type Main = BoxFuture<'static, Result<(), String>>;

pub struct Process {
    pub stop: CancellationToken,
    pub frozen_until: Duration,
    /// How far its wall clock is ahead of the true time.
    pub skew: TimeDelta,
    runtime: Runtime,
    main: JoinHandle<Result<(), String>>,
    /// The time that has passed while it was frozen.
    missed: Duration,
    span: Span,
}

struct WallClock(TimeDelta);

impl Simulation for WallClock {
    fn now(&self) -> DateTime<Utc> {
        DateTime::UNIX_EPOCH + START + trace::now() + self.0
    }
}

impl Process {
    pub fn start(number: usize, main: impl FnOnce(CancellationToken) -> Main) -> Self {
        let mut builder = Builder::new_current_thread();
        // `select!` and `watch` draw from tokio's own generator.
        #[cfg(tokio_unstable)]
        builder.rng_seed(tokio::runtime::RngSeed::from_bytes(&fastrand::u64(..).to_le_bytes()));
        let runtime = builder.enable_time().start_paused(true).build().unwrap();
        let stop = CancellationToken::new();
        Self {
            main: runtime.spawn(main(stop.clone())),
            stop,
            frozen_until: Duration::ZERO,
            skew: TimeDelta::zero(),
            runtime,
            missed: Duration::ZERO,
            span: info_span!("process", number),
        }
    }

    /// Gives the result of its main function, once that has ended.
    pub fn run_for(&mut self, span: Duration) -> Option<Result<(), String>> {
        if trace::now() < self.frozen_until {
            self.missed += span;
            return None;
        }
        let (_in_span, missed) = (self.span.enter(), std::mem::take(&mut self.missed));
        simulation::install(Some(Arc::new(WallClock(self.skew))));
        self.runtime.block_on(async {
            if !missed.is_zero() {
                tokio::time::advance(missed).await;
            }
            tokio::time::sleep(span).await;
        });
        let ended = self.main.is_finished().then(|| (&mut self.main).now_or_never())??;
        Some(ended.unwrap_or_else(|error| Err(error.to_string())))
    }
}
