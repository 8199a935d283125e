//! The permits that a sole spender is certain to have, whatever the limiter's algorithm.

use minicbor::{Decode, Encode};

use super::history::History;
use super::observation::Observation;
use crate::quantity::{Time, Units};

/// More of the latest answers than this are not told apart, which only adds caution.
const MAX_LATEST: usize = 8;

/// Treats `Remaining` as TCP treats a receive window. It survives reordered answers.
#[derive(Clone, Debug, Default, Encode, Decode)]
pub(super) struct Credit {
    /// The answers that no answered request is known to follow, with `Remaining` rising.
    #[n(0)]
    latest: Vec<(Time, Units)>,
    /// Requests that ended with no reading, and that no answered request follows.
    #[n(1)]
    unreported: (Time, Units),
    /// The recent answer that proves the largest supply.
    #[n(2)]
    best: (Time, Units),
}

impl Credit {
    pub(super) fn value(&self, history: &History, are_costs_exact: bool) -> Units {
        let least = self.latest.first().map_or(Units::ZERO, |reading| reading.1);
        // The second bound is the better one just after a refill, while old answers linger.
        let by_supply =
            if are_costs_exact { self.best.1 - history.total() } else { Units(f64::MIN) };
        (least - history.in_flight() - self.unreported.1).max(by_supply)
    }

    pub(super) fn on_reading(&mut self, seen: &Observation, remaining: Units) {
        let received = self.latest.last().map_or(seen.received, |last| last.0.max(seen.received));
        self.latest.retain(|(time, left)| *time > seen.sent && *left < remaining);
        match self.latest.get_mut(MAX_LATEST - 1) {
            Some(last) => last.0 = received,
            None => self.latest.push((received, remaining)),
        }
        if self.unreported.0 <= seen.sent {
            self.unreported.1 = Units::ZERO;
        }
        if seen.supply.least > self.best.1 || self.best.0 <= seen.sent {
            self.best = (received, seen.supply.least);
        }
    }

    pub(super) fn on_silence(&mut self, now: Time, cost: Units) {
        self.unreported = (now.max(self.unreported.0), self.unreported.1 + cost);
    }
}
