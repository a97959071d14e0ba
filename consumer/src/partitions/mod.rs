//! Consumes a partitioned queue: an ordered consumer for each partition, and one for the `intake`.
//!
//! Instances hear of each other by a `roll_call`, and each works out the same `shares` from that. It
//! subscribes to its own share and pauses the rest. That only spreads the work: order rests on the
//! broker, which gives a partition to one consumer at a time however the instances disagree.

mod intake;
mod roll_call;
mod shares;

use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::FusedFuture;
use metrics::{Gauge, gauge};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tracing::{Instrument, info, info_span};

use crate::assembly::Assembly;
use crate::control::Tuning;
use crate::dispatch::PREFETCH_PER_HANDLER;
use crate::{ConsumeError, ConsumerStatus, Control};
use roll_call::RollCall;

struct Partitions<'a> {
    whole: &'a Assembly,
    intake: Control,
    /// By number, less one.
    controls: Vec<Control>,
    /// `None` until the first roll call has ended.
    share: Option<Vec<u16>>,
    held_gauge: Gauge,
}

pub(crate) async fn run(whole: &Assembly, count: u16) -> Result<(), ConsumeError> {
    let changed = Arc::new(Notify::new());
    let control = || Control::new(Some(changed.clone()));
    let mut partitions = Partitions {
        whole,
        intake: control(),
        controls: (0..count).map(|_| control()).collect(),
        share: None,
        held_gauge: gauge!("surehop_partitions_held", "queue" => whole.queue.name().to_owned()),
    };
    let mut tuning = whole.control().tuning();
    partitions.steer(&tuning.borrow_and_update());
    let mut running = JoinSet::new();
    let intake = intake::event_loop(whole, partitions.intake.clone());
    running.spawn(intake.run(whole.grace).instrument(info_span!("intake")));

    let (me, (members, mut roll)) = (fastrand::u64(..), watch::channel(Vec::new()));
    let roll_call = RollCall::new(whole, me, members);
    let mut roll_call = pin!(roll_call.run(partitions.intake.clone()).fuse());
    let (mut first_error, mut is_stopping) = (None, false);
    loop {
        tokio::select! {
            biased;
            () = &mut roll_call => {}
            () = whole.control().stopping().cancelled(), if !is_stopping => {
                is_stopping = true;
                partitions.all().for_each(Control::stop);
            }
            ended = running.join_next() => match ended {
                None => break,
                Some(Err(ended)) if ended.is_panic() => std::panic::resume_unwind(ended.into_panic()),
                Some(result) => {
                    first_error = first_error.or(result.ok().and_then(Result::err));
                    whole.control().stop();
                }
            },
            _ = tuning.changed() => partitions.steer(&tuning.borrow_and_update()),
            Ok(()) = roll.changed(), if !is_stopping => {
                let share = shares::of(me, &roll.borrow_and_update(), count);
                info!(instances = roll.borrow().len(), ?share, "the partitions are shared out");
                let is_first = partitions.share.replace(share).is_none();
                partitions.steer(&tuning.borrow());
                if is_first {
                    partitions.start(&mut running);
                }
            }
            () = changed.notified() => {}
        }
        partitions.report();
    }
    partitions.held_gauge.set(0);
    // The others need not wait to find out that this one has gone.
    if !roll_call.is_terminated() {
        roll_call.await;
    }
    first_error.map_or(Ok(()), Err)
}

impl Partitions<'_> {
    fn all(&self) -> impl Iterator<Item = &Control> {
        self.controls.iter().chain([&self.intake])
    }

    /// Only once the intake's consumer has found the number of partitions right.
    fn start(&self, running: &mut JoinSet<Result<(), ConsumeError>>) {
        for (number, control) in (1..).zip(&self.controls) {
            let event_loop =
                self.whole.event_loop(self.whole.queue.partition(number), control.clone());
            running.spawn(
                event_loop.run(self.whole.grace).instrument(info_span!("partition", number)),
            );
        }
    }

    /// Passes the user's settings on, and pauses each partition that is not in the share.
    fn steer(&self, whole: &Tuning) {
        self.intake.tune(|tuning| *tuning = intake::tuning(whole.paused));
        // All the partitions together fetch as much as a plain queue would.
        let slots = whole.concurrency.saturating_mul(self.whole.rules.batch_size);
        let each = (slots.saturating_mul(PREFETCH_PER_HANDLER) / self.controls.len()).max(slots);
        let prefetch = whole.prefetch.or(Some(u16::try_from(each.max(2)).unwrap_or(u16::MAX)));
        // Twice its even part. With more, messages would wait for a handler where no dispatcher sees
        // how long they do, and so would not fetch fewer.
        let held = self.share.as_ref().map_or(0, Vec::len).max(1);
        let concurrency = whole.concurrency.saturating_mul(2).div_ceil(held).min(whole.concurrency);
        for (number, control) in (1..).zip(&self.controls) {
            let is_ours = self.share.as_ref().is_some_and(|share| share.contains(&number));
            let paused = whole.paused || !is_ours;
            control
                .tune(|tuning| *tuning = Tuning { paused, prefetch, concurrency, ..whole.clone() });
        }
    }

    fn report(&self) {
        let whole = self.whole.control();
        let active = (1..).zip(&self.controls).filter(|(_, control)| control.is_active());
        let held: Vec<u16> = active.map(|(number, _)| number).collect();
        let status = self.status(!held.is_empty());
        self.held_gauge.set(held.len() as f64);
        whole.report_partitions(held);
        whole.report(status);
    }

    fn status(&self, holds_any: bool) -> ConsumerStatus {
        use ConsumerStatus::*;
        let whole = self.whole.control();
        let any = |status| self.all().any(|control| control.status() == status);
        if whole.stopping().is_cancelled() {
            Draining
        } else if self.share.is_none() || self.intake.status() == Connecting {
            Connecting
        } else if whole.tuning().borrow().paused {
            if self.all().all(|control| control.status() == Paused) { Paused } else { Draining }
        } else if any(BreakerOpen) {
            BreakerOpen
        } else if any(Waiting) {
            Waiting
        } else if holds_any {
            Consuming
        } else if any(Connecting) {
            Connecting
        } else {
            Standby
        }
    }
}
