//! How the instances of a consumer hear of each other: each says so every second, on an exchange that
//! gives every instance a copy. There is no leader, and nothing is stored.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::StreamExt;
use surehop_core::internal::amqp::{Channel, Deliveries};
use surehop_core::internal::simulation::between_chores;
use surehop_core::{Backoff, Broker, Headers, Message, Queue, Topology};
use surehop_producer::Producer;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::warn;

use crate::engine::Wiring;
use crate::{ConsumerStatus, Control};

const EVERY: Duration = Duration::from_secs(1);
const GONE_AFTER: Duration = Duration::from_millis(3500);
/// The time that the others get to answer a newcomer.
const ANSWERS_WITHIN: Duration = Duration::from_millis(150);
const MOST_INSTANCES: usize = 1000;
const HERE: &str = "here";
const GONE: &str = "gone";

pub(super) struct RollCall {
    broker: Broker,
    producer: Producer,
    exchange: String,
    control: Control,
    me: u64,
    /// The end of its own queue's name.
    listens_as: u64,
    /// When each other instance counts as gone.
    others: BTreeMap<u64, Instant>,
    /// Everyone, this instance too.
    roll: watch::Sender<Vec<u64>>,
}

impl RollCall {
    pub fn new(wiring: &Wiring, me: u64, roll: watch::Sender<Vec<u64>>) -> Self {
        Self {
            broker: wiring.broker.clone(),
            producer: Producer::builder(&wiring.broker).timeout(EVERY).resend(false).build(),
            exchange: wiring.queue.roll_call_name(),
            control: wiring.control.clone(),
            me,
            listens_as: me,
            others: BTreeMap::new(),
            roll,
        }
    }

    /// Until the consumer begins to stop. The exchange exists once `intake` has declared the queue.
    pub async fn run(mut self, intake: Control) {
        let stopping = self.control.stopping().clone();
        let take_part = async {
            let is_declared =
                |status| !matches!(status, ConsumerStatus::Connecting | ConsumerStatus::Draining);
            intake.until_status(is_declared).await;
            let backoff = Backoff::exponential(ANSWERS_WITHIN).cap(GONE_AFTER);
            let mut failures = 0_u32;
            loop {
                match self.listen().await {
                    Ok((channel, calls)) => {
                        failures = 0;
                        self.answer(&*channel, calls).await;
                    }
                    Err(error) => {
                        warn!(
                            error,
                            "cannot hear the other instances, so this one stands by for every partition"
                        );
                        self.others.clear();
                        self.publish_roll();
                        sleep(backoff.wait(failures)).await;
                        failures = failures.saturating_add(1);
                    }
                }
            }
        };
        stopping.run_until_cancelled(take_part).await;
        if !self.others.is_empty() {
            self.say(GONE).await;
        }
    }

    async fn listen(&mut self) -> Result<(Box<dyn Channel>, Deliveries), String> {
        let own = Queue::classic(format!("{}.{:016x}", self.exchange, self.listens_as));
        let own = own.exclusive().auto_delete().ttl(GONE_AFTER);
        if let Err(error) =
            self.broker.declarer().declare_once(&Topology::new().queue(own.clone())).await
        {
            // An earlier connection may still own it. After any other failure the name stays, or
            // each attempt would leave a queue.
            self.listens_as = fastrand::u64(..);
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
        let calls = subscribe.await.map_err(|error| error.text)?;
        Ok((channel, calls))
    }

    /// Until the subscription ends. An instance that cannot listen cannot consume either, and so
    /// must not be heard.
    async fn answer(&mut self, channel: &dyn Channel, mut calls: Deliveries) {
        let mut tuning = self.control.tuning();
        let mut next_call = Instant::now();
        // The roll is complete only once the others have had time to answer the first call.
        let mut settles_at = None;
        loop {
            let now = Instant::now();
            if next_call <= now {
                let is_paused = tuning.borrow_and_update().paused;
                self.say(if is_paused { GONE } else { HERE }).await;
                next_call = Instant::now() + between_chores(EVERY);
            }
            let settles_at = *settles_at.get_or_insert_with(|| Instant::now() + ANSWERS_WITHIN);
            let is_settled = settles_at <= now;
            tokio::select! {
                biased;
                call = calls.stream.next() => {
                    let Some(Ok(call)) = call else { return };
                    if self.heard_a_newcomer(&call.message) {
                        next_call = now;
                    }
                    let _ = channel.ack(call.tag, false).await;
                }
                _ = tuning.changed() => next_call = now,
                () = sleep_until(if is_settled { next_call } else { settles_at }) => {
                    // Silence counts only when no call waits to be read. Otherwise a process that was
                    // frozen itself would take all the others for gone.
                    self.others.retain(|_, gone_at| *gone_at > Instant::now());
                }
            }
            if settles_at <= Instant::now() {
                self.publish_roll();
            }
        }
    }

    /// Notes the call, and says whether its instance is new to the roll.
    fn heard_a_newcomer(&mut self, call: &Message) -> bool {
        let instance = str::from_utf8(&call.body).ok().and_then(|text| text.parse::<u64>().ok());
        let Some(instance) = instance.filter(|&instance| instance != self.me) else { return false };
        if call.routing_key != HERE || self.others.len() >= MOST_INSTANCES {
            self.others.remove(&instance);
            return false;
        }
        self.others.insert(instance, Instant::now() + between_chores(GONE_AFTER)).is_none()
    }

    fn publish_roll(&self) {
        let roll: Vec<_> = self.others.keys().copied().chain([self.me]).collect();
        self.roll.send_if_modified(|old| std::mem::replace(old, roll) != *old);
    }

    /// A failure is ignored: an instance that is not heard only loses its share for a while.
    async fn say(&self, word: &str) {
        let me = self.me.to_string();
        let mut call = Message::with_id(me.clone(), me.into()).to(&self.exchange, word);
        call.mandatory = false;
        call.properties.transient = true;
        let _ = timeout(EVERY, self.producer.publish(call)).await;
    }
}
