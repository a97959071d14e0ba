use serde::Deserialize;
use serde_json::Value;

use super::Api;
use super::api::describe;
use crate::{Binding, Headers};

/// A binding as the management API lists it.
#[derive(Deserialize)]
pub(super) struct ListedBinding {
    source: String,
    pub destination: String,
    pub destination_type: String,
    pub routing_key: String,
    /// Some versions write empty ones as a list.
    #[serde(default)]
    arguments: Value,
}

impl Api {
    /// Every binding of a vhost, but for those of the default exchange.
    pub async fn bindings(&self, vhost: &str) -> Result<Vec<Binding>, String> {
        let listed: Vec<ListedBinding> =
            self.get(&["bindings", vhost], &[]).await.map_err(describe)?;
        Ok(listed.into_iter().filter(|one| !one.source.is_empty()).map(binding).collect())
    }
}

fn binding(listed: ListedBinding) -> Binding {
    let between = match &*listed.destination_type {
        "queue" => Binding::to_queue(listed.source, listed.destination),
        _ => Binding::to_exchange(listed.source, listed.destination),
    };
    let arguments = Headers::deserialize(listed.arguments).unwrap_or_default();
    let keyed = between.key(listed.routing_key);
    arguments.iter().fold(keyed, |binding, (name, value)| binding.header(name, value.clone()))
}
