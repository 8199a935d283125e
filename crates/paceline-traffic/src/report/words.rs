//! Numbers and times, as people read them.

use std::time::Duration;

/// A length of time, to two units at most.
pub fn span(time: Duration) -> String {
    let seconds = time.as_secs_f64().round() as u64;
    let two = |large: u64, unit: &str, small: u64, part: &str| match small {
        0 => format!("{large} {unit}"),
        _ => format!("{large} {unit} {small} {part}"),
    };
    match seconds {
        _ if time.is_zero() => "0 s".into(),
        _ if time < Duration::from_secs(1) => format!("{} ms", time.as_millis()),
        ..10 if time.subsec_millis() != 0 => format!("{:.1} s", time.as_secs_f64()),
        ..120 => format!("{seconds} s"),
        120..3600 => two(seconds / 60, "min", seconds % 60, "s"),
        3600..172_800 => two(seconds / 3600, "h", seconds % 3600 / 60, "min"),
        _ => format!("{} days", seconds / 86_400),
    }
}

/// Unix seconds in RFC 3339, in UTC.
pub fn moment(at: u64) -> String {
    let time = i64::try_from(at).ok().and_then(|at| jiff::Timestamp::from_second(at).ok());
    time.unwrap_or(jiff::Timestamp::MAX).to_string()
}

pub(crate) fn seconds(count: f64) -> String {
    span(Duration::try_from_secs_f64(count).unwrap_or_default())
}

/// With commas between the thousands, and decimals only while they matter.
pub(crate) fn number(value: f64) -> String {
    if value < 100.0 && value.fract() != 0.0 {
        let decimals = if value < 0.1 {
            3
        } else if value < 10.0 {
            2
        } else {
            1
        };
        return format!("{value:.decimals$}").trim_end_matches('0').trim_end_matches('.').into();
    }
    let digits = format!("{value:.0}");
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

pub(crate) fn count(count: u64, one: &str, many: &str) -> String {
    format!("{} {}", number(count as f64), if count == 1 { one } else { many })
}

pub(crate) fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}
