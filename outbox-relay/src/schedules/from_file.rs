//! Sets the schedules of a worker's file, in which a name may have changed.
//!
//! One that a file has set and this file lacks is not removed, as another worker's file may still have it.
//! But if it has the message and the timing of one that is new, it is that one under its old name.

use surehop_migrations::DatabaseError;
use surehop_migrations::internal::sql;
use surehop_producer::{Message, OutboxError, Schedule};
use tracing::{info, warn};

use crate::OutboxAdmin;

impl OutboxAdmin {
    pub(super) async fn set_from_file(&self, schedules: &[Schedule]) -> Result<(), OutboxError> {
        let failed = |error: DatabaseError| OutboxError::Database(error.into_sqlx());
        let left_out = self.rename_to(schedules).await.map_err(failed)?;
        for schedule in schedules {
            self.set_schedule(schedule).await?;
            let mark = self.draft(sql!("mark_as_from_file")).with("name", schedule.name());
            self.session.lock().await.execute(mark.once()).await.map_err(failed)?;
        }
        if !left_out.is_empty() {
            warn!(
                ?left_out,
                "schedules that a file once had go on, unless it gives them state = \"removed\""
            );
        }
        Ok(())
    }

    /// Gives the names that are left, and that the file lacks.
    async fn rename_to(&self, schedules: &[Schedule]) -> Result<Vec<String>, DatabaseError> {
        let mut left_out = Vec::new();
        for row in self.query(self.draft(sql!("list_from_files")).once()).await? {
            let name = row.lossy_text(0)?.unwrap_or_default();
            if schedules.iter().any(|schedule| schedule.name() == name) {
                continue;
            }
            match self.new_name_of(&name, schedules).await? {
                Some(new_name) => {
                    let rename = self.draft(sql!("rename")).with("name", &*name);
                    self.session
                        .lock()
                        .await
                        .execute(rename.with("new_name", new_name).once())
                        .await?;
                    info!(name, new_name, "renamed a schedule");
                }
                None => left_out.push(name),
            }
        }
        Ok(left_out)
    }

    async fn new_name_of<'s>(
        &self,
        name: &str,
        schedules: &'s [Schedule],
    ) -> Result<Option<&'s str>, DatabaseError> {
        let Some(old) = self.schedule_message(name).await? else { return Ok(None) };
        let Some(status) = self.schedules(name, 1).await?.pop() else { return Ok(None) };
        let old_cron = status.cron.as_deref().map(|cron| (cron, &*status.zone));
        let alike = schedules.iter().filter(|schedule| {
            let timing = schedule.timing();
            (timing.cron_and_zone(), timing.interval()) == (old_cron, status.every)
                && says_the_same(schedule.message(), &old)
        });
        for new_name in Vec::from_iter(alike.map(Schedule::name)) {
            if self.schedule_message(new_name).await?.is_none() {
                return Ok(Some(new_name));
            }
        }
        Ok(None)
    }
}

fn says_the_same(one: &Message, other: &Message) -> bool {
    (&one.exchange, &one.routing_key, &one.body)
        == (&other.exchange, &other.routing_key, &other.body)
        && (&one.headers, &one.ordering_key) == (&other.headers, &other.ordering_key)
        && one.properties.message_type == other.properties.message_type
}
