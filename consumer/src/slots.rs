//! The gate that keeps a consumer within its concurrency when handlers start from several places:
//! from each partition, or from the queue and from held keys. A dispatcher counts only its own.

use std::sync::{Mutex, PoisonError};

use futures_util::future::BoxFuture;
use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard, Semaphore, SemaphorePermit};

use crate::Control;
use crate::dispatch::RunEnd;
use crate::engine::{Ended, Gate, Run};

const MOST_SLOTS: usize = 1 << 20;

pub(crate) struct Slots {
    control: Control,
    batch_size: usize,
    free: Semaphore,
    /// How many permits there are, free or taken.
    issued: Mutex<usize>,
    /// A suspect runs alone, so it locks this for writing. Every other run locks it for reading.
    company: RwLock<()>,
}

struct Slot<'a> {
    _permit: SemaphorePermit<'a>,
    _among_others: Option<RwLockReadGuard<'a, ()>>,
    _alone: Option<RwLockWriteGuard<'a, ()>>,
}

impl Slots {
    pub fn new(control: Control, batch_size: usize) -> Self {
        Self {
            control,
            batch_size,
            free: Semaphore::new(0),
            issued: Mutex::new(0),
            company: RwLock::new(()),
        }
    }

    /// Waiters are served in order.
    async fn take(&self, alone: bool) -> Slot<'_> {
        let _permit = loop {
            self.grow();
            let permit = self.free.acquire().await.expect("nothing closes it");
            if !self.shrinks() {
                break permit;
            }
            permit.forget();
        };
        match alone {
            true => Slot { _permit, _among_others: None, _alone: Some(self.company.write().await) },
            false => Slot { _permit, _among_others: Some(self.company.read().await), _alone: None },
        }
    }

    fn wanted(&self) -> usize {
        self.control.concurrency().saturating_mul(self.batch_size).min(MOST_SLOTS)
    }

    fn grow(&self) {
        let mut issued = self.issued.lock().unwrap_or_else(PoisonError::into_inner);
        let more = self.wanted().saturating_sub(*issued);
        self.free.add_permits(more);
        *issued += more;
    }

    /// Whether the caller's permit is one too many. It then no longer counts.
    fn shrinks(&self) -> bool {
        let mut issued = self.issued.lock().unwrap_or_else(PoisonError::into_inner);
        let is_extra = *issued > self.wanted();
        *issued -= usize::from(is_extra);
        is_extra
    }
}

impl Gate for Slots {
    fn pass<'a>(&'a self, run: Run<'a>) -> BoxFuture<'a, Ended> {
        Box::pin(async move {
            let taking = self.take(run.work.received.is_suspect());
            let Some(_slot) = run.session.draining.run_until_cancelled(taking).await else {
                return RunEnd::NotRun.into();
            };
            run.proceed().await
        })
    }
}
