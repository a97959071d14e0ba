//! The schedules that a relay is given, and writes when it starts.

use surehop_migrations::DatabaseError;
use surehop_migrations::internal::Fault;
use surehop_producer::{OutboxError, Schedule, ScheduleChange};

use crate::database_backoff::DatabaseBackoff;
use crate::{OutboxAdmin, RelayError};

#[derive(Debug)]
pub(crate) enum ScheduleOrder {
    Set(Box<Schedule>),
    /// All that the worker's file has.
    SetFromFile(Vec<Schedule>),
    Change(String, ScheduleChange),
}

impl ScheduleOrder {
    pub fn check(&self) -> Result<(), RelayError> {
        let schedules = match self {
            Self::Set(schedule) => std::slice::from_ref(&**schedule),
            Self::SetFromFile(schedules) => schedules,
            Self::Change(..) => &[],
        };
        schedules.iter().try_for_each(|schedule| {
            schedule.check().map_err(|problem| refusal(schedule.name(), &problem))
        })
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
                Self::SetFromFile(schedules) => admin.set_from_file(schedules).await.map(|()| true),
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
        match self {
            Self::Set(schedule) => refusal(schedule.name(), problem),
            Self::Change(name, _) => refusal(name, problem),
            Self::SetFromFile(_) => RelayError::Invalid(format!("the file's schedules: {problem}")),
        }
    }
}

fn refusal(name: &str, problem: &dyn std::fmt::Display) -> RelayError {
    RelayError::Invalid(format!("the schedule {name:?}: {problem}"))
}
