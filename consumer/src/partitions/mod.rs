//! Consumes a partitioned queue: an ordered consumer for each partition, and one for the `intake`.
//!
//! Instances hear of each other by a `roll_call`, and each works out the same `shares` from that. It
//! subscribes to its own share and pauses the rest. That only spreads the work: order rests on the
//! broker, which gives a partition to one consumer at a time however the instances disagree. During
//! an alarm, the `bypass` takes the intake's place.

mod bypass;
mod intake;
mod roll_call;
mod shares;
mod stand_in;

use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{Fuse, FusedFuture};
use metrics::{Gauge, gauge};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::{Instrument, info, info_span, warn};

use crate::control::Tuning;
use crate::dispatch::PREFETCH_PER_HANDLER;
use crate::engine::{Job, Wiring};
use crate::{ConsumeError, ConsumerStatus, Control, Queue};
use bypass::Alarm;
use roll_call::{Roll, RollCall};
pub(crate) use stand_in::ParksStandIns;

type Running = JoinSet<Result<(), ConsumeError>>;

struct Partitions<'a> {
    wiring: &'a Wiring,
    job: &'a Job,
    intake: Control,
    /// One for each partition, in the order of their numbers.
    controls: Vec<Control>,
    /// The partitions that this instance should have. `None` until the first roll call has ended.
    share: Option<Vec<u16>>,
    /// It takes the place of the share during an alarm: the partitions that still have messages.
    unemptied: Option<Vec<u16>>,
    /// From the first alarm on.
    bypass: Option<Control>,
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
        unemptied: None,
        bypass: None,
        gauge: gauge!("surehop_partitions_held", "queue" => wiring.queue.name().to_owned()),
    };
    let mut tuning = whole.tuning();
    partitions.steer(&tuning.borrow_and_update());
    let mut running = Running::new();
    let alarm_sender = watch::Sender::new(Alarm::Unknown);
    let mut alarm = alarm_sender.subscribe();
    let intake = intake::event_loop(wiring, &job.rules, partitions.intake.clone(), alarm.clone());
    running.spawn(intake.run(wiring.grace).instrument(info_span!("intake")));

    let (roll_sender, mut roll) = watch::channel(Roll::default());
    let roll_call = RollCall::new(wiring, roll_sender, alarm_sender.clone());
    let mut roll_call = pin!(roll_call.run(partitions.intake.clone()).fuse());
    let mut looking = pin!(Fuse::terminated());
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
                let Roll { me, all } = roll.borrow_and_update().clone();
                let share = shares::of(me, &all, count);
                info!(instances = all.len(), ?share, "the partitions are shared out");
                let is_first = partitions.share.replace(share).is_none();
                partitions.steer(&tuning.borrow());
                if is_first {
                    partitions.start(&mut running);
                }
            }
            Ok(()) = alarm.changed(), if !is_stopping => {
                if *alarm.borrow_and_update() == Alarm::On {
                    partitions.begin_bypass(new_control, &mut running);
                    looking.set(find_unemptied(wiring, partitions.controls.clone()).fuse());
                } else {
                    partitions.unemptied = None;
                    looking.set(Fuse::terminated());
                }
                partitions.steer(&tuning.borrow());
            }
            unemptied = &mut looking => {
                partitions.unemptied = Some(unemptied);
                partitions.steer(&tuning.borrow());
                looking.set(find_unemptied(wiring, partitions.controls.clone()).fuse());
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

/// The partitions in which messages wait, or of which this instance has some unacked.
async fn find_unemptied(wiring: &Wiring, controls: Vec<Control>) -> Vec<u16> {
    sleep(bypass::LOOK_EVERY).await;
    let mut unemptied = Vec::new();
    for (number, control) in (1..).zip(controls) {
        let name = Queue::partition_name(wiring.queue.name(), number);
        let counts = bypass::counts(&wiring.broker, &name).await;
        if counts.is_none_or(|counts| counts.messages > 0) || control.has_deliveries() {
            unemptied.push(number);
        }
    }
    unemptied
}

impl Partitions<'_> {
    fn all(&self) -> impl Iterator<Item = &Control> {
        self.controls.iter().chain([&self.intake]).chain(&self.bypass)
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

    fn begin_bypass(&mut self, new_control: impl Fn() -> Control, running: &mut Running) {
        warn!(
            "the broker has an alarm, so one instance handles the intake's messages until that ends"
        );
        self.unemptied = Some(self.share.clone().unwrap_or_default());
        if self.bypass.is_none() {
            let control = self.bypass.insert(new_control());
            control.pause();
            let event_loop = bypass::event_loop(self.wiring, self.job, control.clone());
            running.spawn(event_loop.run(self.wiring.grace).instrument(info_span!("bypass")));
        }
    }

    /// Passes the user's settings on, and pauses each partition that is not in the share.
    fn steer(&self, whole: &Tuning) {
        let has_alarm = self.unemptied.is_some();
        self.intake.tune(|tuning| *tuning = intake::tuning(whole.paused || has_alarm));
        if let Some(bypass) = &self.bypass {
            bypass.tune(|tuning| {
                *tuning = Tuning { paused: whole.paused || !has_alarm, ..whole.clone() }
            });
        }
        let share = self.unemptied.as_deref().or(self.share.as_deref()).unwrap_or_default();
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
        } else if self.share.is_none() && self.intake.status() == Waiting {
            Waiting
        } else if self.share.is_none() || self.intake.status() == Connecting {
            Connecting
        } else if whole.tuning().borrow().paused {
            if self.all().all(|control| control.status() == Paused) { Paused } else { Draining }
        } else if any(BreakerOpen) {
            BreakerOpen
        } else if any(Waiting) {
            Waiting
        } else if has_a_partition || self.bypass.as_ref().is_some_and(Control::is_active) {
            Consuming
        } else if any(Connecting) {
            Connecting
        } else {
            Standby
        }
    }
}
