//! Changes rows of a table, a few at a time.

use surehop_outbox_relay::{DatabaseError, Limiter};

use super::controls::{Controls, Progress};
use super::error::ActionError;
use super::report::Ending;
use crate::internal::{number, with_fix};

/// The most rows for one action, as their ids are all in memory.
pub(super) const MOST_ROWS: usize = 1_000_000;

/// Passes `ids` to `change`, up to `step_size` at a time. That returns how many it has changed.
pub(super) async fn in_steps<'a, Step>(
    ids: &'a [i64],
    step_size: usize,
    controls: &Controls,
    change: impl Fn(&'a [i64]) -> Step,
) -> Result<Progress, ActionError>
where
    Step: Future<Output = Result<u64, DatabaseError>>,
{
    let limiter = controls.pace.map(Limiter::window);
    let mut progress = Progress { total: ids.len() as u64, ..Progress::default() };
    let mut left = ids;
    controls.report(progress);
    while !left.is_empty() && !controls.is_stopped() {
        let mut size = left.len().min(step_size);
        if let Some(limiter) = &limiter {
            let allowed = limiter.acquire_up_to(size as u32).await;
            size = allowed.map_err(|error| cut_off(progress, error.to_string()))? as usize;
            if controls.is_stopped() {
                break;
            }
        }
        let (step, rest) = left.split_at(size);
        let unanswered = Progress { in_doubt: size as u64, ..progress };
        controls.report(unanswered);
        progress.done += match change(step).await {
            Ok(changed) => changed,
            Err(error) if error.is_connection_loss() => {
                return Err(cut_off(unanswered, error.to_string()));
            }
            Err(error) => return Err(cut_off(progress, with_fix(&error))),
        };
        progress.seen += size as u64;
        left = rest;
        controls.report(progress);
    }
    Ok(progress)
}

/// `why_left` says why a row that was tried may be unchanged.
pub(super) fn ending(progress: Progress, why_left: &str) -> Ending {
    let Progress { seen, total, done, .. } = progress;
    if seen < total {
        Ending::Stopped
    } else if done < total {
        Ending::Failed(format!("{} of {} done; the rest {why_left}", number(done), number(total)))
    } else if total >= MOST_ROWS as u64 {
        Ending::AtLimit
    } else {
        Ending::Done
    }
}

fn cut_off(progress: Progress, error: String) -> ActionError {
    let Progress { total, done, in_doubt, .. } = progress;
    let doubt = match in_doubt {
        0 => String::new(),
        _ => format!(", and perhaps {in_doubt} more"),
    };
    let reason = format!("{done} of {total} done{doubt}, and then: {error}");
    ActionError::CutOff { progress, reason }
}
