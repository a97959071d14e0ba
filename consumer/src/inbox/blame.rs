//! Applies the rule of [`Blame`](surehop_core::internal::Blame) to the errors of an inbox's database.

use std::error::Error;

use surehop_migrations::internal::{Cause, Fault, explained};
use surehop_producer::OutboxError;

use crate::{Failure, FailureKind};

/// The inbox's own statements hold nothing of the message but its key.
pub(super) fn before_the_handler(error: sqlx::Error) -> Failure {
    match Cause::of(&error) {
        Cause::Data => Failure::transient(error),
        _ if Fault::of(&error) == Some(Fault::MissingTable) => {
            Failure::new(FailureKind::NotStarted, explained(&error))
        }
        _ => Failure::new(FailureKind::NotStarted, error),
    }
}

/// The transaction is rolled back, so it is as if the handler had never run.
pub(super) fn from_the_handler_on(failure: Failure) -> Failure {
    match cause(&failure) {
        Some(Cause::Database) => failure.with_kind(FailureKind::NotStarted),
        _ => failure,
    }
}

/// Of the database error behind a transient failure. A handler that chose another kind has decided.
pub(super) fn cause(failure: &Failure) -> Option<Cause> {
    let first: &(dyn Error + 'static) = failure.error();
    let mut errors = std::iter::successors(Some(first), |&error| error.source()).take(16);
    let cause = errors.find_map(|error| match error.downcast_ref() {
        Some(OutboxError::Database(error)) => Some(Cause::of(error)),
        _ => error.downcast_ref().map(Cause::of).or_else(|| in_wrapper(error)),
    });
    cause.filter(|_| failure.kind() == FailureKind::Transient)
}

/// A wrapper such as anyhow's can hide sqlx's error, but passes on its source.
fn in_wrapper(error: &(dyn Error + 'static)) -> Option<Cause> {
    error
        .downcast_ref::<Box<dyn sqlx::error::DatabaseError>>()
        .map(|answer| Cause::of_answer(&**answer))
}
