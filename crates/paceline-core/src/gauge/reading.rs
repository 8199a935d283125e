//! One answer's view of a quota, placed on the local clock.

use serde::{Deserialize, Serialize};

use super::credit::Supply;
use crate::QuotaReport;

/// The server's state at some moment between `sent` and `received`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Reading {
    pub(super) sent: f64,
    pub(super) received: f64,
    pub(super) remaining: f64,
    pub(super) cost: f64,
    pub(super) supply: Supply,
    pub(super) reset: Option<Reset>,
}

/// Where a rounded Reset may really lie.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Reset {
    pub(super) earliest: f64,
    pub(super) latest: f64,
    /// The window's length, if this request opened it.
    pub(super) nominal: f64,
}

impl Reading {
    pub(super) fn follows(&self, earlier: &Self) -> bool {
        self.sent >= earlier.received
    }

    /// Whether no other request overlapped this one.
    pub(super) fn is_alone(&self) -> bool {
        self.supply.most - self.supply.least < 1e-6
    }

    /// What the quota held before this request took its part.
    pub(super) fn found(&self) -> f64 {
        self.remaining + self.cost
    }

    /// The least and most time to Reset, as the server saw it.
    pub(super) fn time_to_reset(&self) -> Option<(f64, f64)> {
        let reset = self.reset?;
        let least = (reset.earliest - self.received).max(0.0);
        Some((least, reset.latest - self.sent))
    }
}

impl Reset {
    pub(super) fn of(
        report: &QuotaReport,
        sent: f64,
        now: f64,
        clock: ServerClock,
    ) -> Option<Self> {
        let after = report.reset?.as_secs_f64();
        let rounding = f64::from(report.reset_epoch.unwrap_or(after).fract() == 0.0);
        let (mut earliest, mut latest) = (sent + after - rounding, now + after);
        let mut nominal = after;
        if let Some(epoch) = report.reset_epoch {
            // `after` was measured from a `Date` that is rounded down.
            earliest -= 1.0;
            nominal = (after - rounding).floor().max(after.min(1.0));
            if let Some((least, most)) = clock.offset {
                earliest = earliest.max(epoch - most - rounding);
                latest = latest.min(epoch - least).max(now);
            }
        }
        Some(Self { earliest: earliest.min(latest), latest, nominal })
    }
}

/// The server's clock less ours, narrowed by each `Date` to well under its one-second step.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ServerClock {
    offset: Option<(f64, f64)>,
}

impl ServerClock {
    pub(crate) fn on_date(&mut self, date: f64, sent: f64, now: f64) {
        let (least, most) = (date - now, date + 1.0 - sent);
        self.offset = Some(match self.offset {
            // Servers cache `Date`, so it may lag a little without the clock having been set.
            Some((low, high)) if most > low - 1.0 && least < high + 1.0 => {
                let low = low.max(least);
                (low, high.min(most).max(low))
            }
            _ => (least, most),
        });
    }

    /// Whether a multiple of `period` on the server's clock may lie where `reset` does.
    pub(super) fn aligns(self, reset: Reset, period: f64) -> bool {
        let doubt = self.offset.map_or(0.0, |(least, most)| most - least);
        let boundary = self.boundary(reset.latest + doubt + 1e-3, period);
        boundary.is_some_and(|(start, _)| start >= reset.earliest)
    }

    /// The local time by which the server's clock has surely passed its last multiple of `period`,
    /// and how much sooner that may have happened.
    pub(super) fn boundary(self, now: f64, period: f64) -> Option<(f64, f64)> {
        let (least, most) = self.offset?;
        let start = ((now + least) / period).floor() * period - least;
        Some((start, most - least))
    }
}
