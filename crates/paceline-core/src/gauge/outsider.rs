//! The margin left for someone else who spends from the same quota.

use serde::{Deserialize, Serialize};

use super::reading::Reading;

/// The margin halves in this many periods without a sign of the other spender.
const HALF_LIFE_PERIODS: f64 = 10.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Outsider {
    margin: f64,
    seen_at: f64,
    /// The quota comes back all at once, so the margin must last the other spender a whole window.
    pub(super) is_windowed: bool,
    /// Later readings are compared with this one.
    mark: Option<Reading>,
}

impl Outsider {
    pub(super) fn margin(&self, now: f64, period: f64) -> f64 {
        if self.margin == 0.0 {
            return 0.0;
        }
        let half_lives = (now - self.seen_at) / (HALF_LIFE_PERIODS * period.max(1.0));
        (self.margin * 0.5f64.powf(half_lives)).floor()
    }

    /// The units that went missing since an earlier reading, beyond `tolerance`.
    pub(super) fn missing(&mut self, reading: &Reading, tolerance: f64) -> Option<f64> {
        let mark = self.mark.get_or_insert(*reading);
        let missing = mark.supply.least - reading.supply.most;
        let found = reading.follows(mark) && missing > tolerance;
        if found || reading.supply.least > mark.supply.least {
            *mark = *reading;
        }
        found.then_some(missing)
    }

    /// `squeezed` means that the margin was used up, so the real need is not known.
    pub(super) fn widen(&mut self, now: f64, period: f64, missing: f64, squeezed: bool, size: f64) {
        let margin = self.margin(now, period);
        let needed = match squeezed {
            true => (margin + missing) * 1.5 + 2.0,
            false => missing + 2.0 * missing.sqrt() + 1.0,
        };
        // Where it trickles back, so does the other's share, and only chance must be covered.
        let most = if self.is_windowed { 0.4 * size } else { size.sqrt().min(0.25 * size) };
        self.margin = margin.max(needed).min(most.floor()) + 0.99;
        self.seen_at = now;
    }
}
