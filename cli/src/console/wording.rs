//! An order in words.

use super::format::counted;
use super::order::{Action, Order};

impl Order {
    /// For its button.
    pub fn label(&self) -> String {
        let scope = match self {
            _ if self.is_single() && self.action == Action::Cancel => " timer",
            _ if self.is_single() || self.is_look() => "",
            _ if self.picked.is_some() => " ticked",
            _ if !self.search().is_empty() || self.timer_key.is_some() => " all that match",
            _ if self.group.is_some() => " group",
            _ => " all",
        };
        format!("{}{scope}", self.verb())
    }

    pub fn describe(&self) -> String {
        self.describe_with(None)
    }

    /// With the count that an operator agrees to.
    pub fn describe_with(&self, count: Option<u64>) -> String {
        let verb = self.verb();
        if let Some(name) = &self.schedule {
            return format!("{verb} the schedule “{name}”");
        }
        if let Some(row) = self.held {
            return format!("{verb} the message in row {row}, at the head of its key");
        }
        let some = |noun: &str| match (self.picks(), count) {
            (Some(picks), _) => counted(picks.len() as u64, &format!("ticked {noun}")),
            (None, Some(count)) => counted(count, noun),
            (None, None) => format!("every {noun}"),
        };
        let mut what = match (&self.queue, &self.message, self.row) {
            (Some(queue), _, _) if self.is_look() => {
                let search = self.search().in_words();
                return format!(
                    "Look into {queue}{}{search}",
                    if search.is_empty() { "" } else { " for messages" }
                );
            }
            (Some(queue), Some(message), _) => format!("message {message} in {queue}"),
            (Some(queue), None, _) => format!(
                "{} in {queue}",
                some(if queue.ends_with(".dlq") { "dead letter" } else { "message" })
            ),
            (None, _, Some(row)) if self.action == Action::Cancel => {
                format!("the timer in row {row}")
            }
            (None, _, Some(row)) => format!("row {row}"),
            (None, _, None) if self.action == Action::Cancel => some("timer"),
            (None, _, None) => some("parked row"),
        };
        what.extend(self.group.iter().map(|group| format!(" with the reason “{group}”")));
        what.extend(self.timer_key.iter().map(|key| format!(" with the key “{key}”")));
        what += &self.search().in_words();
        what.extend(self.pace.map(|pace| format!(", {pace} a second")));
        format!("{verb} {what}")
    }

    fn verb(&self) -> String {
        match self.action {
            // On a button, "Cancel" would read as "do nothing".
            Action::Cancel => "Delete".into(),
            Action::Edit => "Edit and replay".into(),
            action => format!("{action:?}"),
        }
    }
}
