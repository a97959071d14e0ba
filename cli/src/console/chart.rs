use std::time::Duration;

use super::watch::{HISTORY, Reading};
use crate::internal::span;

/// The size of the SVG's view box.
const WIDTH: f64 = 300.0;
const HEIGHT: f64 = 60.0;
/// A new console's few points fill no more of the chart than their time is worth.
const SHORTEST: Duration = Duration::from_secs(60);

pub(super) struct Chart {
    pub title: &'static str,
    pub now: String,
    pub caption: String,
    pub line: String,
    pub area: String,
    pub alarming: bool,
}

impl Chart {
    /// Of one of the two figures in `reading`.
    pub fn new<T>(
        title: &'static str,
        reading: &Reading<T>,
        figure: usize,
        alarm_from: u64,
        show: fn(u64) -> String,
    ) -> Self {
        let points: Vec<_> =
            reading.history.iter().map(|(at, figures)| (at.elapsed(), figures[figure])).collect();
        let (oldest, newest) = points
            .first()
            .zip(points.last())
            .map_or_else(Default::default, |(first, last)| (first.0, last.0));
        let (width, peak) = (
            (oldest - newest.min(oldest)).clamp(SHORTEST, HISTORY),
            points.iter().map(|point| point.1).max().unwrap_or(0),
        );
        let x = |age: Duration| WIDTH * (1.0 - age.saturating_sub(newest).div_duration_f64(width));
        let y = |value: u64| HEIGHT - 2.0 - (HEIGHT - 6.0) * value as f64 / peak.max(1) as f64;
        let line: String =
            points.iter().map(|&(age, value)| format!("{:.1},{:.1} ", x(age), y(value))).collect();
        let now = points.last().filter(|_| reading.value().is_some()).map(|point| point.1);
        Self {
            title,
            now: now.map_or_else(|| "—".into(), show),
            caption: if points.is_empty() {
                "no figures".into()
            } else {
                format!("peak {} in the last {}", show(peak), span(width))
            },
            area: format!("{:.1},{HEIGHT} {line}{WIDTH},{HEIGHT}", x(oldest)),
            line,
            alarming: now >= Some(alarm_from),
        }
    }
}
