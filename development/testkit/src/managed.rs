use crate::{Sandbox, Server, Servers};

/// A broker of one test's own, as an operator runs it: with the management API and policies.
#[derive(Debug)]
pub struct ManagedBroker {
    /// A corner of it.
    pub sandbox: Sandbox,
    /// The server.
    pub server: Server,
    _turn: Servers,
}

impl ManagedBroker {
    /// With these further lines in its configuration file.
    pub async fn start(settings: &[&str]) -> Self {
        let servers = Servers::take_turn().await;
        let mut server = servers.prepare("rabbitmq");
        let port = format!("management.tcp.port = {}", server.spare_port());
        let own = [&*port, "management.tcp.ip = 127.0.0.1", "collect_statistics_interval = 500"];
        server.start_with(&[&own, settings].concat()).await;
        Self { sandbox: Sandbox::on(&server.url()).await, server, _turn: servers }
    }

    /// The URL of its management API.
    pub fn management_url(&self) -> String {
        format!("http://guest:guest@127.0.0.1:{}", self.server.spare_port())
    }

    /// Sets the policy `limits` on the queues that `pattern` matches.
    pub async fn set_policy(&self, pattern: &str, definition: &str) {
        self.server
            .rabbitmqctl(&["set_policy", "--apply-to=queues", "limits", pattern, definition])
            .await;
    }

    /// Adds a login with these patterns to configure, write and read, and gives its URL.
    pub async fn login(&self, name: &str, [configure, write, read]: [&str; 3]) -> String {
        self.server.rabbitmqctl(&["add_user", name, "s3cret"]).await;
        self.server.rabbitmqctl(&["set_permissions", name, configure, write, read]).await;
        self.server.url().replace("//", &format!("//{name}:s3cret@"))
    }
}
