mod blame;
mod contention;
mod history;
mod lease;
mod order;
mod rows;
mod timers;
mod wakeups;
