use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use surehop_consumer::shutdown_signal;

/// What a shell reports for a program that Ctrl-C has ended.
const ENDED_BY_SIGNAL: i32 = 130;

static JOBS: AtomicUsize = AtomicUsize::new(0);
static WAS_SIGNALLED: AtomicBool = AtomicBool::new(false);

/// While one lives, a first Ctrl-C or SIGTERM only asks the job to stop, so that it can say how far
/// it came.
pub struct Interruptible(());

impl Interruptible {
    pub fn begin() -> Self {
        static LISTEN: Once = Once::new();
        LISTEN.call_once(|| {
            let mut next = shutdown_signal().ok();
            tokio::spawn(async move {
                while let Some(signal) = next.take() {
                    signal.await;
                    let is_second = WAS_SIGNALLED.swap(true, Relaxed);
                    if is_second || JOBS.load(Relaxed) == 0 {
                        std::process::exit(ENDED_BY_SIGNAL);
                    }
                    next = shutdown_signal().ok();
                }
            });
        });
        JOBS.fetch_add(1, Relaxed);
        Self(())
    }

    pub fn was_interrupted() -> bool {
        WAS_SIGNALLED.load(Relaxed)
    }
}

impl Drop for Interruptible {
    fn drop(&mut self) {
        JOBS.fetch_sub(1, Relaxed);
    }
}
