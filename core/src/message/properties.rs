use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::time::optional_duration;
use crate::typed::{maybe_quoted, optional_id, optional_maybe_quoted};

/// The AMQP properties other than the id and the headers.
///
/// Its serde form is the JSON object in the outbox's `properties` column.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Properties {
    /// The MIME type of the body.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content_type: Option<String>,
    /// How the body is encoded, such as `gzip`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content_encoding: Option<String>,
    /// Lets a classic queue keep the message in memory only. Default: false.
    #[serde(deserialize_with = "maybe_quoted", skip_serializing_if = "std::ops::Not::not")]
    pub transient: bool,
    /// Higher goes first in a queue that has priorities.
    #[serde(deserialize_with = "optional_maybe_quoted", skip_serializing_if = "Option::is_none")]
    pub priority: Option<u8>,
    /// Ties a reply to its request.
    #[serde(deserialize_with = "optional_id", skip_serializing_if = "Option::is_none")]
    pub correlation_id: Option<String>,
    /// The queue for replies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reply_to: Option<String>,
    /// How long the message may wait in its queue.
    #[serde(serialize_with = "humantime_serde::serialize", deserialize_with = "optional_duration")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expiration: Option<Duration>,
    /// By convention, seconds since the Unix epoch.
    #[serde(deserialize_with = "optional_maybe_quoted", skip_serializing_if = "Option::is_none")]
    pub timestamp: Option<u64>,
    /// The AMQP `type` property.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub message_type: Option<String>,
    /// The sender's login. The broker refuses any other.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_id: Option<String>,
    /// The sending application.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub app_id: Option<String>,
    /// Unused by RabbitMQ, and kept for clients that set it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<String>,
}

impl Properties {
    /// The properties that travel as AMQP short strings, with their names.
    #[doc(hidden)]
    pub fn short_strings(&self) -> impl Iterator<Item = (&'static str, &str)> {
        [
            ("content type", &self.content_type),
            ("content encoding", &self.content_encoding),
            ("correlation id", &self.correlation_id),
            ("reply-to", &self.reply_to),
            ("message type", &self.message_type),
            ("user id", &self.user_id),
            ("app id", &self.app_id),
            ("cluster id", &self.cluster_id),
        ]
        .into_iter()
        .filter_map(|(name, value)| Some((name, value.as_deref()?)))
    }
}
