/// What a queue is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// A level, a tier or an exit of a ladder.
    Wait,
    /// Dead letters, or parked delays.
    DeadLetters,
    /// Work, for one consumer at a time.
    Ordered,
    /// Any other work.
    Work,
}
