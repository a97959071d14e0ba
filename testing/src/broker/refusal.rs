use surehop_core::HeaderValue;
use surehop_core::internal::amqp::{Error, ErrorKind};

/// Why the server closes a channel.
#[derive(Debug)]
pub(super) enum Refusal {
    /// RabbitMQ refuses it too.
    AsRabbit(ErrorKind, String),
    /// RabbitMQ has this feature, and the model does not.
    NotModelled(String),
}

pub(super) type Result<T> = std::result::Result<T, Refusal>;

impl Refusal {
    pub fn no_queue(name: &str) -> Self {
        Self::AsRabbit(ErrorKind::NoSuchQueue, format!("NOT_FOUND - no queue '{name}'"))
    }

    pub fn no_exchange(name: &str) -> Self {
        Self::AsRabbit(ErrorKind::NotFound, format!("NOT_FOUND - no exchange '{name}'"))
    }

    /// In RabbitMQ's words, from which surehop reads how something was declared.
    pub fn inequivalent(setting: &str, name: &str, current: Option<&HeaderValue>) -> Self {
        let current = match current {
            Some(HeaderValue::Text(text)) => format!("the value '{text}' of type 'longstr'"),
            Some(HeaderValue::Bool(value)) => format!("the value '{value}' of type 'bool'"),
            other => match other.and_then(HeaderValue::as_i64) {
                Some(number) => format!("the value '{number}' of type 'long'"),
                None => "none".to_owned(),
            },
        };
        let text = format!(
            "PRECONDITION_FAILED - inequivalent arg '{setting}' for '{name}': received another but current is {current}"
        );
        Self::AsRabbit(ErrorKind::Inequivalent, text)
    }

    pub fn other(text: impl Into<String>) -> Self {
        Self::AsRabbit(ErrorKind::OtherRefusal, text.into())
    }

    pub fn into_error(self) -> Error {
        match self {
            Self::AsRabbit(kind, text) => Error { kind, text },
            Self::NotModelled(feature) => {
                let text = format!("the broker in memory does not model {feature}");
                Error { kind: ErrorKind::OtherRefusal, text }
            }
        }
    }
}
