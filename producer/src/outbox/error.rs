use std::error::Error;
use std::fmt;

use surehop_core::InvalidMessage;
use surehop_migrations::adapter::Adapter;
use surehop_migrations::internal::explained;

const PRIVILEGES: &str =
    "INSERT on the outbox (with SELECT, UPDATE and DELETE to change timers or schedules)";

/// Why a call on the [`Outbox`](super::Outbox) failed.
#[non_exhaustive]
pub enum OutboxError<A: Adapter> {
    /// Nothing was written, and the transaction is still good.
    Invalid(InvalidMessage),
    /// The statement failed, with the library's own error. Roll the transaction back.
    Database(A::Error),
}

impl<A: Adapter> From<InvalidMessage> for OutboxError<A> {
    fn from(error: InvalidMessage) -> Self {
        Self::Invalid(error)
    }
}

impl<A: Adapter> fmt::Display for OutboxError<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invalid(error) => error.fmt(f),
            Self::Database(error) => {
                write!(f, "cannot write to the outbox: {}", explained::<A>(error, PRIVILEGES))
            }
        }
    }
}

impl<A: Adapter> fmt::Debug for OutboxError<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OutboxError").field(&self.to_string()).finish()
    }
}

// It has no source: the message holds the cause, and a chain of sources would bury the fix.
impl<A: Adapter> Error for OutboxError<A> {}
