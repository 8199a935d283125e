//! How far readings may stray from a model without refuting it: someone else may spend from the
//! same limit, and costs may be estimates.

use minicbor::{Decode, Encode};

use super::observation::Observation;
use crate::quantity::{Seconds, Time, Units};

/// With no more sign of it, another spender is half forgotten in this many windows.
const HALF_LIFE_WINDOWS: f64 = 10.0;
/// The most of a limit that another spender is taken to hold.
const OTHERS_SHARE: f64 = 0.5;
/// The most that is left for it where everything comes back at once, and so must last a window.
const MAX_WINDOW_MARGIN: f64 = 0.4;
/// Before a model is refuted, estimated costs may be wrong by this share of their sum.
const COST_TOLERANCE: f64 = 0.5;
/// A forecast allows for this much, since errors in many estimates mostly cancel.
const COST_CAUTION: f64 = 0.15;

#[derive(Clone, Debug, Default, Encode, Decode)]
pub(super) struct Noise {
    /// What another spender may hold of the limit.
    #[n(0)]
    pub(super) others: Units,
    /// What it may take between two of our readings, which is left alone.
    #[n(1)]
    margin: Units,
    /// Costs are estimates.
    #[n(2)]
    pub(super) is_estimated: bool,
    /// The highest supply that was proven, and when.
    #[n(3)]
    peak: (Time, Units),
    #[n(4)]
    faded_at: Time,
}

impl Noise {
    pub(super) fn margin(&self) -> Units {
        Units(self.margin.0.floor())
    }

    /// How much lower than a model says a reading may be, after we have spent `spent`.
    pub(super) fn below(&self, spent: Units) -> Units {
        self.others + self.above(spent)
    }

    /// How much higher it may be.
    pub(super) fn above(&self, spent: Units) -> Units {
        if self.is_estimated { spent * COST_TOLERANCE } else { Units::ZERO }
    }

    /// What a forecast holds back for the error in `spent`.
    pub(super) fn caution(&self, spent: Units) -> Units {
        if self.is_estimated { spent * COST_CAUTION } else { Units::ZERO }
    }

    /// The units that this reading would show to have gone missing since an earlier one.
    pub(super) fn missing(&self, seen: &Observation) -> Option<Units> {
        let missing = self.peak.1 - seen.supply.most;
        (seen.sent >= self.peak.0 && missing > Units(0.5)).then_some(missing)
    }

    pub(super) fn on_reading(&mut self, seen: &Observation, window: Seconds) {
        if self.missing(seen).is_some() || seen.supply.least > self.peak.1 {
            self.peak = (seen.received, seen.supply.least);
        }
        if self.others > Units::ZERO && seen.received > self.faded_at {
            let kept = 0.5f64.powf((seen.received - self.faded_at) / (window * HALF_LIFE_WINDOWS));
            (self.others, self.margin) = (self.others * kept, self.margin * kept);
            self.others = if self.others < Units(0.5) { Units::ZERO } else { self.others };
        }
        self.faded_at = seen.received;
    }

    /// Someone else took `missing`. If that used the margin up, they may have wanted more.
    pub(super) fn on_other_spender(
        &mut self,
        missing: Units,
        size: Units,
        is_squeezed: bool,
        is_windowed: bool,
    ) {
        // Arrivals at random vary by about their square root.
        let needed = match is_squeezed {
            true => (self.margin + missing) * 1.5 + Units(2.0),
            false => missing + Units(2.0 * missing.0.sqrt() + 1.0),
        };
        let most = if is_windowed {
            size * MAX_WINDOW_MARGIN
        } else {
            Units(size.0.sqrt()).min(size / 4.0)
        };
        self.margin = self.margin.max(needed).min(most) + Units(0.5);
        self.others = size * OTHERS_SHARE;
    }

    /// Whoever spent `spent` before we came may still be at it, and would hide in a log: each unit
    /// that they take replaces one of theirs that comes back.
    pub(super) fn on_earlier_spending(&mut self, now: Time, spent: Units, size: Units) {
        self.others = (spent + Units(2.0 * spent.0.sqrt())).min(size * OTHERS_SHARE);
        self.faded_at = now;
    }

    /// No model fits, so more must be allowed for.
    pub(super) fn widen(&mut self, size: Units) {
        self.others = (self.others * 2.0 + Units::ONE).min(size * OTHERS_SHARE);
    }
}
