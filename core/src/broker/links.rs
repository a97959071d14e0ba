use std::sync::Arc;

use tokio_util::sync::{CancellationToken, DropGuard};

use super::declared::Declared;
use super::dialer::{Dialer, Role};
use super::link::Link;
use super::supervisor::Supervisor;

/// A broker's two connections. Dropping this closes them.
#[derive(Debug)]
pub struct Links {
    dialer: Arc<Dialer>,
    publishing: Link,
    consuming: Link,
    closing: CancellationToken,
    _close_on_drop: DropGuard,
}

/// A connection that nothing else uses. Dropping this closes it.
#[derive(Debug)]
pub struct PrivateLink {
    /// The connection.
    pub link: Link,
    _close_on_drop: DropGuard,
}

impl Links {
    pub(super) fn new(dialer: &Arc<Dialer>, declared: &Declared) -> Self {
        let closing = CancellationToken::new();
        let link = |role| {
            Link::new(Supervisor::new(role, dialer.clone(), declared.clone(), closing.clone()))
        };
        Self {
            dialer: dialer.clone(),
            publishing: link(Role::Publishing),
            consuming: link(Role::Consuming),
            _close_on_drop: closing.clone().drop_guard(),
            closing,
        }
    }

    /// Their name in the broker's list of connections.
    pub fn name(&self) -> &str {
        &self.dialer.name
    }

    /// The connection that a memory or disk alarm blocks.
    pub fn publishing(&self) -> &Link {
        &self.publishing
    }

    /// The connection for subscriptions and declarations.
    pub fn consuming(&self) -> &Link {
        &self.consuming
    }

    /// A further connection, for a subscription that may bring its connection down.
    pub fn private(&self) -> PrivateLink {
        let closing = self.closing.child_token();
        let supervisor = Supervisor::new(
            Role::Consuming,
            self.dialer.clone(),
            Declared::default(),
            closing.clone(),
        );
        PrivateLink { link: Link::new(supervisor), _close_on_drop: closing.drop_guard() }
    }

    /// Whether the application has closed them.
    pub fn is_closed(&self) -> bool {
        self.closing.is_cancelled()
    }

    pub(super) async fn close(&self) {
        self.closing.cancel();
        tokio::join!(self.publishing.closed(), self.consuming.closed());
    }
}
