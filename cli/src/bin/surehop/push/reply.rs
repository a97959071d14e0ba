//! What a worker's answer means for its message.

use std::time::Duration;

use chrono::{DateTime, NaiveDateTime, Utc};
use reqwest::header::RETRY_AFTER;
use reqwest::{Response, StatusCode};
use surehop_consumer::Failure;
use tokio::time::timeout;

/// A reply is read to its end so that its connection can be used again, but only so far and so long.
const MOST_READ: usize = 64 << 10;
const READ_TIMEOUT: Duration = Duration::from_secs(1);
const REASON_BYTES: usize = 2048;
const SHORTEST_WAIT: Duration = Duration::from_secs(1);
/// To ask again costs one request, and to take a worker at its word could park the message at once.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
/// The two older forms of a date, which RFC 9110 has a recipient accept.
const OLDER_DATES: [&str; 2] = ["%A, %d-%b-%y %T GMT", "%a %b %e %T %Y"];

/// `is_outage` says that the answer is for every message, and not for this one alone.
pub async fn outcome(mut response: Response, is_outage: bool) -> Result<(), Failure> {
    let status = response.status();
    let asked = response.headers().get(RETRY_AFTER).and_then(|value| wait(value.to_str().ok()?));
    let wait = asked.unwrap_or_default().clamp(SHORTEST_WAIT, LONGEST_WAIT);
    let asks_to_wait = asks_to_wait(&response);
    let said = beginning_of(&mut response).await;
    if status.is_success() {
        return Ok(());
    }
    let reason = match String::from_utf8_lossy(&said).trim() {
        _ if status.is_redirection() => format!("HTTP {status}, and no redirect is followed"),
        "" => format!("HTTP {status}"),
        said => format!("HTTP {status}: {said}"),
    };
    Err(match status {
        StatusCode::UNPROCESSABLE_ENTITY => Failure::fatal(reason),
        _ if is_outage => Failure::unavailable(reason).postponed_by(wait),
        _ if asks_to_wait => Failure::postpone(wait, reason),
        _ => Failure::transient(reason),
    })
}

/// Whether the message is done with, for good or ill.
pub fn settles(status: StatusCode) -> bool {
    status.is_success() || status == StatusCode::UNPROCESSABLE_ENTITY
}

pub fn asks_to_wait(response: &Response) -> bool {
    matches!(response.status(), StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE)
        || response.headers().contains_key(RETRY_AFTER)
}

/// The status has decided already, so a body that is cut off changes nothing.
async fn beginning_of(response: &mut Response) -> Vec<u8> {
    let mut body = Vec::new();
    let read = async {
        while body.len() < MOST_READ
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend_from_slice(&chunk);
        }
    };
    let _ = timeout(READ_TIMEOUT, read).await;
    body.truncate(REASON_BYTES);
    body
}

/// `Retry-After` is a number of seconds or a date. Some servers count from the Unix epoch, which is
/// plain to see, as nobody asks for a wait of decades.
fn wait(text: &str) -> Option<Duration> {
    let text = text.trim();
    let until = match text.parse::<f64>() {
        Ok(millis @ 1e12..) => DateTime::from_timestamp_millis(millis as i64)?,
        Ok(seconds @ 1e9..) => DateTime::from_timestamp(seconds as i64, 0)?,
        Ok(seconds) => return Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => date(text)?,
    };
    (until - Utc::now()).to_std().ok()
}

fn date(text: &str) -> Option<DateTime<Utc>> {
    let in_form = |form| Some(NaiveDateTime::parse_from_str(text, form).ok()?.and_utc());
    let usual = DateTime::parse_from_rfc2822(text).ok().map(|date| date.to_utc());
    usual.or_else(|| OLDER_DATES.into_iter().find_map(in_form))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_nothing_else() {
        assert_eq!(wait(" 120 "), Some(Duration::from_secs(120)));
        let in_an_hour = Utc::now() + Duration::from_secs(3600);
        for form in ["%a, %d %b %Y %T GMT", "%A, %d-%b-%y %T GMT", "%a %b %e %T %Y", "%s", "%s000"]
        {
            let text = in_an_hour.format(form).to_string();
            assert!((3000..=3600).contains(&wait(&text).unwrap().as_secs()), "{text}");
        }
        for text in ["", "-1", "NaN", "1e99", "soon", "Sun, 06 Nov 1994 08:49:37 GMT"] {
            assert_eq!(wait(text), None, "{text}");
        }
    }
}
