//! Follows a named dead-letter exchange to its queues, as other frameworks set them up.

use std::collections::HashMap;

use reqwest::StatusCode;
use serde::Deserialize;

use super::api::describe;
use super::bindings::ListedBinding;
use super::{Api, Listed};
use crate::topology::topic_matches;

#[derive(Deserialize)]
struct Exchange {
    #[serde(rename = "type")]
    kind: String,
    #[serde(skip)]
    bindings: Vec<ListedBinding>,
}

impl Api {
    /// Fills in the `dead_letter_targets` of each queue but the ladder's.
    pub async fn trace_dead_letters(
        &self,
        vhost: &str,
        queues: &mut [Listed],
    ) -> Result<(), String> {
        let mut exchanges = HashMap::new();
        for queue in queues.iter_mut().filter(|queue| !queue.is_wait_queue()) {
            let Some((name, key)) = queue.dead_letter_route() else { continue };
            if name.is_empty() {
                continue;
            }
            if !exchanges.contains_key(name) {
                exchanges.insert(name.to_owned(), self.exchange(vhost, name).await?);
            }
            queue.dead_letter_targets =
                exchanges[name].iter().flat_map(|exchange| exchange.targets(key)).collect();
        }
        Ok(())
    }

    /// `None` if it is missing, or this login may not see it.
    async fn exchange(&self, vhost: &str, name: &str) -> Result<Option<Exchange>, String> {
        let read = async {
            let exchange =
                self.get(&["exchanges", vhost, name], &[("disable_stats", "true")]).await?;
            let bindings = self.get(&["exchanges", vhost, name, "bindings", "source"], &[]).await?;
            reqwest::Result::Ok(Exchange { bindings, ..exchange })
        };
        match read.await {
            Ok(exchange) => Ok(Some(exchange)),
            Err(error) => match error.status() {
                Some(StatusCode::NOT_FOUND | StatusCode::UNAUTHORIZED) => Ok(None),
                _ => Err(describe(error)),
            },
        }
    }
}

impl Exchange {
    /// Without a fixed `key`, a dead letter keeps its own, which may be any.
    fn targets(&self, key: Option<&str>) -> Vec<String> {
        let routes = |binding: &&ListedBinding| match (&*self.kind, key) {
            ("direct", Some(key)) => binding.routing_key == key,
            ("topic", Some(key)) => topic_matches(&binding.routing_key, key),
            _ => true,
        };
        let to_queues = self.bindings.iter().filter(|binding| binding.destination_type == "queue");
        to_queues.filter(routes).map(|binding| binding.destination.clone()).collect()
    }
}
