//! The search and paging of a list.

use serde::{Deserialize, Serialize};

use super::format::query;

pub(super) const PAGE_SIZE: usize = 25;

/// The query of a list.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct View {
    pub queue: Option<String>,
    pub group: Option<String>,
    pub search: Option<String>,
    pub page: Option<u32>,
    #[serde(skip_serializing)]
    pub job: Option<u64>,
}

impl View {
    pub fn text(&self) -> &str {
        self.search.as_deref().unwrap_or_default().trim()
    }

    pub fn matches<'a>(&self, group: &str, texts: impl IntoIterator<Item = &'a str>) -> bool {
        if self.group.as_ref().is_some_and(|wanted| wanted != group) {
            return false;
        }
        let search = self.text().to_lowercase();
        search.is_empty() || texts.into_iter().any(|text| text.to_lowercase().contains(&search))
    }

    /// The indexes of the list's entries that this page shows.
    pub fn places(&self) -> std::ops::Range<usize> {
        let first = self.page.unwrap_or(0) as usize * PAGE_SIZE;
        first..first + PAGE_SIZE
    }

    /// The entries of a whole list that this page shows.
    pub fn page_of<T>(&self, list: Vec<T>) -> Vec<T> {
        list.into_iter().skip(self.places().start).take(PAGE_SIZE).collect()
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
        query(&Self { queue: self.queue.clone(), group: Some(group.into()), ..Self::default() })
    }

    pub fn unfiltered(&self) -> String {
        query(&Self { queue: self.queue.clone(), ..Self::default() })
    }
}
