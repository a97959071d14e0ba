use std::pin::pin;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use lapin::{ChannelStatus, Event};
use tokio::time::timeout;
use tracing::{info, warn};

use super::channel::LapinChannel;
use super::errors::sorted;
use crate::amqp::{Channel, Connection, Error};

const RECHECK: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub(super) struct LapinConnection {
    lapin: lapin::Connection,
    channels: Mutex<Vec<ChannelStatus>>,
}

impl LapinConnection {
    pub fn new(lapin: lapin::Connection) -> Self {
        Self { lapin, channels: Mutex::default() }
    }

    fn open_channels(&self) -> MutexGuard<'_, Vec<ChannelStatus>> {
        let mut channels = self.channels.lock().unwrap_or_else(PoisonError::into_inner);
        channels.retain(ChannelStatus::connected);
        channels
    }
}

impl Connection for LapinConnection {
    fn is_connected(&self) -> bool {
        self.lapin.status().connected()
    }

    fn is_blocked(&self) -> bool {
        self.lapin.status().blocked()
    }

    fn open_channel(&self) -> BoxFuture<'_, Result<Box<dyn Channel>, Error>> {
        Box::pin(async {
            let channel = self.lapin.create_channel().await.map_err(sorted)?;
            self.open_channels().push(channel.status().clone());
            let frame_max = match self.lapin.configuration().frame_max() {
                0 => usize::MAX,
                negotiated => negotiated as usize,
            };
            Ok(Box::new(LapinChannel::new(channel, frame_max)) as _)
        })
    }

    fn has_open_channels(&self) -> bool {
        !self.open_channels().is_empty()
    }

    fn until_lost(&self) -> BoxFuture<'_, String> {
        Box::pin(async {
            let mut events = pin!(self.lapin.events_listener());
            let mut reason = "the connection was lost".to_owned();
            while self.is_connected() {
                // lapin lacks an event for some ways in which a connection ends, so this polls too.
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
        })
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async { drop(self.lapin.close(200, "closed".into()).await) })
    }
}
