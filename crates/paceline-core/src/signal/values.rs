//! Numbers, durations and instants as servers write them.

use std::time::{Duration, UNIX_EPOCH};

use http::HeaderMap;
use http::header::AsHeaderName;
use jiff::{Span, SpanRelativeTo, Timestamp, Unit};

/// Ten years. Longer times are cut to this, so that no sum of them overflows.
const LONGEST_S: f64 = 10.0 * 365.0 * 86_400.0;

/// Counts are cut to this, below which an `f64` still tells one request from the next.
const LARGEST_COUNT: f64 = 1e14;

/// The time from which a response's absolute times are measured, in epoch seconds.
#[derive(Clone, Copy)]
pub(crate) struct Clock {
    pub(crate) now: f64,
}

/// A moment that a server named, either as a delay or as a time on its clock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Moment {
    pub(crate) after: f64,
    pub(crate) epoch: Option<f64>,
}

impl Moment {
    pub(crate) fn delay(after: f64) -> Self {
        Self { after, epoch: None }
    }
}

impl Clock {
    /// Reads a delay in seconds, a duration, an epoch in any usual unit, or a date.
    pub(crate) fn moment(self, text: &str) -> Option<Moment> {
        let text = text.trim();
        let at = |epoch: f64| Moment { after: (epoch - self.now).max(0.0), epoch: Some(epoch) };
        if let Some(number) = number(text) {
            // No API asks for a wait of 31 years, so a number that large is a date.
            let epoch = [1.0, 1e3, 1e6, 1e9]
                .into_iter()
                .map(|per_second| number / per_second)
                .find(|seconds| (1e9..1e11).contains(seconds));
            return Some(epoch.map_or(Moment::delay(number), at));
        }
        duration(text).map(Moment::delay).or_else(|| date(text).map(at))
    }
}

pub(crate) fn text(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

/// A plain decimal. Signs, exponents and words such as `inf` say nothing.
pub(crate) fn number(text: &str) -> Option<f64> {
    let text = text.trim();
    if let Ok(whole) = text.parse::<u32>() {
        return Some(whole.into());
    }
    let plain = text.bytes().all(|b| b.is_ascii_digit() || b == b'.');
    let number: f64 = plain.then(|| text.parse().ok())??;
    Some(number.min(f64::MAX))
}

pub(crate) fn count(text: &str) -> Option<f64> {
    number(text).map(bounded_count)
}

pub(crate) fn bounded_count(count: f64) -> f64 {
    count.clamp(0.0, LARGEST_COUNT)
}

/// A duration with units, such as `6m0s`, `742.5ms` or `2 days`, in seconds.
pub(crate) fn duration(text: &str) -> Option<f64> {
    let span: Span = text.parse().ok()?;
    let seconds = span.total((Unit::Second, SpanRelativeTo::days_are_24_hours()));
    seconds.ok().filter(|seconds| *seconds >= 0.0)
}

fn date(text: &str) -> Option<f64> {
    if let Ok(time) = httpdate::parse_http_date(text) {
        return Some(time.duration_since(UNIX_EPOCH).ok()?.as_secs_f64());
    }
    Some(text.parse::<Timestamp>().ok()?.as_duration().as_secs_f64())
}

/// Seconds as a `Duration`, rounded to microseconds and never out of range.
pub(crate) fn to_duration(seconds: f64) -> Duration {
    Duration::from_micros((seconds.clamp(0.0, LONGEST_S) * 1e6).round() as u64)
}

/// Reads a duration as people write one: `90`, `1.5s`, `2m30s`, `1d`. A bare number is seconds.
///
/// ```
/// # use std::time::Duration;
/// assert_eq!(paceline_core::parse_duration("2m30s"), Some(Duration::from_secs(150)));
/// assert_eq!(paceline_core::parse_duration("soon"), None);
/// ```
pub fn parse_duration(text: &str) -> Option<Duration> {
    number(text).or_else(|| duration(text.trim())).map(to_duration)
}
