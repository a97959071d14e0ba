//! The jobs on the database: rows, held keys and schedules.

use anyhow::{bail, ensure};
use surehop_consumer::internal::Needle;

use super::format::number;
use super::jobs::{Outcome, Progress};
use super::order::{Action, Order};
use super::runner::{Runner, Task};
use crate::internal::{MOST_ROWS, RowAction, RowProgress, RowSearch};

pub(super) async fn run(runner: &Runner, task: &Task) -> anyhow::Result<Outcome> {
    let order = &task.order;
    match (order.held, order.action.on_rows()) {
        (None, Some(action)) => return change_rows(runner, task, action).await,
        _ => runner.jobs.set_progress(task.id, Progress { in_doubt: 1, ..Progress::default() }),
    }
    match order.held {
        Some(row) => change_held_key(runner, row, order.action).await?,
        None => change_schedule(runner, order).await?,
    }
    runner.jobs.set_progress(task.id, Progress { seen: 1, total: 1, done: 1, in_doubt: 0 });
    Ok(Outcome::Done("1 done".into()))
}

/// The rows that an order's filter picks.
pub(super) fn row_search(order: &Order) -> RowSearch {
    let mut search = RowSearch { group: order.group.clone(), ..RowSearch::default() };
    search.filter.timer_key = order.timer_key.clone();
    search.mentions =
        Some(order.search().text).filter(|text| !text.is_empty()).map(|text| Needle::new(&text));
    search
}

async fn change_schedule(runner: &Runner, order: &Order) -> anyhow::Result<()> {
    let (admin, name) =
        (runner.servers.own_outbox()?, order.schedule.as_deref().unwrap_or_default());
    match (&order.definition, order.action.on_schedule()) {
        (Some(schedule), _) => _ = admin.set_schedule(schedule).await?,
        (None, Some(change)) => {
            ensure!(admin.change_schedule(name, change).await?, "it is no longer there")
        }
        (None, None) => bail!("a schedule is set in its form"),
    }
    Ok(())
}

async fn change_held_key(runner: &Runner, row: i64, action: Action) -> anyhow::Result<()> {
    let held = runner.servers.held_keys()?;
    let done =
        if action == Action::Replay { held.replay(row).await? } else { held.discard(row).await? };
    ensure!(done, "it is no longer parked");
    Ok(())
}

async fn change_rows(runner: &Runner, task: &Task, action: RowAction) -> anyhow::Result<Outcome> {
    let admin = runner.servers.own_outbox()?;
    let rows = match (task.order.row, task.agreed.as_deref()) {
        (Some(row), _) => vec![row],
        (None, Some(rows)) => rows.to_vec(),
        (None, _) => action.find(&admin, &row_search(&task.order)).await?,
    };
    let total = rows.len() as u64;
    let report = |RowProgress { tried, changed, in_doubt }| {
        runner.jobs.set_progress(task.id, Progress { seen: tried, total, done: changed, in_doubt });
        !task.stop.is_cancelled()
    };
    let RowProgress { tried, changed, .. } =
        action.apply(&admin, &rows, task.rate()?, report).await?;
    let so_far = format!("{} of {} done", number(changed), number(total));
    if tried < total {
        return Ok(Outcome::Stopped(so_far));
    }
    ensure!(
        changed == total,
        "{so_far}; the rest are no longer {}, or have an unreadable time",
        action.state()
    );
    let mut text = format!("{} done", number(changed));
    if rows.len() == MOST_ROWS {
        text += ", which is the most for one action";
    }
    if action == RowAction::Retry {
        text += "; one that fails again shows under Retrying before it is parked";
    }
    Ok(Outcome::Done(text))
}
