//! What goes wrong. Each fault ends by itself after its length, and any may overlap with any other.

use std::time::Duration;

use chrono::TimeDelta;
use fastrand::Rng;

use crate::network::{Link, Network};
use crate::settings::millis;
use crate::world::{CONSUMERS, OPERATOR, World};
use crate::{lock, trace};

/// The broker gives a silent client up after this long, and a client a silent server.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(2);
/// More than twenty of the shortest ack timeout, and far more than any other fault's effects last.
const VERY_LONG: Duration = Duration::from_secs(70);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Fault {
    /// One connection breaks. That loses confirms and acks, or the answer to a commit.
    BrokerLinkBreaks,
    DatabaseLinkBreaks,
    /// All that is on one connection arrives late, perhaps after its sender has given up.
    BrokerLinkStalls,
    DatabaseLinkStalls,
    BrokerRestarts,
    ChannelCloses,
    Nacks,
    BindingIsMissing,
    /// The standby server lacks the last commits, and gives their ids out again.
    DatabaseFailsOver,
    DatabaseClockSteps,
    LeaseIsDeleted,
    ProcessClockSteps,
    Crash,
    /// Often for longer than the lease.
    Freeze,
    Handover,
    /// Every consumer stops, and comes back with other settings.
    Deployment,
    OperatorIsCutOff,
    Purge,
    Repartition,
    Alarm,
    SlowHandlers,
    /// The handlers' dependency is down.
    Outage,
    /// The same for some keys.
    Sickness,
    /// The database of the held keys takes no connection.
    InboxIsAway,
}

impl Fault {
    const ALL: [Self; 24] = [
        Self::BrokerLinkBreaks,
        Self::DatabaseLinkBreaks,
        Self::BrokerLinkStalls,
        Self::DatabaseLinkStalls,
        Self::BrokerRestarts,
        Self::ChannelCloses,
        Self::Nacks,
        Self::BindingIsMissing,
        Self::DatabaseFailsOver,
        Self::DatabaseClockSteps,
        Self::LeaseIsDeleted,
        Self::ProcessClockSteps,
        Self::Crash,
        Self::Freeze,
        Self::Handover,
        Self::Deployment,
        Self::OperatorIsCutOff,
        Self::Purge,
        Self::Repartition,
        Self::Alarm,
        Self::SlowHandlers,
        Self::Outage,
        Self::Sickness,
        Self::InboxIsAway,
    ];

    /// The faults of one run, latest first. It leaves out about half of the kinds, so that the
    /// others meet more often.
    pub fn schedule(until: Duration, rng: &mut Rng) -> Vec<(Duration, Self)> {
        let mut kinds = Self::ALL.to_vec();
        rng.shuffle(&mut kinds);
        kinds.truncate(rng.usize(2..=Self::ALL.len()));
        let count = rng.usize(1..=14);
        let any = |_| (until.mul_f64(rng.f64()), kinds[rng.usize(..kinds.len())]);
        let mut faults: Vec<_> = (0..count).map(any).collect();
        faults.sort_by_key(|&(at, _)| std::cmp::Reverse(at));
        faults
    }

    /// Gives the time at which it is over.
    pub fn strike(self, world: &mut World) -> Duration {
        let rng = &mut world.rng.fork();
        let length = match self {
            Self::Outage | Self::Sickness | Self::InboxIsAway if rng.u8(..6) == 0 => VERY_LONG,
            Self::Outage | Self::Sickness | Self::SlowHandlers | Self::Alarm => any_length(rng) * 3,
            _ => any_length(rng),
        };
        let number = match self {
            Self::OperatorIsCutOff => OPERATOR,
            _ => rng.usize(..world.process_count()),
        };
        let (until, step) = (trace::now() + length, TimeDelta::milliseconds(rng.i64(-3000..3000)));
        trace::step("FAULT", (self, number, length, step.num_milliseconds()));
        let is_inbox = (world.settings.holds_keys || world.settings.has_shop) && rng.bool();
        let to_database = if is_inbox { &world.to_inbox } else { &world.to_database };
        match self {
            Self::BrokerLinkBreaks => on_one_link(&world.to_broker, rng, break_link),
            Self::DatabaseLinkBreaks => on_one_link(to_database, rng, break_link),
            Self::BrokerLinkStalls => {
                on_one_link(&world.to_broker, rng, |link, _| link.stall_until(until))
            }
            Self::DatabaseLinkStalls => {
                on_one_link(to_database, rng, |link, _| link.stall_until(until));
            }
            Self::BrokerRestarts => take_down(&world.to_broker, until, rng),
            Self::ChannelCloses => world.broker.crash_channel(|count| rng.usize(..count)),
            Self::Nacks => extend(&mut world.nacks_until, until),
            Self::BindingIsMissing => world.unbind_until(until),
            Self::DatabaseFailsOver => {
                take_down(&world.to_inbox, trace::now() + length / 4, rng);
                take_down(&world.to_database, trace::now() + length / 4, rng);
                world.database.fail_over();
                world.writers.failed_over(&mut lock(&world.ledger));
            }
            Self::LeaseIsDeleted => world.database.execute("DELETE FROM surehop_outbox_lease"),
            Self::DatabaseClockSteps => {
                world.database_skew += step;
                world
                    .shop
                    .iter_mut()
                    .for_each(|shop| shop.clock_lost -= step.num_milliseconds().min(0));
                lock(&world.ledger).database_clock_gained(step.to_std().unwrap_or_default());
            }
            // Under that policy, only the consumer's clock keeps a delay from being early.
            Self::ProcessClockSteps if world.settings.has_ttl_policy => {}
            Self::ProcessClockSteps => {
                world.processes[number].iter_mut().for_each(|one| one.skew += step)
            }
            Self::Crash | Self::OperatorIsCutOff => {
                world.to_broker.links_of(number).iter().for_each(|link| break_link(link, rng));
                for network in [&world.to_database, &world.to_inbox] {
                    network.links_of(number).iter().for_each(|link| break_link(link, rng));
                }
                world.processes[number] = None;
                world.restarts[number] = until;
            }
            Self::Freeze => {
                world.processes[number].iter_mut().for_each(|one| one.frozen_until = until);
                if length > HEARTBEAT_TIMEOUT {
                    // It wakes with deliveries in hand, and finds out a little later.
                    for link in world.to_broker.links_of(number) {
                        link.break_off(HEARTBEAT_TIMEOUT, length + millis(rng.u64(..200)));
                    }
                }
            }
            Self::Handover => world.stop_until(number, until),
            Self::Deployment => CONSUMERS.for_each(|number| world.stop_until(number, until)),
            // A purge excuses so much that it must be rare.
            Self::Purge => lock(&world.orders).purge = rng.u8(..4) == 0,
            Self::Repartition => world.begin_repartition(rng.u16(1..5)),
            Self::Alarm => extend(&mut world.alarm_until, until),
            Self::SlowHandlers => extend(&mut lock(&world.ledger).slow_until, until),
            Self::Outage => extend(&mut lock(&world.ledger).down_until, until),
            Self::Sickness => extend(&mut lock(&world.ledger).sick_until, until),
            Self::InboxIsAway => take_down(&world.to_inbox, until, rng),
        }
        until
    }
}

fn extend(end: &mut Duration, until: Duration) {
    *end = until.max(*end);
}

fn any_length(rng: &mut Rng) -> Duration {
    let longest = [100, 1000, 3000][rng.usize(..3)];
    millis(rng.u64(..longest))
}

/// It prefers a link with something on its way.
fn on_one_link<S>(network: &Network<S>, rng: &mut Rng, harm: impl FnOnce(&Link<S>, &mut Rng)) {
    let mut links = network.links();
    rng.shuffle(&mut links);
    if let Some(link) = links.iter().find(|link| link.is_busy()).or(links.first()) {
        harm(link, rng);
    }
}

fn until_noticed(rng: &mut Rng) -> Duration {
    if rng.bool() { Duration::ZERO } else { HEARTBEAT_TIMEOUT.mul_f64(rng.f64()) }
}

fn break_link<S>(link: &Link<S>, rng: &mut Rng) {
    link.break_off(until_noticed(rng), until_noticed(rng));
    if rng.u8(..3) == 0 {
        link.lose_requests();
    }
}

fn take_down<S>(network: &Network<S>, until: Duration, rng: &mut Rng) {
    network.refuse_until(until);
    for link in network.links() {
        link.break_off(Duration::ZERO, until_noticed(rng));
        link.lose_requests();
    }
}
