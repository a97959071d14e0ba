use super::backup::Backup;
use crate::ack_burst::AckBurst;

/// The messages that a pass has taken and will give back.
#[derive(Default)]
pub(super) struct Unacked {
    /// Their delivery tags, by batch. Giving them back batch by batch keeps their order.
    pub batches: Vec<Vec<u64>>,
    /// How many other messages the pass has taken, and acked.
    pub acked: u32,
    pub burst: AckBurst,
    pub backup: Option<Backup>,
}

impl Unacked {
    pub fn count(&self) -> u32 {
        self.batches.iter().map(|tags| tags.len() as u32).sum()
    }

    pub fn add_batch(&mut self, tags: Vec<u64>) {
        if !tags.is_empty() {
            self.batches.push(tags);
        }
    }

    /// The tags in `gone` must ascend.
    pub fn remove(&mut self, gone: &[u64]) {
        for tags in &mut self.batches {
            tags.retain(|tag| gone.binary_search(tag).is_err());
        }
    }
}
