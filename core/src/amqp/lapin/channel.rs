use std::any::Any;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::{StreamExt, TryFutureExt};
use lapin::ExchangeKind;
use lapin::message::Delivery;
use lapin::options::{
    BasicAckOptions, BasicNackOptions, BasicRejectOptions, ExchangeDeclareOptions,
    QueueDeclareOptions,
};

use super::errors::sorted;
use super::publisher::LapinPublisher;
use super::wire::{self, short, table};
use crate::Headers;
use crate::amqp::{
    BindingTarget, Call, Channel, Deliveries, Incoming, Publisher, QueueCounts, QueueDeclaration,
};

#[derive(Debug)]
pub(super) struct LapinChannel {
    /// Each call holds a clone, and lapin's own `Clone` is much slower than an `Arc`'s.
    lapin: Arc<lapin::Channel>,
    frame_max: usize,
    consumers: Arc<Consumers>,
}

/// Keeps each consumer until its cancel, or the close. lapin cancels one that is dropped, and a standby
/// would then get later messages while this channel still has the earlier ones.
#[derive(Debug)]
struct Consumers {
    channel: Arc<lapin::Channel>,
    started: Mutex<Vec<lapin::Consumer>>,
}

impl Consumers {
    fn started(&self) -> MutexGuard<'_, Vec<lapin::Consumer>> {
        self.started.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Consumers {
    fn drop(&mut self) {
        let started = std::mem::take(&mut *self.started());
        if !started.is_empty()
            && self.channel.status().connected()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let channel = self.channel.clone();
            runtime.spawn(async move {
                let _ = channel.close(200, "dropped".into()).await;
                drop(started);
            });
        }
    }
}

/// `None` if another client than lapin is behind `channel`.
pub(crate) fn into_lapin_channel(channel: Box<dyn Channel>) -> Option<lapin::Channel> {
    let channel = (channel as Box<dyn Any>).downcast::<LapinChannel>().ok()?;
    Some(Arc::unwrap_or_clone(channel.lapin))
}

impl LapinChannel {
    pub fn new(lapin: lapin::Channel, frame_max: usize) -> Self {
        let lapin = Arc::new(lapin);
        let consumers = Arc::new(Consumers { channel: lapin.clone(), started: Mutex::default() });
        Self { lapin, frame_max, consumers }
    }

    fn call<T, Answer>(&self, request: impl FnOnce(Arc<lapin::Channel>) -> Answer) -> Call<T>
    where
        Answer: Future<Output = lapin::Result<T>> + Send + 'static,
    {
        Box::pin(request(self.lapin.clone()).map_err(sorted))
    }
}

impl Channel for LapinChannel {
    fn is_open(&self) -> bool {
        self.lapin.status().connected()
    }

    fn close(&self) -> Call<()> {
        self.call(async |on| on.close(200, "done".into()).await)
    }

    fn declare_exchange(&self, name: &str, kind: &str, arguments: &Headers) -> Call<()> {
        let (name, kind, arguments) =
            (short(name), ExchangeKind::Custom(kind.into()), table(arguments));
        let options = ExchangeDeclareOptions { durable: true, ..Default::default() };
        self.call(async move |on| on.exchange_declare(name, kind, options, arguments).await)
    }

    fn find_exchange(&self, name: &str) -> Call<()> {
        let name = short(name);
        let passive = ExchangeDeclareOptions { passive: true, ..Default::default() };
        self.call(async move |on| {
            on.exchange_declare(name, ExchangeKind::Direct, passive, Default::default()).await
        })
    }

    fn delete_exchange(&self, name: &str) -> Call<()> {
        let name = short(name);
        self.call(async |on| on.exchange_delete(name, Default::default()).await)
    }

    fn declare_queue(&self, queue: QueueDeclaration<'_>) -> Call<()> {
        let name = short(queue.name);
        let arguments = table(queue.arguments);
        let options = QueueDeclareOptions {
            durable: !queue.exclusive,
            exclusive: queue.exclusive,
            auto_delete: queue.auto_delete,
            ..Default::default()
        };
        self.call(async move |on| on.queue_declare(name, options, arguments).await.map(drop))
    }

    fn find_queue(&self, name: &str) -> Call<QueueCounts> {
        let name = short(name);
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        self.call(async move |on| {
            let queue = on.queue_declare(name, passive, Default::default()).await?;
            Ok(QueueCounts { messages: queue.message_count(), consumers: queue.consumer_count() })
        })
    }

    fn purge_queue(&self, name: &str) -> Call<u32> {
        let name = short(name);
        self.call(async |on| on.queue_purge(name, Default::default()).await)
    }

    fn delete_queue(&self, name: &str) -> Call<()> {
        let name = short(name);
        self.call(async |on| on.queue_delete(name, Default::default()).await.map(drop))
    }

    fn bind(
        &self,
        exchange: &str,
        to: BindingTarget<'_>,
        key: &str,
        arguments: &Headers,
    ) -> Call<()> {
        let from = short(exchange);
        let key = short(key);
        let arguments = table(arguments);
        match to {
            BindingTarget::Queue(name) => {
                let to = short(name);
                self.call(async |on| {
                    on.queue_bind(to, from, key, Default::default(), arguments).await
                })
            }
            BindingTarget::Exchange(name) => {
                let to = short(name);
                self.call(async |on| {
                    on.exchange_bind(to, from, key, Default::default(), arguments).await
                })
            }
        }
    }

    fn unbind(
        &self,
        exchange: &str,
        to: BindingTarget<'_>,
        key: &str,
        arguments: &Headers,
    ) -> Call<()> {
        let from = short(exchange);
        let key = short(key);
        let arguments = table(arguments);
        match to {
            BindingTarget::Queue(name) => {
                let to = short(name);
                self.call(async |on| on.queue_unbind(to, from, key, arguments).await)
            }
            BindingTarget::Exchange(name) => {
                let to = short(name);
                self.call(async |on| {
                    on.exchange_unbind(to, from, key, Default::default(), arguments).await
                })
            }
        }
    }

    fn into_publisher(self: Box<Self>) -> Call<Box<dyn Publisher>> {
        let frame_max = self.frame_max;
        self.call(async move |on| {
            on.confirm_select(Default::default()).await?;
            Ok(Box::new(LapinPublisher::new(on, frame_max)) as _)
        })
    }

    fn set_prefetch(&self, messages: u16) -> Call<()> {
        self.call(async move |on| on.basic_qos(messages, Default::default()).await)
    }

    fn consume(&self, queue: &str, consumer_tag: &str, arguments: &Headers) -> Call<Deliveries> {
        let queue = short(queue);
        let tag = short(consumer_tag);
        let arguments = table(arguments);
        let consumers = self.consumers.clone();
        self.call(async move |on| {
            let consumer = on.basic_consume(queue, tag, Default::default(), arguments).await?;
            consumers.started().push(consumer.clone());
            Ok(Deliveries {
                consumer_tag: consumer.tag().to_string(),
                stream: consumer.map(|delivery| delivery.map(incoming).map_err(sorted)).boxed(),
            })
        })
    }

    fn cancel(&self, consumer_tag: &str) -> Call<()> {
        let (tag, consumers) = (short(consumer_tag), self.consumers.clone());
        self.call(async move |on| {
            on.basic_cancel(tag.clone(), Default::default()).await?;
            consumers.started().retain(|consumer| consumer.tag() != tag);
            Ok(())
        })
    }

    fn get(&self, queue: &str) -> Call<Option<Incoming>> {
        let queue = short(queue);
        self.call(async |on| {
            Ok(on.basic_get(queue, Default::default()).await?.map(|got| incoming(got.delivery)))
        })
    }

    fn ack(&self, tag: u64, multiple: bool) -> Call<()> {
        self.call(async move |on| on.basic_ack(tag, BasicAckOptions { multiple }).await)
    }

    fn requeue(&self, tag: u64, multiple: bool) -> Call<()> {
        let options = BasicNackOptions { multiple, requeue: true };
        self.call(async move |on| on.basic_nack(tag, options).await)
    }

    fn reject(&self, tag: u64) -> Call<()> {
        let options = BasicRejectOptions { requeue: false };
        self.call(async move |on| on.basic_reject(tag, options).await)
    }
}

fn incoming(delivery: Delivery) -> Incoming {
    let tag = delivery.delivery_tag;
    let redelivered = delivery.redelivered;
    Incoming { tag, redelivered, message: wire::read(delivery) }
}
