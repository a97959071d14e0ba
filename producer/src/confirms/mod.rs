//! The one path to the broker. This file admits publishes, `worker` decides what is sent when, by
//! the `risks` that it knows, and `channel` holds each `job` until its verdict.

mod channel;
mod job;
mod risks;
mod worker;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::Map;
use surehop_core::{Broker, Message};
use tokio::sync::oneshot::error::RecvError;
use tokio::sync::{Semaphore, mpsc, oneshot, watch};
use tokio::time::{Instant, timeout_at};

use crate::PublishError;
use job::{Job, Outcome};

/// How much may be in flight, and for how long.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Flow {
    pub timeout: Duration,
    pub max_in_flight: u32,
    pub max_bytes_in_flight: u32,
    pub resend: bool,
}

/// Resolves by the publish's deadline.
pub(crate) type Reply = Map<oneshot::Receiver<Outcome>, fn(Result<Outcome, RecvError>) -> Outcome>;

#[derive(Debug)]
pub(crate) struct Confirms {
    broker: Broker,
    /// Bounded by `room`.
    jobs: mpsc::UnboundedSender<Job>,
    /// Counts bytes. Each message takes at least `least_room`, which bounds their number too.
    room: Arc<Semaphore>,
    least_room: u32,
    all_room: u32,
    timeouts: Arc<AtomicU64>,
    closing: watch::Sender<()>,
}

impl Confirms {
    pub fn start(broker: &Broker, flow: Flow) -> Self {
        let (jobs, incoming) = mpsc::unbounded_channel();
        let (closing, closed) = watch::channel(());
        let timeouts = Arc::new(AtomicU64::new(0));
        let worker =
            worker::Worker::new(broker.clone(), flow.timeout, flow.resend, timeouts.clone());
        tokio::spawn(worker.run(incoming, closed));
        let all_room = flow.max_bytes_in_flight;
        Self {
            broker: broker.clone(),
            jobs,
            room: Arc::new(Semaphore::new(all_room as usize)),
            least_room: (all_room / flow.max_in_flight).max(1),
            all_room,
            timeouts,
            closing,
        }
    }

    pub async fn submit(
        &self,
        message: Box<Message>,
        header_bytes: usize,
        deadline: Instant,
    ) -> Result<Reply, PublishError> {
        let bytes = u32::try_from(message.body.len() + header_bytes).unwrap_or(u32::MAX);
        let room =
            self.room.clone().acquire_many_owned(bytes.clamp(self.least_room, self.all_room));
        let room = timeout_at(deadline, room).await.map_err(|_| self.timed_out())?;
        let closed = || PublishError::NotSent { reason: "the producer is closed".into() };
        let (reply, receiver) = oneshot::channel();
        let job = Job {
            message,
            header_bytes,
            deadline,
            reply: Some(reply),
            sent_before: false,
            in_doubt: None,
            suspect: false,
            _room: room.map_err(|_| closed())?,
        };
        self.jobs.send(job).map_err(|_| closed())?;
        Ok(receiver.map(|outcome| {
            outcome.unwrap_or_else(|_| {
                Err(PublishError::Unknown { reason: "the runtime stopped".into() })
            })
        }))
    }

    /// How many publishes have reached their deadline so far.
    pub fn timeouts(&self) -> u64 {
        self.timeouts.load(Ordering::Relaxed)
    }

    /// Whether a publish has timed out since `timeouts` was read, and the cause still holds.
    pub fn is_hopeless(&self, timeouts: u64) -> bool {
        self.timeouts() != timeouts && !self.broker.links().publishing().takes_publishes()
    }

    pub fn timed_out(&self) -> PublishError {
        self.timeouts.fetch_add(1, Ordering::Relaxed);
        self.not_sent()
    }

    pub fn not_sent(&self) -> PublishError {
        PublishError::NotSent { reason: self.broker.links().publishing().trouble() }
    }

    pub async fn close(&self) {
        self.room.close();
        self.closing.send_replace(());
        self.closing.closed().await;
    }
}
