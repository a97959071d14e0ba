//! Stands in for `api` in a build without an HTTP client.

use std::sync::Arc;

use super::Listed;

/// RabbitMQ's management API, of which this build can have none.
#[derive(Debug, Clone)]
pub enum Api {}

#[allow(missing_docs)]
impl Api {
    pub async fn queue(&self, _vhost: &str, _name: &str) -> Result<Option<Listed>, String> {
        match *self {}
    }

    pub async fn recent_queues(&self, _vhost: &str) -> Result<Arc<[Listed]>, String> {
        match *self {}
    }
}
