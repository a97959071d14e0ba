//! The error codes that the log source tells apart, by PostgreSQL's names for them.

pub(super) const INVALID_AUTHORIZATION_SPECIFICATION: &str = "28000";
pub(super) const INSUFFICIENT_PRIVILEGE: &str = "42501";
pub(super) const CONFIGURATION_LIMIT_EXCEEDED: &str = "53400";
pub(super) const LOCK_NOT_AVAILABLE: &str = "55P03";
