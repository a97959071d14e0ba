//! Puts a running consumer together from its settings. Only this file knows every gate.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use surehop_producer::Producer;
use tokio::time::sleep;

use crate::engine::{Gate, Job, Meters, Wiring};
use crate::handler::AnyHandler;
use crate::rate_limit::RateLimit;
use crate::settings::Settings;
use crate::slots::Slots;
use crate::tenants::{TenantEntry, TenantLimits, TenantStart};
use crate::unreadable::ParksUnreadable;
use crate::{ConsumeError, partitions};

pub(crate) struct Assembly {
    wiring: Wiring,
    job: Job,
    replaying: Option<BoxFuture<'static, ()>>,
}

impl Assembly {
    pub fn new(settings: Settings, handler: AnyHandler) -> Self {
        let mut job = Job {
            name: settings.queue.name().to_owned(),
            rules: settings.rules(),
            gates: gates(&settings),
            handler,
            time_limit: settings.batch_size.is_none().then(|| settings.time_for_handler()),
            breaker: settings.breaker,
            meters: Arc::new(Meters::new(settings.queue.name())),
        };
        let Settings { broker, queue, control, ladder, tag, on_dead_letter, grace, .. } = settings;
        control.tune(|tuning| tuning.prefetch_is_fixed = queue.has_single_active_consumer());
        let producer = Producer::builder(&broker).ladder(ladder.clone()).forwarding().build();
        let holding = settings.holding.map(|open| open(broker.server().vhost(), queue.name()));
        let holds = holding.as_ref().map(|holding| holding.store.clone());
        let wiring =
            Wiring { broker, queue, control, producer, ladder, tag, on_dead_letter, grace, holds };

        let mut replaying = None;
        if let Some(holding) = holding {
            replaying = Some((holding.replay)(wiring.replays(&job)));
            // Only deliveries pass this gate. It would stop every replay, whose key is always held.
            job.gates.insert(0, holding.gate);
        }
        Self { wiring, job, replaying }
    }

    /// Until a stop is complete, or has taken longer than the grace period.
    pub async fn run(self) -> Result<(), ConsumeError> {
        let Self { wiring, job, replaying } = self;
        let Wiring { queue, control, grace, .. } = &wiring;
        let consume = async {
            let result = match queue.partition_count() {
                Some(count) => partitions::run(&wiring, &job, count).await,
                None => wiring.event_loop(&job, queue.clone(), control.clone()).run(*grace).await,
            };
            control.stop();
            result
        };
        let replay = async {
            let Some(replaying) = replaying else { return };
            let grace_over = async {
                control.stopping().cancelled().await;
                sleep(*grace).await;
            };
            tokio::select! {
                () = replaying => {}
                () = grace_over => {}
            }
        };
        let (result, ()) = tokio::join!(consume, replay);
        result
    }
}

/// What every run passes before the handler, in this order.
fn gates(settings: &Settings) -> Vec<Arc<dyn Gate>> {
    let Settings { queue, control, .. } = settings;
    let limits_for = |tenants| Arc::new(TenantLimits::new(tenants, settings.max_postponement));
    let tenant_limits = settings.tenants.clone().map(limits_for);

    let mut gates: Vec<Arc<dyn Gate>> = vec![Arc::new(ParksUnreadable)];
    if queue.partition_count().is_some() {
        gates.push(Arc::new(partitions::ParksStandIns));
    }
    if let Some(limits) = &tenant_limits {
        gates.push(Arc::new(TenantEntry(limits.clone())));
    }
    if queue.partition_count().is_some() || settings.holding.is_some() {
        gates.push(Arc::new(Slots::new(control.clone(), settings.batch_size.unwrap_or(1))));
    }
    // Before the rate limit, so that a duplicate uses no permit.
    #[cfg(feature = "redis")]
    if let Some(dedupe) = settings.dedupe.clone() {
        let vhost = settings.broker.server().vhost();
        gates.push(Arc::new(crate::dedupe::DedupeGate::new(dedupe, vhost, queue.name())));
    }
    gates.push(Arc::new(RateLimit::new(control.clone())));
    if let Some(limits) = tenant_limits {
        gates.push(Arc::new(TenantStart(limits)));
    }
    gates
}
