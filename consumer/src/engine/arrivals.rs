use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::acks::Acks;

const PRECISION: Duration = Duration::from_millis(100);

/// Roughly when the unfinished deliveries of one channel came.
#[derive(Default)]
pub(super) struct Arrivals {
    /// The last tag of each short span, and when that span began. No span is wholly finished.
    spans: VecDeque<(u64, Instant)>,
}

impl Arrivals {
    pub fn delivered(&mut self, tag: u64, now: Instant, acks: &Acks) {
        match self.spans.back_mut() {
            Some((last, began)) if now - *began < PRECISION => *last = tag.max(*last),
            _ => {
                self.drop_finished(acks);
                self.spans.push_back((tag, now));
            }
        }
    }

    /// How long the oldest unfinished delivery has been here.
    pub fn longest_wait(&mut self, acks: &Acks) -> Duration {
        self.drop_finished(acks);
        self.spans.front().map_or(Duration::ZERO, |(_, began)| began.elapsed())
    }

    fn drop_finished(&mut self, acks: &Acks) {
        let mut first = 0;
        self.spans.retain(|&(last, _)| {
            acks.has_unfinished(std::mem::replace(&mut first, last + 1), last)
        });
    }
}
