//! What each open question has counted. Its action then takes those, and nothing that came later.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use super::lock::lock;
use super::order::Order;

const TICKETS_KEPT: usize = 32;

/// Rows, or the hashes of messages.
pub(super) type Agreed = Arc<[i64]>;

#[derive(Default)]
pub(super) struct Tickets {
    newest_first: Mutex<VecDeque<(String, Agreed)>>,
}

impl Tickets {
    pub fn get(&self, order: &Order) -> Option<Agreed> {
        find(&lock(&self.newest_first), &key(order))
    }

    /// The first count for a question stands, as it may be on a screen.
    pub fn keep(&self, order: &Order, counted: Vec<i64>) -> Agreed {
        let (mut tickets, key) = (lock(&self.newest_first), key(order));
        find(&tickets, &key).unwrap_or_else(|| {
            let agreed = Agreed::from(counted);
            tickets.push_front((key, agreed.clone()));
            tickets.truncate(TICKETS_KEPT);
            agreed
        })
    }
}

fn find(tickets: &VecDeque<(String, Agreed)>, key: &str) -> Option<Agreed> {
    tickets.iter().find(|(own, _)| own == key).map(|(_, agreed)| agreed.clone())
}

fn key(order: &Order) -> String {
    Order { despite_limit: None, back: None, ..order.clone() }.query()
}
