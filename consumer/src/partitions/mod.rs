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

use crate::control::Tuning;
use crate::dispatch::PREFETCH_PER_HANDLER;
use crate::engine::{Job, Wiring};
use crate::{ConsumeError, ConsumerStatus, Control};
use roll_call::RollCall;

type Running = JoinSet<Result<(), ConsumeError>>;

struct Partitions<'a> {
    wiring: &'a Wiring,
    job: &'a Job,
    intake: Control,
    /// One for each partition, in the order of their numbers.
    controls: Vec<Control>,
    /// The partitions that this instance should have. `None` until the first roll call has ended.
    share: Option<Vec<u16>>,
    /// How many it has.
    gauge: Gauge,
}

pub(crate) async fn run(wiring: &Wiring, job: &Job, count: u16) -> Result<(), ConsumeError> {
    let whole = &wiring.control;
    let changed = Arc::new(Notify::new());
    let new_control = || Control::new(Some(changed.clone()));
    let mut partitions = Partitions {
        wiring,
        job,
        intake: new_control(),
        controls: (0..count).map(|_| new_control()).collect(),
        share: None,
        gauge: gauge!("surehop_partitions_held", "queue" => wiring.queue.name().to_owned()),
    };
    let mut tuning = whole.tuning();
    partitions.steer(&tuning.borrow_and_update());
    let mut running = Running::new();
    let intake = intake::event_loop(wiring, &job.rules, partitions.intake.clone());
    running.spawn(intake.run(wiring.grace).instrument(info_span!("intake")));

    let me = fastrand::u64(..);
    let (roll_sender, mut roll) = watch::channel(Vec::new());
    let roll_call = RollCall::new(wiring, me, roll_sender);
    let mut roll_call = pin!(roll_call.run(partitions.intake.clone()).fuse());
    let mut first_error = None;
    let mut is_stopping = false;
    loop {
        tokio::select! {
            biased;
            () = &mut roll_call => {}
            () = whole.stopping().cancelled(), if !is_stopping => {
                is_stopping = true;
                partitions.all().for_each(Control::stop);
            }
            ended = running.join_next() => match ended {
                None => break,
                Some(Err(ended)) if ended.is_panic() => std::panic::resume_unwind(ended.into_panic()),
                Some(result) => {
                    first_error = first_error.or(result.ok().and_then(Result::err));
                    whole.stop();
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
    partitions.gauge.set(0);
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

    fn numbered(&self) -> impl Iterator<Item = (u16, &Control)> {
        (1..).zip(&self.controls)
    }

    /// Call it only after the first roll call. By then the intake has checked that the queue has this
    /// number of partitions.
    fn start(&self, running: &mut Running) {
        let Self { wiring, job, .. } = self;
        for (number, control) in self.numbered() {
            let event_loop =
                wiring.event_loop(job, wiring.queue.partition(number), control.clone());
            running.spawn(event_loop.run(wiring.grace).instrument(info_span!("partition", number)));
        }
    }

    /// Passes the user's settings on, and pauses each partition that is not in the share.
    fn steer(&self, whole: &Tuning) {
        self.intake.tune(|tuning| *tuning = intake::tuning(whole.paused));
        let share = self.share.as_deref().unwrap_or_default();
        let prefetch = whole.prefetch.or_else(|| Some(self.default_prefetch(whole)));
        // A partition may run twice its even part of the handlers. With more, its messages would wait
        // at the `Slots`, where its dispatcher cannot see them wait, and would not lower the prefetch.
        let twice_even = whole.concurrency.saturating_mul(2).div_ceil(share.len().max(1));
        let concurrency = twice_even.min(whole.concurrency);
        for (number, control) in self.numbered() {
            let paused = whole.paused || !share.contains(&number);
            control
                .tune(|tuning| *tuning = Tuning { paused, prefetch, concurrency, ..whole.clone() });
        }
    }

    /// All the partitions together fetch as much as a plain queue would. But each fetches enough to
    /// keep every handler busy, as it may be the only one with messages.
    fn default_prefetch(&self, whole: &Tuning) -> u16 {
        let slots = whole.concurrency.saturating_mul(self.job.rules.batch_size);
        let even_part = slots.saturating_mul(PREFETCH_PER_HANDLER) / self.controls.len();
        u16::try_from(even_part.max(slots).max(2)).unwrap_or(u16::MAX)
    }

    fn report(&self) {
        let active = self.numbered().filter(|(_, control)| control.is_active());
        let numbers: Vec<u16> = active.map(|(number, _)| number).collect();
        let status = self.status(!numbers.is_empty());
        self.gauge.set(numbers.len() as f64);
        self.wiring.control.report_partitions(numbers);
        self.wiring.control.report(status);
    }

    fn status(&self, has_a_partition: bool) -> ConsumerStatus {
        use ConsumerStatus::*;
        let whole = &self.wiring.control;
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
        } else if has_a_partition {
            Consuming
        } else if any(Connecting) {
            Connecting
        } else {
            Standby
        }
    }
}
