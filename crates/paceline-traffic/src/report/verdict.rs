//! The NovaVMS guide's three checks.

use serde::Serialize;

use crate::report::QuotaFigures;
use crate::report::words::{count, number};

/// Holding back one permit of a smaller limit would cost over 5% of it.
const SMALL_LIMIT: f64 = 20.0;

/// What a time range amounts to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// Every check held.
    Pass,
    /// One did not.
    Fail,
    /// None was breached, but there is too little to go on.
    Inconclusive,
}

/// The checks, and what they add up to.
#[derive(Debug, Serialize)]
pub struct Verdict {
    /// What they add up to.
    #[serde(rename = "verdict")]
    pub outcome: Outcome,
    /// Why, in a sentence.
    pub summary: String,
    /// The three checks.
    pub checks: [Check; 3],
    /// What is worth knowing, and changes nothing.
    pub notes: Vec<String>,
}

/// One check.
#[derive(Debug, Serialize)]
pub struct Check {
    /// What must hold.
    pub name: &'static str,
    /// Whether it did.
    pub holds: bool,
    /// What was seen.
    pub detail: String,
}

impl Verdict {
    /// `whole` is the time range's length, and `doubt` what the record lacks of it.
    pub(crate) fn of(
        quotas: &[QuotaFigures],
        whole: &str,
        doubt: Option<String>,
        least_requests: u64,
    ) -> Self {
        let sum = |figure: fn(&QuotaFigures) -> u64| {
            quotas.iter().map(figure).fold(0, u64::saturating_add)
        };
        let (requests, refused) = (sum(|it| it.requests), sum(|it| it.refused));
        let (turned_away, retried) = (sum(|it| it.turned_away), sum(|it| it.retried_for_limit));
        let mut refusals = format!(
            "{} of {} refused",
            number(refused as f64),
            count(requests, "request", "requests")
        );
        if turned_away > 0 {
            refusals += &format!(", and {} turned away by the proxy", number(turned_away as f64));
        }
        let mut notes = Vec::new();
        let checks = [
            Check { name: "No 429", holds: refused == 0 && turned_away == 0, detail: refusals },
            remaining(quotas, &mut notes),
            Check {
                name: "Nothing retried for a limit",
                holds: retried == 0,
                detail: count(retried, "retry", "retries"),
            },
        ];
        let breaches = checks.iter().filter(|it| !it.holds).count();
        let answered = requests.saturating_sub(sum(|it| it.failed));
        let (outcome, summary) = match doubt {
            _ if breaches > 0 => (Outcome::Fail, format!("{breaches} of the 3 checks failed.")),
            _ if quotas.is_empty() => (Outcome::Inconclusive, "No traffic was recorded.".into()),
            Some(doubt) => (Outcome::Inconclusive, doubt),
            None if answered < least_requests => {
                let answered = count(answered, "request", "requests");
                (
                    Outcome::Inconclusive,
                    format!(
                        "A verdict needs {least_requests} requests that worked, and the last {whole} had {answered}. Send more traffic, or lower --min-requests."
                    ),
                )
            }
            None => (
                Outcome::Pass,
                format!("{} in {whole}, with no 429.", count(requests, "request", "requests")),
            ),
        };
        Self { outcome, summary, checks, notes }
    }
}

fn remaining(quotas: &[QuotaFigures], notes: &mut Vec<String>) -> Check {
    let limits = quotas.iter().flat_map(|quota| &quota.limits);
    let mut readings: Vec<_> =
        limits.filter_map(|limit| Some((limit.least_remaining?, limit))).collect();
    let is_small = |size: Option<f64>| size.is_some_and(|size| size < SMALL_LIMIT);
    readings
        .sort_by(|a, b| a.0.total_cmp(&b.0).then(is_small(a.1.limit).cmp(&is_small(b.1.limit))));
    let mut holds = true;
    for (_, limit) in readings.iter().filter(|(least, _)| *least <= 0.0) {
        match is_small(limit.limit) {
            true => notes.push(format!(
                "Remaining reached zero on {}. A limit under 20 is meant to be used in full.",
                limit.describe()
            )),
            false => holds = false,
        }
    }
    let lowest = |(least, limit): &(f64, &crate::report::LimitFigures)| {
        format!("lowest {} of {}", number(*least), limit.describe())
    };
    let detail = readings.first().map_or("the API did not report it".into(), lowest);
    Check { name: "Remaining above zero", holds, detail }
}

impl Outcome {
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Pass => "Pass",
            Self::Fail => "Fail",
            Self::Inconclusive => "Inconclusive",
        }
    }
}
