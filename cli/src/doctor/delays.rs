//! Finds delayed messages that are due but cannot leave the ladder, and unused wait queues.

use surehop_consumer::internal::Sight;
use surehop_consumer::{Broker, QueueAdmin};
use surehop_core::internal::{Destination, Listed, Piece};

use super::findings::{Findings, Level};
use super::text::some_of;
use crate::internal::counted;
use crate::{Deployment, QueueSummary};

const HELD: &str = "held delays";
const COUNT_ON_THE_NODE: &str = "rabbitmqctl list_queues name messages | grep -F .exit.";

pub(super) async fn check(
    deployment: &Deployment,
    broker: &Broker,
    listed: Option<&[Listed]>,
    queues: &[QueueSummary],
    findings: &mut Findings,
) -> anyhow::Result<()> {
    let Some(listed) = listed else {
        return infer_held(deployment, broker, queues, findings).await;
    };
    count_held(listed, findings);
    let orphans = deployment.orphans(broker, listed).await?;
    if !orphans.is_empty() {
        let found = format!(
            "{} whose destination is gone: {}",
            counted(orphans.len() as u64, "wait queue"),
            some_of(orphans.iter().map(|orphan| &*orphan.name))
        );
        findings.add(Level::Warning, "unused wait queues", found, "surehop queue prune");
    }
    Ok(())
}

fn count_held(listed: &[Listed], findings: &mut Findings) {
    let mut uncounted = Vec::new();
    for exit in listed.iter().filter(|queue| queue.is_exit()) {
        match exit.messages {
            None => uncounted.push(&*exit.name),
            Some(0) => {}
            Some(held) => {
                let fix = "bind a queue for their routing key, or make room in it; the broker tries again every 3 minutes";
                findings.problem(HELD, format!("{} holds {held} that are due", exit.name), fix);
            }
        }
    }
    if !uncounted.is_empty() {
        let found =
            format!("the management API has no count for {}", some_of(uncounted.into_iter()));
        findings.add(Level::Skipped, HELD, found, COUNT_ON_THE_NODE);
    }
    findings.otherwise_ok(HELD, "none");
}

/// AMQP does not count held messages, but it shows an exit whose destination is gone.
async fn infer_held(
    deployment: &Deployment,
    broker: &Broker,
    queues: &[QueueSummary],
    findings: &mut Findings,
) -> anyhow::Result<()> {
    for QueueSummary { name, .. } in queues.iter().filter(|queue| !queue.exists) {
        let exit = deployment.ladder.name_of(&Piece::Exit(Destination::Queue(name.clone())));
        if let Sight::Seen(_) = QueueAdmin::new(broker).sight(&exit).await? {
            let found = format!("delays and retries for {name} are held in {exit}");
            findings.problem(HELD, found, format!("declare {name}"));
        }
    }
    let fix = format!("set SUREHOP_MANAGEMENT_URL, or run: {COUNT_ON_THE_NODE}");
    findings.add(Level::Skipped, HELD, "AMQP cannot count them", fix);
    Ok(())
}
