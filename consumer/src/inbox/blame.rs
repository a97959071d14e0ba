//! Applies the rule of [`Blame`](surehop_core::internal::Blame) to the errors of an inbox's database.

use std::error::Error;

use surehop_migrations::Table;
use surehop_migrations::adapter::{Adapter, Report};
use surehop_migrations::internal::{Cause, explained, report_in};
use surehop_producer::adapter::OutboxError;

use super::BoxError;
use crate::{Failure, FailureKind};

/// The inbox's own statements hold nothing of the message but its key.
pub(super) fn before_the_handler<A: Adapter>(error: BoxError, outbox: &Table) -> Failure {
    on_own_table::<A>(error, &format!("SELECT, INSERT and DELETE on {}", outbox.inbox()))
}

/// For a statement of surehop's, which needs `privileges`.
pub(crate) fn on_own_table<A: Adapter>(error: BoxError, privileges: &str) -> Failure {
    let report = report_in::<A>(&*error);
    let kind = match report.as_ref().map(Report::cause) {
        Some(Cause::Data) => FailureKind::Transient,
        _ => FailureKind::NotStarted,
    };
    if !matches!(report, Some(Report::Refused { .. })) {
        return Failure::new(kind, error);
    }
    Failure::new(kind, explained::<A>(&*error, privileges))
}

/// The transaction is rolled back, so it is as if the handler had never run.
pub(super) fn from_the_handler_on<A: Adapter>(failure: Failure) -> Failure {
    match cause::<A>(&failure) {
        Some(Cause::Database) => failure.with_kind(FailureKind::NotStarted),
        _ => failure,
    }
}

/// The cause of the database error behind a transient failure. A handler that chose another kind
/// of failure has decided for itself, so that has none.
pub(super) fn cause<A: Adapter>(failure: &Failure) -> Option<Cause> {
    if failure.kind() != FailureKind::Transient {
        return None;
    }
    let first: &(dyn Error + 'static) = failure.error();
    let mut errors = std::iter::successors(Some(first), |&error| error.source()).take(16);
    let report = errors.find_map(|error| match inside_outbox_error::<A>(error) {
        Some(inner) => report_in::<A>(inner),
        None => A::report(error),
    });
    report.map(|report| report.cause())
}

fn inside_outbox_error<'e, A: Adapter>(
    error: &'e (dyn Error + 'static),
) -> Option<&'e (dyn Error + 'static)> {
    // SeaORM's handlers can reach sqlx, and so use its outbox too.
    #[cfg(feature = "inbox")]
    if let Some(surehop_producer::OutboxError::Database(inner)) = error.downcast_ref() {
        return Some(inner);
    }
    match error.downcast_ref::<OutboxError<A>>()? {
        OutboxError::Database(inner) => Some(inner),
        _ => None,
    }
}
