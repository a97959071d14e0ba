//! One connection of a link. It is *exhausted* once it cannot open a channel, as at the broker's
//! `channel_max`, and the supervisor then replaces it.

use std::time::Duration;

use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::amqp::{self, Channel, ErrorKind};

const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
const RECHECK: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub(super) struct Connection {
    pub amqp: Box<dyn amqp::Connection>,
    /// It opens no further channel. Those that it has still work.
    pub exhausted: CancellationToken,
}

impl Connection {
    pub fn new(amqp: Box<dyn amqp::Connection>) -> Self {
        Self { amqp, exhausted: CancellationToken::new() }
    }

    /// After an error, this connection is either lost or exhausted.
    pub async fn channel(&self) -> Result<Box<dyn Channel>, amqp::Error> {
        let error = match self.amqp.open_channel().await {
            Ok(channel) => return Ok(channel),
            Err(error) => error,
        };
        if !error.is_refusal() && error.kind != ErrorKind::NoChannelLeft {
            // Most likely the connection is being lost, which its status shows a moment later.
            sleep(RECHECK).await;
        }
        if self.amqp.is_connected() {
            self.exhausted.cancel();
        }
        Err(error)
    }

    pub async fn until_unused(&self) {
        // The first wait also lets the channels that are being opened arrive.
        loop {
            sleep(RECHECK).await;
            if !self.amqp.has_open_channels() {
                return;
            }
        }
    }

    /// Best effort: a blocked connection never answers.
    pub async fn close(&self) {
        if self.amqp.is_connected() {
            let _ = timeout(CLOSE_TIMEOUT, self.amqp.close()).await;
        }
    }
}
