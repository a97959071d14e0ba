//! What was written and what came of it, and the checker that holds the two against the promise.

use std::collections::{HashMap, HashSet};

/// What one message was promised.
#[derive(Debug, Clone, Copy, Default)]
pub struct Written {
    /// Whether it must have its effect. Otherwise it must not.
    pub committed: bool,
    /// Within a key, ids ascend in the order of their commits.
    pub key: Option<u32>,
    /// In microseconds.
    pub not_before: i64,
}

/// A handler's work on one message, committed.
#[derive(Debug, Clone, Copy)]
pub struct Effect {
    /// The message.
    pub id: i64,
    /// When, on the same clock as `not_before`.
    pub at: i64,
}

/// One whole run.
#[derive(Debug, Default)]
pub struct History {
    /// By id.
    pub written: HashMap<i64, Written>,
    /// In the order in which they were applied.
    pub effects: Vec<Effect>,
}

/// How the promise was broken, and for which id.
#[derive(Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Violation {
    Lost(i64),
    NeverCommitted(i64),
    Early(i64),
    AppliedTwice(i64),
    OutOfOrder { id: i64, after: i64 },
}

impl History {
    /// The ids that must have their effect.
    pub fn committed(&self) -> impl Iterator<Item = i64> {
        self.written.iter().filter(|(_, written)| written.committed).map(|(&id, _)| id)
    }

    /// Empty if the promise held.
    pub fn violations(&self) -> Vec<Violation> {
        let (mut found, mut applied, mut newest) = (Vec::new(), HashSet::new(), HashMap::new());
        for &Effect { id, at } in &self.effects {
            let written = self.written.get(&id).copied().unwrap_or_default();
            if !written.committed {
                found.push(Violation::NeverCommitted(id));
            } else if !applied.insert(id) {
                found.push(Violation::AppliedTwice(id));
            } else if at < written.not_before {
                found.push(Violation::Early(id));
            } else if let Some(key) = written.key {
                let newest = newest.entry(key).or_insert(id);
                found
                    .extend((id < *newest).then_some(Violation::OutOfOrder { id, after: *newest }));
                *newest = id.max(*newest);
            }
        }
        found.extend(self.committed().filter(|id| !applied.contains(id)).map(Violation::Lost));
        found
    }
}

#[cfg(test)]
mod tests {
    use super::Violation::*;
    use super::*;

    /// 1 and 2 share a key, 3 is due at the time 100, 4 is plain, and 5 was rolled back.
    fn check(effects: &[(i64, i64)]) -> Vec<Violation> {
        let plain = Written { committed: true, ..Written::default() };
        let keyed = Written { key: Some(7), ..plain };
        let written =
            [keyed, keyed, Written { not_before: 100, ..plain }, plain, Written::default()];
        let effects = effects.iter().map(|&(id, at)| Effect { id, at }).collect();
        History { written: (1..).zip(written).collect(), effects }.violations()
    }

    #[test]
    fn a_good_history_passes() {
        assert_eq!(check(&[(4, 0), (1, 0), (3, 100), (2, 100)]), []);
    }

    #[test]
    fn each_kind_of_violation_is_found() {
        assert_eq!(check(&[(1, 0), (2, 0), (3, 100)]), [Lost(4)]);
        assert_eq!(
            check(&[(1, 0), (2, 0), (3, 100), (4, 0), (5, 0), (6, 0)]),
            [NeverCommitted(5), NeverCommitted(6)]
        );
        assert_eq!(check(&[(1, 0), (2, 0), (3, 99), (4, 0)]), [Early(3)]);
        assert_eq!(check(&[(1, 0), (2, 0), (3, 100), (4, 0), (1, 0)]), [AppliedTwice(1)]);
        assert_eq!(check(&[(2, 0), (1, 0), (3, 100), (4, 0)]), [OutOfOrder { id: 1, after: 2 }]);
    }
}
