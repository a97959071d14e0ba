//! Throwaway names, databases and servers for surehop's own tests. Everything here panics on
//! failure, and cleans up when it is dropped.

mod certificates;
mod database;
mod fragments;
mod managed;
mod process;
mod proxy;
mod sandbox;
mod server;
mod tap;

use std::time::Duration;

use surehop_producer::Redis;
use tokio::time::{Instant, sleep, timeout};

pub use certificates::Certificates;
pub use database::{Engine, TestDatabase, Transaction};
pub use fragments::Fragments;
pub use managed::ManagedBroker;
pub use nix::sys::signal::Signal;
pub use process::{Process, memory, node, python};
pub use proxy::{Link, Proxy};
pub use sandbox::Sandbox;
pub use server::{Server, Servers, claim_ports};
pub use tap::{Arrival, Tap};

/// How long a test waits for something that should happen. It bounds a failure, and measures nothing.
pub const PATIENCE: Duration = Duration::from_secs(90);

const HOW_TO_START: &str = "run the tests with `./dev test`, which starts private servers";

/// So many milliseconds.
pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// So many seconds.
pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// A name that no other test or run uses, fit for a queue, a key or a database.
pub fn unique(label: &str) -> String {
    format!("test_{label}_{:012x}", fastrand::u64(..1 << 48))
}

/// Tests read no variable that a production address could be in.
fn address(server: &str, usual: &str) -> String {
    std::env::var(format!("SUREHOP_TEST_{server}_URL")).unwrap_or_else(|_| usual.to_owned())
}

/// The broker that tests share, and must not break.
pub fn amqp_url() -> String {
    address("AMQP", "amqp://127.0.0.1:5672")
}

/// The Redis that tests share, and must not break.
pub fn redis_url() -> String {
    address("REDIS", "redis://127.0.0.1:6379")
}

/// A link to the shared Redis. Give every key an expiry.
pub async fn redis() -> Redis {
    let redis = Redis::connect_on_use(&redis_url()).unwrap().timeout(PATIENCE);
    Redis::connect(&redis_url()).await.unwrap_or_else(|error| panic!("{error}; {HOW_TO_START}"));
    redis
}

/// Awaits something that must not hang.
pub async fn soon<T>(what: &str, future: impl Future<Output = T>) -> T {
    timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("timed out waiting for {what}"))
}

/// Waits for a condition that gives no signal.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !soon(what, holds()).await {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        sleep(millis(20)).await;
    }
}

/// Shows the product's logs in a failed test's output if `RUST_LOG` asks for them.
fn capture_logs() {
    let filter = tracing_subscriber::EnvFilter::from_default_env();
    let _ = tracing_subscriber::fmt().with_env_filter(filter).with_test_writer().try_init();
}

/// Runs async clean-up from a `Drop`, on a runtime of its own.
fn clean_up(work: impl Future<Output = ()> + Send + 'static) {
    let run = || {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        runtime.unwrap().block_on(soon("the clean-up", work));
    };
    let cleaned = std::thread::spawn(run).join();
    assert!(cleaned.is_ok() || std::thread::panicking(), "the clean-up failed");
}
