//! Searches the outbox's rows.

use surehop_consumer::internal::Needle;
use surehop_core::internal::reason_group;
use surehop_outbox_relay::{
    DatabaseError, OutboxAdmin, OutboxRow, RowContent, RowFilter, RowState,
};

/// Picks outbox rows for an [`Action`](crate::Action), also by what their bodies say. A row must
/// meet every condition that is set.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct RowSearch {
    /// Its message id, its timer key, or a part of its reason.
    pub filter: RowFilter,
    /// The group of its reason.
    pub group: Option<String>,
    /// Text in its body, in any letter case.
    pub contains: Option<String>,
    /// Text in its id, keys, address, reason or body, in any letter case.
    pub mentions: Option<String>,
}

impl RowSearch {
    /// Passes each row that it picks to `each`, for as long as that returns true. If it gives up
    /// first, it returns the last row that it looked at.
    pub(crate) async fn scan(
        &self,
        admin: &OutboxAdmin,
        state: RowState,
        gives_up: impl Fn() -> bool + Send + Sync,
        mut each: impl FnMut(OutboxRow) -> bool + Send,
    ) -> Result<Option<i64>, DatabaseError> {
        let contains = self.contains.as_deref().map(Needle::new);
        let mentions = self.mentions.as_deref().map(Needle::new);
        let reads_bodies = contains.is_some() || mentions.is_some();
        let mut gave_up_at = None;
        let visit = |row: OutboxRow, content: Option<RowContent>| {
            let (id, content) = (row.id, content.as_ref());
            let is_picked = self.is_in_group(&row)
                && contains.as_ref().is_none_or(|needle| is_in_body(needle, content))
                && mentions.as_ref().is_none_or(|needle| is_mentioned(needle, &row, content));
            if is_picked && !each(row) {
                return false;
            }
            if gives_up() {
                gave_up_at = Some(id);
            }
            gave_up_at.is_none()
        };
        admin.scan_with_bodies(state, &self.filter, reads_bodies, visit).await?;
        Ok(gave_up_at)
    }

    /// Like `scan`, but a timer that is due is ready and not scheduled, as in the counts.
    #[doc(hidden)]
    pub async fn scan_as_counted(
        &self,
        admin: &OutboxAdmin,
        state: RowState,
        gives_up: impl Fn() -> bool + Send + Sync,
        mut each: impl FnMut(OutboxRow) -> bool + Send,
    ) -> Result<Option<i64>, DatabaseError> {
        let now = Some(admin.now().await?);
        if state == RowState::Scheduled {
            let unless_due = |timer: OutboxRow| timer.due_at <= now || each(timer);
            return self.scan(admin, state, gives_up, unless_due).await;
        }
        let mut wants_more = true;
        if state == RowState::Ready && self.filter.after_row.is_none() {
            // Timers come soonest first, so the first that is not due ends those that are.
            let while_due = |mut timer: OutboxRow| {
                if timer.due_at > now {
                    return false;
                }
                timer.state = RowState::Ready;
                wants_more = each(timer);
                wants_more
            };
            // A list of timers cannot go on after a row, so this part never gives up.
            self.scan(admin, RowState::Scheduled, || false, while_due).await?;
        }
        if wants_more { self.scan(admin, state, gives_up, each).await } else { Ok(None) }
    }

    /// Such as ` mentioning “order 7”`, or nothing.
    pub(crate) fn in_words(&self) -> String {
        let conditions = [
            ("with the id", &self.filter.message_id, ""),
            ("with the reason", &self.group, ""),
            ("with", &self.filter.reason, " in the reason"),
            ("with the key", &self.filter.timer_key, ""),
            ("containing", &self.contains, ""),
            ("mentioning", &self.mentions, ""),
        ];
        let mut words = String::new();
        for (before, text, after) in conditions {
            if let Some(text) = text {
                words += &format!(" {before} “{text}”{after}");
            }
        }
        words
    }

    fn is_in_group(&self, row: &OutboxRow) -> bool {
        self.group.as_ref().is_none_or(|group| *group == reason_group(&row.reason))
    }
}

fn is_in_body(needle: &Needle, content: Option<&RowContent>) -> bool {
    content.is_some_and(|content| needle.is_in_body(&content.body, &content.readable_properties()))
}

fn is_mentioned(needle: &Needle, row: &OutboxRow, content: Option<&RowContent>) -> bool {
    let names = [&row.message_id, &row.exchange, &row.routing_key, &row.reason];
    let mut texts = names.into_iter().chain(&row.ordering_key).chain(&row.timer_key);
    texts.any(|text| needle.is_in(text)) || is_in_body(needle, content)
}
