//! What a link asks for. To offer a new [`Action`] in the console, add its arm to [`Intent::of`].

use std::collections::BTreeMap;
use std::str::FromStr;

use surehop_outbox_relay::ScheduleChange;

use super::link::{Field, Link, SEARCH_FIELDS, Verb, misfit};
use super::params::damaged;
use super::refusal::Refusal;
use super::samples::Look;
use super::search::{Search, listed_in};
use crate::action::hash_in;
use crate::{Action, HeadChange, Heads, MessageChange, Messages, RowChange, RowSearch, Rows};

pub(super) enum Intent {
    Look(Look),
    Download(Download),
    /// It becomes an action when its form brings the new body.
    Edit(Messages),
    Act(Action),
}

pub(super) enum Download {
    Messages(Messages),
    Rows(Rows),
    Head(i64),
}

/// What a link names.
enum Subject {
    Messages(Messages),
    Rows(Rows),
    Head(i64),
    Schedule(String),
}

impl Intent {
    /// A link with a field that its action would not heed is refused.
    pub fn of(link: &Link) -> Result<Self, Refusal> {
        let mut unread = Unread::of(link)?;
        if link.verb == Verb::Look {
            let look = unread.look(link)?;
            return unread.finish().map(|()| Self::Look(look));
        }
        let subject = unread.subject(link)?;
        unread.finish()?;
        let action = match (subject, link.verb) {
            (Subject::Messages(messages), Verb::Download) => {
                return Ok(Self::Download(Download::Messages(messages)));
            }
            (Subject::Rows(rows), Verb::Download) => {
                return Ok(Self::Download(Download::Rows(rows)));
            }
            (Subject::Head(row), Verb::Download) => return Ok(Self::Download(Download::Head(row))),
            (Subject::Messages(message), Verb::Edit) if link.has(Field::Message) => {
                return Ok(Self::Edit(message));
            }
            (Subject::Messages(these), Verb::Replay) => {
                Action::Messages(these, MessageChange::Replay)
            }
            (Subject::Messages(these), Verb::Drop) => Action::Messages(these, MessageChange::Drop),
            (Subject::Rows(rows), Verb::Retry) => Action::Rows(rows, RowChange::Retry),
            (Subject::Rows(rows), Verb::Discard) => Action::Rows(rows, RowChange::Discard),
            (Subject::Rows(rows), Verb::Cancel) => Action::Rows(rows, RowChange::Cancel),
            (Subject::Head(row), Verb::Replay) => {
                Action::Heads(Heads::One(row), HeadChange::Replay)
            }
            (Subject::Head(row), Verb::Discard) => {
                Action::Heads(Heads::One(row), HeadChange::Discard)
            }
            (Subject::Schedule(name), verb) => Action::ChangeSchedule(name, schedule_change(verb)?),
            _ => return Err(misfit()),
        };
        Ok(Self::Act(action))
    }

    /// The word on its button.
    pub fn verb(&self) -> &'static str {
        match self {
            Self::Look(_) => "Look",
            Self::Download(_) => "Download",
            Self::Edit(_) => "Edit and replay",
            Self::Act(action) => action.verb(),
        }
    }

    pub fn in_words(&self) -> String {
        match self {
            Self::Look(look) => look.in_words(),
            Self::Download(_) => "Download in the export format".into(),
            Self::Edit(message) => {
                Action::Messages(message.clone(), MessageChange::Edit(Vec::new())).to_string()
            }
            Self::Act(action) => action.to_string(),
        }
    }
}

fn schedule_change(verb: Verb) -> Result<ScheduleChange, Refusal> {
    match verb {
        Verb::Pause => Ok(ScheduleChange::Pause),
        Verb::Resume => Ok(ScheduleChange::Resume),
        Verb::Run => Ok(ScheduleChange::RunNow),
        Verb::Remove => Ok(ScheduleChange::Remove),
        _ => Err(misfit()),
    }
}

/// The fields of a link that nothing has taken yet.
struct Unread(BTreeMap<Field, String>);

impl Unread {
    /// Without the fields that are about the request, and name nothing.
    fn of(link: &Link) -> Result<Self, Refusal> {
        let mut unread = Self(link.fields.clone());
        unread.text(Field::Once);
        unread.text(Field::Back);
        if link.has(Field::Queue) {
            unread.parsed::<bool>(Field::DespiteLimit)?;
        }
        Ok(unread)
    }

    fn finish(self) -> Result<(), Refusal> {
        if self.0.is_empty() { Ok(()) } else { Err(misfit()) }
    }

    fn text(&mut self, field: Field) -> Option<String> {
        self.0.remove(&field)
    }

    fn parsed<T: FromStr<Err: ToString>>(&mut self, field: Field) -> Result<Option<T>, Refusal> {
        self.text(field).map(|text| text.parse().map_err(damaged)).transpose()
    }

    /// The ticked rows or hashes, each as `read` makes it out.
    fn picks(
        &mut self,
        link: &Link,
        read: fn(&str) -> Option<i64>,
    ) -> Result<Option<Vec<i64>>, Refusal> {
        self.text(Field::Picked);
        let Some(picks) = link.picks() else { return Ok(None) };
        picks.into_iter().map(read).collect::<Option<_>>().map(Some).ok_or_else(misfit)
    }

    fn search(&mut self, link: &Link) -> Search {
        self.0.retain(|field, _| !SEARCH_FIELDS.contains(field));
        link.search()
    }

    fn look(&mut self, link: &Link) -> Result<Look, Refusal> {
        let queue = self.text(Field::Queue).ok_or_else(misfit)?;
        let search = self.search(link);
        Ok(Look {
            messages: search.messages_in(&queue, None)?,
            search,
            group: self.text(Field::Group),
            page: self.parsed(Field::Page)?.unwrap_or(0),
            despite_limit: link.is_despite_limit(),
        })
    }

    fn subject(&mut self, link: &Link) -> Result<Subject, Refusal> {
        if let Some(name) = self.text(Field::Schedule) {
            Ok(Subject::Schedule(name))
        } else if let Some(row) = self.parsed(Field::Held)? {
            Ok(Subject::Head(row))
        } else if let Some(queue) = self.text(Field::Queue) {
            self.messages(link, &queue).map(Subject::Messages)
        } else {
            self.rows(link).map(Subject::Rows)
        }
    }

    fn messages(&mut self, link: &Link, queue: &str) -> Result<Messages, Refusal> {
        if let Some(id) = self.text(Field::Message) {
            Ok(Messages::in_queue(queue).id(id).count(1))
        } else if let Some(hashes) = self.picks(link, hash_in)? {
            Ok(listed_in(queue).ticked(hashes))
        } else {
            let group = self.text(Field::Group);
            self.search(link).messages_in(queue, group.as_deref())
        }
    }

    fn rows(&mut self, link: &Link) -> Result<Rows, Refusal> {
        if let Some(row) = self.parsed(Field::Row)? {
            return Ok(Rows::One(row));
        }
        if let Some(rows) = self.picks(link, |row| row.parse().ok())? {
            return Ok(Rows::Numbered(rows));
        }
        let search = self.search(link);
        if !search.is_only_text() {
            return Err(misfit());
        }
        let mut rows = RowSearch { group: self.text(Field::Group), ..search.rows() };
        rows.filter.timer_key = self.text(Field::TimerKey);
        Ok(Rows::Matching(rows))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_that_the_action_would_not_heed_is_refused() {
        let drop = || Link::to(Verb::Drop).with(Field::Queue, "q.dlq");
        let discard = || Link::to(Verb::Discard);
        assert!(Intent::of(&drop().with(Field::Search, "late")).is_ok());
        for link in [
            drop().with(Field::Row, 1),
            drop().with(Field::TimerKey, "k"),
            drop().with(Field::Message, "a").with(Field::Search, "late"),
            drop().with(Field::Picked, "@1").with(Field::Group, "late"),
            drop().with(Field::Picked, "7"),
            discard().with(Field::Message, "a"),
            discard().with(Field::Header, "tenant=7"),
            discard().with(Field::Held, 1).with(Field::Row, 1),
            Link::to(Verb::Edit).with(Field::Queue, "q.dlq"),
            Link::to(Verb::Pause),
        ] {
            assert!(Intent::of(&link).is_err(), "{link:?}");
        }
    }
}
