//! Forecasts of the refill, one for each kind of limiter, and how far each is believed.

use serde::{Deserialize, Serialize};

use super::reading::{Reading, ServerClock};
use crate::ledger::SendLog;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Model {
    /// Each spend comes back one period later. Fixed windows and buckets are never stricter.
    Log,
    /// Units come back at a steady rate.
    Drip,
    /// Everything comes back at each multiple of the period on the server's clock.
    Aligned,
    /// The last aligned window's count fades during this one.
    Counter,
}

pub(super) const MODELS: [Model; 4] = [Model::Log, Model::Drip, Model::Aligned, Model::Counter];

/// What the forecasts are made from.
pub(super) struct Facts<'a> {
    pub(super) ledger: &'a SendLog,
    pub(super) clock: ServerClock,
    pub(super) size: f64,
    pub(super) period: f64,
    /// The length of the fixed window that Reset's dates fit.
    pub(super) grid: Option<f64>,
    /// The window of the sliding counter that fits what was seen.
    pub(super) fade: Option<f64>,
    pub(super) in_flight: f64,
    pub(super) credit: f64,
    /// When the credit was last brought up to date.
    pub(super) read_at: f64,
    pub(super) rate: Option<f64>,
    pub(super) capacity: f64,
}

impl Facts<'_> {
    /// The units that `model` expects to be free.
    pub(super) fn free(&self, model: Model, now: f64) -> Option<f64> {
        let room = self.size - self.in_flight;
        let free = match model {
            Model::Log => room - self.ledger.since(now - self.period),
            Model::Drip => {
                let gained = ((now - self.read_at) * self.rate? + 1e-6).floor();
                (self.credit + gained).min(self.capacity - self.in_flight)
            }
            Model::Aligned => room - self.windows(now, self.grid?)?.current,
            Model::Counter => {
                let period = self.fade?;
                let windows = self.windows(now, period)?;
                let weight = 1.0 - (now - windows.start) / period;
                room - windows.current - windows.previous * weight
            }
        };
        Some((free + 1e-6).floor())
    }

    /// When `model` expects `need` units to be free, if that does not hang on an answer.
    pub(super) fn when(&self, model: Model, need: f64, now: f64) -> Option<f64> {
        if self.free(model, now)? >= need {
            return Some(now);
        }
        let slack = Some(self.size - self.in_flight - need).filter(|slack| *slack >= 0.0)?;
        let at = match model {
            Model::Log => self.ledger.holds_only(slack)? + self.period,
            Model::Drip if self.capacity - self.in_flight < need => return None,
            Model::Drip => self.read_at + (need - self.credit).ceil() / self.rate?,
            Model::Aligned => self.windows(now, self.grid?)?.start + self.grid?,
            Model::Counter => {
                let period = self.fade?;
                let windows = self.windows(now, period)?;
                match slack - windows.current {
                    left if left < 0.0 => windows.start + period * (2.0 - slack / windows.current),
                    left => windows.start + period * (1.0 - left / windows.previous),
                }
            }
        };
        Some(at.max(now + 1e-4))
    }

    /// Whether a sliding log with this window could hold `found` between `sent` and `now`.
    pub(super) fn fits_log(&self, period: f64, found: f64, sent: f64, now: f64) -> bool {
        let least = self.size - self.ledger.since(sent - period);
        let most = self.size - self.ledger.since(now - period + 3.0 * (now - sent));
        (least..=most).contains(&found)
    }

    /// Whether a sliding counter with this window would, where no fixed window could.
    pub(super) fn fits_counter(&self, period: f64, reading: &Reading) -> bool {
        let (found, sent, now) = (reading.found(), reading.sent, reading.received);
        let overlap = reading.supply.most - reading.supply.least;
        let Some(windows) = self.windows(now, period) else {
            return false;
        };
        let unfaded = self.size - windows.current - found;
        let expected = windows.previous * (1.0 - (now - windows.start) / period);
        let drift = windows.previous * (0.02 + (now - sent + windows.doubt) / period);
        // Spends near the boundary were put in this window, but may have been in the last.
        let doubtful = windows.current - self.ledger.since(windows.start);
        unfaded >= 1.0 + self.in_flight
            && (unfaded - expected).abs() <= 1.0 + drift + doubtful + overlap
    }

    /// Our spends in the server's windows. One that may be in either counts in the later.
    fn windows(&self, now: f64, period: f64) -> Option<Windows> {
        let (start, doubt) = self.clock.boundary(now, period)?;
        let current = self.ledger.since(start - doubt);
        let previous = self.ledger.since(start - doubt - period) - current;
        Some(Windows { start, doubt, current, previous })
    }
}

struct Windows {
    start: f64,
    doubt: f64,
    current: f64,
    previous: f64,
}

/// A model's track record.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Record {
    /// Units that it foresaw beyond the credit and that were there, since its last miss.
    confirmed: f64,
    /// The largest claim confirmed in the current round trip, and when that began.
    round: (f64, f64),
    pub(super) misses: u32,
    /// It is not tried again before this.
    pub(super) benched_until: f64,
    /// Forecasts made before this time were for other figures, or have already been judged.
    pub(super) since: f64,
}

impl Record {
    /// How far beyond the credit the model may go, once it has foreseen `proof` units.
    pub(super) fn trust(&self, size: f64, proof: f64) -> f64 {
        let earned = self.confirmed - 2.0 * size * f64::from(self.misses);
        if earned >= proof { earned.min(size) } else { 0.0 }
    }

    /// Requests that were in flight together made the same claim, so it counts once.
    pub(super) fn on_hit(&mut self, claim: f64, reading: &Reading) {
        if reading.sent >= self.round.1 {
            self.round = (0.0, reading.received);
        }
        self.confirmed += (claim - self.round.0).max(0.0);
        self.round.0 = self.round.0.max(claim);
    }

    pub(super) fn on_miss(&mut self, now: f64, period: f64) {
        self.benched_until = now + period * 2f64.powi(self.misses.min(6) as i32);
        self.misses = self.misses.saturating_add(1);
        self.confirmed = 0.0;
        self.since = now;
    }

    pub(super) fn fresh(now: f64) -> Self {
        Self { since: now, ..Self::default() }
    }
}
