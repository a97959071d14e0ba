use std::time::Duration;

use surehop_consumer::Broker;

use super::findings::{Findings, Level};
use super::routes::{ROUTES, Routes};
use super::text::{shell_quote, some_of};
use super::{delays, partitions, policies};
use crate::alarms::{ALARM, ALARM_FIX};
use crate::{Deployment, QueueSummary, Survey};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const DEEP: u32 = 1000;
const NAME_QUEUES: &str = "name them with --queue, or set SUREHOP_MANAGEMENT_URL";

pub(super) async fn check(deployment: &Deployment) -> Findings {
    let mut findings = Findings::default();
    match &deployment.broker {
        None => findings.add(Level::Skipped, "broker", "none was given", "set AMQP_URL"),
        Some(broker) => {
            if let Err(error) = examine(deployment, broker, &mut findings).await {
                findings.problem(
                    "broker",
                    error,
                    "check the address, vhost and login in AMQP_URL, and that RabbitMQ runs",
                );
            }
        }
    }
    findings
}

pub(super) async fn reach(broker: &Broker) -> anyhow::Result<()> {
    let link = broker.links().consuming();
    let answers = async { link.first_attempt().await.is_ok() && link.channel().await.is_some() };
    anyhow::ensure!(
        tokio::time::timeout(CONNECT_TIMEOUT, answers).await == Ok(true),
        link.trouble()
    );
    Ok(())
}

async fn examine(
    deployment: &Deployment,
    broker: &Broker,
    findings: &mut Findings,
) -> anyhow::Result<()> {
    reach(broker).await?;
    match broker.server().version().await {
        Some(version) => findings.version("broker", "RabbitMQ", &version.to_string(), &[3, 10]),
        None => findings.add(
            Level::Warning,
            "broker",
            "it names no version",
            "use RabbitMQ 3.10 or later",
        ),
    }
    match deployment.has_alarm().await {
        Some(true) => findings.problem("alarms", ALARM, ALARM_FIX),
        Some(false) => findings.ok("alarms", "none"),
        None => findings.add(
            Level::Skipped,
            "alarms",
            "the broker tells only those who may publish",
            "set SUREHOP_MANAGEMENT_URL",
        ),
    }
    let listed = deployment.discover().await.unwrap_or_else(|error| {
        findings.problem("management API", error, "check SUREHOP_MANAGEMENT_URL and its login");
        None
    });
    let Survey { mut queues, hidden } = deployment.summarise(listed.as_deref()).await?;
    if !hidden.is_empty() {
        let found =
            format!("this login may not see {}", some_of(hidden.iter().map(String::as_str)));
        findings.add(Level::Skipped, "queues", found, "give it read permission on them");
    }
    let routes = Routes::new(broker, listed.as_deref());
    for queue in &mut queues {
        if !queue.exists {
            findings.problem(
                "queues",
                format!("{} does not exist", queue.name),
                "start its consumer, or run: surehop topology apply FILE",
            );
        } else if queue.holds_dead_letters {
            check_dead_letters(queue, findings);
        } else {
            routes.check(&queue.name, findings).await?;
            if routes.may_be_single_active(&queue.name).await? {
                deployment.partitions.add_to(queue, &routes.admin, routes.listed.as_ref()).await?;
                partitions::check(broker, queue, findings).await?;
            }
            check_consumers(queue, findings);
        }
    }
    let knows_work_queues =
        listed.is_some() || queues.iter().any(|queue| !queue.holds_dead_letters);
    if !knows_work_queues {
        for check in ["dead letters", ROUTES] {
            findings.add(Level::Skipped, check, "AMQP cannot list queues", NAME_QUEUES);
        }
    } else {
        findings.otherwise_ok(ROUTES, "every queue has one");
        let none =
            if hidden.is_empty() { "none" } else { "none in the queues that this login sees" };
        findings.otherwise_ok("dead letters", none);
    }
    policies::check(deployment, broker, listed.as_deref(), &queues, findings).await;
    delays::check(deployment, broker, listed.as_deref(), &queues, findings).await?;
    Ok(())
}

fn check_consumers(queue: &QueueSummary, findings: &mut Findings) {
    let QueueSummary { name, messages, consumers, .. } = queue;
    if *messages > 0 && *consumers == 0 {
        let found = format!("{name} holds {messages} and has no consumer");
        findings.add(Level::Warning, "queues", found, "start its consumer");
    } else if *messages >= DEEP {
        let fix =
            "if that does not fall, see its consumers' log: their worker or database may be down";
        findings.add(Level::Warning, "queues", format!("{name} holds {messages}"), fix);
    }
}

fn check_dead_letters(queue: &QueueSummary, findings: &mut Findings) {
    let QueueSummary { name, messages, .. } = queue;
    if *messages > 0 {
        let fix =
            format!("surehop dlq list --dlq {}, then dlq replay or dlq drop", shell_quote(name));
        findings.problem("dead letters", format!("{name} holds {messages}"), fix);
    }
}
