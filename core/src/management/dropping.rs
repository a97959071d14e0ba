//! Keeps delays and dead letters out of a queue from which a policy would drop them.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::{Api, Harm, Role, harms};

const ANSWER_LASTS: Duration = Duration::from_secs(10);
/// A message waits for the answer.
const PATIENCE: Duration = Duration::from_secs(2);
const MOST_REMEMBERED: usize = 10_000;

/// What the management API has lately said of each queue.
#[derive(Debug, Default)]
pub(crate) struct DroppingPolicies(Mutex<Answers>);

type Answers = HashMap<String, (Option<String>, Instant)>;

impl DroppingPolicies {
    /// Names the policy and the way out. `None` also if the API does not say.
    pub async fn of(&self, api: &Api, vhost: &str, queue: &str) -> Option<String> {
        let last = self.answers().get(queue).cloned();
        match last {
            Some((answer, at)) if at.elapsed() < ANSWER_LASTS => answer,
            last => {
                let answer = match timeout(PATIENCE, ask(api, vhost, queue)).await {
                    Ok(Ok(answer)) => answer,
                    _ => last.and_then(|(answer, _)| answer),
                };
                let mut answers = self.answers();
                if answers.len() >= MOST_REMEMBERED {
                    answers.clear();
                }
                answers.insert(queue.to_owned(), (answer.clone(), Instant::now()));
                answer
            }
        }
    }

    fn answers(&self) -> MutexGuard<'_, Answers> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn ask(api: &Api, vhost: &str, name: &str) -> Result<Option<String>, String> {
    let Some(queue) = api.queue(vhost, name).await? else { return Ok(None) };
    let role = if queue.is_wait_queue() { Role::Wait } else { Role::DeadLetters };
    Ok(harms(&queue, role).into_iter().find(Harm::drops_what_waits).map(|harm| {
        format!("on {name:?}, {} {harm}; `surehop doctor` gives the fix", queue.policy_names())
    }))
}
