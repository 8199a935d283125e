//! An unreported limit that comes back all at once: so many requests in any span so long.

use serde::{Deserialize, Serialize};

use super::bucket::Bucket;
use super::{Ended, Shape};
use crate::Limiter;
use crate::ledger::round_span_above;
use crate::quota::arrivals::Arrivals;

/// A failed trial costs about a second, so a settled estimate is first tried after this long.
const FIRST_HOLD_S: f64 = 60.0;
const HOLD_GROWTH: f64 = 3.0;
const LONGEST_HOLD_S: f64 = 900.0;
/// Below a second, spans are narrowed down until the bounds are this close.
const CLOSE_ENOUGH: f64 = 1.25;
/// After this many refusals that no trial explains, the limiter is taken not to be a window.
const MOST_SURPRISES: u32 = 4;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Window {
    count: f64,
    span: f64,
    /// The span is known to be longer than this.
    floor: f64,
    /// A second, longer limit: its count and span, and the time after which it is doubted.
    outer: Option<(f64, f64, f64)>,
    hold: f64,
    next_trial: f64,
    trial: Option<Trial>,
    surprises: u32,
    /// When we began to send without a long stop.
    busy_since: f64,
}

/// One round with a shorter span.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Trial {
    span: f64,
    /// Requests that the usual span would have held back.
    extra: f64,
}

impl Window {
    pub(super) fn between(earlier: &Ended, ended: &Ended) -> Self {
        let floor = floor_of(earlier).max(floor_of(ended));
        let came_back_in = ended.first_answered - earlier.first_sent;
        let span = span_above(floor, ended.refusal.hint.is_some());
        let mut window = Self {
            count: ended.count,
            span: if came_back_in < 0.9 { came_back_in } else { span },
            floor,
            outer: None,
            hold: FIRST_HOLD_S,
            next_trial: 0.0,
            trial: None,
            surprises: 0,
            busy_since: earlier.first_answered,
        };
        window.plan_trial(ended.refusal.now);
        window
    }

    pub(super) fn is_on_trial(&self) -> bool {
        self.trial.is_some()
    }

    /// A span of a second or less may only be a rounded hint, so it is tried again at once.
    fn is_loose(&self) -> bool {
        let tried = if self.span == 1.0 { 0.2 } else { self.span / CLOSE_ENOUGH };
        self.span <= 1.0 && self.floor < tried
    }

    fn plan_trial(&mut self, now: f64) {
        let hold = self.hold.max(3.0 * self.span);
        self.next_trial = if self.is_loose() { now } else { now + hold };
    }

    /// Begins a trial if one is due and the estimate is what holds requests back.
    pub(super) fn begin_trial(&mut self, accepted: &Arrivals, now: f64) -> bool {
        self.outer.take_if(|outer| now > outer.2);
        if self.trial.is_some() || now < self.next_trial || self.inner(accepted, self.span) <= now {
            return false;
        }
        let span = match self.is_loose() && self.floor > self.span / 4.0 {
            true => (self.floor + self.span) / 2.0,
            // Short enough to cost little, and long enough for a bucket to show a token.
            false => self.span / if self.count >= 8.0 { 4.0 } else { 2.0 },
        };
        self.trial = Some(Trial { span, extra: 0.0 });
        true
    }

    fn inner(&self, accepted: &Arrivals, span: f64) -> f64 {
        accepted.room_at(self.count, span, 1.0)
    }

    pub(super) fn earliest(&self, accepted: &Arrivals) -> f64 {
        let inner = self.inner(accepted, self.trial.map_or(self.span, |trial| trial.span));
        let outer = self.outer.map(|(count, span, _)| accepted.room_at(count, span, 1.0));
        outer.map_or(inner, |outer| outer.max(inner))
    }

    pub(super) fn on_send(&mut self, accepted: &Arrivals, now: f64) {
        let is_extra = self.inner(accepted, self.span) > now;
        let Some(trial) = &mut self.trial else {
            return;
        };
        if trial.extra >= self.count {
            // It passed, so there may be more room still.
            self.span = trial.span;
            self.floor = if self.floor < self.span { self.floor } else { 0.0 };
            (self.hold, self.trial) = (FIRST_HOLD_S, None);
            self.plan_trial(now);
            if self.floor == 0.0 {
                self.next_trial = now;
            }
        } else if is_extra {
            trial.extra += 1.0;
        }
    }

    pub(super) fn on_refusal(mut self, ended: &Ended, accepted: &Arrivals) -> Shape {
        let refusal = ended.refusal;
        let lasts = refusal.hint.unwrap_or(0.0);
        let since_busy = accepted.since(self.busy_since - 1e-3);
        let trial = self.trial.take().filter(|trial| trial.extra >= 1.0);
        if lasts > 1.5 * self.span + 1.0 && since_busy > 1.5 * self.count {
            let span = span_above(refusal.sent + lasts - 1.0 - self.busy_since, true);
            self.outer = Some((since_busy, span, refusal.now + 20.0 * span));
            self.busy_since = refusal.now + lasts;
        } else if let Some(trial) = trial {
            let held = accepted.since(refusal.now - self.span);
            let extra = held - self.count;
            if extra >= 1.0 && extra / trial.span > 0.8 * self.count / self.span {
                return Shape::Bucket(Bucket::new(extra, trial.span, self.count, refusal.now));
            }
            self.count = self.count.max(held);
            self.floor = self.floor.max(trial.span);
            if !self.is_loose() {
                self.hold = (self.hold * HOLD_GROWTH).min(LONGEST_HOLD_S);
            }
            self.surprises = 0;
        } else if accepted.ledger.total() >= 1.0 {
            self.shrink(ended, accepted);
            self.surprises += u32::from(ended.count >= 1.0);
        }
        if self.surprises >= MOST_SURPRISES {
            let span = (refusal.now - self.busy_since).min(20.0 * self.span);
            let count = accepted.since(refusal.now - span).max(1.0);
            return Shape::Bucket(
                Bucket::new(count, span, self.count, refusal.now).without_bursts(),
            );
        }
        self.plan_trial(refusal.now);
        Shape::Window(self)
    }

    /// Either the count is lower or the span longer. Takes whichever leaves the higher rate.
    fn shrink(&mut self, ended: &Ended, accepted: &Arrivals) {
        let refusal = ended.refusal;
        let held = accepted.since(refusal.now - self.span);
        let oldest = accepted.ledger.holds_only(self.count - 1.0).filter(|at| at.is_finite());
        let floor = oldest.map(|oldest| ended.spent_until() - oldest);
        let span = floor.map(|floor| span_above(floor.max(self.span), refusal.hint.is_some()));
        match floor.zip(span) {
            Some((floor, span)) if self.count / span >= held / self.span => {
                (self.floor, self.span) = (floor, span);
            }
            // A remembered count, in a window that an earlier run had begun to spend.
            None if held < self.count && accepted.ledger.total() <= held => {}
            _ => self.count = held.min(self.count - 1.0).max(1.0),
        }
    }

    pub(super) fn restart(&mut self, now: f64) {
        self.outer = self.outer.map(|(count, span, _)| (count, span, now + 20.0 * span));
        (self.trial, self.surprises, self.busy_since) = (None, 0, now);
        self.hold = FIRST_HOLD_S;
        self.plan_trial(now);
    }

    pub(super) fn is_sound(&self) -> bool {
        let outer = self.outer.map(|(count, span, _)| (count, span));
        let mut rules = outer.into_iter().chain([(self.count, self.span)]);
        rules.all(|(count, span)| count >= 1.0 && (1e-6..1e9).contains(&span))
    }

    pub(super) fn describe(&self) -> (Limiter, f64, f64) {
        let (count, span, _) = self.outer.unwrap_or((self.count, self.span, 0.0));
        (Limiter::Window, count, count / span)
    }
}

fn floor_of(ended: &Ended) -> f64 {
    (ended.spent_until() - ended.first_answered).max(0.0)
}

/// The likeliest span above `floor`. A hint places it within a second or so.
fn span_above(floor: f64, hinted: bool) -> f64 {
    let round = round_span_above(floor);
    if hinted && round > floor * 1.15 + 1.0 { floor.floor() + 1.0 } else { round }
}
