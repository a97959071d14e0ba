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
use metrics::gauge;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use surehop_outbox_relay::{OutboxAdmin, RelayHandle};
use tokio::net::TcpListener;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

/// Counting a large table is costly, however often it is scraped.
const COUNTS_LAST: Duration = Duration::from_secs(1);
/// Within Prometheus's default scrape timeout.
const COUNT_TIMEOUT: Duration = Duration::from_secs(8);

pub struct Watched {
    pub name: String,
    pub relay: RelayHandle,
    pub admin: OutboxAdmin,
}

struct Endpoints {
    outboxes: Vec<Watched>,
    prometheus: PrometheusHandle,
    counted_at: Mutex<Option<Instant>>,
}

pub async fn serve(
    address: SocketAddr,
    outboxes: Vec<Watched>,
) -> anyhow::Result<AbortOnDropHandle<()>> {
    let listener =
        TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    info!(address = %listener.local_addr()?, "serving /healthz, /readyz and /metrics");
    let prometheus = PrometheusBuilder::new().install_recorder()?;
    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(render_metrics))
        .with_state(Arc::new(Endpoints { outboxes, prometheus, counted_at: Mutex::default() }));
    Ok(AbortOnDropHandle::new(tokio::spawn(async {
        if let Err(error) = axum::serve(listener, routes).await {
            warn!(%error, "the HTTP server stopped");
        }
    })))
}

async fn ready(State(endpoints): State<Arc<Endpoints>>) -> (StatusCode, String) {
    let (mut code, mut report) = (StatusCode::OK, String::new());
    for Watched { name, relay, .. } in &endpoints.outboxes {
        let status = relay.status();
        if !status.is_ready() {
            code = StatusCode::SERVICE_UNAVAILABLE;
        }
        let state = match (status.database_ok, status.broker_ok, status.active) {
            (false, _, _) => "waiting for the database",
            (_, false, _) => "waiting for the broker",
            (_, _, true) => "active",
            (_, _, false) => "standing by",
        };
        report += &format!("{name}: {state}\n");
    }
    (code, report)
}

async fn render_metrics(State(endpoints): State<Arc<Endpoints>>) -> String {
    let mut counted_at = endpoints.counted_at.lock().await;
    if counted_at.is_none_or(|at| at.elapsed() > COUNTS_LAST) {
        join_all(endpoints.outboxes.iter().map(measure)).await;
        *counted_at = Some(Instant::now());
    }
    endpoints.prometheus.render()
}

async fn measure(Watched { name, relay, admin }: &Watched) {
    let set =
        |metric: &'static str, value: f64| gauge!(metric, "outbox" => name.clone()).set(value);
    let counts = timeout(COUNT_TIMEOUT, admin.counts()).await.ok().and_then(Result::ok);
    let status = relay.status();
    set("surehop_outbox_relay_active", u8::from(status.active).into());
    set("surehop_outbox_relay_ready", u8::from(status.is_ready()).into());
    // Unknown is NaN: a stale figure would hide a growing backlog.
    let known = |value: Option<f64>| value.unwrap_or(f64::NAN);
    let counts = counts.as_ref();
    set("surehop_outbox_backlog_rows", known(counts.map(|counts| counts.backlog() as f64)));
    set(
        "surehop_outbox_backlog_age_seconds",
        known(counts.map(|counts| counts.backlog_age.as_secs_f64())),
    );
    set("surehop_outbox_held_rows", known(counts.map(|counts| counts.held as f64)));
    set("surehop_outbox_parked_rows", known(counts.map(|counts| counts.parked as f64)));
    set("surehop_outbox_scheduled_rows", known(counts.map(|counts| counts.scheduled as f64)));
}
