use std::fmt;
use std::str::FromStr;
use std::time::Duration;

const MAX_COUNT: u32 = 10_000_000;
const SHORTEST_WINDOW: Duration = Duration::from_millis(1);
const LONGEST_WINDOW: Duration = Duration::from_secs(366 * 86_400);

/// So many in so much time. It reads and prints as `100/1s`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rate {
    count: u32,
    window: Duration,
}

/// A rate that surehop does not take.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("invalid rate: {0}")]
pub struct InvalidRate(String);

impl Rate {
    /// `count` from 1 to 10,000,000 in a `window` from 1 ms to 366 days.
    pub fn new(count: u32, window: Duration) -> Result<Self, InvalidRate> {
        if !(1..=MAX_COUNT).contains(&count) {
            return Err(InvalidRate(format!(
                "the count is {count}, and must be from 1 to {MAX_COUNT}"
            )));
        }
        if !(SHORTEST_WINDOW..=LONGEST_WINDOW).contains(&window) {
            return Err(InvalidRate(format!(
                "the window is {window:?}, and must be from 1ms to 366d"
            )));
        }
        Ok(Self { count, window })
    }

    /// How many.
    pub fn count(self) -> u32 {
        self.count
    }

    /// In how much time.
    pub fn window(self) -> Duration {
        self.window
    }
}

impl FromStr for Rate {
    type Err = InvalidRate;

    fn from_str(text: &str) -> Result<Self, InvalidRate> {
        let invalid =
            |problem: String| InvalidRate(format!("{text:?}: {problem}; write it like 100/1s"));
        let (count, window) = text.split_once('/').ok_or_else(|| invalid("no slash".into()))?;
        let count = count.trim().parse().map_err(|error| invalid(format!("the count: {error}")))?;
        let window = window.trim();
        let one = if window.starts_with(char::is_alphabetic) { "1" } else { "" };
        let window = surehop_core::internal::parse_duration(&format!("{one}{window}"))
            .map_err(|error| invalid(format!("the window: {error}")))?;
        Self::new(count, window)
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.count, humantime::format_duration(self.window))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_rate_reads_back_as_printed() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let window = Duration::from_millis(rng.u64(1..366 * 86_400_000));
            let rate = Rate::new(rng.u32(1..=MAX_COUNT), window).unwrap();
            assert_eq!(rate.to_string().parse(), Ok(rate));
        }
        assert_eq!(" 5 / s ".parse(), Rate::new(5, Duration::from_secs(1)));
    }

    #[test]
    fn zero_and_overflow_are_refused_by_name() {
        for (text, named) in [
            ("0/1s", "count"),
            ("-1/1s", "count"),
            ("99999999999/1s", "count"),
            ("1/0s", "window"),
            ("1/400d", "window"),
            ("1/99999999999999999999s", "window"),
            ("1/", "window"),
            ("100", "slash"),
        ] {
            let error = text.parse::<Rate>().unwrap_err().to_string();
            assert!(error.contains(named), "{text}: {error}");
        }
    }
}
