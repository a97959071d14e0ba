//! A user's callback for a URL whose password is rotated.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tracing::warn;

const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Renewal(
    Arc<dyn Fn() -> BoxFuture<'static, Result<String, String>> + Send + Sync>,
);

impl Renewal {
    pub fn new<Asking, E: fmt::Display>(url: impl Fn() -> Asking + Send + Sync + 'static) -> Self
    where
        Asking: Future<Output = Result<String, E>> + Send + 'static,
    {
        Self(Arc::new(move || url().map(|url| url.map_err(|error| error.to_string())).boxed()))
    }

    /// `None` after a warning: the last URL may well work still, so time is left to try it.
    pub async fn ask<T>(
        &self,
        server: &str,
        callers_timeout: Duration,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Option<T> {
        // It may run in a task that many callers rely on, which a panic must not end.
        let asking = AssertUnwindSafe(async { self.0().await }).catch_unwind();
        let asking = asking.map(|url| url.unwrap_or_else(|_| Err("the callback panicked".into())));
        let url = tokio::time::timeout(TIMEOUT.min(callers_timeout / 2), asking).await;
        let parsed = url.unwrap_or_else(|late| Err(late.to_string())).and_then(|url| parse(&url));
        parsed
            .inspect_err(|error| {
                warn!(error, "cannot renew {server}'s URL, so the last one is used")
            })
            .ok()
    }
}

impl fmt::Debug for Renewal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Renewal")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_callback_that_panics_only_fails_to_renew() {
        let renewal = Renewal::new(|| -> std::future::Ready<Result<String, String>> { panic!() });
        assert_eq!(renewal.ask("Redis", TIMEOUT, |url| Ok(url.to_owned())).await, None);
    }
}
