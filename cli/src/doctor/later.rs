//! Finds schedules that do not run, and sagas that nothing will wake.

use std::time::Duration;

use chrono::Utc;
use surehop_consumer::{SagaFilter, Sagas};
use surehop_outbox_relay::{OutboxAdmin, ScheduleStatus};

use super::findings::{Findings, Level};
use crate::internal::{counted, span};

const PAGE: usize = 10_000;
/// Longer than a handover takes.
const OVERDUE: Duration = Duration::from_secs(15);
const STUCK: Duration = Duration::from_secs(86_400);
const MOST_STUCK: usize = 1000;

/// How many schedules have one kind of trouble, and the words for the first.
#[derive(Default)]
struct Trouble {
    count: u64,
    first: String,
}

impl Trouble {
    fn add(&mut self, words: impl FnOnce() -> String) {
        self.count += 1;
        if self.count == 1 {
            self.first = words();
        }
    }

    fn report(self, what: &str, fix: &str, findings: &mut Findings) {
        if self.count > 0 {
            let found = format!("{what}: {}, such as {}", self.count, self.first);
            findings.problem("schedules", found, fix);
        }
    }
}

pub(super) async fn check_schedules(admin: &OutboxAdmin, findings: &mut Findings) {
    let mut total = 0;
    let mut broken = Trouble::default();
    let mut overdue = Trouble::default();
    let mut from = Some(String::new());
    while let Some(name) = from {
        let mut page = match admin.schedules(&name, PAGE + 1).await {
            Ok(page) => page,
            Err(error) => return findings.unreadable("schedules", error),
        };
        // One more than a page was asked for, and the next page begins with it.
        from = if page.len() > PAGE { page.pop().map(|next| next.name) } else { None };
        total += page.len() as u64;
        for ScheduleStatus { name, next_run, problem, .. } in page {
            let late = next_run.and_then(|next| (Utc::now() - next).to_std().ok());
            if let Some(problem) = problem {
                broken.add(|| format!("{name:?}: {problem}"));
            } else if let Some(late) = late.filter(|late| *late > OVERDUE) {
                overdue.add(|| format!("{name:?}, by {}", span(late)));
            }
        }
    }
    broken.report("unable to run", "set each again, or remove it", findings);
    let fix =
        "start `outbox-relay run`; if a relay is active, its log says what keeps it from them";
    overdue.report("overdue", fix, findings);
    findings
        .otherwise_ok("schedules", format!("{}, and none is overdue", counted(total, "schedule")));
}

pub(super) async fn check_sagas(sagas: &Sagas, findings: &mut Findings) {
    match sagas.list(&SagaFilter::new().stuck_for(STUCK), MOST_STUCK).await {
        Err(error) => findings.unreadable("sagas", error),
        Ok(stuck) if stuck.is_empty() => findings.ok("sagas", "none is stuck"),
        Ok(stuck) => {
            let or_more = if stuck.len() == MOST_STUCK { " or more" } else { "" };
            let found = format!(
                "unchanged for a day, and with no timeout to come: {}{or_more}",
                stuck.len()
            );
            findings.add(Level::Warning, "sagas", found, "surehop saga list --stuck 1d");
        }
    }
}
