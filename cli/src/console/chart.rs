use std::time::Duration;

use super::figures::{HISTORY, Reading};
use crate::internal::span;

/// The size of the SVG's view box.
const WIDTH: f64 = 300.0;
const HEIGHT: f64 = 60.0;
/// A chart spans at least this long, so that a new console's few points are not stretched over it.
const SHORTEST_PERIOD: Duration = Duration::from_secs(60);
/// A line does not bridge a pause that is longer than this, and than three of the pause before it.
const LONGEST_BRIDGED: Duration = Duration::from_secs(10);

pub(super) struct Chart {
    pub title: &'static str,
    /// To what it counts.
    pub link: &'static str,
    pub now: String,
    pub caption: String,
    /// The points of a line and of the area under it, for each stretch without an outage.
    pub stretches: Vec<(String, String)>,
    pub alarming: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
struct Point {
    age: Duration,
    value: u64,
}

impl Chart {
    /// Charts the number that `figure` takes from each point of `reading`.
    pub fn new<T, P>(
        (title, link): (&'static str, &'static str),
        reading: &Reading<T, P>,
        figure: fn(&P) -> u64,
        alarm_from: Option<u64>,
        show: fn(u64) -> String,
    ) -> Self {
        let counts =
            reading.history.iter().map(|(at, point)| (at.elapsed(), point.as_ref().map(figure)));
        let stretches = stretches(counts);
        let points = stretches.concat();
        // After a failed count, the last point is out of date.
        let now = reading.value().and(points.last());
        let stale_for = now.and(reading.stale_for());
        let right_edge =
            now.filter(|_| stale_for.is_none()).map_or(Duration::ZERO, |point| point.age);
        let oldest = points.first().map_or(Duration::ZERO, |point| point.age);
        let period = oldest.saturating_sub(right_edge).clamp(SHORTEST_PERIOD, HISTORY);
        let peak = points.iter().map(|point| point.value).max().unwrap_or(0);

        let x = |point: &Point| {
            WIDTH * (1.0 - point.age.saturating_sub(right_edge).div_duration_f64(period))
        };
        let y =
            |point: &Point| HEIGHT - 2.0 - (HEIGHT - 6.0) * point.value as f64 / peak.max(1) as f64;
        let draw = |stretch: &Vec<Point>| {
            let line = String::from_iter(
                stretch.iter().map(|point| format!("{:.1},{:.1} ", x(point), y(point))),
            );
            let area = format!(
                "{:.1},{HEIGHT} {line}{:.1},{HEIGHT}",
                x(stretch.first()?),
                x(stretch.last()?)
            );
            Some((line, area))
        };
        Self {
            title,
            link,
            now: now.map_or_else(|| "—".into(), |point| show(point.value)),
            caption: match stale_for {
                _ if points.is_empty() => "no figures".into(),
                Some(age) => format!("as of {} ago", span(age)),
                None => format!("peak {} in the last {}", show(peak), span(period)),
            },
            stretches: stretches.iter().filter_map(draw).collect(),
            alarming: now.zip(alarm_from).is_some_and(|(now, alarm_from)| now.value >= alarm_from),
        }
    }
}

/// Splits the counts, oldest first, where one failed or none came.
fn stretches(counts: impl Iterator<Item = (Duration, Option<u64>)>) -> Vec<Vec<Point>> {
    let (mut stretches, mut current) = (Vec::new(), Vec::<Point>::new());
    let (mut last_age, mut last_pause) = (None::<Duration>, Duration::ZERO);
    for (age, value) in counts {
        let pause = last_age.map_or(Duration::ZERO, |last| last.saturating_sub(age));
        if value.is_none() || pause > LONGEST_BRIDGED.max(last_pause * 3) {
            stretches.push(std::mem::take(&mut current));
        }
        current.extend(value.map(|value| Point { age, value }));
        (last_age, last_pause) = (Some(age), pause);
    }
    stretches.push(current);
    stretches.retain(|stretch| !stretch.is_empty());
    stretches
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lengths(counts: &[(u64, Option<u64>)]) -> Vec<usize> {
        let counts = counts.iter().map(|&(age, value)| (Duration::from_secs(age), value));
        stretches(counts).iter().map(Vec::len).collect()
    }

    #[test]
    fn no_line_crosses_a_failure_or_a_silence() {
        let one = Some(1);
        assert_eq!(lengths(&[(8, one), (6, one), (4, None), (2, None), (0, one)]), [2, 1]);
        assert_eq!(lengths(&[(64, one), (62, one), (2, one), (0, one)]), [2, 2]);
        assert_eq!(
            lengths(&[(120, one), (90, one), (60, one), (30, one)]),
            [1, 3],
            "a slow count is no outage"
        );
    }
}
