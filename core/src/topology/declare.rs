use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::{Channel, Connection, ExchangeKind};
use tracing::warn;

use super::{Binding, Difference, Exchange, Overflow, Queue, Topology, TopologyError};
use crate::broker::broker_refusal;
use crate::message::wire::{short, table};

const NOT_FOUND: u16 = 404;

pub(crate) async fn declare(
    connection: &Connection,
    topology: &Topology,
) -> Result<Vec<Difference>, TopologyError> {
    let topology = topology.expanded();
    let mut channel = Reopening { connection, current: None };
    let mut differences = Vec::new();
    for exchange in &topology.exchanges {
        let result = declare_exchange(channel.get().await?, exchange, exchange.existing).await;
        if exchange.needs_plugin() && result.as_ref().is_err_and(is_unknown_exchange_type) {
            return Err(TopologyError::Forbidden {
                object: format!("exchange {:?}", exchange.name),
                reason: "it lacks the rabbitmq_delayed_message_exchange plugin; enable that, or \
                         use the default delay, which needs no plugin"
                    .into(),
            });
        }
        differences.extend(judge(result, "exchange", &exchange.name, exchange.own)?);
    }
    for queue in &topology.queues {
        if queue.overflow == Overflow::DropHead {
            warn!(
                queue = queue.name,
                "with drop-head, the hop to the dead-letter queue is at most once"
            );
        }
        let result = declare_queue(channel.get().await?, queue, queue.existing).await;
        differences.extend(judge(result, "queue", &queue.name, queue.own)?);
    }
    for binding in &topology.bindings {
        let object =
            || format!("the binding from {:?} to {:?}", binding.exchange, binding.target());
        bind(channel.get().await?, binding).await.map_err(|error| failure(object(), &error))?;
    }
    Ok(differences)
}

pub(crate) async fn exists(
    connection: &Connection,
    topology: &Topology,
) -> Result<bool, TopologyError> {
    let mut channel = Reopening { connection, current: None };
    let mut answers = Vec::new();
    for exchange in &topology.exchanges {
        answers.push(declare_exchange(channel.get().await?, exchange, true).await);
    }
    for queue in &topology.queues {
        answers.push(declare_queue(channel.get().await?, queue, true).await);
    }
    for error in answers.into_iter().filter_map(Result::err) {
        match broker_refusal(&error) {
            Some((NOT_FOUND, _)) => return Ok(false),
            // Locked by its owner or hidden from this login, but not known to be missing.
            Some(_) => {}
            None => return Err(unavailable(&error)),
        }
    }
    Ok(true)
}

/// Each refusal closes its channel, so the next declaration needs a new one.
struct Reopening<'a> {
    connection: &'a Connection,
    current: Option<Channel>,
}

impl Reopening<'_> {
    async fn get(&mut self) -> Result<&Channel, TopologyError> {
        let channel = match self.current.take().filter(|channel| channel.status().connected()) {
            Some(channel) => channel,
            None => self.connection.create_channel().await.map_err(|error| unavailable(&error))?,
        };
        Ok(self.current.insert(channel))
    }
}

async fn declare_exchange(
    channel: &Channel,
    exchange: &Exchange,
    passive: bool,
) -> lapin::Result<()> {
    let kind = ExchangeKind::Custom(exchange.amqp_type().into());
    let options = ExchangeDeclareOptions { passive, durable: true, ..Default::default() };
    channel
        .exchange_declare(short(&exchange.name), kind, options, table(&exchange.arguments()))
        .await
}

async fn declare_queue(channel: &Channel, queue: &Queue, passive: bool) -> lapin::Result<()> {
    let options = QueueDeclareOptions {
        passive,
        durable: !queue.exclusive,
        exclusive: queue.exclusive,
        auto_delete: queue.auto_delete,
        nowait: false,
    };
    channel
        .queue_declare(short(&queue.name), options, table(&queue.all_arguments()))
        .await
        .map(drop)
}

async fn bind(channel: &Channel, binding: &Binding) -> lapin::Result<()> {
    let (target, source) = (short(binding.target()), short(&binding.exchange));
    let (key, arguments) = (short(&binding.key), table(&binding.arguments()));
    if binding.queue.is_some() {
        channel.queue_bind(target, source, key, Default::default(), arguments).await
    } else {
        channel.exchange_bind(target, source, key, Default::default(), arguments).await
    }
}

fn judge(
    result: lapin::Result<()>,
    kind: &str,
    name: &str,
    own: bool,
) -> Result<Option<Difference>, TopologyError> {
    let Err(error) = result else { return Ok(None) };
    let object = format!("{kind} {name:?}");
    let Some((_, detail)) =
        broker_refusal(&error).filter(|(_, text)| text.contains("inequivalent"))
    else {
        return Err(failure(object, &error));
    };
    if own {
        let reason =
            format!("{detail}; surehop needs this name: delete it or use another ladder prefix");
        return Err(TopologyError::Forbidden { object, reason });
    }
    warn!(%detail, "{object} exists with other settings and is used as it is");
    Ok(Some(Difference { name: name.to_owned(), detail: detail.to_owned() }))
}

/// Up to RabbitMQ 3.12 this closes the connection, and later only the channel.
fn is_unknown_exchange_type(error: &lapin::Error) -> bool {
    error.is_amqp_error() && error.to_string().contains("exchange type")
}

fn failure(object: String, error: &lapin::Error) -> TopologyError {
    match broker_refusal(error) {
        Some((_, reason)) => TopologyError::Forbidden { object, reason: reason.to_owned() },
        None => unavailable(error),
    }
}

fn unavailable(error: &lapin::Error) -> TopologyError {
    TopologyError::Unavailable(error.to_string())
}
