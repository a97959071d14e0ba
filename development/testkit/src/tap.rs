use std::collections::HashSet;

use futures_util::StreamExt;
use lapin::Channel;
use lapin::options::BasicConsumeOptions;
use surehop_core::internal::{wire, with_ordering_key};
use surehop_producer::Message;
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::soon;

const MARKER: &str = "surehop-testkit-marker";

/// A plain consumer that notes when each message arrived.
#[derive(Debug)]
pub struct Tap {
    channel: Channel,
    queue: String,
    arrivals: mpsc::UnboundedReceiver<Arrival>,
    _reader: AbortOnDropHandle<()>,
}

/// A message as it came off the wire.
#[derive(Debug)]
pub struct Arrival {
    /// The message, with all its headers but the number of its publish.
    pub message: Message,
    /// When it came.
    pub at: Instant,
}

impl std::ops::Deref for Arrival {
    type Target = Message;

    fn deref(&self) -> &Message {
        &self.message
    }
}

impl Arrival {
    /// The body as text.
    pub fn text(&self) -> String {
        String::from_utf8(self.body.to_vec()).unwrap()
    }
}

impl Tap {
    pub(crate) async fn new(channel: Channel, queue: &str) -> Self {
        let options = BasicConsumeOptions { no_ack: true, ..Default::default() };
        let mut deliveries = channel
            .basic_consume(queue.into(), "".into(), options, Default::default())
            .await
            .unwrap();
        let (sender, arrivals) = mpsc::unbounded_channel();
        let reader = tokio::spawn(async move {
            while let Some(Ok(delivery)) = deliveries.next().await {
                let (at, mut message) = (Instant::now(), with_ordering_key(wire::read(delivery)));
                message.headers.remove(surehop_core::internal::header::PUBLISH_NUMBER);
                let _ = sender.send(Arrival { at, message });
            }
        });
        Self { channel, queue: queue.to_owned(), arrivals, _reader: AbortOnDropHandle::new(reader) }
    }

    /// The next message.
    pub async fn next(&mut self) -> Arrival {
        soon(&format!("a message in {}", self.queue), self.arrivals.recv())
            .await
            .expect("the tap was closed")
    }

    /// The next `count` messages.
    pub async fn take(&mut self, count: usize) -> Vec<Arrival> {
        let mut arrivals = Vec::with_capacity(count);
        while arrivals.len() < count {
            arrivals.push(self.next().await);
        }
        arrivals
    }

    /// The bodies of the next `count` messages.
    pub async fn texts(&mut self, count: usize) -> Vec<String> {
        self.take(count).await.iter().map(Arrival::text).collect()
    }

    /// The first deliveries of the next `count` message ids, and how many duplicates came between.
    pub async fn take_distinct(&mut self, count: usize) -> (Vec<Arrival>, usize) {
        let (mut seen, mut firsts, mut duplicates) = (HashSet::new(), Vec::new(), 0);
        while firsts.len() < count {
            let arrival = self.next().await;
            if seen.insert(arrival.id.clone()) { firsts.push(arrival) } else { duplicates += 1 }
        }
        (firsts, duplicates)
    }

    /// All that the queue has received by now. It sends a marker after it, so it needs no waiting.
    pub async fn rest(&mut self) -> Vec<Arrival> {
        let (queue, body) = (self.queue.as_str().into(), MARKER.as_bytes());
        self.channel
            .basic_publish("".into(), queue, Default::default(), body, Default::default())
            .await
            .unwrap();
        let mut rest = Vec::new();
        loop {
            match self.next().await {
                arrival if arrival.body == MARKER => return rest,
                arrival => rest.push(arrival),
            }
        }
    }

    /// Fails if the queue has received anything more.
    pub async fn assert_empty(&mut self) {
        let rest = self.rest().await;
        assert!(rest.is_empty(), "{} more in {}, first {:?}", rest.len(), self.queue, rest[0]);
    }
}
