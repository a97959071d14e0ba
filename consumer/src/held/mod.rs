//! Keys that wait in the database, behind a message that is parked or has a long backoff.
//!
//! The `table` is a queue for each key, and a key is held while it has a row. The `gate` stops each
//! arrival of such a key, and the `store` adds it at the key's end. Any instance may `replay` a key's
//! first row, its *head*, under a `lease`, and deletes it when it is handled. So releasing a key is no
//! step of its own, and cannot race with an arrival. `pace` shares the work between
//! replays and the queue, and `admin` is the operator's side.

mod admin;
mod envelope;
mod gate;
mod lease;
mod lookups;
mod pace;
mod parts;
mod replay;
mod store;
mod table;

use std::sync::Arc;

pub use admin::{HeldCounts, HeldFilter, HeldKey};
pub use table::HeldKeys;

use crate::settings::Holding;
use gate::HeldKeyGate;
use lookups::Lookups;
use store::Store;

pub(crate) fn open(table: HeldKeys, vhost: &str, queue: &str) -> Holding {
    let store = Arc::new(Store::new(table.clone(), vhost, queue));
    let lookups = Lookups::start(table, store.queue_hash);
    Holding {
        gate: Arc::new(HeldKeyGate { lookups, store: store.clone() }),
        store: store.clone(),
        replay: Box::new(|replays| Box::pin(replay::run(store, replays))),
    }
}
