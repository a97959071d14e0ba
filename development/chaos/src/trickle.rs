//! A steady trickle of messages that can never be handled. Each must end parked, and none may
//! hold up the good ones.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use surehop_migrations::internal::{Session, Statement};
use surehop_testkit::{Fragments, TestDatabase, millis, seconds};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::world::{EXCHANGE, QUEUE, World};

pub const POISON: &str = "poison";
const EVERY: std::time::Duration = millis(125);
/// Of the relay's 20. So a row is tried again once, and the run need not wait for the other tries.
const ATTEMPTS_USED: u32 = 18;
const TIME_TO_PARK: std::time::Duration = seconds(120);

pub struct Trickle {
    stop: CancellationToken,
    task: AbortOnDropHandle<()>,
}

impl Trickle {
    pub async fn start(database: &TestDatabase) -> Self {
        database.execute("CREATE TABLE bad_messages (id VARCHAR(40) PRIMARY KEY)").await;
        let (stop, mut session) = (CancellationToken::new(), database.database.session());
        let stopped = stop.clone();
        let task = tokio::spawn(async move {
            for number in 0.. {
                write(&mut session, number).await;
                if stopped.run_until_cancelled(sleep(EVERY)).await.is_none() {
                    break;
                }
            }
        });
        Self { stop, task: AbortOnDropHandle::new(task) }
    }

    /// Waits until all of them, and nothing else, are parked rows, held keys or dead letters. Gives their number.
    pub async fn finish(self, world: &World) -> Result<usize> {
        self.stop.cancel();
        self.task.await?;
        let bad = BTreeSet::from_iter(world.database.texts("SELECT id FROM bad_messages").await);
        let mut dead_letters = world.sandbox().await.tap(&format!("{QUEUE}.dlq")).await;
        let (mut parked, started) = (BTreeSet::new(), Instant::now());
        loop {
            parked.extend(dead_letters.rest().await.iter().map(|letter| letter.id.clone()));
            let rows =
                "SELECT message_id FROM surehop_outbox WHERE state = 'parked' AND last_error <> ''";
            parked.extend(world.database.texts(rows).await);
            let held = "SELECT message_id FROM surehop_inbox_held WHERE state = 'parked'";
            parked.extend(world.database.texts(held).await);
            let (good, loose) = (parked.difference(&bad).next(), bad.difference(&parked).next());
            ensure!(good.is_none(), "a good message was parked: {good:?}");
            let Some(loose) = loose else { return Ok(bad.len()) };
            ensure!(started.elapsed() < TIME_TO_PARK, "a bad message was not parked: {loose}");
            sleep(millis(500)).await;
        }
    }
}

/// One that fails to commit is in neither table.
async fn write(session: &mut Session, number: u32) {
    let missing = format!("missing-{}", number % 100);
    let (kind, exchange, key, headers, properties, attempts) = match number % 6 {
        0 => ("no-exchange", &*missing, "plain", "", "", ATTEMPTS_USED),
        1 => ("no-route", "amq.direct", "nowhere", "", "", ATTEMPTS_USED),
        2 => ("refused", EXCHANGE, "refused", "", r#"{"user_id": "someone else"}"#, ATTEMPTS_USED),
        3 => ("malformed", EXCHANGE, "malformed", "{", "", 0),
        4 => ("undecodable", EXCHANGE, "undecodable", "", "", 0),
        _ => (POISON, EXCHANGE, POISON, "", "", 0),
    };
    let id = format!("{kind}-{number}");
    let body = if kind == POISON { r#"{"after": {"id": 0}}"# } else { "not JSON" };
    let statements = [
        format!("INSERT INTO bad_messages VALUES ('{id}')"),
        format!(
            "INSERT INTO surehop_outbox (message_id, ordering_key, exchange, routing_key, body, headers, properties, attempts) \
             VALUES ('{id}', '{id}', '{exchange}', '{key}', '{body}', '{headers}', '{properties}', {attempts})"
        ),
    ];
    let _ = session.execute(Statement::once(session.dialect().atomically(&statements))).await;
}
