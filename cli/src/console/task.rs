//! What a job does, and its outcome in words.

use std::sync::Arc;

use surehop_consumer::Queued;

use super::job::Outcome;
use super::samples::{Look, MOST_MATCHES, Samples, Sampling};
use crate::internal::number;
use crate::{
    Action, ActionError, Controls, Deployment, Ending, MessageChange, Question, Report, RowChange,
};

pub(super) enum Task {
    Look(Look),
    /// An action with no question before it.
    Act(Action),
    Answer(Arc<Question>),
}

impl Task {
    pub fn in_words(&self) -> String {
        match self {
            Self::Look(look) => look.in_words(),
            Self::Act(action) => action.to_string(),
            Self::Answer(question) => question.to_string(),
        }
    }

    pub fn action(&self) -> Option<&Action> {
        match self {
            Self::Look(_) => None,
            Self::Act(action) => Some(action),
            Self::Answer(question) => Some(question.action()),
        }
    }

    /// The word on the button that starts it again. An edit has none, as a link cannot carry its body.
    pub fn verb_to_repeat(&self) -> Option<&'static str> {
        match self.action() {
            None => Some("Look"),
            Some(Action::Messages(_, MessageChange::Edit(_))) => None,
            Some(action) => Some(action.verb()),
        }
    }

    pub async fn run(
        &self,
        deployment: &Deployment,
        controls: &Controls,
        samples: &Samples,
    ) -> Result<Outcome, ActionError> {
        let (action, counted, result) = match self {
            Self::Look(look) => return take_sample(look, deployment, controls, samples).await,
            Self::Act(action) => (action, None, action.run(deployment, controls).await),
            Self::Answer(question) => {
                (question.action(), Some(question.ids()), question.run(deployment, controls).await)
            }
        };
        if let Action::Messages(messages, _) = action {
            let hashes = counted.map(<[i64]>::to_vec).or_else(|| messages.hashes());
            update_samples(samples, messages.queue(), hashes, &result);
        }
        Ok(outcome(action, result?))
    }
}

async fn take_sample(
    look: &Look,
    deployment: &Deployment,
    controls: &Controls,
    samples: &Samples,
) -> Result<Outcome, ActionError> {
    let (pass, _turn) = look.messages.pass(deployment, controls).await?;
    let mut sampling = Sampling::new(look);
    let add = |queued: Queued| {
        sampling.add(&queued);
        Ok(())
    };
    let tally = pass.count(MOST_MATCHES).look(add).await?;
    samples.keep(sampling.finish(&tally));
    let mut text = format!("saw {} of {}", number(tally.seen), number(tally.depth));
    if !look.search.is_empty() {
        text += &format!(", and found {}", number(tally.done));
    }
    Ok(if tally.stopped { Outcome::Stopped(text) } else { Outcome::Done(text) })
}

/// A queue's samples stay of use only if it is known which messages have left it.
fn update_samples(
    samples: &Samples,
    queue: &str,
    hashes: Option<Vec<i64>>,
    result: &Result<Report, ActionError>,
) {
    match (result, hashes) {
        (Err(ActionError::Stopped), _) => {}
        (Err(error), _) if error.is_delivery_limit() => {}
        (Ok(report), Some(hashes)) if report.done == hashes.len() as u64 => {
            samples.remove(queue, &hashes);
        }
        _ => samples.forget(queue),
    }
}

fn outcome(action: &Action, report: Report) -> Outcome {
    let so_far = format!("{} of {} done", number(report.done), number(report.wanted));
    let mut done = format!("{} done", number(report.done));
    match report.ending {
        Ending::Failed(reason) => return Outcome::Failed(reason),
        Ending::Stopped => return Outcome::Stopped(format!("{so_far}; the rest stay as they are")),
        Ending::Done if report.done < report.wanted => {
            return Outcome::Failed(format!("{so_far}; the rest no longer wait in the queue"));
        }
        Ending::AtLimit => done += ", which is the most for one action",
        Ending::Done => {}
    }
    if let Action::Rows(_, RowChange::Retry) = action {
        done += "; one that fails again shows under Retrying before it is parked";
    }
    Outcome::Done(done)
}
