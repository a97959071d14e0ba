//! What surrounds the content of every page.

use super::format::{local, with_field};
use super::job::Job;

/// A handler extracts it, and gives it a title.
#[derive(Default)]
pub(super) struct Frame {
    pub title: String,
    /// The path of the tab that is current.
    pub tab: &'static str,
    pub read_only: bool,
    pub visitor: Visitor,
    /// The job whose progress or outcome is shown above the content.
    pub job: Option<Job>,
    /// The page's own link, without the job.
    pub here: String,
    /// The list that it was reached from, if it says so.
    pub came_from: Option<String>,
    /// The list to which its buttons lead back.
    pub back: String,
    /// Tells this page's buttons from those of any other.
    pub once: String,
    /// What is in the box for finding a message.
    pub sought: String,
}

/// Who has made a request.
#[derive(Clone, Default)]
pub(super) struct Visitor {
    /// For the record.
    pub who: String,
    pub is_signed_in: bool,
}

impl Frame {
    pub fn bare(title: &str) -> Self {
        Self { title: title.into(), ..Self::default() }
    }

    pub fn titled(self, title: impl Into<String>, tab: &'static str) -> Self {
        Self { title: title.into(), tab, ..self }
    }

    /// For a page that shows one entry of `list`.
    pub fn below(self, list: String) -> Self {
        Self { back: self.came_from.clone().unwrap_or(list), ..self }
    }

    /// A link to an entry of this list, from which "back" keeps the search.
    pub fn entry(&self, link: &str) -> String {
        match local(&self.back) {
            Some(back) => with_field(link, "back", back),
            None => link.to_owned(),
        }
    }
}
