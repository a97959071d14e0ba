//! What the program shares with the console. It may change in any release.

mod detail;
mod groups;
mod printable;
mod row_action;

pub use detail::{BODY_BYTES, Detail, address, counted, relative, span};
pub use groups::{Group, Groups};
pub use printable::printable;
pub use row_action::{MOST_ROWS, RowAction};
