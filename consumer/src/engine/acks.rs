use std::collections::BTreeSet;

/// Coalesces acks safely: a multiple ack covers only a prefix in which every delivery is finished.
#[derive(Debug, Default)]
pub(super) struct Acks {
    highest_seen: u64,
    unfinished: BTreeSet<u64>,
    finished: Vec<u64>,
    rejected: Vec<u64>,
}

/// What to send, in this order.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Flush {
    pub reject: Vec<u64>,
    pub ack_through: Option<u64>,
    pub ack_singly: Vec<u64>,
}

impl Acks {
    /// Tags count up by one on a channel. A lower one that is not seen yet is on its way from an
    /// earlier consumer, and must not be covered.
    pub fn delivered(&mut self, tag: u64) {
        self.unfinished.extend(self.highest_seen + 1..=tag);
        self.highest_seen = self.highest_seen.max(tag);
    }

    /// Every delivery before this one has been requeued.
    pub fn start_at(&mut self, tag: u64) {
        *self = Self { highest_seen: tag - 1, ..Self::default() };
    }

    pub fn ack(&mut self, tag: u64) {
        self.unfinished.remove(&tag);
        self.finished.push(tag);
    }

    pub fn reject(&mut self, tag: u64) {
        self.unfinished.remove(&tag);
        self.rejected.push(tag);
    }

    pub fn highest_seen(&self) -> u64 {
        self.highest_seen
    }

    pub fn is_finished_through(&self, tag: u64) -> bool {
        self.unfinished.first().is_none_or(|&first| first > tag)
    }

    pub fn has_unfinished(&self) -> bool {
        !self.unfinished.is_empty()
    }

    pub fn unsent(&self) -> usize {
        self.finished.len() + self.rejected.len()
    }

    pub fn flush(&mut self) -> Flush {
        let gap = self.unfinished.first().copied().unwrap_or(u64::MAX);
        Flush {
            reject: std::mem::take(&mut self.rejected),
            ack_through: self.finished.extract_if(.., |tag| *tag < gap).max(),
            ack_singly: std::mem::take(&mut self.finished),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_delivery_is_settled_once_and_only_when_finished() {
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut acks, mut at_broker) = (Acks::default(), (1..=60).collect::<BTreeSet<u64>>());
            let (mut on_the_way, mut running, mut done) =
                (Vec::from_iter(1..=60), Vec::new(), BTreeSet::new());
            while !at_broker.is_empty() {
                match rng.u8(..5) {
                    0 | 1 if !on_the_way.is_empty() => {
                        running.push(on_the_way.remove(rng.usize(..on_the_way.len().min(3))));
                        acks.delivered(*running.last().unwrap());
                    }
                    2 | 3 if !running.is_empty() => {
                        let tag = running.swap_remove(rng.usize(..running.len()));
                        if tag % 7 == 0 {
                            acks.reject(tag)
                        } else {
                            acks.ack(tag)
                        }
                        done.insert(tag);
                    }
                    _ => {
                        let Flush { reject, ack_through, ack_singly } = acks.flush();
                        assert!(
                            reject.iter().all(|tag| tag % 7 == 0 && at_broker.remove(tag)),
                            "seed {seed}"
                        );
                        assert!(
                            ack_through.is_none_or(|tag| at_broker.contains(&tag)),
                            "seed {seed}"
                        );
                        let covered: Vec<_> =
                            at_broker.range(..=ack_through.unwrap_or(0)).copied().collect();
                        for tag in covered.iter().chain(&ack_singly) {
                            assert!(
                                tag % 7 != 0 && done.contains(tag) && at_broker.remove(tag),
                                "seed {seed}"
                            );
                        }
                    }
                }
            }
        }
    }
}
