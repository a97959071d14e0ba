use std::collections::BTreeSet;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use lapin::{Channel, Connection};
use surehop_producer::{
    Broker, Exchange, Ladder, Message, Producer, ProducerBuilder, Queue, Topology,
};

use crate::{HOW_TO_START, Tap, amqp_url, clean_up, eventually, unique};

/// One test's corner of a broker: names of its own, a ladder of its own, and a plain client to
/// look with.
#[derive(Debug)]
pub struct Sandbox {
    /// The broker's URL.
    pub url: String,
    /// A connection to it.
    pub broker: Broker,
    /// This test's ladder.
    pub ladder: Ladder,
    /// What all its names start with, and the prefix of its ladder.
    pub prefix: String,
    names: Mutex<Vec<String>>,
    tiers: Mutex<Vec<Duration>>,
    wide_ladder: OnceLock<Ladder>,
}

impl Sandbox {
    /// On the shared broker.
    pub async fn new() -> Self {
        Self::on(&amqp_url()).await
    }

    /// On any broker.
    pub async fn on(url: &str) -> Self {
        crate::capture_logs();
        let broker =
            Broker::connect(url).await.unwrap_or_else(|error| panic!("{error}; {HOW_TO_START}"));
        let prefix = unique("sandbox");
        let ladder = Ladder::with_prefix(&prefix);
        Self {
            url: url.to_owned(),
            broker,
            ladder,
            prefix,
            names: Mutex::default(),
            tiers: Mutex::default(),
            wide_ladder: OnceLock::new(),
        }
    }

    /// A name for a queue or exchange that is deleted afterwards, with its dead-letter queue.
    pub fn name(&self, label: &str) -> String {
        let name = format!("{}.{label}", self.prefix);
        self.names.lock().unwrap().push(name.clone());
        name
    }

    /// Declares a topology.
    pub async fn declare(&self, topology: Topology) {
        self.broker.declare(&topology).await.unwrap();
    }

    /// Declares a queue with the defaults.
    pub async fn queue(&self, label: &str) -> String {
        self.queue_with(label, Queue::new).await
    }

    /// Declares a queue as `describe` says.
    pub async fn queue_with(&self, label: &str, describe: impl FnOnce(String) -> Queue) -> String {
        let name = self.name(label);
        self.declare(Topology::new().queue(describe(name.clone()))).await;
        name
    }

    /// Describes a queue with so many partitions, all of which are deleted afterwards.
    pub fn partitioned(&self, label: &str, count: u16) -> Queue {
        let parts = (1..=count).map(|number| format!("part-{number}"));
        for suffix in parts.chain(["partitions".into(), "repartitioning".into()]) {
            self.name(&format!("{label}.{suffix}"));
        }
        Queue::new(self.name(label)).partitions(count)
    }

    /// Declares a direct exchange and a queue that is bound to it with `key`.
    pub async fn route(&self, key: &str) -> (String, String) {
        let (exchange, queue) = (self.name("exchange"), self.queue(key).await);
        self.declare(
            Topology::new().exchange(Exchange::direct(&exchange)).bind(&exchange, key, &queue),
        )
        .await;
        (exchange, queue)
    }

    /// A producer on this test's ladder, to tune.
    pub fn producer_builder(&self) -> ProducerBuilder {
        Producer::builder(&self.broker).ladder(self.ladder.clone())
    }

    /// A producer on this test's ladder.
    pub fn producer(&self) -> Producer {
        self.producer_builder().build()
    }

    /// A producer with a tier, which is deleted afterwards.
    pub fn producer_with_tier(&self, delay: Duration) -> Producer {
        self.tiers.lock().unwrap().push(delay);
        self.producer_builder().tier(delay).build()
    }

    /// A producer on the wide form of this test's ladder, which is deleted afterwards.
    pub fn wide_producer(&self) -> Producer {
        let ladder = self.wide_ladder.get_or_init(|| self.ladder.clone().wide());
        self.producer_builder().ladder(ladder.clone()).build()
    }

    /// Publishes messages, all of which must be confirmed.
    pub async fn send(&self, messages: impl IntoIterator<Item = Message>) {
        self.producer().publish_batch(messages).await.into_iter().for_each(Result::unwrap);
    }

    /// A plain lapin channel, on a connection of its own.
    pub async fn channel(&self) -> Channel {
        open_channel(&self.url).await
    }

    /// Starts to consume a queue.
    pub async fn tap(&self, queue: &str) -> Tap {
        Tap::new(self.channel().await, queue).await
    }

    /// The numbers of waiting messages and of consumers.
    pub async fn stats(&self, queue: &str) -> (u32, u32) {
        let channel = self.broker.links().consuming().channel().await.unwrap();
        let counts = channel.find_queue(queue).await.unwrap();
        (counts.messages, counts.consumers)
    }

    /// Whether the broker is RabbitMQ 4.3 or later.
    pub async fn is_from_4_3(&self) -> bool {
        let version = self.broker.server().version().await.unwrap().to_string();
        version.split('.').map_while(|part| part.parse::<u32>().ok()).ge([4, 3])
    }

    /// The number of waiting messages.
    pub async fn depth(&self, queue: &str) -> u32 {
        self.stats(queue).await.0
    }

    /// The number of messages that wait in this test's ladder.
    pub async fn delayed(&self) -> u32 {
        let mut delayed = 0;
        for name in self.all_names() {
            if self.ladder.owns(&name) {
                // A level is declared at its first use, and asking for a missing one ends the channel.
                let channel = self.broker.links().consuming().channel().await.unwrap();
                delayed += channel.find_queue(&name).await.map_or(0, |counts| counts.messages);
            }
        }
        delayed
    }

    fn all_names(&self) -> BTreeSet<String> {
        let (names, tiers) = (self.names.lock().unwrap(), self.tiers.lock().unwrap());
        let wide = self.wide_ladder.get();
        let ladders = [&self.ladder].into_iter().chain(wide);
        ladders.flat_map(|ladder| ladder.names_with(&names, &tiers)).collect()
    }

    /// Waits until exactly so many messages wait.
    pub async fn until_depth(&self, queue: &str, depth: u32) {
        eventually(&format!("{queue} holds {depth}"), async || self.depth(queue).await == depth)
            .await;
    }

    /// Deletes a queue behind the product's back.
    pub async fn delete_queue(&self, queue: &str) {
        self.channel().await.queue_delete(queue.into(), Default::default()).await.unwrap();
    }
}

async fn open_channel(url: &str) -> Channel {
    Connection::connect(url, Default::default()).await.unwrap().create_channel().await.unwrap()
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // A test's own broker goes as a whole.
        if self.url != amqp_url() {
            return;
        }
        let mut names = self.all_names();
        let stamp = |name: &String| Queue::new(name).stuck_keys_stamp_name();
        names.extend(self.names.lock().unwrap().iter().map(stamp));
        clean_up(async move {
            let mut channel = open_channel(&amqp_url()).await;
            for name in names {
                channel.exchange_delete(name.as_str().into(), Default::default()).await.unwrap();
                // An exclusive queue is locked, and goes with its connection.
                if channel.queue_delete(name.into(), Default::default()).await.is_err() {
                    channel = open_channel(&amqp_url()).await;
                }
            }
        });
    }
}
