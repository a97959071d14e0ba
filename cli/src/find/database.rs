//! What the database knows of a message.

use chrono::{DateTime, Utc};
use surehop_consumer::{SagaFilter, Sagas};
use surehop_migrations::internal::{Draft, Fault, Row, Session, Sql, sql};
use surehop_outbox_relay::{Database, DatabaseError, OutboxAdmin, OutboxRow, RowState, Table};

use super::{Event, MOST_EVENTS, Place, Story};
use crate::Deployment;
use crate::internal::{address, relative, saga_progress};

const MOST_CONSUMERS: usize = 1000;
const HISTORY: &str = "the send history";

type Result<T> = std::result::Result<T, DatabaseError>;

struct Tables<'a> {
    database: &'a Database,
    table: &'a Table,
    session: Session,
}

pub(super) async fn waiting_and_sent(deployment: &Deployment, story: &mut Story) {
    let Some(mut tables) = Tables::of(deployment) else {
        return story.could_not(
            "the outbox, its history, the inbox and held keys",
            "no database was given",
            "set DATABASE_URL",
        );
    };
    let found = tables.rows(story).await;
    // Each further place would wait as long for a database that does not answer.
    if let Err(error) = &found
        && error.is_connection_loss()
        && !tables.answers().await
    {
        return story.could_not(
            "the database",
            error,
            "check DATABASE_URL, and that the database runs",
        );
    }
    note_failure("the outbox", found, story);
    note_failure(HISTORY, tables.sent(story).await, story);
    note_failure("held keys", tables.held(story).await, story);
    note_failure("sagas", tables.sagas(story).await, story);
}

pub(super) async fn handled(deployment: &Deployment, story: &mut Story) {
    let is_down = story.blind_spots.iter().any(|spot| spot.what == "the database");
    if let Some(mut tables) = Tables::of(deployment).filter(|_| !is_down) {
        note_failure("the inbox", tables.handled(story).await, story);
    }
}

fn note_failure(what: &str, result: Result<()>, story: &mut Story) {
    let Err(error) = result else { return };
    let fix = match error.fault() {
        Some(Fault::MissingTable) => "check --table, or run `outbox-relay migrate`",
        Some(Fault::Denied) => "GRANT SELECT on it to this login",
        _ => "try again",
    };
    story.could_not(what, error, fix);
}

impl<'a> Tables<'a> {
    fn of(deployment: &'a Deployment) -> Option<Self> {
        let (database, table) = deployment.outbox.as_ref()?;
        Some(Self { database, table, session: database.session() })
    }

    async fn answers(&mut self) -> bool {
        self.session.query(self.draft(Sql::everywhere("SELECT 1")).once()).await.is_ok()
    }

    async fn rows(&mut self, story: &mut Story) -> Result<()> {
        let rows = OutboxAdmin::new(self.database, self.table.clone())
            .find(&story.name, MOST_EVENTS)
            .await?;
        story.note_if_full("the outbox", rows.len());
        story.events.extend(rows.iter().map(in_the_outbox));
        Ok(())
    }

    async fn sent(&mut self, story: &mut Story) -> Result<()> {
        let by_key =
            self.draft(sql!("sent_with_key")).with("name", &*story.name).with("limit", MOST_EVENTS);
        let mut ids = story.ids();
        match self.session.query(by_key.once()).await {
            Ok(rows) => {
                story.note_if_full(HISTORY, rows.len());
                ids.extend(rows.iter().map(|row| text(&**row, 0)));
            }
            Err(error) => note_failure("the keys of sent messages", Err(error), story),
        }
        for id in ids {
            for row in
                self.session.query(self.draft(sql!("sent")).with("id", &*id).cached()).await?
            {
                let detail = format!(
                    "to {}, and confirmed by the broker",
                    address(&text(&*row, 1), &text(&*row, 2))
                );
                story.events.push(Event::new("sent", time(&*row, 0), &id, detail));
            }
        }
        let oldest = self.session.integer(self.draft(sql!("oldest_sent")).once()).await?;
        match oldest.and_then(DateTime::from_timestamp_micros) {
            None => story.could_not(
                "what was sent",
                "the send history is empty",
                "run the relay with --history 7d",
            ),
            Some(_) if story.events.iter().any(|event| event.kind == "sent") => {}
            oldest => {
                let what =
                    format!("what was sent before the history's first entry, {}", relative(oldest));
                story.could_not(
                    what,
                    "it is past the retention",
                    "give the relay a longer --history",
                );
            }
        }
        Ok(())
    }

    async fn held(&mut self, story: &mut Story) -> Result<()> {
        let ids = story.ids().into_iter().map(|id| vec![("id", id.into())]);
        let query = self
            .draft(sql!("held"))
            .with("name", &*story.name)
            .with("limit", MOST_EVENTS)
            .repeat(ids);
        let rows = self.session.query(query.once()).await?;
        story.note_if_full("the held keys", rows.len());
        for row in rows {
            let id = row.integer(0)?;
            let head = row.integer(1)?;
            let key = text(&*row, 4);
            let queue = text(&*row, 5);
            let why =
                if id == head { text(&*row, 6) } else { format!("it waits behind row {head}") };
            let event = Event::new(
                "held",
                time(&*row, 2),
                &text(&*row, 3),
                format!("with the key {key:?} of {queue}: {why}"),
            );
            story.events.push(event.in_place(Place::HeldKey(head)));
        }
        Ok(())
    }

    async fn sagas(&mut self, story: &mut Story) -> Result<()> {
        let filter = SagaFilter::new().key(&story.name).with_completed();
        for instance in
            Sagas::new(self.database).beside(self.table.clone()).list(&filter, MOST_EVENTS).await?
        {
            let detail = format!(
                "{} is at {}, and waits for {}",
                instance.saga,
                instance.state,
                saga_progress(&instance)
            );
            let event = Event::new("saga", Some(instance.changed_at), "", detail);
            story.events.push(event.in_place(Place::Saga(instance.saga)));
        }
        Ok(())
    }

    /// The inbox's index begins with the consumer, so this goes from one consumer to the next.
    async fn handled(&mut self, story: &mut Story) -> Result<()> {
        let ids = story.ids();
        let mut consumer = None;
        for _ in 0..MOST_CONSUMERS {
            let sql =
                if consumer.is_some() { sql!("next_consumer") } else { sql!("first_consumer") };
            let rows =
                self.session.query(self.draft(sql).with("after", consumer.clone()).once()).await?;
            let Some(name) = rows.first().map(|row| text(&**row, 0)) else {
                if consumer.is_none() {
                    story.could_not(
                        "who handled it",
                        "the inbox is empty",
                        "give consumers an inbox in this database",
                    );
                }
                return Ok(());
            };
            let keys = ids.iter().map(|id| vec![("id", id.as_str().into())]);
            let query = self.draft(sql!("handled")).with("consumer", &*name).repeat(keys);
            for row in self.session.query(query.once()).await? {
                story.events.push(Event::new(
                    "handled",
                    time(&*row, 0),
                    &text(&*row, 1),
                    format!("by {name}"),
                ));
            }
            consumer = Some(name);
        }
        story.could_not(
            "the rest of the inbox",
            "it has over 1,000 consumers",
            "query surehop_inbox",
        );
        Ok(())
    }

    fn draft(&self, sql: Sql) -> Draft {
        sql.draft(self.database.dialect(), self.table)
    }
}

fn in_the_outbox(row: &OutboxRow) -> Event {
    let waits = match (row.state, row.waits_for) {
        (RowState::Scheduled, _) => format!("fires {}", relative(row.due_at)),
        (RowState::Retrying, _) => format!("is tried again {}", relative(row.due_at)),
        (RowState::Deferred, _) => "waits for a full queue or a rate limit".into(),
        (RowState::Held, Some(first)) => format!("waits behind row {first}"),
        (RowState::Parked, _) => "waits for an operator".into(),
        _ => "waits for the relay".into(),
    };
    let mut detail =
        format!("row {}, to {}, {waits}", row.id, address(&row.exchange, &row.routing_key));
    detail.extend(row.holds_up.map(|next| format!(", and holds up row {next}")));
    if !row.reason.is_empty() {
        detail += &format!(": {}", row.reason);
    }
    Event::new(&row.state.to_string(), Some(row.created_at), &row.message_id, detail)
        .in_place(Place::Row(row.id))
}

fn text(row: &dyn Row, column: usize) -> String {
    row.lossy_text(column).ok().flatten().unwrap_or_default()
}

fn time(row: &dyn Row, column: usize) -> Option<DateTime<Utc>> {
    DateTime::from_timestamp_micros(row.optional_integer(column).ok()??)
}
