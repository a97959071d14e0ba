use std::time::Duration;

use surehop_consumer::{Broker, QueueAdmin};
use surehop_core::internal::{Destination, Piece};

use super::{Findings, Level, word};
use crate::management::Listed;
use crate::{Deployment, QueueSummary};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const ROUTES: &str = "dead-letter routes";
const HELD: &str = "held delays";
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

async fn examine(
    deployment: &Deployment,
    broker: &Broker,
    findings: &mut Findings,
) -> anyhow::Result<()> {
    let link = broker.consuming();
    let answers = async { link.first_attempt().await.is_ok() && link.channel().await.is_some() };
    anyhow::ensure!(
        tokio::time::timeout(CONNECT_TIMEOUT, answers).await == Ok(true),
        link.trouble()
    );
    match broker.version().await {
        Some(version) => findings.version("broker", "RabbitMQ", &version, &[3, 10]),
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
    let queues = deployment.summarise(listed.as_deref().unwrap_or_default()).await?;
    for queue in &queues {
        let QueueSummary { name, messages, .. } = queue;
        if !queue.exists {
            findings.problem(
                "queues",
                format!("{name} does not exist"),
                "start its consumer, or run: surehop topology apply FILE",
            );
        } else if !queue.holds_dead_letters {
            route(
                broker,
                name,
                listed.iter().flatten().find(|listed| listed.name == *name),
                findings,
            )
            .await?;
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
        findings.otherwise_ok("dead letters", "none");
    }
    match listed {
        Some(listed) => count_held_delays(&listed, findings),
        None => infer_held_delays(deployment, broker, &queues, findings).await?,
    }
    Ok(())
}

async fn route(
    broker: &Broker,
    queue: &str,
    listed: Option<&Listed>,
    findings: &mut Findings,
) -> anyhow::Result<()> {
    let settings;
    let route = match listed {
        Some(listed) => listed.dead_letter_route(),
        None => {
            settings = QueueAdmin::new(broker).settings(queue).await?;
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
            let pattern: String = queue
                .chars()
                .map(|c| if c.is_ascii_punctuation() { format!("\\{c}") } else { c.into() })
                .collect();
            let policy = serde_json::json!({"dead-letter-exchange": "", "dead-letter-routing-key": format!("{queue}.dlq")});
            let words = [broker.vhost(), queue, &format!("^{pattern}$"), &policy.to_string()]
                .map(word)
                .join(" ");
            findings.problem(ROUTES, found, format!("declare {queue}.dlq, and run: rabbitmqctl set_policy --apply-to queues -p {words}"));
            return Ok(());
        }
    };
    if !broker.has(&target.as_existing()).await? {
        let found = format!(
            "{queue} dead-letters to {}, which does not exist",
            target.to_string().replacen('.', " ", 1)
        );
        findings.problem(
            ROUTES,
            found,
            "restart its consumer, or run: surehop topology apply FILE",
        );
    }
    Ok(())
}

fn count_held_delays(listed: &[Listed], findings: &mut Findings) {
    for exit in listed.iter().filter(|queue| queue.is_exit()) {
        if let Some(held @ 1..) = exit.messages {
            let fix = "bind a queue for their routing key, or make room in it; the broker tries again every 3 minutes";
            findings.problem(HELD, format!("{} holds {held} that are due", exit.name), fix);
        }
    }
    findings.otherwise_ok(HELD, "none");
}

/// AMQP does not count held messages, but it shows an exit whose destination is gone.
async fn infer_held_delays(
    deployment: &Deployment,
    broker: &Broker,
    queues: &[QueueSummary],
    findings: &mut Findings,
) -> anyhow::Result<()> {
    for QueueSummary { name, .. } in queues.iter().filter(|queue| !queue.exists) {
        let exit = deployment.ladder.name_of(&Piece::Exit(Destination::Queue(name.clone())));
        if QueueAdmin::new(broker).stats(&exit).await?.is_some() {
            findings.problem(
                HELD,
                format!("delays and retries for {name} are held in {exit}"),
                format!("declare {name}"),
            );
        }
    }
    let fix = "set SUREHOP_MANAGEMENT_URL, or run: rabbitmqctl list_queues name messages | grep -F .exit.";
    findings.add(Level::Skipped, HELD, "AMQP cannot count them", fix);
    Ok(())
}
