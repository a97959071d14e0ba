//! Publishes the copy that is a retry or a dead letter, and keeps trying until it is confirmed.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use surehop_core::internal::simulation::users_code;
use surehop_core::internal::{Blame, header};
use surehop_core::{Backoff, Broker, Due, Message, Queue};
use surehop_producer::{Producer, PublishError};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{error, warn};

use super::meters::Meters;
use super::session::Session;
use crate::dispatch::{CopyEnd, CopyTo, Hold, Work};
use crate::handler::catching;
use crate::waits::Waits;
use crate::{Attempt, DeadLetter, slim};

const HOOK_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) type DeadLetterHook =
    Arc<dyn Fn(DeadLetter, Message) -> BoxFuture<'static, ()> + Send + Sync>;

/// Where the messages of held keys are stored.
pub(crate) trait Holds: Send + Sync {
    /// Gives the database's token for the queue, once messages can be stored. It counts in `waits`
    /// meanwhile.
    fn until_usable<'a>(&'a self, waits: &'a Waits) -> BoxFuture<'a, i64>;

    /// Stores messages of one key, in order. It waits through any outage, and counts in `waits`
    /// meanwhile. It gives up if it still has to wait at `give_up`.
    fn hold<'a>(
        &'a self,
        first: &'a Work,
        hold: &'a Hold,
        waits: &'a Waits,
        give_up: &'a CancellationToken,
    ) -> BoxFuture<'a, CopyEnd>;
}

pub(crate) struct Copier {
    pub broker: Broker,
    pub producer: Producer,
    pub queue: Queue,
    /// For a partition, its intake: the partition may be gone when a long backoff ends.
    pub retry_queue: String,
    pub on_dead_letter: Option<DeadLetterHook>,
    pub holds: Option<Arc<dyn Holds>>,
    pub meters: Arc<Meters>,
    pub waits: Waits,
}

impl Copier {
    pub(super) async fn copy(&self, work: &Work, to: CopyTo, session: &Session) -> CopyEnd {
        let copy = || work.received.copy(work.history.retries);
        let published = match to {
            CopyTo::OwnQueue { after } => self.retry(copy(), work, after, session).await,
            CopyTo::DeadLetters(letter) => self.park(copy(), &letter, session).await,
            CopyTo::HeldKey(hold) => Ok(self.hold(work, &hold, session).await),
        };
        published.unwrap_or_else(|error| CopyEnd::Impossible(error.to_string()))
    }

    pub async fn announce(&self, work: &Work, letter: DeadLetter) {
        let message = &work.received.message;
        self.meters.dead_lettered(letter.cause);
        let (id, cause, reason) = (&message.id, letter.cause, &letter.reason);
        match message.ordering_key.as_ref().filter(|_| self.holds.is_some()) {
            Some(key) => error!(id, key, %cause, reason, "parked a message, and its key is held"),
            None => error!(id, %cause, reason, "dead-lettered a message"),
        }
        let Some(hook) = &self.on_dead_letter else { return };
        let alert =
            async { Ok(timeout(HOOK_TIMEOUT, users_code(hook(letter, message.clone()))).await?) };
        if let Err(failure) = catching(alert).await {
            warn!(%failure, "the dead-letter hook did not finish");
        }
    }

    /// The copy goes to the consumer's own queue only. Even with no wait it goes through the
    /// ladder, which keeps it if that queue is full.
    async fn retry(
        &self,
        copy: Message,
        work: &Work,
        wait: Duration,
        session: &Session,
    ) -> Result<CopyEnd, PublishError> {
        let queue = &*self.retry_queue;
        let mut copy = copy.header(header::RETRY_QUEUE, queue);
        if work.history.is_booked {
            copy.headers.insert(header::BOOKED, true);
        }
        if let Some(first) = work.history.postponed_at {
            copy.headers.insert(header::POSTPONED_AT, first.timestamp_millis());
        }
        Attempt::write_all(&work.history.attempts, &mut copy.headers);
        // A consumer of dead letters still needs to know why they were dead-lettered.
        if let Some(letter) = &work.received.dead_letter {
            letter.write(&mut copy.headers);
        }
        let mut copy = copy.to_queue(queue).delay(wait.min(Due::MAX_DELAY));
        match self.publish(&copy, session).await {
            Err(error) if is_oversize(&error) && slim::forget_attempts(&mut copy) => {
                self.publish(&copy, session).await
            }
            published => published,
        }
    }

    async fn hold(&self, first: &Work, hold: &Hold, session: &Session) -> CopyEnd {
        let Some(holds) = &self.holds else { return CopyEnd::GivenUp };
        let holding = holds.hold(first, hold, &self.waits, &session.draining);
        session.lost.run_until_cancelled(holding).await.unwrap_or(CopyEnd::GivenUp)
    }

    /// A dead letter whose headers are too large to publish goes without some of them.
    async fn park(
        &self,
        copy: Message,
        letter: &DeadLetter,
        session: &Session,
    ) -> Result<CopyEnd, PublishError> {
        let (exchange, routing_key) = self.queue.dead_letter_route();
        let mut copy = copy.to(exchange, routing_key);
        letter.write(&mut copy.headers);
        // Where a reject is sure to arrive, it is the better way out: it keeps the message intact.
        if !session.can_reject {
            slim::make_sendable(&mut copy);
        }
        loop {
            let published = self.publish(&copy, session).await;
            if !published.as_ref().is_err_and(is_oversize) || !slim::slim(&mut copy) {
                return published;
            }
        }
    }

    /// Tries until it works or the subscription ends. `Err` means that it can never work.
    async fn publish(&self, copy: &Message, session: &Session) -> Result<CopyEnd, PublishError> {
        let backoff = Backoff::exponential(Duration::from_millis(100)).cap(Duration::from_secs(5));
        let is_dead_letter = copy.due.is_none();
        let mut failures = 0;
        let mut place = None;
        let mut waiting = None;
        // Once the channel is lost, the original comes again, and a copy would be a duplicate.
        while let Some(verdict) =
            session.lost.run_until_cancelled(self.publish_once(copy, is_dead_letter)).await
        {
            let Err(error) = verdict else { return Ok(CopyEnd::Confirmed) };
            // The destination is the consumer's choice, so its absence is not the message's fault.
            let is_missing = matches!(
                error,
                PublishError::Unroutable { .. } | PublishError::ExchangeNotFound { .. }
            );
            if error.blame() == Blame::Message && !is_missing {
                return Err(error);
            }
            if is_dead_letter && matches!(error, PublishError::Refused) && place.is_none() {
                place = session.take_place();
                if place.is_none() && self.leave_in_the_ladder(copy).await {
                    return Ok(CopyEnd::Confirmed);
                }
            }
            warn!(%error, id = copy.id, "a failed message stays unacked until its copy is confirmed");
            let is_mended = is_dead_letter && is_missing && self.declare_dead_letter_queue().await;
            let may_try_at_once = is_mended && failures == 0;
            if !may_try_at_once {
                waiting.get_or_insert_with(|| self.waits.begin());
                let pause = session.draining.run_until_cancelled(sleep(backoff.wait(failures)));
                if pause.await.is_none() {
                    break;
                }
            }
            failures = failures.saturating_add(1);
        }
        Ok(CopyEnd::GivenUp)
    }

    async fn publish_once(&self, copy: &Message, is_dead_letter: bool) -> Result<(), PublishError> {
        if is_dead_letter
            && let Some(reason) =
                self.broker.server().dropping_policy(&[self.queue.dead_letter_topology()]).await
        {
            return Err(PublishError::not_sent(reason));
        }
        self.producer.publish(copy.clone()).await
    }

    async fn declare_dead_letter_queue(&self) -> bool {
        let declared =
            self.broker.declarer().declare_once(&self.queue.dead_letter_topology()).await;
        declared.inspect_err(|error| warn!(%error, "cannot declare the dead-letter queue")).is_ok()
    }

    /// So that dead letters for a full queue never fill the prefetch, further ones wait in the
    /// ladder's exit queue.
    async fn leave_in_the_ladder(&self, copy: &Message) -> bool {
        self.producer.publish(copy.clone().delay(Duration::ZERO)).await.is_ok()
    }
}

fn is_oversize(error: &PublishError) -> bool {
    matches!(error, PublishError::Invalid(error) if error.has_oversize_headers())
}
