use surehop_core::Message;

/// What a saga's function decides: the instance's new state, and the messages that commit with it.
#[derive(Debug, Clone, PartialEq)]
#[must_use]
#[non_exhaustive]
pub struct Next<State> {
    /// `None` if it stays as it is.
    pub state: Option<State>,
    /// Whether the instance is completed with this step.
    pub completes: bool,
    /// What goes into the outbox.
    pub messages: Vec<Message>,
    /// The timers that completing cancels.
    pub timeouts: Vec<Message>,
}

impl<State> Next<State> {
    /// Starts the instance, or moves it on. One that was completed is open again.
    pub fn state(state: State) -> Self {
        Self { state: Some(state), ..Self::unchanged() }
    }

    /// Ends the instance, and cancels its timeouts. Until the inbox's retention has passed, a late
    /// message still finds this state.
    pub fn complete(state: State) -> Self {
        Self { completes: true, ..Self::state(state) }
    }

    /// Leaves the state as it is. If the instance has not started, nothing is sent, and the message
    /// [waits for that](crate::Saga::wait_for_start).
    pub fn unchanged() -> Self {
        Self { state: None, completes: false, messages: Vec::new(), timeouts: Vec::new() }
    }

    /// Enqueues a message.
    pub fn send(mut self, message: Message) -> Self {
        self.messages.push(message);
        self
    }

    /// Enqueues a message with a delay, for a queue of this saga. Once the instance is completed,
    /// it no longer reaches the function, even if it was on its way.
    pub fn timeout(mut self, message: Message) -> Self {
        self.timeouts.push(message);
        self
    }
}
