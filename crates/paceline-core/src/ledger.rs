//! When units were spent, in bounded space.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

/// Spends this close together share an entry.
const GRAIN_S: f64 = 0.001;
/// Up to this many entries are kept exactly.
const EXACT_ENTRIES: usize = 256;
/// Beyond that, a spend may be moved later by this share of its age, which only ever adds caution.
const BLUR: f64 = 0.005;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct SendLog {
    /// A time, and the total spent by then.
    entries: VecDeque<(f64, f64)>,
    /// The total before the first entry.
    forgotten: f64,
    compact_at: usize,
}

impl SendLog {
    pub(crate) fn total(&self) -> f64 {
        self.entries.back().map_or(self.forgotten, |entry| entry.1)
    }

    /// Records a spend, and forgets those that are older than `horizon`.
    pub(crate) fn add(&mut self, at: f64, units: f64, horizon: f64) {
        let at = self.entries.back().map_or(at, |last| last.0.max(at));
        let total = self.total() + units;
        let before_last = self.entries.len().checked_sub(2).map(|i| self.entries[i].0);
        if before_last.is_some_and(|time| at - time < GRAIN_S) {
            self.entries.pop_back();
        }
        self.entries.push_back((at, total));
        while let Some((_, total)) = self.entries.pop_front_if(|entry| entry.0 < at - horizon) {
            self.forgotten = total;
        }
        if self.entries.len() > self.compact_at.max(EXACT_ENTRIES) {
            self.compact(at);
        }
    }

    fn compact(&mut self, now: f64) {
        let mut kept: VecDeque<(f64, f64)> = VecDeque::new();
        for entry in self.entries.drain(..) {
            let before_last = kept.len().checked_sub(2).map(|i| kept[i].0);
            if before_last.is_some_and(|time| entry.0 - time < (now - entry.0) * BLUR) {
                kept.pop_back();
            }
            kept.push_back(entry);
        }
        self.compact_at = kept.len() * 3 / 2;
        self.entries = kept;
    }

    /// The units spent after `time`.
    pub(crate) fn since(&self, time: f64) -> f64 {
        let index = self.entries.partition_point(|entry| entry.0 <= time);
        let by_then = index.checked_sub(1).map(|i| self.entries[i].1);
        self.total() - by_then.unwrap_or(self.forgotten)
    }

    /// The earliest time after which at most `units` were spent: minus infinity if that holds of
    /// the whole ledger, and `None` if `units` is negative.
    pub(crate) fn holds_only(&self, units: f64) -> Option<f64> {
        let must_leave = self.total() - units - 1e-9;
        if must_leave <= self.forgotten {
            return Some(f64::NEG_INFINITY);
        }
        let index = self.entries.partition_point(|entry| entry.1 < must_leave);
        self.entries.get(index).map(|entry| entry.0)
    }
}

/// The round lengths that people give to windows, in seconds.
pub(crate) const ROUND_SPANS: [f64; 20] = [
    1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 8.0, 10.0, 12.0, 15.0, 20.0, 30.0, 60.0, 120.0, 300.0, 600.0,
    900.0, 1800.0, 3600.0, 86_400.0,
];

/// The shortest round length above `span`.
pub(crate) fn round_span_above(span: f64) -> f64 {
    let round = ROUND_SPANS.into_iter().find(|round| *round > span);
    round.unwrap_or(span * 2.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_when_enough_spends_have_left() {
        let mut ledger = SendLog::default();
        for at in [1.0, 2.0, 3.0] {
            ledger.add(at, 1.0, 60.0);
        }
        assert_eq!(ledger.since(1.0), 2.0);
        assert_eq!(ledger.holds_only(1.0), Some(2.0));
        assert_eq!(ledger.holds_only(3.0), Some(f64::NEG_INFINITY));
        assert_eq!(ledger.holds_only(-1.0), None);
    }

    #[test]
    fn stays_small_and_never_undercounts() {
        let mut ledger = SendLog::default();
        for step in 1..=1_000_000 {
            ledger.add(f64::from(step) * 0.003, 1.0, 7200.0);
        }
        assert!(ledger.entries.len() < 4000, "{}", ledger.entries.len());
        for age in [1.0, 60.0, 2000.0] {
            let (counted, truth) = (ledger.since(3000.0 - age), age / 0.003);
            assert!(counted >= truth - 1.0 && counted <= truth * 1.01 + 1.0);
        }
    }
}
