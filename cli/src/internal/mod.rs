//! What the program shares with the console. It may change in any release.

mod body;
mod detail;
mod groups;
mod printable;
mod row_action;
mod row_search;
mod text;

pub use detail::{BODY_BYTES, Detail, WHOLE_BODY};
pub use groups::{Group, Groups};
pub use printable::printable;
pub use row_action::{MOST_ROWS, RowAction, RowProgress};
pub use row_search::RowSearch;
pub use text::{
    address, counted, cut_off, held_state, last_run, next_run, relative, saga_progress, span,
    timing,
};
