//! Whose fault it is when a connection ends before the worker's answer.
//!
//! A restart looks the same as a message that kills the worker. So a message whose request broke is
//! sent alone from then on, and uses retries only if that keeps breaking.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use reqwest::Url;
use surehop_consumer::{Delivery, Failure, Raw};
use tokio::net::TcpStream;
use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use tokio::time::timeout;

use super::MOST_REMEMBERED;

/// How often a message's request may break before that uses a retry.
const FREE_BREAKS: u32 = 3;
/// A TCP proxy, such as Docker's, accepts a connection even if the worker is down, and then closes
/// it. So the worker counts as up only if a connection stays open for this long.
const STAYS_OPEN: Duration = Duration::from_millis(200);

pub struct Breaks {
    /// The worker's host and port.
    address: String,
    /// Whether a request has broken since the worker was last seen.
    may_be_down: AtomicBool,
    /// How often each message's request has broken.
    counts: Mutex<HashMap<i64, u32>>,
    /// Requests share this lock, and one that is sent alone has it to itself.
    in_flight: RwLock<()>,
}

/// The right to send one request.
pub struct Turn<'a> {
    breaks: &'a Breaks,
    delivery: &'a Delivery<Raw>,
    _among_others: Option<RwLockReadGuard<'a, ()>>,
    alone: Option<RwLockWriteGuard<'a, ()>>,
}

pub fn down(why: impl Display) -> Failure {
    Failure::unavailable(format!("cannot reach the worker: {why}"))
}

impl Breaks {
    pub fn new(url: &Url) -> Self {
        let (host, port) = (url.host_str(), url.port_or_known_default());
        Self {
            address: format!("{}:{}", host.unwrap_or_default(), port.unwrap_or_default()),
            may_be_down: AtomicBool::new(false),
            counts: Mutex::default(),
            in_flight: RwLock::new(()),
        }
    }

    pub async fn turn<'a>(&'a self, delivery: &'a Delivery<Raw>) -> Result<Turn<'a>, Failure> {
        let (_among_others, alone) = if self.has_broken(delivery) {
            (None, Some(self.in_flight.write().await))
        } else {
            (Some(self.in_flight.read().await), None)
        };
        if self.may_be_down.load(Relaxed) {
            self.find_worker().await?;
            self.may_be_down.store(false, Relaxed);
        }
        Ok(Turn { breaks: self, delivery, _among_others, alone })
    }

    fn has_broken(&self, delivery: &Delivery<Raw>) -> bool {
        let counts = self.counts();
        !counts.is_empty() && counts.contains_key(&delivery.identity())
    }

    /// It sends nothing, as a worker might take any request for a message.
    async fn find_worker(&self) -> Result<(), Failure> {
        let connecting = timeout(super::CONNECT_TIMEOUT, TcpStream::connect(&self.address));
        let connection = connecting.await.map_err(down)?.map_err(down)?;
        match timeout(STAYS_OPEN, connection.peek(&mut [0])).await {
            Ok(Ok(0) | Err(_)) => Err(down("its port closes each connection at once")),
            Ok(Ok(_)) | Err(_) => Ok(()),
        }
    }

    fn counts(&self) -> MutexGuard<'_, HashMap<i64, u32>> {
        self.counts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Turn<'_> {
    pub fn answered(&self) {
        if self.alone.is_some() {
            self.breaks.counts().remove(&self.delivery.identity());
        }
    }

    /// Says whether this break is still free.
    pub fn broke(&self) -> bool {
        self.breaks.may_be_down.store(true, Relaxed);
        let mut counts = self.breaks.counts();
        if counts.len() >= MOST_REMEMBERED {
            counts.clear();
        }
        let count = counts.entry(self.delivery.identity()).or_default();
        *count = count.saturating_add(1);
        *count <= FREE_BREAKS
    }
}
