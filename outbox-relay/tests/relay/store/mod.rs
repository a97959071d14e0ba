mod blame;
mod contention;
mod history;
mod lease;
mod order;
pub mod rows;
mod timers;
mod wakeups;
