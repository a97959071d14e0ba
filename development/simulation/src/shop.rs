//! The example's order saga and a schedule: who runs them, what the world tells them, and what they
//! must have done in the end.

use std::collections::BTreeSet;

use fastrand::Rng;
use futures_util::FutureExt;
use surehop_consumer::{
    Broker, Consumer, Exchange, Message, Outbox, Queue, Retry, Schedule, Timing, Topology, adapter,
};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::database::Database;
use crate::process::Main;
use crate::saga::{self, Event, What};
use crate::settings::millis;
use crate::transaction::{Connections, Optimistic};

pub const SHOP: &str = "shop";
pub const EVENTS: &str = "shop.events";
/// Nobody consumes it.
pub const COMMANDS: &str = "shop.commands";
const ORDERS: i64 = 6;
const TICKS: usize = 4;

/// The broker may get a message twice, but the outbox must not. A relay does not see a temporary
/// trigger, and so rehearses nothing that would need a rollback.
pub const RECORD_OF_INSERTS: &str = "
    CREATE TABLE inserted (message_id TEXT, at REAL);
    CREATE TEMP TRIGGER record AFTER INSERT ON surehop_outbox
    WHEN NEW.exchange = 'shop' AND NEW.routing_key <> 'order'
    BEGIN INSERT INTO inserted VALUES (NEW.message_id, julianday('now')); END;";

pub fn consumer(broker: Broker, connections: Connections, stop: CancellationToken) -> Main {
    Box::pin(async move {
        let topology = (Topology::new().exchange(Exchange::topic(SHOP)))
            .queue(Queue::new(EVENTS))
            .queue(Queue::new(COMMANDS))
            .bind(SHOP, "order", EVENTS)
            .bind(SHOP, "*.*", COMMANDS);
        while broker.declare(&topology).await.is_err() {
            sleep(millis(100)).await;
        }
        let inbox = adapter::Inbox::<Optimistic, _>::new(&connections, EVENTS);
        let consumer = Consumer::new(&broker, EVENTS).grace(millis(100));
        let consumer = consumer.retry(Retry::fixed(millis(40)).max_retries(100));
        let handler = inbox.saga(saga::saga(), saga::decide);
        consumer.run(handler, stop.cancelled()).await.map_err(|error| error.to_string())
    })
}

/// The customers and the warehouse.
pub struct Shop {
    untold: Vec<Event>,
    paid: BTreeSet<i64>,
    reserved: BTreeSet<i64>,
    told: usize,
    /// The milliseconds by which the database's clock has stepped back, perhaps just after a plan.
    pub clock_lost: i64,
}

impl Shop {
    pub fn open(database: &mut Database, rng: &mut Rng) -> Self {
        let tick = Message::bytes("").to(SHOP, "clock.tick");
        let schedule = Schedule::new("tick", Timing::every(millis(1000)).unwrap(), tick);
        let schedule = schedule.catch_up(surehop_consumer::CatchUp::UpTo(1000));
        Outbox::new().set_schedule(database, &schedule).now_or_never().unwrap().unwrap();

        let paid = BTreeSet::from_iter((0..ORDERS).filter(|_| rng.u8(..3) > 0));
        let mut untold =
            Vec::from_iter(paid.iter().map(|&order| Event { order, what: What::Paid }));
        for order in 0..ORDERS {
            let placed =
                Event { order, what: What::Placed { pay_within: millis(rng.u64(..4000)) } };
            untold.extend(vec![placed; rng.usize(1..3)]);
        }
        Self { untold, paid, reserved: BTreeSet::new(), told: 0, clock_lost: 0 }
    }

    /// Tells the saga one thing, in any order.
    pub fn step(&mut self, database: &mut Database, rng: &mut Rng) {
        let inserted = inserted(database);
        for order in
            (0..ORDERS).filter(|order| inserted.contains(&format!("stock.reserve:{order}")))
        {
            if self.reserved.insert(order) {
                self.untold.push(Event { order, what: What::Reserved });
            }
        }
        if inserted.iter().filter(|id| id.starts_with("schedule:")).count() >= TICKS {
            database.execute("DELETE FROM surehop_outbox_schedules");
        }
        if !self.untold.is_empty() {
            let event = self.untold.swap_remove(rng.usize(..self.untold.len()));
            self.told += 1;
            let message =
                Message::json(&event).unwrap().to(SHOP, "order").id(format!("event:{}", self.told));
            Outbox::new().enqueue(database, message).now_or_never().unwrap().unwrap();
        }
    }

    pub fn is_settled(&self, database: &Database) -> bool {
        let waiting =
            "SELECT id FROM surehop_outbox UNION ALL SELECT id FROM surehop_outbox_schedules";
        self.untold.is_empty()
            && self.reserved.len() == ORDERS as usize
            && database.integers(waiting).is_empty()
    }

    /// `arrived` has the ids in the queue of commands.
    pub fn check(&self, database: &Database, arrived: BTreeSet<String>) -> Result<(), String> {
        let mut expected = Vec::new();
        for order in 0..ORDERS {
            let find = format!(
                "SELECT state FROM surehop_inbox_sagas WHERE saga_key = '{order}' AND completed_at"
            );
            let commands = match (
                database.texts(&find).concat().trim_matches('"'),
                self.paid.contains(&order),
            ) {
                ("Shipped", true) => ["stock.reserve", "parcel.ship"].as_slice(),
                ("Cancelled", true) => &["stock.reserve", "stock.release", "payment.refund"],
                ("Cancelled", false) => &["stock.reserve", "stock.release"],
                outcome => return Err(format!("order {order} has ended as {outcome:?}")),
            };
            expected.extend(commands.iter().map(|command| format!("{command}:{order}")));
        }
        expected.sort();
        let all = inserted(database);
        let commands =
            Vec::from_iter(all.iter().filter(|id| !id.starts_with("schedule:")).cloned());
        if commands != expected || arrived != BTreeSet::from_iter(all) {
            return Err(format!(
                "expected {expected:?}, enqueued {commands:?}, arrived {arrived:?}"
            ));
        }
        check_ticks(database, self.clock_lost)
    }
}

fn inserted(database: &Database) -> Vec<String> {
    database.texts("SELECT message_id FROM inserted ORDER BY 1")
}

fn check_ticks(database: &Database, clock_lost: i64) -> Result<(), String> {
    let in_millis = |time| {
        database.integers(&format!(
            "SELECT CAST(round(86400000 * {time}) AS INTEGER) FROM inserted \
             WHERE message_id LIKE 'schedule:%' ORDER BY rowid"
        ))
    };
    let instant = "julianday(substr(message_id, 15, instr(message_id, '~') - 15))";
    let (due, enqueued) = (in_millis(instant), in_millis("at"));
    let is_steady = due.windows(2).all(|pair| pair[1] - pair[0] == 1000);
    let is_early = due.iter().zip(&enqueued).any(|(due, enqueued)| enqueued + clock_lost < *due);
    if is_steady && !is_early {
        Ok(())
    } else {
        Err(format!("ticks due at {due:?} came at {enqueued:?}"))
    }
}
