//! The rate at which a quota comes back, if it comes back bit by bit.

use serde::{Deserialize, Serialize};

use super::reading::Reading;

/// A bucket that fills within Reset's one-second step looks like a window. One request this long
/// after the last tells them apart.
const FIRST_TEST_S: f64 = 0.3;
/// A measured rate is followed this much slower, because a sliding counter's rate drifts.
const CAUTION: f64 = 0.8;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Drip {
    /// A rate that the server stated, or that follows from a Reset meaning "full again".
    proven: Option<f64>,
    /// The rate at which the supply has lately grown.
    measured: Option<f64>,
    /// The reading that found the most.
    fullest: Option<Reading>,
    /// Where the current measurement began.
    mark: Option<Reading>,
    tested: bool,
}

impl Drip {
    pub(super) fn proven(&self) -> Option<f64> {
        self.proven
    }

    pub(super) fn known(&self) -> Option<f64> {
        let measured = self.measured.map(|rate| rate * CAUTION);
        self.proven.into_iter().chain(measured).reduce(f64::max)
    }

    /// The rate to try with a spare permit. `brief` means that Reset is too coarse to tell.
    pub(super) fn to_try(&self, brief: bool) -> Option<f64> {
        self.known().or((brief && !self.tested).then_some(1.0 / FIRST_TEST_S))
    }

    /// The most that the quota was seen to hold. A bucket's Limit may be its rate instead.
    pub(super) fn capacity(&self) -> f64 {
        self.fullest.map_or(0.0, |reading| reading.found())
    }

    pub(super) fn on_stated(&mut self, rate: f64) {
        self.proven = Some(rate).filter(|rate| *rate > 0.0);
    }

    /// `full` means that the quota had refilled, so its rate cannot be told from this reading.
    pub(super) fn on_reading(&mut self, reading: &Reading, full: bool) {
        self.read_slope_of_reset(reading);
        let mark = self.mark.get_or_insert(*reading);
        let gain = reading.supply.least - mark.supply.most;
        let span = reading.received - mark.sent;
        let unit = reading.cost.max(1.0);
        if reading.supply.most < mark.supply.least + 1.0 {
            // Nothing has come back yet, so the measurement starts later.
            if self.measured.is_none() {
                *mark = *reading;
            }
        } else if gain >= 1.0 && span > 0.0 {
            let is_first = self.measured.is_none() && (!full || span < 1.0);
            let is_precise = gain >= 4.0 * unit && span >= 4.0 * (reading.received - reading.sent);
            if is_first || (is_precise && self.measured.is_some()) {
                self.measured = Some((gain - 1.0).max(0.5) / span);
            }
            if is_first || is_precise || full {
                *mark = *reading;
            }
        }
    }

    /// In a bucket whose Reset means "full again", Reset recedes as Remaining falls.
    fn read_slope_of_reset(&mut self, reading: &Reading) {
        let fullest = self.fullest.get_or_insert(*reading);
        let spent = fullest.remaining - reading.remaining;
        let times = fullest.time_to_reset().zip(reading.time_to_reset());
        let receded = times.filter(|((_, at_most), (at_least, _))| at_least > at_most);
        if spent <= 0.0 {
            *fullest = *reading;
            if receded.is_some() {
                self.proven = None;
            }
        } else if let Some(((before, _), (_, after))) = receded {
            let rate = (spent - 1.0).max(0.5) / (after - before);
            self.proven = Some(self.proven.map_or(rate, |known| known.max(rate)));
        }
    }

    /// Less came back than the rate promised.
    pub(super) fn on_miss(&mut self, reading: &Reading) {
        *self =
            Self { fullest: self.fullest, mark: Some(*reading), tested: true, ..Self::default() };
    }
}
