//! Keeps failures from multiplying: a shared retry budget, and a stop while the API is down.

use serde::{Deserialize, Serialize};

use super::pause::{Pause, Setback};
use crate::backoff::Jitter;

/// This many failures in a row are an outage rather than bad luck.
const RUN: u32 = 5;
/// Retries of failures in hand at the start, and at most.
const BUDGET: f64 = 20.0;
/// Each success earns this many, so an API that fails one call in three is still retried in full.
const EARNED: f64 = 0.5;
/// Probes during an outage are never further apart than this, so that its end is soon noticed.
const CAP_S: f64 = 30.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct CircuitBreaker {
    pub(super) pause: Pause,
    run: u32,
    spent: f64,
    /// When a request last succeeded.
    pub(super) worked_at: f64,
    /// When the outage began.
    since: Option<f64>,
    /// The server has answered at least once.
    pub(super) reached: bool,
    /// The server itself said how long to stay away.
    pub(super) is_hinted: bool,
}

impl CircuitBreaker {
    pub(super) fn since(&self) -> Option<f64> {
        self.since
    }

    pub(super) fn on_success(&mut self, id: u64) {
        self.run = 0;
        self.spent = (self.spent - EARNED).max(0.0);
        self.pause.on_success(id);
        if self.pause.streak() == 0 {
            self.since = None;
        }
    }

    pub(super) fn on_failure(&mut self, mut setback: Setback, jitter: &mut Jitter) {
        self.run = self.run.saturating_add(1);
        let broke = self.spent >= BUDGET;
        self.spent = (self.spent + 1.0).min(BUDGET);
        if broke || self.run >= RUN || setback.hint.is_some() || self.pause.streak() > 0 {
            setback.cap = setback.cap.min(CAP_S);
            self.pause.on_setback(&setback, Some(jitter));
            self.is_hinted = setback.hint.is_some();
            self.since.get_or_insert(setback.now);
        }
    }
}
