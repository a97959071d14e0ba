//! Delay with nothing but queue TTLs and dead-lettering.
//!
//! A message expires only at the head of its queue, so each wait queue has a single TTL. Level n
//! waits 2^n ticks, and a message passes through the level of each bit that is set in its delay.
//! It leaves through an exit queue of its own destination: the broker stops dead-lettering from a
//! queue that holds 32 undeliverable messages, and this way that stops no other destination.
//!
//! A wide ladder reads the delay in base 16, so each of its levels has a queue for each digit.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use serde::Deserialize;

use super::{Binding, Exchange, Queue, Topology};
use crate::names::{fit, header};
use crate::time::millis;
use crate::{Due, HeaderValue, Message, simulation};

const TICK_MILLIS: u64 = 10;
const WAIT_QUEUE_KINDS: [&str; 3] = [".level.", ".exit.", ".tier."];

/// The wait queues that delayed messages pass through, known by the prefix of their names.
///
/// Give a bulk run a ladder of its own, so that it makes no other delay late.
///
/// ```
/// let ladder = surehop_core::Ladder::with_prefix("marketing");
/// assert_eq!(ladder.parked_queue(), "marketing.parked");
/// assert_eq!(ladder.catch_exchange(), "marketing.catch");
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(transparent)]
pub struct Ladder {
    prefix: String,
    #[serde(skip)]
    lane: Lane,
    #[serde(skip)]
    is_wide: bool,
}

/// On RabbitMQ 4.0 to 4.2, a message with a priority above 4 goes to the head of a quorum queue,
/// where it keeps those behind it from expiring. So such messages have levels and tiers of their own.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Lane {
    /// No priority, or one of up to 4.
    #[default]
    Normal,
    /// A higher one.
    Urgent,
}

/// Where a delayed message goes when it falls due.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Destination {
    /// An exchange, with the message's routing key.
    Exchange(String),
    /// One queue.
    Queue(String),
}

/// A part of a ladder that is declared as a whole.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Piece {
    /// The exit exchange, the catch exchange and the parking queue.
    Base,
    /// One level.
    Level(u32),
    /// The last wait queue before a destination.
    Exit(Destination),
    /// One wait queue for one fixed delay to one destination.
    Tier(Duration, Destination),
    /// An exchange of the x-delay plugin, and its binding to one destination.
    Plugin(Destination),
}

/// The way that one message takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// Through the levels, or straight to the exit if there is nothing to wait for.
    Climb(Duration),
    /// Through a tier.
    Tier(Duration),
    /// Through the x-delay plugin.
    Plugin(Duration),
}

impl Default for Ladder {
    /// The ladder `surehop.delay`.
    fn default() -> Self {
        Self::with_prefix("surehop.delay")
    }
}

impl Ladder {
    /// The ladder whose queues and exchanges start with `prefix`.
    pub fn with_prefix(prefix: impl Into<String>) -> Self {
        Self { prefix: prefix.into(), lane: Lane::Normal, is_wide: false }
    }

    /// Carries more messages a second, for about four times as many queues: 75 for delays of up to
    /// two hours. Messages that already wait under this prefix arrive as before.
    #[must_use]
    pub fn wide(self) -> Self {
        Self { is_wide: true, ..self }
    }

    /// The queue of delayed messages that fell due with no queue bound for them. See
    /// [`Exchange::park_delayed`].
    pub fn parked_queue(&self) -> String {
        self.name("parked")
    }

    /// The exchange that feeds [`parked_queue`](Self::parked_queue). An exchange that surehop does
    /// not declare can have it as its alternate exchange by a policy.
    pub fn catch_exchange(&self) -> String {
        self.name("catch")
    }

    fn name(&self, rest: impl fmt::Display) -> String {
        fit(format!("{}.{rest}", self.prefix))
    }

    /// The number base in which a delay's ticks are written. Each digit has a level.
    fn base(&self) -> u64 {
        if self.is_wide { 16 } else { 2 }
    }

    /// The level at which a message with this delay enters.
    fn top_level(&self, delay: Duration) -> u32 {
        ticks(delay).ilog(self.base())
    }

    /// Each digit above zero, with the name of the level's queue for it.
    fn queues_of(&self, level: u32) -> impl Iterator<Item = (u64, String)> {
        let name = self.name_of(&Piece::Level(level));
        (1..self.base()).map(move |digit| {
            let queue = if self.is_wide { fit(format!("{name}.{digit:02}")) } else { name.clone() };
            (digit, queue)
        })
    }

    fn wait(&self, level: u32, digit: u64) -> Duration {
        Duration::from_millis(TICK_MILLIS * digit * self.base().pow(level))
    }

    /// A digit as a level's header has it.
    fn written(&self, digit: u64) -> HeaderValue {
        if self.is_wide { (digit as i32).into() } else { (digit == 1).into() }
    }

    fn level_topology(&self, level: u32) -> Topology {
        let name = self.name_of(&Piece::Level(level));
        let below = self.name_of(&level.checked_sub(1).map_or(Piece::Base, Piece::Level));
        let for_digit =
            |binding: Binding, digit| binding.header(level_header(level), self.written(digit));
        let mut topology = Topology::new().exchange(Exchange::headers(&name).own());
        for (digit, queue) in self.queues_of(level) {
            let ttl = self.wait(level, digit);
            topology = topology
                .queue(wait_queue(&queue, ttl, &Destination::Exchange(below.clone())))
                .binding(for_digit(Binding::to_queue(&name, queue), digit));
        }
        // Zero is bound too: were it an alternate exchange, a deleted queue would deliver early.
        topology.binding(for_digit(Binding::to_exchange(&name, below), 0))
    }
}

#[doc(hidden)]
impl Ladder {
    /// The name of a piece's exchange, and of its wait queue if it has only one.
    pub fn name_of(&self, piece: &Piece) -> String {
        let lane = if self.lane == Lane::Urgent { ".urgent" } else { "" };
        let wide = if self.is_wide { "wide." } else { "" };
        match piece {
            Piece::Base => self.name("exit"),
            Piece::Plugin(_) => self.name("plugin"),
            Piece::Level(level) => self.name(format_args!("level.{wide}{level:02}{lane}")),
            Piece::Exit(destination) => self.name(format_args!("exit.{destination}")),
            Piece::Tier(delay, destination) => {
                self.name(format_args!("tier.{}ms{lane}.{destination}", millis(*delay)))
            }
        }
    }

    /// `objects`, their dead-letter queues, and every name that this ladder may have declared for
    /// them: all that a test or an example must delete.
    pub fn names_with(&self, objects: &[String], tiers: &[Duration]) -> BTreeSet<String> {
        let dead_letters = |name: &String| Queue::new(name).dead_letter_queue().name;
        let mut names: BTreeSet<_> =
            objects.iter().flat_map(|name| [name.clone(), dead_letters(name)]).collect();
        let levels = 0..=self.top_level(Due::MAX_DELAY);
        let mut pieces: Vec<_> = levels.clone().map(Piece::Level).collect();
        for name in &names {
            for to in [Destination::Queue(name.clone()), Destination::Exchange(name.clone())] {
                pieces.extend(tiers.iter().map(|&delay| Piece::Tier(delay, to.clone())));
                pieces.extend([Piece::Base, Piece::Exit(to.clone()), Piece::Plugin(to)]);
            }
        }
        for ladder in self.lanes() {
            names.extend(pieces.iter().map(|piece| ladder.name_of(piece)));
            let queues = levels.clone().flat_map(|level| ladder.queues_of(level));
            names.extend(queues.map(|(_, name)| name));
        }
        names.extend([self.parked_queue(), self.catch_exchange()]);
        names
    }

    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// This ladder as each [`Lane`] has it, in their order.
    pub fn lanes(&self) -> [Self; 2] {
        [Lane::Normal, Lane::Urgent].map(|lane| Self { lane, ..self.clone() })
    }

    /// Whether `queue` is one of this ladder's wait queues.
    pub fn owns(&self, queue: &str) -> bool {
        let rest = queue.strip_prefix(&self.prefix).unwrap_or_default();
        WAIT_QUEUE_KINDS.iter().any(|kind| rest.starts_with(kind))
    }

    /// Whether it could be one of any ladder's.
    pub fn names_a_wait_queue(queue: &str) -> bool {
        WAIT_QUEUE_KINDS.iter().any(|kind| queue.contains(kind))
    }

    pub fn topology(&self, piece: &Piece) -> Topology {
        let name = self.name_of(piece);
        match piece {
            Piece::Base => {
                let catch = self.catch_exchange();
                let parked = self.parked_queue();
                Topology::new()
                    .exchange(Exchange::headers(&catch).own())
                    .exchange(Exchange::headers(name).alternate(&catch).own())
                    .queue(Queue { own: true, ..Queue::terminal(parked.clone()) })
                    .binding(
                        Binding::to_queue(catch, parked).header(header::DELAY_LADDER, &self.prefix),
                    )
            }
            &Piece::Level(level) => self.level_topology(level),
            Piece::Exit(destination) => {
                Topology::new().queue(wait_queue(&name, Duration::ZERO, destination)).binding(
                    Binding::to_queue(self.name_of(&Piece::Base), name)
                        .header(header::DELAY_DESTINATION, destination.to_string()),
                )
            }
            Piece::Tier(delay, destination) => Topology::new()
                .exchange(Exchange::fanout(&name).own())
                .queue(wait_queue(&name, *delay, destination))
                .binding(Binding::to_queue(&name, &name)),
            // An exchange of our own: on a user's plain exchange, `x-delay` would deliver at once.
            Piece::Plugin(destination) => {
                let binding = match destination {
                    Destination::Exchange(exchange) => Binding::to_exchange(&name, exchange),
                    Destination::Queue(queue) => Binding::to_queue(&name, queue),
                };
                Topology::new()
                    .exchange(Exchange::headers(name).delay_plugin().own())
                    .binding(binding.header(header::DELAY_DESTINATION, destination.to_string()))
            }
        }
    }

    /// What parks this ladder's messages when an exchange with the default settings has no route for them.
    pub fn default_parking(&self) -> Topology {
        let catch = Self::default().catch_exchange();
        let parking = Binding::to_queue(&catch, self.parked_queue());
        self.topology(&Piece::Base)
            .exchange(Exchange::headers(catch).own())
            .binding(parking.header(header::DELAY_LADDER, &self.prefix))
    }

    /// Addresses `message` to the start of `route`, whose pieces must exist.
    pub fn enter(&self, message: &mut Message, route: Route) {
        let destination = Destination::of(message);
        let (Route::Climb(delay) | Route::Tier(delay) | Route::Plugin(delay)) = route;
        // By these a consumer sees whether a policy has cut the wait short.
        let due = simulation::now().timestamp_millis().saturating_add(millis(delay));
        message.headers.insert(header::DELAY_DUE, due);
        message.headers.insert(header::DELAY_LENGTH, millis(delay));
        message.headers.insert(header::DELAY_LADDER, &self.prefix);
        message.headers.insert(header::DELAY_DESTINATION, destination.to_string());
        // At-least-once dead-lettering needs persistence, and a missing wait queue must show.
        message.properties.transient = false;
        message.mandatory = true;
        match (route, destination) {
            (Route::Tier(delay), destination) => {
                message.exchange = self.name_of(&Piece::Tier(delay, destination));
            }
            (Route::Plugin(delay), destination) => {
                message.exchange = self.name_of(&Piece::Plugin(destination));
                // The plugin's clock drops the part of a millisecond.
                message.headers.insert(header::PLUGIN_DELAY, millis(delay) + 1);
                // The plugin returns every mandatory message, although it has stored it.
                message.mandatory = false;
            }
            (Route::Climb(Duration::ZERO), queue @ Destination::Queue(_)) => {
                message.routing_key = self.name_of(&Piece::Exit(queue));
            }
            (Route::Climb(delay), _) => {
                let ticks = ticks(delay);
                let top_level = self.top_level(delay);
                for level in 0..=top_level {
                    let digit = ticks / self.base().pow(level) % self.base();
                    message.headers.insert(level_header(level), self.written(digit));
                }
                message.exchange = self.name_of(&Piece::Level(top_level));
            }
        }
    }

    /// What must exist for a route, each piece after those that it is bound to.
    pub fn pieces(&self, route: Route, destination: Destination) -> Vec<Piece> {
        match route {
            Route::Tier(delay) => vec![Piece::Tier(delay, destination)],
            Route::Plugin(_) => vec![Piece::Plugin(destination)],
            Route::Climb(delay) => [Piece::Base, Piece::Exit(destination)]
                .into_iter()
                .chain((0..=self.top_level(delay)).map(Piece::Level))
                .collect(),
        }
    }
}

impl Lane {
    /// The one that `message` takes.
    pub fn of(message: &Message) -> Self {
        if message.properties.priority > Some(4) { Self::Urgent } else { Self::Normal }
    }
}

impl Destination {
    /// Where `message` is addressed.
    pub fn of(message: &Message) -> Self {
        if message.exchange.is_empty() {
            Self::Queue(message.routing_key.clone())
        } else {
            Self::Exchange(message.exchange.clone())
        }
    }

    /// Reads what `Display` wrote.
    pub fn parse(text: &str) -> Option<Self> {
        match text.split_once('.')? {
            ("exchange", name) => Some(Self::Exchange(name.to_owned())),
            ("queue", name) => Some(Self::Queue(name.to_owned())),
            _ => None,
        }
    }

    /// A topology that asks for no more than that the destination exists.
    pub fn as_existing(&self) -> Topology {
        match self {
            Self::Exchange(name) => Topology::new().exchange(Exchange::existing(name)),
            Self::Queue(name) => Topology::new().queue(Queue::existing(name)),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exchange(name) => write!(f, "exchange.{name}"),
            Self::Queue(name) => write!(f, "queue.{name}"),
        }
    }
}

fn ticks(delay: Duration) -> u64 {
    millis(delay).unsigned_abs().div_ceil(TICK_MILLIS).max(1)
}

fn level_header(level: u32) -> String {
    format!("{}{level:02}", header::DELAY_PREFIX)
}

fn wait_queue(name: &str, ttl: Duration, then: &Destination) -> Queue {
    let queue = Queue { own: true, ..Queue::terminal(name.to_owned()) }
        .ttl(ttl)
        .argument("x-dead-letter-strategy", "at-least-once");
    match then {
        Destination::Exchange(exchange) => queue.argument("x-dead-letter-exchange", exchange),
        Destination::Queue(target) => queue
            .argument("x-dead-letter-exchange", "")
            .argument("x-dead-letter-routing-key", target),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_waits_on_a_messages_way_add_up_to_its_delay() {
        let mut random = fastrand::Rng::with_seed(1);
        let some = (0..500).map(|n| Duration::from_millis(random.u64(1..=2 << (n % 35))));
        for delay in some.chain([Due::MAX_DELAY]) {
            for ladder in [Ladder::default(), Ladder::default().wide()] {
                let mut message = Message::bytes("").to_queue("work");
                ladder.enter(&mut message, Route::Climb(delay));
                let wait_at = |level| {
                    let digit = message.headers.get(&level_header(level));
                    let mut queues = ladder.queues_of(level);
                    let taken = queues.find(|(own, _)| digit == Some(&ladder.written(*own)));
                    taken.map_or(Duration::ZERO, |(digit, _)| ladder.wait(level, digit))
                };
                let waited: Duration = (0..=ladder.top_level(delay)).map(wait_at).sum();
                assert!((delay..delay + Duration::from_millis(10)).contains(&waited), "{delay:?}");
            }
        }
    }
}
