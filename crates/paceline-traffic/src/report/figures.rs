//! Adds up one quota's seconds.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::{Endpoint, LimitSample, Role};
use serde::Serialize;

use crate::report::record::Entry;
use crate::report::words::{number, seconds};

/// Shorter waits are the ordinary spacing of requests.
const NOTABLE_WAIT_MS: u64 = 250;
const ROUND_WINDOWS: [f64; 10] = [1.0, 2.0, 5.0, 10.0, 30.0, 60.0, 300.0, 900.0, 3600.0, 86_400.0];

/// One quota over a time range.
#[derive(Debug, Default, Serialize)]
pub struct QuotaFigures {
    /// A hash of its origin and credential.
    pub id: String,
    /// Its name, or its origin.
    pub name: String,
    /// Some of its traffic was only watched, not paced.
    pub observed: bool,
    /// Attempts, retries included.
    pub requests: u64,
    /// Those that a rate limit refused.
    pub refused: u64,
    /// Those that failed at the server, or had no answer.
    pub failed: u64,
    /// Those that repeated a refused one.
    pub retried_for_limit: u64,
    /// Requests that the proxy answered with a 429 of its own.
    pub turned_away: u64,
    /// Requests over the seconds measured.
    pub average_per_second: f64,
    /// The most in one second.
    pub peak_per_second: u64,
    /// The most in any sixty seconds.
    pub peak_per_minute: u64,
    /// How much of the tightest limit was used, from 0 to 1.
    pub share_used: Option<f64>,
    /// The time during which some request was waiting to leave.
    pub waiting_s: f64,
    /// The mean wait of a request.
    pub mean_wait_s: f64,
    /// The longest.
    pub longest_wait_s: f64,
    /// Its limits, the most used first.
    pub limits: Vec<LimitFigures>,
    /// Its endpoints, the busiest first.
    pub endpoints: Vec<EndpointFigures>,
    #[serde(skip)]
    pub(crate) span: Range<u64>,
    #[serde(skip)]
    pub(crate) moments: BTreeMap<u64, Moment>,
}

/// The counts for one endpoint.
pub type EndpointFigures = Endpoint;

/// One limit over a time range.
#[derive(Debug, Default, Serialize)]
pub struct LimitFigures {
    /// The server's name for it, or empty.
    pub name: String,
    /// What it counts.
    pub unit: String,
    /// Its size.
    pub limit: Option<f64>,
    /// The time in which all of it comes back.
    pub window_s: Option<f64>,
    /// The server did not state the window, and the traffic was too short to show a whole one.
    pub window_may_be_longer: bool,
    #[serde(skip)]
    resets: Vec<(u64, u64)>,
    #[serde(skip)]
    is_stated: bool,
    /// The least that the server said was left.
    pub least_remaining: Option<f64>,
    /// How much of it was used, from 0 to 1.
    pub share_used: Option<f64>,
    /// For each second, the requests accepted and the least Remaining.
    #[serde(skip)]
    pub(crate) moments: BTreeMap<u64, (u64, Option<f64>)>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Moment {
    pub(crate) sent: u64,
    pub(crate) refused: u64,
    pub(crate) longest_wait_ms: u64,
}

impl QuotaFigures {
    /// `entries` are in order of time.
    pub(crate) fn each(entries: &[&Entry], span: &Range<u64>) -> Vec<Self> {
        let mut by_id: BTreeMap<_, Vec<&Entry>> = BTreeMap::new();
        entries.iter().for_each(|entry| {
            by_id.entry((&entry.second.quota, &entry.second.name)).or_default().push(entry)
        });
        let mut all: Vec<_> = by_id.values().map(|entries| Self::of(entries, span)).collect();
        all.sort_by_key(|quota| std::cmp::Reverse(quota.requests));
        all
    }

    fn of(entries: &[&Entry], span: &Range<u64>) -> Self {
        let mut quota = Self { span: span.clone(), ..Self::default() };
        let (mut endpoints, mut waited_ms) = (BTreeMap::<&str, Endpoint>::new(), 0.0);
        for Entry { second, role, .. } in entries {
            quota.observed |= *role == Role::Observer;
            add(&mut quota.turned_away, if *role == Role::Proxy { second.turned_away } else { 0 });
            waited_ms += second.waited_ms as f64;
            let moment = quota.moments.entry(second.at).or_default();
            moment.longest_wait_ms = moment.longest_wait_ms.max(second.longest_wait_ms);
            for counts in &second.endpoints {
                add(&mut moment.sent, counts.sent);
                add(&mut moment.refused, counts.refused);
                merge(endpoints.entry(&counts.endpoint).or_default(), counts);
            }
            second.limits.iter().for_each(|reading| quota.read(second.at, reading));
        }
        quota.endpoints = endpoints
            .into_iter()
            .map(|(name, it)| Endpoint { endpoint: name.into(), ..it })
            .collect();
        quota.endpoints.sort_by_key(|counts| std::cmp::Reverse(counts.sent));
        let length = (span.end - span.start) as f64;
        quota.limits.iter_mut().for_each(|limit| limit.weigh(span));
        quota
            .limits
            .sort_by(|a, b| b.share_used.unwrap_or(-1.0).total_cmp(&a.share_used.unwrap_or(-1.0)));

        let (total, second) = (quota.total(), &entries[0].second);
        let sent = || quota.moments.iter().map(|(at, moment)| (*at, moment.sent));
        let longest = quota.moments.values().map(|moment| moment.longest_wait_ms).max();
        Self {
            id: printable(&second.quota),
            name: printable(&second.name),
            requests: total.sent,
            refused: total.refused,
            failed: total.failed,
            retried_for_limit: total.retried_for_limit,
            average_per_second: total.sent as f64 / length,
            peak_per_second: peak(sent(), 1),
            peak_per_minute: peak(sent(), 60),
            share_used: quota.limits.first().and_then(|limit| limit.share_used),
            waiting_s: quota.waiting_s(),
            mean_wait_s: waited_ms / 1000.0 / total.sent.max(1) as f64,
            longest_wait_s: longest.unwrap_or(0) as f64 / 1000.0,
            ..quota
        }
    }

    /// The counts of all its endpoints together.
    pub(crate) fn total(&self) -> Endpoint {
        let mut total = Endpoint::default();
        self.endpoints.iter().for_each(|counts| merge(&mut total, counts));
        total
    }

    fn read(&mut self, at: u64, reading: &LimitSample) {
        let names = [&reading.scope, &reading.name]
            .into_iter()
            .filter(|it| !it.is_empty() && **it != reading.unit);
        let (name, unit) = (
            names.map(|it| printable(it)).collect::<Vec<_>>().join(", "),
            printable(&reading.unit),
        );
        // An estimate from refusals is one limit, however often it is corrected.
        let is_same = |it: &LimitFigures| match (it.least_remaining, reading.least_remaining) {
            (None, None) => true,
            (Some(_), Some(_)) => (&it.name, &it.unit, it.limit) == (&name, &unit, reading.limit),
            _ => false,
        };
        let index = self.limits.iter().position(is_same).unwrap_or(self.limits.len());
        if index == self.limits.len() && index < 64 {
            self.limits.push(LimitFigures { name, unit, ..LimitFigures::default() });
        }
        let Some(limit) = self.limits.get_mut(index) else { return };
        let least =
            |old: Option<f64>| old.into_iter().chain(reading.least_remaining).reduce(f64::min);
        let window = reading.limit.zip(reading.per_second).map(|(limit, rate)| limit / rate);
        limit.window_s = window.filter(|span| span.is_normal() && *span > 0.0).or(limit.window_s);
        (limit.limit, limit.least_remaining) = (reading.limit, least(limit.least_remaining));
        limit.resets.extend(reading.longest_reset.map(|left| (at, left)));
        limit.is_stated |= reading.is_stated;
        let moment = limit.moments.entry(at).or_default();
        *moment = (moment.0.saturating_add(reading.accepted), least(moment.1));
    }

    /// The union of each second's longest wait.
    fn waiting_s(&self) -> f64 {
        let (mut total, mut from) = (0.0, self.span.end as f64);
        for (at, moment) in
            self.moments.iter().rev().filter(|(_, it)| it.longest_wait_ms >= NOTABLE_WAIT_MS)
        {
            let end = *at as f64 + 0.5;
            let start = (end - moment.longest_wait_ms as f64 / 1000.0).max(self.span.start as f64);
            total += (end.min(from) - start).max(0.0);
            from = from.min(start);
        }
        total
    }
}

impl LimitFigures {
    /// The pacer's estimate is made for pacing. Over a whole time range, Reset says more.
    fn settle_window(&mut self) {
        let Some(longest) = self.resets.iter().map(|it| it.1).max().filter(|_| !self.is_stated)
        else {
            return;
        };
        // Reset may be rounded up by a second, unless it keeps falling on the same beat.
        let is_on_beat =
            |(at, left): &&(u64, u64)| at.saturating_add(*left).is_multiple_of(longest);
        let on_beat = self.resets.iter().filter(is_on_beat).count();
        let is_exact = on_beat >= 4 && 10 * on_beat >= 8 * self.resets.len();
        let reset = longest as f64;
        let least = if is_exact { reset } else { self.window_s.unwrap_or(0.0).max(reset - 1.0) };
        let is_near = |span: &f64| (span - least).abs() <= 0.1 * span;
        let window = ROUND_WINDOWS.into_iter().find(is_near).unwrap_or(least);
        let seen = self
            .moments
            .keys()
            .last()
            .zip(self.moments.keys().next())
            .map(|(last, first)| last - first);
        self.window_may_be_longer = (seen.unwrap_or(0) as f64) < reset;
        self.window_s = Some(window).filter(|window| *window > 0.0);
    }

    fn weigh(&mut self, span: &Range<u64>) {
        self.settle_window();
        // A window that the stretch cuts through may have had its burst on the other side.
        let width = self.window_s.map_or(1, |window| window.round().max(1.0) as u64);
        let whole = span.start.div_ceil(width).saturating_mul(width)..span.end / width * width;
        let span =
            if whole.end.saturating_sub(whole.start) / width >= 2 { whole } else { span.clone() };
        let length = (span.end - span.start) as f64;
        let accepted: f64 = self.moments.range(span).map(|(_, moment)| moment.0 as f64).sum();
        let lowest = self.limit.zip(self.least_remaining).map(|(limit, least)| 1.0 - least / limit);
        let by_count = self.limit.zip(self.window_s).filter(|_| self.unit == "requests");
        let by_count = by_count
            .map(|(limit, window)| accepted / (limit * (length / window - 0.02).ceil().max(1.0)));
        // Only requests can be counted from here. For other units, it is the most that was in use.
        self.share_used = by_count
            .or(lowest)
            .filter(|share| share.is_finite())
            .map(|share| share.clamp(0.0, 1.0));
    }

    /// The most that was accepted within one window, as a share of the limit.
    pub(crate) fn busiest_share(&self) -> Option<f64> {
        let accepted = self.moments.iter().map(|(at, moment)| (*at, moment.0));
        let most = peak(accepted, self.window_s?.ceil() as u64);
        Some(most as f64 / self.limit.filter(|_| self.unit == "requests")?)
    }

    /// Such as `60 requests per 60 s`.
    pub(crate) fn describe(&self) -> String {
        let name = if self.name.is_empty() { String::new() } else { format!(" ({})", self.name) };
        let about = if self.least_remaining.is_none() { "about " } else { "" };
        let size = self.limit.map_or("an unstated number of".into(), number);
        let doubt = if self.window_may_be_longer { " or longer" } else { "" };
        let window =
            self.window_s.map(|span| format!(" per {}{doubt}", seconds(span))).unwrap_or_default();
        format!("{about}{size} {}{window}{name}", self.unit)
    }
}

/// The most in any `width` seconds in a row.
fn peak(counts: impl Iterator<Item = (u64, u64)> + Clone, width: u64) -> u64 {
    let (mut behind, mut sum, mut most) = (counts.clone().peekable(), 0u128, 0);
    for (at, count) in counts {
        sum += u128::from(count);
        while let Some((_, old)) = behind.next_if(|(then, _)| at - then >= width.max(1)) {
            sum -= u128::from(old);
        }
        most = most.max(sum);
    }
    most.try_into().unwrap_or(u64::MAX)
}

fn add(total: &mut u64, count: u64) {
    *total = total.saturating_add(count);
}

fn merge(total: &mut Endpoint, more: &Endpoint) {
    add(&mut total.sent, more.sent);
    add(&mut total.refused, more.refused);
    add(&mut total.failed, more.failed);
    add(&mut total.retried_for_limit, more.retried_for_limit);
    add(&mut total.retried_for_failure, more.retried_for_failure);
    add(&mut total.refused_at_first, more.refused_at_first);
    add(&mut total.too_early, more.too_early);
    add(&mut total.without_backoff, more.without_backoff);
    add(&mut total.unkeyed, more.unkeyed);
    add(&mut total.unkeyed_in_doubt, more.unkeyed_in_doubt);
    add(&mut total.polls, more.polls);
    add(&mut total.unchanged, more.unchanged);
}

/// A server's words must not move a terminal's cursor.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
