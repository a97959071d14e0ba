//! Checks that a queue has a dead-letter route, and that the route leads somewhere.

use surehop_consumer::{Broker, QueueAdmin};
use surehop_core::internal::{Destination, Listed};

use super::findings::{Findings, Level};
use super::text::{escape_regex, shell_quote};
use crate::partitions::{ByName, by_name};

pub(super) const ROUTES: &str = "dead-letter routes";

pub(super) struct Routes<'a> {
    broker: &'a Broker,
    pub admin: QueueAdmin,
    /// Every queue by its name, if there is a management API.
    pub listed: Option<ByName<'a>>,
}

impl<'a> Routes<'a> {
    pub fn new(broker: &'a Broker, listed: Option<&'a [Listed]>) -> Self {
        Self { broker, admin: QueueAdmin::new(broker), listed: listed.map(by_name) }
    }

    /// Only a queue with a single active consumer can have partitions. Asking for a partition that is
    /// not there would leave an error in the broker's log. Asking this right after `check` does not.
    pub async fn may_be_single_active(&self, queue: &str) -> anyhow::Result<bool> {
        Ok(match self.listed.as_ref().and_then(|all| all.get(queue)) {
            Some(listed) => listed.has_single_active_consumer(),
            None => self.admin.settings(queue).await?.may_be_single_active(),
        })
    }

    pub async fn check(&self, queue: &str, findings: &mut Findings) -> anyhow::Result<()> {
        let listed = self.listed.as_ref().and_then(|all| all.get(queue));
        let settings;
        let route = match listed {
            Some(listed) => listed.dead_letter_route(),
            None => {
                settings = self.admin.settings(queue).await?;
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
                let found = format!(
                    "{queue} has none{unless}: what expires or keeps coming back is dropped"
                );
                findings.problem(
                    ROUTES,
                    found,
                    how_to_add_route(self.broker.server().vhost(), queue),
                );
                return Ok(());
            }
        };
        let exists = match (&target, &self.listed) {
            (Destination::Queue(name), Some(all)) => all.contains_key(name.as_str()),
            _ => self.broker.declarer().has(&target.as_existing()).await?,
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
}

fn how_to_add_route(vhost: &str, queue: &str) -> String {
    let pattern = format!("^{}$", escape_regex(queue));
    let policy = serde_json::json!({
        "dead-letter-exchange": "",
        "dead-letter-routing-key": format!("{queue}.dlq"),
    });
    let arguments = [vhost, queue, &pattern, &policy.to_string()].map(shell_quote).join(" ");
    format!("declare {queue}.dlq, and run: rabbitmqctl set_policy --apply-to queues -p {arguments}")
}
