//! Sends a message for each line of a file, and says exactly what was and was not sent.

use std::path::Path;
use std::pin::pin;

use anyhow::bail;
use futures_util::StreamExt;
use surehop_consumer::{InvalidMessage, Message, PublishError};

use crate::lines;
use crate::terminal::progress_bar;

const LINES_PER_BATCH: usize = 10_000;
const FAILURES_SHOWN: usize = 20;

/// Returns how many were sent. It stops at a bad line, and after the first batch with a failure.
pub async fn send_lines(
    path: &Path,
    longest: usize,
    read: impl Fn(u64, String) -> Result<Message, InvalidMessage>,
    send: impl AsyncFn(Vec<Message>) -> Vec<Result<(), PublishError>>,
) -> anyhow::Result<u64> {
    let mut batches = pin!(lines::read(path, longest).await?.ready_chunks(LINES_PER_BATCH));
    let (mut sent, bar) = (0, progress_bar(None));
    while let Some(batch) = batches.next().await {
        let (mut numbers, mut messages, mut unreadable) = (Vec::new(), Vec::new(), None);
        for (number, line) in batch {
            match line.and_then(|text| read(number, text).map_err(|error| error.to_string())) {
                Ok(message) => {
                    numbers.push(number);
                    messages.push(message);
                }
                Err(problem) => {
                    unreadable = Some((number, problem));
                    break;
                }
            }
        }
        let mut failures = Failures::default();
        for (&number, verdict) in numbers.iter().zip(send(messages).await) {
            sent += u64::from(verdict.is_ok());
            failures.note(number, verdict.err().map(|error| error.to_string()));
        }
        let last = unreadable.as_ref().map(|(number, _)| *number).or(numbers.last().copied());
        unreadable.into_iter().for_each(|(number, problem)| failures.note(number, Some(problem)));
        if let Some(last) = last.filter(|_| !failures.runs.is_empty()) {
            bail!(
                "{failures}{sent} sent: the other lines up to line {last}. Nothing after it was sent."
            );
        }
        bar.set_position(sent);
    }
    Ok(sent)
}

/// Failed lines, with neighbours that failed alike taken together.
#[derive(Default)]
struct Failures {
    runs: Vec<(u64, u64, String)>,
    run_is_open: bool,
}

impl Failures {
    fn note(&mut self, line: u64, failure: Option<String>) {
        let was_open = std::mem::replace(&mut self.run_is_open, failure.is_some());
        match (failure, self.runs.last_mut()) {
            (Some(failure), Some((_, last, same))) if was_open && *same == failure => *last = line,
            (Some(failure), _) => self.runs.push((line, line, failure)),
            (None, _) => {}
        }
    }
}

impl std::fmt::Display for Failures {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        for (index, (first, last, failure)) in self.runs.iter().enumerate() {
            let lines = if first == last {
                format!("line {first}")
            } else {
                format!("lines {first}-{last}")
            };
            let failure = if index < FAILURES_SHOWN { failure } else { "failed" };
            writeln!(f, "{lines}: {failure}")?;
        }
        Ok(())
    }
}
