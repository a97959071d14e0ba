//! What the program shares with the console. It may change in any release.

mod body;
mod detail;
mod groups;
mod printable;
mod text;

pub use detail::{BODY_BYTES, Detail, WHOLE_BODY};
pub use groups::{Group, Groups};
pub use printable::printable;
pub use text::{
    address, counted, cut_off, held_state, last_run, next_run, number, relative, row_state,
    saga_progress, span, timing, with_fix, without_time,
};
