//! Declares, looks for or deletes one exchange, queue or binding.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tracing::warn;

use super::declaring_channel::{Answer, DeclaringChannel};
use crate::amqp::{self, BindingTarget, ErrorKind, QueueDeclaration};
use crate::topology::Object;
use crate::{Binding, Difference, Exchange, Headers, Overflow, Queue, TopologyError};

const ASK_AGAIN_AFTER: Duration = Duration::from_millis(100);

type Result<T> = std::result::Result<T, TopologyError>;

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

impl DeclaringChannel<'_> {
    /// Gives the difference if the object exists with other settings. A queue that does not run is
    /// waited for with `patience`.
    pub async fn declare(
        &mut self,
        object: &Object,
        patience: Duration,
    ) -> Result<Option<Difference>> {
        let deadline = Instant::now() + patience;
        loop {
            match self.declare_object(object).await? {
                Ok(()) => return Ok(None),
                Err(error) if error.kind == ErrorKind::QueueDown && Instant::now() < deadline => {
                    sleep(ASK_AGAIN_AFTER).await;
                }
                Err(error) => return difference(object, error).map(Some),
            }
        }
    }

    /// AMQP cannot ask for a binding, so one counts as there.
    pub async fn presence(&mut self, object: &Object) -> Result<Presence> {
        let answer = match object {
            Object::Exchange(exchange) => self.call(|on| on.find_exchange(&exchange.name)).await?,
            Object::Queue(queue) => self.find_queue(queue).await?,
            Object::Binding(_) => Ok(()),
        };
        match answer {
            Ok(()) => Ok(Presence::There),
            Err(error) if error.is_not_found() => Ok(Presence::Missing),
            Err(error) if error.is_access_refused() => Ok(Presence::Hidden),
            // A queue that does not run, or an exclusive one that its owner has locked.
            Err(error) if error.is_refusal() => Ok(Presence::There),
            Err(error) => Err(error.about(object)),
        }
    }

    pub async fn delete(&mut self, object: &Object) -> Result<()> {
        let answer = self.call(|on| match object {
            Object::Exchange(exchange) => on.delete_exchange(&exchange.name),
            Object::Queue(queue) => on.delete_queue(&queue.name),
            Object::Binding(binding) => {
                on.unbind(&binding.exchange, target(binding), &binding.key, &binding.arguments())
            }
        });
        answer.await?.map_err(|error| error.about(object))
    }

    /// Declares `guess`: if the exchange has another type, the broker's refusal names that. `None` if
    /// this login may not ask.
    pub async fn exchange_type(&mut self, guess: &Exchange) -> Result<Option<String>> {
        Ok(match self.declare_exchange(guess).await? {
            Err(error) if error.kind != ErrorKind::Inequivalent => None,
            Err(error) if error.text.contains("inequivalent arg 'type'") => {
                let current = error.text.rsplit_once(" but current is ").unwrap_or_default().1;
                Some(current.trim_matches('\'').to_owned())
            }
            _ => Some(guess.amqp_type().to_owned()),
        })
    }

    async fn declare_object(&mut self, object: &Object) -> Result<Answer> {
        match object {
            Object::Exchange(exchange) => self.declare_exchange(exchange).await,
            Object::Queue(queue) => self.declare_queue(queue).await,
            Object::Binding(binding) => {
                let to = target(binding);
                let arguments = binding.arguments();
                self.call(|on| on.bind(&binding.exchange, to, &binding.key, &arguments)).await
            }
        }
    }

    pub async fn declare_exchange(&mut self, exchange: &Exchange) -> Result<Answer> {
        let Exchange { name, existing, .. } = exchange;
        if *existing {
            return self.call(|on| on.find_exchange(name)).await;
        }
        let kind = exchange.amqp_type();
        let answer = self.call(|on| on.declare_exchange(name, kind, &exchange.arguments())).await?;
        // One that exists without the default alternate exchange is the same to the user, who may also
        // have no permission on that name.
        let is_about_alternate = |error: &amqp::Error| {
            error.is_access_refused() || error.text.contains("arg 'alternate-exchange'")
        };
        if exchange.parks_by_default() && answer.as_ref().is_err_and(is_about_alternate) {
            return self.call(|on| on.declare_exchange(name, kind, &Headers::default())).await;
        }
        Ok(answer)
    }

    async fn declare_queue(&mut self, queue: &Queue) -> Result<Answer> {
        if queue.overflow == Overflow::DropHead {
            warn!(
                queue = queue.name,
                "with drop-head, the hop to the dead-letter queue is at most once"
            );
        }
        if queue.is_existing() {
            return self.find_queue(queue).await;
        }
        let mut shields = queue.shields();
        loop {
            let mut arguments = queue.all_arguments();
            shields.iter().for_each(|&(name, value)| arguments.insert(name, value));
            let answer = self.declare_queue_with(queue, &arguments).await?;
            // A queue that was declared without a shield is the same queue to the user.
            let differing = answer.as_ref().err().filter(|one| one.kind == ErrorKind::Inequivalent);
            let names = |shield| differing.is_some_and(|error| error.text.contains(shield));
            let Some(lacking) = shields.iter().position(|&(name, _)| names(name)) else {
                return Ok(answer);
            };
            shields.remove(lacking);
        }
    }

    async fn declare_queue_with(&mut self, queue: &Queue, arguments: &Headers) -> Result<Answer> {
        let Queue { ref name, exclusive, auto_delete, .. } = *queue;
        let declaration = QueueDeclaration { name, arguments, exclusive, auto_delete };
        self.call(|on| on.declare_queue(declaration)).await
    }

    async fn find_queue(&mut self, queue: &Queue) -> Result<Answer> {
        self.call(|on| {
            let counts = on.find_queue(&queue.name);
            Box::pin(async { counts.await.map(drop) })
        })
        .await
    }
}

fn target(binding: &Binding) -> BindingTarget<'_> {
    match &binding.queue {
        Some(queue) => BindingTarget::Queue(queue),
        None => BindingTarget::Exchange(binding.target()),
    }
}

/// The refusal of a declaration as a difference, if the object can be used as it is.
fn difference(object: &Object, error: amqp::Error) -> Result<Difference> {
    let detail = &error.text;
    match error.kind {
        ErrorKind::UnknownExchangeType if object.needs_plugin() => Err(forbidden(
            object,
            "it lacks the rabbitmq_delayed_message_exchange plugin; enable that, or use the \
             default delay, which needs no plugin",
        )),
        ErrorKind::Inequivalent if object.is_part_of_a_ladder() => {
            let fix = "surehop needs this name: delete it or use another ladder prefix";
            Err(forbidden(object, &format!("{detail}; {fix}")))
        }
        ErrorKind::Inequivalent => {
            warn!(%detail, "{object} exists with other settings and is used as it is");
            Ok(Difference { name: object.name().to_owned(), detail: error.text })
        }
        _ => Err(error.about(object)),
    }
}

fn forbidden(object: &Object, reason: &str) -> TopologyError {
    TopologyError::Forbidden { object: object.to_string(), reason: reason.to_owned() }
}
