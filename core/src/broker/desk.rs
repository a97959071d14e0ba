use std::time::Duration;

use futures_util::future::BoxFuture;
use lapin::Channel;
use tokio::time::timeout;

use super::connection::Connection;
use super::link::Link;
use crate::TopologyError;

/// Quorum queues can take seconds each to create on a busy cluster.
const CALL_TIMEOUT: Duration = Duration::from_secs(60);

/// Makes one call on the topology after another. Each refusal closes its channel, so the next call
/// gets a new one.
pub(crate) struct Desk<'a> {
    source: Source<'a>,
    channel: Option<Channel>,
}

#[derive(Clone, Copy)]
enum Source<'a> {
    Link(&'a Link),
    /// One that its link does not offer yet.
    Connection(&'a Connection),
}

impl<'a> Desk<'a> {
    pub(super) fn of(link: &'a Link) -> Self {
        Self { source: Source::Link(link), channel: None }
    }

    pub(super) fn on(connection: &'a Connection) -> Self {
        Self { source: Source::Connection(connection), channel: None }
    }

    /// Waits for the connection, so that work with no calls in it also fails without one.
    pub async fn reach(&mut self) -> Result<(), TopologyError> {
        self.call(|_| Box::pin(async { Ok(()) })).await.map(drop)
    }

    /// The inner result is the broker's answer. `call` is boxed, or an application's future would
    /// be nested too deeply for the compiler.
    pub async fn call<'c>(
        &mut self,
        call: impl FnOnce(Channel) -> BoxFuture<'c, lapin::Result<()>>,
    ) -> Result<lapin::Result<()>, TopologyError> {
        let (source, open) = (self.source, self.channel.take());
        let attempt = Box::pin(async {
            let channel = match open.filter(|channel| channel.status().connected()) {
                Some(channel) => channel,
                None => source.channel().await?,
            };
            Ok::<_, TopologyError>((call(channel.clone()).await, channel))
        });
        let (answer, channel) =
            timeout(CALL_TIMEOUT, attempt).await.map_err(|_| source.unavailable())??;
        self.channel = Some(channel);
        Ok(answer)
    }
}

impl Source<'_> {
    async fn channel(self) -> Result<Channel, TopologyError> {
        let channel = match self {
            Self::Link(link) => link.channel().await,
            Self::Connection(connection) => connection.channel().await.ok(),
        };
        channel.map(|channel| channel.amqp).ok_or_else(|| self.unavailable())
    }

    fn unavailable(self) -> TopologyError {
        TopologyError::Unavailable(match self {
            Self::Link(link) => link.trouble(),
            Self::Connection(_) => "the connection gave no answer".into(),
        })
    }
}
