//! The schedules that a relay is given, and writes when it starts.

use surehop_migrations::DatabaseError;
use surehop_migrations::internal::Fault;
use surehop_producer::{OutboxError, Schedule, ScheduleChange};

use crate::database_backoff::DatabaseBackoff;
use crate::{OutboxAdmin, RelayError};

#[derive(Debug)]
pub(crate) enum ScheduleOrder {
    Set(Box<Schedule>),
    Change(String, ScheduleChange),
}

impl ScheduleOrder {
    pub fn check(&self) -> Result<(), RelayError> {
        let Self::Set(schedule) = self else { return Ok(()) };
        schedule.check().map_err(|problem| self.refused(&problem))
    }

    /// It waits out an outage.
    pub async fn carry_out(
        &self,
        admin: &OutboxAdmin,
        backoff: &mut DatabaseBackoff<'_>,
    ) -> Result<(), RelayError> {
        loop {
            let written = match self {
                Self::Set(schedule) => admin.set_schedule(schedule).await,
                Self::Change(name, change) => admin.change_schedule(name, *change).await,
            };
            let error = match written {
                Ok(_) => return Ok(()),
                Err(OutboxError::Database(error)) => DatabaseError::from(error),
                Err(error) => return Err(self.refused(&error)),
            };
            match error.fault() {
                Some(Fault::MissingTable) => {
                    return Err(self.refused(&format!("{error}; run `outbox-relay migrate`")));
                }
                Some(Fault::Denied) => return Err(self.refused(&error)),
                _ => backoff.wait_after(error).await?,
            }
        }
    }

    fn refused(&self, problem: &dyn std::fmt::Display) -> RelayError {
        let name = match self {
            Self::Set(schedule) => schedule.name(),
            Self::Change(name, _) => name,
        };
        RelayError::Invalid(format!("the schedule {name:?}: {problem}"))
    }
}
