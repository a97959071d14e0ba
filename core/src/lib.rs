//! What every part of surehop shares: the [`Message`], the supervised [`Broker`] connection and
//! the [`Topology`].
//!
//! Applications depend on `surehop-producer` or `surehop-consumer`, which re-export these.

mod backoff;
mod blame;
mod broker;
mod management;
mod message;
mod names;
mod printable;
mod reasons;
#[cfg(feature = "redis")]
mod redis_link;
mod settings_files;
mod shutdown;
mod spans;
mod tls;
mod toml_file;
mod topology;

pub use backoff::Backoff;
pub use broker::{Broker, BrokerBuilder, ConnectError};
pub use message::{Due, HeaderValue, Headers, InvalidMessage, Message, Properties};
#[cfg(feature = "redis")]
pub use redis_link::{Redis, RedisError};
pub use shutdown::shutdown_signal;
pub use topology::{
    Binding, DeadLetters, Difference, Exchange, Ladder, Overflow, Queue, Topology, TopologyError,
};

/// Plumbing for the other surehop crates. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::blame::Blame;
    pub use crate::broker::{Channel, Link, Refusal, Version, broker_refusal};
    pub use crate::management::{
        Api, Harm, Listed, Policy, Role, Severity, harms, warn_of_policies,
    };
    pub use crate::message::{Limits, check_name, wire};
    pub use crate::names::{header, stable_hash};
    pub use crate::printable::{escape_json_controls, printable};
    pub use crate::reasons::{matches_reason, reason_group};
    pub use crate::settings_files::{read_settings_file, with_tls_files};
    pub use crate::shutdown::exit_after_signal;
    pub use crate::spans::{enqueue_span, process_span, record_error, send_span};
    pub use crate::tls::install_crypto_provider;
    pub use crate::toml_file::{any_case, parse_toml};
    pub use crate::topology::{Destination, Lane, Piece, Presence, Route};
}
