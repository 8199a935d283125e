//! When our requests reached the server, at the latest.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::ledger::SendLog;

/// A request that is still unanswered after this long is taken to have arrived.
const LONGEST_TRIP_S: f64 = 2.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Arrivals {
    pub(crate) ledger: SendLog,
    /// Requests that may not have arrived: number, time sent, units.
    travelling: VecDeque<(u64, f64, f64)>,
    travelling_units: f64,
    /// The longest span that has been asked about.
    pub(crate) horizon: f64,
}

impl Arrivals {
    pub(crate) fn remember_for(&mut self, span: f64) {
        self.horizon = self.horizon.max(span);
    }

    pub(crate) fn on_send(&mut self, id: u64, now: f64, units: f64) {
        self.travelling.push_back((id, now, units));
        self.travelling_units += units;
    }

    pub(crate) fn on_end(&mut self, id: u64, now: f64, counted: bool) {
        self.settle(now);
        let found = self.travelling.binary_search_by_key(&id, |entry| entry.0);
        if let Some((_, _, units)) = found.ok().and_then(|index| self.travelling.remove(index)) {
            self.land(now, units, counted);
        }
    }

    /// Counts units that arrived by now, with no word of their leaving.
    pub(crate) fn add(&mut self, now: f64, units: f64) {
        if units > 0.0 {
            self.ledger.add(now, units, self.horizon);
        }
    }

    pub(crate) fn settle(&mut self, now: f64) {
        let overdue = |entry: &mut (u64, f64, f64)| entry.1 + LONGEST_TRIP_S <= now;
        while let Some((_, sent, units)) = self.travelling.pop_front_if(overdue) {
            self.land(sent + LONGEST_TRIP_S, units, true);
        }
    }

    fn land(&mut self, at: f64, units: f64, counted: bool) {
        self.travelling_units -= units;
        if self.travelling.is_empty() {
            self.travelling_units = 0.0;
        }
        if counted {
            self.ledger.add(at, units, self.horizon);
        }
    }

    /// The units that arrived after `time`, or may yet.
    pub(crate) fn since(&self, time: f64) -> f64 {
        self.ledger.since(time) + self.travelling_units
    }

    /// When `units` more can go with no span of `span` seconds holding over `count`.
    pub(crate) fn room_at(&self, count: f64, span: f64, units: f64) -> f64 {
        match self.ledger.holds_only(count - units - self.travelling_units) {
            Some(oldest) => oldest + span,
            None => self.travelling.front().map_or(0.0, |first| first.1 + LONGEST_TRIP_S),
        }
    }
}
