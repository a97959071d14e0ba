//! All that the command says and asks. Text passes `printable` on its way out.

use std::io::{self, IsTerminal, Write};

use anyhow::{bail, ensure};
use clap::Args;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use surehop::internal::{BODY_BYTES, Detail, Groups, WHOLE_BODY, printable, relative};
use surehop_consumer::internal::escape_json_controls;

const CELL_CHARACTERS: usize = 100;

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct Terminal {
    /// Report as one JSON value
    #[arg(long, global = true)]
    pub json: bool,
    /// Go ahead without asking
    #[arg(long, short, global = true)]
    pub yes: bool,
    /// Show a body whole, however large
    #[arg(long, global = true)]
    full: bool,
}

impl Terminal {
    /// Prints `value` for a script, or else the text for a person.
    pub fn report(
        &self,
        value: impl Serialize,
        text: impl FnOnce() -> String,
    ) -> anyhow::Result<()> {
        let output = if self.json {
            escape_json_controls(serde_json::to_string(&value)?)
        } else {
            text().lines().map(printable).collect::<Vec<_>>().join("\n")
        };
        Ok(writeln!(io::stdout(), "{output}")?)
    }

    /// How much of a body to show.
    pub fn body_bytes(&self) -> usize {
        if self.full { WHOLE_BODY } else { BODY_BYTES }
    }

    /// Whether somebody is there to answer a question.
    pub fn can_ask(&self) -> bool {
        io::stdin().is_terminal()
    }

    /// Fails unless the operator agrees to `consequence`.
    pub fn agree(&self, consequence: &str) -> anyhow::Result<()> {
        if self.yes {
            return Ok(());
        }
        if !self.can_ask() {
            bail!("{consequence}; add --yes to go ahead");
        }
        write!(io::stderr(), "{}. Go ahead? [y/N] ", printable(consequence))?;
        let mut answer = String::new();
        tokio::task::block_in_place(|| io::stdin().read_line(&mut answer))?;
        ensure!(matches!(&*answer.trim().to_lowercase(), "y" | "yes"), "nothing was changed");
        Ok(())
    }

    /// Like `agree`, for a side effect that `--yes` may not have been meant for.
    pub fn accept(&self, risk: &str) -> anyhow::Result<()> {
        if self.yes {
            let _ = writeln!(io::stderr(), "warning: {}", printable(risk));
        }
        self.agree(risk)
    }
}

/// A bar on standard error, if that is a terminal. It goes when it is dropped.
pub fn progress_bar(length: Option<u64>) -> ProgressBar {
    let template = if length.is_some() {
        "{wide_bar} {human_pos} of {human_len}, {eta} left"
    } else {
        "{spinner} {human_pos}"
    };
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(length.unwrap_or(0)).with_style(style).with_finish(ProgressFinish::AndClear)
}

/// Nothing, if there are no rows.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| printable(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    if table.is_empty() { String::new() } else { table.trim_fmt() + "\n\n" }
}

/// The start of free text, for a table's cell.
pub fn excerpt(text: &str) -> String {
    let mut rest = text.chars();
    let start: String = rest.by_ref().take(CELL_CHARACTERS).collect();
    start + if rest.next().is_some() { "…" } else { "" }
}

pub fn groups_table(groups: &Groups) -> String {
    let rows = groups
        .largest_first()
        .into_iter()
        .map(|group| [group.count.to_string(), relative(group.oldest), group.reason]);
    let others = groups.in_smaller_groups();
    let rest = (others > 0)
        .then(|| [others.to_string(), String::new(), "(other reasons, in smaller groups)".into()]);
    table(["COUNT", "OLDEST", "REASON"], rows.chain(rest))
}

pub fn detail_text(detail: &Detail) -> String {
    let sections = [
        ("Message".into(), aligned(&detail.fields)),
        ("Reason".into(), detail.reason.clone()),
        ("History".into(), aligned(&detail.history)),
        ("Headers".into(), aligned(&detail.headers)),
        (
            format!(
                "Body ({}{})",
                detail.body_note,
                if detail.body_is_cut { "; --full shows all" } else { "" }
            ),
            detail.body.clone(),
        ),
    ];
    let section =
        |(title, text): &(String, String)| format!("{title}\n  {}\n", text.replace('\n', "\n  "));
    sections.iter().filter(|(_, text)| !text.is_empty()).map(section).collect()
}

fn aligned(pairs: &[(String, String)]) -> String {
    let width = pairs.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0);
    let lines: Vec<_> =
        pairs.iter().map(|(name, value)| format!("{name:width$}  {value}")).collect();
    lines.join("\n")
}
