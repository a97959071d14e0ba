use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

type BoxError = Box<dyn Error + Send + Sync>;

/// Why a handler did not finish, and what should happen next.
///
/// `?` turns any error, or any text, into a transient failure.
#[derive(Debug, Clone)]
pub struct Failure {
    kind: FailureKind,
    error: Arc<dyn Error + Send + Sync>,
    /// Whether any other message would fail too just now.
    pub(crate) is_outage: bool,
    /// Whether an inbox commits the handler's work all the same.
    #[cfg_attr(not(feature = "adapter"), allow(dead_code))]
    pub(crate) commits: bool,
}

/// What follows a [`Failure`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum FailureKind {
    /// A retry after the backoff, while retries are left.
    Transient,
    /// A retry after this long, while retries are left.
    RetryAfter(Duration),
    /// Another try after this long, which uses no retry.
    Postponed(Duration),
    /// The dead-letter queue, at once.
    Fatal,
    /// The body is not what the handler takes: the dead-letter queue, at once.
    Undecodable,
    /// The message is acked and gone.
    Discard,
    /// The run does not count, as something that every message needs is
    /// [unavailable](Failure::unavailable). The inbox says so too, while its database is down,
    /// read-only, full or not set up. The message comes again, and uses no retry.
    NotStarted,
}

impl Failure {
    pub(crate) fn new(kind: FailureKind, error: impl Into<BoxError>) -> Self {
        let is_outage = kind == FailureKind::NotStarted;
        Self { kind, error: error.into().into(), is_outage, commits: false }
    }

    #[cfg(feature = "adapter")]
    pub(crate) fn with_kind(self, kind: FailureKind) -> Self {
        Self { kind, is_outage: kind == FailureKind::NotStarted, ..self }
    }

    /// A saga's step, or a batch, commits whole or not at all.
    #[cfg(feature = "adapter")]
    pub(crate) fn without_commit(self) -> Self {
        Self { commits: false, ..self }
    }

    /// Retries after the backoff.
    pub fn transient(error: impl Into<BoxError>) -> Self {
        Self::new(FailureKind::Transient, error)
    }

    /// Retries after `wait`, in place of the backoff. It uses up a retry.
    pub fn retry_after(wait: Duration, error: impl Into<BoxError>) -> Self {
        Self::new(FailureKind::RetryAfter(wait), error)
    }

    /// Tries again after `wait`, and uses no retry: for work that is not due or not allowed yet.
    /// A message that would wait past [`max_postponement`](crate::Consumer::max_postponement) is
    /// dead-lettered instead.
    pub fn postpone(wait: Duration, reason: impl Into<BoxError>) -> Self {
        Self::new(FailureKind::Postponed(wait), reason)
    }

    /// Says that something which every message needs is down. The message comes again after a
    /// second and uses no retry, however long the outage lasts.
    ///
    /// Until a handler succeeds again, the consumer tries one message at a time, at most ten a
    /// second, and its status is [`Waiting`](crate::ConsumerStatus::Waiting). If only some messages
    /// are affected, [`postpone`](Self::postpone) those instead.
    ///
    /// ```
    /// # use surehop_consumer::{Delivery, Failure};
    /// async fn send_mail(mail: Delivery<String>) -> Result<(), Failure> {
    ///     let server = std::net::TcpStream::connect("mail:25").map_err(Failure::unavailable)?;
    ///     // From here on, an error may be this mail's fault, and uses a retry.
    ///     Ok(std::io::Write::write_all(&mut &server, mail.as_bytes())?)
    /// }
    /// ```
    pub fn unavailable(error: impl Into<BoxError>) -> Self {
        Self::new(FailureKind::NotStarted, error)
    }

    /// For a dependency that is [unavailable](Self::unavailable) and says when to come back, as
    /// with HTTP's `Retry-After`. The consumer still slows down, and the message waits as one that
    /// is [postponed](Self::postpone), so for no more than `max_postponement` in all.
    #[must_use]
    pub fn postponed_by(self, wait: Duration) -> Self {
        Self { kind: FailureKind::Postponed(wait), commits: false, ..self }
    }

    /// Puts the message back in its queue at once. It uses up a retry.
    pub fn requeue(error: impl Into<BoxError>) -> Self {
        Self::retry_after(Duration::ZERO, error)
    }

    /// Dead-letters the message at once.
    pub fn fatal(error: impl Into<BoxError>) -> Self {
        Self::new(FailureKind::Fatal, error)
    }

    /// Like [`fatal`](Self::fatal), but an inbox commits the handler's work first: to record a
    /// payment as failed, say. The message does not count as handled, so a replay runs again. If
    /// that ends the same way, its work is not committed a second time.
    pub fn commit_and_park(reason: impl Into<BoxError>) -> Self {
        Self { commits: true, ..Self::fatal(reason) }
    }

    /// Drops the message for good, with only a log line.
    pub fn discard(reason: impl Into<BoxError>) -> Self {
        Self::new(FailureKind::Discard, reason)
    }

    /// Unless the breaker is open.
    pub(crate) fn uses_a_retry(&self) -> bool {
        !self.is_outage && matches!(self.kind, FailureKind::Transient | FailureKind::RetryAfter(_))
    }

    /// What follows it.
    pub fn kind(&self) -> FailureKind {
        self.kind
    }

    /// The error behind it.
    pub fn error(&self) -> &(dyn Error + Send + Sync + 'static) {
        &*self.error
    }
}

impl<E: Into<BoxError>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::transient(error)
    }
}

/// The error and its causes.
impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = self.error.to_string();
        for cause in std::iter::successors(self.error.source(), |&cause| cause.source()).take(16) {
            // Many errors print their source themselves.
            let cause = cause.to_string();
            if !text.contains(&cause) {
                text = format!("{text}: {cause}");
            }
        }
        f.write_str(&without_server_lines(text))
    }
}

/// sqlx ends PostgreSQL's answers with a line number of the server's source, which readers take for
/// a line of their own.
fn without_server_lines(text: String) -> String {
    let Some((answer, line)) = text.rsplit_once(" at line ") else { return text };
    let Some((_, words)) = answer.split_once("error returned from database: ") else { return text };
    // MySQL's answers begin with their number, and the line that they name is the statement's.
    let is_from_postgres = !words.starts_with(|c: char| c.is_ascii_digit());
    if is_from_postgres && line.parse::<u32>().is_ok() { answer.to_owned() } else { text }
}
