//! What the `timer_key` column means once a timer has fallen due.
//!
//! A timer that falls due behind a stuck row of its key may wait for long, and an application can
//! still cancel it. But a row that may be in flight must be out of a cancel's reach, as deleting it
//! would not call the message back. So on a row that is behind, the column says who has the row:
//!
//! | `timer_key` | The row is | A cancel reaches it |
//! |---|---|---|
//! | the application's key | a *named* timer | by that key, or by its message id |
//! | empty | an *unnamed* timer | by its message id |
//! | null | *claimed* by the relay, or was never a timer | no more |

/// The application's name for a timer, from the column.
pub fn timer_name(column: Option<String>) -> Option<String> {
    column.filter(|key| key != UNNAMED)
}

pub(super) const UNNAMED: &str = "";
