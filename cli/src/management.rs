use surehop_core::internal::Api;

use crate::error::DiscoveryError;

/// RabbitMQ's management API, which surehop only reads.
#[derive(Debug, Clone)]
pub struct Management {
    pub(crate) api: Api,
}

impl Management {
    /// For a URL such as `http://user:password@localhost:15672`.
    pub fn new(url: &str) -> Result<Self, DiscoveryError> {
        Ok(Self { api: Api::new(url).map_err(DiscoveryError::Management)? })
    }

    #[doc(hidden)]
    pub fn on_api(api: Api) -> Self {
        Self { api }
    }
}
