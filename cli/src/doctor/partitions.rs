//! Checks that each partition of a queue has a consumer, and that no change of their number is left
//! unfinished.

use surehop_consumer::{Broker, Queue, Topology};

use super::findings::{Findings, Level};
use super::text::shell_quote;
use crate::{PartitionSummary, QueueSummary};

const CHECK: &str = "partitions";

pub(super) async fn check(
    broker: &Broker,
    queue: &QueueSummary,
    findings: &mut Findings,
) -> anyhow::Result<()> {
    let QueueSummary { name, consumers, partitions, .. } = queue;
    // This comes first, as an unfinished change may have deleted every partition. No consumer can
    // start during a change, so a queue that has one is not in the middle of any.
    if *consumers == 0 && name.len() <= Queue::LONGEST_PARTITIONED_NAME {
        let repartitioning = Topology::new().queue(Queue::new(name).repartitioning());
        if broker.declarer().presence(&repartitioning).await?
            == surehop_core::internal::Presence::There
        {
            let fix = format!(
                "let it finish, or run it again with the same number: surehop queue repartition {} NUMBER",
                shell_quote(name)
            );
            findings.problem(
                CHECK,
                format!("{name} is in the middle of a change, and no consumer can start"),
                fix,
            );
            return Ok(());
        }
    }
    if partitions.is_empty() {
        return Ok(());
    }
    let describe = |partition: &PartitionSummary| {
        format!(
            "{}: {} waiting, consumer {}",
            partition.number,
            partition.messages,
            partition.consumed_by()
        )
    };
    let found = format!(
        "{name} has {} ({})",
        partitions.len(),
        Vec::from_iter(partitions.iter().map(describe)).join("; ")
    );
    if *consumers > 0 && partitions.iter().any(|partition| partition.consumers == 0) {
        let fix = "a handover takes a few seconds; if a partition stays without a consumer, see the consumers' log";
        findings.add(Level::Warning, CHECK, found, fix);
    } else {
        findings.ok(CHECK, found);
    }
    Ok(())
}
