use std::time::Instant;

use surehop_consumer::internal::Needle;
use surehop_core::internal::reason_group;
use surehop_outbox_relay::{
    DatabaseError, OutboxAdmin, OutboxRow, RowContent, RowFilter, RowState,
};

/// Picks outbox rows, also by what their bodies say.
#[derive(Debug, Clone, Default)]
pub struct RowSearch {
    pub filter: RowFilter,
    pub group: Option<String>,
    pub contains: Option<Needle>,
    /// In its id, keys, address, reason or body.
    pub mentions: Option<Needle>,
    pub deadline: Option<Instant>,
}

impl RowSearch {
    /// Passes each row that it picks to `each`, for as long as that returns true. If it ran out of
    /// time, it gives the last row that it looked at.
    pub async fn scan(
        &self,
        admin: &OutboxAdmin,
        state: RowState,
        mut each: impl FnMut(OutboxRow) -> bool + Send,
    ) -> Result<Option<i64>, DatabaseError> {
        let (reads_bodies, mut cut_at) = (self.contains.is_some() || self.mentions.is_some(), None);
        let visit = |row: OutboxRow, content: Option<RowContent>| {
            let id = row.id;
            if self.picks(&row, content.as_ref()) && !each(row) {
                return false;
            }
            cut_at = self.deadline.filter(|deadline| Instant::now() > *deadline).map(|_| id);
            cut_at.is_none()
        };
        admin.scan_with_bodies(state, &self.filter, reads_bodies, visit).await?;
        Ok(cut_at)
    }

    /// Like `scan`, but as the counts have it: a timer that is due is ready.
    pub async fn scan_as_counted(
        &self,
        admin: &OutboxAdmin,
        state: RowState,
        mut each: impl FnMut(OutboxRow) -> bool + Send,
    ) -> Result<Option<i64>, DatabaseError> {
        let now = Some(admin.now().await?);
        if state == RowState::Scheduled {
            return self.scan(admin, state, |timer| timer.due_at <= now || each(timer)).await;
        }
        let mut wants_more = true;
        if state == RowState::Ready && self.filter.after_row.is_none() {
            let while_due = |mut timer: OutboxRow| {
                timer.state = RowState::Ready;
                let is_due = timer.due_at <= now;
                wants_more = !is_due || each(timer);
                is_due && wants_more
            };
            Self { deadline: None, ..self.clone() }
                .scan(admin, RowState::Scheduled, while_due)
                .await?;
        }
        if wants_more { self.scan(admin, state, each).await } else { Ok(None) }
    }

    fn picks(&self, row: &OutboxRow, content: Option<&RowContent>) -> bool {
        let is_in_body = |needle: &Needle| {
            content.is_some_and(|content| {
                needle.is_in_body(&content.body, &content.readable_properties())
            })
        };
        let names = [&row.message_id, &row.exchange, &row.routing_key, &row.reason];
        let mut texts = names.into_iter().chain(&row.ordering_key).chain(&row.timer_key);
        self.group.as_ref().is_none_or(|group| *group == reason_group(&row.reason))
            && self.contains.as_ref().is_none_or(is_in_body)
            && self
                .mentions
                .as_ref()
                .is_none_or(|needle| texts.any(|text| needle.is_in(text)) || is_in_body(needle))
    }
}
