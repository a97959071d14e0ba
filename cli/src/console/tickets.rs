//! What each open question has counted. Its action then takes those, and nothing that came later.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use super::lock::lock;
use super::order::Order;

const TICKETS_KEPT: usize = 32;

pub(super) enum Agreed {
    /// These rows, or the messages with these hashes.
    These(Vec<i64>),
    /// The first so many messages of a queue.
    First(u32),
}

#[derive(Default)]
pub(super) struct Tickets {
    newest_first: Mutex<VecDeque<(String, Arc<Agreed>)>>,
}

impl Agreed {
    pub fn count(&self) -> u64 {
        match self {
            Self::These(ids) => ids.len() as u64,
            Self::First(count) => (*count).into(),
        }
    }
}

impl Tickets {
    pub fn get(&self, order: &Order) -> Option<Arc<Agreed>> {
        find(&lock(&self.newest_first), &key(order))
    }

    /// The first count for a question stands, as it may be on a screen.
    pub fn keep(&self, order: &Order, agreed: Agreed) -> Arc<Agreed> {
        let (mut tickets, key) = (lock(&self.newest_first), key(order));
        find(&tickets, &key).unwrap_or_else(|| {
            let agreed = Arc::new(agreed);
            tickets.push_front((key, agreed.clone()));
            tickets.truncate(TICKETS_KEPT);
            agreed
        })
    }
}

fn find(tickets: &VecDeque<(String, Arc<Agreed>)>, key: &str) -> Option<Arc<Agreed>> {
    tickets.iter().find(|(own, _)| own == key).map(|(_, agreed)| agreed.clone())
}

fn key(order: &Order) -> String {
    Order { despite_limit: None, back: None, ..order.clone() }.query()
}
