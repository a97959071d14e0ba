//! What the program shares with the console. It may change in any release.

mod detail;
mod groups;
mod printable;
mod row_action;
mod text;

pub use detail::{BODY_BYTES, Detail};
pub use groups::{Group, Groups};
pub use printable::printable;
pub use row_action::{MOST_ROWS, RowAction};
pub use text::{
    address, counted, held_state, last_run, next_run, relative, saga_progress, span, timing,
};
