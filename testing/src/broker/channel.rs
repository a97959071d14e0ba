//! The client's end of a channel: each call becomes a request to the server.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use futures_util::{FutureExt, StreamExt, stream};
use surehop_core::internal::amqp::{
    BindingTarget, Call, Channel, Deliveries, Error, Incoming, Publisher, QueueCounts,
    QueueDeclaration, Verdict,
};
use surehop_core::{Headers, Message};
use tokio::sync::mpsc;

use super::client::{Ending, Socket, ask, lost, new_id};
use super::consuming::Settlement;
use super::exchange::{Binding, Target};
use super::refusal;
use super::server::{ChannelId, Notice, Server};
use super::topology::NewQueue;
use crate::lock;

const FRAME_MAX: usize = 131_072;

/// Where each consumer's deliveries go, by its tag. The prefetch bounds them.
type Consumers = Mutex<BTreeMap<String, mpsc::UnboundedSender<Incoming>>>;

pub(super) struct MemoryChannel(Arc<Open>);

/// The channel closes once its handle, its calls and its consumers are all dropped.
struct Open {
    id: ChannelId,
    socket: Arc<Socket>,
    ending: Arc<Ending>,
    consumers: Arc<Consumers>,
}

impl MemoryChannel {
    pub async fn open(socket: Arc<Socket>, ending: Arc<Ending>) -> Result<Self, Error> {
        let connection = socket.id;
        let open = Open { id: new_id(), socket, ending, consumers: Arc::default() };
        let (id, send) = (open.id, open.receiver_of_notices());
        let request = move |server: &mut Server| {
            server.open_channel(id, connection, send);
            Some(())
        };
        ask(&open.socket, &open.ending, request).await?;
        Ok(Self(Arc::new(open)))
    }

    /// Nothing is sent until the result is polled.
    fn call<T: Send + 'static>(
        &self,
        request: impl FnOnce(&mut Server, ChannelId) -> refusal::Result<T> + Send + 'static,
    ) -> Call<T> {
        let open = self.0.clone();
        Box::pin(async move { open.send(request).await })
    }

    /// For a request that the server cannot refuse.
    fn tell(&self, request: impl FnOnce(&mut Server, ChannelId) + Send + 'static) -> Call<()> {
        self.call(|server, id| {
            request(server, id);
            Ok(())
        })
    }

    /// The server does not answer a settlement.
    fn settle(&self, tag: u64, multiple: bool, settlement: Settlement) -> Call<()> {
        let open = self.0.clone();
        Box::pin(async move {
            if open.ending.is_over() {
                return Err(open.ending.until_over().await);
            }
            let id = open.id;
            open.socket.to_server(Box::new(move |server| {
                server.on_channel(id, |server| server.settle(id, tag, multiple, settlement));
            }));
            Ok(())
        })
    }
}

impl Open {
    fn send<T: Send + 'static>(
        &self,
        request: impl FnOnce(&mut Server, ChannelId) -> refusal::Result<T> + Send + 'static,
    ) -> Call<T> {
        let id = self.id;
        ask(&self.socket, &self.ending, move |server| server.on_channel(id, |on| request(on, id)))
    }

    fn receiver_of_notices(&self) -> Box<dyn Fn(Notice) + Send> {
        let (socket, ending, consumers) =
            (self.socket.clone(), self.ending.clone(), self.consumers.clone());
        Box::new(move |notice| {
            let (ending, consumers) = (ending.clone(), consumers.clone());
            socket.to_client(Box::new(move || match notice {
                Notice::Delivery { consumer_tag, incoming } => {
                    if let Some(consumer) = lock(&consumers).get(&consumer_tag) {
                        let _ = consumer.send(*incoming);
                    }
                }
                Notice::Cancelled { consumer_tag } => drop(lock(&consumers).remove(&consumer_tag)),
                Notice::Closed(error) => ending.end(error),
            }));
        })
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        let id = self.id;
        self.ending.end(lost("the channel is closed"));
        self.socket.to_server(Box::new(move |server| server.close_channel(id)));
    }
}

fn binding(to: BindingTarget<'_>, key: &str, arguments: &Headers) -> Binding {
    let target = match to {
        BindingTarget::Queue(name) => Target::Queue(name.to_owned()),
        BindingTarget::Exchange(name) => Target::Exchange(name.to_owned()),
    };
    Binding { target, key: key.to_owned(), arguments: arguments.clone() }
}

impl Channel for MemoryChannel {
    fn is_open(&self) -> bool {
        !self.0.ending.is_over()
    }

    fn close(&self) -> Call<()> {
        let (closed, ending) = (self.tell(Server::close_channel), self.0.ending.clone());
        Box::pin(async move { closed.await.map(|()| ending.end(lost("the channel is closed"))) })
    }

    fn declare_exchange(&self, name: &str, kind: &str, arguments: &Headers) -> Call<()> {
        let (name, kind, arguments) = (name.to_owned(), kind.to_owned(), arguments.clone());
        self.call(move |server, _| server.declare_exchange(&name, &kind, &arguments))
    }

    fn find_exchange(&self, name: &str) -> Call<()> {
        let name = name.to_owned();
        self.call(move |server, _| server.exchange(&name).map(drop))
    }

    fn delete_exchange(&self, name: &str) -> Call<()> {
        let name = name.to_owned();
        self.tell(move |server, _| server.delete_exchange(&name))
    }

    fn declare_queue(&self, queue: QueueDeclaration<'_>) -> Call<()> {
        let QueueDeclaration { name, arguments, exclusive, auto_delete } = queue;
        let (name, arguments) = (name.to_owned(), arguments.clone());
        let queue = NewQueue { name, arguments, exclusive, auto_delete };
        self.call(|server, id| server.declare_queue(id, queue))
    }

    fn find_queue(&self, name: &str) -> Call<QueueCounts> {
        let name = name.to_owned();
        self.call(move |server, id| server.count(id, &name))
    }

    fn purge_queue(&self, name: &str) -> Call<u32> {
        let name = name.to_owned();
        self.call(move |server, id| server.purge(id, &name))
    }

    fn delete_queue(&self, name: &str) -> Call<()> {
        let name = name.to_owned();
        self.tell(move |server, _| server.delete_queue(&name))
    }

    fn bind(&self, exchange: &str, to: BindingTarget<'_>, key: &str, with: &Headers) -> Call<()> {
        let (exchange, binding) = (exchange.to_owned(), binding(to, key, with));
        self.call(move |server, _| server.bind(&exchange, binding))
    }

    fn unbind(&self, exchange: &str, to: BindingTarget<'_>, key: &str, with: &Headers) -> Call<()> {
        let (exchange, binding) = (exchange.to_owned(), binding(to, key, with));
        self.tell(move |server, _| server.unbind(&exchange, &binding))
    }

    fn into_publisher(self: Box<Self>) -> Call<Box<dyn Publisher>> {
        let selected = self.tell(|_, _| {});
        Box::pin(async move {
            selected.await?;
            Ok(Box::new(MemoryPublisher { open: self.0, verdicts: VecDeque::new() }) as _)
        })
    }

    fn set_prefetch(&self, messages: u16) -> Call<()> {
        self.tell(move |server, id| server.channel(id).prefetch = messages)
    }

    fn consume(&self, queue: &str, consumer_tag: &str, arguments: &Headers) -> Call<Deliveries> {
        let consumer_tag = match consumer_tag {
            "" => format!("amq.ctag-{}", new_id()),
            chosen => chosen.to_owned(),
        };
        let (queue, tag, arguments) = (queue.to_owned(), consumer_tag.clone(), arguments.clone());
        let started = self.call(move |server, id| server.consume(id, &queue, tag, &arguments));
        let open = self.0.clone();
        Box::pin(async move {
            let (sender, deliveries) = mpsc::unbounded_channel();
            lock(&open.consumers).insert(consumer_tag.clone(), sender);
            started.await?;
            let stream = stream::unfold(Some((deliveries, open)), async |consumer| {
                let (mut deliveries, open) = consumer?;
                tokio::select! {
                    biased;
                    next = deliveries.recv() => Some((Ok(next?), Some((deliveries, open.clone())))),
                    error = open.ending.until_over() => Some((Err(error), None)),
                }
            });
            Ok(Deliveries { consumer_tag, stream: stream.fuse().boxed() })
        })
    }

    fn cancel(&self, consumer_tag: &str) -> Call<()> {
        let tag = consumer_tag.to_owned();
        self.tell(|server, id| server.cancel(id, tag))
    }

    fn get(&self, queue: &str) -> Call<Option<Incoming>> {
        let queue = queue.to_owned();
        self.call(move |server, id| server.get(id, &queue))
    }

    fn ack(&self, tag: u64, multiple: bool) -> Call<()> {
        self.settle(tag, multiple, Settlement::Ack)
    }

    fn requeue(&self, tag: u64, multiple: bool) -> Call<()> {
        self.settle(tag, multiple, Settlement::Requeue)
    }

    fn reject(&self, tag: u64) -> Call<()> {
        self.settle(tag, false, Settlement::Reject)
    }
}

impl fmt::Debug for MemoryChannel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryChannel").field("id", &self.0.id).finish()
    }
}

struct MemoryPublisher {
    open: Arc<Open>,
    /// Oldest first.
    verdicts: VecDeque<Call<Verdict>>,
}

impl Publisher for MemoryPublisher {
    fn is_open(&self) -> bool {
        !self.open.ending.is_over()
    }

    fn frame_max(&self) -> usize {
        FRAME_MAX
    }

    fn publish(&mut self, message: &Message) {
        let mut message = message.clone();
        message.keep_id();
        self.open.socket.begin_publish();
        self.verdicts.push_back(self.open.send(|server, _| server.publish(message)));
    }

    fn poll_verdict(&mut self, context: &mut Context<'_>) -> Poll<Result<Verdict, Error>> {
        let Some(oldest) = self.verdicts.front_mut() else { return Poll::Pending };
        let verdict = ready!(oldest.poll_unpin(context));
        self.verdicts.pop_front();
        Poll::Ready(verdict)
    }
}
