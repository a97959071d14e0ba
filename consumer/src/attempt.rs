use chrono::{DateTime, Utc};
use serde::Serialize;
use surehop_core::internal::{header, simulation};
use surehop_core::{HeaderValue, Headers};

/// Together under 5 KiB, of the 10 KiB that a retry may add to an application's headers.
const MOST_KEPT: usize = 16;
const ERROR_BYTES: usize = 250;

/// One run of a handler that failed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Attempt {
    /// 1 for the first.
    pub number: u32,
    /// When it ended.
    pub at: DateTime<Utc>,
    /// Its error. A long one loses its middle.
    pub error: String,
}

impl Attempt {
    /// The first attempt stays, as its error is often the cause of the others.
    pub(crate) fn add_to(attempts: &mut Vec<Self>, retries: u32, error: String) {
        if attempts.len() >= MOST_KEPT {
            attempts.remove(1);
        }
        let number = retries.saturating_add(1);
        attempts.push(Self { number, at: simulation::now(), error: shortened(error) });
    }

    /// Any client can send this header, so whatever does not fit is passed over.
    pub(crate) fn read_all(headers: &Headers) -> Vec<Self> {
        let Some(HeaderValue::Array(entries)) = headers.get(header::ATTEMPTS) else {
            return Vec::new();
        };
        entries.iter().filter_map(Self::read).take(MOST_KEPT).collect()
    }

    fn read(entry: &HeaderValue) -> Option<Self> {
        let HeaderValue::Table(entry) = entry else { return None };
        Some(Self {
            number: entry.integer("number")?.try_into().ok()?,
            at: DateTime::from_timestamp_millis(entry.integer("at")?)?,
            error: shortened(entry.text("error")?.to_owned()),
        })
    }

    pub(crate) fn write_all(attempts: &[Self], headers: &mut Headers) {
        let entry = |attempt: &Self| {
            let mut entry = Headers::default();
            entry.insert("number", i64::from(attempt.number));
            entry.insert("at", attempt.at.timestamp_millis());
            entry.insert("error", &attempt.error);
            HeaderValue::Table(entry)
        };
        if !attempts.is_empty() {
            headers
                .insert(header::ATTEMPTS, HeaderValue::Array(attempts.iter().map(entry).collect()));
        }
    }
}

/// Cuts out the middle, as a stack trace names its error at its start or at its end.
fn shortened(error: String) -> String {
    if error.len() <= ERROR_BYTES {
        return error;
    }
    // The ellipsis takes three bytes.
    let half = ERROR_BYTES / 2 - 2;
    let start = &error[..error.floor_char_boundary(half)];
    let end = &error[error.ceil_char_boundary(error.len() - half)..];
    format!("{start}…{end}")
}
