use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use surehop_consumer::shutdown_signal;

static JOBS: AtomicUsize = AtomicUsize::new(0);
static HAS_COME: AtomicBool = AtomicBool::new(false);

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
                    if JOBS.load(Relaxed) == 0 || HAS_COME.swap(true, Relaxed) {
                        std::process::exit(130);
                    }
                    next = shutdown_signal().ok();
                }
            });
        });
        JOBS.fetch_add(1, Relaxed);
        Self(())
    }

    pub fn was_interrupted() -> bool {
        HAS_COME.load(Relaxed)
    }
}

impl Drop for Interruptible {
    fn drop(&mut self) {
        JOBS.fetch_sub(1, Relaxed);
    }
}
