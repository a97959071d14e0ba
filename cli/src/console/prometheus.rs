//! The queues' figures, for Prometheus to scrape.

use std::sync::{Arc, Mutex};

use axum::extract::State;
use metrics::gauge;
use metrics_exporter_prometheus::PrometheusBuilder;

use super::figures::Figures;
use super::lock::lock;

/// Each scrape gets a new recorder, so that a deleted queue leaves no stale figure.
pub(super) async fn metrics(State(figures): State<Arc<Mutex<Figures>>>) -> String {
    let recorder = PrometheusBuilder::new().build_recorder();
    let figures = lock(&figures);
    metrics::with_local_recorder(&recorder, || {
        gauge!("surehop_queues_readable").set(u8::from(figures.queues.error().is_none()));
        let Some(queues) = figures.queues.value() else { return };
        for queue in queues.iter().filter(|queue| queue.exists) {
            let label = [("queue", queue.name.clone())];
            if queue.holds_dead_letters {
                gauge!("surehop_queue_dead_letters", &label).set(queue.messages);
            } else {
                gauge!("surehop_queue_messages", &label).set(queue.messages);
                gauge!("surehop_queue_consumers", &label).set(queue.consumers);
            }
            for partition in &queue.partitions {
                let labels = [label[0].clone(), ("partition", partition.number.to_string())];
                gauge!("surehop_partition_messages", &labels).set(partition.messages);
                gauge!("surehop_partition_consumers", &labels).set(partition.consumers);
            }
        }
    });
    recorder.handle().render()
}
