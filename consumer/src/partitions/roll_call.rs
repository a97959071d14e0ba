//! How the instances of a consumer hear of each other. There is no leader, and nothing is stored.
//!
//! An instance that joins, or has a doubt, *calls* the roll on an exchange that gives everyone a copy.
//! All answer there, and whoever does not is gone. Between calls they stand in a circle, and each
//! sends a *beat* only to the next. So an idle consumer's traffic grows with its instances, and not with
//! their square. A beat that is late, or that tells of another roll, is a doubt.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::StreamExt;
use surehop_core::internal::amqp::{Channel, Deliveries};
use surehop_core::internal::simulation::between_chores;
use surehop_core::internal::stable_hash;
use surehop_core::{Backoff, Broker, Headers, Message, Queue, Topology};
use surehop_producer::Producer;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::Dispatch;
use tracing::instrument::WithSubscriber;
use tracing::warn;

use super::bypass::Alarm;
use crate::engine::Wiring;
use crate::{ConsumerStatus, Control};

const EVERY: Duration = Duration::from_secs(1);
const LATE_AFTER: Duration = Duration::from_secs(2);
/// Whoever has not answered a call by then is gone.
const ANSWER_WITHIN: Duration = Duration::from_millis(1500);
/// The time that a newcomer gives the others to answer, before it takes a share.
const MOST_ANSWER_WITHIN: Duration = Duration::from_millis(150);
const MOST_INSTANCES: usize = 1000;
/// An ack costs about as much as a beat. So many beats come well within any broker's ack timeout.
const WORDS_PER_ACK: u64 = 16;
const CALL: &str = "call";
const HERE: &str = "here";
const GONE: &str = "gone";

/// Who takes part.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Roll {
    pub me: u64,
    /// In order, with this instance.
    pub all: Vec<u64>,
}

pub(super) struct RollCall {
    broker: Broker,
    producer: Producer,
    exchange: String,
    control: Control,
    /// It is also the end of its own queue's name.
    me: u64,
    /// When each other instance was last heard.
    others: BTreeMap<u64, Instant>,
    /// When the roll was called, until all have had their time to answer.
    called_at: Option<Instant>,
    /// Unless the instance before this one is heard by then, this one calls the roll.
    doubts_at: Instant,
    roll: watch::Sender<Roll>,
    alarm: watch::Sender<Alarm>,
}

impl RollCall {
    pub fn new(wiring: &Wiring, roll: watch::Sender<Roll>, alarm: watch::Sender<Alarm>) -> Self {
        Self {
            broker: wiring.broker.clone(),
            producer: Producer::builder(&wiring.broker).timeout(EVERY).resend(false).build(),
            exchange: wiring.queue.roll_call_name(),
            control: wiring.control.clone(),
            me: fastrand::u64(..),
            others: BTreeMap::new(),
            called_at: None,
            doubts_at: Instant::now(),
            roll,
            alarm,
        }
    }

    /// Until the consumer begins to stop. The exchange exists once `intake` has declared the queue.
    pub async fn run(mut self, intake: Control) {
        let stopping = self.control.stopping().clone();
        let take_part = async {
            use ConsumerStatus::*;
            intake.until_status(|status| matches!(status, Consuming | Standby | Paused)).await;
            let backoff = Backoff::exponential(MOST_ANSWER_WITHIN).cap(LATE_AFTER);
            let mut failures = 0_u32;
            loop {
                match self.listen().await {
                    Ok((channel, words)) => {
                        failures = 0;
                        self.take_part(&*channel, words).await;
                    }
                    Err(error) => {
                        warn!(
                            error,
                            "cannot hear the other instances, so this one stands by for every partition"
                        );
                        self.others.clear();
                        self.publish_roll();
                        // It must not be heard, but it must learn of an alarm.
                        self.tell_all(GONE).await;
                        sleep(backoff.wait(failures)).await;
                        failures = failures.saturating_add(1);
                    }
                }
            }
        };
        stopping.run_until_cancelled(take_part).await;
        if !self.others.is_empty() {
            self.tell_all(GONE).await;
        }
    }

    fn queue_of(&self, instance: u64) -> String {
        format!("{}.{instance:016x}", self.exchange)
    }

    async fn listen(&mut self) -> Result<(Box<dyn Channel>, Deliveries), String> {
        let own = Queue::classic(self.queue_of(self.me));
        let own = own.exclusive().auto_delete().ttl(LATE_AFTER + ANSWER_WITHIN);
        if let Err(error) =
            self.broker.declarer().declare_once(&Topology::new().queue(own.clone())).await
        {
            // An earlier connection may still own it. After any other failure the name stays, or
            // each attempt would leave a queue.
            self.me = fastrand::u64(..);
            return Err(error.to_string());
        }
        let binding = Topology::new().bind(&self.exchange, "", own.name());
        self.broker.declarer().declare_once(&binding).await.map_err(|error| error.to_string())?;
        let channel =
            self.broker.links().consuming().channel().await.ok_or("the connection is closed")?;
        let subscribe = async {
            channel.set_prefetch(256).await?;
            channel.consume(own.name(), "", &Headers::default()).await
        };
        let words = subscribe.await.map_err(|error| error.text)?;
        Ok((channel, words))
    }

    /// Until the subscription ends. An instance that cannot listen cannot consume either, and so
    /// must not be heard.
    async fn take_part(&mut self, channel: &dyn Channel, mut words: Deliveries) {
        let mut tuning = self.control.tuning();
        let mut is_paused = tuning.borrow_and_update().paused;
        self.join_or_leave(is_paused).await;
        let mut settles_at = Some(Instant::now() + MOST_ANSWER_WITHIN);
        let mut next_beat = Instant::now() + between_chores(EVERY);
        let mut must_answer = false;
        loop {
            let call_ends_at = self.called_at.map(|at| at + ANSWER_WITHIN);
            let has_doubts = !is_paused && !self.others.is_empty() && self.called_at.is_none();
            let times = [
                must_answer.then(Instant::now),
                settles_at,
                call_ends_at,
                has_doubts.then_some(self.doubts_at),
            ];
            tokio::select! {
                // Silence counts only when no word waits to be read. Otherwise a process that was
                // frozen itself would take all the others for gone.
                biased;
                word = words.stream.next() => {
                    let Some(Ok(word)) = word else { return };
                    must_answer |= self.hear(&word.message);
                    // A paused instance gets no beats, so its next word may be long in coming.
                    if is_paused || word.tag.is_multiple_of(WORDS_PER_ACK) {
                        let _ = channel.ack(word.tag, true).await;
                    }
                }
                _ = tuning.changed() => {
                    let was_paused = std::mem::replace(&mut is_paused, tuning.borrow().paused);
                    if is_paused != was_paused {
                        self.join_or_leave(is_paused).await;
                    }
                }
                () = sleep_until(times.into_iter().flatten().fold(next_beat, Instant::min)) => {
                    let now = Instant::now();
                    settles_at.take_if(|at| *at <= now);
                    if let Some(called_at) = self.called_at.take_if(|at| *at + ANSWER_WITHIN <= now) {
                        self.others.retain(|_, heard_at| *heard_at >= called_at);
                        self.expect_a_beat();
                    }
                    if has_doubts && self.doubts_at <= now {
                        self.call().await;
                    } else if std::mem::take(&mut must_answer) && !is_paused {
                        self.tell_all(HERE).await;
                    } else if next_beat <= now {
                        next_beat = now + between_chores(EVERY);
                        if !is_paused {
                            self.beat().await;
                        }
                    }
                }
            }
            if settles_at.is_none() {
                self.publish_roll();
            }
        }
    }

    async fn join_or_leave(&mut self, is_paused: bool) {
        if is_paused { self.tell_all(GONE).await } else { self.call().await }
    }

    async fn call(&mut self) {
        self.called_at = Some(Instant::now());
        self.tell_all(CALL).await;
    }

    /// Says whether this instance should answer.
    fn hear(&mut self, word: &Message) -> bool {
        let instance = str::from_utf8(&word.body).ok().and_then(|text| text.parse::<u64>().ok());
        let Some(instance) = instance.filter(|&instance| instance != self.me) else { return false };
        let now = Instant::now();
        let is_news = match &*word.routing_key {
            GONE => self.others.remove(&instance).is_some(),
            _ if self.others.len() >= MOST_INSTANCES => false,
            CALL | HERE => self.others.insert(instance, now).is_none(),
            // A beat, which has its sender's roll as its id.
            _ if word.id == self.fingerprint() => {
                self.others.entry(instance).and_modify(|heard_at| *heard_at = now);
                false
            }
            _ => return false,
        };
        if is_news || self.previous() == Some(instance) {
            self.expect_a_beat();
        }
        if word.routing_key == CALL {
            self.called_at.get_or_insert(now);
        }
        // All are heard during a call, but one that speaks up later may not know this one.
        word.routing_key == CALL || word.routing_key == HERE && is_news && self.called_at.is_none()
    }

    fn expect_a_beat(&mut self) {
        self.doubts_at = Instant::now() + between_chores(LATE_AFTER);
    }

    fn previous(&self) -> Option<u64> {
        let before = self.others.range(..self.me).next_back();
        before.or(self.others.last_key_value()).map(|(&instance, _)| instance)
    }

    fn next(&self) -> Option<u64> {
        let after = self.others.range(self.me..).next();
        after.or(self.others.first_key_value()).map(|(&instance, _)| instance)
    }

    fn everyone(&self) -> Vec<u64> {
        let mut all = Vec::from_iter(self.others.keys().copied().chain([self.me]));
        all.sort();
        all
    }

    fn fingerprint(&self) -> String {
        let bytes = Vec::from_iter(self.everyone().into_iter().flat_map(u64::to_be_bytes));
        stable_hash(&[&bytes]).to_string()
    }

    fn publish_roll(&self) {
        let roll = Roll { me: self.me, all: self.everyone() };
        self.roll.send_if_modified(|old| std::mem::replace(old, roll) != *old);
    }

    /// An instance that is alone tells everyone, as others may have missed its call.
    async fn beat(&self) {
        match self.next() {
            Some(next) => self.send(self.word().to_queue(self.queue_of(next))).await,
            None => self.tell_all(HERE).await,
        }
    }

    async fn tell_all(&self, word: &str) {
        self.send(self.word().to(&self.exchange, word)).await;
    }

    fn word(&self) -> Message {
        let mut word = Message::with_id(self.fingerprint(), self.me.to_string().into());
        word.mandatory = false;
        word.properties.transient = true;
        word
    }

    /// An instance that is not heard only loses its share for a while. But the broker tells of an alarm
    /// only those who publish, so this is also how the consumer learns of one.
    async fn send(&self, word: Message) {
        // It is no message of the application's, so it gets no span.
        let publish = self.producer.publish(word).with_subscriber(Dispatch::none());
        let is_confirmed = matches!(timeout(EVERY, publish).await, Ok(Ok(())));
        let is_blocked = self.broker.links().publishing().is_blocked();
        self.alarm.send_if_modified(|alarm| {
            let found = match *alarm {
                _ if is_confirmed => Alarm::Off,
                _ if is_blocked => Alarm::On,
                Alarm::Unknown => Alarm::Off,
                known => known,
            };
            std::mem::replace(alarm, found) != found
        });
    }
}
