//! Reads the record, judges a time range of it, names the
//! causes of any 429s, and draws it all as one page. It sends nothing.

mod chart;
mod diagnosis;
mod figures;
mod page;
mod record;
mod text;
mod verdict;
pub mod words;

use std::time::Duration;

use serde::Serialize;

pub use diagnosis::{Cause, Finding};
pub use figures::{EndpointFigures, LimitFigures, QuotaFigures};
pub use record::Record;
pub use verdict::{Check, Outcome, Verdict};

/// Everything that is said about one time range.
#[derive(Debug, Serialize)]
pub struct Report {
    /// The time range's start, in RFC 3339. There is none if nothing was recorded.
    pub from: Option<String>,
    /// Its end.
    pub to: Option<String>,
    /// Its length.
    pub length_s: u64,
    /// When its last request ended.
    pub last_request: Option<String>,
    /// The three checks, and what they add up to.
    #[serde(flatten)]
    pub verdict: Verdict,
    /// The causes that apply.
    pub diagnosis: Vec<Finding>,
    /// Each quota that was used, the busiest first.
    pub quotas: Vec<QuotaFigures>,
    /// In Unix seconds.
    #[serde(skip)]
    last_at: Option<u64>,
}

/// The time range to judge.
#[derive(Clone, Copy, Debug)]
pub struct TimeRange {
    /// Its length, in whole seconds.
    pub length: Duration,
    /// Its first second, in Unix time. Without one it ends at the last recorded request.
    pub start: Option<u64>,
    /// With fewer requests, a time range with no breach is inconclusive.
    pub least_requests: u64,
}

impl Default for TimeRange {
    /// The ten minutes that the NovaVMS guide asks for.
    fn default() -> Self {
        Self { length: Duration::from_secs(600), start: None, least_requests: 10 }
    }
}

impl Report {
    /// Judges a time range of the record.
    pub fn of(record: &Record, range: TimeRange) -> Self {
        let length = range.length.as_secs().max(1);
        let end =
            range.start.map(|start| start + length).or(record.last_second().map(|last| last + 1));
        let span = end.map_or(0..0, |end| end.saturating_sub(length)..end);
        let entries = record.within(&span);
        let is_covered = range.start.is_some() || record.reaches_back_to(&span);
        let first_at = entries.iter().map(|entry| entry.second.at).min();
        let last_at = entries.iter().map(|entry| entry.second.at).max();
        let measured = first_at.filter(|_| !is_covered).unwrap_or(span.start)..span.end;
        let quotas = QuotaFigures::each(&entries, &measured);
        let whole = words::seconds(length as f64);
        let doubt = match () {
            () if record.has_gap_in(&span) => {
                Some(format!("Part of the {whole} could not be recorded."))
            }
            () if is_covered => None,
            () => Some(format!(
                "Traffic is on record for only the last {} of the {whole}.",
                words::seconds((measured.end - measured.start) as f64)
            )),
        };
        Self {
            from: end.map(|_| words::moment(span.start)),
            to: end.map(words::moment),
            length_s: length,
            last_request: last_at.map(words::moment),
            verdict: Verdict::of(&quotas, &whole, doubt, range.least_requests),
            diagnosis: quotas.iter().flat_map(diagnosis::of).collect(),
            quotas,
            last_at,
        }
    }
}
