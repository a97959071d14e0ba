//! How a caller paces, watches and stops an action.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use surehop_consumer::Rate;

/// How an [`Action`](crate::Action) is paced, watched and stopped. By default it runs to its end
/// at full speed.
#[derive(Clone)]
#[must_use]
pub struct Controls {
    pub(super) pace: Option<Rate>,
    pub(super) despite_delivery_limit: bool,
    /// How long to wait while another action works on the same queue.
    pub(super) longest_wait: Duration,
    on_progress: Arc<dyn Fn(Progress) + Send + Sync>,
    is_stopped: Arc<dyn Fn() -> bool + Send + Sync>,
}

/// How far an action has come.
// The console's record stores these fields under their names.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Progress {
    /// The messages or rows that it has looked at.
    pub seen: u64,
    /// Those that it has to look at.
    pub total: u64,
    /// Those that it has changed.
    pub done: u64,
    /// How many more might be changed, or be in two places, if it were cut off now.
    pub in_doubt: u64,
}

impl Controls {
    /// The defaults.
    pub fn new() -> Self {
        Self {
            pace: None,
            despite_delivery_limit: false,
            longest_wait: Duration::MAX,
            on_progress: Arc::new(|_| {}),
            is_stopped: Arc::new(|| false),
        }
    }

    /// Sends messages, or changes rows, no faster than this.
    pub fn pace(mut self, rate: Rate) -> Self {
        self.pace = Some(rate);
        self
    }

    /// Looks into a queue even if that counts towards its delivery limit, as it does up to
    /// RabbitMQ 4.2. Without it, that is an [`AdminError::DeliveryLimit`](crate::AdminError).
    pub fn despite_delivery_limit(mut self) -> Self {
        self.despite_delivery_limit = true;
        self
    }

    /// Calls `report` before and after each step.
    pub fn on_progress(mut self, report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        self.on_progress = Arc::new(report);
        self
    }

    /// Ends in good order once `is_stopped` says so. It asks between steps.
    pub fn stop_when(mut self, is_stopped: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        self.is_stopped = Arc::new(is_stopped);
        self
    }

    pub(crate) fn wait_at_most(mut self, longest_wait: Duration) -> Self {
        self.longest_wait = longest_wait;
        self
    }

    pub(super) fn report(&self, progress: Progress) {
        (self.on_progress)(progress);
    }

    pub(super) fn is_stopped(&self) -> bool {
        (self.is_stopped)()
    }
}

impl Default for Controls {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Controls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Controls")
            .field("pace", &self.pace)
            .field("despite_delivery_limit", &self.despite_delivery_limit)
            .finish_non_exhaustive()
    }
}
