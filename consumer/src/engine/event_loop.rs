//! Passes events to the dispatcher, and its commands to those who carry them out.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tracing::{Instrument, warn};

use super::copier::Copier;
use super::runner::{Ended, Runner};
use super::session::Session;
use super::subscriber::Subscriber;
use super::subscription::Subscription;
use crate::dispatch::{Command, Dispatcher, Event, Id, RunEnd};
use crate::{ConsumeError, Control};

/// Those who carry commands out.
pub(super) struct Workers {
    pub subscriber: Arc<Subscriber>,
    pub runner: Arc<Runner>,
    pub copier: Arc<Copier>,
}

pub(crate) struct EventLoop {
    dispatcher: Dispatcher,
    workers: Workers,
    control: Control,
    channel: Channel,
    /// That of the latest subscription.
    session: Arc<Session>,
    runs: JoinSet<(Id, Ended)>,
    /// Copies, hooks, and the ends of claims.
    follow_ups: FuturesUnordered<BoxFuture<'static, Event>>,
}

enum Channel {
    Closed,
    Opening(BoxFuture<'static, Result<Option<Subscription>, ConsumeError>>),
    Open(Box<Subscription>),
    Closing(BoxFuture<'static, ()>),
}

impl EventLoop {
    pub(super) fn new(dispatcher: Dispatcher, workers: Workers, control: Control) -> Self {
        Self {
            dispatcher,
            workers,
            control,
            channel: Channel::Closed,
            session: Arc::default(),
            runs: JoinSet::new(),
            follow_ups: FuturesUnordered::new(),
        }
    }

    /// Runs until a stop is complete, or has taken longer than `grace`.
    pub async fn run(mut self, grace: Duration) -> Result<(), ConsumeError> {
        let control = self.control.clone();
        let mut stop = pin!(control.stopping().cancelled());
        let mut grace_over = pin!(control.stopping().cancelled().then(|()| sleep(grace)));
        let mut blocked = self.workers.runner.waits.changes();
        let mut tuning = control.tuning();
        tuning.mark_changed();
        let mut alarm = pin!(sleep(Duration::ZERO));
        loop {
            let wake_at = self.advance();
            if self.dispatcher.has_stopped() {
                break;
            }
            // An alarm that rings too early only costs a turn, so it is never moved later.
            if let Some(at) = wake_at.filter(|&at| alarm.is_elapsed() || at < alarm.deadline()) {
                alarm.as_mut().reset(at);
            }
            let is_stopping = self.dispatcher.is_stopping();
            tokio::select! {
                biased;
                () = &mut stop, if !is_stopping => self.tell(Event::Stop),
                () = &mut grace_over, if is_stopping => break self.cut_short().await,
                _ = tuning.changed() => {
                    let tuning = tuning.borrow_and_update().clone();
                    self.tell(Event::Tuned(tuning));
                }
                _ = blocked.changed() => {
                    let count = *blocked.borrow_and_update();
                    self.tell(Event::Blocked(count));
                }
                () = poll_fn(|context| self.poll_events(context)) => {}
                () = &mut alarm, if wake_at.is_some() => {}
            }
        }
        self.dispatcher.into_result()
    }

    fn tell(&mut self, event: Event) {
        self.dispatcher.handle(event, Instant::now());
    }

    /// Does all that can be done now, and says when to look again if no event comes first.
    fn advance(&mut self) -> Option<Instant> {
        let now = Instant::now();
        let decide_at = self.dispatcher.advance(now);
        while let Some(command) = self.dispatcher.next_command() {
            self.carry_out(command);
        }
        // After an error, handlers must learn of the stop, and the grace period must begin.
        if self.dispatcher.is_stopping() {
            self.control.stop();
        }
        self.control.report_deliveries(self.dispatcher.has_deliveries());
        self.control.report_active(self.dispatcher.is_active());
        self.control.report(self.dispatcher.status());
        let send_at = match &mut self.channel {
            Channel::Open(subscription) => subscription.send_what_is_due(now),
            _ => None,
        };
        decide_at.into_iter().chain(send_at).min()
    }

    fn carry_out(&mut self, command: Command) {
        match command {
            Command::Subscribe { prefetch, is_first, apart } => {
                let subscriber = self.workers.subscriber.clone();
                let opening = async move { subscriber.subscribe(prefetch, is_first, apart).await };
                self.channel = Channel::Opening(opening.boxed());
            }
            Command::StopSubscribing => self.channel = Channel::Closed,
            Command::SetPrefetch(prefetch) => {
                self.on_channel(|open| open.wanted_prefetch = prefetch)
            }
            Command::SyncAcks => self.on_channel(|open| open.wants_sync = true),
            Command::Drain => self.session.draining.cancel(),
            Command::StopHandlers => self.session.timed_out.cancel(),
            Command::HandBack { is_lost } => {
                if is_lost {
                    self.session.lost.cancel();
                }
                self.session.draining.cancel();
                if let Channel::Open(open) = std::mem::replace(&mut self.channel, Channel::Closed) {
                    self.channel = Channel::Closing(open.close().boxed());
                }
            }

            Command::Run(work) => {
                let (runner, session) = (self.workers.runner.clone(), self.session.clone());
                let run = async move { (work.id, runner.run(&work, &session).await) };
                self.runs.spawn(run.in_current_span());
            }
            Command::Copy(work, to) => {
                let (copier, session) = (self.workers.copier.clone(), self.session.clone());
                self.follow_ups.push(Box::pin(async move {
                    Event::CopyEnded(work.id, copier.copy(&work, to, &session).await)
                }));
            }
            Command::Announce(work, letter) => {
                let copier = self.workers.copier.clone();
                self.follow_ups.push(Box::pin(async move {
                    copier.announce(&work, *letter).await;
                    Event::Announced(work.id)
                }));
            }
            Command::ReportEarly(early_by) => self.workers.runner.meters.came_early(early_by),
            Command::Ack(tag) => self.on_channel(|open| open.acks.ack(tag)),
            Command::Reject(tag) => self.on_channel(|open| open.acks.reject(tag)),
        }
    }

    fn on_channel(&mut self, change: impl FnOnce(&mut Subscription)) {
        if let Channel::Open(subscription) = &mut self.channel {
            change(subscription);
        }
    }

    /// Takes every event that is ready, so that one ack can cover many deliveries.
    fn poll_events(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let mut progress = self.poll_channel(context);
        while let Poll::Ready(Some(joined)) = self.runs.poll_join_next(context) {
            match joined {
                Ok((id, ended)) => self.run_ended(id, ended),
                // Users' panics are caught inside the task, so this one is a bug.
                Err(ended) if ended.is_panic() => std::panic::resume_unwind(ended.into_panic()),
                Err(_runtime_shuts_down) => self.tell(Event::Stop),
            }
            progress = true;
        }
        while let Poll::Ready(Some(event)) = self.follow_ups.poll_next_unpin(context) {
            self.tell(event);
            progress = true;
        }
        if progress { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Says whether anything has happened.
    fn poll_channel(&mut self, context: &mut Context<'_>) -> bool {
        let (event, channel) = match &mut self.channel {
            Channel::Closed => return false,
            Channel::Opening(opening) => match opening.poll_unpin(context) {
                Poll::Pending => return false,
                Poll::Ready(Ok(None)) => (Event::Declared, Channel::Closed),
                Poll::Ready(Err(error)) => (Event::CannotSubscribe(error), Channel::Closed),
                Poll::Ready(Ok(Some(subscription))) => {
                    self.session = subscription.session.clone();
                    let Session { can_reject, begins_active: is_active, harmful_limit, .. } =
                        *self.session;
                    let subscribed = Event::Subscribed { can_reject, is_active, harmful_limit };
                    (subscribed, Channel::Open(Box::new(subscription)))
                }
            },
            Channel::Open(subscription) => {
                return poll_subscription(subscription, &mut self.dispatcher, context);
            }
            Channel::Closing(closing) => match closing.poll_unpin(context) {
                Poll::Pending => return false,
                Poll::Ready(()) => (Event::HandedBack, Channel::Closed),
            },
        };
        self.channel = channel;
        self.tell(event);
        true
    }

    fn run_ended(&mut self, id: Id, Ended { end, end_claim }: Ended) {
        let succeeded = matches!(end, RunEnd::Done);
        // The handler may have seen a stop, and failed for it, before this task has.
        if !succeeded && self.control.stopping().is_cancelled() {
            self.tell(Event::Stop);
        }
        self.tell(Event::RunEnded { id, end, has_claim: end_claim.is_some() });
        if let Some(end_claim) = end_claim {
            self.follow_ups.push(end_claim.map(move |()| Event::ClaimEnded(id)).boxed());
        }
    }

    async fn cut_short(&mut self) {
        if !self.dispatcher.is_idle() {
            warn!(
                running = self.runs.len(),
                "the grace period is over; unfinished messages go back to the queue"
            );
        }
        self.runs.abort_all();
        match std::mem::replace(&mut self.channel, Channel::Closed) {
            Channel::Open(subscription) => subscription.close().await,
            Channel::Closing(closing) => closing.await,
            Channel::Closed | Channel::Opening(_) => {}
        }
    }
}

fn poll_subscription(
    subscription: &mut Subscription,
    dispatcher: &mut Dispatcher,
    context: &mut Context<'_>,
) -> bool {
    let mut progress = false;
    while let Poll::Ready(event) = subscription.poll_event(context) {
        progress = true;
        let Some(event) = event else { continue };
        let is_last =
            matches!(event, Event::Lost { .. } | Event::TimedOut { .. } | Event::NeedsPrefetch(_));
        dispatcher.handle(event, Instant::now());
        if is_last {
            break;
        }
    }
    progress
}
