use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Year};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use surehop_core::InvalidMessage;
use surehop_core::internal::{check_name, simulation};

const EXPRESSION: &str = "cron expression";
const LONGEST_INTERVAL: Duration = Duration::from_secs(100 * 365 * 86_400);

/// When a [`Schedule`](super::Schedule) fires.
///
/// ```
/// let mornings = surehop_producer::Timing::cron("0 9 * * MON-FRI", "Europe/Berlin")?;
/// let friday_noon = "2027-01-08T12:00:00Z".parse()?;
/// let next = mornings.times_after(friday_noon).next();
/// assert_eq!(next, Some("2027-01-11T08:00:00Z".parse()?));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone)]
pub struct Timing(Rule);

#[derive(Debug, Clone)]
enum Rule {
    Cron { expression: String, pattern: Box<Cron>, zone: TimeZone },
    Every(Duration),
}

impl Timing {
    /// Five fields, or six with the seconds first, in an IANA zone such as `Europe/Berlin` or `UTC`.
    /// An expression that never fires is refused.
    ///
    /// A time that a clock change skips fires at the end of the gap, and one that comes twice fires
    /// once. With a `*` in the hours, or with every hour, it follows elapsed time.
    pub fn cron(expression: &str, zone: &str) -> Result<Self, InvalidMessage> {
        let timing = Self::stored_cron(expression, zone)?;
        if may_count_days_as_quartz(expression) {
            let problem = format!(
                "in {expression:?}, 1 could be Sunday, as in Quartz, or Monday; name the days, as in MON-FRI"
            );
            return Err(InvalidMessage::new(EXPRESSION, problem));
        }
        if let Some(item) = step_beyond_its_field(expression) {
            let problem = format!(
                "the step of {item:?} starts afresh at the end of its field; use an interval, as in every = \"90m\""
            );
            return Err(InvalidMessage::new(EXPRESSION, problem));
        }
        let now = simulation::now();
        match timing.next(now, now) {
            Some(_) => Ok(timing),
            None => Err(InvalidMessage::new(EXPRESSION, format!("{expression:?} never fires"))),
        }
    }

    /// Every so long, from 1 s to 100 years, counted from when the schedule got this timing.
    pub fn every(interval: Duration) -> Result<Self, InvalidMessage> {
        if !(Duration::from_secs(1)..=LONGEST_INTERVAL).contains(&interval) {
            let problem = format!("{interval:?} is not from 1 s to 100 years");
            return Err(InvalidMessage::new("interval", problem));
        }
        let whole_millis = interval.as_nanos().div_ceil(1_000_000) as u64;
        Ok(Self(Rule::Every(Duration::from_millis(whole_millis))))
    }

    /// The times at which it would fire, if it were set at `start`.
    pub fn times_after(&self, start: DateTime<Utc>) -> impl Iterator<Item = DateTime<Utc>> {
        std::iter::successors(self.next(start, start), move |&last| self.next(start, last))
    }

    /// Like `cron`, but it does not search for a first time.
    #[doc(hidden)]
    pub fn stored_cron(expression: &str, zone: &str) -> Result<Self, InvalidMessage> {
        check_name(EXPRESSION, expression)?;
        check_name("time zone", zone)?;
        let fields = Vec::from_iter(expression.split_whitespace());
        let expression = fields.join(" ").to_ascii_lowercase();
        let pattern = parse_cron(&expression)?;
        let zone = find_zone(zone)?;
        Ok(Self(Rule::Cron { expression, pattern: Box::new(pattern), zone }))
    }

    /// The first time that is later than `after`, for a schedule that got this timing at `start`.
    #[doc(hidden)]
    pub fn next(&self, start: DateTime<Utc>, after: DateTime<Utc>) -> Option<DateTime<Utc>> {
        match &self.0 {
            Rule::Cron { pattern, zone, .. } => {
                let after = Timestamp::from_second(after.timestamp()).ok()?;
                let after = after.to_zoned_datetime(zone.clone());
                let next = pattern.find_next_occurrence(&after, false).ok()?;
                DateTime::from_timestamp(next.timestamp().as_second(), 0)
            }
            Rule::Every(interval) => {
                let start = DateTime::from_timestamp_millis(start.timestamp_millis())?;
                let interval = interval.as_millis() as i64;
                let passed = (after - start).num_milliseconds().max(0) / interval;
                start.checked_add_signed(TimeDelta::try_milliseconds((passed + 1) * interval)?)
            }
        }
    }

    #[doc(hidden)]
    pub fn cron_and_zone(&self) -> Option<(&str, &str)> {
        let Rule::Cron { expression, zone, .. } = &self.0 else { return None };
        Some((expression, zone.iana_name().unwrap_or("UTC")))
    }

    #[doc(hidden)]
    pub fn interval(&self) -> Option<Duration> {
        if let Rule::Every(interval) = self.0 { Some(interval) } else { None }
    }
}

/// Quartz demands a `?` for the day of the month beside a day of the week.
fn may_count_days_as_quartz(expression: &str) -> bool {
    let fields = Vec::from_iter(expression.split_whitespace());
    let [.., "?", _month, weekdays] = fields[..] else { return false };
    // What follows these signs is a count, and no day.
    let mut days = weekdays.split(',').filter_map(|item| item.split(['#', '/']).next());
    days.any(|day| day.contains(|c: char| c.is_ascii_digit()))
}

/// `*/90` in the minutes would fire every 60.
fn step_beyond_its_field(expression: &str) -> Option<&str> {
    const LENGTHS_FROM_THE_LAST: [u32; 6] = [7, 12, 31, 24, 60, 60];
    let fields = expression.split_whitespace().rev();
    fields.zip(LENGTHS_FROM_THE_LAST).find_map(|(field, length)| {
        let step = |item: &str| item.split_once('/')?.1.parse::<u32>().ok();
        field.split(',').find(|item| step(item).is_some_and(|step| step > length))
    })
}

fn parse_cron(expression: &str) -> Result<Cron, InvalidMessage> {
    let mut fields = Vec::from_iter(expression.split_whitespace());
    let hours = match fields.len() {
        count @ (5 | 6) => count - 4,
        // A name, such as `@daily`.
        _ if expression.starts_with('@') => return parse_by(FixedTimeRule::NoWildcard, expression),
        _ => {
            let problem =
                format!("{expression:?} needs five fields, or six with the seconds first");
            return Err(InvalidMessage::new(EXPRESSION, problem));
        }
    };
    let at_fixed_times = parse_by(FixedTimeRule::All, expression)?;
    if (0..24).all(|hour| at_fixed_times.pattern.hour_match(hour).unwrap_or(false)) {
        fields[hours] = "*";
    }
    if fields[hours].contains(['*', '?']) {
        return parse_by(FixedTimeRule::NoWildcard, &fields.join(" "));
    }
    Ok(at_fixed_times)
}

fn parse_by(rule: FixedTimeRule, expression: &str) -> Result<Cron, InvalidMessage> {
    let parser = CronParser::builder()
        .year(Year::Disallowed)
        .sloppy_ranges(true)
        .fixed_time_rule(rule)
        .build();
    parser
        .parse(expression)
        .map_err(|error| InvalidMessage::new(EXPRESSION, format!("{expression:?}: {error}")))
}

fn find_zone(name: &str) -> Result<TimeZone, InvalidMessage> {
    match TimeZone::get(name.trim()) {
        Ok(zone) if !zone.is_unknown() => Ok(zone),
        _ => {
            let problem = format!("{name:?} is no IANA name, such as Europe/Berlin or UTC");
            Err(InvalidMessage::new("time zone", problem))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_fires(expression: &str, zone: &str, after: &str, expected: &str) {
        let instant = |text: &str| format!("{text}:00Z").parse::<DateTime<Utc>>().unwrap();
        let expected = Vec::from_iter(expected.split(' ').map(instant));
        let timing = Timing::cron(expression, zone).unwrap();
        let times = timing.times_after(instant(after) + TimeDelta::milliseconds(500));
        assert_eq!(Vec::from_iter(times.take(expected.len())), expected, "{expression}");
    }

    #[test]
    fn a_skipped_time_fires_once_at_the_end_of_the_gap() {
        let fires = |cron, times| assert_fires(cron, "Europe/Berlin", "2027-03-27T12:00", times);
        fires("30 2 * * *", "2027-03-28T01:00 2027-03-29T00:30");
        fires("*/20 2 * * *", "2027-03-28T01:00 2027-03-29T00:00");
        fires("0 2,3 * * *", "2027-03-28T01:00 2027-03-29T00:00 2027-03-29T01:00");
    }

    #[test]
    fn a_time_that_comes_twice_fires_once() {
        let fires = |cron, times| assert_fires(cron, "Europe/Berlin", "2027-10-30T12:00", times);
        fires("30 2 * * *", "2027-10-31T00:30 2027-11-01T01:30");
        fires("*/30 2 * * *", "2027-10-31T00:00 2027-10-31T00:30 2027-11-01T01:00");
        assert_fires("30 2 * * *", "Europe/Berlin", "2027-10-31T01:10", "2027-11-01T01:30");
    }

    #[test]
    fn a_wildcard_hour_follows_elapsed_time() {
        for (day, cron) in [("03-28", "0 * * * *"), ("10-31", "0 * * * *"), ("10-31", "@hourly")] {
            let times = [1, 2, 3].map(|hour| format!("2027-{day}T0{hour}:00")).join(" ");
            assert_fires(cron, "Europe/Berlin", &format!("2027-{day}T00:00"), &times);
        }
    }

    #[test]
    fn every_hour_is_the_wildcard_however_it_is_written() {
        for cron in ["0 0/1 * * *", "0 0-23 * * *", "0 0 0-11,12-23 * * *"] {
            let times = "2027-10-31T01:00 2027-10-31T02:00";
            assert_fires(cron, "Europe/Berlin", "2027-10-31T00:00", times);
        }
    }

    #[test]
    fn a_step_beyond_its_field_is_refused_unless_it_is_stored() {
        for cron in ["*/90 * * * *", "0 */36 * * *", "0/61 * * * * *"] {
            assert!(Timing::cron(cron, "UTC").unwrap_err().to_string().contains("an interval"));
            assert!(Timing::stored_cron(cron, "UTC").is_ok());
        }
        assert_fires("*/60 */24 * * *", "UTC", "2027-01-01T00:00", "2027-01-02T00:00");
    }

    #[test]
    fn numbered_days_in_the_form_of_quartz_are_refused_unless_they_are_stored() {
        for days in ["2-6", "6#3", "6L", "MON,3"] {
            let cron = format!("0 0 9 ? * {days}");
            assert!(Timing::cron(&cron, "UTC").unwrap_err().to_string().contains("Quartz"));
            assert!(Timing::stored_cron(&cron, "UTC").is_ok());
        }
        assert_fires("0 0 9 ? * FRI#3", "UTC", "2027-01-01T00:00", "2027-01-15T09:00");
        assert_fires("0 9 * * 1", "UTC", "2027-01-01T00:00", "2027-01-04T09:00");
    }

    #[test]
    fn lord_howe_changes_by_half_an_hour() {
        let zone = "Australia/Lord_Howe";
        assert_fires("15 2 * * *", zone, "2027-10-02T00:00", "2027-10-02T15:30 2027-10-03T15:15");
        assert_fires("45 1 * * *", zone, "2027-04-03T00:00", "2027-04-03T14:45 2027-04-04T15:15");
        let half_hours = "2027-04-03T14:30 2027-04-03T15:00 2027-04-03T15:30";
        assert_fires("*/30 * * * *", zone, "2027-04-03T14:00", half_hours);
    }

    #[test]
    fn a_day_that_a_month_lacks_is_passed_over() {
        assert_fires("0 0 29 2 *", "UTC", "2092-03-01T00:00", "2096-02-29T00:00 2104-02-29T00:00");
        assert_fires("0 0 31 * *", "UTC", "2027-01-31T00:00", "2027-03-31T00:00 2027-05-31T00:00");
        assert_fires("0 0 L * *", "UTC", "2028-01-31T00:00", "2028-02-29T00:00 2028-03-31T00:00");
    }

    #[test]
    fn case_and_spacing_make_no_difference() {
        let [typed, clean] =
            [(" 0\t9  * * MON\r\n", "europe/berlin "), ("0 9 * * mon", "Europe/Berlin")]
                .map(|(expression, zone)| Timing::cron(expression, zone).unwrap());
        assert_eq!(typed.cron_and_zone(), clean.cron_and_zone());
    }

    #[test]
    fn what_is_bad_or_never_fires_is_refused() {
        for (expression, zone, named) in [
            ("0 0 30 2 *", "UTC", "never fires"),
            ("0 0 31 4,6 *", "UTC", "never fires"),
            ("", "UTC", "five fields"),
            ("0 0 0 1 1 * 2030", "UTC", "five fields"),
            ("61 * * * *", "UTC", "cron expression"),
            ("*/0 * * * *", "UTC", "cron expression"),
            ("é * * * *", "UTC", "cron expression"),
            ("@reboot", "UTC", "cron expression"),
            ("* * * * *", "Mars/Olympus", "IANA"),
            ("* * * * *", "Etc/Unknown", "IANA"),
        ] {
            let refusal = Timing::cron(expression, zone).unwrap_err().to_string();
            assert!(refusal.contains(named), "{expression}: {refusal}");
        }
        assert!(Timing::every(Duration::from_millis(999)).is_err());
        assert!(Timing::every(Duration::MAX).is_err());
    }
}
