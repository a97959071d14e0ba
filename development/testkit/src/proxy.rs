use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use crate::soon;

/// How the proxy treats traffic.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Link {
    /// Passes it on, this much later in each direction.
    Open(Duration),
    /// Closes every connection.
    Cut,
    /// Keeps it, and passes it on when the link opens again.
    Stalled,
    /// Drops it and closes nothing. Connections that it hits stay silent for good.
    Swallowing,
}

type Rewrite = fn(Vec<u8>) -> Vec<u8>;

/// A TCP proxy on loopback that a test can break.
#[derive(Debug)]
pub struct Proxy {
    /// The server's URL, through the proxy.
    pub url: String,
    shared: Arc<Shared>,
    _listener: AbortOnDropHandle<()>,
}

#[derive(Debug)]
struct Shared {
    /// The host and port behind it.
    server: Mutex<String>,
    link: watch::Sender<Link>,
    rewrite: Rewrite,
    records: bool,
    /// By connection.
    from_clients: Mutex<Vec<Vec<u8>>>,
}

impl Proxy {
    /// In front of the server at `url`.
    pub async fn to(url: &str) -> Self {
        Self::rewriting(url, |bytes| bytes).await
    }

    /// Like [`to`](Self::to), but each piece that a client sends goes through `rewrite`.
    pub async fn rewriting(url: &str, rewrite: Rewrite) -> Self {
        Self::start(url, rewrite, true).await
    }

    /// Like [`to`](Self::to), but it keeps no record of what was sent, for long runs.
    pub async fn forgetful(url: &str) -> Self {
        Self::start(url, |bytes| bytes, false).await
    }

    async fn start(url: &str, rewrite: Rewrite, records: bool) -> Self {
        let mut url = Url::parse(url).unwrap();
        let server = Mutex::new(host_and_port(&url));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        url.set_host(Some("127.0.0.1")).unwrap();
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        let link = watch::Sender::new(Link::Open(Duration::ZERO));
        let shared =
            Arc::new(Shared { server, link, rewrite, records, from_clients: Mutex::default() });
        let accept = shared.clone();
        let listener = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(connect(client, accept.clone()));
            }
        });
        Self { url: url.into(), shared, _listener: AbortOnDropHandle::new(listener) }
    }

    /// Changes how traffic is treated.
    pub fn set(&self, link: Link) {
        self.shared.link.send_replace(link);
    }

    /// Passes traffic on again.
    pub fn restore(&self) {
        self.set(Link::Open(Duration::ZERO));
    }

    /// Closes every connection, and then lets new ones through.
    pub async fn interrupt(&self) {
        self.set(Link::Cut);
        soon("the proxy's connections to close", self.shared.link.closed()).await;
        self.restore();
    }

    /// Leads new connections to the server at `url`, as an address that moves in a failover does.
    pub fn redirect(&self, url: &str) {
        *self.shared.server.lock().unwrap() = host_and_port(&Url::parse(url).unwrap());
    }

    /// All that clients have sent, as they sent it, one connection after the other.
    pub fn sent(&self) -> Vec<u8> {
        self.shared.from_clients.lock().unwrap().concat()
    }

    /// How many bytes were sent on the connections that have sent this text.
    pub fn traffic_beside(&self, text: &str) -> usize {
        let connections = self.shared.from_clients.lock().unwrap();
        connections
            .iter()
            .filter(|sent| String::from_utf8_lossy(sent).contains(text))
            .map(Vec::len)
            .sum()
    }

    /// How often clients have sent this text.
    pub fn count_sent(&self, text: &str) -> usize {
        String::from_utf8_lossy(&self.sent()).matches(text).count()
    }
}

fn host_and_port(url: &Url) -> String {
    format!("{}:{}", url.host_str().unwrap(), url.port().expect("the URL needs a port"))
}

async fn connect(client: TcpStream, shared: Arc<Shared>) -> std::io::Result<()> {
    let server = shared.server.lock().unwrap().clone();
    let server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) =
        (client.into_split(), server.into_split());
    let index = {
        let mut connections = shared.from_clients.lock().unwrap();
        connections.push(Vec::new());
        connections.len() - 1
    };
    let note = |bytes: Vec<u8>| {
        if shared.records {
            shared.from_clients.lock().unwrap()[index].extend(&bytes);
        }
        (shared.rewrite)(bytes)
    };
    let mut link = shared.link.subscribe();
    tokio::select! {
        biased;
        _ = link.wait_for(|link| *link == Link::Cut) => Ok(()),
        result = pump(from_client, to_server, &shared, note) => result,
        result = pump(from_server, to_client, &shared, |bytes| bytes) => result,
    }
}

async fn pump(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    shared: &Shared,
    change: impl Fn(Vec<u8>) -> Vec<u8>,
) -> std::io::Result<()> {
    let (sender, mut pieces) = mpsc::channel(1024);
    let read = async move {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            let _ = sender.send((Instant::now(), change(buffer[..length].to_vec()))).await;
        }
        Ok(())
    };
    let write = async {
        let (mut link, mut swallowed) = (shared.link.subscribe(), false);
        while let Some((came, piece)) = pieces.recv().await {
            let now = link.wait_for(|link| *link != Link::Stalled).await.map(|link| *link).unwrap();
            match now {
                Link::Open(Duration::ZERO) if !swallowed => to.write_all(&piece).await?,
                Link::Open(delay) if !swallowed => {
                    sleep_until(came + delay).await;
                    to.write_all(&piece).await?;
                }
                _ => swallowed = true,
            }
        }
        if swallowed { std::future::pending().await } else { Ok(()) }
    };
    tokio::try_join!(read, write).map(drop)
}
