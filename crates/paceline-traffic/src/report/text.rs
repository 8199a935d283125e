//! A report as plain text.

use std::time::{Duration, SystemTime};

use crate::report::words::{count, number, percent, seconds, span};
use crate::report::{QuotaFigures, Report};

/// How many quotas, and how many endpoints of each, are shown.
pub(crate) const SHOWN: usize = 8;

impl Report {
    /// The verdict, its checks and the diagnosis.
    pub fn verdict_text(&self) -> String {
        let verdict = &self.verdict;
        let mut lines = vec![format!("{}. {}", verdict.outcome.word(), verdict.summary)];
        lines.extend(self.when());
        for check in verdict.checks.iter().filter(|_| !self.quotas.is_empty()) {
            let mark = if check.holds { "ok    " } else { "FAILED" };
            lines.push(format!("  {mark}  {}: {}", check.name, check.detail));
        }
        lines.extend(verdict.notes.iter().map(|note| format!("Note: {note}")));
        for finding in self.diagnosis.iter().take(3 * SHOWN) {
            lines.push(format!("\n{} ({})", finding.title, finding.quota));
            lines.push(format!("  Evidence: {}\n  Fix: {}", finding.evidence, finding.fix));
        }
        lines.join("\n")
    }

    /// The figures of each quota, and then the verdict.
    pub fn text(&self) -> String {
        let mut parts: Vec<_> = self.quotas.iter().take(SHOWN).map(QuotaFigures::text).collect();
        parts.extend(self.left_out());
        parts.push(self.verdict_text());
        parts.join("\n\n")
    }

    pub(crate) fn left_out(&self) -> Option<String> {
        let more = self.quotas.len().checked_sub(SHOWN).filter(|more| *more > 0)?;
        Some(format!(
            "{} left out, but judged.",
            count(more as u64, "quieter quota is", "quieter quotas are")
        ))
    }

    fn when(&self) -> Option<String> {
        let range = format!("Judged {} to {}.", self.from.as_ref()?, self.to.as_ref()?);
        let last = self.last_at.zip(self.last_request.as_ref()).map(|(at, when)| {
            let ago =
                (SystemTime::UNIX_EPOCH + Duration::from_secs(at)).elapsed().unwrap_or_default();
            format!(
                " The last request was at {when}, {} ago.",
                span(Duration::from_secs(ago.as_secs()))
            )
        });
        Some(range + &last.unwrap_or_default())
    }
}

impl QuotaFigures {
    /// The headline figures: a label, a value and a remark.
    pub(crate) fn rows(&self) -> [(&'static str, String, String); 6] {
        let tightest = self.limits.first();
        let size = tightest.and_then(|limit| limit.limit).map_or("Not known".into(), number);
        let limit = tightest.map_or("the API reported none".into(), |limit| limit.describe());
        let waits =
            format!("mean {}, longest {}", seconds(self.mean_wait_s), seconds(self.longest_wait_s));
        [
            (
                "Average rate",
                format!("{}/s", number(self.average_per_second)),
                format!("{} a minute", number(60.0 * self.average_per_second)),
            ),
            (
                "Peak rate",
                format!("{}/s", number(self.peak_per_second as f64)),
                format!("{} in the busiest minute", number(self.peak_per_minute as f64)),
            ),
            ("Limit", size, limit),
            (
                "Share used",
                self.share_used.map_or("Not known".into(), percent),
                count(
                    self.requests.saturating_sub(self.refused),
                    "request accepted",
                    "requests accepted",
                ),
            ),
            (
                "Refused",
                number(self.refused as f64),
                format!(
                    "of {}; {} failed",
                    count(self.requests, "request", "requests"),
                    number(self.failed as f64)
                ),
            ),
            (
                "Time waiting",
                seconds(self.waiting_s.round()),
                if self.observed { "observed, not paced".into() } else { waits },
            ),
        ]
    }

    fn text(&self) -> String {
        let mut lines = vec![format!("{:.8}  {}", self.id, self.name)];
        let row = |label: &str, text: &str| format!("  {label:<14}{text}");
        for (label, value, remark) in self.rows() {
            match label {
                "Limit" if !self.limits.is_empty() => {
                    lines.extend(self.limits.iter().map(|it| row(label, &it.describe())))
                }
                _ => lines.push(row(label, &format!("{value} ({remark})"))),
            }
        }
        for (index, counts) in self.endpoints.iter().take(SHOWN).enumerate() {
            let text = format!(
                "{}: {}, {} refused",
                counts.endpoint.escape_debug(),
                count(counts.sent, "request", "requests"),
                number(counts.refused as f64)
            );
            lines.push(row(if index == 0 { "Busiest" } else { "" }, &text));
        }
        lines.join("\n")
    }
}
