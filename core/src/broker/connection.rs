//! One TCP connection. It is worn once it cannot open a channel, as at the broker's `channel_max`,
//! and must then be replaced.

use std::pin::pin;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::StreamExt;
use lapin::{ChannelStatus, ErrorKind, Event};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
const RECHECK: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub(crate) struct Connection {
    amqp: lapin::Connection,
    channels: Mutex<Vec<ChannelStatus>>,
    /// It opens no further channel. Those that it has still work.
    pub(super) worn: CancellationToken,
}

/// A new channel.
#[derive(Debug)]
pub struct Channel {
    /// The channel itself.
    pub amqp: lapin::Channel,
    /// The largest frame that its connection takes.
    pub frame_max: usize,
}

impl Connection {
    pub(super) fn new(amqp: lapin::Connection) -> Self {
        Self { amqp, channels: Mutex::default(), worn: CancellationToken::new() }
    }

    pub(super) fn is_connected(&self) -> bool {
        self.amqp.status().connected()
    }

    pub(super) fn is_blocked(&self) -> bool {
        self.amqp.status().blocked()
    }

    /// After an error, this connection is either lost or worn.
    pub async fn channel(&self) -> lapin::Result<Channel> {
        let error = match self.amqp.create_channel().await {
            Ok(amqp) => {
                self.open_channels().push(amqp.status().clone());
                let negotiated = self.amqp.configuration().frame_max() as usize;
                let frame_max = if negotiated == 0 { usize::MAX } else { negotiated };
                return Ok(Channel { amqp, frame_max });
            }
            Err(error) => error,
        };
        if !error.is_amqp_soft_error() && !matches!(error.kind(), ErrorKind::ChannelsLimitReached) {
            // Most likely it is being lost, which lapin shows a moment later.
            sleep(RECHECK).await;
        }
        if self.is_connected() {
            self.worn.cancel();
        }
        Err(error)
    }

    fn open_channels(&self) -> MutexGuard<'_, Vec<ChannelStatus>> {
        let mut channels = self.channels.lock().unwrap_or_else(PoisonError::into_inner);
        channels.retain(ChannelStatus::connected);
        channels
    }

    pub(super) async fn until_unused(&self) {
        // The first wait also lets the channels that are being opened arrive.
        loop {
            sleep(RECHECK).await;
            if self.open_channels().is_empty() {
                return;
            }
        }
    }

    /// Gives the reason.
    pub(super) async fn until_lost(&self) -> String {
        let mut events = pin!(self.amqp.events_listener());
        let mut reason = "the connection was lost".to_owned();
        while self.is_connected() {
            // lapin has no event for every way in which a connection ends, so look at it as well.
            match timeout(RECHECK, events.next()).await {
                Ok(Some(Event::Error(error))) if !error.is_amqp_soft_error() => {
                    reason = format!("the connection was lost: {error}");
                }
                Ok(Some(Event::ConnectionBlocked(cause))) => {
                    warn!(%cause, "RabbitMQ blocked publishing")
                }
                Ok(Some(Event::ConnectionUnblocked)) => info!("RabbitMQ unblocked publishing"),
                Ok(None) => break,
                Ok(Some(_)) | Err(_) => {}
            }
        }
        reason
    }

    pub(super) async fn close(&self) {
        if self.is_connected() {
            // A blocked connection never answers, and closing is best effort anyway.
            let _ = timeout(CLOSE_TIMEOUT, self.amqp.close(200, "closed".into())).await;
        }
    }
}
