//! Names each policy that harms a queue, with one that overrides it.

use std::collections::{BTreeMap, HashSet};

use surehop_consumer::Broker;
use surehop_core::internal::{Harm, Listed, Policy, Role, Severity, harms};

use super::findings::{Findings, Level};
use super::text::{escape_regex, shell_quote, some_of};
use crate::{Deployment, QueueSummary};

const CHECK: &str = "policies";
/// A policy must set something. Every kind of queue and policy accepts this limit, and no queue
/// reaches it.
const HARMLESS: &str = r#"{"max-length":2000000000}"#;
const SHIELD_PRIORITY: i64 = 1000;
const MOST_NAMES_IN_PATTERN: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum PolicyKind {
    Ordinary,
    Operator,
}

/// The policy that sets a key.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Source {
    kind: PolicyKind,
    label: String,
    priority: i64,
}

/// Queues that are harmed for the same cause share one finding.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Cause {
    source: Source,
    key: String,
    role: Role,
    effect: &'static str,
}

struct Harmed<'a> {
    harm: Harm,
    queues: Vec<&'a str>,
}

pub(super) async fn check(
    deployment: &Deployment,
    broker: &Broker,
    listed: Option<&[Listed]>,
    queues: &[QueueSummary],
    findings: &mut Findings,
) {
    let Some((api, listed)) = deployment.api().zip(listed) else {
        return findings.add(
            Level::Skipped,
            CHECK,
            "AMQP does not show them",
            "set SUREHOP_MANAGEMENT_URL",
        );
    };
    let dead_letter_queues: HashSet<_> =
        queues.iter().filter(|queue| queue.holds_dead_letters).map(|queue| &queue.name).collect();
    let policies = api.policies(broker.server().vhost()).await;
    let mut by_cause = BTreeMap::new();
    for queue in listed.iter().filter(|queue| !queue.is_exclusive()) {
        let role =
            if dead_letter_queues.contains(&queue.name) { Role::DeadLetters } else { queue.role() };
        for harm in harms(queue, role) {
            for source in sources(queue, &harm, policies.as_ref()) {
                let cause = Cause { source, key: harm.key.clone(), role, effect: harm.effect };
                let harmed = by_cause
                    .entry(cause)
                    .or_insert_with(|| Harmed { harm: harm.clone(), queues: Vec::new() });
                harmed.queues.push(&queue.name);
            }
        }
    }
    for (Cause { source, .. }, Harmed { harm, queues: names }) in by_cause {
        let level = match harm.severity {
            Severity::Unknown => Level::Skipped,
            Severity::Trouble => Level::Warning,
            Severity::Breach => Level::Problem,
        };
        let found = format!("on {}, {} {harm}", some_of(names.iter().copied()), source.label);
        findings.add(level, CHECK, found, shield(deployment, broker, &source, &names));
    }
    if !listed.iter().all(Listed::knows_policies) {
        let found =
            "this broker gives a queue's policies only with its statistics, and has none for some";
        findings.add(
            Level::Skipped,
            CHECK,
            found,
            "rabbitmqctl list_queues name effective_policy_definition",
        );
    }
    findings.otherwise_ok(CHECK, "none harms a queue");
}

/// Both the policy and the operator policy may set the key, and then each must be overridden.
fn sources(queue: &Listed, harm: &Harm, policies: Option<&[Vec<Policy>; 2]>) -> Vec<Source> {
    let candidates = [
        (PolicyKind::Ordinary, &queue.policy, policies.map(|[ordinary, _]| ordinary)),
        (PolicyKind::Operator, &queue.operator_policy, policies.map(|[_, operator]| operator)),
    ];
    let mut sources = Vec::new();
    for (kind, name, all_of_kind) in candidates {
        let Some(name) = name else { continue };
        let policy = all_of_kind.and_then(|all| all.iter().find(|policy| policy.name == *name));
        // A policy whose definition cannot be read is assumed to set the key.
        if policy.is_none_or(|policy| policy.definition.get(&harm.key) == Some(&harm.value)) {
            let label = match kind {
                PolicyKind::Ordinary => format!("policy {name:?}"),
                PolicyKind::Operator => format!("operator policy {name:?}"),
            };
            sources.push(Source {
                kind,
                label,
                priority: policy.map_or(0, |policy| policy.priority),
            });
        }
    }
    if sources.is_empty() {
        sources.push(Source {
            kind: PolicyKind::Ordinary,
            label: queue.policy_names(),
            priority: 0,
        });
    }
    sources
}

/// The command that overrides `source` with a harmless policy. That works because only the policy
/// of the highest priority applies to a queue.
fn shield(deployment: &Deployment, broker: &Broker, source: &Source, names: &[&str]) -> String {
    let prefix = format!("{}.", deployment.ladder.prefix());
    let others: Vec<_> =
        names.iter().filter(|name| !name.starts_with(&prefix) && !name.ends_with(".dlq")).collect();
    let (name, pattern) = match others.first() {
        None => ("surehop-shield".to_owned(), format!("^{}|\\.dlq$", escape_regex(&prefix))),
        Some(first) => {
            let names: Vec<_> =
                others.iter().take(MOST_NAMES_IN_PATTERN).map(|name| escape_regex(name)).collect();
            (format!("shield-{first}"), format!("^({})$", names.join("|")))
        }
    };
    let command = match source.kind {
        PolicyKind::Ordinary => "set_policy",
        PolicyKind::Operator => "set_operator_policy",
    };
    let priority = source.priority.saturating_add(1).max(SHIELD_PRIORITY);
    let words = [broker.server().vhost(), &name, &pattern, HARMLESS].map(shell_quote).join(" ");
    format!("rabbitmqctl {command} --apply-to queues --priority {priority} -p {words}")
}
