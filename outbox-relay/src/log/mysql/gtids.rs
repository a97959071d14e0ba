//! The global ids of the transactions before a place in the binlog. A replica's binlog has the same
//! ids at other places.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;

use mysql_async::{GnoInterval, Sid};

/// The id of one transaction.
pub(super) enum Gtid {
    MySql { source: [u8; 16], number: u64 },
    MariaDb { domain: u32, server: u32, number: u64 },
}

/// A set of ids. MySQL uses one of its maps, and MariaDB the other.
#[derive(Debug, Clone, Default)]
pub(super) struct Gtids {
    /// On MySQL: sorted ranges of numbers, by source.
    ranges: BTreeMap<[u8; 16], Vec<RangeInclusive<u64>>>,
    /// On MariaDB: the server and the number of the last one, by domain.
    last: BTreeMap<u32, (u32, u64)>,
}

/// Keeps the ids while the binlog is read.
pub(super) struct Tracker {
    seen: Gtids,
    /// Whether `seen` has every id before the reader's place, and not only those that it has read.
    is_whole: bool,
    /// What the server had at some position ahead. From there on, `seen` is whole.
    baseline: Option<(u64, Gtids)>,
    open: Option<Gtid>,
    /// Whether the follower has yet to hear of a change.
    has_news: bool,
}

impl Gtids {
    /// From the server's own text. `None` if it is empty, or has the tags that MySQL 8.3 allows.
    pub fn parse(text: &str) -> Option<Self> {
        let mut gtids = Self::default();
        for part in text.split(',').map(str::trim) {
            if let Some((source, ranges)) = part.split_once(':') {
                let source = source_of(source)?;
                for range in ranges.split(':') {
                    let (first, last) = range.split_once('-').unwrap_or((range, range));
                    gtids.add_range(source, first.parse().ok()?..=last.parse().ok()?);
                }
            } else {
                let [domain, server, number] = Vec::from_iter(part.split('-'))[..] else {
                    return None;
                };
                let last = (server.parse().ok()?, number.parse().ok()?);
                gtids.last.insert(domain.parse().ok()?, last);
            }
        }
        Some(gtids)
    }

    /// As MySQL's protocol wants them. Empty on MariaDB.
    pub fn sids(&self) -> Vec<Sid<'static>> {
        let interval = |range: &RangeInclusive<u64>| {
            GnoInterval::new(*range.start(), range.end().saturating_add(1))
        };
        let sid = |(source, ranges): (&[u8; 16], &Vec<_>)| {
            Sid::new(*source).with_intervals(ranges.iter().map(interval).collect())
        };
        self.ranges.iter().map(sid).collect()
    }

    /// After a failover from the source `old`, adds what the new server did by itself as a replica
    /// and has purged. That is all of its own if it still has a transaction from `old`.
    pub fn pass_over_errant(&mut self, old: &str, mut purged: Self, executed: &Self) {
        let Some(old) = source_of(old) else { return };
        if purged.ranges.remove(&old).as_ref() != executed.ranges.get(&old) {
            self.add_earlier(purged);
        }
    }

    fn add(&mut self, gtid: Gtid) {
        match gtid {
            Gtid::MySql { source, number } => self.add_range(source, number..=number),
            Gtid::MariaDb { domain, server, number } => {
                self.last.insert(domain, (server, number));
            }
        }
    }

    fn add_range(&mut self, source: [u8; 16], range: RangeInclusive<u64>) {
        let ranges = self.ranges.entry(source).or_default();
        ranges.insert(ranges.partition_point(|own| own.start() < range.start()), range);
        ranges.dedup_by(|later, earlier| {
            let touches = *later.start() <= earlier.end().saturating_add(1);
            if touches {
                *earlier = *earlier.start()..=*earlier.end().max(later.end());
            }
            touches
        });
    }

    fn add_earlier(&mut self, earlier: Self) {
        for (source, ranges) in earlier.ranges {
            ranges.into_iter().for_each(|range| self.add_range(source, range));
        }
        for (domain, last) in earlier.last {
            self.last.entry(domain).or_insert(last);
        }
    }
}

fn source_of(uuid: &str) -> Option<[u8; 16]> {
    hex::decode(uuid.replace('-', "")).ok()?.try_into().ok()
}

impl fmt::Display for Gtids {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let of_source = |(source, ranges): (&[u8; 16], &Vec<RangeInclusive<u64>>)| {
            let ranges = ranges.iter().map(|range| format!(":{}-{}", range.start(), range.end()));
            hex::encode(source) + &String::from_iter(ranges)
        };
        let of_domain = self
            .last
            .iter()
            .map(|(domain, (server, number))| format!("{domain}-{server}-{number}"));
        f.write_str(&Vec::from_iter(self.ranges.iter().map(of_source).chain(of_domain)).join(","))
    }
}

impl Tracker {
    pub fn new(saved: Option<Gtids>, baseline: Option<(u64, Gtids)>) -> Self {
        Self {
            is_whole: saved.is_some(),
            seen: saved.unwrap_or_default(),
            baseline,
            open: None,
            has_news: true,
        }
    }

    /// `None` for a transaction without an id. No other server can tell where that was.
    pub fn begin(&mut self, gtid: Option<Gtid>) {
        if gtid.is_none() {
            self.has_news |= self.is_whole;
            self.is_whole = false;
            self.baseline = None;
        }
        self.open = gtid;
    }

    /// The open transaction was never committed.
    pub fn abandon(&mut self) {
        self.open = None;
    }

    /// A replica can have a transaction of its own, or commit in another order, and reading then
    /// begins before some that were read from its source. MariaDB's ids cannot tell.
    pub fn has_seen_the_open_one(&self) -> bool {
        let Some(Gtid::MySql { source, number }) = &self.open else { return false };
        self.seen.ranges.get(source).into_iter().flatten().any(|range| range.contains(number))
    }

    /// Call it between two transactions. It gives `None` if the follower has nothing new to hear,
    /// and `Some(None)` if the ids are now unknown.
    pub fn end(&mut self, position: u64) -> Option<Option<String>> {
        if let Some(gtid) = self.open.take() {
            self.seen.add(gtid);
            self.has_news |= self.is_whole;
        }
        if let Some((_, earlier)) = self.baseline.take_if(|(at, _)| *at <= position) {
            self.seen.add_earlier(earlier);
            self.is_whole = true;
            self.has_news = true;
        }
        if !std::mem::take(&mut self.has_news) {
            return None;
        }
        let known_ids = self.is_whole.then(|| self.seen.to_string());
        Some(known_ids)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOURCE: &str = "01010101010101010101010101010101";

    #[test]
    fn ids_are_known_from_the_baseline_on_and_until_one_is_missing() {
        let baseline = Gtids::parse("01010101-0101-0101-0101-010101010101:1-4:9").unwrap();
        let mut tracker = Tracker::new(None, Some((20, baseline)));
        let mut pass = |number: Option<u64>, position| {
            tracker.begin(number.map(|number| Gtid::MySql { source: [1; 16], number }));
            tracker.end(position)
        };
        assert_eq!(pass(Some(4), 10), Some(None));
        assert_eq!(pass(Some(6), 20), Some(Some(format!("{SOURCE}:1-4:6-6:9-9"))));
        assert_eq!(pass(Some(5), 30), Some(Some(format!("{SOURCE}:1-6:9-9"))));
        assert_eq!([pass(None, 40), pass(Some(7), 50)], [Some(None), None]);
    }

    #[test]
    fn a_domain_keeps_its_last_id_and_odd_text_is_refused() {
        let mut tracker = Tracker::new(None, Some((5, Gtids::parse("0-1-7,\n3-1-2").unwrap())));
        tracker.begin(Some(Gtid::MariaDb { domain: 0, server: 2, number: 8 }));
        assert_eq!(tracker.end(5), Some(Some("0-2-8,3-1-2".into())));
        for text in ["", "0-1", "0-1-2'; DO 1", &format!("{SOURCE}:tag:1-3")] {
            assert!(Gtids::parse(text).is_none(), "{text}");
        }
    }
}
