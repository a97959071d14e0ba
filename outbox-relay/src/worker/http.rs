//! `/healthz`, `/readyz` and `/metrics`.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use futures_util::future::join_all;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use surehop_outbox_relay::RelayHandle;
use tokio::net::TcpListener;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

/// Counting a large table is costly, so scrapes within this time share one count.
const RECOUNT_AFTER: Duration = Duration::from_secs(1);

const HISTOGRAM_BUCKETS: [f64; 9] = [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.5, 2.5, 10.0];

pub struct NamedRelay {
    pub name: String,
    pub relay: RelayHandle,
}

struct Endpoints {
    outboxes: Vec<NamedRelay>,
    prometheus: PrometheusHandle,
    counted_at: Mutex<Option<Instant>>,
}

pub async fn serve(
    address: SocketAddr,
    outboxes: Vec<NamedRelay>,
) -> anyhow::Result<AbortOnDropHandle<()>> {
    let listener =
        TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    info!(address = %listener.local_addr()?, "serving /healthz, /readyz and /metrics");
    let prometheus =
        PrometheusBuilder::new().set_buckets(&HISTOGRAM_BUCKETS)?.install_recorder()?;
    let histograms = prometheus.clone();
    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(render_metrics))
        .with_state(Arc::new(Endpoints { outboxes, prometheus, counted_at: Mutex::default() }));
    // Histograms keep each sample until this runs, so it cannot be left to scrapes.
    let upkeep = async move {
        loop {
            sleep(Duration::from_secs(1)).await;
            histograms.run_upkeep();
        }
    };
    Ok(AbortOnDropHandle::new(tokio::spawn(async {
        tokio::select! {
            Err(error) = axum::serve(listener, routes) => warn!(%error, "the HTTP server stopped"),
            () = upkeep => {}
        }
    })))
}

async fn ready(State(endpoints): State<Arc<Endpoints>>) -> (StatusCode, String) {
    let mut code = StatusCode::OK;
    let mut report = String::new();
    for NamedRelay { name, relay, .. } in &endpoints.outboxes {
        let status = relay.status();
        let of_log = || {
            Some(format!("the outbox goes on, but {}", relay.log_trouble()?.replace('\n', "; ")))
        };
        let trouble = relay.trouble().or_else(of_log);
        if trouble.is_some() {
            code = StatusCode::SERVICE_UNAVAILABLE;
        }
        let state =
            trouble.as_deref().unwrap_or(if status.active { "active" } else { "standing by" });
        report += &format!("{name}: {state}\n");
    }
    (code, report)
}

async fn render_metrics(State(endpoints): State<Arc<Endpoints>>) -> String {
    let mut counted_at = endpoints.counted_at.lock().await;
    if counted_at.is_none_or(|at| at.elapsed() > RECOUNT_AFTER) {
        join_all(endpoints.outboxes.iter().map(|outbox| outbox.relay.record_gauges())).await;
        *counted_at = Some(Instant::now());
    }
    let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
    metrics::gauge!("surehop_worker_tasks").set(tasks as f64);
    endpoints.prometheus.render()
}
