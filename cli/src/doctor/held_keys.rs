//! Names the queues whose keys wait for an operator.

use surehop_consumer::{HeldCounts, HeldKeys};

use super::findings::{Findings, Level};
use super::text::shell_quote;
use crate::internal::counted;

const CHECK: &str = "held keys";

pub(super) async fn check(held: &HeldKeys, findings: &mut Findings) {
    let queues = match held.counts().await {
        Ok(queues) => queues,
        Err(error) => {
            return findings.add(
                Level::Skipped,
                CHECK,
                error,
                "GRANT SELECT on surehop_inbox_held",
            );
        }
    };
    for HeldCounts { queue, keys, parked_keys, messages, .. } in queues {
        let found =
            format!("{queue} has {} behind {}", counted(messages, "message"), counted(keys, "key"));
        if parked_keys == 0 {
            findings.ok(CHECK, format!("{found}, which will be tried again"));
        } else {
            let fix = format!(
                "surehop held list --queue {}, then held replay or held discard",
                shell_quote(&queue)
            );
            findings.problem(CHECK, format!("{found}; parked: {parked_keys}"), fix);
        }
    }
    findings.otherwise_ok(CHECK, "none");
}
