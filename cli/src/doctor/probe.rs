//! Sends a canary along each way, to a queue of its own, and then removes all that it made.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use surehop_consumer::{Broker, Ladder, Message, Producer, Queue, QueueAdmin, Topology};
use surehop_core::internal::{Destination, Piece, Route};
use surehop_migrations::internal::{Session, Statement};
use surehop_outbox_relay::{Database, Outbox, Table};
use tokio::time::{Instant, sleep};

use super::broker::reach;
use super::{Findings, Level};
use crate::Deployment;

const OUTBOX: &str = "probe: outbox";
const LADDER: &str = "probe: ladder";
/// Longer than a standby takes to notice a dead relay.
const PATIENCE: Duration = Duration::from_secs(15);
const DELAY: Duration = Duration::from_millis(300);
const POLL: Duration = Duration::from_millis(10);

/// An exclusive queue, which goes with this process if nothing else removes it.
struct Nest<'a> {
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
            let sent = in_nest(deployment, broker, async |nest| {
                through_outbox(nest, database, table).await
            });
            let fix = "see the other findings, and the relay's log and /readyz; its login needs write permission on amq.default";
            report(OUTBOX, "committed, relayed and deleted", sent.await, fix, &mut findings);
        }
    }
    let sent =
        in_nest(deployment, broker, async |nest| through_ladder(nest, &deployment.ladder).await);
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

async fn in_nest(
    deployment: &Deployment,
    broker: &Broker,
    send: impl AsyncFnOnce(&Nest) -> anyhow::Result<Duration>,
) -> anyhow::Result<Duration> {
    reach(broker).await?;
    let nest = Nest {
        broker,
        queue: Queue::per_instance(&format!("{}.probe", deployment.ladder.prefix())),
    };
    let topology = Topology::new().queue(nest.queue.clone());
    broker.declare_once(&topology).await?;
    let took = send(&nest).await;
    let removed = broker.delete(&topology).await;
    took.and_then(|took| Ok(removed.map(|()| took)?))
}

async fn through_outbox(
    nest: &Nest<'_>,
    database: &Database,
    table: &Table,
) -> anyhow::Result<Duration> {
    // Not mandatory, so that one which is left behind is never parked.
    let canary = nest.canary().mandatory(false);
    let (mut session, id, started) = (database.session(), canary.id.clone(), Instant::now());
    Outbox::new().table(table.clone()).enqueue(&mut session, canary).await?;
    let mut row = OwnRow { session, table, id: &id };
    let result = async {
        let arrived = nest.arrival(started).await?;
        match (arrived, row.fate(started).await?) {
            (Some(took), None) => Ok(took),
            (Some(_), Some(fate)) => bail!("the canary arrived, but its row stays ({fate})"),
            (None, Some(fate)) => bail!("no relay sent the canary within {PATIENCE:?} ({fate})"),
            (None, None) => bail!(
                "the canary left the table and never arrived, so the relay publishes to another broker or vhost"
            ),
        }
    };
    let result = result.await;
    let removed = row.remove().await.context("cannot remove the canary's row");
    result.and_then(|took| removed.map(|()| took))
}

struct OwnRow<'a> {
    session: Session,
    table: &'a Table,
    id: &'a str,
}

impl OwnRow<'_> {
    /// Its state and its last error, unless it goes in time.
    async fn fate(&mut self, started: Instant) -> anyhow::Result<Option<String>> {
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

    /// By its id, so that it locks no other row. A login needs no right to what is not there.
    async fn remove(&mut self) -> anyhow::Result<()> {
        for (table, is_needed) in
            [(self.table.to_string(), true), (format!("{}_sent", self.table), false)]
        {
            let find = Statement::once(format!("SELECT id FROM {table} WHERE message_id = ?"));
            let found = self.session.integers(find.text(self.id)).await;
            for id in if is_needed { found? } else { found.unwrap_or_default() } {
                let delete = format!("DELETE FROM {table} WHERE id = {id} AND message_id = ?");
                self.session.execute(Statement::once(delete).text(self.id)).await?;
            }
        }
        Ok(())
    }
}

/// Levels that are missing could not be removed again, as someone may just have begun to use them.
/// So then the canary climbs a ladder of its own, whose names the same permissions and policies match.
async fn through_ladder(nest: &Nest<'_>, shared: &Ladder) -> anyhow::Result<Duration> {
    let (broker, destination) = (nest.broker, Destination::Queue(nest.queue.name().to_owned()));
    let mut pieces = Route::Climb(DELAY).pieces(destination);
    let is_exit = |piece: &Piece| matches!(piece, Piece::Exit(_));
    let mut is_built = true;
    for piece in pieces.iter().filter(|piece| !is_exit(piece)) {
        is_built = is_built && broker.has(&shared.topology(piece)).await?;
    }
    let ladder = if is_built { shared.clone() } else { Ladder::with_prefix(nest.queue.name()) };
    let producer = Producer::builder(broker).ladder(ladder.clone()).timeout(PATIENCE).build();
    let result = async {
        // Declaring takes time, which would come off the wait.
        for piece in &pieces {
            broker.declare_once(&ladder.topology(piece)).await?;
        }
        let started = Instant::now();
        producer.publish(nest.canary().delay(DELAY)).await?;
        let took = nest.arrival(started).await?;
        let took = took.with_context(|| {
            format!("a canary with a delay of {DELAY:?} did not arrive within {PATIENCE:?}")
        })?;
        ensure!(
            took >= DELAY,
            "a canary with a delay of {DELAY:?} arrived after {took:.0?}, so a policy cuts delays short"
        );
        Ok(took)
    };
    let (result, mut removed) = (result.await, Ok(()));
    pieces.retain(|piece| !is_built || is_exit(piece));
    for piece in pieces.iter().rev() {
        removed = removed.and(broker.delete(&ladder.topology(piece)).await);
    }
    result.and_then(|took| Ok(removed.map(|()| took)?))
}

impl Nest<'_> {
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
