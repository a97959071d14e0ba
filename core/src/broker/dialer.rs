use tokio::time::timeout;

use super::connection::Connection;
use crate::Backoff;
use crate::amqp::{ConnectOptions, Node};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Publishing,
    Consuming,
}

/// Opens connections, to whichever node answers.
#[derive(Debug)]
pub(super) struct Dialer {
    pub nodes: Vec<Box<dyn Node>>,
    pub name: String,
    pub options: ConnectOptions,
    pub backoff: Backoff,
}

impl Dialer {
    /// Tries each node once, beginning with number `first`. Gives the number of the one that
    /// answered, or else why each failed.
    pub async fn dial(&self, role: Role, first: usize) -> Result<(usize, Connection), String> {
        let name = match role {
            Role::Publishing => format!("{} (publishing)", self.name),
            Role::Consuming => format!("{} (consuming)", self.name),
        };
        let (limit, mut failures) = (self.options.timeout, Vec::new());
        for index in (0..self.nodes.len()).map(|n| (first + n) % self.nodes.len()) {
            let node = &self.nodes[index];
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
        for node in &self.nodes {
            if let Some(version) = node.version(&self.options).await {
                return Some(version);
            }
        }
        None
    }
}
