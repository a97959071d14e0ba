/// Whose fault a failure is. Every part of surehop decides that by this one rule.
///
/// It is the message's if it follows from something that the message holds or names: its body, its
/// size, its exchange, its route. Then it costs an attempt, and the message is parked in the end.
/// It is the surroundings' if any other message would have met it too. Then the message waits, at
/// no cost, and the wait is logged and shows in health checks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Blame {
    /// The message's.
    Message,
    /// That of a server, a link, a login or a setting.
    Surroundings,
}
