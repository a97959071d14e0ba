//! The plumbing that two or more of surehop's other crates need. It may change in any release.

/// The interface to the broker.
#[cfg(feature = "amqp")]
pub mod amqp {
    pub use crate::amqp::{
        BindingTarget, Call, Channel, ConnectOptions, Connection, Deliveries, Error, ErrorKind,
        Incoming, Node, Publisher, QueueCounts, QueueDeclaration, SUBSTITUTE, Verdict,
    };
}

/// Where a test in virtual time steps in.
pub mod simulation {
    pub use crate::simulation::*;
}

pub use crate::message::{Limits, check_name, is_scoped, scoped_key, with_ordering_key};
pub use crate::names::{header, stable_hash};
pub use crate::private_file::private_file;
#[cfg(feature = "redis")]
pub use crate::redis_link::RedisFailure;
#[cfg(feature = "renewal")]
pub use crate::renewal::Renewal;
pub use crate::spans::{enqueue_span, process_span, record_error, send_span};
pub use crate::time::{millis, optional_duration, parse_duration};
pub use crate::typed::{JsonStrings, maybe_quoted, optional_id, optional_maybe_quoted, parse_json};
pub use crate::url_query::{unknown_parameter, url_parameters};
#[cfg(feature = "amqp")]
pub use crate::{
    amqp::lapin::wire,
    blame::Blame,
    broker::{Declarer, Link, Links, Presence, PrivateLink, Refusal, Server, Version},
    management::{Api, Harm, Listed, Policy, Role, Severity, harms},
    reasons::{matches_reason, reason_group},
    tls::install_crypto_provider,
    toml_file::{any_case, parse_toml},
    topology::{
        Destination, Lane, Piece, Route, StuckKeys, has_stray_wildcard, is_pattern, topic_matches,
    },
};
