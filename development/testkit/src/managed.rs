use std::sync::Arc;

use tokio::sync::OnceCell;

use crate::{Sandbox, Server, Servers, unique};

/// Started for the first test that wants a vhost. It ends with this process.
static SHARED: OnceCell<(Arc<Server>, Servers)> = OnceCell::const_new();

/// A broker as an operator runs it: with the management API and policies.
#[derive(Debug)]
pub struct ManagedBroker {
    /// A corner of the vhost.
    pub sandbox: Sandbox,
    /// The server.
    pub server: Arc<Server>,
    /// The vhost that is this test's alone.
    pub vhost: String,
    _turn: Option<Servers>,
}

impl ManagedBroker {
    /// A vhost of one test's own, on a broker that it shares and must not break.
    pub async fn vhost() -> Self {
        let start = async || {
            let servers = Servers::without_turn();
            (start_managed(&servers, &[]).await, servers)
        };
        let server = SHARED.get_or_init(start).await.0.clone();
        let vhost = unique("vhost");
        server.rabbitmqctl(&["add_vhost", &vhost]).await;
        server.rabbitmqctl(&["set_permissions", "-p", &vhost, "guest", ".*", ".*", ".*"]).await;
        let sandbox = Sandbox::on(&format!("{}/{vhost}", server.url())).await;
        Self { sandbox, server, vhost, _turn: None }
    }

    /// A whole broker, with these further lines in its configuration file.
    pub async fn start(settings: &[&str]) -> Self {
        let servers = Servers::take_turn().await;
        let server = start_managed(&servers, settings).await;
        let sandbox = Sandbox::on(&server.url()).await;
        Self { sandbox, server, vhost: "/".into(), _turn: Some(servers) }
    }

    /// The URL of its management API.
    pub fn management_url(&self) -> String {
        format!("http://guest:guest@127.0.0.1:{}", self.server.spare_port())
    }

    /// Runs a command of `rabbitmqctl` in the vhost.
    pub async fn rabbitmqctl(&self, arguments: &[&str]) -> String {
        self.server.rabbitmqctl(&[&["-p", &self.vhost], arguments].concat()).await
    }

    /// Sets the policy `limits` on the queues that `pattern` matches.
    pub async fn set_policy(&self, pattern: &str, definition: &str) {
        self.rabbitmqctl(&["set_policy", "--apply-to=queues", "limits", pattern, definition]).await;
    }

    /// Adds a login with these patterns to configure, write and read, and gives its URL. All
    /// vhosts share the names of logins.
    pub async fn login(&self, name: &str, [configure, write, read]: [&str; 3]) -> String {
        self.server.rabbitmqctl(&["add_user", name, "s3cret"]).await;
        self.rabbitmqctl(&["set_permissions", name, configure, write, read]).await;
        self.sandbox.url.replace("//", &format!("//{name}:s3cret@"))
    }
}

async fn start_managed(servers: &Servers, settings: &[&str]) -> Arc<Server> {
    let mut server = servers.prepare("rabbitmq");
    let port = format!("management.tcp.port = {}", server.spare_port());
    let own = [&*port, "management.tcp.ip = 127.0.0.1", "collect_statistics_interval = 500"];
    server.start_with(&[&own, settings].concat()).await;
    Arc::new(server)
}
