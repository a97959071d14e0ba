//! The questions that are open. The action of each takes what it counted, and nothing that came later.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use super::link::{Field, Link};
use super::lock::lock;
use crate::Question;

const TICKETS_KEPT: usize = 32;

#[derive(Default)]
pub(super) struct Tickets {
    newest_first: Mutex<VecDeque<(String, Arc<Question>)>>,
}

impl Tickets {
    pub fn get(&self, link: &Link) -> Option<Arc<Question>> {
        find(&lock(&self.newest_first), &key(link))
    }

    /// The first question for a link stands, as it may be on a screen.
    pub fn keep(&self, link: &Link, question: Question) -> Arc<Question> {
        let key = key(link);
        let mut tickets = lock(&self.newest_first);
        find(&tickets, &key).unwrap_or_else(|| {
            let question = Arc::new(question);
            tickets.push_front((key, question.clone()));
            tickets.truncate(TICKETS_KEPT);
            question
        })
    }
}

fn find(tickets: &VecDeque<(String, Arc<Question>)>, key: &str) -> Option<Arc<Question>> {
    tickets.iter().find(|(own, _)| own == key).map(|(_, question)| question.clone())
}

/// An operator who goes ahead despite a delivery limit still answers the same question.
fn key(link: &Link) -> String {
    link.clone().without(Field::DespiteLimit).without(Field::Back).query()
}
