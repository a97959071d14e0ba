//! The task that owns a producer's channel.
//!
//! One bad publish makes the broker close the channel, which fails its neighbours too. So a publish
//! that might be bad goes alone: the first to each exchange, each one that was in flight at such a
//! close, and each one like an earlier culprit. Only a publish that was alone is ever blamed.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use surehop_core::internal::amqp::{self, ErrorKind};
use surehop_core::internal::{Destination, Refusal};
use surehop_core::{Broker, InvalidMessage};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::channel::ConfirmChannel;
use super::job::{Doubt, Job};
use super::risks::Risks;
use crate::PublishError;

/// One timer for all deadlines costs far less than one each.
const DEADLINE_TICK: Duration = Duration::from_millis(20);

pub(super) struct Worker {
    broker: Broker,
    timeout: Duration,
    resend: bool,
    timeouts: Arc<AtomicU64>,
    waiting: VecDeque<Job>,
    channel: Option<ConfirmChannel>,
    opening: Option<BoxFuture<'static, Option<ConfirmChannel>>>,
    /// Whether the last publish might be bad, so that none may follow before its verdict.
    sent_alone: bool,
    /// The publishes that the end of the current channel has failed so far.
    casualties: Vec<(Job, amqp::Error)>,
    risks: Risks,
}

impl Worker {
    pub fn new(broker: Broker, timeout: Duration, resend: bool, timeouts: Arc<AtomicU64>) -> Self {
        Self {
            broker,
            timeout,
            resend,
            timeouts,
            waiting: VecDeque::new(),
            channel: None,
            opening: None,
            sent_alone: false,
            casualties: Vec::new(),
            risks: Risks::default(),
        }
    }

    pub async fn run(
        mut self,
        mut incoming: mpsc::UnboundedReceiver<Job>,
        mut closing: watch::Receiver<()>,
    ) {
        let mut tick = interval(DEADLINE_TICK);
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut accepting = true;
        let mut arrived = Vec::new();
        while accepting || self.has_callers() {
            let busy =
                !self.waiting.is_empty() || self.channel.as_ref().is_some_and(|c| !c.is_idle());
            tokio::select! {
                count = incoming.recv_many(&mut arrived, 1024), if accepting => {
                    accepting = count > 0;
                    self.waiting.extend(arrived.drain(..));
                }
                () = poll_fn(|context| self.poll_broker(context)), if busy => {}
                _ = tick.tick(), if busy => self.enforce_deadlines(),
                _ = closing.changed(), if !incoming.is_closed() => incoming.close(),
            }
            self.send_waiting();
        }
    }

    fn has_callers(&mut self) -> bool {
        self.jobs().any(|job| job.is_wanted())
    }

    fn jobs(&mut self) -> impl Iterator<Item = &mut Job> {
        let in_flight = self.channel.iter_mut().flat_map(ConfirmChannel::jobs);
        let failed = self.casualties.iter_mut().map(|(job, _)| job);
        in_flight.chain(failed).chain(&mut self.waiting)
    }

    fn send_waiting(&mut self) {
        self.channel.take_if(|channel| channel.is_idle() && !channel.is_usable());
        let Some(channel) = self.channel.as_mut().filter(|channel| channel.is_usable()) else {
            return;
        };
        let now = Instant::now();
        while let Some(mut job) = self.waiting.pop_front() {
            if !job.is_wanted() {
                continue;
            }
            if job.header_bytes > channel.frame_max {
                let error = InvalidMessage::oversize_headers(job.header_bytes, channel.frame_max);
                job.answer(Err(error.into()));
                continue;
            }
            let exchange = &job.message.exchange;
            let is_proven = self.risks.is_proven(exchange);
            if !is_proven
                && let Some(refusal) = self
                    .broker
                    .declarer()
                    .refusals()
                    .recall(&Destination::Exchange(exchange.clone()))
            {
                job.answer(Err(refused(exchange, refusal)));
                continue;
            }
            let risky =
                !is_proven || job.suspect || self.risks.was_one_like_it_refused(&job.message);
            if !channel.is_idle() && (risky || self.sent_alone) {
                self.waiting.push_front(job);
                return;
            }
            self.sent_alone = risky;
            channel.send(job, now);
        }
    }

    /// Ready when a channel has opened or verdicts have come.
    fn poll_broker(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if self.channel.is_none() {
            let broker = &self.broker;
            let opening =
                self.opening.get_or_insert_with(|| ConfirmChannel::open(broker.clone()).boxed());
            self.channel = ready!(opening.poll_unpin(context));
            self.opening = None;
            if self.channel.is_none() {
                let reason = self.broker.links().publishing().trouble();
                self.waiting.drain(..).for_each(|mut job| job.give_up(&reason));
            }
            return Poll::Ready(());
        }
        let mut progress = Poll::Pending;
        while let Some(Poll::Ready((mut job, verdict))) =
            self.channel.as_mut().map(|channel| channel.poll_verdict(context))
        {
            progress = Poll::Ready(());
            match verdict {
                Ok(outcome) => {
                    if self.sent_alone {
                        self.risks.note_accepted(&job.message);
                    }
                    job.answer(outcome);
                }
                Err(error) => self.casualties.push((job, error)),
            }
        }
        if !self.casualties.is_empty()
            && self.channel.take_if(|channel| channel.is_idle()).is_some()
        {
            self.settle_casualties();
        }
        progress
    }

    fn settle_casualties(&mut self) {
        let (mut jobs, errors): (Vec<_>, Vec<_>) = self.casualties.drain(..).unzip();
        let Some(error) = errors.iter().find(|error| error.is_refusal()) else {
            let cause = errors.first().map(ToString::to_string).unwrap_or_default();
            let reason = format!("the connection was lost: {cause}");
            return self.send_again(jobs, Doubt::Outage, &reason);
        };
        if let [culprit] = &mut jobs[..] {
            return self.blame(culprit, error);
        }
        // A missing exchange is found sooner by proving each exchange again.
        if error.is_not_found() {
            self.risks.doubt_every_exchange();
        }
        jobs.iter_mut().for_each(|job| job.suspect = !error.is_not_found());
        let reason = format!("one of several publishes closed their channel: {error}");
        self.send_again(jobs, Doubt::ChannelClosed, &reason);
    }

    fn blame(&mut self, culprit: &mut Job, error: &amqp::Error) {
        let reason = error.text.clone();
        let refusal = match error.kind {
            _ if error.is_not_found() => Refusal::Missing,
            ErrorKind::ExchangeForbidden => Refusal::Forbidden(reason),
            kind => {
                match kind {
                    ErrorKind::MessageTooLarge => self.risks.note_too_large(&culprit.message),
                    _ => self.risks.note_refused(&culprit.message),
                }
                return culprit.answer(Err(PublishError::Forbidden { reason, for_login: false }));
            }
        };
        // Those that wait for the same exchange would each close a channel to learn the same.
        let exchange = culprit.message.exchange.clone();
        let same = self.waiting.iter_mut().filter(|job| job.message.exchange == exchange);
        self.risks.doubt(&exchange);
        self.broker
            .declarer()
            .refusals()
            .note(Destination::Exchange(exchange.clone()), refusal.clone());
        for job in same.chain([culprit]) {
            job.answer(Err(refused(&exchange, refusal.clone())));
        }
    }

    fn send_again(&mut self, jobs: Vec<Job>, doubt: Doubt, reason: &str) {
        for mut job in jobs.into_iter().rev() {
            job.in_doubt = job.in_doubt.max(Some(doubt));
            if self.resend { self.waiting.push_front(job) } else { job.give_up(reason) }
        }
    }

    fn enforce_deadlines(&mut self) {
        let now = Instant::now();
        let broker = self.broker.clone();
        let timeouts = self.timeouts.clone();
        let trouble = || broker.links().publishing().trouble();
        for job in self.jobs().filter(|job| job.deadline <= now && job.reply.is_some()) {
            timeouts.fetch_add(1, Ordering::Relaxed);
            job.give_up(&trouble());
        }
        self.waiting.retain(Job::is_wanted);

        // Verdicts are read in order, so one that never comes would hide all later ones.
        let timeout = self.timeout;
        let is_stuck = |channel: &mut ConfirmChannel| {
            channel.oldest_sent_at().is_some_and(|sent_at| sent_at + timeout <= now)
        };
        if let Some(stuck) = self.channel.take_if(is_stuck) {
            let failed = self.casualties.drain(..).map(|(job, _)| job);
            let unjudged = failed.chain(stuck.into_jobs()).collect();
            self.send_again(unjudged, Doubt::Outage, &trouble());
        }
    }
}

fn refused(exchange: &str, refusal: Refusal) -> PublishError {
    match refusal {
        Refusal::Missing => PublishError::ExchangeNotFound { exchange: exchange.to_owned() },
        Refusal::Forbidden(reason) => PublishError::Forbidden { reason, for_login: true },
    }
}
