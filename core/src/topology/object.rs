//! Declares, looks for or deletes one exchange, queue or binding.

use lapin::ExchangeKind;
use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};
use tracing::warn;

use super::{Binding, Destination, Difference, Exchange, Overflow, Queue, TopologyError};
use crate::Headers;
use crate::broker::{Desk, broker_refusal};
use crate::message::wire::{short, table};

const ACCESS_REFUSED: u16 = 403;
const NOT_FOUND: u16 = 404;
/// On RabbitMQ 4.3, a policy can delay the messages that a consumer hands back, so that later ones
/// overtake them. The lower of the policy's least delay and this argument counts, and zero is off.
const LEAST_RETRY_DELAY: &str = "x-delayed-retry-min";

type Answer = Result<lapin::Result<()>, TopologyError>;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Object {
    Exchange(Exchange),
    Queue(Box<Queue>),
    Binding(Binding),
}

/// What the broker says of a queue or an exchange.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    /// It exists.
    There,
    /// It does not.
    Missing,
    /// This login has no permission on it, without which RabbitMQ 4.2.6 and later do not say.
    Hidden,
}

impl Object {
    pub fn is_exclusive(&self) -> bool {
        matches!(self, Self::Queue(queue) if queue.exclusive)
    }

    pub fn as_destination(&self) -> Option<Destination> {
        match self {
            Self::Exchange(exchange) => Some(Destination::Exchange(exchange.name.clone())),
            Self::Queue(queue) => Some(Destination::Queue(queue.name.clone())),
            Self::Binding(_) => None,
        }
    }

    pub async fn declare(&self, desk: &mut Desk<'_>) -> Result<Option<Difference>, TopologyError> {
        let (answer, name, own) = match self {
            Self::Exchange(exchange) => {
                let answer = declare_exchange(desk, exchange, exchange.existing).await?;
                if exchange.needs_plugin() && answer.as_ref().is_err_and(is_unknown_exchange_type) {
                    return Err(self.forbidden(
                        "it lacks the rabbitmq_delayed_message_exchange plugin; enable that, or \
                         use the default delay, which needs no plugin",
                    ));
                }
                (answer, &*exchange.name, exchange.own)
            }
            Self::Queue(queue) => (declare_queue(desk, queue).await?, &*queue.name, queue.own),
            Self::Binding(binding) => (bind(desk, binding, true).await?, "", false),
        };
        let Err(error) = answer else { return Ok(None) };
        let detail = inequivalence(&error).ok_or_else(|| self.failure(&error))?;
        if own {
            return Err(self.forbidden(&format!(
                "{detail}; surehop needs this name: delete it or use another ladder prefix"
            )));
        }
        warn!(%detail, "{} exists with other settings and is used as it is", self.describe());
        Ok(Some(Difference { name: name.to_owned(), detail: detail.to_owned() }))
    }

    /// AMQP cannot ask for a binding, so one counts as there.
    pub async fn presence(&self, desk: &mut Desk<'_>) -> Result<Presence, TopologyError> {
        let answer = match self {
            Self::Exchange(exchange) => declare_exchange(desk, exchange, true).await?,
            Self::Queue(queue) => send_queue(desk, queue, &Headers::default(), true).await?,
            Self::Binding(_) => Ok(()),
        };
        let Err(error) = answer else { return Ok(Presence::There) };
        match broker_refusal(&error) {
            Some((NOT_FOUND, _)) => Ok(Presence::Missing),
            Some((ACCESS_REFUSED, _)) => Ok(Presence::Hidden),
            // Locked by its owner.
            Some(_) => Ok(Presence::There),
            None => Err(self.failure(&error)),
        }
    }

    pub async fn delete(&self, desk: &mut Desk<'_>) -> Result<(), TopologyError> {
        let answer = match self {
            Self::Exchange(exchange) => {
                let name = short(&exchange.name);
                desk.call(|channel| {
                    Box::pin(async move { channel.exchange_delete(name, Default::default()).await })
                })
                .await?
            }
            Self::Queue(queue) => {
                let name = short(&queue.name);
                desk.call(|channel| {
                    Box::pin(async move {
                        channel.queue_delete(name, Default::default()).await.map(drop)
                    })
                })
                .await?
            }
            Self::Binding(binding) => bind(desk, binding, false).await?,
        };
        answer.map_err(|error| self.failure(&error))
    }

    fn describe(&self) -> String {
        match self {
            Self::Exchange(exchange) => format!("exchange {:?}", exchange.name),
            Self::Queue(queue) => format!("queue {:?}", queue.name),
            Self::Binding(binding) => {
                format!("the binding from {:?} to {:?}", binding.exchange, binding.target())
            }
        }
    }

    fn forbidden(&self, reason: &str) -> TopologyError {
        TopologyError::Forbidden { object: self.describe(), reason: reason.to_owned() }
    }

    fn failure(&self, error: &lapin::Error) -> TopologyError {
        match broker_refusal(error) {
            Some((_, reason)) => self.forbidden(reason),
            None => TopologyError::Unavailable(error.to_string()),
        }
    }
}

/// A declaration of another type is refused with the true one.
pub(crate) async fn is_delay_exchange(
    desk: &mut Desk<'_>,
    name: &str,
) -> Result<Option<bool>, TopologyError> {
    Ok(match declare_exchange(desk, &Exchange::direct(name), false).await? {
        Ok(()) => Some(false),
        Err(error) => inequivalence(&error)
            .map(|text| text.trim_end_matches('\'').ends_with("'x-delayed-message")),
    })
}

async fn declare_exchange(desk: &mut Desk<'_>, exchange: &Exchange, passive: bool) -> Answer {
    let (name, kind) = (short(&exchange.name), ExchangeKind::Custom(exchange.amqp_type().into()));
    let options = ExchangeDeclareOptions { passive, durable: true, ..Default::default() };
    let arguments = table(&exchange.arguments());
    desk.call(|channel| {
        Box::pin(async move { channel.exchange_declare(name, kind, options, arguments).await })
    })
    .await
}

async fn declare_queue(desk: &mut Desk<'_>, queue: &Queue) -> Answer {
    if queue.overflow == Overflow::DropHead {
        warn!(
            queue = queue.name,
            "with drop-head, the hop to the dead-letter queue is at most once"
        );
    }
    let arguments = queue.all_arguments();
    let chose_delay = arguments.iter().any(|(name, _)| name.starts_with("x-delayed-retry-"));
    if queue.single_active_consumer && queue.is_quorum() && !chose_delay {
        let mut shielded = arguments.clone();
        shielded.insert(LEAST_RETRY_DELAY, 0_i64);
        let answer = send_queue(desk, queue, &shielded, queue.existing).await?;
        // Whoever declared it without that has described the same queue.
        let difference = answer.as_ref().err().and_then(inequivalence);
        if !difference.is_some_and(|text| text.contains(LEAST_RETRY_DELAY)) {
            return Ok(answer);
        }
    }
    send_queue(desk, queue, &arguments, queue.existing).await
}

async fn send_queue(
    desk: &mut Desk<'_>,
    queue: &Queue,
    arguments: &Headers,
    passive: bool,
) -> Answer {
    let options = QueueDeclareOptions {
        passive,
        durable: !queue.exclusive,
        exclusive: queue.exclusive,
        auto_delete: queue.auto_delete,
        nowait: false,
    };
    let (name, arguments) = (short(&queue.name), table(arguments));
    desk.call(|channel| {
        Box::pin(async move { channel.queue_declare(name, options, arguments).await.map(drop) })
    })
    .await
}

async fn bind(desk: &mut Desk<'_>, binding: &Binding, wanted: bool) -> Answer {
    let (to, from) = (short(binding.target()), short(&binding.exchange));
    let (key, arguments) = (short(&binding.key), table(&binding.arguments()));
    let to_queue = binding.queue.is_some();
    desk.call(|on| {
        Box::pin(async move {
            match (to_queue, wanted) {
                (true, true) => on.queue_bind(to, from, key, Default::default(), arguments).await,
                (true, false) => on.queue_unbind(to, from, key, arguments).await,
                (false, true) => {
                    on.exchange_bind(to, from, key, Default::default(), arguments).await
                }
                (false, false) => {
                    on.exchange_unbind(to, from, key, Default::default(), arguments).await
                }
            }
        })
    })
    .await
}

/// The broker's words, if it refused a declaration because the object exists with other settings.
fn inequivalence(error: &lapin::Error) -> Option<&str> {
    broker_refusal(error).map(|(_, text)| text).filter(|text| text.contains("inequivalent"))
}

/// Up to RabbitMQ 3.12 this closes the connection, and later only the channel.
fn is_unknown_exchange_type(error: &lapin::Error) -> bool {
    error.is_amqp_error() && error.to_string().contains("exchange type")
}
