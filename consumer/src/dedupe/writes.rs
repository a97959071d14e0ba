//! Sends the claims and marks that are ready at one moment in one round trip. None waits for an
//! earlier trip to end.

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use redis::{Cmd, Pipeline};
use surehop_core::{Redis, RedisError};
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

const MOST_AT_ONCE: usize = 500;

type Write = (Cmd, oneshot::Sender<Result<bool, RedisError>>);

pub(super) struct Writes {
    redis: Redis,
    /// Bounded by the consumer's prefetch.
    waiting: mpsc::UnboundedSender<Write>,
    _gathering: AbortOnDropHandle<()>,
}

impl Writes {
    pub fn start(redis: &Redis) -> Self {
        let (waiting, arrivals) = mpsc::unbounded_channel();
        let gathering = AbortOnDropHandle::new(tokio::spawn(gather(redis.clone(), arrivals)));
        Self { redis: redis.clone(), waiting, _gathering: gathering }
    }

    /// Whether a `SET` has set its key.
    pub async fn set(&self, command: Cmd) -> Result<bool, RedisError> {
        if !self.redis.takes_pipelines() {
            return self.redis.command(&command).await;
        }
        let (reply, answer) = oneshot::channel();
        let _ = self.waiting.send((command, reply));
        answer.await.unwrap_or_else(|ended| Err(RedisError::Unavailable(ended.to_string())))
    }
}

async fn gather(redis: Redis, mut arrivals: mpsc::UnboundedReceiver<Write>) {
    let mut trips = FuturesUnordered::new();
    loop {
        tokio::select! {
            Some(first) = arrivals.recv() => {
                // Those that were started with the first get their turn.
                tokio::task::yield_now().await;
                let others = std::iter::from_fn(|| arrivals.try_recv().ok());
                trips.push(send(&redis, [first].into_iter().chain(others).take(MOST_AT_ONCE).collect()));
            }
            Some(()) = trips.next() => {}
            else => return,
        }
    }
}

async fn send(redis: &Redis, writes: Vec<Write>) {
    let (mut commands, mut replies) = (Pipeline::with_capacity(writes.len()), Vec::new());
    for (command, reply) in writes.into_iter().filter(|(_, reply)| !reply.is_closed()) {
        commands.add_command(command);
        replies.push(reply);
    }
    if replies.is_empty() {
        return;
    }
    match redis.pipeline(&commands).await {
        Ok(answers) => replies.into_iter().zip(answers).for_each(|(to, set)| _ = to.send(Ok(set))),
        Err(error) => replies.into_iter().for_each(|to| _ = to.send(Err(error.clone()))),
    }
}
