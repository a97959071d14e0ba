//! Decides what a schedule that is due sends, and when to look at it again. It does no I/O.

use chrono::TimeDelta;
use surehop_producer::{InvalidMessage, Timing};

use super::stored::{Stored, Time};

/// When to try a broken schedule again. Someone may have mended its row by then.
const BROKEN_LOOK_AGAIN: TimeDelta = TimeDelta::seconds(60);
/// If a schedule was locked or broken for longer than this, the rest counts as a downtime.
const LONGEST_DELAY: TimeDelta = TimeDelta::minutes(10);

/// What tells a downtime from a handover or a backlog. Times are on the database's clock.
#[derive(Debug, Clone, Copy)]
pub(super) struct Presence {
    pub now: Time,
    /// This relay has been at work without a break since then.
    pub since: Time,
    /// An occurrence that has waited no longer for a relay is only late.
    pub grace: TimeDelta,
}

/// The change to one schedule, and the messages that go with it.
#[derive(Debug, Clone)]
pub(super) struct Plan {
    pub id: i64,
    /// The version that it was made from.
    pub version: i64,
    pub timed_since: Time,
    pub occurrences: Vec<Time>,
    pub extra_run: Option<Time>,
    pub done_until: Time,
    pub look_at: Option<Time>,
    /// Whether it leaves a request for an extra run standing.
    pub keeps_request: bool,
}

impl Plan {
    /// With the problem, if the schedule's times cannot be told.
    pub fn new(schedule: &Stored, presence: Presence) -> (Self, Option<InvalidMessage>) {
        let Presence { now, .. } = presence;
        let idle = Self {
            extra_run: schedule.run_at,
            keeps_request: false,
            ..Self::put_off(schedule, now)
        };
        if schedule.is_paused {
            return (Self { look_at: None, ..idle }, None);
        }
        match schedule.upcoming() {
            Err(problem) => (idle, Some(problem)),
            Ok((_, first)) if first > now => (Self { look_at: Some(first), ..idle }, None),
            Ok((timing, first)) => {
                let times = Times { timing: &timing, start: schedule.timed_since };
                let (occurrences, look_at) = times.to_send(schedule, first, presence);
                (Self { occurrences, done_until: now, look_at, ..idle }, None)
            }
        }
    }

    /// Sends nothing and forgets nothing.
    pub fn put_off(schedule: &Stored, now: Time) -> Self {
        Self {
            id: schedule.id,
            version: schedule.version,
            timed_since: schedule.timed_since,
            occurrences: Vec::new(),
            extra_run: None,
            done_until: schedule.done_until,
            look_at: Some(now + BROKEN_LOOK_AGAIN),
            keeps_request: true,
        }
    }

    pub fn messages(&self) -> usize {
        self.occurrences.len() + usize::from(self.extra_run.is_some())
    }

    pub fn last_run(&self) -> Option<Time> {
        self.occurrences.last().copied().max(self.extra_run)
    }
}

struct Times<'a> {
    timing: &'a Timing,
    start: Time,
}

impl Times<'_> {
    /// Also gives the first occurrence that is still to come.
    fn to_send(
        &self,
        schedule: &Stored,
        first: Time,
        presence: Presence,
    ) -> (Vec<Time>, Option<Time>) {
        let back_at = presence.since.max(presence.now - LONGEST_DELAY).min(presence.now);
        let had_downtime = back_at - first > presence.grace;
        let mut due = Vec::new();
        let mut next = Some(first);
        if had_downtime {
            due = self.last(schedule.catch_up, schedule.done_until, back_at);
            next = self.timing.next(self.start, back_at);
        }
        while let Some(time) = next.filter(|time| *time <= presence.now) {
            due.push(time);
            next = self.timing.next(self.start, time);
        }
        (due, next)
    }

    /// The last `count` occurrences in a span. It looks back in widening steps, as a long downtime
    /// may hold millions.
    fn last(&self, count: usize, after: Time, until: Time) -> Vec<Time> {
        let mut reach = TimeDelta::seconds(1);
        loop {
            let from = until - reach.min(until - after);
            let next = |time: &Time| self.timing.next(self.start, *time);
            let times = std::iter::successors(next(&from), next).take_while(|time| *time <= until);
            let mut times = Vec::from_iter(times);
            if times.len() >= count || from == after {
                return times.split_off(times.len().saturating_sub(count));
            }
            reach = reach * 2;
        }
    }
}

#[cfg(test)]
mod tests {
    use chrono::DateTime;

    use super::*;

    fn at(second: i64) -> Time {
        DateTime::from_timestamp(second, 0).unwrap()
    }

    /// Of a schedule that fires every 5 s, and has yet to.
    fn sent(catch_up: usize, relay_since: i64, now: i64) -> Vec<i64> {
        let schedule = Stored {
            id: 1,
            version: 0,
            name: "tick".into(),
            cron: Some("*/5 * * * * *".into()),
            zone: "UTC".into(),
            every: None,
            catch_up,
            is_paused: false,
            run_at: None,
            last_run: None,
            timed_since: at(0),
            done_until: at(0),
        };
        let presence =
            Presence { now: at(now), since: at(relay_since), grace: TimeDelta::seconds(12) };
        let (plan, problem) = Plan::new(&schedule, presence);
        assert_eq!((problem, plan.look_at), (None, Some(at(now / 5 * 5 + 5))));
        plan.occurrences.iter().map(DateTime::timestamp).collect()
    }

    #[test]
    fn a_handover_or_a_backlog_skips_nothing_under_any_rule() {
        for catch_up in [0, 1, 9] {
            assert_eq!(sent(catch_up, 0, 4), [0; 0]);
            assert_eq!(sent(catch_up, 17, 17), [5, 10, 15]);
            assert_eq!(sent(catch_up, 0, 31), [5, 10, 15, 20, 25, 30]);
        }
    }

    #[test]
    fn a_downtime_sends_the_last_that_the_rule_allows() {
        const DECADE: i64 = 3650 * 86_400;
        assert_eq!(sent(0, DECADE, DECADE + 1), [0; 0]);
        assert_eq!(sent(1, DECADE, DECADE + 1), [DECADE]);
        assert_eq!(sent(3, DECADE, DECADE + 5), [DECADE - 10, DECADE - 5, DECADE, DECADE + 5]);
        assert_eq!(sent(1000, 21, 21), [5, 10, 15, 20]);
        assert_eq!(
            sent(1, 0, DECADE).len(),
            1 + 120,
            "a broken schedule floods nothing when mended"
        );
    }
}
