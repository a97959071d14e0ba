//! The search and paging of a list.

use serde::{Deserialize, Serialize};

use super::format::query;
use super::search::Search;

pub(super) const PAGE_SIZE: usize = 25;

/// The query of a list.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct View {
    pub queue: Option<String>,
    pub group: Option<String>,
    pub search: Option<String>,
    pub header: Option<String>,
    pub from: Option<String>,
    pub until: Option<String>,
    pub state: Option<String>,
    /// The row after which the list begins.
    pub after: Option<i64>,
    pub page: Option<u32>,
}

impl View {
    pub fn text(&self) -> &str {
        self.search.as_deref().unwrap_or_default().trim()
    }

    pub fn search(&self) -> Search {
        Search::new([&self.search, &self.header, &self.from, &self.until].map(Option::as_deref))
    }

    pub fn is_filtered(&self) -> bool {
        self.group.is_some() || !self.search().is_empty()
    }

    /// The indexes of the list's entries that this page shows.
    pub fn places(&self) -> std::ops::Range<usize> {
        let first = self.page.unwrap_or(0) as usize * PAGE_SIZE;
        first..first + PAGE_SIZE
    }

    pub fn previous(&self) -> Option<String> {
        let page = self.page?.checked_sub(1)?;
        Some(self.link_to_page(page))
    }

    pub fn next(&self, matches: &usize) -> Option<String> {
        if self.places().end >= *matches {
            return None;
        }
        let page = self.page.unwrap_or(0).checked_add(1)?;
        Some(self.link_to_page(page))
    }

    fn link_to_page(&self, page: u32) -> String {
        query(&Self { page: Some(page), ..self.clone() })
    }

    pub fn of_group(&self, group: &str) -> String {
        query(&Self { group: Some(group.into()), page: None, ..self.clone() })
    }

    pub fn after_row(&self, id: i64) -> String {
        query(&Self { after: Some(id), page: None, ..self.clone() })
    }

    pub fn unfiltered(&self) -> String {
        query(&Self { queue: self.queue.clone(), state: self.state.clone(), ..Self::default() })
    }
}
