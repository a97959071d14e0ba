//! Writing schedules. The relay works out their times, so no application's clock comes into them.

use surehop_migrations::adapter::{Adapter, Connection};

use super::{Outbox, OutboxError};
use crate::schedule::check_schedule_name;
use crate::{Schedule, ScheduleChange};

impl<A: Adapter> Outbox<A> {
    /// Adds a schedule, or changes the one with its name. False if it was so already, and then
    /// nothing is written. A paused schedule stays paused.
    pub async fn set_schedule(
        &self,
        transaction: &mut impl Connection<A>,
        schedule: &Schedule,
    ) -> Result<bool, OutboxError<A>> {
        let [find_same, set] = self.statements.set_schedule(transaction.dialect(), schedule)?;
        let same = transaction.query_ids(find_same).await.map_err(OutboxError::Database)?;
        if !same.is_empty() {
            return Ok(false);
        }
        transaction.run(set).await.map_err(OutboxError::Database)?;
        Ok(true)
    }

    /// Pauses, resumes, runs or removes a schedule. False if there is none of this name.
    pub async fn change_schedule(
        &self,
        transaction: &mut impl Connection<A>,
        name: &str,
        change: ScheduleChange,
    ) -> Result<bool, OutboxError<A>> {
        check_schedule_name(name)?;
        let statement = self.statements.change_schedule(transaction.dialect(), name, change);
        Ok(transaction.run(statement).await.map_err(OutboxError::Database)? > 0)
    }
}
