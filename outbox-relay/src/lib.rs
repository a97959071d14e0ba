//! Moves committed outbox rows to RabbitMQ. A row leaves its table only on a routed confirm.
//!
//! ```no_run
//! use surehop_outbox_relay::{Broker, Database, Relay, shutdown_signal};
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let database = Database::from_url("postgres://localhost/shop")?;
//! let broker = Broker::connect("amqp://localhost").await?;
//! Relay::new(database, &broker).run(shutdown_signal()?).await?;
//! # Ok(()) }
//! ```
//!
//! [`Relay`] does the moving, and [`OutboxAdmin`] shows and mends what is stuck.

// Where to read on: `relay` is the builder. The `standby` waits for the `lease`, and then serves a
// `term`. In a term, the cycle in `rows` talks to the database and the `sender` talks to the broker.
// Both ask the sequencer in `rows`, which makes every decision about order and blame. `pace` times
// the cycle, by the clock or by what the `log` announces. All of them, and the `lookout`, report to
// the `vitals`, which the `handle` shows. Beside the cycle, `schedules` enqueues what users' schedules
// send.
mod database_backoff;
mod denials;
mod error;
mod handle;
mod lease;
mod limit;
#[cfg(feature = "log")]
mod log;
mod lookout;
#[cfg(feature = "postgres")]
mod notify;
mod outbox_table;
mod pace;
mod program;
mod relay;
mod rows;
mod schedules;
mod secret;
mod sender;
mod side_tables;
mod standby;
mod term;
mod vitals;

pub use error::RelayError;
pub use handle::{RelayHandle, RelayStatus};
pub use limit::DestinationLimit;
#[cfg(feature = "log")]
pub use log::{
    Backfill, BackfillChange, BackfillState, BackfillStatus, Capture, LogAdmin, LogError,
    LogProblem, LogStatus,
};
pub use relay::Relay;
pub use rows::admin::{Counts, OutboxAdmin, OutboxRow, RowContent, RowFilter, RowState};
pub use schedules::ScheduleStatus;
pub use surehop_producer::*;
pub use vitals::LogState;

/// What the two programs and the test harness need beyond the API. It may change in any release.
#[doc(hidden)]
pub mod internal {
    #[cfg(feature = "log")]
    pub use crate::log::UNGUARDED;
    pub use crate::pace::Pacing;
    pub use crate::program::{exit_after_signal, is_typed, read_settings_file, with_tls_files};
    pub use crate::rows::store::{Obstacle, read_messages};
    pub use crate::rows::timer_key::timer_name;
    pub use crate::secret::Secret;
}
