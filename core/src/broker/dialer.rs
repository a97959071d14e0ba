use std::sync::{Arc, Mutex, PoisonError};

use tokio::time::timeout;

use super::connection::Connection;
use crate::Backoff;
use crate::amqp::lapin::Address;
use crate::amqp::{ConnectOptions, Node, Tls};
use crate::renewal::Renewal;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Publishing,
    Consuming,
}

/// Opens connections, to whichever node answers.
#[derive(Debug)]
pub(super) struct Dialer {
    pub nodes: Nodes,
    pub renewal: Option<Renewal>,
    pub name: String,
    pub options: ConnectOptions,
    pub backoff: Backoff,
}

/// The addresses as they were last given.
#[derive(Debug, Default)]
pub(super) struct Nodes {
    list: Mutex<Arc<[Box<dyn Node>]>>,
    pub vhost: String,
}

impl Nodes {
    pub fn new(nodes: impl IntoIterator<Item = Box<dyn Node>>) -> Self {
        let list: Arc<[_]> = nodes.into_iter().collect();
        Self { vhost: list.first().map_or("/", |node| node.vhost()).into(), list: list.into() }
    }

    pub fn current(&self) -> Arc<[Box<dyn Node>]> {
        self.list.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn replace(&self, urls: &str, tls: &Tls) -> Result<(), String> {
        let addresses = Address::parse_list(urls, tls)?;
        if addresses.first().is_some_and(|first| first.vhost() != self.vhost) {
            return Err(format!("it names another vhost than {}", self.vhost));
        }
        let nodes = addresses.into_iter().map(|address| Box::new(address) as _).collect();
        *self.list.lock().unwrap_or_else(PoisonError::into_inner) = nodes;
        Ok(())
    }
}

impl Dialer {
    /// Tries each node once, beginning with number `first`. Gives the number of the one that
    /// answered, or else why each failed.
    pub async fn dial(&self, role: Role, first: usize) -> Result<(usize, Connection), String> {
        let name = match role {
            Role::Publishing => format!("{} (publishing)", self.name),
            Role::Consuming => format!("{} (consuming)", self.name),
        };
        if let Some(renewal) = &self.renewal {
            let take = |urls: &str| self.nodes.replace(urls, &self.options.tls);
            renewal.ask("the broker", self.options.timeout, take).await;
        }
        let nodes = self.nodes.current();
        let limit = self.options.timeout;
        let mut failures = Vec::new();
        for index in (0..nodes.len()).map(|n| (first + n) % nodes.len()) {
            let node = &nodes[index];
            match timeout(limit, node.connect(name.clone(), &self.options)).await {
                Ok(Ok(connection)) => return Ok((index, Connection::new(connection))),
                Ok(Err(error)) => failures.push(format!("{node}: {error}")),
                Err(_) => failures.push(format!("{node}: no answer in {limit:?}")),
            }
        }
        Err(failures.join("; "))
    }

    /// The version of RabbitMQ on the first node that answers.
    pub async fn version(&self) -> Option<String> {
        for node in self.nodes.current().iter() {
            if let Some(version) = node.version(&self.options).await {
                return Some(version);
            }
        }
        None
    }
}
