use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use surehop_core::{HeaderValue, Message};
use surehop_producer::Rate;

use crate::ConsumeError;
use crate::control::check_positive;

type NameOf = dyn Fn(&Message) -> String + Send + Sync;

/// A rate limit and a cap on running handlers, for each tenant by itself.
///
/// ```
/// # use surehop_consumer::{InvalidRate, Tenants};
/// let tenants = Tenants::by_header("tenant")
///     .rate("10/1s".parse()?)
///     .concurrency(2)
///     .rate_for("acme", "100/1s".parse()?)
///     .concurrency_for("acme", 8);
/// # Ok::<_, InvalidRate>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Tenants {
    pub(super) name_of: Arc<NameOf>,
    pub(super) rate: Option<Rate>,
    pub(super) rates: HashMap<String, Rate>,
    pub(super) concurrency: Option<usize>,
    pub(super) concurrencies: HashMap<String, usize>,
    #[cfg(feature = "redis")]
    pub(super) shared: Option<(surehop_core::Redis, String)>,
}

impl Tenants {
    /// Each value of this header is a tenant. The messages without it are one more, named `""`.
    pub fn by_header(name: impl Into<String>) -> Self {
        let name = name.into();
        Self::by(move |message| match message.headers.get(&name) {
            None => String::new(),
            Some(HeaderValue::Text(text)) => text.clone(),
            Some(HeaderValue::RawText(bytes) | HeaderValue::Bytes(bytes)) => {
                String::from_utf8_lossy(bytes).into_owned()
            }
            Some(other) => other.as_i64().map_or_else(|| format!("{other:?}"), |n| n.to_string()),
        })
    }

    /// Each result of `name_of` is a tenant.
    pub fn by<Name: ToString>(name_of: impl Fn(&Message) -> Name + Send + Sync + 'static) -> Self {
        Self {
            name_of: Arc::new(move |message| name_of(message).to_string()),
            rate: None,
            rates: HashMap::new(),
            concurrency: None,
            concurrencies: HashMap::new(),
            #[cfg(feature = "redis")]
            shared: None,
        }
    }

    /// No span of the window's length starts more of one tenant's handlers. Default: no limit.
    pub fn rate(mut self, rate: Rate) -> Self {
        self.rate = Some(rate);
        self
    }

    /// Another rate for one tenant.
    pub fn rate_for(mut self, tenant: impl Into<String>, rate: Rate) -> Self {
        self.rates.insert(tenant.into(), rate);
        self
    }

    /// The most handlers that run at once for one tenant. Default: no cap.
    pub fn concurrency(mut self, handlers: usize) -> Self {
        self.concurrency = Some(handlers);
        self
    }

    /// Another cap for one tenant.
    pub fn concurrency_for(mut self, tenant: impl Into<String>, handlers: usize) -> Self {
        self.concurrencies.insert(tenant.into(), handlers);
        self
    }

    /// Counts in Redis, with every process that gives this `name`. While Redis is down, messages
    /// wait and use no retries.
    #[cfg(feature = "redis")]
    pub fn shared(mut self, redis: &surehop_core::Redis, name: impl Into<String>) -> Self {
        self.shared = Some((redis.clone(), name.into()));
        self
    }

    pub(crate) fn check(&self) -> Result<(), ConsumeError> {
        let mut caps = self.concurrency.iter().chain(self.concurrencies.values());
        caps.try_for_each(|&cap| check_positive("a tenant's concurrency", cap))
    }
}

impl fmt::Debug for Tenants {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tenants")
            .field("rate", &self.rate)
            .field("concurrency", &self.concurrency)
            .finish_non_exhaustive()
    }
}
