use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use uuid::Uuid;

use super::Message;

/// Remembers that a message's id was generated, and whether a clone has it too.
#[derive(Debug, Default)]
pub(super) struct GeneratedId {
    id: Option<Uuid>,
    is_shared: AtomicBool,
}

impl Clone for GeneratedId {
    fn clone(&self) -> Self {
        self.is_shared.store(true, Relaxed);
        Self { id: self.id, is_shared: true.into() }
    }
}

/// It is no part of what a message says.
impl PartialEq for GeneratedId {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Message {
    pub(super) fn with_new_id(mut self) -> Self {
        let id = Uuid::now_v7();
        self.id = id.to_string();
        self.generated_id = GeneratedId { id: Some(id), is_shared: false.into() };
        self
    }

    /// For a setter that makes it another message than its clones, which must not pass for their duplicate.
    pub(super) fn set_apart(self) -> Self {
        let GeneratedId { id, is_shared } = &self.generated_id;
        let is_shared = is_shared.load(Relaxed) && id.is_some_and(|id| self.id == id.to_string());
        if is_shared { self.with_new_id() } else { self }
    }

    /// From now on it and its clones keep the id, as one that was set.
    #[doc(hidden)]
    pub fn keep_id(&mut self) {
        self.generated_id.id = None;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::time::Duration;

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn each_variant_of_a_message_has_an_id_of_its_own() {
        let reminder = Message::bytes("7").to_queue("mail");
        let variants = [
            reminder.clone(),
            reminder.clone().delay(HOUR),
            reminder.clone().delay(HOUR),
            reminder.clone().header("tenant", "acme"),
            reminder.clone().ordering_key(7),
            reminder.clone().to("mail", "sms"),
            reminder.delay(2 * HOUR),
        ];
        assert_eq!(HashSet::<_>::from_iter(variants.iter().map(|one| &one.id)).len(), 7);
    }

    #[test]
    fn an_id_stays_if_it_was_set_or_nothing_else_has_it_or_nothing_changes() {
        let alone = Message::bytes("7");
        let id = alone.id.clone();
        let timer = alone.delay(HOUR);
        assert_eq!([&timer.id, &timer.clone().id], [&id, &id]);
        assert_eq!(timer.clone().id(&id).delay(HOUR).id, id);

        let mut assigned = timer.clone();
        assigned.id = "order-7".into();
        assert_eq!(assigned.delay(HOUR).id, "order-7");
    }
}
