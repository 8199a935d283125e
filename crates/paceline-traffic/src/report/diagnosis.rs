//! Names the causes of 429s, with the evidence and the fix.

use crate::Endpoint;
use serde::Serialize;

use crate::report::QuotaFigures;
use crate::report::words::{count, number, percent, seconds};

/// Fewer hasty retries may be workers that had not yet heard of the refusal.
const FEWEST_HASTY: u64 = 3;
const HASTY_SHARE: f64 = 0.2;
const FEWEST_IDLE_POLLS: u64 = 8;
const IDLE_SHARE: f64 = 0.75;
/// A client that is refused with less than this share of the limit used has company.
const OWN_SHARE: f64 = 0.5;

/// A cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Cause {
    /// More demand than the tier allows.
    Demand,
    /// Something that is not on record spends the quota too.
    SharedKey,
    /// Polling a list that seldom changes.
    Polling,
    /// Retrying before `Retry-After`, or with no backoff.
    HastyRetries,
    /// Retrying writes with no idempotency key.
    UnkeyedRetries,
}

/// A cause that applies.
#[derive(Debug, Serialize)]
pub struct Finding {
    /// The cause.
    pub cause: Cause,
    /// The name of the quota.
    pub quota: String,
    /// The cause in words.
    pub title: &'static str,
    /// What shows it.
    pub evidence: String,
    /// What to do.
    pub fix: &'static str,
}

/// A cause, its title, the evidence and the fix.
type Found = (Cause, &'static str, String, &'static str);
type Rule = fn(&QuotaFigures, &Endpoint) -> Option<Found>;

pub(crate) fn of(quota: &QuotaFigures) -> Vec<Finding> {
    let total = quota.total();
    let rules: [Rule; 4] = [hasty_retries, polling, demand, unkeyed_retries];
    let found = rules.iter().filter_map(|rule| rule(quota, &total));
    found
        .map(|(cause, title, evidence, fix)| Finding {
            cause,
            quota: quota.name.clone(),
            title,
            evidence,
            fix,
        })
        .collect()
}

fn hasty_retries(_: &QuotaFigures, total: &Endpoint) -> Option<Found> {
    let retries = total.retried_for_limit.saturating_add(total.retried_for_failure);
    let hasty = total.too_early.saturating_add(total.without_backoff);
    if hasty < FEWEST_HASTY || (hasty as f64) < HASTY_SHARE * retries as f64 {
        return None;
    }
    let ways = [
        (total.too_early, "left before Retry-After had passed"),
        (total.without_backoff, "followed repeated failures with no backoff"),
    ];
    let ways: Vec<_> = ways
        .iter()
        .filter(|it| it.0 > 0)
        .map(|(n, how)| format!("{} {how}", number(*n as f64)))
        .collect();
    let share = percent(retries as f64 / total.sent as f64);
    Some((
        Cause::HastyRetries,
        if total.too_early > 0 {
            "Retrying before Retry-After"
        } else {
            "Retrying with no backoff"
        },
        format!(
            "Of {}, {}. Retries were {share} of all requests.",
            count(retries, "retry", "retries"),
            ways.join(" and ")
        ),
        "Wait at least Retry-After, and double the wait, with jitter, after each further failure. \
         paceline proxy does that when it is run without --observe.",
    ))
}

fn polling(quota: &QuotaFigures, _: &Endpoint) -> Option<Found> {
    let is_idle = |it: &&Endpoint| {
        let accepted = it.sent.saturating_sub(it.refused).saturating_sub(it.failed);
        it.unchanged >= FEWEST_IDLE_POLLS
            && it.unchanged as f64 >= IDLE_SHARE * it.polls as f64
            && it.polls >= accepted / 2
    };
    let length = (quota.span.end - quota.span.start) as f64;
    let describe = |it: &Endpoint| {
        let (polls, same) =
            (number(it.polls as f64), percent(it.unchanged as f64 / it.polls as f64));
        let every = seconds(length / it.polls as f64);
        format!(
            "{} was fetched again {polls} times, on average every {every}, and {same} of the answers were unchanged.",
            it.endpoint
        )
    };
    let evidence: Vec<_> = quota.endpoints.iter().filter(is_idle).take(3).map(describe).collect();
    (!evidence.is_empty()).then(|| {
        (
            Cause::Polling,
            "Polling a list that seldom changes",
            evidence.join(" "),
            "Have changes pushed, with paceline webhooks serve. To fetch only what is new, let paceline export follow the list.",
        )
    })
}

fn demand(quota: &QuotaFigures, total: &Endpoint) -> Option<Found> {
    let stopped = total.refused_at_first.saturating_add(quota.turned_away);
    if stopped == 0 {
        return None;
    }
    let refused =
        format!("{} refused at the first try", count(stopped, "request was", "requests were"));
    let shares: Option<Vec<f64>> = quota.limits.iter().map(|limit| limit.busiest_share()).collect();
    let busiest = shares.and_then(|shares| shares.into_iter().reduce(f64::max));
    let is_spent = quota.limits.iter().any(|limit| limit.least_remaining == Some(0.0));
    let limit = quota.limits.first().map(|limit| limit.describe());
    if let Some((share, limit)) =
        busiest.filter(|share| *share < OWN_SHARE && is_spent).zip(limit.as_ref())
    {
        return Some((
            Cause::SharedKey,
            "Something else spends this quota",
            format!(
                "{refused}, although this traffic never used more than {} of {limit}.",
                percent(share)
            ),
            "Find what else uses the key or the account, and send it through Paceline too, or give it a key of its own.",
        ));
    }
    let limit = limit.map(|limit| format!(" The limit is {limit}.")).unwrap_or_default();
    let peak = number(quota.peak_per_second as f64);
    Some((
        Cause::Demand,
        "More demand than the tier allows",
        format!("{refused}, and the peak was {peak} a second.{limit}"),
        match quota.observed {
            true => {
                "Pace the requests with paceline proxy, send fewer by batching, or ask the vendor for a higher tier with the figures from paceline report."
            }
            false => {
                "This traffic was paced. If the API reports no limit, state it as a ceiling; if others use the key, leave them a reserve. For more speed, ask the vendor for a higher tier."
            }
        },
    ))
}

fn unkeyed_retries(quota: &QuotaFigures, total: &Endpoint) -> Option<Found> {
    let first = quota.endpoints.iter().filter(|it| it.unkeyed > 0).max_by_key(|it| it.unkeyed)?;
    let risk = match total.unkeyed_in_doubt {
        0 => "Each followed a refusal, so none was done twice this time.".into(),
        some => format!(
            "{} followed an error or a timeout, and may have been done twice.",
            number(some as f64)
        ),
    };
    Some((
        Cause::UnkeyedRetries,
        "POSTs retried with no idempotency key",
        format!(
            "{} sent again with no key or a new one, most of all {}. {risk}",
            count(total.unkeyed, "write was", "writes were"),
            first.endpoint
        ),
        "Make one Idempotency-Key for each operation, and send the same one on every retry. If the API honours none, do not retry a write after an error or a timeout.",
    ))
}
