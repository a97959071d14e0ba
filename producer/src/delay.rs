//! Chooses a delayed message's route, and makes sure that the route exists.

use std::collections::{HashMap, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use surehop_core::internal::{Destination, Lane, Piece, Presence, Refusal, Route};
use surehop_core::{Broker, Due, InvalidMessage, Ladder, Message, Topology, TopologyError};
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use crate::PublishError;

/// The plugin delivers at once anything past 2^32 ms.
const PLUGIN_MAX_DELAY: Duration = Duration::from_secs(49 * 86_400);
/// The broker returns a message only if the first queue of its route is missing, so we check the
/// whole route again after this long.
const TRUST_FOR: Duration = Duration::from_secs(2);
const MAX_REMEMBERED: usize = 10_000;

#[derive(Debug, Clone, Default)]
pub(crate) struct DelaySettings {
    pub ladder: Ladder,
    pub tiers: Vec<Duration>,
    pub plugin: bool,
    /// Whether its messages are copies, whose headers another sender chose.
    pub forwards: bool,
}

/// What a look at one piece of a route has found.
enum PieceState {
    Ready,
    /// It was declared earlier, and is gone or unbound now.
    Deleted,
}

#[derive(Debug)]
pub(crate) struct Delays([LaneDelays; 2]);

impl Delays {
    pub fn new(broker: &Broker, settings: &DelaySettings) -> Self {
        Self(settings.ladder.lanes().map(|ladder| LaneDelays::new(broker, settings, ladder)))
    }

    /// The delays of the lane that `message` takes.
    pub fn of(&self, message: &Message) -> &LaneDelays {
        &self.0[Lane::of(message) as usize]
    }
}

#[derive(Debug)]
pub(crate) struct LaneDelays {
    broker: Broker,
    ladder: Ladder,
    tiers: Vec<Duration>,
    plugin: bool,
    seen_at: Mutex<HashMap<Piece, Instant>>,
    /// The destinations whose existence this login may not check. The lock also lets only one
    /// caller prepare a route at a time.
    hidden: tokio::sync::Mutex<HashSet<Destination>>,
}

impl LaneDelays {
    fn new(broker: &Broker, settings: &DelaySettings, ladder: Ladder) -> Self {
        Self {
            broker: broker.clone(),
            ladder,
            tiers: settings.tiers.clone(),
            plugin: settings.plugin,
            seen_at: Mutex::default(),
            hidden: tokio::sync::Mutex::default(),
        }
    }

    pub fn check(&self, message: &Message, delay: Duration) -> Result<(), InvalidMessage> {
        let limit = if self.plugin { PLUGIN_MAX_DELAY } else { Due::MAX_DELAY };
        if delay > limit {
            let days = delay.as_secs().div_ceil(86_400);
            let limit = limit.as_secs() / 86_400;
            let problem =
                format!("{days} days is over the limit of {limit} days; use an outbox timer");
            return Err(InvalidMessage::new("delay", problem));
        }
        if message.properties.expiration.is_some() && !self.plugin {
            let problem = "it would cut the delay short; use an outbox timer, whose expiration \
                           starts when it falls due, or a TTL on the queue";
            return Err(InvalidMessage::new("expiration", problem));
        }
        Ok(())
    }

    /// Addresses `message` so that it reaches its destination at `due`.
    pub async fn route(&self, message: &mut Message, due: Instant) -> Result<(), PublishError> {
        let left = || due.saturating_duration_since(Instant::now());
        self.check(message, left())?;
        let route = || match message.due {
            // In a tier, an expiration would cut the delay short.
            Some(Due::After(delay))
                if self.tiers.contains(&delay) && message.properties.expiration.is_none() =>
            {
                Route::Tier(delay)
            }
            _ if self.plugin => Route::Plugin(left()),
            _ => Route::Climb(left()),
        };
        let pieces = self.ladder.pieces(route(), Destination::of(message));
        if self.any_stale(&pieces) {
            self.prepare(&pieces).await?;
        }
        // Chosen again, because preparing took time. A shorter climb needs no further piece.
        let route = route();
        self.ladder.enter(message, route);
        Ok(())
    }

    /// Makes the next delayed publish declare its whole route again.
    pub fn forget(&self) {
        self.seen_at().clear();
    }

    fn seen_at(&self) -> MutexGuard<'_, HashMap<Piece, Instant>> {
        self.seen_at.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn any_stale(&self, pieces: &[Piece]) -> bool {
        let seen_at = self.seen_at();
        let now = Instant::now();
        pieces.iter().any(|piece| seen_at.get(piece).is_none_or(|&at| now > at + TRUST_FOR))
    }

    async fn prepare(&self, pieces: &[Piece]) -> Result<(), PublishError> {
        let mut hidden = self.hidden.lock().await;
        let mut rest = pieces;
        while let [piece, later @ ..] = rest {
            rest = match self.refresh(piece, &mut hidden).await {
                Ok(PieceState::Ready) => later,
                // Bindings went with what was deleted, so everything is declared again.
                Ok(PieceState::Deleted) => {
                    warn!(name = self.ladder.name_of(piece), "a part of the ladder was deleted");
                    self.forget();
                    pieces
                }
                Err(PublishError::Delay(TopologyError::Unavailable(_))) => {
                    sleep(Duration::from_millis(100)).await;
                    rest
                }
                Err(error) => return Err(error),
            };
        }
        let queues = Vec::from_iter(pieces.iter().map(|piece| self.ladder.topology(piece)));
        let Some(reason) = self.broker.server().dropping_policy(&queues).await else {
            return Ok(());
        };
        // So that the next delay asks again.
        self.forget();
        Err(TopologyError::Invalid(reason).into())
    }

    /// Declares a new piece, or checks that a known one is still there.
    async fn refresh(
        &self,
        piece: &Piece,
        hidden: &mut HashSet<Destination>,
    ) -> Result<PieceState, PublishError> {
        let seen_at = self.seen_at().get(piece).copied();
        if seen_at.is_some_and(|at| at.elapsed() <= TRUST_FOR) {
            return Ok(PieceState::Ready);
        }
        if let Some(destination) = destination_of(piece)
            && self.is_missing(destination, hidden).await?
        {
            return Err(match destination.clone() {
                Destination::Exchange(exchange) => PublishError::ExchangeNotFound { exchange },
                Destination::Queue(routing_key) => {
                    PublishError::Unroutable { exchange: String::new(), routing_key }
                }
            });
        }
        let topology = self.ladder.topology(piece);
        // Deleting a destination deletes the plugin's binding to it. AMQP cannot check a binding,
        // so we declare that piece each time.
        if seen_at.is_none() || matches!(piece, Piece::Plugin(_)) {
            self.broker.declarer().declare_once(&topology).await?;
        } else if !self.broker.declarer().has(&topology).await?
            || !self.ensure_bound(piece, &topology).await
        {
            return Ok(PieceState::Deleted);
        }
        if seen_at.is_none()
            && let Some(Destination::Exchange(exchange)) = destination_of(piece)
        {
            self.prepare_parking(exchange).await;
        }
        let mut seen_at = self.seen_at();
        if seen_at.len() >= MAX_REMEMBERED {
            seen_at.clear();
        }
        seen_at.insert(piece.clone(), Instant::now());
        Ok(PieceState::Ready)
    }

    /// Binds a destination's last queue again, as a `queue prune` that is cut short leaves it
    /// unbound. False if that fails.
    async fn ensure_bound(&self, piece: &Piece, topology: &Topology) -> bool {
        !matches!(piece, Piece::Exit(_) | Piece::Tier(..))
            || self.broker.declarer().declare_once(&topology.only_bindings()).await.is_ok()
    }

    async fn is_missing(
        &self,
        destination: &Destination,
        hidden: &mut HashSet<Destination>,
    ) -> Result<bool, TopologyError> {
        let refusals = self.broker.declarer().refusals();
        if refusals.recall(destination) == Some(Refusal::Missing) {
            return Ok(true);
        }
        if hidden.contains(destination) {
            return Ok(false);
        }
        let presence = self.broker.declarer().presence(&destination.as_existing()).await?;
        match presence {
            Presence::There => {}
            Presence::Missing => refusals.note(destination.clone(), Refusal::Missing),
            Presence::Hidden => {
                warn!(
                    %destination,
                    "this login has no permission on the destination of a delay, so a missing one \
                     goes unnoticed and its messages are held; give it write permission on that name"
                );
                if hidden.len() >= MAX_REMEMBERED {
                    hidden.clear();
                }
                hidden.insert(destination.clone());
            }
        }
        Ok(presence == Presence::Missing)
    }

    /// Makes the way by which `exchange` parks what it cannot route, if surehop has created it.
    async fn prepare_parking(&self, exchange: &str) {
        let declarer = self.broker.declarer();
        if let Err(error) = declarer.declare_once(&self.ladder.default_parking()).await {
            info!(exchange, %error, "delays with no route are parked only by Exchange::park_delayed");
        }
    }
}

fn destination_of(piece: &Piece) -> Option<&Destination> {
    match piece {
        Piece::Exit(to) | Piece::Tier(_, to) | Piece::Plugin(to) => Some(to),
        Piece::Base | Piece::Level(_) => None,
    }
}
