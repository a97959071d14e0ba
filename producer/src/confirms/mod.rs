//! The one path to the broker. This file admits publishes, `worker` decides what is sent when, and
//! `channel` pairs each with its confirm.

mod channel;
mod worker;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::FutureExt;
use futures_util::future::Map;
use surehop_core::{Broker, Message};
use tokio::sync::oneshot::error::RecvError;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch};
use tokio::time::{Instant, timeout_at};

use crate::{ProducerBuilder, PublishError};

type Outcome = Result<(), PublishError>;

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

#[derive(Debug)]
struct Job {
    message: Box<Message>,
    header_bytes: usize,
    deadline: Instant,
    /// `None` once the caller has an answer.
    reply: Option<oneshot::Sender<Outcome>>,
    /// Whether the broker may have it already.
    sent_before: bool,
    /// Why an earlier try got no verdict, if one did not.
    in_doubt: Option<Doubt>,
    /// Whether it was in flight when the broker closed a channel, and may have been the cause.
    suspect: bool,
    _room: OwnedSemaphorePermit,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Doubt {
    /// The broker closed the channel over this publish or a neighbour.
    ChannelClosed,
    /// The link was lost or silent.
    Outage,
}

impl Job {
    /// A refusal of a resend says nothing of the first try.
    fn answer(&mut self, outcome: Outcome) {
        let outcome = outcome.map_err(|error| match (&error, self.in_doubt) {
            (PublishError::Refused | PublishError::Unroutable { .. }, Some(_))
            | (
                PublishError::ExchangeNotFound { .. } | PublishError::Forbidden { .. },
                Some(Doubt::Outage),
            ) => PublishError::Unknown {
                reason: format!("a first try got no verdict, and a second failed ({error})"),
            },
            _ => error,
        });
        if let Some(reply) = self.reply.take() {
            // The caller may have stopped waiting.
            let _ = reply.send(outcome);
        }
    }

    fn give_up(&mut self, reason: &str) {
        let reason = reason.to_owned();
        self.answer(Err(if self.sent_before {
            PublishError::Unknown { reason }
        } else {
            PublishError::NotSent { reason }
        }));
    }

    fn is_wanted(&self) -> bool {
        self.reply.as_ref().is_some_and(|reply| !reply.is_closed())
    }
}

impl Confirms {
    pub fn start(settings: &ProducerBuilder) -> Self {
        let (jobs, incoming) = mpsc::unbounded_channel();
        let (closing, closed) = watch::channel(());
        let timeouts = Arc::new(AtomicU64::new(0));
        tokio::spawn(worker::Worker::new(settings, timeouts.clone()).run(incoming, closed));
        let all_room = settings.max_bytes_in_flight;
        Self {
            broker: settings.broker.clone(),
            jobs,
            room: Arc::new(Semaphore::new(all_room as usize)),
            least_room: (all_room / settings.max_in_flight).max(1),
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

    /// Grows whenever a publish reaches its deadline.
    pub fn timeouts(&self) -> u64 {
        self.timeouts.load(Ordering::Relaxed)
    }

    /// Whether a publish has timed out since `timeouts` was read, and the cause still holds.
    pub fn is_hopeless(&self, timeouts: u64) -> bool {
        self.timeouts() != timeouts && !self.broker.publishing().takes_publishes()
    }

    pub fn timed_out(&self) -> PublishError {
        self.timeouts.fetch_add(1, Ordering::Relaxed);
        self.not_sent()
    }

    pub fn not_sent(&self) -> PublishError {
        PublishError::NotSent { reason: self.broker.publishing().trouble() }
    }

    pub async fn close(&self) {
        self.room.close();
        self.closing.send_replace(());
        self.closing.closed().await;
    }
}
