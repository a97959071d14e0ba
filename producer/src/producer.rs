use std::collections::VecDeque;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Either};
use surehop_core::internal::{Limits, header, millis, simulation};
use surehop_core::{Broker, Due, InvalidMessage, Message};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use crate::confirms::{Confirms, Flow, Reply};
use crate::delay::{DelaySettings, Delays};
use crate::delay_header::{PluginExchanges, asked_delay};
use crate::limit::Gate;
use crate::telemetry::{Meters, Publishing};
use crate::{Limiter, OverLimit, ProducerBuilder, PublishError, Stagger};

/// How long a new quorum queue may refuse messages.
const QUEUE_START: Duration = Duration::from_secs(2);
/// What a header with a time takes on the wire, beside its name.
const TIME_BYTES: usize = 10;
const RESEND_PAUSE: Duration = Duration::from_millis(100);

/// Publishes with confirms. Clones share one channel, and many tasks may use them at once.
///
/// If a call's future is dropped, its messages may or may not be sent. Other publishes are unharmed.
///
/// ```no_run
/// # use surehop_producer::{Broker, Message, Producer, PublishError};
/// # async fn run(broker: Broker) -> Result<(), PublishError> {
/// let producer = Producer::new(&broker);
/// match producer.publish(Message::bytes("hello").to_queue("greetings")).await {
///     Err(PublishError::Refused) => println!("the queue is full"),
///     verdict => verdict?,
/// }
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Producer {
    shared: Arc<Shared>,
    limit: Option<(Limiter, OverLimit)>,
}

#[derive(Debug)]
struct Shared {
    broker: Broker,
    flow: Flow,
    limits: Limits,
    confirms: Confirms,
    delays: Delays,
    plugin_exchanges: PluginExchanges,
    forwards: bool,
    meters: Arc<Meters>,
}

/// A message that is within the limits.
#[derive(Clone)]
struct Checked {
    /// Boxed, as it is large and moves many times.
    message: Box<Message>,
    header_bytes: usize,
    due: Option<Instant>,
}

impl Producer {
    /// A producer with the default settings. Call it inside a Tokio runtime.
    pub fn new(broker: &Broker) -> Self {
        Self::builder(broker).build()
    }

    /// Starts a producer with other settings.
    pub fn builder(broker: &Broker) -> ProducerBuilder {
        ProducerBuilder::new(broker)
    }

    pub(crate) fn start(
        broker: Broker,
        flow: Flow,
        limits: Limits,
        delays: &DelaySettings,
    ) -> Self {
        let shared = Shared {
            confirms: Confirms::start(&broker, flow),
            delays: Delays::new(&broker, delays),
            plugin_exchanges: PluginExchanges::default(),
            forwards: delays.forwards,
            meters: Arc::new(Meters::new()),
            broker,
            flow,
            limits,
        };
        Self { shared: Arc::new(shared), limit: None }
    }

    /// A handle on the same channel whose publishes pass `limiter` first.
    #[must_use]
    pub fn limited(&self, limiter: Limiter, over_limit: OverLimit) -> Self {
        Self { shared: self.shared.clone(), limit: Some((limiter, over_limit)) }
    }

    /// Sends a message. `Ok` means that the broker confirmed it and that a queue has it. For a
    /// delayed message that is a wait queue, and its own route is followed when it falls due.
    pub async fn publish(&self, message: Message) -> Result<(), PublishError> {
        self.pipeline(message).await?.await
    }

    /// Hands a message over and returns before its verdict, so that the next can follow at once.
    /// Messages go out in the order of these calls. It waits while too much is in flight.
    pub async fn pipeline(&self, message: Message) -> Result<Verdict, PublishError> {
        let checked = self.check(message, None)?;
        self.hand_over(checked, &mut Gate::new(self.limit.as_ref(), 1)).await
    }

    /// Sends messages in order, pipelined, and gives a verdict for each.
    ///
    /// Once the broker has been unreachable or blocked for a whole timeout, the rest fail at once
    /// with [`PublishError::NotSent`].
    pub async fn publish_batch(
        &self,
        messages: impl IntoIterator<Item = Message>,
    ) -> Vec<Result<(), PublishError>> {
        let batch = self.check_all(messages);
        if self.limit.is_none() {
            return self.send_all(batch, 0).await;
        }
        self.send_counted(batch.collect()).await
    }

    /// Like [`publish_batch`](Self::publish_batch), but the broker delivers the messages spread
    /// over time, starting after the longest delay among them. The call returns once all are
    /// confirmed, and the process may then exit. It refuses a message with an ordering key.
    pub async fn publish_staggered(
        &self,
        messages: impl IntoIterator<Item = Message>,
        stagger: &Stagger,
    ) -> Vec<Result<(), PublishError>> {
        let mut batch: Vec<_> = self.check_all(messages).map(|one| one?.for_stagger()).collect();
        let not_before = batch.iter().flatten().filter_map(|checked| checked.due).max();
        match stagger.reserve(batch.iter().flatten().count(), not_before).await {
            Ok(slots) => {
                for (checked, slot) in batch.iter_mut().flatten().zip(slots) {
                    checked.due = Some(slot);
                    checked.message.due = None;
                }
                self.send_counted(batch).await
            }
            Err(error) => {
                batch.into_iter().map(|checked| checked.and(Err(error.clone()))).collect()
            }
        }
    }

    /// Waits for the verdicts that are outstanding, at most one timeout. Later publishes on any
    /// clone fail.
    pub async fn close(&self) {
        self.shared.confirms.close().await;
    }

    /// Each is checked only when it is asked for, but its delay counts from now.
    fn check_all(
        &self,
        messages: impl IntoIterator<Item = Message>,
    ) -> impl Iterator<Item = Result<Checked, PublishError>> {
        let called_at = Some(Instant::now());
        messages.into_iter().map(move |message| self.check(message, called_at))
    }

    fn check(&self, message: Message, called_at: Option<Instant>) -> Result<Checked, PublishError> {
        self.within_limits(message, called_at).inspect_err(Meters::count_failure)
    }

    fn within_limits(
        &self,
        mut message: Message,
        called_at: Option<Instant>,
    ) -> Result<Checked, PublishError> {
        message.keep_id();
        if message.timer_key.is_some() {
            let problem = "only a message in the outbox can be cancelled; enqueue it there";
            return Err(InvalidMessage::new("timer key", problem).into());
        }
        let header_bytes = self.shared.limits.check(&message)?;
        let mut due = None;
        if let Some(delay) = message.due.map(Due::remaining) {
            self.shared.delays.of(&message).check(&message, delay)?;
            if header_bytes > Limits::DELAYED_HEADERS {
                let limit = Limits::DELAYED_HEADERS;
                return Err(InvalidMessage::oversize_headers(header_bytes, limit).into());
            }
            let start = called_at.filter(|_| matches!(message.due, Some(Due::After(_))));
            due = Some(start.unwrap_or_else(Instant::now) + delay);
        }
        Ok(Checked { message: Box::new(message), header_bytes, due })
    }

    async fn send_counted(
        &self,
        batch: Vec<Result<Checked, PublishError>>,
    ) -> Vec<Result<(), PublishError>> {
        let count = batch.iter().flatten().count();
        self.send_all(batch.into_iter(), count).await
    }

    /// `count` is how many permits to ask a limiter for.
    async fn send_all(
        &self,
        batch: impl Iterator<Item = Result<Checked, PublishError>>,
        count: usize,
    ) -> Vec<Result<(), PublishError>> {
        let mut gate = Gate::new(self.limit.as_ref(), count);
        let timeouts_before = self.shared.confirms.timeouts();
        let mut awaited = VecDeque::new();
        let mut results = Vec::new();
        for checked in batch {
            awaited.push_back(match checked {
                Err(error) => Err(error),
                Ok(_) if self.shared.confirms.is_hopeless(timeouts_before) => {
                    Err(self.shared.confirms.not_sent()).inspect_err(Meters::count_failure)
                }
                Ok(checked) => self.hand_over(checked, &mut gate).await,
            });
            // No more than that are in flight, so the oldest has had its answer.
            if awaited.len() > self.shared.flow.max_in_flight as usize
                && let Some(verdict) = awaited.pop_front()
            {
                results.push(async { verdict?.await }.await);
            }
        }
        for verdict in awaited {
            results.push(async { verdict?.await }.await);
        }
        results
    }

    async fn hand_over(
        &self,
        mut checked: Checked,
        gate: &mut Gate<'_>,
    ) -> Result<Verdict, PublishError> {
        let publishing = Publishing::start(&self.shared.meters, &mut checked.message);
        match self.admit(checked, gate).await {
            Ok(verdict) => Ok(Verdict { verdict, publishing: Some(publishing) }),
            Err(error) => {
                publishing.end(Some(&error));
                Err(error)
            }
        }
    }

    async fn admit(
        &self,
        mut checked: Checked,
        gate: &mut Gate<'_>,
    ) -> Result<Pending, PublishError> {
        if !self.shared.forwards
            && let Some(delay) = asked_delay(&checked.message)?
        {
            checked = self.follow_delay_header(checked, delay).boxed().await?;
        }
        if self.limit.is_some() {
            let mut slot = gate.pass().await?;
            // Deferred messages can overtake each other, so one that has a turn in its key waits here.
            if let Some(slot) = slot.take_if(|_| checked.has_a_turn()) {
                sleep_until(slot).await;
            }
            checked.follow_permit(slot);
        }
        let now = Instant::now();
        let deadline = now + self.shared.flow.timeout;
        if !self.shared.forwards {
            let until_due = checked.due.map(|due| due - now).or(asked_delay(&checked.message)?);
            checked.note_time(header::SENT_AT, until_due.unwrap_or_default());
        }
        if checked.due.is_some() {
            let reply = self.shared.submit(checked.clone(), deadline).await?;
            let started_by = Instant::now() + QUEUE_START;
            let verdict = self.shared.clone().with_delay(checked, reply, started_by, deadline);
            return Ok(Pending::Right(verdict.boxed()));
        }
        // An intake passes the message on with the time that it has left, which the broker does not tell.
        if let Some(expiration) = checked.message.properties.expiration {
            checked.note_time(header::EXPIRES_AT, expiration);
        }
        Ok(Pending::Left(self.shared.submit(checked, deadline).await?))
    }

    async fn follow_delay_header(
        &self,
        mut checked: Checked,
        delay: Duration,
    ) -> Result<Checked, PublishError> {
        let Shared { broker, plugin_exchanges, flow, confirms, .. } = &*self.shared;
        let asking = plugin_exchanges.can_delay(broker, &checked.message.exchange, delay);
        let plugin_can = timeout(flow.timeout, asking).await.map_err(|_| confirms.timed_out())?;
        if plugin_can && checked.due.is_none() {
            // The plugin returns every mandatory message, although it has stored it.
            checked.message.mandatory = false;
            return Ok(checked);
        }
        let mut message = *checked.message;
        message.headers.remove(header::PLUGIN_DELAY);
        let own = checked.due.map(|due| due - Instant::now()).unwrap_or_default();
        self.within_limits(message.delay(delay.max(own)), None)
    }
}

impl Checked {
    /// A delayed message joins its key only when it is due.
    fn has_a_turn(&self) -> bool {
        self.message.ordering_key.is_some() && self.due.is_none()
    }

    fn for_stagger(self) -> Result<Self, PublishError> {
        if self.message.ordering_key.is_none() {
            return Ok(self);
        }
        let problem = "staggered messages can overtake each other; leave the key out, or pace them \
                       with a limit";
        Err(InvalidMessage::new("ordering key", problem).into()).inspect_err(Meters::count_failure)
    }

    fn note_time(&mut self, name: &str, from_now: Duration) {
        let time = simulation::now().timestamp_millis().saturating_add(millis(from_now));
        self.message.headers.insert(name, time);
        self.header_bytes += name.len() + TIME_BYTES;
    }

    /// `slot` is the later time that a limiter has booked for the message, if it is deferred.
    fn follow_permit(&mut self, slot: Option<Instant>) {
        // A delay counts from the permit, or messages that waited would fall due together.
        self.due = match self.message.due {
            Some(Due::After(delay)) => Some(slot.unwrap_or_else(Instant::now) + delay),
            _ => self.due.max(slot),
        };
        if slot.is_some() {
            // The message's own delay could choose a tier, which would ignore the slot.
            self.message.due = None;
        }
    }
}

impl Shared {
    /// The verdict on a delayed message. It is sent again if its wait queue was not there to take
    /// it. One that is only starting has done so by `started_by`.
    async fn with_delay(
        self: Arc<Self>,
        checked: Checked,
        reply: Reply,
        started_by: Instant,
        deadline: Instant,
    ) -> Result<(), PublishError> {
        match reply.await {
            // Someone deleted a part of the ladder.
            Err(PublishError::Unroutable { .. } | PublishError::ExchangeNotFound { .. }) => {
                self.delays.of(&checked.message).forget();
                self.submit(checked, deadline).await?.await
            }
            // Another process may have declared the wait queue, which refuses until it has started.
            Err(PublishError::Refused) if Instant::now() < deadline => loop {
                let verdict = self.submit(checked.clone(), deadline).await?.await;
                let has_time = Instant::now() + RESEND_PAUSE < started_by.min(deadline);
                match verdict {
                    Err(PublishError::Refused) if has_time => sleep(RESEND_PAUSE).await,
                    verdict => break verdict,
                }
            },
            verdict => verdict,
        }
    }

    async fn submit(&self, mut checked: Checked, deadline: Instant) -> Result<Reply, PublishError> {
        if let Some(due) = checked.due {
            let delays = self.delays.of(&checked.message);
            let routed = Box::pin(timeout_at(deadline, delays.route(&mut checked.message, due)));
            routed.await.map_err(|_| self.confirms.timed_out())??;
        }
        self.confirms.submit(checked.message, checked.header_bytes, deadline).await
    }
}

/// The broker's verdict on a message that is on its way. See [`Producer::pipeline`].
///
/// If it is dropped, the message may or may not be sent.
///
/// ```no_run
/// # use surehop_producer::{Message, Producer, PublishError, Verdict};
/// # async fn run(producer: Producer) -> Result<(), PublishError> {
/// let first: Verdict = producer.pipeline(Message::bytes("1").to_queue("work")).await?;
/// let second: Verdict = producer.pipeline(Message::bytes("2").to_queue("work")).await?;
/// first.await?;
/// second.await?;
/// # Ok(()) }
/// ```
#[must_use = "the message is not known to be in a queue until this is awaited"]
pub struct Verdict {
    verdict: Pending,
    publishing: Option<Publishing>,
}

/// Most need nothing but their reply, and so no allocation.
type Pending = Either<Reply, BoxFuture<'static, Result<(), PublishError>>>;

impl Future for Verdict {
    type Output = Result<(), PublishError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let result = ready!(self.verdict.poll_unpin(context));
        if let Some(publishing) = self.publishing.take() {
            publishing.end(result.as_ref().err());
        }
        Poll::Ready(result)
    }
}

impl fmt::Debug for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Verdict").finish_non_exhaustive()
    }
}
