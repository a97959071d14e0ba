use std::time::Duration;

use super::figures::{HISTORY, Reading};
use crate::internal::span;

/// The size of the SVG's view box.
const WIDTH: f64 = 300.0;
const HEIGHT: f64 = 60.0;
/// Room for the line's thickness.
const TOP_MARGIN: f64 = 4.0;
const BOTTOM_MARGIN: f64 = 2.0;
/// A chart spans at least this long, so that a new console's few points are not stretched over it.
const SHORTEST_PERIOD: Duration = Duration::from_secs(60);
/// A line breaks at a pause between counts that is longer than this, and also more than three times
/// as long as the pause before it.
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

/// Where points go in the view box.
struct Scale {
    /// The age of a point at the right edge.
    right_edge: Duration,
    period: Duration,
    peak: u64,
}

impl Scale {
    fn x(&self, point: &Point) -> f64 {
        let from_the_right =
            point.age.saturating_sub(self.right_edge).div_duration_f64(self.period);
        WIDTH * (1.0 - from_the_right)
    }

    fn y(&self, point: &Point) -> f64 {
        let share_of_peak = point.value as f64 / self.peak.max(1) as f64;
        HEIGHT - BOTTOM_MARGIN - (HEIGHT - TOP_MARGIN - BOTTOM_MARGIN) * share_of_peak
    }

    /// The points of a stretch's line, and of the area under it.
    fn draw(&self, stretch: &[Point]) -> Option<(String, String)> {
        let (left, right) = (self.x(stretch.first()?), self.x(stretch.last()?));
        let line: String = stretch
            .iter()
            .map(|point| format!("{:.1},{:.1} ", self.x(point), self.y(point)))
            .collect();
        let area = format!("{left:.1},{HEIGHT} {line}{right:.1},{HEIGHT}");
        Some((line, area))
    }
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
        // A fresh line ends at the right edge, and a stale one falls behind it.
        let right_edge =
            now.filter(|_| stale_for.is_none()).map_or(Duration::ZERO, |point| point.age);
        let oldest = points.first().map_or(Duration::ZERO, |point| point.age);
        let period = oldest.saturating_sub(right_edge).clamp(SHORTEST_PERIOD, HISTORY);
        let peak = points.iter().map(|point| point.value).max().unwrap_or(0);

        let scale = Scale { right_edge, period, peak };
        Self {
            title,
            link,
            now: now.map_or_else(|| "—".into(), |point| show(point.value)),
            caption: match stale_for {
                _ if points.is_empty() => "no figures".into(),
                Some(age) => format!("as of {} ago", span(age)),
                None => format!("peak {} in the last {}", show(peak), span(period)),
            },
            stretches: stretches.iter().filter_map(|stretch| scale.draw(stretch)).collect(),
            alarming: now.zip(alarm_from).is_some_and(|(now, alarm_from)| now.value >= alarm_from),
        }
    }
}

/// Splits the counts, oldest first, where one failed or none came.
fn stretches(counts: impl Iterator<Item = (Duration, Option<u64>)>) -> Vec<Vec<Point>> {
    let mut stretches = Vec::new();
    let mut current: Vec<Point> = Vec::new();
    let mut last_age: Option<Duration> = None;
    let mut last_pause = Duration::ZERO;
    for (age, value) in counts {
        let pause = last_age.map_or(Duration::ZERO, |last| last.saturating_sub(age));
        if value.is_none() || pause > LONGEST_BRIDGED.max(last_pause * 3) {
            stretches.push(std::mem::take(&mut current));
        }
        current.extend(value.map(|value| Point { age, value }));
        last_age = Some(age);
        last_pause = pause;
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
