use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::Role;
use crate::topology::{Destination, Piece};
use crate::{Ladder, Topology};

/// A queue as the management API lists it.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Listed {
    /// Its name.
    pub name: String,
    /// Unlike AMQP's count, it includes those that cannot be dead-lettered yet. It is some seconds
    /// old, and may be missing.
    pub messages: Option<u64>,
    /// Those of them that consumers hold.
    pub messages_unacknowledged: Option<u64>,
    /// Its consumers, where the broker collects statistics.
    pub consumers: Option<u32>,
    /// The queues that its dead-letter exchange leads to, once they are traced.
    #[serde(skip)]
    pub dead_letter_targets: Vec<String>,
    /// The tag of its active consumer, where the broker says.
    #[serde(deserialize_with = "text_or_none")]
    pub single_active_consumer_tag: Option<String>,
    /// The policy that applies to it.
    pub policy: Option<String>,
    /// The operator policy that applies to it.
    pub operator_policy: Option<String>,
    #[serde(rename = "type")]
    kind: String,
    exclusive: Option<bool>,
    arguments: Value,
    /// Both policies merged. Some versions write an empty one as a list or as text.
    effective_policy_definition: Value,
    #[serde(skip)]
    operator_policy_is_unknown: bool,
}

fn text_or_none<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    Ok(Value::deserialize(from)?.as_str().filter(|text| !text.is_empty()).map(str::to_owned))
}

impl Listed {
    /// Whether it was declared with a single active consumer.
    pub fn has_single_active_consumer(&self) -> bool {
        *self.argument("single-active-consumer") == true
    }

    /// Whether it belongs to one connection.
    pub fn is_exclusive(&self) -> bool {
        self.exclusive == Some(true)
    }

    /// Whether it is a quorum queue.
    pub fn is_quorum(&self) -> bool {
        self.kind == "quorum"
    }

    /// Whether it is a part of any ladder.
    pub fn is_wait_queue(&self) -> bool {
        self.argument("message-ttl").is_number() && Ladder::names_a_wait_queue(&self.name)
    }

    /// Whether it is the last wait queue before a destination, where nothing should stay.
    pub fn is_exit(&self) -> bool {
        self.is_wait_queue() && *self.argument("message-ttl") == 0
    }

    /// What it is for, as far as its name and arguments tell.
    pub fn role(&self) -> Role {
        let is_terminal = self.argument("dead-letter-exchange").is_null();
        if self.is_wait_queue() {
            Role::Wait
        } else if is_terminal && [".dlq", ".parked"].iter().any(|end| self.name.ends_with(end)) {
            Role::DeadLetters
        } else if *self.argument("single-active-consumer") == true {
            Role::Ordered
        } else {
            Role::Work
        }
    }

    /// If it is an exit or a tier of `ladder`: its topology, and the destination that it serves.
    pub fn last_piece_of(&self, ladder: &Ladder) -> Option<(Topology, Destination)> {
        let destination = match self.argument("dead-letter-exchange").as_str()? {
            "" => Destination::Queue(self.argument("dead-letter-routing-key").as_str()?.into()),
            exchange => Destination::Exchange(exchange.into()),
        };
        let wait = Duration::from_millis(self.argument("message-ttl").as_u64()?);
        let pieces = [Piece::Exit(destination.clone()), Piece::Tier(wait, destination.clone())];
        let topology = ladder.lanes().iter().find_map(|ladder| {
            let piece = pieces.iter().find(|piece| ladder.name_of(piece) == self.name)?;
            Some(ladder.topology(piece))
        });
        Some((topology?, destination))
    }

    /// The exchange and the fixed routing key, by an argument or by a policy.
    pub fn dead_letter_route(&self) -> Option<(&str, Option<&str>)> {
        let setting = |key: &str| self.argument(key).as_str().or(self.by_policy(key).as_str());
        Some((setting("dead-letter-exchange")?, setting("dead-letter-routing-key")))
    }

    /// Where its dead letters wait. With a TTL, a queue may dead-letter to a work queue as a way to
    /// delay, so then the target's name must say what it is.
    pub fn dead_letter_queues(&self) -> impl Iterator<Item = &str> {
        let direct = self
            .dead_letter_route()
            .and_then(|(exchange, key)| key.filter(|_| exchange.is_empty()));
        let may_delay = self.has_ttl();
        let says_so = |name: &str| {
            ["dlq", "dlx", "dead", "error", "fail", "park"]
                .iter()
                .any(|word| name.to_lowercase().contains(word))
        };
        let targets = direct.into_iter().chain(self.dead_letter_targets.iter().map(String::as_str));
        targets.filter(move |name| !may_delay || says_so(name))
    }

    /// Whether messages leave it by themselves after a while, as those of a retry queue do.
    pub fn passes_messages_on(&self) -> bool {
        self.has_ttl() && self.dead_letter_route().is_some()
    }

    fn has_ttl(&self) -> bool {
        !self.argument("message-ttl").is_null() || !self.by_policy("message-ttl").is_null()
    }

    /// The argument `x-KEY`, or null.
    pub fn argument(&self, key: &str) -> &Value {
        &self.arguments[format!("x-{key}")]
    }

    /// What its policies set `key` to, or null.
    pub fn by_policy(&self, key: &str) -> &Value {
        &self.effective_policy_definition[key]
    }

    pub(super) fn policy_settings(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.effective_policy_definition.as_object().into_iter().flatten()
    }

    /// Whether [`by_policy`](Self::by_policy) tells all.
    pub fn knows_policies(&self) -> bool {
        !self.effective_policy_definition.is_null() && !self.operator_policy_is_unknown
    }

    /// Such as `policy "limits"`.
    pub fn policy_names(&self) -> String {
        match (&self.policy, &self.operator_policy) {
            (Some(name), None) => format!("policy {name:?}"),
            (None, Some(name)) => format!("operator policy {name:?}"),
            (Some(name), Some(other)) => format!("policy {name:?} or operator policy {other:?}"),
            (None, None) => "a policy".into(),
        }
    }

    /// Fills in the effective policy from the list of policies. If that leaves it unknown, takes it
    /// from the queue's statistics, which come second as they are some seconds old.
    #[cfg(feature = "management")]
    pub(super) fn learn_policies(
        &mut self,
        with_statistics: Option<&Self>,
        policies: Option<&[Vec<super::Policy>; 2]>,
    ) {
        if let Some([policies, operators]) = policies {
            let own = policies.iter().find(|policy| Some(&policy.name) == self.policy.as_ref());
            let definition = own.map(|policy| policy.definition.clone()).unwrap_or_default();
            self.effective_policy_definition = definition.into();
            self.operator_policy_is_unknown = !operators.is_empty();
        }
        if !self.knows_policies()
            && let Some(other) = with_statistics
            && other.knows_policies()
            && other.policy == self.policy
        {
            self.effective_policy_definition = other.effective_policy_definition.clone();
            self.operator_policy.clone_from(&other.operator_policy);
            self.operator_policy_is_unknown = false;
        }
    }
}
