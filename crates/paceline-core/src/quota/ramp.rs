//! How many requests may be in flight while nothing is known about the limit.

use serde::{Deserialize, Serialize};

/// Doubling no faster than this barely slows an API with no limit, and keeps a fast one with a
/// limit from being overshot.
const SHORTEST_STEP_S: f64 = 0.2;
/// After this long with no room, one more goes, so that a long poll does not hold the rest.
const STALL_S: f64 = 1.0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct SlowStart {
    width: usize,
    grown_at: f64,
    last_sent: f64,
    /// The width was used in full since it last grew.
    filled: bool,
}

impl SlowStart {
    pub(super) fn starting(now: f64) -> Self {
        Self { width: 1, grown_at: now, last_sent: now, filled: false }
    }

    /// When one more may go, unless an answer makes room sooner.
    pub(super) fn earliest(&self, in_flight: usize, now: f64) -> f64 {
        if in_flight < self.width { now } else { self.last_sent + STALL_S }
    }

    pub(super) fn room(&self, in_flight: usize) -> usize {
        self.width.saturating_sub(in_flight)
    }

    pub(super) fn on_send(&mut self, in_flight: usize, now: f64) {
        if self.width == 1 && !self.filled {
            self.grown_at = now;
        }
        self.filled |= in_flight + 1 >= self.width;
        self.width = self.width.max(in_flight + 1);
        self.last_sent = now;
    }

    pub(super) fn on_success(&mut self, sent: f64, now: f64) {
        if self.filled && sent >= self.grown_at && now - self.grown_at >= SHORTEST_STEP_S - 0.01 {
            self.width = self.width.saturating_mul(2);
            (self.grown_at, self.filled) = (now, false);
        }
    }
}
