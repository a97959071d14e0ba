//! Turns the rounds of a measurement into the figures that are printed.

use std::time::Duration;

use crate::speed::{PARTS, Speed};

const CONFIDENCE: f64 = 0.95;

/// The median of some values, and an interval that holds the true one.
#[derive(Clone, Copy)]
pub struct Estimate {
    pub median: f64,
    pub low: f64,
    pub high: f64,
}

impl Estimate {
    /// It assumes no distribution. With fewer than nine values, the interval is their whole range.
    pub fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let mut sorted = Vec::from_iter(values);
        sorted.sort_by(f64::total_cmp);
        let (count, outside) = (sorted.len(), outside_at_each_end(sorted.len()));
        Self { median: sorted[count / 2], low: sorted[outside], high: sorted[count - 1 - outside] }
    }

    pub fn of_rate(rounds: &[Speed]) -> Self {
        Self::of(rounds.iter().map(|speed| speed.per_second))
    }
}

/// Each value falls below the true median as a tossed coin falls on one side.
fn outside_at_each_end(count: usize) -> usize {
    let mut chance_of_exactly = 0.5_f64.powi(count as i32);
    let mut chance_of_at_most = chance_of_exactly;
    for below in 1..=count {
        chance_of_exactly *= (count + 1 - below) as f64 / below as f64;
        chance_of_at_most += chance_of_exactly;
        if 2.0 * chance_of_at_most > 1.0 - CONFIDENCE {
            return below - 1;
        }
    }
    0
}

/// Prints the median rate, the processor's time for a message, and each round's rate.
pub fn report_speed(what: &str, rounds: &[Speed]) {
    let Estimate { median, low, high } = Estimate::of_rate(rounds);
    let times = PARTS.iter().enumerate().map(|(part, (name, _))| {
        format!("{name} {:.1}", Estimate::of(rounds.iter().map(|speed| speed.micros[part])).median)
    });
    let times = Vec::from_iter(times).join(", ");
    println!("{what:<52} {median:>6.0}/s ({low:.0}-{high:.0}); µs each: {times}");
    if rounds.len() > 1 {
        let rates = rounds.iter().map(|speed| format!("{:.1}", speed.per_second / 1e3));
        println!("    rounds, in thousands: {}", Vec::from_iter(rates).join(" "));
    }
}

/// Prints the same, and the median of each round's ratio to that round's baseline.
pub fn report_ratio(what: &str, rounds: &[Speed], baseline: &str, baselines: &[Speed]) {
    report_speed(what, rounds);
    let ratios = rounds.iter().zip(baselines).map(|(own, other)| own.per_second / other.per_second);
    let Estimate { median, low, high } = Estimate::of(ratios);
    let other = Estimate::of_rate(baselines).median;
    println!("    {median:.2} ({low:.2}-{high:.2}) of {baseline} at {other:.0}/s");
}

/// Prints the median, the 99th percentile and the worst.
pub fn report_times(what: &str, mut times: Vec<Duration>) {
    times.sort();
    let at = |share: f64| times[((times.len() - 1) as f64 * share) as usize].as_secs_f64() * 1e3;
    println!(
        "{what:<52} p50 {:.1} ms, p99 {:.1} ms, worst {:.1} ms, of {}",
        at(0.5),
        at(0.99),
        at(1.0),
        times.len()
    );
}
