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
    /// Bounded by the consumer's prefetch. `None` if each must go by itself.
    waiting: Option<(mpsc::UnboundedSender<Write>, AbortOnDropHandle<()>)>,
}

impl Writes {
    pub fn start(redis: &Redis) -> Self {
        let waiting = redis.takes_pipelines().then(|| {
            let (waiting, arrivals) = mpsc::unbounded_channel();
            (waiting, AbortOnDropHandle::new(tokio::spawn(gather(redis.clone(), arrivals))))
        });
        Self { redis: redis.clone(), waiting }
    }

    /// Whether a `SET` has set its key.
    pub async fn set(&self, command: Cmd) -> Result<bool, RedisError> {
        let Some((waiting, _)) = &self.waiting else { return self.redis.command(&command).await };
        let (reply, answer) = oneshot::channel();
        let _ = waiting.send((command, reply));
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
    for (command, reply) in writes {
        commands.add_command(command);
        replies.push(reply);
    }
    match redis.pipeline(&commands).await {
        Ok(answers) => replies.into_iter().zip(answers).for_each(|(to, set)| _ = to.send(Ok(set))),
        Err(error) => replies.into_iter().for_each(|to| _ = to.send(Err(error.clone()))),
    }
}
