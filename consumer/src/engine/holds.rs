use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use super::{Copier, Runner};
use crate::dispatch::{Rules, Until, Work};
use crate::waits::Waits;

/// Where held keys wait. Each call waits through any outage, and counts in `waits` meanwhile.
pub(crate) trait Holds: Send + Sync {
    fn is_held<'a>(&'a self, key: &'a str, waits: &'a Waits) -> BoxFuture<'a, bool>;

    /// Stores messages of one key, in order. False if it still had to wait at `give_up`.
    fn hold<'a>(
        &'a self,
        first: &'a Work,
        until: &'a Until,
        behind: &'a [Work],
        waits: &'a Waits,
        give_up: &'a CancellationToken,
    ) -> BoxFuture<'a, bool>;

    /// Runs held messages as their turns come, until the consumer has stopped.
    fn replay(self: Arc<Self>, replays: Replays) -> BoxFuture<'static, ()>;
}

/// Those who handle a held message, as they do a delivery.
#[cfg_attr(not(any(feature = "postgres", feature = "mysql", feature = "sqlite")), allow(dead_code))]
pub(crate) struct Replays {
    pub rules: Rules,
    pub runner: Runner,
    pub copier: Copier,
}
