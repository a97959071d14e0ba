//! What the latest looks saw. Pages show these, so that viewing one takes no message from a queue.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use chrono::{DateTime, TimeDelta, Utc};
use surehop_consumer::{Queued, Tally};

use super::lock::lock;
use super::search::Search;
use super::view::PAGE_SIZE;
use crate::Messages;
use crate::internal::{BODY_BYTES, Detail, Groups, address};

/// A look ends at this many. Each takes 24 bytes.
pub(super) const MOST_MATCHES: u32 = 1_000_000;
/// A look keeps this many whole, from its page on, and as many again for each group's first page.
const LETTERS_KEPT: usize = 500;
/// So that Previous needs no new look.
const PAGES_KEPT_BEFORE: u32 = 2;
const SAMPLES_KEPT: usize = 6;
const FRESH_FOR: TimeDelta = TimeDelta::seconds(60);

#[derive(Default)]
pub(super) struct Samples {
    newest_first: Mutex<VecDeque<Arc<Sample>>>,
}

/// A look into a queue, for one page of a list.
pub(super) struct Look {
    /// Those that `search` picks, in all groups.
    pub messages: Messages,
    pub search: Search,
    pub group: Option<String>,
    pub page: u32,
    pub despite_limit: bool,
}

/// The messages of a queue that a search picked.
#[derive(Clone)]
pub(super) struct Sample {
    queue: String,
    search: Search,
    pub depth: u32,
    pub seen: u32,
    /// Those that a search by time has left, as their time is not known.
    pub without_time: u32,
    pub taken_at: DateTime<Utc>,
    pub groups: Groups,
    matches: Vec<Match>,
    /// Whether the operator has accepted that each pass counts towards a delivery limit.
    pub despite_limit: bool,
}

#[derive(Clone)]
pub(super) struct Match {
    pub hash: i64,
    group: i64,
    pub letter: Option<Arc<Letter>>,
}

pub(super) struct Letter {
    pub fingerprint: String,
    pub id: String,
    pub address: String,
    pub since: Option<DateTime<Utc>>,
    pub detail: Detail,
}

/// A sample in the making.
pub(super) struct Sampling {
    sample: Sample,
    /// The group whose list the look is for. `None` is the list of all.
    group: Option<i64>,
    /// The places in that list whose letters are kept.
    window: Range<usize>,
    /// That list's length so far.
    listed: usize,
    /// How many letters each group has for its first page.
    first_pages: HashMap<i64, usize>,
    room_for_first_pages: usize,
}

pub(super) fn is_fresh(time: DateTime<Utc>) -> bool {
    Utc::now() - time < FRESH_FOR
}

impl Look {
    pub fn in_words(&self) -> String {
        let queue = self.messages.queue();
        if self.search.is_empty() {
            format!("Look into {queue}")
        } else {
            format!("Look into {queue} for messages{}", self.search.in_words())
        }
    }
}

impl Letter {
    pub fn new(queued: &Queued, body_bytes: usize) -> Self {
        let message = queued.message();
        let mut detail = Detail::of_message(queued, body_bytes);
        if detail.reason.is_empty() {
            detail.reason = queued.reason().to_owned();
        }
        Self {
            fingerprint: queued.fingerprint(),
            id: message.id.clone(),
            address: address(&message.exchange, &message.routing_key),
            since: queued.since(),
            detail,
        }
    }
}

impl Sample {
    pub fn in_group(&self, group: Option<&str>) -> impl Iterator<Item = &Match> {
        let wanted = group.map(Groups::hash);
        self.matches.iter().filter(move |found| wanted.is_none_or(|group| group == found.group))
    }
}

impl Sampling {
    pub fn new(look: &Look) -> Self {
        let sample = Sample {
            queue: look.messages.queue().to_owned(),
            search: look.search.clone(),
            depth: 0,
            seen: 0,
            without_time: 0,
            taken_at: Utc::now(),
            groups: Groups::default(),
            matches: Vec::new(),
            despite_limit: look.despite_limit,
        };
        let first = look.page.saturating_sub(PAGES_KEPT_BEFORE) as usize * PAGE_SIZE;
        Self {
            sample,
            group: look.group.as_deref().map(Groups::hash),
            window: first..first + LETTERS_KEPT,
            listed: 0,
            first_pages: HashMap::new(),
            room_for_first_pages: LETTERS_KEPT,
        }
    }

    pub fn add(&mut self, queued: &Queued) {
        let reason = queued.group();
        let group = Groups::hash(&reason);
        self.sample.groups.add(reason, queued.since());
        let is_listed = self.group.is_none_or(|wanted| wanted == group);
        let is_kept =
            self.takes_for_first_page(group) || (is_listed && self.window.contains(&self.listed));
        self.listed += usize::from(is_listed);
        let letter = is_kept.then(|| Arc::new(Letter::new(queued, BODY_BYTES)));
        self.sample.matches.push(Match { hash: queued.hash(), group, letter });
    }

    pub fn finish(self, tally: &Tally) -> Sample {
        let Tally { depth, seen, without_time, .. } = *tally;
        Sample { depth, seen, without_time, taken_at: Utc::now(), ..self.sample }
    }

    fn takes_for_first_page(&mut self, group: i64) -> bool {
        let has_room = self.room_for_first_pages > 0
            && self.first_pages.get(&group).is_none_or(|kept| *kept < PAGE_SIZE);
        if has_room {
            *self.first_pages.entry(group).or_default() += 1;
            self.room_for_first_pages -= 1;
        }
        has_room
    }
}

impl Samples {
    pub fn get(&self, queue: &str, search: &Search) -> Option<Arc<Sample>> {
        self.of(queue).into_iter().find(|sample| sample.search == *search)
    }

    /// A message and when it was seen, unless a new look is due and harmless.
    pub fn letter(&self, queue: &str, hash: i64) -> Option<(Arc<Letter>, DateTime<Utc>)> {
        let mut usable = self
            .of(queue)
            .into_iter()
            .filter(|sample| is_fresh(sample.taken_at) || sample.despite_limit);
        usable.find_map(|sample| {
            let letter = sample.matches.iter().find(|found| found.hash == hash)?.letter.clone()?;
            Some((letter, sample.taken_at))
        })
    }

    pub fn was_taken_despite_limit(&self, queue: &str) -> bool {
        self.of(queue).iter().any(|sample| sample.despite_limit)
    }

    /// Replaces the earlier sample of the same search.
    pub fn keep(&self, sample: Sample) {
        let mut samples = lock(&self.newest_first);
        samples
            .retain(|earlier| (&earlier.queue, &earlier.search) != (&sample.queue, &sample.search));
        samples.push_front(Arc::new(sample));
        samples.truncate(SAMPLES_KEPT);
    }

    pub fn forget(&self, queue: &str) {
        lock(&self.newest_first).retain(|sample| sample.queue != queue);
    }

    /// Takes out the messages that were taken out of the queue. Exact copies have one hash.
    pub fn remove(&self, queue: &str, hashes: &[i64]) {
        for sample in lock(&self.newest_first).iter_mut().filter(|sample| sample.queue == queue) {
            let Sample { matches, groups, depth, seen, .. } = Arc::make_mut(sample);
            let mut copies = HashMap::<i64, u32>::new();
            for hash in hashes {
                *copies.entry(*hash).or_default() += 1;
            }
            let is_gone = |found: &mut Match| match copies.get_mut(&found.hash) {
                Some(left) if *left > 0 => {
                    *left -= 1;
                    true
                }
                _ => false,
            };
            matches.extract_if(.., is_gone).for_each(|gone| groups.remove(gone.group));
            for count in [depth, seen] {
                *count = count.saturating_sub(hashes.len() as u32);
            }
        }
    }

    fn of(&self, queue: &str) -> Vec<Arc<Sample>> {
        lock(&self.newest_first).iter().filter(|sample| sample.queue == queue).cloned().collect()
    }
}
