//! The application's side: transactions that commit or roll back, and the record of them.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Result, ensure};
use fastrand::Rng;
use futures_util::FutureExt;
use serde_json::json;
use surehop_consumer::{Message, Outbox};
use surehop_migrations::Database;
use surehop_migrations::internal::{Session, Statement};
use surehop_testkit::{Fragments, TestDatabase, millis, seconds};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};
use tokio_util::sync::CancellationToken;

use crate::world::EXCHANGE;
use crate::{Plan, Source};
use surehop_ledger::{Effect, History, Written};

const WRITERS: u32 = 4;
/// Each writer has keys of its own, so that a key's transactions never overlap.
const KEYS_EACH: u32 = 50;
const PER_TRANSACTION: u32 = 8;
/// With this many seconds of writing still to be handled, the writers slow to a trickle. So a slow
/// machine makes the run longer, and does not fail it.
const MOST_BACKLOG: usize = 5;
const TRICKLE: u8 = 10;
const STALLED: std::time::Duration = seconds(150);

pub async fn create_tables(database: &TestDatabase) {
    let serial = database.engine.pick("BIGSERIAL", "BIGINT AUTO_INCREMENT", "");
    let rows: Vec<_> = (0..WRITERS * KEYS_EACH).map(|key| format!("({key}, 0)")).collect();
    for statement in [
        "CREATE TABLE commits (first_id BIGINT PRIMARY KEY)",
        &format!(
            "CREATE TABLE effects (place {serial} PRIMARY KEY, id BIGINT NOT NULL, at BIGINT NOT NULL)"
        ),
        "CREATE INDEX effects_by_id ON effects (id)",
        "CREATE TABLE accounts (account INT PRIMARY KEY, id BIGINT)",
        &format!("INSERT INTO accounts VALUES {}", rows.join(",")),
        database.engine.pick("ALTER TABLE accounts REPLICA IDENTITY FULL", "DO 0", ""),
    ] {
        database.execute(statement).await;
    }
}

#[derive(Default)]
struct Record {
    written: HashMap<i64, Written>,
    committed: usize,
    /// The ids of each transaction whose COMMIT got no answer.
    in_doubt: Vec<Vec<i64>>,
    newest_keyed: i64,
}

#[derive(Default)]
struct Shared {
    record: Mutex<Record>,
    last_id: AtomicI64,
    is_behind: AtomicBool,
}

impl Shared {
    fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().expect("no writer panics with it")
    }
}

pub struct Writers {
    shared: Arc<Shared>,
    database: Database,
    stop: CancellationToken,
    tasks: JoinSet<()>,
}

impl Writers {
    pub fn start(plan: &Plan, database: &TestDatabase, random: &mut Rng) -> Self {
        let (shared, stop, mut tasks) =
            (Arc::<Shared>::default(), CancellationToken::new(), JoinSet::new());
        for index in 0..WRITERS {
            let mut writer = Writer {
                shared: shared.clone(),
                session: database.database.session(),
                random: random.fork(),
                first_key: index * KEYS_EACH,
                captures: plan.source == Source::Log,
            };
            let (mut ticks, stop) =
                (interval(seconds((WRITERS * PER_TRANSACTION).into()) / plan.rate), stop.clone());
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            tasks.spawn(async move {
                while stop.run_until_cancelled(ticks.tick()).await.is_some() {
                    if !writer.shared.is_behind.load(Relaxed) || fastrand::u8(..TRICKLE) == 0 {
                        writer.write().await;
                    }
                }
            });
        }
        let watch = watch_backlog(
            shared.clone(),
            database.database.session(),
            MOST_BACKLOG * plan.rate as usize,
        );
        tasks.spawn(stop.clone().run_until_cancelled_owned(watch).map(drop));
        Self { shared, database: database.database.clone(), stop, tasks }
    }

    pub fn committed(&self) -> usize {
        self.shared.record().committed
    }

    /// The message is keyed, so it also waits for the backlog of its key.
    pub async fn until_a_new_message_has_its_effect(&self) -> Result<()> {
        let (start, old, mut session) =
            (Instant::now(), self.shared.last_id.load(Relaxed), self.database.session());
        let mut awaited = None;
        loop {
            awaited = awaited.or(Some(self.shared.record().newest_keyed).filter(|id| *id > old));
            let query = Statement::cached("SELECT id FROM effects WHERE id = ?")
                .integer(awaited.unwrap_or(0));
            if matches!(session.integer(query).await, Ok(Some(_))) {
                return Ok(());
            }
            ensure!(start.elapsed() < STALLED, "a new message had no effect within {STALLED:?}");
            sleep(millis(50)).await;
        }
    }

    /// The median time until a new message has its effect.
    pub async fn pace(&self) -> Result<std::time::Duration> {
        let mut times = Vec::new();
        for _ in 0..15 {
            let start = Instant::now();
            self.until_a_new_message_has_its_effect().await?;
            times.push(start.elapsed());
        }
        times.sort_unstable();
        Ok(times[times.len() / 2])
    }

    /// Stops writing, and waits for as long as effects are still coming.
    pub async fn finish(self, backfilled: Vec<(i64, Written)>) -> Result<History> {
        self.stop.cancel();
        self.tasks.join_all().await;
        let (Record { mut written, in_doubt, .. }, mut session) =
            (std::mem::take(&mut *self.shared.record()), self.database.session());
        for ids in in_doubt {
            let query = Statement::cached("SELECT first_id FROM commits WHERE first_id = ?")
                .integer(ids[0]);
            let committed = session.integer(query).await?.is_some();
            ids.iter().for_each(|id| written.entry(*id).or_default().committed = committed);
        }
        written.extend(backfilled);
        let mut history = History { written, effects: Vec::new() };
        let (expected, mut seen, mut grew_at) =
            (history.committed().count() as i64, 0, Instant::now());
        // The last seconds are for an effect that should not come.
        while grew_at.elapsed() < if seen < expected { seconds(45) } else { seconds(3) } {
            let count = session
                .integer(Statement::cached("SELECT COUNT(*) FROM effects"))
                .await?
                .unwrap_or(0);
            if count > seen {
                (seen, grew_at) = (count, Instant::now());
            }
            sleep(millis(500)).await;
        }
        for row in
            session.query(Statement::once("SELECT id, at FROM effects ORDER BY place")).await?
        {
            history.effects.push(Effect { id: row.integer(0)?, at: row.integer(1)? });
        }
        Ok(history)
    }
}

async fn watch_backlog(shared: Arc<Shared>, mut session: Session, most: usize) {
    // Counting them all each time would be slow. The newest places may still be filled in.
    let (mut settled_place, mut settled) = (0, 0);
    loop {
        sleep(millis(250)).await;
        let query = Statement::cached("SELECT place FROM effects WHERE place > ? ORDER BY place");
        let Ok(places) = session.integers(query.integer(settled_place)).await else { continue };
        shared.is_behind.store(shared.record().committed > settled + places.len() + most, Relaxed);
        if let Some(index) = places.len().checked_sub(200) {
            (settled_place, settled) = (places[index], settled + index + 1);
        }
    }
}

struct Writer {
    shared: Arc<Shared>,
    session: Session,
    random: Rng,
    first_key: u32,
    captures: bool,
}

impl Writer {
    async fn write(&mut self) {
        let first = self.shared.last_id.fetch_add(PER_TRANSACTION.into(), Relaxed) + 1;
        let ids: Vec<_> = (first..).take(PER_TRANSACTION as usize).collect();
        let (mut messages, mut statements) =
            (Vec::new(), vec!["BEGIN".to_owned(), format!("INSERT INTO commits VALUES ({first})")]);
        let written: Vec<_> =
            ids.iter().map(|&id| self.compose(id, &mut messages, &mut statements)).collect();
        let rolls_back = self.random.u8(..10) == 0;

        // A failed call closes the session's connection, which rolls the transaction back.
        let prepared = async {
            self.session.execute(Statement::once(statements.join("; "))).await?;
            anyhow::Ok(Outbox::new().enqueue_all(&mut self.session, messages).await?)
        };
        let commits = prepared.await.is_ok() && !rolls_back;
        let answered = self
            .session
            .execute(Statement::once(if commits { "COMMIT" } else { "ROLLBACK" }))
            .await
            .is_ok();

        let (mut record, committed) = (self.shared.record(), commits && answered);
        for (&id, written) in ids.iter().zip(written) {
            record.written.insert(id, Written { committed, ..written });
            record.committed += usize::from(committed);
            if committed && written.key.is_some() {
                record.newest_keyed = record.newest_keyed.max(id);
            }
        }
        if commits && !answered {
            record.in_doubt.push(ids);
        }
    }

    /// Each body has the shape of a captured change, so that one handler reads them all.
    fn compose(
        &mut self,
        id: i64,
        messages: &mut Vec<Message>,
        statements: &mut Vec<String>,
    ) -> Written {
        let message = Message::bytes(json!({ "after": { "id": id } }).to_string()).id(id);
        let key = self.first_key + self.random.u32(..KEYS_EACH);
        match self.random.u8(..10) {
            0 => {
                let delay = millis(self.random.u64(..8000));
                messages.push(message.to(EXCHANGE, "delayed").delay(delay));
                Written {
                    not_before: (chrono::Utc::now() + delay).timestamp_micros(),
                    ..Written::default()
                }
            }
            1 | 2 => {
                messages.push(message.to(EXCHANGE, "plain"));
                Written::default()
            }
            3 | 4 if self.captures => {
                statements.push(format!("UPDATE accounts SET id = {id} WHERE account = {key}"));
                Written { key: Some(WRITERS * KEYS_EACH + key), ..Written::default() }
            }
            _ => {
                messages.push(message.to(EXCHANGE, "keyed").ordering_key(key));
                Written { key: Some(key), ..Written::default() }
            }
        }
    }
}
