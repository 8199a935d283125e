//! The fallback under every forecast: one request may go once Reset has passed.

use serde::{Deserialize, Serialize};

use super::reading::Reading;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Promise {
    /// When the server has said that more will be there.
    due: Option<f64>,
    /// When that was said.
    made_at: f64,
    /// A request has gone on the promise, and nothing has been heard since.
    spent: bool,
    /// More was there the last time.
    pub(super) kept: bool,
    /// Times in a row that nothing more was there.
    broken: u32,
    was_ever_broken: bool,
    /// The server rounds Reset down.
    early: bool,
}

impl Promise {
    pub(super) fn due(&self) -> Option<f64> {
        let slack = match self.broken {
            0 => f64::from(self.early),
            broken => 2f64.powi(broken.min(7) as i32 - 1),
        };
        Some(self.due? + slack)
    }

    /// A factor that grows with each promise broken in a row.
    pub(super) fn caution(&self) -> f64 {
        4f64.powi(self.broken.min(7) as i32)
    }

    pub(super) fn is_spent(&self) -> bool {
        self.spent
    }

    pub(super) fn was_broken_once(&self) -> bool {
        self.broken == 1
    }

    pub(super) fn was_ever_broken(&self) -> bool {
        self.was_ever_broken
    }

    pub(super) fn spend(&mut self) {
        self.spent = true;
    }

    pub(super) fn restore(&mut self) {
        self.spent = false;
    }

    pub(super) fn on_reading(&mut self, reading: &Reading) {
        let due = reading.reset.map(|reset| reset.latest);
        // An answer that overlaps the last may be the older one, so it can only move Reset later.
        if reading.sent >= self.made_at || due > self.due {
            (self.due, self.made_at) = (due, reading.received);
        }
    }

    /// A refusal's hint stands in for Reset, unless it is only Reset rounded down.
    pub(super) fn on_hint(&mut self, at: f64) {
        if self.due.is_none_or(|due| due > at + 2.0 || due < at) {
            self.due = Some(at);
        }
    }

    /// The request that went on the promise has ended. `gained` is unknown if it brought no reading.
    pub(super) fn settle(&mut self, gained: Option<bool>, now: f64) {
        self.spent = false;
        self.kept = gained == Some(true);
        self.broken = if self.kept { 0 } else { self.broken + 1 };
        self.was_ever_broken |= gained == Some(false);
        match gained {
            Some(false) => self.early |= self.due.is_some_and(|due| due < now + 2.0),
            Some(true) => {}
            None => self.due = Some(now),
        }
    }
}
