use std::collections::HashMap;

use chrono::{DateTime, Utc};
use serde::Serialize;

const MOST_GROUPS: usize = 200;

/// Counts failures by their reason's group.
#[derive(Debug, Default)]
pub struct Groups {
    groups: HashMap<String, Group>,
    /// The failures that came when no further group could be kept.
    pub ungrouped: u64,
}

/// Failures whose reasons differ only in numbers and ids.
#[derive(Debug, Clone, Serialize)]
pub struct Group {
    pub reason: String,
    pub count: u64,
    pub oldest: Option<DateTime<Utc>>,
}

impl Groups {
    pub fn add(&mut self, reason: String, since: Option<DateTime<Utc>>) {
        if self.groups.len() == MOST_GROUPS && !self.groups.contains_key(&reason) {
            self.ungrouped += 1;
            return;
        }
        let new = |reason: &String| Group { reason: reason.clone(), count: 0, oldest: None };
        let group = self.groups.entry(reason).or_insert_with_key(new);
        group.count += 1;
        group.oldest = group.oldest.into_iter().chain(since).min();
    }

    pub fn largest_first(&self) -> Vec<Group> {
        let mut groups: Vec<_> = self.groups.values().cloned().collect();
        groups.sort_by(|a, b| b.count.cmp(&a.count).then_with(|| a.reason.cmp(&b.reason)));
        groups
    }
}
