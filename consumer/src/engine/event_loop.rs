use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use surehop_core::internal::Blame;
use tokio::task::JoinSet;
use tokio::time::{Instant, interval, sleep, sleep_until};
use tracing::{Instrument, warn};

use super::attempt::{Attempt, End, attempt};
use super::backlog::Backlog;
use super::outage::Outage;
use super::settle::{Settled, settle};
use super::subscription::{Event, Subscription};
use super::{Context, Job, forward, subscriber};
use crate::control::Tuning;
use crate::{Breaker, ConsumeError, Consumer, ConsumerStatus, FailureKind};

/// The least and the most time between two looks at the oldest delivery.
const ACK_CHECKS: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(10));

pub(super) struct Engine {
    context: Arc<Context>,
    tuning: Tuning,
    link: Link,
    has_declared: bool,
    backlog: Backlog,
    handling: JoinSet<(Job, Attempt)>,
    /// Whether the one handler that runs is a suspect's.
    alone: bool,
    /// Whether the handlers are too slow for the usual prefetch.
    slow: bool,
    settling: FuturesUnordered<BoxFuture<'static, (Job, Settled)>>,
    /// Retries in place.
    resting: FuturesUnordered<BoxFuture<'static, Job>>,
    breaker: Option<Breaker>,
    outage: Outage,
    stopping: bool,
    error: Option<ConsumeError>,
}

enum Link {
    None,
    Opening(BoxFuture<'static, Result<Option<Subscription>, ConsumeError>>),
    Open(Box<Subscription>),
    Closing(BoxFuture<'static, ()>),
}

impl Engine {
    pub fn new(context: Arc<Context>) -> Self {
        let consumer = &context.consumer;
        consumer
            .control
            .tune(|tuning| tuning.prefetch_is_fixed = consumer.queue.has_single_active_consumer());
        Self {
            tuning: consumer.control.tuning().borrow().clone(),
            link: Link::None,
            has_declared: false,
            backlog: Backlog::new(consumer),
            handling: JoinSet::new(),
            alone: false,
            slow: false,
            settling: FuturesUnordered::new(),
            resting: FuturesUnordered::new(),
            breaker: consumer.breaker.clone(),
            outage: Outage::default(),
            stopping: false,
            error: None,
            context,
        }
    }

    pub async fn run(mut self) -> Result<(), ConsumeError> {
        let (control, grace) = (self.context.consumer.control(), self.context.consumer.grace);
        let mut stop = pin!(control.stopping().cancelled());
        let mut grace_over = pin!(control.stopping().cancelled().then(|()| sleep(grace)));
        let mut tuning = control.tuning();
        tuning.mark_changed();
        let mut waits = self.context.waits.changes();
        let Consumer { ordered, ack_timeout, .. } = self.context.consumer;
        let mut ack_check = interval((ack_timeout / 8).clamp(ACK_CHECKS.0, ACK_CHECKS.1));
        loop {
            let lapses_at = self.handling.is_empty().then(|| self.outage.lapse()).flatten();
            let wake_at = self.advance().into_iter().chain(lapses_at).min();
            control.report(self.status());
            if self.stopping && self.is_idle() && matches!(self.link, Link::None) {
                break;
            }
            tokio::select! {
                biased;
                () = &mut stop, if !self.stopping => self.stopping = true,
                () = &mut grace_over, if self.stopping => break self.cut_short().await,
                _ = tuning.changed() => self.tuning = tuning.borrow_and_update().clone(),
                _ = ack_check.tick(), if ordered => self.enforce_ack_timeout(),
                () = poll_fn(|context| self.poll_progress(context)) => {}
                _ = waits.changed() => {}
                () = async { sleep_until(wake_at.unwrap_or_else(Instant::now)).await }, if wake_at.is_some() => {}
            }
        }
        self.error.map_or(Ok(()), Err)
    }

    async fn cut_short(&mut self) {
        if !self.is_idle() {
            warn!(
                running = self.handling.len(),
                "the grace period is over; unfinished messages go back to the queue"
            );
        }
        self.handling.abort_all();
        match std::mem::replace(&mut self.link, Link::None) {
            Link::Open(subscription) => subscription.close().await,
            Link::Closing(closing) => {
                drop(tokio::time::timeout(Duration::from_secs(1), closing).await)
            }
            Link::None | Link::Opening(_) => {}
        }
    }

    fn is_idle(&self) -> bool {
        self.handling.is_empty() && self.settling.is_empty()
    }

    /// Whether all that has run is settled, or waits for as long as a queue is full.
    fn has_settled(&self) -> bool {
        self.handling.is_empty() && self.settling.len() <= self.context.waits.count()
    }

    /// See `x-consumer-timeout` in the subscription.
    fn enforce_ack_timeout(&mut self) {
        if let Link::Open(subscription) = &mut self.link
            && subscription.longest_wait() > self.context.consumer.ack_timeout
        {
            let reason = subscription.time_out();
            self.lose_subscription(reason);
        }
    }

    fn lose_subscription(&mut self, reason: &str) {
        warn!(reason, "the subscription was lost; subscribing again");
        if let Link::Open(subscription) = &self.link {
            subscription.session.lost.cancel();
            subscription.session.draining.cancel();
        }
        self.close();
    }

    fn next_trial(&self) -> Option<Instant> {
        self.breaker.as_ref()?.next_trial()
    }

    fn status(&self) -> ConsumerStatus {
        let resting = self.stopping || self.tuning.paused;
        match &self.link {
            Link::Opening(_) if !self.stopping => ConsumerStatus::Connecting,
            Link::Closing(_) if resting => ConsumerStatus::Draining,
            _ if self.stopping || resting && !self.is_idle() => ConsumerStatus::Draining,
            _ if resting => ConsumerStatus::Paused,
            Link::Open(subscription) if subscription.session.draining.is_cancelled() => {
                ConsumerStatus::Draining
            }
            Link::Open(_) if self.next_trial().is_some() => ConsumerStatus::BreakerOpen,
            Link::Open(_)
                if self.outage.next_trial().is_some() || self.context.waits.count() > 0 =>
            {
                ConsumerStatus::Waiting
            }
            Link::Open(_) => ConsumerStatus::Consuming,
            _ => ConsumerStatus::Connecting,
        }
    }

    /// Does all that can be done now, and tells when to look again if no event comes first.
    fn advance(&mut self) -> Option<Instant> {
        let consumer = &self.context.consumer;
        // An auto-delete queue would vanish with its subscription, so a pause keeps that.
        let wanted = !self.stopping && (!self.tuning.paused || consumer.queue.is_temporary());
        let prefetch = subscriber::prefetch(consumer, &self.tuning, self.slow);
        let idle = self.is_idle();
        match &mut self.link {
            Link::None if wanted || !self.stopping && !self.has_declared => {
                let subscribe = subscriber::subscribe(
                    self.context.clone(),
                    wanted.then_some(prefetch),
                    !self.has_declared,
                );
                self.link = Link::Opening(subscribe.boxed());
            }
            Link::Opening(_) if self.stopping => self.link = Link::None,
            Link::Open(subscription) if !wanted || subscription.session.draining.is_cancelled() => {
                subscription.session.draining.cancel();
                subscription.flush(false);
                if idle {
                    self.close();
                }
            }
            Link::Open(subscription) if !subscription.is_cancelled() => {
                if !self.tuning.prefetch_is_fixed {
                    subscription.set_prefetch(prefetch);
                }
                let mut flush_at = None;
                match self.backlog.suspects_from() {
                    Some(_) => subscription.flush(true),
                    None => flush_at = subscription.flush_soon(),
                }
                let synced = subscription.is_synced();
                return self.start_handlers(synced).into_iter().chain(flush_at).min();
            }
            _ => {}
        }
        None
    }

    fn start_handlers(&mut self, synced: bool) -> Option<Instant> {
        let (slots, now) = (self.context.consumer.slots(self.tuning.concurrency), Instant::now());
        self.alone &= !self.handling.is_empty();
        while !self.tuning.paused && !self.alone && self.handling.len() < slots {
            let suspects_from = self.backlog.suspects_from();
            // A suspect, like the breaker's trial, runs alone. The acks before it must have reached
            // the broker, so that if it kills the process, it alone takes the blame.
            if let Some(from) = suspects_from.max(self.next_trial()).max(self.outage.next_trial()) {
                if from > now {
                    return Some(from);
                }
                if !self.handling.is_empty()
                    || suspects_from.is_some() && !(synced && self.has_settled())
                {
                    return None;
                }
            }
            let mut job = self.backlog.pop()?;
            if self.must_hand_back(now - std::mem::replace(&mut job.since, now)) {
                self.backlog.make_ready(job);
                return Some(now);
            }
            self.alone = std::mem::take(&mut job.suspect);
            let (context, limited) = (self.context.clone(), self.tuning.limiter.is_some());
            let run = async move {
                let attempt = attempt(&context, &job, limited).await;
                (job, attempt)
            };
            self.handling.spawn(run.in_current_span());
        }
        None
    }

    /// If a message has `waited` a good part of the ack timeout, those behind it would run into
    /// it. So they go back to the queue, and fewer are fetched until handlers are quick again.
    fn must_hand_back(&mut self, waited: Duration) -> bool {
        let consumer = &self.context.consumer;
        self.slow &= waited > consumer.ack_timeout / 600;
        let Link::Open(subscription) = &self.link else { return false };
        let too_many = waited > consumer.ack_timeout / 3
            && subscription.prefetch() > subscriber::prefetch(consumer, &self.tuning, true)
            && !consumer.queue.is_temporary();
        if too_many {
            warn!(?waited, "messages wait too long for a handler; lowering the prefetch");
            subscription.session.draining.cancel();
            self.slow = true;
        }
        too_many
    }

    /// Takes every event that is ready, so that one ack can cover many.
    fn poll_progress(&mut self, context: &mut task::Context<'_>) -> Poll<()> {
        let mut progress = self.poll_link(context);
        while let Poll::Ready(Some(joined)) = self.handling.poll_join_next(context) {
            match joined {
                Ok((job, attempt)) => self.attempted(job, attempt),
                // Users' panics are caught inside. This is the runtime shutting down, or a bug.
                Err(ended) if ended.is_panic() => std::panic::resume_unwind(ended.into_panic()),
                Err(_) => self.stopping = true,
            }
            progress = true;
        }
        while let Poll::Ready(Some((job, settled))) = self.settling.poll_next_unpin(context) {
            self.settled(job, settled);
            progress = true;
        }
        while let Poll::Ready(Some(job)) = self.resting.poll_next_unpin(context) {
            if job.session.draining.is_cancelled() {
                self.backlog.finish(&job)
            } else {
                self.backlog.make_ready(job)
            }
            progress = true;
        }
        if progress { Poll::Ready(()) } else { Poll::Pending }
    }

    fn poll_link(&mut self, context: &mut task::Context<'_>) -> bool {
        match &mut self.link {
            Link::None => return false,
            Link::Closing(closing) => {
                let Poll::Ready(()) = closing.poll_unpin(context) else { return false };
                self.link = Link::None;
            }
            Link::Opening(opening) => {
                let Poll::Ready(opened) = opening.poll_unpin(context) else { return false };
                self.has_declared = true;
                self.link = match opened {
                    Ok(subscription) => subscription.map(Box::new).map_or(Link::None, Link::Open),
                    Err(error) => {
                        self.fail(error);
                        Link::None
                    }
                };
            }
            Link::Open(subscription) => {
                let mut progress = false;
                let reason = loop {
                    match subscription.poll_event(context) {
                        Poll::Pending => return progress,
                        Poll::Ready(Event::Lost(reason)) => break reason,
                        Poll::Ready(Event::Delivered(mut job)) => {
                            self.context.tries.recall(&mut job);
                            self.backlog.push(job);
                        }
                        Poll::Ready(Event::CallEnded) => {}
                    }
                    progress = true;
                };
                self.lose_subscription(&reason);
            }
        }
        true
    }

    fn attempted(&mut self, mut job: Job, attempt: Attempt) {
        let blame = self.judge(&job, &attempt.end);
        if let Attempt { end: End::Done, claim: None } = attempt {
            return self.settled(job, Settled::Ack);
        }
        let context = self.context.clone();
        self.settling.push(Box::pin(async move {
            let settled = settle(&context, &mut job, attempt, blame).await;
            (job, settled)
        }));
    }

    /// Learns from how an attempt ended whether the surroundings work.
    fn judge(&mut self, job: &Job, end: &End) -> Blame {
        match end {
            End::Done => {
                self.outage.succeeded();
                self.breaker.iter_mut().for_each(Breaker::succeeded);
            }
            End::Failed(failure) => match (failure.kind(), &mut self.breaker) {
                (FailureKind::NotStarted, _) => {
                    self.outage.failed(failure);
                    return Blame::Surroundings;
                }
                (FailureKind::Transient | FailureKind::RetryAfter(_), Some(breaker)) => {
                    return breaker.failed(job.received.identity());
                }
                _ => {}
            },
            _ => {}
        }
        Blame::Message
    }

    fn settled(&mut self, job: Job, settled: Settled) {
        if matches!(settled, Settled::Ack | Settled::Reject) {
            self.context.tries.forget(&job);
        }
        // A tag means something only on the channel that delivered it.
        let acks = match &mut self.link {
            Link::Open(subscription) if Arc::ptr_eq(&subscription.session, &job.session) => {
                Some(&mut subscription.acks)
            }
            _ => None,
        };
        match (settled, acks) {
            (Settled::Ack, Some(acks)) => acks.ack(job.tag),
            (Settled::Reject, Some(acks)) => acks.reject(job.tag),
            (Settled::Again(wait), Some(_)) => {
                return self.resting.push(Box::pin(async move {
                    job.session.draining.run_until_cancelled(sleep(wait)).await;
                    job
                }));
            }
            (Settled::Stop(error), _) => self.fail(error),
            // A stop can come before this task has seen it, and the key's next message must not start.
            (Settled::GiveBack, _) => job.session.draining.cancel(),
            _ => {}
        }
        self.backlog.finish(&job);
    }

    fn fail(&mut self, error: ConsumeError) {
        self.error.get_or_insert(error);
        self.stopping = true;
        self.context.consumer.control.stop();
    }

    /// Each hand-back counts towards the queue's delivery limit. So that many pauses do not
    /// dead-letter a message that never ran, one that nears the limit is published anew instead.
    fn close(&mut self) {
        let Link::Open(mut subscription) = std::mem::replace(&mut self.link, Link::None) else {
            return;
        };
        let (context, mut worn) = (self.context.clone(), self.backlog.clear());
        let limit = context
            .consumer
            .queue
            .counted_deliveries()
            .filter(|_| !context.consumer.retries_in_place());
        worn.retain(|job| limit.is_some_and(|limit| job.received.returns >= limit / 2));
        self.link = Link::Closing(Box::pin(async move {
            let renewed =
                join_all(worn.iter().map(|job| forward::retry(&context, job, job.delay_left())))
                    .await;
            for (job, _) in
                worn.iter().zip(renewed).filter(|(_, settled)| matches!(settled, Settled::Ack))
            {
                subscription.acks.ack(job.tag);
            }
            subscription.close().await;
        }));
    }
}
