//! The rate at which a quota comes back, if it comes back bit by bit.

use serde::{Deserialize, Serialize};

use super::reading::Reading;

/// A measured rate is followed this much slower, because a sliding counter's rate drifts.
const CAUTION: f64 = 0.8;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Drip {
    /// A rate that the server stated, or that follows from a Reset meaning "full again".
    proven: Option<f64>,
    /// The rate at which the supply has lately grown.
    measured: Option<f64>,
    /// The rate of the last partial refill, even if a window could explain it.
    pub(super) last_measured: Option<f64>,
    /// The most that a reading found.
    capacity: f64,
    /// The fullest reading since Reset last passed.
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

    pub(super) fn is_untested(&self) -> bool {
        !self.tested && self.known().is_none()
    }

    /// Takes up a rate that nothing has measured yet. The first miss drops it.
    pub(super) fn suppose(&mut self, rate: f64, from: &Reading) {
        (self.measured, self.mark) = (Some(rate), Some(*from));
    }

    /// The most that the quota was seen to hold. A bucket's Limit may be its rate instead.
    pub(super) fn capacity(&self) -> f64 {
        self.capacity
    }

    pub(super) fn on_stated(&mut self, rate: f64) {
        self.proven = Some(rate).filter(|rate| *rate > 0.0);
    }

    /// `trickled` means that no window explains what this reading found.
    pub(super) fn on_reading(
        &mut self,
        reading: &Reading,
        previous: Option<&Reading>,
        trickled: bool,
    ) {
        self.capacity = self.capacity.max(reading.found());
        let passed = previous
            .and_then(|last| last.reset)
            .is_none_or(|reset| reading.received >= reset.earliest);
        if passed {
            // A new window's Reset is further off too, and that proves nothing.
            self.fullest = None;
        }
        self.read_slope_of_reset(reading);
        let mark = self.mark.get_or_insert(*reading);
        let gain = reading.supply.least - mark.supply.most;
        let span = reading.received - mark.sent;
        let unit = reading.cost.max(1.0);
        let is_precise = gain >= 4.0 * unit && span >= 4.0 * (reading.received - reading.sent);
        let is_measure = match self.measured {
            Some(_) => is_precise,
            None => trickled && gain >= 1.0,
        };
        if is_measure && span > 0.0 {
            self.measured = Some((gain - 1.0).max(0.5) / span);
        }
        if gain >= 1.0 && span > 0.0 && reading.found() < self.capacity && reading.is_alone() {
            self.last_measured = self.measured.or(Some((gain - 1.0).max(0.5) / span));
        }
        // Until something trickles back, the measurement starts from the latest answer.
        if is_measure || self.measured.is_none() {
            *mark = *reading;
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
        } else if let Some(((before, _), (_, after))) = receded {
            let rate = (spent - 1.0).max(0.5) / (after - before);
            self.proven = Some(self.proven.map_or(rate, |known| known.max(rate)));
        }
    }

    /// Less came back than the rate promised.
    pub(super) fn on_miss(&mut self, reading: &Reading) {
        *self = Self {
            capacity: self.capacity,
            last_measured: self.last_measured,
            mark: Some(*reading), // Something that once trickled back is worth another test later.
            tested: self.measured.is_none(),
            ..Self::default()
        };
    }
}
