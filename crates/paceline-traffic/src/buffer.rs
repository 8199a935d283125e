//! The counts that are not yet written.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::{Arc, Weak};
use std::time::Duration;

use http::Method;
use paceline_core::{LimitStatus, QuotaReport, Signal};

use crate::format::{Endpoint, LimitSample, OTHERS, Second, unix_seconds};
use crate::retries::{Conduct, Ending, RetryDetector, is_word};

/// Between two writes, an origin's further keys are counted together, and so are further endpoints of a key.
const MAX_QUOTAS: usize = 16;
const MAX_ENDPOINTS: usize = 12;
const MAX_READINGS: usize = 64;
const MAX_SEGMENTS: usize = 6;

/// A quota, as the record sees it.
pub trait Quota: Send + Sync {
    /// A hash of its origin and credential.
    fn id(&self) -> &str;
    /// What it is called in reports.
    fn name(&self) -> &str;
    /// What is known of its limits now.
    fn limits(&self) -> Vec<LimitStatus>;
}

#[derive(Default)]
pub(crate) struct TrafficBuffer {
    open_seconds: Vec<OpenSecond>,
    pub(crate) retries: RetryDetector,
}

pub(crate) struct OpenSecond {
    second: Second,
    quota: Option<Weak<dyn Quota>>,
    /// A hash of each endpoint's shape.
    shapes: Vec<u64>,
}

/// One attempt that has ended.
pub(crate) struct Exchange<'a> {
    pub(crate) method: &'a Method,
    pub(crate) path: &'a str,
    pub(crate) waited: Duration,
    pub(crate) ending: Ending<'a>,
    pub(crate) conduct: Conduct,
}

impl TrafficBuffer {
    pub(crate) fn take(&mut self) -> Vec<OpenSecond> {
        std::mem::take(&mut self.open_seconds)
    }

    /// `mask` hides the request's secrets in its path.
    pub(crate) fn add(
        &mut self,
        quota: &Arc<dyn Quota>,
        exchange: &Exchange,
        mask: impl FnOnce(&str) -> String,
    ) {
        let open_second = self.open_second(quota);
        let waited = exchange.waited.as_millis() as u64;
        open_second.second.waited_ms += waited;
        open_second.second.longest_wait_ms = open_second.second.longest_wait_ms.max(waited);
        if let Ending::Answered(signal) = exchange.ending {
            signal.quotas.iter().for_each(|report| open_second.read(report, signal));
        }
        let (conduct, is_refusal) = (&exchange.conduct, exchange.ending.is_refusal());
        let counts = open_second.endpoint(exchange, mask);
        counts.sent += 1;
        counts.refused += u64::from(is_refusal);
        counts.failed += u64::from(exchange.ending.is_failure());
        counts.retried_for_limit += u64::from(conduct.follows_refusal);
        counts.retried_for_failure += u64::from(conduct.follows_failure);
        counts.refused_at_first +=
            u64::from(is_refusal && !conduct.follows_refusal && !conduct.follows_failure);
        counts.too_early += u64::from(conduct.is_too_early);
        counts.without_backoff += u64::from(conduct.lacks_backoff);
        counts.unkeyed += u64::from(conduct.is_unkeyed);
        counts.unkeyed_in_doubt += u64::from(conduct.is_unkeyed && conduct.follows_failure);
        counts.polls += u64::from(conduct.is_unchanged.is_some());
        counts.unchanged += u64::from(conduct.is_unchanged == Some(true));
    }

    pub(crate) fn turn_away(&mut self, quota: &Arc<dyn Quota>) {
        self.open_second(quota).second.turned_away += 1;
    }

    fn open_second(&mut self, quota: &Arc<dyn Quota>) -> &mut OpenSecond {
        let at = unix_seconds();
        let find = |id: &str| {
            let is_it = |open_second: &OpenSecond| {
                open_second.second.at == at
                    && open_second.second.quota == id
                    && open_second.second.name == quota.name()
            };
            self.open_seconds.iter().rposition(is_it)
        };
        let is_full = self.open_seconds.len() >= MAX_QUOTAS;
        let index =
            find(quota.id()).or_else(|| find(OTHERS).filter(|_| is_full)).unwrap_or_else(|| {
                let (id, weak) = if is_full {
                    (OTHERS, None)
                } else {
                    (quota.id(), Some(Arc::downgrade(quota)))
                };
                let second =
                    Second { at, quota: id.into(), name: quota.name().into(), ..Second::default() };
                self.open_seconds.push(OpenSecond { second, quota: weak, shapes: Vec::new() });
                self.open_seconds.len() - 1
            });
        &mut self.open_seconds[index]
    }
}

impl OpenSecond {
    fn read(&mut self, report: &QuotaReport, signal: &Signal) {
        let Some(remaining) = report.remaining.filter(|_| report.unit != "concurrent-requests")
        else {
            return;
        };
        let readings = &mut self.second.limits;
        let is_same = |it: &LimitSample| {
            it.limit == report.limit
                && it.name == report.name
                && it.unit == report.unit
                && it.scope == signal.scope.as_str()
        };
        let index = readings.iter().position(is_same).unwrap_or(readings.len());
        if index == readings.len() && index < MAX_READINGS {
            readings.push(LimitSample {
                name: report.name.clone(),
                scope: signal.scope.to_string(),
                unit: report.unit.to_string(),
                limit: report.limit,
                is_stated: report.window.is_some(),
                per_second: report
                    .limit
                    .zip(report.window)
                    .map(|(limit, span)| limit / span.as_secs_f64()),
                ..LimitSample::default()
            });
        }
        if let Some(reading) = readings.get_mut(index) {
            reading.least_remaining =
                Some(reading.least_remaining.map_or(remaining, |it| it.min(remaining)));
            reading.longest_reset =
                reading.longest_reset.max(report.reset.map(|left| left.as_secs()));
            reading.accepted += u64::from(!signal.throttled());
        }
    }

    fn endpoint(
        &mut self,
        exchange: &Exchange,
        mask: impl FnOnce(&str) -> String,
    ) -> &mut Endpoint {
        let mut hasher = foldhash::quality::FixedState::default().build_hasher();
        exchange.method.hash(&mut hasher);
        segments(exchange.path).for_each(|segment| segment.hash(&mut hasher));
        let shape = hasher.finish();
        let index = self.shapes.iter().position(|it| *it == shape).unwrap_or(self.shapes.len());
        if index == self.second.endpoints.len() {
            let endpoint = if index < MAX_ENDPOINTS {
                self.shapes.push(shape);
                let method = exchange.method.as_str();
                let path = mask(exchange.path);
                format!("{method:.16} /{}", segments(&path).collect::<Vec<_>>().join("/"))
            } else {
                OTHERS.into()
            };
            self.second.endpoints.push(Endpoint { endpoint, ..Endpoint::default() });
        }
        &mut self.second.endpoints[index]
    }

    /// Adds what the quota has worked out about its limits.
    pub(crate) fn finish(mut self) -> Second {
        let known = self
            .quota
            .as_ref()
            .and_then(Weak::upgrade)
            .map(|quota| quota.limits())
            .unwrap_or_default();
        for reading in &mut self.second.limits {
            let is_alike = |limit: &&LimitStatus| {
                (&limit.name, &limit.unit) == (&reading.name, &reading.unit)
                    && reading.limit.is_none_or(|size| size == limit.limit)
            };
            let alike: Vec<_> = known.iter().filter(is_alike).collect();
            // A reading keeps its request's scope only where that tells two limits apart.
            let own = alike.iter().find(|limit| alike.len() == 1 || limit.scope == reading.scope);
            reading.per_second = reading.per_second.or(own.and_then(|limit| limit.per_second));
            if alike.len() < 2 {
                reading.scope = own.map(|limit| limit.scope.clone()).unwrap_or_default();
            }
        }
        for limit in known {
            if !limit.reported {
                self.second.limits.push(LimitSample {
                    unit: limit.unit,
                    limit: Some(limit.limit),
                    per_second: limit.per_second,
                    accepted: self.second.endpoints.iter().map(|it| it.sent - it.refused).sum(),
                    ..LimitSample::default()
                });
            }
        }
        self.second
    }
}

/// A path's segments, with `:id` for any that is not a plain word or a version.
fn segments(path: &str) -> impl Iterator<Item = &str> {
    let segments = path.split('/').filter(|segment| !segment.is_empty()).take(MAX_SEGMENTS);
    segments.map(|segment| if is_word(segment) { segment } else { ":id" })
}
