use std::collections::HashMap;
use std::time::Duration;

use surehop_consumer::{Broker, QueueAdmin};
use surehop_core::internal::{Destination, Listed};

use super::{Findings, Level, delays, literally, policies, some_of, word};
use crate::{Deployment, QueueSummary, Survey};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const ROUTES: &str = "dead-letter routes";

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
    let link = broker.consuming();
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
    match broker.version().await {
        Some(version) => findings.version("broker", "RabbitMQ", &version.to_string(), &[3, 10]),
        None => findings.add(
            Level::Warning,
            "broker",
            "it names no version",
            "use RabbitMQ 3.10 or later",
        ),
    }
    let listed = deployment.discover().await.unwrap_or_else(|error| {
        findings.problem("management API", error, "check SUREHOP_MANAGEMENT_URL and its login");
        None
    });
    let Survey { queues, hidden } = deployment.summarise(listed.as_deref()).await?;
    if !hidden.is_empty() {
        let found =
            format!("this login may not see {}", some_of(hidden.iter().map(String::as_str)));
        findings.add(Level::Skipped, "queues", found, "give it read permission on them");
    }
    let by_name: Option<HashMap<_, _>> =
        listed.as_ref().map(|all| all.iter().map(|queue| (&*queue.name, queue)).collect());
    let admin = QueueAdmin::new(broker);
    for queue in &queues {
        let QueueSummary { name, messages, .. } = queue;
        if !queue.exists {
            findings.problem(
                "queues",
                format!("{name} does not exist"),
                "start its consumer, or run: surehop topology apply FILE",
            );
        } else if !queue.holds_dead_letters {
            route(broker, &admin, name, by_name.as_ref(), findings).await?;
            if *messages > 0 && queue.consumers == 0 {
                findings.add(
                    Level::Warning,
                    "queues",
                    format!("{name} holds {messages} and has no consumer"),
                    "start its consumer",
                );
            }
        } else if *messages > 0 {
            let fix = format!("surehop dlq list --dlq {}, then dlq replay or dlq drop", word(name));
            findings.problem("dead letters", format!("{name} holds {messages}"), fix);
        }
    }
    if queues.iter().all(|queue| queue.holds_dead_letters) && listed.is_none() {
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

async fn route(
    broker: &Broker,
    admin: &QueueAdmin,
    queue: &str,
    all: Option<&HashMap<&str, &Listed>>,
    findings: &mut Findings,
) -> anyhow::Result<()> {
    let listed = all.and_then(|all| all.get(queue));
    let settings;
    let route = match listed {
        Some(listed) => listed.dead_letter_route(),
        None => {
            settings = admin.settings(queue).await?;
            if settings.dead_letter_route().is_none() && !settings.complete {
                let found = format!("the settings of {queue} cannot be read");
                findings.add(Level::Skipped, ROUTES, found, "set SUREHOP_MANAGEMENT_URL");
                return Ok(());
            }
            settings.dead_letter_route()
        }
    };
    let target = match route {
        Some(("", key)) => Destination::Queue(key.unwrap_or(queue).to_owned()),
        Some((exchange, _)) => Destination::Exchange(exchange.to_owned()),
        None => {
            let unless = if listed.is_some() { "" } else { ", unless a policy gives it one" };
            let found =
                format!("{queue} has none{unless}: what expires or keeps coming back is dropped");
            let pattern = literally(queue);
            let policy = serde_json::json!({"dead-letter-exchange": "", "dead-letter-routing-key": format!("{queue}.dlq")});
            let words = [broker.vhost(), queue, &format!("^{pattern}$"), &policy.to_string()]
                .map(word)
                .join(" ");
            findings.problem(ROUTES, found, format!("declare {queue}.dlq, and run: rabbitmqctl set_policy --apply-to queues -p {words}"));
            return Ok(());
        }
    };
    let exists = match (&target, all) {
        (Destination::Queue(name), Some(all)) => all.contains_key(&**name),
        _ => broker.has(&target.as_existing()).await?,
    };
    if !exists {
        let (kind, name) = match &target {
            Destination::Queue(name) => ("queue", name),
            Destination::Exchange(name) => ("exchange", name),
        };
        let found = format!("{queue} dead-letters to {kind} {name}, which does not exist");
        findings.problem(
            ROUTES,
            found,
            "restart its consumer, or run: surehop topology apply FILE",
        );
    }
    Ok(())
}
