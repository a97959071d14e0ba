//! Traces across the whole path, and the rules and dashboard against the metrics really exported.

use std::collections::HashSet;
use std::path::Path;

use opentelemetry::trace::{Status, TracerProvider};
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider};
use surehop_consumer::*;
use surehop_outbox_relay::Relay;
use surehop_testkit::*;
use tracing::Instrument;
use tracing_subscriber::layer::SubscriberExt;

use crate::console::Console;

fn in_project(path: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// On one thread, so that the subscriber of this test sees every task.
#[tokio::test]
async fn one_trace_runs_from_the_enqueue_through_relay_delay_and_retry() {
    let (sandbox, db) = (Sandbox::new().await, TestDatabase::migrated(Engine::Postgres).await);
    let exporter = InMemorySpanExporter::default();
    let provider = SdkTracerProvider::builder().with_simple_exporter(exporter.clone()).build();
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("test"));
    let _default = tracing::subscriber::set_default(tracing_subscriber::registry().with(layer));
    let (exchange, queue) = sandbox.route("due").await;
    let message = || Message::bytes("x").to(&exchange, "due").delay(millis(50));
    let checkout = async {
        db.enqueue([message().id("timer")]).await;
        sandbox.send([message().id("ladder")]).await;
    };
    checkout.instrument(tracing::info_span!("checkout")).await;

    let handler = async |delivery: Delivery<Raw>| {
        if delivery.retry_count() == 0 { Err("once".into()) } else { Ok(()) }
    };
    let consumer = Consumer::new(&sandbox.broker, &queue)
        .ladder(sandbox.ladder.clone())
        .retry(Retry::fixed(millis(20)));
    let named = |name: String| {
        exporter
            .get_finished_spans()
            .unwrap()
            .into_iter()
            .filter(|span| span.name == name)
            .collect::<Vec<_>>()
    };
    let done =
        || eventually("both ran twice", async || named(format!("process {queue}")).len() == 4);
    let (relayed, consumed) = tokio::join!(
        Relay::new(&db.database, &sandbox.broker).run(done()),
        consumer.run(handler, done())
    );
    assert!(relayed.is_ok() && consumed.is_ok());

    let trace = named("checkout".into())[0].span_context.trace_id();
    let [created, sent, processed] =
        [format!("create {exchange}"), format!("send {exchange}"), format!("process {queue}")]
            .map(named);
    assert_eq!((created.len(), sent.len()), (1, 2));
    for span in created.iter().chain(&sent).chain(&processed) {
        assert_eq!(span.span_context.trace_id(), trace, "{span:?}");
        assert!(
            span.attributes.contains(&opentelemetry::KeyValue::new("messaging.system", "rabbitmq"))
        );
    }
    assert_eq!(
        processed.iter().filter(|span| matches!(span.status, Status::Error { .. })).count(),
        2
    );
}

#[tokio::test]
async fn the_alert_rules_fire_on_trouble_only() {
    let promtool = || Process::command(in_project("development/testkit/program"));
    Process::succeed(
        promtool().args(["promtool", "check", "rules"]).arg(in_project("deploy/alerts.yml")),
    )
    .await;
    Process::succeed(
        promtool()
            .args(["promtool", "test", "rules"])
            .arg(in_project("cli/tests/cli/alert_cases.yml")),
    )
    .await;
    let runbook = std::fs::read_to_string(in_project("docs/runbook.md")).unwrap();
    let rules = std::fs::read_to_string(in_project("deploy/alerts.yml")).unwrap();
    for alert in rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(runbook.contains(&format!("## {alert}\n")), "{alert}");
    }
}

/// Users' queries name labels, so a release may add to these and never take away.
fn assert_labels_are_kept(samples: &str) {
    for (metrics, labels) in [
        ("surehop_publishes_total", &["outcome"][..]),
        ("surehop_outbox_enqueued_total", &["table"]),
        ("surehop_outbox_publishes_total", &["outbox", "outcome"]),
        ("surehop_outbox_backlog_", &["outbox"]),
        ("surehop_outbox_parked_rows", &["outbox"]),
        ("surehop_outbox_relay_", &["outbox"]),
        ("surehop_deliveries_total", &["queue", "outcome"]),
        ("surehop_dead_letters_total", &["queue", "cause"]),
        ("surehop_handler_seconds", &["queue"]),
        ("surehop_queue_", &["queue"]),
    ] {
        let lines: Vec<_> = samples.lines().filter(|line| line.starts_with(metrics)).collect();
        let has_all = |line: &&str| labels.iter().all(|label| line.contains(&format!("{label}=")));
        assert!(!lines.is_empty() && lines.iter().all(has_all), "{metrics}: {lines:?}");
    }
}

#[tokio::test]
async fn the_rules_and_the_dashboard_name_only_metrics_that_are_exported() {
    let (sandbox, db) = (Sandbox::new().await, TestDatabase::migrated(Engine::Postgres).await);
    let (queue, proxy) = (sandbox.queue("work").await, Proxy::to(&sandbox.url).await);
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new()
        .set_buckets(&[1.0])
        .unwrap()
        .build_recorder();
    let _default = metrics::set_default_local_recorder(&recorder);
    let broker = Broker::connect(&proxy.url).await.unwrap();
    db.enqueue([Message::bytes("x").to_queue(&queue)]).await;
    let dlq = format!("{queue}.dlq");
    let (parked, fatal) =
        (|| sandbox.until_depth(&dlq, 1), async |_: Delivery<Raw>| Err(Failure::fatal("no")));
    surehop_outbox_relay::LogAdmin::new(&db.database, Table::default()).set_up(&[]).await.unwrap();
    let relay = Relay::new(&db.database, &broker).follow_log();
    let handle = relay.handle();
    let (relayed, consumed) =
        tokio::join!(relay.run(parked()), Consumer::new(&broker, &queue).run(fatal, parked()));
    assert!(relayed.is_ok() && consumed.is_ok());
    handle.record_gauges().await;
    proxy.set(Link::Cut);
    eventually("the loss is counted", async || {
        recorder.handle().render().contains("connections_lost")
    })
    .await;

    let ledger = sandbox.partitioned("ledger", 1);
    let has_counted = eventually("its gauges are set", async || {
        let samples = recorder.handle().render();
        samples.contains("surehop_held_keys") && samples.contains("surehop_partitions_held")
    });
    let holding = Consumer::new(&sandbox.broker, ledger.clone()).hold_key(&db.database);
    sandbox.declare(Topology::new().queue(ledger.clone())).await;
    holding.run(fatal, has_counted).await.unwrap();

    let console = Console::start(&sandbox, &["--queue", &queue, "--queue", ledger.name()]).await;
    let scrape = async || console.get("/metrics").send().await.unwrap().text().await.unwrap();
    eventually("the console has counted", async || {
        scrape().await.contains(&format!("surehop_queue_dead_letters{{queue=\"{dlq}\"}} 1"))
    })
    .await;
    let names = |text: &str| -> HashSet<String> {
        let words = text.split(|c: char| !c.is_ascii_lowercase() && c != '_');
        words.filter(|word| word.starts_with("surehop_")).map(str::to_owned).collect()
    };
    let samples = recorder.handle().render() + &scrape().await;
    assert_labels_are_kept(&samples);
    // The worker's own gauge is checked by the chaos run, which reads it.
    let exported = names(&(samples + " surehop_worker_tasks"));
    for file in ["deploy/alerts.yml", "deploy/dashboard.json", "docs/telemetry.md"] {
        let used = names(&std::fs::read_to_string(in_project(file)).unwrap());
        assert!(
            used.len() > 5 && used.is_subset(&exported),
            "{file}: {:?}",
            used.difference(&exported)
        );
    }
}
