use std::collections::HashMap;

use chrono::{DateTime, Utc};
use serde::Serialize;
use surehop_core::internal::stable_hash;

const MOST_SHOWN: usize = 200;
const MOST_KEPT: usize = 50_000;

/// Counts failures by their reason's group.
#[derive(Debug, Clone, Default)]
pub struct Groups {
    by_hash: HashMap<i64, Group>,
    total: u64,
}

/// Failures whose reasons differ only in numbers and ids.
#[derive(Debug, Clone, Serialize)]
pub struct Group {
    pub reason: String,
    pub count: u64,
    pub oldest: Option<DateTime<Utc>>,
}

impl Groups {
    pub fn hash(reason: &str) -> i64 {
        stable_hash(&[reason.as_bytes()])
    }

    pub fn add(&mut self, reason: String, since: Option<DateTime<Utc>>) {
        if self.by_hash.len() == MOST_KEPT {
            self.forget_the_smaller_half();
        }
        let new = Group { count: 0, oldest: None, reason };
        let group = self.by_hash.entry(Self::hash(&new.reason)).or_insert(new);
        group.count += 1;
        group.oldest = group.oldest.into_iter().chain(since).min();
        self.total += 1;
    }

    /// Takes one failure out of the group with this [hash](Self::hash).
    pub fn remove(&mut self, hash: i64) {
        self.total = self.total.saturating_sub(1);
        self.by_hash.entry(hash).and_modify(|group| group.count = group.count.saturating_sub(1));
    }

    /// The 200 largest.
    pub fn largest_first(&self) -> Vec<Group> {
        let mut groups = Vec::from_iter(self.by_hash.values().filter(|group| group.count > 0));
        groups.sort_by(|a, b| b.count.cmp(&a.count).then_with(|| a.reason.cmp(&b.reason)));
        groups.into_iter().take(MOST_SHOWN).cloned().collect()
    }

    /// The failures that are in none of those.
    pub fn in_smaller_groups(&self) -> u64 {
        self.total.saturating_sub(self.largest_first().iter().map(|group| group.count).sum())
    }

    fn forget_the_smaller_half(&mut self) {
        let mut groups = Vec::from_iter(self.by_hash.drain());
        groups.sort_by_key(|(_, group)| group.count);
        self.by_hash.extend(groups.into_iter().skip(MOST_KEPT / 2));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_group_shows_however_late_it_comes() {
        let mut groups = Groups::default();
        (0..60_000).for_each(|n| groups.add(format!("rare {n}"), None));
        (0..9).for_each(|_| groups.add("common".into(), None));
        let shown = groups.largest_first();
        assert_eq!((&*shown[0].reason, shown[0].count, shown.len()), ("common", 9, MOST_SHOWN));
        assert_eq!(groups.in_smaller_groups(), 60_000 - 199);
    }
}
