use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Record;

/// A longer history is shown by its beginning and its end.
const LINES_SHOWN: usize = 200;

/// Some records, oldest first, to narrow down and assert on. It dereferences to a slice of them.
///
/// A failed assertion prints the whole history.
#[derive(Debug, Clone)]
#[must_use = "a selection checks nothing until it is asserted on"]
pub struct Selection {
    records: Vec<Record>,
    /// How they were chosen, in words.
    description: String,
    history: Arc<[Record]>,
    /// How many handlers had not returned when it was taken.
    running: usize,
}

impl Selection {
    pub(crate) fn new(name: &str, history: Arc<[Record]>, keep: impl Fn(&Record) -> bool) -> Self {
        let records = history.iter().filter(|record| keep(record)).cloned().collect();
        Self { records, description: name.to_owned(), history, running: 0 }
    }

    pub(crate) fn with_running(self, running: usize) -> Self {
        Self { running, ..self }
    }

    fn narrow(mut self, how: String, keep: impl Fn(&Record) -> bool) -> Self {
        self.records.retain(keep);
        self.description.extend([", ", &how]);
        self
    }

    /// Those that were published to this exchange.
    pub fn exchange(self, name: &str) -> Self {
        self.narrow(format!("to the exchange {name:?}"), |record| record.message.exchange == name)
    }

    /// Those that were published with this routing key.
    pub fn routing_key(self, key: &str) -> Self {
        self.narrow(format!("with the key {key:?}"), |record| record.message.routing_key == key)
    }

    /// Those that reached this queue, were handled in it, or were dead-lettered from it. A message
    /// that still waits has no queue yet, unless it is addressed straight to one.
    pub fn queue(self, name: &str) -> Self {
        self.narrow(format!("in the queue {name:?}"), |Record { queues, message, .. }| {
            let is_addressed_to_it = message.exchange.is_empty() && message.routing_key == name;
            if queues.is_empty() {
                is_addressed_to_it
            } else {
                queues.iter().any(|one| one == name)
            }
        })
    }

    /// Those with this message id.
    pub fn id(self, id: impl ToString) -> Self {
        let id = id.to_string();
        self.narrow(format!("with the id {id:?}"), |record| record.message.id == id)
    }

    /// Those whose body is this value as JSON, however it is spaced or its fields are ordered.
    #[track_caller]
    pub fn body(self, value: &(impl Serialize + ?Sized)) -> Self {
        // Through text, as a message's body goes, so that an `f32` compares equal.
        let json = |bytes: &[u8]| serde_json::from_slice::<serde_json::Value>(bytes);
        let wanted = serde_json::to_vec(value).and_then(|bytes| json(&bytes));
        let wanted = wanted.expect("the value cannot be written as JSON");
        let has_it = |record: &Record| json(&record.message.body).is_ok_and(|body| body == wanted);
        self.narrow(format!("with the body {wanted}"), has_it)
    }

    /// Those whose reason has this text in it.
    pub fn reason(self, text: &str) -> Self {
        let has_it = |record: &Record| record.reason.as_ref().is_some_and(|all| all.contains(text));
        self.narrow(format!("with {text:?} in the reason"), has_it)
    }

    /// Those that pass any other check.
    pub fn matching(self, check: impl Fn(&Record) -> bool) -> Self {
        self.narrow("that pass a check".into(), check)
    }

    /// Their bodies, read as JSON.
    #[track_caller]
    pub fn bodies<T: DeserializeOwned>(&self) -> Vec<T> {
        self.records.iter().map(Record::body).collect()
    }

    /// Panics unless there are so many.
    #[track_caller]
    pub fn assert_count(&self, expected: usize) {
        let (found, description) = (self.records.len(), &self.description);
        assert!(
            found == expected,
            "expected {expected} and found {found}: {description}\n{}",
            Self { records: self.history.to_vec(), ..self.clone() }
        );
    }

    /// Panics if there is any.
    #[track_caller]
    pub fn assert_none(&self) {
        self.assert_count(0);
    }

    /// Panics unless there is exactly one, and gives that.
    #[track_caller]
    pub fn assert_one(&self) -> Record {
        self.assert_count(1);
        self.records[0].clone()
    }
}

impl Deref for Selection {
    type Target = [Record];

    fn deref(&self) -> &[Record] {
        &self.records
    }
}

/// One record to a line.
impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let left_out = LINES_SHOWN / 2..self.len().saturating_sub(LINES_SHOWN / 2);
        f.write_str(if self.is_empty() { "The history is empty." } else { "The history:" })?;
        for (index, record) in self.iter().enumerate() {
            if !left_out.contains(&index) {
                write!(f, "\n{record}")?;
            } else if index == left_out.start {
                write!(f, "\n  … and {} more …", left_out.len())?;
            }
        }
        if self.running > 0 {
            write!(f, "\nHandlers that have not returned: {}", self.running)?;
        }
        Ok(())
    }
}
