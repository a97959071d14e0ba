//! Sends a message for each line of a file, and says exactly what was and was not sent.

use std::pin::pin;

use anyhow::bail;
use futures_util::{Stream, StreamExt};
use surehop_consumer::{InvalidMessage, Message, PublishError};

use crate::lines::Line;
use crate::terminal::progress_bar;

const LINES_PER_BATCH: usize = 10_000;
const FAILURES_SHOWN: usize = 20;

/// Returns how many were sent. It stops at a bad line, and after the first batch with a failure.
pub async fn send_lines(
    lines: impl Stream<Item = Line>,
    mut read: impl FnMut(String) -> Result<Message, InvalidMessage>,
    mut send: impl AsyncFnMut(Vec<Message>) -> Vec<Result<(), PublishError>>,
) -> anyhow::Result<u64> {
    let mut batches = pin!(lines.ready_chunks(LINES_PER_BATCH));
    let mut sent = 0;
    let bar = progress_bar(None);
    while let Some(batch) = batches.next().await {
        let mut numbers = Vec::new();
        let mut messages = Vec::new();
        let mut bad_line = None;
        let mut last_read = 0;
        for Line { number, text } in batch {
            last_read = number;
            match text.and_then(|text| read(text).map_err(|error| error.to_string())) {
                Ok(message) => {
                    numbers.push(number);
                    messages.push(message);
                }
                Err(problem) => {
                    bad_line = Some((number, problem));
                    break;
                }
            }
        }
        let mut failures = Failures::default();
        for (number, verdict) in numbers.into_iter().zip(send(messages).await) {
            match verdict {
                Ok(()) => {
                    sent += 1;
                    failures.end_run();
                }
                Err(error) => failures.add(number, error.to_string()),
            }
        }
        if let Some((number, problem)) = bad_line {
            failures.add(number, problem);
        }
        if !failures.runs.is_empty() {
            bail!(
                "{failures}{sent} sent: the other lines up to line {last_read}. Nothing after it was sent."
            );
        }
        bar.set_position(sent);
    }
    Ok(sent)
}

#[derive(Default)]
struct Failures {
    runs: Vec<Run>,
    /// Whether the latest line failed, so that the next may join its run.
    run_is_open: bool,
}

/// Neighbouring lines that failed for the same reason.
struct Run {
    first: u64,
    last: u64,
    reason: String,
}

impl Failures {
    fn add(&mut self, line: u64, reason: String) {
        match self.runs.last_mut() {
            Some(run) if self.run_is_open && run.reason == reason => run.last = line,
            _ => self.runs.push(Run { first: line, last: line, reason }),
        }
        self.run_is_open = true;
    }

    fn end_run(&mut self) {
        self.run_is_open = false;
    }
}

impl std::fmt::Display for Failures {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        for (index, Run { first, last, reason }) in self.runs.iter().enumerate() {
            let lines = if first == last {
                format!("line {first}")
            } else {
                format!("lines {first}-{last}")
            };
            let reason = if index < FAILURES_SHOWN { reason } else { "failed" };
            writeln!(f, "{lines}: {reason}")?;
        }
        Ok(())
    }
}
