//! The best guess at how long a spend counts against the quota.

use serde::{Deserialize, Serialize};

use crate::ledger::{ROUND_SPANS, round_span_above};

/// With no Reset to go by, windows are tried in this order.
const LADDER: [f64; 5] = [1.0, 2.0, 5.0, 10.0, 30.0];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Period {
    stated: Option<f64>,
    /// What Reset suggests.
    nominal: Option<f64>,
    /// The step between the last two Resets, if both lay on multiples of it on the server's clock.
    grid: Option<f64>,
    last_epoch: f64,
    /// A guess that proved too short.
    too_short: f64,
    /// With no Reset: a span after which the quota was seen to be back.
    long_enough: Option<f64>,
    /// With no Reset: the guess under test.
    rung: Option<f64>,
}

impl Period {
    pub(super) fn guess(&self) -> f64 {
        match (self.stated, self.nominal) {
            (Some(stated), _) => stated,
            // Reset may have been rounded either way, but never by more than this.
            (None, Some(nominal)) if self.too_short >= nominal => nominal + 1.0,
            (None, Some(nominal)) => nominal,
            (None, None) => self.rung.unwrap_or(LADDER[0]),
        }
    }

    pub(super) fn stated(&self) -> Option<f64> {
        self.stated
    }

    /// Whether the server gave a window or a Reset.
    pub(super) fn is_told(&self) -> bool {
        self.stated.is_some() || self.nominal.is_some()
    }

    /// Whether a shorter guess is still to be tried.
    pub(super) fn is_searching(&self) -> bool {
        !self.is_told() && self.long_enough != self.rung.or(Some(0.0))
    }

    /// How long to wait when nothing else says that the quota is back.
    pub(super) fn safe(&self) -> f64 {
        match self.is_told() {
            true => self.guess(),
            false => self.long_enough.unwrap_or(self.guess().max(60.0)),
        }
    }

    pub(super) fn on_window(&mut self, window: f64) {
        self.stated = Some(window);
    }

    pub(super) fn grid(&self) -> Option<f64> {
        self.grid
    }

    /// Whether the window may be a second longer than the guess, whatever the guess has got right.
    pub(super) fn may_be_short(&self) -> bool {
        self.grid.is_some_and(|grid| grid > self.guess())
    }

    /// Reset was `epoch`, which was `after` seconds past `Date`.
    pub(super) fn on_epoch(&mut self, epoch: f64, after: f64) {
        let step = epoch - self.last_epoch;
        let fits = |step: f64| epoch % step == 0.0 && after <= step;
        if step > 0.0 {
            let is_window =
                self.nominal.is_some_and(|nominal| nominal <= step && step <= after + 3.0);
            self.grid =
                self.grid.filter(|grid| fits(*grid)).or((is_window && fits(step)).then_some(step));
            self.last_epoch = epoch;
        }
    }

    /// `opened` means that the request found the quota untouched.
    pub(super) fn on_reset(&mut self, nominal: f64, opened: bool) {
        // A stale `Date` can add a second, which the next window's first answer takes back.
        let corrects = |old: f64| opened && old - nominal == 1.0 && nominal > self.too_short;
        if nominal > 0.0 && self.nominal.is_none_or(|old| nominal > old || corrects(old)) {
            self.nominal = Some(nominal);
        }
    }

    /// The guess was too short. `spares` is how many more tests can be afforded.
    pub(super) fn on_miss(&mut self, spares: f64) {
        self.too_short = self.guess();
        self.long_enough = self.long_enough.filter(|span| *span > self.too_short);
        let mut ahead = LADDER.into_iter().filter(|rung| *rung > self.too_short);
        let skipped =
            (ahead.clone().count().saturating_sub(1) as f64 / (spares.max(0.0) + 1.0)) as usize;
        let next = ahead.nth(skipped);
        let next = next.unwrap_or(round_span_above(self.too_short));
        self.rung = Some(self.between().or(self.long_enough).unwrap_or(next));
    }

    /// The quota was back `span` after it was spent.
    pub(super) fn on_refill(&mut self, span: f64) {
        if self.is_searching() {
            self.long_enough = Some(span);
            self.rung = self.between().or(self.long_enough);
        }
    }

    /// The middle round span between the two bounds.
    fn between(&self) -> Option<f64> {
        let (low, high) = (self.too_short, self.long_enough?);
        let mut spans = ROUND_SPANS.into_iter().filter(|s| low < *s && *s < high);
        spans.nth(spans.clone().count() / 2)
    }
}
