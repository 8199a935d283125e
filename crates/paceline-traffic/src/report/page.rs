//! A report as one page that needs nothing else.

use std::collections::BTreeMap;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::report::chart::{Chart, Columns, Shape};
use crate::report::text::SHOWN;
use crate::report::words::{number, percent, seconds};
use crate::report::{LimitFigures, QuotaFigures, Report};

const MAX_CHARTED_LIMITS: usize = 12;

const STYLE: &str = include_str!("page.css");
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";

impl Report {
    /// The page. A live one reloads itself.
    pub fn html(&self, is_live: bool) -> String {
        let verdict = &self.verdict;
        let plain = |time: &str| time.replace('T', " ").replace('Z', "");
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta http-equiv="Content-Security-Policy" content=(POLICY);
                    @if is_live { meta http-equiv="refresh" content="5"; }
                    link rel="icon" href="data:,";
                    title { "Rate limit report: " (verdict.outcome.word()) }
                    style { (PreEscaped(STYLE)) }
                }
                body { main {
                    header {
                        h1 { "Rate limit report" }
                        @if let (Some(from), Some(to)) = (&self.from, &self.to) {
                            p { time { (plain(from)) } " to " time { (plain(to)) } " UTC · " (seconds(self.length_s as f64)) }
                        }
                    }
                    (self.verdict_card())
                    (self.diagnosis_cards())
                    @for quota in self.quotas.iter().take(SHOWN) { (quota.section()) }
                    footer {
                        @if let Some(left_out) = self.left_out() { (left_out) " " }
                        "Measured at the client by Paceline " (env!("CARGO_PKG_VERSION"))
                        ". This page holds no credentials, bodies, queries or record ids."
                    }
                } }
            }
        };
        page.into_string()
    }

    fn verdict_card(&self) -> Markup {
        let (verdict, word) = (&self.verdict, self.verdict.outcome.word());
        html! {
            section class={ "card verdict " (word.to_lowercase()) } {
                h2 { strong { (word) } span { (verdict.summary) } }
                @if !self.quotas.is_empty() {
                    ul { @for check in &verdict.checks {
                        li class=(if check.holds { "pass" } else { "fail" }) {
                            i role="img" aria-label=(if check.holds { "held" } else { "failed" }) { (if check.holds { "✓" } else { "✕" }) }
                            div { b { (check.name) } span { (check.detail) } }
                        }
                    } }
                }
                @for note in &verdict.notes { p.note { (note) } }
            }
        }
    }

    fn diagnosis_cards(&self) -> Markup {
        html! {
            @if !self.quotas.is_empty() {
                section {
                    h2 { "Diagnosis" }
                    @if self.diagnosis.is_empty() {
                        p.note { "None of the usual causes of 429s shows in this traffic." }
                    }
                    @for finding in self.diagnosis.iter().take(3 * SHOWN) {
                        article.card.finding {
                            h3 { (finding.title) @if self.quotas.len() > 1 { " " small { (finding.quota) } } }
                            dl { dt { "Evidence" } dd { (finding.evidence) } dt { "Fix" } dd { (finding.fix) } }
                        }
                    }
                }
            }
        }
    }
}

/// The limits that get a chart of one kind, or one empty place if there are none.
fn each_or_none<'a>(
    limits: impl Iterator<Item = &'a LimitFigures>,
) -> impl Iterator<Item = Option<&'a LimitFigures>> {
    let mut limits = limits.take(MAX_CHARTED_LIMITS);
    [limits.next()].into_iter().chain(limits.map(Some))
}

impl QuotaFigures {
    fn section(&self) -> Markup {
        let columns = Columns::of(&self.span);
        html! {
            section {
                h2 { (self.name) " " small { "quota " (format!("{:.8}", self.id)) } }
                dl.tiles { @for (label, value, remark) in self.rows() {
                    div { dt { (label) } dd { b { (value) } span { (remark) } } }
                } }
                @if self.limits.len() > 1 {
                    p.note { "All limits: " (self.limits.iter().map(|it| it.describe()).collect::<Vec<_>>().join("; ")) "." }
                }
                div.card.charts { @for chart in self.charts(&columns) { (chart.draw(&columns)) } }
                (self.table())
            }
        }
    }

    fn charts(&self, columns: &Columns) -> Vec<Chart<'_>> {
        let each = seconds(columns.width as f64);
        let longest = |span| {
            self.moments
                .range(span)
                .map(|(_, it)| it.longest_wait_ms as f64 / 1000.0)
                .reduce(f64::max)
                .filter(|wait| *wait >= 0.05)
        };
        let counted = self.limits.iter().filter(|limit| limit.unit == "requests");
        let reported = self.limits.iter().filter(|limit| limit.least_remaining.is_some());
        let mut charts: Vec<_> =
            each_or_none(counted).map(|limit| self.rate_chart(limit, columns)).collect();
        charts.extend(each_or_none(reported).map(|limit| Chart {
            title: "Remaining",
            caption: format!("the lowest reported in each {each}{}", self.under(limit)),
            tone: "calm",
            shape: Shape::Dots,
            values: columns.each(|span| {
                limit?.moments.range(span).filter_map(|(_, it)| it.1).reduce(f64::min)
            }),
            limit: limit.and_then(|limit| limit.limit),
            if_empty: "The API did not report it.",
        }));
        charts.extend([
            Chart {
                title: "Refusals",
                caption: format!("429s in each {each}"),
                tone: "fail",
                shape: Shape::Bars,
                values: columns.each(|span| {
                    Some(self.moments.range(span).map(|(_, it)| it.refused as f64).sum())
                }),
                limit: None,
                if_empty: "None.",
            },
            Chart {
                title: "Waits",
                caption: format!("the longest in each {each}, in seconds"),
                tone: "inconclusive",
                shape: Shape::Bars,
                values: columns.each(longest),
                limit: None,
                if_empty: if self.observed {
                    "The traffic was observed, not paced."
                } else {
                    "None."
                },
            },
        ]);
        charts
    }

    /// Says which limit a chart is of, where there are several.
    fn under(&self, limit: Option<&LimitFigures>) -> String {
        limit
            .filter(|_| self.limits.len() > 1)
            .map(|limit| format!(", under the limit of {}", limit.describe()))
            .unwrap_or_default()
    }

    /// Counted within the limit's own window, since a burst inside one is no breach.
    fn rate_chart(&self, limit: Option<&LimitFigures>, columns: &Columns) -> Chart<'_> {
        let known = limit.and_then(|limit| limit.limit.zip(limit.window_s));
        let window = known.map_or(1, |(_, window)| (window.round() as u64).max(1));
        let accepted: Vec<(u64, u64)> = match limit {
            Some(limit) => limit.moments.iter().map(|(at, it)| (*at, it.0)).collect(),
            None => self
                .moments
                .iter()
                .map(|(at, it)| (*at, it.sent.saturating_sub(it.refused)))
                .collect(),
        };
        let mut so_far = BTreeMap::<u64, f64>::new();
        for (at, count) in accepted {
            let earlier = so_far.range(at - at % window..).next_back().map_or(0.0, |(_, sum)| *sum);
            so_far.insert(at, earlier + count as f64);
        }
        let most = |span: std::ops::Range<u64>| {
            let sums = so_far.range(span.start - span.start % window..span.end);
            Some(sums.map(|(_, sum)| *sum).fold(0.0, f64::max))
        };
        Chart {
            title: "Rate",
            caption: format!(
                "requests accepted so far in each {} on the clock{}",
                seconds(window as f64),
                self.under(limit)
            ),
            tone: "calm wide",
            shape: Shape::Area,
            values: columns.each(most),
            limit: known.map(|(size, span)| (size * window as f64 / span).round()),
            if_empty: "Nothing was accepted.",
        }
    }

    fn table(&self) -> Markup {
        html! {
            div.card { table {
                thead { tr { th { "Busiest endpoints" } th { "Requests" } th.spare { "Share" } th { "Refused" } th.spare { "Failed" } } }
                tbody { @for counts in self.endpoints.iter().take(SHOWN) {
                    tr {
                        td { code { (counts.endpoint) } }
                        td { (number(counts.sent as f64)) }
                        td.spare { (percent(counts.sent as f64 / self.requests.max(1) as f64)) }
                        td.fail[counts.refused > 0] { (number(counts.refused as f64)) }
                        td.spare { (number(counts.failed as f64)) }
                    }
                } }
            } }
        }
    }
}
