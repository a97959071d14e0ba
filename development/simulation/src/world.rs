//! One run: the servers, the processes, and the rounds in which time passes.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use chrono::TimeDelta;
use fastrand::Rng;
use surehop_consumer::{Broker, HeldKeys, QueueAdmin};
use surehop_core::internal::{header, simulation};
use surehop_testing::internal::{Happening, Server};

use crate::database::Database;
use crate::faults::Fault;
use crate::network::{Address, BrokerNode, Network};
use crate::operator::{Operator, Orders};
use crate::process::{Process, START};
use crate::programs;
use crate::settings::{EXCHANGE, QUEUE, Settings, millis};
use crate::shop::{self, Shop};
use crate::transaction::Connections;
use crate::workload::{Ledger, UNSENDABLE, Writers};
use crate::{lock, trace};

/// Transactions commit and faults begin for this long.
const BUSY: Duration = Duration::from_secs(4);
/// Far more than the longest backoff or timeout of any part.
const TIME_TO_SETTLE: Duration = Duration::from_secs(120);
/// The same, for the healthy keys while others are sick.
const TIME_FOR_HEALTHY_KEYS: Duration = Duration::from_secs(55);

#[derive(Debug, Clone, Copy)]
pub enum Role {
    Relay,
    Consumer,
    Publisher,
    Operator,
    ShopRelay,
    ShopConsumer,
}

const PROCESSES: [Role; 10] = {
    use Role::*;
    [
        Relay,
        Relay,
        Consumer,
        Consumer,
        Consumer,
        Publisher,
        Operator,
        ShopRelay,
        ShopConsumer,
        ShopConsumer,
    ]
};

pub const CONSUMERS: Range<usize> = 2..5;
const PUBLISHER: usize = 5;
pub const OPERATOR: usize = 6;
const WITHOUT_A_SHOP: usize = 7;

thread_local! {
    static SPARE_DATABASES: Cell<Option<[Database; 2]>> = const { Cell::new(None) };
}

pub struct Outcome {
    pub failure: Option<String>,
    /// Of every step.
    pub digest: u64,
    pub messages: usize,
    pub faults: usize,
    pub duplicates: usize,
}

pub struct World {
    pub rng: Rng,
    /// By number. `None` while one is down.
    pub processes: [Option<Process>; PROCESSES.len()],
    /// When each is started, if it is down.
    pub restarts: [Duration; PROCESSES.len()],
    pub broker: Server,
    pub to_broker: Network<Server>,
    pub nacks_until: Duration,
    pub alarm_until: Duration,
    pub database: Database,
    pub to_database: Network<Database>,
    /// The consumers' database, with the held keys and the shop. It loses no commit, as that would lose
    /// messages.
    pub inbox: Database,
    pub to_inbox: Network<Database>,
    pub database_skew: TimeDelta,
    pub writers: Writers,
    /// It opens once its queues are declared.
    pub shop: Option<Shop>,
    pub ledger: Arc<Mutex<Ledger>>,
    pub orders: Arc<Mutex<Orders>>,
    pub settings: Settings,
    repartition: Repartition,
    /// Writing begins once a process has declared the topology.
    is_declared: bool,
    unbound_until: Option<Duration>,
    /// Nothing else excuses the parking of a good row.
    was_unbound: bool,
}

/// How far a change of the number of partitions has come. No consumer starts during one.
#[derive(Clone, Copy, PartialEq)]
enum Repartition {
    None,
    ConsumersStop,
    OperatorWorks,
}

pub fn run(seed: u64) -> Outcome {
    // Backoffs and handlers draw from the thread's generator.
    fastrand::seed(seed);
    trace::set_now(Duration::ZERO);
    let mut world = World::new(Rng::with_seed(fastrand::u64(..)));
    let faults = Fault::schedule(BUSY, &mut world.rng);
    let (count, ledger) = (faults.len(), world.ledger.clone());
    let played = catch_unwind(AssertUnwindSafe(|| world.play(faults)));
    world.end();
    let ledger = lock(&ledger);
    Outcome {
        failure: trace::take_panic().or(played.ok().and_then(Result::err)),
        digest: trace::take_digest(),
        messages: ledger.len(),
        faults: count,
        duplicates: ledger.duplicates,
    }
}

impl World {
    fn new(mut rng: Rng) -> Self {
        let settings = Settings::any(&mut rng);
        trace::step("settings", settings);
        let mut broker = Server::new(START, |happening| match happening {
            Happening::Published(message, verdict, _) => {
                // The marker of a repartition has an id that the seed does not choose.
                let id = message.id.parse::<i64>().ok();
                trace::step("publish", (id, &message.routing_key, format!("{verdict:?}")));
            }
            Happening::DeadLettered(message, _) => trace::step("passed on", &message.id),
            Happening::NotModelled(error) => panic!("{error}"),
        });
        broker.switches.stranded_retry = millis(300);
        broker.switches.is_before_4_3 = settings.is_before_4_3;
        broker.switches.consumer_timeout = settings.ack_timeout;
        if settings.has_ttl_policy {
            broker.switches.longest_ttl = millis(20);
        }
        let mut databases =
            SPARE_DATABASES.take().unwrap_or_else(|| [Database::new(), Database::new()]);
        databases.iter_mut().for_each(Database::start_afresh);
        let [database, inbox] = databases;
        Self {
            rng,
            processes: Default::default(),
            restarts: Default::default(),
            broker,
            to_broker: Network::new(),
            nacks_until: Duration::ZERO,
            alarm_until: Duration::ZERO,
            database,
            to_database: Network::new(),
            inbox,
            to_inbox: Network::new(),
            database_skew: TimeDelta::zero(),
            writers: Writers::default(),
            shop: None,
            ledger: Arc::default(),
            orders: Arc::default(),
            settings,
            repartition: Repartition::None,
            is_declared: false,
            unbound_until: None,
            was_unbound: false,
        }
    }

    fn play(&mut self, mut faults: Vec<(Duration, Fault)>) -> Result<(), String> {
        let mut calm_from = BUSY;
        let mut only_sickness_from = BUSY;
        while trace::now() < calm_from || !faults.is_empty() {
            lock(&self.ledger).is_closed = trace::now() >= BUSY;
            self.run_processes()?;
            while let Some((_, fault)) = faults.pop_if(|(at, _)| *at <= trace::now()) {
                let ends_at = fault.strike(self);
                calm_from = calm_from.max(ends_at);
                if fault != Fault::Sickness {
                    only_sickness_from = only_sickness_from.max(ends_at);
                }
            }
            self.run_servers();
        }
        if calm_from > only_sickness_from + TIME_FOR_HEALTHY_KEYS {
            self.check_healthy_keys()?;
        }
        lock(&self.ledger).is_closed = true;
        // It stops only once each of its publishes has had an answer.
        self.processes[PUBLISHER].iter().for_each(|publisher| publisher.stop.cancel());
        self.restarts[PUBLISHER] = Duration::MAX;
        while let Some(unsettled) = self.unsettled() {
            if trace::now() > calm_from + TIME_TO_SETTLE {
                return Err(format!("no progress after the faults: {unsettled}"));
            }
            self.run_processes()?;
            self.run_servers();
        }
        if let Some(shop) = &self.shop {
            let commands = self.broker.waiting().filter(|(queue, _)| *queue == shop::COMMANDS);
            shop.check(&self.inbox, commands.map(|(_, message)| message.id.clone()).collect())?;
        }
        let rows = "SELECT CAST(message_id AS INTEGER) FROM surehop_outbox WHERE last_error <> ''";
        let rows = self.database.integers(rows);
        lock(&self.ledger).check(&rows, &self.dead_letters(), self.settings.is_ordered)
    }

    /// Without held keys, the messages of a sick key may fill an ordered consumer's prefetch.
    fn check_healthy_keys(&self) -> Result<(), String> {
        let may_fill_the_prefetch = self.settings.is_ordered && !self.settings.holds_keys;
        match lock(&self.ledger).healthy_straggler(&self.dead_letters()) {
            Some(id) if !may_fill_the_prefetch => Err(format!("{id} waits for another, sick key")),
            _ => Ok(()),
        }
    }

    pub fn stop_until(&mut self, number: usize, time: Duration) {
        self.processes[number].iter().for_each(|process| process.stop.cancel());
        self.restarts[number] = time;
    }

    /// Only an empty queue can change if it has a length limit.
    pub fn begin_repartition(&mut self, count: u16) {
        let can_change = self.settings.partitions.is_some() && self.settings.queue_length.is_none();
        if can_change && self.is_declared && self.repartition == Repartition::None {
            CONSUMERS.for_each(|number| self.stop_until(number, trace::now()));
            self.settings.partitions = Some(count);
            self.repartition = Repartition::ConsumersStop;
        }
    }

    fn go_on_with_repartition(&mut self) {
        let order = &mut lock(&self.orders).repartition;
        match self.repartition {
            Repartition::ConsumersStop if self.processes[CONSUMERS].iter().all(Option::is_none) => {
                *order = Some(self.settings.queue());
                self.repartition = Repartition::OperatorWorks;
            }
            Repartition::OperatorWorks if order.is_none() => self.repartition = Repartition::None,
            _ => {}
        }
    }

    pub fn process_count(&self) -> usize {
        if self.settings.has_shop { PROCESSES.len() } else { WITHOUT_A_SHOP }
    }

    /// The length of a round is also how long the network takes.
    fn run_processes(&mut self) -> Result<(), String> {
        let round = millis(self.rng.u64(1..40));
        lock(&self.ledger).round_ends_at = trace::now() + round;
        self.go_on_with_repartition();
        for number in 0..self.process_count() {
            let must_wait = CONSUMERS.contains(&number) && self.repartition != Repartition::None;
            let may_start = self.restarts[number] <= trace::now() && !must_wait;
            if self.processes[number].is_none() && may_start {
                self.processes[number] = Some(self.start(number));
            }
            let Some(process) = &mut self.processes[number] else { continue };
            match process.run_for(round) {
                None => {}
                Some(Ok(())) if process.stop.is_cancelled() => self.processes[number] = None,
                Some(result) => return Err(format!("process {number} has ended: {result:?}")),
            }
        }
        trace::set_now(trace::now() + round);
        Ok(())
    }

    fn run_servers(&mut self) {
        let (now, rng) = (trace::now(), &mut self.rng);
        self.broker.pass_time(START + now);
        self.broker.set_alarm(now < self.alarm_until);
        self.broker.switches.nacks = now < self.nacks_until && rng.bool();
        if self.unbound_until.take_if(|until| *until <= now).is_some() {
            self.broker.set_binding(EXCHANGE, "#", QUEUE, true);
        }
        self.is_declared = self.is_declared || self.broker.set_binding(EXCHANGE, "#", QUEUE, true);
        self.to_broker.carry(&mut self.broker, rng);

        let clock = (START + now).as_millis() as i64 + self.database_skew.num_milliseconds();
        self.database.set_clock(clock);
        self.to_database.carry(&mut self.database, rng);
        self.inbox.set_clock(clock);
        self.to_inbox.carry(&mut self.inbox, rng);
        match &mut self.shop {
            Some(shop) if rng.u8(..6) == 0 => shop.step(&mut self.inbox, rng),
            None if self.settings.has_shop
                && self.broker.set_binding(shop::SHOP, "*.*", shop::COMMANDS, true)
                && self.broker.set_binding(shop::SHOP, "order", shop::EVENTS, true) =>
            {
                self.shop = Some(Shop::open(&mut self.inbox, rng));
            }
            _ => {}
        }
        match rng.u8(..40) {
            0..6 if self.is_declared => {
                self.writers.step(&mut self.database, &mut lock(&self.ledger), rng)
            }
            6 => {
                self.database.replicate();
                self.writers.replicated();
            }
            7 | 8 if self.was_unbound => self.retry_parked_rows(),
            _ => {}
        }
    }

    /// As an operator would, after a missing binding has parked good rows.
    fn retry_parked_rows(&mut self) {
        self.database.execute(&format!(
            "UPDATE surehop_outbox SET state = 'retrying', attempts = 0, deliver_at = '2020-01-01' \
             WHERE state = 'parked' AND routing_key <> '{UNSENDABLE}'"
        ));
    }

    pub fn unbind_until(&mut self, time: Duration) {
        self.broker.set_binding(EXCHANGE, "#", QUEUE, false);
        self.unbound_until = self.unbound_until.max(Some(time));
        self.was_unbound = true;
    }

    fn start(&self, number: usize) -> Process {
        trace::step("start", number);
        let address = Address { network: self.to_broker.clone(), owner: number };
        let version = if self.settings.is_before_4_3 { "4.2.0" } else { "4.3.0" };
        let node = BrokerNode { address, version };
        let broker = Broker::builder("").name("simulated").on_node(Box::new(node));
        let (settings, ledger) = (self.settings, self.ledger.clone());
        let database = |network: &Network<Database>| {
            let address = Address { network: network.clone(), owner: number };
            surehop_consumer::Database::on_driver(Arc::new(address))
        };
        let held = HeldKeys::new(database(&self.to_inbox));
        Process::start(number, |stop| match PROCESSES[number] {
            Role::Relay => programs::relay(database(&self.to_database), broker, stop),
            Role::Consumer => programs::consumer(broker, held, settings, ledger, stop),
            Role::ShopRelay => programs::relay(database(&self.to_inbox), broker, stop),
            Role::ShopConsumer => shop::consumer(
                broker,
                Connections { network: self.to_inbox.clone(), owner: number },
                stop,
            ),
            Role::Operator => {
                let (admin, orders) = (QueueAdmin::new(&broker), self.orders.clone());
                Operator { admin, held, settings, orders, ledger }.run(stop)
            }
            Role::Publisher => programs::publisher(broker, settings, ledger, stop),
        })
    }

    /// What is still on its way, if anything is.
    fn unsettled(&self) -> Option<String> {
        let rows = self.database.integers(&format!(
            "SELECT id FROM surehop_outbox WHERE state <> 'parked' OR routing_key <> '{UNSENDABLE}'"
        ));
        let held =
            self.inbox.integers("SELECT CAST(message_id AS INTEGER) FROM surehop_inbox_held");
        let is_work = |queue: &str| {
            !queue.ends_with(".dlq") && !queue.contains(".partitions.") && queue != shop::COMMANDS
        };
        let shop_is_busy = self.settings.has_shop
            && !self.shop.as_ref().is_some_and(|shop| shop.is_settled(&self.inbox));
        let waiting = self.broker.waiting().filter(|(queue, _)| is_work(queue));
        let waiting = Vec::from_iter(waiting.map(|(queue, message)| (queue, &message.id)));
        let unacked = self.broker.unacked().filter(|queue| is_work(queue)).count();
        let stopping =
            self.processes.iter().flatten().filter(|one| one.stop.is_cancelled()).count();
        let is_settled = rows.len() + held.len() + waiting.len() + unacked + stopping == 0
            && self.writers.are_idle()
            && self.repartition == Repartition::None
            && !shop_is_busy;
        (!is_settled).then(|| {
            format!(
                "the rows {rows:?}, the held {held:?}, {waiting:?} in queues, {unacked} unacked, {stopping} stopping; the shop is busy: {shop_is_busy}"
            )
        })
    }

    /// Each with its reason.
    fn dead_letters(&self) -> BTreeMap<i64, String> {
        let letters = self.broker.waiting().filter(|(queue, _)| queue.ends_with(".dlq"));
        let with_reason = letters.map(|(_, message)| {
            let reason = message.headers.text(header::DEAD_REASON).unwrap_or("by the broker");
            (message.id.parse().unwrap(), reason.to_owned())
        });
        with_reason.collect()
    }

    fn end(self) {
        self.to_broker.clear();
        self.to_database.clear();
        self.to_inbox.clear();
        simulation::install(None);
        SPARE_DATABASES.set(Some([self.database, self.inbox]));
    }
}
