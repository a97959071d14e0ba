//! A user's callback for a URL whose password is rotated.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tracing::warn;

const TIMEOUT: Duration = Duration::from_secs(5);

type Callback = dyn Fn() -> BoxFuture<'static, Result<String, String>> + Send + Sync;

/// Asks the application for a server's current URL.
#[derive(Clone)]
pub struct Renewal(Arc<Callback>);

impl Renewal {
    /// Wraps the callback that a `renew_url` was given.
    pub fn new<Asking, E: fmt::Display>(url: impl Fn() -> Asking + Send + Sync + 'static) -> Self
    where
        Asking: Future<Output = Result<String, E>> + Send + 'static,
    {
        Self(Arc::new(move || url().map(|url| url.map_err(|error| error.to_string())).boxed()))
    }

    /// Gives what `parse` makes of the new URL, or else warns. The last URL may well work still, so
    /// this leaves the caller half of its timeout to try that.
    pub async fn ask<T>(
        &self,
        server: &str,
        callers_timeout: Duration,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Option<T> {
        let url = self.call_back(TIMEOUT.min(callers_timeout / 2)).await;
        match url.and_then(|url| parse(&url)) {
            Ok(parsed) => Some(parsed),
            Err(error) => {
                warn!(error, "cannot renew {server}'s URL, so the last one is used");
                None
            }
        }
    }

    async fn call_back(&self, limit: Duration) -> Result<String, String> {
        // It may run in a task that many callers rely on, which a panic must not end.
        let asking = AssertUnwindSafe(async { self.0().await }).catch_unwind();
        match tokio::time::timeout(limit, asking).await {
            Ok(Ok(answer)) => answer,
            Ok(Err(_panic)) => Err("the callback panicked".into()),
            Err(late) => Err(late.to_string()),
        }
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
