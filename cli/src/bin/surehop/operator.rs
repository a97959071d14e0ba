//! Runs an [`Action`] at a terminal: with its question, its progress bar and its report.

use anyhow::bail;
use surehop::{Action, ActionError, Controls, Deployment, Ending, Question, Rate, Report};

use crate::interrupt::Interruptible;
use crate::terminal::{Terminal, groups_table, progress_bar};

pub struct Operator<'a> {
    pub deployment: Deployment,
    pub terminal: &'a Terminal,
    pub pace: Option<Rate>,
}

impl<'a> Operator<'a> {
    pub fn new(deployment: Deployment, terminal: &'a Terminal) -> Self {
        Self { deployment, terminal, pace: None }
    }

    pub async fn ask(&self, action: Action) -> anyhow::Result<Question> {
        self.watch(async |controls| action.clone().ask(&self.deployment, controls).await).await
    }

    /// Says what the question's action would do.
    pub fn dry_run(&self, question: &Question) -> anyhow::Result<()> {
        self.terminal.report(question, || {
            question.groups().map(groups_table).unwrap_or_default() + &question.as_dry_run()
        })
    }

    /// Runs the question's action. If that deletes something, the operator must agree first.
    pub async fn answer(&self, question: Question) -> anyhow::Result<()> {
        if let Some(loss) = question.action().loss() {
            self.terminal.agree(&format!("{question}{loss}"))?;
        }
        self.go_ahead(question).await
    }

    pub async fn go_ahead(&self, question: Question) -> anyhow::Result<()> {
        self.tell(
            self.watch(async |controls| question.run(&self.deployment, controls).await).await?,
        )
    }

    /// Like `answer`, for an action that is not counted first.
    pub async fn confirm_and_run(&self, action: Action) -> anyhow::Result<()> {
        if let Some(loss) = action.loss() {
            self.terminal.agree(&format!("{action}{loss}"))?;
        }
        self.run(action).await
    }

    pub async fn run(&self, action: Action) -> anyhow::Result<()> {
        self.tell(self.watch(async |controls| action.run(&self.deployment, controls).await).await?)
    }

    /// Does `work` with a progress bar, until Ctrl-C. If a look into its queue can do harm, the
    /// operator must accept that.
    pub async fn watch<T>(
        &self,
        mut work: impl AsyncFnMut(&Controls) -> Result<T, ActionError>,
    ) -> anyhow::Result<T> {
        let mut attempt = async |controls: Controls| {
            let _interruptible = Interruptible::begin();
            work(&controls).await
        };
        match attempt(self.controls()).await {
            Err(risk) if risk.is_delivery_limit() => {
                self.terminal.accept(&risk.to_string())?;
                Ok(attempt(self.controls().despite_delivery_limit()).await?)
            }
            result => Ok(result?),
        }
    }

    fn controls(&self) -> Controls {
        let bar = progress_bar(Some(0));
        let controls = Controls::new().stop_when(Interruptible::was_interrupted).on_progress(
            move |progress| {
                bar.set_length(progress.total);
                bar.set_position(progress.seen);
            },
        );
        match self.pace {
            Some(rate) => controls.pace(rate),
            None => controls,
        }
    }

    /// The action's failure counts for more than one to print its report.
    fn tell(&self, report: Report) -> anyhow::Result<()> {
        let printed = self.terminal.report(&report, || report.to_string());
        match report.ending {
            Ending::Done => printed,
            Ending::AtLimit => bail!("that is the most for one run; run it again for the rest"),
            Ending::Failed(reason) => bail!(reason),
            _ => bail!("it was stopped; the rest stay as they are"),
        }
    }
}
