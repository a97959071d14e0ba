//! Names each policy that harms a queue, with one that overrides it.

use std::collections::{BTreeMap, HashSet};

use surehop_consumer::Broker;
use surehop_core::internal::{Harm, Listed, Policy, Role, Severity, harms};

use super::{Findings, Level, literally, some_of, word};
use crate::{Deployment, QueueSummary};

const CHECK: &str = "policies";
/// A policy must set something. This suits every kind of queue and policy, and is never reached.
const HARMLESS: &str = r#"{"max-length":2000000000}"#;
const SHIELD_PRIORITY: i64 = 1000;

/// The policy that sets a key.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Source {
    is_operators: bool,
    label: String,
    priority: i64,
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
    let dead: HashSet<_> =
        queues.iter().filter(|queue| queue.holds_dead_letters).map(|queue| &queue.name).collect();
    let policies = api.policies(broker.vhost()).await;
    let mut found = BTreeMap::<_, (Harm, Vec<&str>)>::new();
    for queue in listed.iter().filter(|queue| !queue.is_exclusive()) {
        let role = if dead.contains(&queue.name) { Role::DeadLetters } else { queue.role() };
        for harm in harms(queue, role) {
            for source in sources(queue, &harm, policies.as_ref()) {
                let kind = (source, harm.key.clone(), role, harm.effect);
                found.entry(kind).or_insert_with(|| (harm.clone(), Vec::new())).1.push(&queue.name);
            }
        }
    }
    for ((source, ..), (harm, names)) in found {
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
    let kinds = [("policy", &queue.policy), ("operator policy", &queue.operator_policy)];
    let source = |(index, (kind, name)): (usize, (&str, &Option<String>))| {
        let name = name.as_ref()?;
        let known = policies.and_then(|all| all[index].iter().find(|policy| policy.name == *name));
        let sets_it =
            known.is_none_or(|policy| policy.definition.get(&harm.key) == Some(&harm.value));
        let (label, priority) =
            (format!("{kind} {name:?}"), known.map_or(0, |policy| policy.priority));
        sets_it.then_some(Source { is_operators: index == 1, label, priority })
    };
    let found: Vec<_> = kinds.into_iter().enumerate().filter_map(source).collect();
    let unnamed = || vec![Source { is_operators: false, label: queue.policy_names(), priority: 0 }];
    if found.is_empty() { unnamed() } else { found }
}

/// Only the policy of the highest priority counts, so a harmless one shields the queues.
fn shield(deployment: &Deployment, broker: &Broker, source: &Source, names: &[&str]) -> String {
    let prefix = format!("{}.", deployment.ladder.prefix());
    let others: Vec<_> =
        names.iter().filter(|name| !name.starts_with(&prefix) && !name.ends_with(".dlq")).collect();
    let (name, pattern) = match others.first() {
        None => ("surehop-shield".to_owned(), format!("^{}|\\.dlq$", literally(&prefix))),
        Some(first) => {
            let names: Vec<_> = others.iter().take(100).map(|name| literally(name)).collect();
            (format!("shield-{first}"), format!("^({})$", names.join("|")))
        }
    };
    let command = if source.is_operators { "set_operator_policy" } else { "set_policy" };
    let priority = source.priority.saturating_add(1).max(SHIELD_PRIORITY);
    let words = [broker.vhost(), &name, &pattern, HARMLESS].map(word).join(" ");
    format!("rabbitmqctl {command} --apply-to queues --priority {priority} -p {words}")
}
