use std::fmt;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::de::DeserializeOwned;
use surehop_core::Message;

const BODY_SHOWN: usize = 80;

/// One thing that happened to a message, or one message that waits.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Record {
    /// The message as it was first published, with none of the headers that delays and retries add.
    pub message: Message,
    /// When it happened, counted from the start of the harness.
    pub at: Duration,
    /// The queues that it reached, or the one that it was handled in or dead-lettered from.
    pub queues: Vec<String>,
    /// The retries that came before it.
    pub retry_count: u32,
    /// Why it failed, was dead-lettered or is parked.
    pub reason: Option<String>,
    /// When a scheduled message is due.
    pub due: Option<DateTime<Utc>>,
    pub(crate) kind: Kind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Enqueued,
    Scheduled,
    Parked,
    Published,
    /// The broker returned or nacked it.
    Refused,
    Handled,
    Failed,
    Duplicate,
    DeadLettered,
}

impl Record {
    pub(crate) fn new(kind: Kind, message: Message) -> Self {
        Self {
            message,
            at: Duration::ZERO,
            queues: Vec::new(),
            retry_count: 0,
            reason: None,
            due: None,
            kind,
        }
    }

    /// The body, read as JSON.
    ///
    /// # Panics
    /// If it is no `T`.
    #[track_caller]
    pub fn body<T: DeserializeOwned>(&self) -> T {
        match serde_json::from_slice(&self.message.body) {
            Ok(body) => body,
            Err(error) => panic!("the body is no {}: {error}\n{self}", std::any::type_name::<T>()),
        }
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Message { exchange, routing_key, id, body, .. } = &self.message;
        let what = match self.kind {
            Kind::Enqueued => "enqueued",
            Kind::Scheduled => "scheduled",
            Kind::Parked => "parked",
            Kind::Published => "published",
            Kind::Refused => "refused",
            Kind::Handled => "handled",
            Kind::Failed => "failed",
            Kind::Duplicate => "duplicate",
            Kind::DeadLettered => "dead-lettered",
        };
        let (seconds, millis) = (self.at.as_secs(), self.at.subsec_millis());
        write!(
            f,
            "{:>3}:{:02}:{:02}.{millis:03}",
            seconds / 3600,
            seconds / 60 % 60,
            seconds % 60
        )?;
        let shown = String::from_utf8_lossy(&body[..body.len().min(BODY_SHOWN)]);
        let shown = shown.replace(char::is_control, " ");
        let more = if body.len() > BODY_SHOWN { "…" } else { "" };
        write!(f, "  {what:<13}  {exchange}/{routing_key}  {shown}{more}  id {id}")?;
        if !self.queues.is_empty() {
            write!(f, ", in {}", self.queues.join(" and "))?;
        }
        if self.retry_count > 0 {
            write!(f, ", retry {}", self.retry_count)?;
        }
        if let Some(due) = self.due {
            write!(f, ", due {}", due.to_rfc3339_opts(chrono::SecondsFormat::Secs, true))?;
        }
        if let Some(reason) = &self.reason {
            write!(f, ": {}", reason.replace(char::is_control, " "))?;
        }
        Ok(())
    }
}
