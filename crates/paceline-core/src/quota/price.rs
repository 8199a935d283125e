//! What one request on a route costs a gauge, where that is not simply one.

use serde::{Deserialize, Serialize};

use crate::gauge::Evidence;

/// Falls in Remaining that must agree before a "request" is believed to weigh more than one.
const AGREEING_FALLS: u32 = 2;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct CostEstimate {
    /// The cost of a request whose caller states none.
    unstated: f64,
    /// Real cost over stated cost.
    correction: f64,
    /// The gauge counts something other than requests.
    by_use: bool,
    /// Remaining has fallen by more than the usage reported, as when an allowance is set aside.
    underreports: bool,
    /// Lone requests watched so far. Until there are enough, requests go one at a time.
    samples: u32,
    /// The last fall in Remaining, and how often in a row it was the same.
    fall: (f64, u32),
}

impl CostEstimate {
    /// `spent` is what was gone from the quota at the first answer: the most that it can have cost.
    pub(super) fn new(by_use: bool, spent: Option<f64>, cost: f64) -> Self {
        let is_plain = !by_use && spent.is_some_and(|spent| spent <= cost);
        Self {
            unstated: if by_use { spent.unwrap_or(1.0).max(1.0) } else { 1.0 },
            correction: 1.0,
            by_use,
            underreports: false,
            samples: if is_plain { AGREEING_FALLS } else { 0 },
            fall: (0.0, 0),
        }
    }

    pub(super) fn is_known(&self) -> bool {
        self.samples >= AGREEING_FALLS
    }

    /// Whether a fall in Remaining may be our own doing.
    pub(super) fn is_estimate(&self) -> bool {
        self.by_use || !self.is_known()
    }

    pub(super) fn varies(&self) -> bool {
        self.by_use
    }

    /// The cost that a response reports, once such reports have been checked against Remaining.
    pub(super) fn believed(&self, reported: Option<f64>) -> Option<f64> {
        reported.filter(|_| self.is_known() && !self.underreports)
    }

    pub(super) fn of(&self, stated: Option<f64>) -> f64 {
        stated.map_or(self.unstated, |cost| cost * self.correction)
    }

    pub(super) fn on_answer(
        &mut self,
        stated: Option<f64>,
        reported: Option<f64>,
        seen: &Evidence,
    ) {
        let fall = seen.fall.filter(|fall| *fall > 0.0);
        let short = seen.missing.map(|missing| self.of(stated) + missing.min(self.of(stated)));
        let least = fall.into_iter().chain(short).reduce(f64::max);
        self.underreports |=
            reported.zip(fall).is_some_and(|(reported, fall)| fall > 1.2 * reported);
        let estimate = self.of(stated);
        match (reported.filter(|_| !self.underreports), least) {
            (Some(cost), least) if self.is_known() || stated.is_none() || cost > estimate => {
                self.follow(stated, cost.max(least.unwrap_or(0.0)));
            }
            _ if !self.by_use => self.watch_weight(stated, seen.fall),
            // A fall is net of any refill, so it shows only the least that the request cost.
            (_, Some(least)) if least > estimate => self.follow(stated, least * 1.2),
            (_, Some(least)) if stated.is_none() && 3.0 * least < estimate => {
                self.follow(stated, 2.0 * least)
            }
            _ => {}
        }
        self.samples = self.samples.saturating_add(u32::from(seen.fall.or(reported).is_some()));
    }

    /// Rises at once and falls slowly: a guess that is too high only idles a few permits.
    fn follow(&mut self, stated: Option<f64>, cost: f64) {
        let (estimate, sample) = match stated.filter(|stated| *stated > 0.0) {
            Some(stated) => (&mut self.correction, cost / stated),
            None => (&mut self.unstated, cost),
        };
        let is_first =
            self.samples < AGREEING_FALLS && stated.is_none() && sample < *estimate / 3.0;
        *estimate = if is_first { sample } else { sample.max(0.9 * *estimate + 0.1 * sample) };
        *estimate = estimate.max(0.01);
    }

    /// Another spender takes uneven bites. A heavier request takes the same one every time.
    fn watch_weight(&mut self, stated: Option<f64>, fall: Option<f64>) {
        let Some(fall) = fall.filter(|fall| *fall >= 1.0 && stated.is_none()) else {
            return;
        };
        let repeats = if fall == self.fall.0 { self.fall.1 + 1 } else { 1 };
        self.fall = (fall, repeats.min(8));
        let needed = if self.is_known() { 2 * AGREEING_FALLS } else { AGREEING_FALLS };
        if repeats >= needed {
            self.unstated = fall;
        }
    }

    /// A request was refused although `remaining` was left, so it costs more than that.
    pub(super) fn on_too_little(&mut self, stated: Option<f64>, remaining: f64) {
        if self.by_use {
            self.follow(stated, self.of(stated).max(remaining + 1.0));
        }
    }
}
