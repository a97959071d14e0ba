//! The passes over a queue.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail, ensure};
use axum::http::StatusCode;
use surehop_consumer::{AdminError, Filter, Pass, Queued, Tally};
use tokio::sync::OwnedMutexGuard;

use super::format::number;
use super::jobs::{Outcome, Progress};
use super::order::{Action, Order, hash_in};
use super::page::Refusal;
use super::runner::{Runner, Task};
use super::samples::{MOST_MATCHES, Sampling};
use crate::internal::cut_off;

/// How long a pass may keep a page waiting.
pub(super) const PATIENCE: Duration = Duration::from_secs(45);

pub(super) async fn run(runner: &Runner, task: &Task, queue: &str) -> anyhow::Result<Outcome> {
    let turn = task.stop.run_until_cancelled(runner.servers.deployment.turns.take(queue));
    let Some(_turn) = turn.await else { return Ok(Outcome::Stopped("it had not begun".into())) };
    let (jobs, id, stop) = (runner.jobs.clone(), task.id, task.stop.clone());
    let report = move |tally: &Tally| {
        let [seen, total, done, in_doubt] =
            [tally.seen, tally.depth, tally.done, tally.in_doubt].map(u64::from);
        jobs.set_progress(id, Progress { seen, total, done, in_doubt });
    };
    let pass = pass(runner, &task.order, queue)?
        .on_progress(report)
        .stop_when(move || stop.is_cancelled());
    if task.order.is_look() {
        look(runner, &task.order, pass).await
    } else {
        change(runner, task, queue, pass).await
    }
}

/// A pass for a page, which ends in time for it. Its turn lasts as long as the guard.
pub(super) async fn timely_pass(
    runner: &Runner,
    order: &Order,
) -> Result<(Pass, OwnedMutexGuard<()>), Refusal> {
    let (queue, began) = (order.queue.as_deref().unwrap_or_default(), Instant::now());
    let turn =
        tokio::time::timeout(PATIENCE / 3, runner.servers.deployment.turns.take(queue)).await;
    let busy = |_| {
        Refusal::new(
            StatusCode::CONFLICT,
            format!("An action works on {queue}. See Activity, or try again when it has ended."),
        )
    };
    let pass = pass(runner, order, queue)?.stop_when(move || began.elapsed() > PATIENCE);
    let pass = narrow(pass, order, order.picks().as_deref())?;
    Ok((pass, turn.map_err(busy)?))
}

/// The one message that `order` names, as it is in its queue now.
pub(super) async fn fetch(runner: &Arc<Runner>, order: &Order) -> Result<Queued, Refusal> {
    let (own, order) = (runner.clone(), order.clone());
    let fetch = async move {
        let (pass, _turn) = timely_pass(&own, &order).await?;
        let mut found = None;
        let keep = |queued| {
            found = Some(queued);
            Ok(())
        };
        let Tally { seen, depth, .. } = pass.look(keep).await?;
        let text = if seen < depth {
            format!(
                "That message is not among the {} of {} that could be looked at.",
                number(seen),
                number(depth)
            )
        } else {
            "That message does not wait in its queue now: it is gone, or someone else holds it. Find tells more.".into()
        };
        found.ok_or_else(|| Refusal::missing(text).with_way_back(order.home()))
    };
    runner.read(fetch).await
}

/// Of the messages that `order` picks now.
pub(super) async fn hashes(runner: &Arc<Runner>, order: &Order) -> Result<Vec<i64>, Refusal> {
    let (own, order) = (runner.clone(), order.clone());
    let collect = async move {
        let ((pass, _turn), mut hashes) = (timely_pass(&own, &order).await?, Vec::new());
        let keep = |queued: Queued| {
            hashes.push(queued.hash());
            Ok(())
        };
        pass.count(MOST_MATCHES).look(keep).await?;
        Ok(hashes)
    };
    runner.read(collect).await
}

fn pass(runner: &Runner, order: &Order, queue: &str) -> Result<Pass, Refusal> {
    let pass = runner.servers.queues()?.pass(queue);
    // An operator who accepted the risk for a look is asked again only for another look.
    let was_accepted = !order.is_look() && runner.samples.was_taken_despite_limit(queue);
    Ok(if order.despite_limit == Some(true) || was_accepted {
        pass.despite_delivery_limit()
    } else {
        pass
    })
}

fn narrow(pass: Pass, order: &Order, agreed: Option<&[i64]>) -> Result<Pass, Refusal> {
    let filter = order.group.iter().fold(order.search().filter()?, Filter::group);
    Ok(match (agreed, &order.message) {
        (_, Some(message)) => pass.filter(filter.id(message)).count(1),
        (Some(hashes), _) => {
            pass.filter(Filter::new().among(hashes.iter().copied())).count(hashes.len() as u32)
        }
        (None, None) => pass.filter(filter),
    })
}

async fn look(runner: &Runner, order: &Order, pass: Pass) -> anyhow::Result<Outcome> {
    let mut sampling = Sampling::new(order);
    let add = |queued: Queued| {
        sampling.add(&queued);
        Ok(())
    };
    let tally = pass.filter(order.search().filter()?).count(MOST_MATCHES).look(add).await?;
    runner.samples.keep(sampling.finish(&tally));
    let mut text = format!("saw {} of {}", number(tally.seen), number(tally.depth));
    if !order.search().is_empty() {
        text += &format!(", and found {}", number(tally.done));
    }
    Ok(if tally.stopped { Outcome::Stopped(text) } else { Outcome::Done(text) })
}

/// Replays or drops dead letters.
async fn change(runner: &Runner, task: &Task, queue: &str, pass: Pass) -> anyhow::Result<Outcome> {
    let (order, agreed) = (&task.order, task.agreed.as_deref());
    let pass = task.rate()?.into_iter().fold(narrow(pass, order, agreed)?, Pass::limit);
    let result = match (order.action, &order.body) {
        (Action::Drop, _) => pass.remove().await,
        (Action::Edit, Some(body)) => pass.replay_edited(body.clone()).await,
        (Action::Edit, None) => bail!("a message is edited in its form"),
        _ => pass.replay().await,
    };
    let hashes = match agreed {
        Some(hashes) => Some(hashes.to_vec()),
        None => order.message.as_deref().and_then(hash_in).map(|hash| vec![hash]),
    };
    match (&result, hashes) {
        (Err(AdminError::DeliveryLimit { .. }), _) => {}
        (Ok(tally), Some(hashes)) if tally.done as usize == hashes.len() => {
            runner.samples.remove(queue, &hashes)
        }
        _ => runner.samples.forget(queue),
    }
    let tally = result.map_err(|error| match runner.jobs.get(task.id).map(|job| job.progress) {
        Some(Progress { done, in_doubt, .. }) if done + in_doubt > 0 => {
            anyhow!("{error}; {}", cut_off(done, in_doubt))
        }
        _ => error.into(),
    })?;
    if let Some(failure) = &tally.failure {
        let so_far = cut_off(tally.done.into(), tally.in_doubt.into());
        bail!("{so_far}; {} failed and stay in the queue. The first: {failure}", tally.failed);
    }
    let count = agreed.map_or(tally.done.into(), |agreed| agreed.len() as u64);
    let so_far = format!("{} of {} done", number(tally.done), number(count));
    if tally.stopped {
        return Ok(Outcome::Stopped(format!("{so_far}; the rest stay in the queue")));
    }
    ensure!(tally.done > 0 || !order.is_single(), "it is no longer in the queue");
    ensure!(u64::from(tally.done) == count, "{so_far}; the rest no longer wait in the queue");
    Ok(Outcome::Done(format!("{} done", number(tally.done))))
}
