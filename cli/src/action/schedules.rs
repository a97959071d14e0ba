//! Actions on one schedule.

use futures_util::future::ready;
use surehop_outbox_relay::{Schedule, ScheduleChange};

use super::controls::{Controls, Progress};
use super::error::ActionError;
use super::report::{Ending, Figures, Report};
use super::work::{Attempt, Count, Reach, Verb, Work, for_good};
use crate::Deployment;
use crate::internal::next_run;

const UNANSWERED: Progress = Progress { seen: 0, total: 1, done: 0, in_doubt: 1 };
const DONE: Progress = Progress { seen: 1, total: 1, done: 1, in_doubt: 0 };

pub(super) struct Set<'a>(pub &'a Schedule);

pub(super) struct Change<'a> {
    pub name: &'a str,
    pub change: ScheduleChange,
}

impl Work for Set<'_> {
    fn verb(&self) -> Verb {
        Verb::new("Set", "set")
    }

    fn object(&self, _: Option<u64>) -> String {
        the_schedule(self.0.name())
    }

    fn loss(&self) -> Option<String> {
        None
    }

    fn reach(&self) -> Reach {
        Reach::One
    }

    fn count<'a>(&'a self, _: &'a Deployment, _: &'a Controls) -> Attempt<'a, Count> {
        count_of_one()
    }

    fn run<'a>(
        &'a self,
        _: Option<&'a [i64]>,
        deployment: &'a Deployment,
        controls: &'a Controls,
    ) -> Attempt<'a, Report> {
        Box::pin(async move {
            let admin = deployment.outbox_admin().ok_or(ActionError::NoDatabase)?;
            controls.report(UNANSWERED);
            let changed = admin.set_schedule(self.0).await?;
            controls.report(DONE);
            let name = self.0.name();
            let status = admin.schedules(name, 1).await?.pop();
            let state = if changed { "set" } else { "unchanged" };
            let next = status.as_ref().map(next_run).unwrap_or_default();
            let figures = Figures::Schedule { changed, schedule: status.map(Box::new) };
            Ok(done(format!("{name} is {state}; next run: {next}"), figures))
        })
    }
}

impl Change<'_> {
    /// Its verb, and what holds of the schedule afterwards.
    fn words(&self) -> (Verb, &'static str) {
        match self.change {
            ScheduleChange::Pause => (Verb::new("Pause", "paused"), "is paused"),
            ScheduleChange::Resume => (Verb::new("Resume", "resumed"), "goes on"),
            ScheduleChange::RunNow => {
                (Verb::new("Run", "run"), "runs as soon as a relay sees this")
            }
            ScheduleChange::Remove => (Verb::new("Remove", "removed"), "is removed"),
            _ => (Verb::new("Change", "changed"), "is changed"),
        }
    }
}

impl Work for Change<'_> {
    fn verb(&self) -> Verb {
        self.words().0
    }

    fn object(&self, _: Option<u64>) -> String {
        the_schedule(self.name)
    }

    fn loss(&self) -> Option<String> {
        if self.change == ScheduleChange::Remove { for_good() } else { None }
    }

    fn reach(&self) -> Reach {
        Reach::One
    }

    fn count<'a>(&'a self, _: &'a Deployment, _: &'a Controls) -> Attempt<'a, Count> {
        count_of_one()
    }

    fn run<'a>(
        &'a self,
        _: Option<&'a [i64]>,
        deployment: &'a Deployment,
        controls: &'a Controls,
    ) -> Attempt<'a, Report> {
        Box::pin(async move {
            let admin = deployment.outbox_admin().ok_or(ActionError::NoDatabase)?;
            let name = self.name;
            controls.report(UNANSWERED);
            if !admin.change_schedule(name, self.change).await? {
                let problem = format!("there is no schedule {name:?}; see `surehop schedule list`");
                return Err(ActionError::NotFound(problem));
            }
            controls.report(DONE);
            let (_, afterwards) = self.words();
            Ok(done(format!("{name} {afterwards}"), Figures::Done { done: 1 }))
        })
    }
}

fn the_schedule(name: &str) -> String {
    format!("the schedule “{name}”")
}

/// A schedule is known by its name, so the id in its count is never read.
fn count_of_one() -> Attempt<'static, Count> {
    Box::pin(ready(Ok(Count::of(vec![0]))))
}

fn done(summary: String, figures: Figures) -> Report {
    Report { done: 1, wanted: 1, ending: Ending::Done, summary, figures }
}
