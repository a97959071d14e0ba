//! The steps of the run on this thread: as a digest to compare, and as lines to read.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use tracing_subscriber::fmt::format::Writer;

thread_local! {
    static NOW: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    static DIGEST: RefCell<DefaultHasher> = RefCell::default();
    static PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// The true time since the start of the run. No process's clock need agree with it.
pub fn now() -> Duration {
    NOW.get()
}

pub fn set_now(now: Duration) {
    NOW.set(now);
}

pub fn step(what: &str, detail: impl Hash + fmt::Debug) {
    DIGEST.with_borrow_mut(|digest| (now(), what, &detail).hash(digest));
    tracing::info!(target: "step", "{what} {detail:?}");
}

/// The digest of the steps since the last call.
pub fn take_digest() -> u64 {
    DIGEST.take().finish()
}

/// tokio keeps a task's panic to itself, so each is noted here.
pub fn catch_panics() {
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        PANIC.with_borrow_mut(|first| _ = first.get_or_insert_with(|| panic.to_string()));
    }));
}

pub fn take_panic() -> Option<String> {
    PANIC.take()
}

pub fn print_steps() {
    let timer: fn(&mut Writer<'_>) -> fmt::Result =
        |out| write!(out, "{:7.3}", now().as_secs_f64());
    tracing_subscriber::fmt().with_timer(timer).with_ansi(false).with_target(false).init();
}
