//! Some good messages fail for good, and hold their keys, until an operator cures and replays them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::Result;
use surehop_consumer::{Failure, HeldKeys};
use surehop_migrations::internal::{Session, Statement};
use surehop_migrations::{Database, SqlConnection};
use surehop_testkit::{TestDatabase, millis};
use tokio_util::task::AbortOnDropHandle;

const REASON: &str = "needs a cure: ";

pub struct Operator {
    replays: Arc<AtomicUsize>,
    _task: AbortOnDropHandle<()>,
}

impl Operator {
    pub async fn start(database: &TestDatabase) -> Self {
        database.execute("CREATE TABLE cures (id BIGINT)").await;
        let replays = Arc::new(AtomicUsize::new(0));
        let task = tokio::spawn(operate(database.database.clone(), replays.clone()));
        Self { replays, _task: AbortOnDropHandle::new(task) }
    }

    pub fn replays(&self) -> usize {
        self.replays.load(Relaxed)
    }
}

async fn operate(database: Database, replays: Arc<AtomicUsize>) {
    let (held, mut session) = (HeldKeys::new(&database), database.session());
    loop {
        // After a fault, the next look finds the same keys.
        let _ = cure_all(&held, &mut session, &replays).await;
        tokio::time::sleep(millis(500)).await;
    }
}

async fn cure_all(held: &HeldKeys, session: &mut Session, replays: &AtomicUsize) -> Result<()> {
    // A listing would count the messages of thousands of bad keys, twice a second.
    let curable = format!(
        "SELECT id, reason FROM surehop_inbox_held WHERE state = 'parked' AND reason LIKE '%{REASON}%'"
    );
    for head in session.query(Statement::cached(curable)).await? {
        let reason = head.lossy_text(1)?.unwrap_or_default();
        let Some((_, id)) = reason.split_once(REASON) else { continue };
        session
            .execute(Statement::cached("INSERT INTO cures VALUES (?)").integer(id.parse::<i64>()?))
            .await?;
        replays.fetch_add(held.replay(head.integer(0)?).await?.into(), Relaxed);
    }
    Ok(())
}

pub async fn fail_until_cured(
    transaction: &mut impl SqlConnection,
    id: i64,
) -> Result<(), Failure> {
    let cure = Statement::cached("SELECT id FROM cures WHERE id = ?").integer(id);
    if transaction.run_query(cure).await?.is_empty() {
        return Err(Failure::fatal(format!("{REASON}{id}")));
    }
    Ok(())
}
