//! The plumbing that two or more of surehop's other crates need. It may change in any release.

/// The interface to the broker.
pub mod amqp {
    pub use crate::amqp::{
        BindingTarget, Call, Channel, ConnectOptions, Connection, Deliveries, Error, ErrorKind,
        Incoming, Node, Publisher, QueueCounts, QueueDeclaration, Verdict,
    };
}

/// Where a test in virtual time steps in.
pub mod simulation {
    pub use crate::simulation::{
        Run, Simulation, between_chores, current, install, now, skips_time, users_code,
    };
}

/// For tests that look at the broker through a plain client.
pub use crate::amqp::lapin::wire;
pub use crate::blame::Blame;
pub use crate::broker::{Link, Presence, Refusal, Version};
pub use crate::management::{Api, Harm, Listed, Policy, Role, Severity, harms};
pub use crate::message::{Limits, check_name, is_scoped, scoped_key, with_ordering_key};
pub use crate::names::{header, stable_hash};
pub use crate::reasons::{matches_reason, reason_group};
#[cfg(feature = "redis")]
pub use crate::redis_link::RedisFailure;
pub use crate::spans::{enqueue_span, process_span, record_error, send_span};
pub use crate::time::millis;
pub use crate::tls::install_crypto_provider;
pub use crate::toml_file::{any_case, parse_toml};
pub use crate::topology::{Destination, Lane, Piece, Route, topic_matches};
