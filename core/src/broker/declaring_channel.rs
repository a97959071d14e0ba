use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::timeout;

use super::connection::Connection;
use crate::TopologyError;
use crate::amqp::{self, Call, Channel};

/// Quorum queues can take seconds each to create on a busy cluster.
const CALL_TIMEOUT: Duration = Duration::from_secs(60);

/// What the broker said to a call.
pub(super) type Answer = Result<(), amqp::Error>;

/// Where channels come from: a link, or a new connection that its link does not offer yet.
pub(super) trait ChannelSource: Sync {
    fn open(&self) -> BoxFuture<'_, Option<Box<dyn Channel>>>;

    /// The likeliest reason why no channel or no answer came.
    fn why_unavailable(&self) -> String;
}

/// A channel for calls on the topology. Each refusal closes it, so the next call opens a new one.
pub(super) struct DeclaringChannel<'a> {
    source: &'a dyn ChannelSource,
    channel: Option<Box<dyn Channel>>,
}

impl<'a> DeclaringChannel<'a> {
    pub fn new(source: &'a dyn ChannelSource) -> Self {
        Self { source, channel: None }
    }

    /// Waits for the connection, so that work with no calls in it also fails without one.
    pub async fn reach(&mut self) -> Result<(), TopologyError> {
        self.call(|_| Box::pin(async { Ok(()) })).await.map(drop)
    }

    /// An error means that the broker gave no answer.
    pub async fn call(
        &mut self,
        call: impl FnOnce(&dyn Channel) -> Call<()>,
    ) -> Result<Answer, TopologyError> {
        let source = self.source;
        let last_used = self.channel.take();
        // Boxed, or an application's future would be nested too deeply for the compiler.
        let attempt = Box::pin(async {
            let channel = match last_used.filter(|channel| channel.is_open()) {
                Some(channel) => channel,
                None => source.open().await?,
            };
            Some((call(&*channel).await, channel))
        });
        let Ok(Some((answer, channel))) = timeout(CALL_TIMEOUT, attempt).await else {
            return Err(TopologyError::Unavailable(source.why_unavailable()));
        };
        self.channel = Some(channel);
        Ok(answer)
    }
}

impl ChannelSource for Connection {
    fn open(&self) -> BoxFuture<'_, Option<Box<dyn Channel>>> {
        Box::pin(async { self.channel().await.ok() })
    }

    fn why_unavailable(&self) -> String {
        "the connection gave no answer".into()
    }
}
