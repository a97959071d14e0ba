//! Sends a canary through the outbox and one through the ladder, each to a temporary queue, and
//! then removes all that it made.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use surehop_consumer::{Broker, Ladder, Message, Producer, Queue, QueueAdmin, Topology};
use surehop_core::internal::{Destination, Piece, Route};
use surehop_migrations::internal::{Session, Statement};
use surehop_outbox_relay::{Database, Outbox, Table};
use tokio::time::{Instant, sleep};

use super::broker::reach;
use super::findings::{Findings, Level};
use crate::Deployment;

const OUTBOX: &str = "probe: outbox";
const LADDER: &str = "probe: ladder";
/// Longer than a standby takes to notice a dead relay.
const PATIENCE: Duration = Duration::from_secs(15);
const DELAY: Duration = Duration::from_millis(300);
const POLL: Duration = Duration::from_millis(10);

/// Where a canary is sent. It is exclusive, so the broker deletes it if this process dies.
struct ProbeQueue<'a> {
    broker: &'a Broker,
    queue: Queue,
}

pub(super) async fn run(deployment: &Deployment) -> Findings {
    let mut findings = Findings::default();
    let Some(broker) = &deployment.broker else {
        findings.add(Level::Skipped, OUTBOX, "no broker was given", "set AMQP_URL");
        return findings;
    };
    match &deployment.outbox {
        None => findings.add(Level::Skipped, OUTBOX, "no database was given", "set DATABASE_URL"),
        Some((database, table)) => {
            let sent = with_probe_queue(deployment, broker, async |target| {
                through_outbox(target, database, table).await
            });
            let fix = "the relay's log and /readyz name the cause, such as a missing privilege on its table or on amq.default";
            report(OUTBOX, "committed, relayed and deleted", sent.await, fix, &mut findings);
        }
    }
    let sent = with_probe_queue(deployment, broker, async |target| {
        through_ladder(target, &deployment.ladder).await
    });
    let fix = "see the other findings; the login needs all permissions on the ladder's names, and write on amq.default";
    report(LADDER, &format!("delayed by {DELAY:?}"), sent.await, fix, &mut findings);
    findings
}

fn report(
    check: &'static str,
    what: &str,
    took: anyhow::Result<Duration>,
    fix: &str,
    findings: &mut Findings,
) {
    match took {
        Ok(took) => findings
            .ok(check, format!("a canary was {what}, and arrived after {} ms", took.as_millis())),
        Err(error) => findings.problem(check, format!("{error:#}"), fix),
    }
}

async fn with_probe_queue(
    deployment: &Deployment,
    broker: &Broker,
    send: impl AsyncFnOnce(&ProbeQueue) -> anyhow::Result<Duration>,
) -> anyhow::Result<Duration> {
    reach(broker).await?;
    let target = ProbeQueue {
        broker,
        queue: Queue::per_instance(&format!("{}.probe", deployment.ladder.prefix())),
    };
    let topology = Topology::new().queue(target.queue.clone());
    broker.declarer().declare_once(&topology).await?;
    let took = send(&target).await;
    let removed = broker.declarer().delete(&topology).await;
    let took = took?;
    removed?;
    Ok(took)
}

async fn through_outbox(
    target: &ProbeQueue<'_>,
    database: &Database,
    table: &Table,
) -> anyhow::Result<Duration> {
    // Not mandatory, so that the relay does not park a canary whose queue is already gone.
    let canary = target.canary().mandatory(false);
    let mut session = database.session();
    let id = canary.id.clone();
    let started = Instant::now();
    Outbox::new().table(table.clone()).enqueue(&mut session, canary).await?;
    let mut row = CanaryRow { session, table, id: &id };
    let result = async {
        let arrived = target.arrival(started).await?;
        match (arrived, row.state_if_stuck(started).await?) {
            (Some(took), None) => Ok(took),
            (Some(_), Some(state)) => bail!("the canary arrived, but its row stays ({state})"),
            (None, Some(state)) => bail!("no relay sent the canary within {PATIENCE:?} ({state})"),
            (None, None) => bail!(
                "the canary left the table and never arrived, so the relay publishes to another broker or vhost"
            ),
        }
    };
    let result = result.await;
    let removed = row.remove().await.context("cannot remove the canary's row");
    let took = result?;
    removed?;
    Ok(took)
}

struct CanaryRow<'a> {
    session: Session,
    table: &'a Table,
    id: &'a str,
}

impl CanaryRow<'_> {
    /// Waits for the relay to delete the row. If it stays, returns its state and its last error.
    async fn state_if_stuck(&mut self, started: Instant) -> anyhow::Result<Option<String>> {
        let query =
            format!("SELECT id, state, last_error FROM {} WHERE message_id = ?", self.table);
        loop {
            let found = self.session.query(Statement::once(&query).text(self.id)).await?;
            let Some(row) = found.first() else { return Ok(None) };
            if started.elapsed() > PATIENCE {
                let words = [row.lossy_text(1)?, row.lossy_text(2)?];
                return Ok(Some(words.into_iter().flatten().collect::<Vec<_>>().join(": ")));
            }
            sleep(10 * POLL).await;
        }
    }

    /// Deletes the row from the outbox and from its history. It finds the row first and deletes it
    /// by id, so that it locks no other row, and needs no right to delete if the row is gone.
    async fn remove(&mut self) -> anyhow::Result<()> {
        let history = format!("{}_sent", self.table);
        for table in [&self.table.to_string(), &history] {
            let find = Statement::once(format!("SELECT id FROM {table} WHERE message_id = ?"));
            let ids = match self.session.integers(find.text(self.id)).await {
                Ok(ids) => ids,
                // The history is optional, so this login may be unable to read it.
                Err(_) if *table == history => continue,
                Err(error) => return Err(error.into()),
            };
            for id in ids {
                let delete = format!("DELETE FROM {table} WHERE id = {id} AND message_id = ?");
                self.session.execute(Statement::once(delete).text(self.id)).await?;
            }
        }
        Ok(())
    }
}

/// Uses the shared ladder only if its levels exist. Levels that the probe added to it could not be
/// removed safely, as someone may just have begun to use them. Otherwise the probe builds its own
/// ladder under the same prefix, so that the same permissions and policies apply.
async fn through_ladder(target: &ProbeQueue<'_>, shared: &Ladder) -> anyhow::Result<Duration> {
    let broker = target.broker;
    let destination = Destination::Queue(target.queue.name().to_owned());
    let mut pieces = shared.pieces(Route::Climb(DELAY), destination);
    let is_exit = |piece: &Piece| matches!(piece, Piece::Exit(_));
    let mut uses_shared = true;
    for piece in pieces.iter().filter(|piece| !is_exit(piece)) {
        uses_shared = uses_shared && broker.declarer().has(&shared.topology(piece)).await?;
    }
    let ladder =
        if uses_shared { shared.clone() } else { Ladder::with_prefix(target.queue.name()) };
    let producer = Producer::builder(broker).ladder(ladder.clone()).timeout(PATIENCE).build();
    let result = async {
        // Declared before the clock starts, so that this does not count as a part of the delay.
        for piece in &pieces {
            broker.declarer().declare_once(&ladder.topology(piece)).await?;
        }
        let started = Instant::now();
        producer.publish(target.canary().delay(DELAY)).await?;
        let took = target.arrival(started).await?;
        let took = took.with_context(|| {
            format!("a canary with a delay of {DELAY:?} did not arrive within {PATIENCE:?}")
        })?;
        ensure!(
            took >= DELAY,
            "a canary with a delay of {DELAY:?} arrived after {took:.0?}, so a policy cuts delays short"
        );
        Ok(took)
    };
    let result = result.await;
    if uses_shared {
        pieces.retain(is_exit);
    }
    let mut removed = Ok(());
    for piece in pieces.iter().rev() {
        removed = removed.and(broker.declarer().delete(&ladder.topology(piece)).await);
    }
    let took = result?;
    removed?;
    Ok(took)
}

impl ProbeQueue<'_> {
    fn canary(&self) -> Message {
        Message::bytes("surehop doctor --probe").to_queue(self.queue.name())
    }

    async fn arrival(&self, started: Instant) -> anyhow::Result<Option<Duration>> {
        let admin = QueueAdmin::new(self.broker);
        while started.elapsed() < PATIENCE {
            if admin.stats(self.queue.name()).await?.is_some_and(|stats| stats.messages > 0) {
                return Ok(Some(started.elapsed()));
            }
            sleep(POLL).await;
        }
        Ok(None)
    }
}
