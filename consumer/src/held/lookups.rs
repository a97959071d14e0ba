//! Asks whether keys are held, with one query for all who ask at once.
//!
//! Every keyed message asks. A set in memory would miss what another instance holds, and AMQP does not
//! say when a standby takes over.

use surehop_migrations::internal::{Session, sql};
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::table::{HeldKeys, explain};

const KEYS_AT_ONCE: usize = 100;
const MOST_KEYS_PREPARED: usize = 16;

type Question = (i64, oneshot::Sender<Result<bool, String>>);

pub(super) struct Lookups {
    /// Bounded by the consumer's concurrency.
    questions: mpsc::UnboundedSender<Question>,
    _answering: AbortOnDropHandle<()>,
}

impl Lookups {
    pub fn start(table: HeldKeys, queue: i64) -> Self {
        let (questions, mut asked) = mpsc::unbounded_channel::<Question>();
        let answering = tokio::spawn(async move {
            let mut session = table.database.session();
            let mut batch = Vec::new();
            while asked.recv_many(&mut batch, KEYS_AT_ONCE).await > 0 {
                let found = find(&table, &mut session, queue, &batch).await;
                for (key, answer) in batch.drain(..) {
                    let is_held = found.as_ref().map(|found| found.contains(&key));
                    let _ = answer.send(is_held.map_err(String::clone));
                }
            }
        });
        Self { questions, _answering: AbortOnDropHandle::new(answering) }
    }

    pub async fn is_held(&self, key: i64) -> Result<bool, String> {
        let (answer, answered) = oneshot::channel();
        let _ = self.questions.send((key, answer));
        // Otherwise every keyed message would wait for ever.
        answered.await.expect("the task that looks keys up has ended")
    }
}

/// Those of the keys that are held.
async fn find(
    table: &HeldKeys,
    session: &mut Session,
    queue: i64,
    keys: &[Question],
) -> Result<Vec<i64>, String> {
    let each = keys.iter().map(|&(key, _)| vec![("queue", queue.into()), ("key", key.into())]);
    let query = table.draft(sql!("find_held")).repeat(each);
    let query = if keys.len() <= MOST_KEYS_PREPARED { query.cached() } else { query.once() };
    session.integers(query).await.map_err(|error| explain(&error))
}
