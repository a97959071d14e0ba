//! Takes the captured tables' changes, for one reading of the log, and stores them with the bookmark.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use metrics::Counter;
use tokio::sync::{Notify, watch};

use super::backfill::{Due, Window};
use super::batch::{Batch, Waiting};
use super::bookmark::{Bookmark, Bookmarks, Captured, Storage};
use super::capture::Watched;
use super::change::{Change, Mark};
use super::checks::Survey;
use super::engine::Engine;
use super::halts::{Halt, Halts};
use super::truncates::{Ahead, Left, Unsent};
use super::{LogProblem, Result};

pub(super) struct Capturing {
    pub token: i64,
    pub bookmarks: Bookmarks,
    pub bookmark: Bookmark,
    /// The position that was last saved, for the engine.
    pub saved: watch::Sender<u64>,
    pub watched: Vec<Arc<Watched>>,
    pub batch: Batch,
    pub halts: Halts,
    pub unsent: Unsent,
    /// The tables of which the outbox is known to have no truncate.
    pub past_truncates: HashSet<String>,
    pub window: Arc<Window>,
    pub captured: Counter,
    pub nudges: Arc<Notify>,
}

impl Capturing {
    pub async fn take(&mut self, change: Change) -> Result<()> {
        let (watched, mark) = (change.watched.clone(), change.mark);
        if let Some(id) = change.source["txId"].as_u64() {
            self.window.note_transaction(id as u32);
        }
        if !self.is_news(&watched, mark) {
            return Ok(());
        }
        let is_truncate = change.is_truncate();
        if is_truncate {
            self.let_leave(&watched, Ahead::All).await?;
            self.past_truncates.remove(&watched.name);
        } else if !self.past_truncates.contains(&watched.name) {
            self.let_leave(&watched, Ahead::Truncates).await?;
        }
        if self.halts.has(&watched.name) {
            return Ok(());
        }
        let messages = change.into_messages().unwrap_or_else(|problem| {
            self.meet_trouble(&watched, mark, problem);
            Vec::new()
        });
        for message in messages {
            let changed_row = if is_truncate { None } else { message.ordering_key.as_ref() };
            self.window.note_change(&watched.table, changed_row);
            self.batch.push(Waiting { watched: watched.clone(), mark, message });
        }
        if self.batch.is_full() {
            // An open transaction may yet be rolled back, so it is saved only if it fills a batch
            // alone.
            if !self.batch.has_ready() {
                self.batch.make_all_ready();
            }
            self.save(None).await?;
        }
        Ok(())
    }

    fn is_news(&self, watched: &Watched, mark: Mark) -> bool {
        mark.transaction >= watched.since
            && !self.halts.has(&watched.name)
            && !self.bookmark.has_stored(&watched.name, mark)
    }

    /// Halts the table if those of its messages do not leave the outbox soon.
    async fn let_leave(&mut self, watched: &Arc<Watched>, ahead: Ahead) -> Result<()> {
        // Only PostgreSQL has a truncate inside a transaction, and it logs none that is rolled back.
        if self.batch.has_open_change_to(&watched.name) {
            self.batch.make_all_ready();
        }
        if self.batch.has_ready() {
            self.save(None).await?;
        }
        match self.unsent.wait(watched, ahead).await? {
            Left::Nothing => _ = self.past_truncates.insert(watched.name.clone()),
            left => {
                self.halt(&watched.name, Halt::AtTruncate { watched: watched.clone(), ahead, left })
            }
        }
        Ok(())
    }

    pub fn meet_trouble(&mut self, watched: &Watched, mark: Mark, problem: LogProblem) {
        let is_skipped = mark.transaction < watched.recovered_at
            && LogProblem::has_unfollowable(&problem.found, &watched.name);
        if self.is_news(watched, mark) && !is_skipped {
            self.halt(&watched.name, Halt::Trouble(problem));
        }
    }

    fn halt(&mut self, table: &str, halt: Halt) {
        self.batch.discard(|waiting| waiting.watched.name == table);
        self.halts.add(table, halt, &mut self.bookmark);
    }

    pub fn roll_back(&mut self, tables: &[Arc<Watched>], after: Mark, before: Mark) {
        for watched in tables {
            let last_stored =
                self.bookmark.behind_at(&watched.name).unwrap_or(self.bookmark.stored);
            if after < last_stored && last_stored < before {
                let why = "so many changes were rolled back that some had been sent";
                self.meet_trouble(watched, before, LogProblem::unfollowable(&watched.table, why));
            }
        }
        if !tables.is_empty() {
            self.batch.discard(|waiting| waiting.mark > after);
            self.window.close();
        }
    }

    pub fn note_gtids(&mut self, gtids: Option<String>) {
        if self.halts.is_empty() {
            self.bookmark.gtids = gtids;
        }
    }

    /// No transaction is open at `position`.
    pub async fn reach(&mut self, position: u64) -> Result<()> {
        if self.halts.is_empty() {
            self.bookmark.resume_at = self.bookmark.resume_at.max(position);
        }
        self.batch.make_all_ready();
        match self.window.take_due(position) {
            Some(due) => self.save_chunk(due).await,
            None => Ok(()),
        }
    }

    /// Halts the tables that have become unfit. True if the reading must begin again, as one is fit
    /// once more or has other columns to hide.
    pub fn apply(&mut self, Survey { watched, unfit }: Survey) -> bool {
        let is_mended = |(table, halt): (&String, &mut Halt)| {
            matches!(halt, Halt::Unfit(_)) && unfit.iter().all(|unfit| unfit.table != *table)
        };
        let hides_others = |now: &Arc<Watched>| {
            let before = self.watched.iter().find(|own| own.table == now.table);
            before.is_some_and(|before| {
                before.dropped_secrets != now.dropped_secrets
                    || now.has_secrets() && before.columns != now.columns
            })
        };
        let begins_again = self.halts.iter_mut().any(is_mended) || watched.iter().any(hides_others);
        for unfit in unfit {
            self.halt(&unfit.table, Halt::Unfit(unfit.problem));
        }
        begins_again
    }

    /// True if a table that waits at a truncate can go on.
    pub async fn is_a_truncate_clear(&mut self) -> Result<bool> {
        for (_, halt) in self.halts.iter_mut() {
            if let Halt::AtTruncate { watched, ahead, left } = halt {
                *left = self.unsent.look(watched, *ahead).await?;
                if *left == Left::Nothing {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// True if the tables must be surveyed before the next change.
    pub fn note_columns(&mut self, watched: &Watched, mark: Mark, names: Vec<String>) -> bool {
        let is_news = self.is_news(watched, mark);
        if is_news {
            self.bookmark.secrets_of(&watched.table).follow(names, |name| watched.hides(name));
        }
        is_news
    }

    pub fn note_partition(&mut self, watched: &Watched, id: u32) {
        if let Some(storage) = &mut self.bookmark.notes_on(&watched.table).storage {
            storage.filled.insert(id);
        }
    }

    /// Asks the catalog for what the log does not say. Unless `is_caught_up`, it only takes a first look,
    /// so that earlier changes still go out. True if it has halted a table.
    pub async fn follow_storage(
        &mut self,
        engine: &mut dyn Engine,
        is_caught_up: bool,
    ) -> Result<bool> {
        let (origin, mut has_halted) = (self.bookmark.origin.clone(), false);
        for Captured { table, since, recovered_at, .. } in self.bookmark.captured.clone() {
            let (since, storage) =
                (since.max(recovered_at), &mut self.bookmark.notes_on(&table).storage);
            storage.take_if(|storage| storage.since != since);
            let storage = storage.get_or_insert_with(|| Storage { since, ..Storage::default() });
            if storage.gap.is_none() && (is_caught_up || storage.published_as == 0) {
                engine.follow_storage(&origin, &table, storage).await?;
            }
            if let Some(why) = storage.gap.clone().filter(|_| is_caught_up) {
                has_halted |= !self.halts.has(&table.to_string());
                self.halt(&table.to_string(), Halt::Trouble(LogProblem::unfollowable(&table, why)));
            }
        }
        Ok(has_halted)
    }

    /// A chunk that is dropped is read again.
    async fn save_chunk(
        &mut self,
        Due { watched, messages, progress, saved, .. }: Due,
    ) -> Result<()> {
        if self.batch.has_ready() {
            self.save(None).await?;
        }
        if !self.past_truncates.contains(&watched.name) && !self.halts.has(&watched.name) {
            self.let_leave(&watched, Ahead::Truncates).await?;
        }
        if !self.halts.has(&watched.name) {
            let result =
                self.bookmarks.save_chunk(self.token, &self.bookmark, messages, progress).await;
            // An error goes to the backfill, which reads the chunk again. Live changes go on.
            let _ = saved.send(result);
            self.nudges.notify_one();
        }
        Ok(())
    }

    /// Saves the bookmark and the ready part of the batch. After an error, the caller must drop
    /// the reading, as those messages are gone from it.
    pub async fn save(&mut self, lag: Option<Duration>) -> Result<()> {
        let mut messages = Vec::new();
        for Waiting { watched, mark, message } in self.batch.take_ready() {
            self.bookmark.note_stored(&watched.name, mark);
            messages.push(message);
        }
        let all_have_caught_up =
            self.halts.is_empty() && self.bookmark.resume_at > self.bookmark.stored.transaction;
        if all_have_caught_up {
            self.bookmark.notes.values_mut().for_each(|notes| notes.behind_at = None);
        }
        let count = messages.len();
        self.bookmarks.save(self.token, &self.bookmark, lag, messages).await?;
        self.saved.send_replace(self.bookmark.resume_at);
        if count > 0 {
            self.captured.increment(count as u64);
            self.nudges.notify_one();
        }
        Ok(())
    }
}
