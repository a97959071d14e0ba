//! What each kind of action must be able to do.

use futures_util::future::BoxFuture;

use super::controls::Controls;
use super::error::ActionError;
use super::report::Report;
use crate::Deployment;
use crate::internal::{Groups, number};

pub(super) type Attempt<'a, T> = BoxFuture<'a, Result<T, ActionError>>;

pub(super) trait Work: Send + Sync {
    fn verb(&self) -> Verb;

    /// The words after the verb: "every parked row", or with a count, "3 parked rows".
    fn object(&self, count: Option<u64>) -> String;

    /// If it deletes something, the warning that follows the object.
    fn loss(&self) -> Option<String>;

    fn reach(&self) -> Reach;

    /// Finds what it picks now, and changes nothing.
    fn count<'a>(
        &'a self,
        deployment: &'a Deployment,
        controls: &'a Controls,
    ) -> Attempt<'a, Count>;

    /// Changes those that were `counted` and no others, or without a count, what it picks now.
    fn run<'a>(
        &'a self,
        counted: Option<&'a [i64]>,
        deployment: &'a Deployment,
        controls: &'a Controls,
    ) -> Attempt<'a, Report>;
}

pub(super) struct Verb {
    /// For a question or a button: "Retry".
    pub imperative: &'static str,
    /// For a report: "retried".
    pub past: &'static str,
}

/// How an action names what it takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    One,
    Listed,
    /// Whatever matches, which may be more by the time that it runs.
    Matching,
}

/// What an action would take.
#[derive(Debug, Clone)]
pub(super) struct Count {
    /// Rows, or the hashes of messages.
    pub ids: Vec<i64>,
    /// What counting has learnt of them, for the end of the question.
    pub remark: String,
    pub look: Option<Look>,
}

/// What a look into a queue saw.
#[derive(Debug, Clone)]
pub(super) struct Look {
    pub depth: u32,
    pub without_time: u32,
    pub groups: Groups,
}

impl Verb {
    pub fn new(imperative: &'static str, past: &'static str) -> Self {
        Self { imperative, past }
    }
}

impl Count {
    pub fn of(ids: Vec<i64>) -> Self {
        Self { ids, remark: String::new(), look: None }
    }
}

/// "every row", "1 row" or "12,345 rows".
pub(super) fn so_many(count: Option<u64>, noun: &str) -> String {
    match count {
        None => format!("every {noun}"),
        Some(1) => format!("1 {noun}"),
        Some(count) => format!("{} {noun}s", number(count)),
    }
}

pub(super) fn for_good() -> Option<String> {
    Some(" for good".into())
}
