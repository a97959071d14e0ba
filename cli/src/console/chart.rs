use std::time::Duration;

use super::figures::{HISTORY, Reading};
use crate::internal::span;

/// The size of the SVG's view box.
const WIDTH: f64 = 300.0;
const HEIGHT: f64 = 60.0;
/// A chart spans at least this long, so that a new console's few points are not stretched over it.
const SHORTEST_PERIOD: Duration = Duration::from_secs(60);

pub(super) struct Chart {
    pub title: &'static str,
    pub now: String,
    pub caption: String,
    pub line: String,
    pub area: String,
    pub alarming: bool,
}

struct Point {
    age: Duration,
    value: u64,
}

impl Chart {
    /// Charts the number that `figure` takes from each point of `reading`.
    pub fn new<T, P>(
        title: &'static str,
        reading: &Reading<T, P>,
        figure: fn(&P) -> u64,
        alarm_from: Option<u64>,
        show: fn(u64) -> String,
    ) -> Self {
        let points: Vec<_> = reading
            .history
            .iter()
            .map(|(at, figures)| Point { age: at.elapsed(), value: figure(figures) })
            .collect();
        let oldest = points.first().map_or(Duration::ZERO, |point| point.age);
        let newest = points.last().map_or(Duration::ZERO, |point| point.age);
        let period = oldest.saturating_sub(newest).clamp(SHORTEST_PERIOD, HISTORY);
        let peak = points.iter().map(|point| point.value).max().unwrap_or(0);

        let x = |age: Duration| WIDTH * (1.0 - age.saturating_sub(newest).div_duration_f64(period));
        let y = |value: u64| HEIGHT - 2.0 - (HEIGHT - 6.0) * value as f64 / peak.max(1) as f64;
        let line: String = points
            .iter()
            .map(|point| format!("{:.1},{:.1} ", x(point.age), y(point.value)))
            .collect();

        // After a failed count, the last point is out of date.
        let now = reading.value().and(points.last()).map(|point| point.value);
        Self {
            title,
            now: now.map_or_else(|| "—".into(), show),
            caption: if points.is_empty() {
                "no figures".into()
            } else {
                format!("peak {} in the last {}", show(peak), span(period))
            },
            area: format!("{:.1},{HEIGHT} {line}{WIDTH},{HEIGHT}", x(oldest)),
            line,
            alarming: now.zip(alarm_from).is_some_and(|(now, alarm_from)| now >= alarm_from),
        }
    }
}
