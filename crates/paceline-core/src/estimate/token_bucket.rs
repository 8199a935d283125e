//! A token bucket, a leaky bucket or GCRA: units come back at a steady rate, up to a capacity.
//!
//! The rate is kept as a window: the time in which one limit's worth comes back.

use minicbor::{Decode, Encode};

use super::model::{Facts, Model};
use super::observation::Observation;
use super::window::{Outlook, Window};
use crate::quantity::{Bounds, Rate, Seconds, Time, Units};

/// Bounds on a rate that are within this factor.
const NEARLY_KNOWN: f64 = 1.25;
/// A server works out Remaining and Reset a moment apart, so they may disagree by this factor.
const RESET_TOLERANCE: f64 = 1.005;

#[derive(Clone, Debug, Encode, Decode)]
pub(super) struct TokenBucket {
    #[n(0)]
    pub(super) window: Window,
    /// An early reading. The longer ago it was, the finer it measures the rate.
    #[n(1)]
    base: Option<Observation>,
    /// A time, and the least supply then. Forecasts count on from here.
    #[n(2)]
    anchor: (Time, Units),
}

impl Default for TokenBucket {
    fn default() -> Self {
        let anchor = (Time::LONG_AGO, Units::ZERO);
        Self { window: Window::longer_than(Seconds::ZERO), base: None, anchor }
    }
}

/// The most that the bucket is known to hold, if it fills at `rate`.
pub(super) fn capacity(rate: Rate, facts: &Facts) -> Units {
    match facts.run_length {
        None => facts.most_found,
        Some(length) => (facts.size - rate * length).max(facts.size / 4.0).max(Units::ONE),
    }
}

impl TokenBucket {
    /// One that a refusal has just found empty, and whose window is within `length`.
    pub(super) fn emptied(refusal: &Observation, length: Bounds<Seconds>, facts: &Facts) -> Self {
        let mut bucket = Self { base: Some(*refusal), ..Self::default() };
        bucket.window.length = length;
        bucket.move_anchor(refusal, facts);
        bucket
    }

    fn sure_rate(&self, facts: &Facts) -> Rate {
        facts.size / self.window.sure()
    }

    /// Bounds the rate by what came back between two observations.
    fn measure(&mut self, earlier: &Observation, seen: &Observation, facts: &Facts) {
        let (history, noise) = (&facts.history, &facts.noise);
        let spent = history.total() - history.arrived_by(earlier.sent).least;
        // Remaining is rounded down, so either reading may hide almost one unit.
        let least = seen.supply.least - earlier.supply.most - noise.above(spent) - Units::ONE;
        if least > Units::ZERO && seen.received > earlier.holds_until {
            self.window.at_most((seen.received - earlier.holds_until) * (facts.size / least));
        }
        let (Some(remaining), true) = (seen.remaining, seen.holds_until > earlier.received) else {
            return;
        };
        let others = (spent + facts.size) * (2.0 * (noise.others / facts.size));
        let slack = noise.above(spent) + others + Units::ONE;
        let mut fastest = (seen.supply.most - earlier.supply.least + slack)
            / (seen.holds_until - earlier.received);
        // Had it been full at some moment, what it lost by overflowing would not show.
        let deficit = capacity(self.sure_rate(facts), facts) - remaining;
        for (time, spent_since) in history.tails(earlier.sent, false) {
            let refilled = spent_since + slack - deficit;
            if refilled > Units::ZERO {
                fastest = fastest.max(refilled / (seen.holds_until - time).max(Seconds::ZERO));
            }
        }
        if fastest > Rate(0.0) {
            self.window.at_least(facts.size / fastest);
        }
    }

    fn move_anchor(&mut self, seen: &Observation, facts: &Facts) {
        let (time, supply) = self.anchor;
        let spent = facts.history.total() - facts.history.arrived_by(time).least;
        let expected =
            supply + self.sure_rate(facts) * (seen.received - time) - facts.noise.caution(spent);
        let is_better = seen.supply.least >= expected || seen.supply.most < expected;
        if is_better || time == Time::LONG_AGO || !facts.is_reported() {
            self.anchor = (seen.received, seen.supply.least - facts.refused);
        }
    }
}

impl Model for TokenBucket {
    fn narrow(&mut self, seen: &Observation, facts: &Facts) -> bool {
        if !facts.is_reported() {
            // A run that is longer than the capacity shows a rate, even if the bucket overflowed.
            let history = &facts.history;
            let later = history.total() - history.arrived_by(seen.received).least;
            let since = facts.last.map_or(seen.received, |last| last.received);
            let runs = history.tails(since, true).filter(|(time, _)| *time < seen.received);
            let rate = runs
                .map(|(time, spent)| (spent - later - facts.size) / (seen.received - time))
                .fold(Rate(0.0), Rate::max);
            self.window.at_most(facts.size / rate);
        }
        for earlier in [self.base, facts.last].iter().flatten() {
            self.measure(earlier, seen, facts);
        }
        let Some(remaining) = seen.remaining else {
            self.window.on_acceptance();
            // If the bucket was full as this request left, forecasts count on from there.
            let rate = self.sure_rate(facts);
            let full =
                facts.history.arrived_by(seen.sent).most - Units::ONE + capacity(rate, facts);
            if full < self.anchor.1 + rate * (seen.sent - self.anchor.0) {
                self.anchor = (seen.sent, full);
            }
            return true;
        };
        // Reset is when the next unit is back, or else all of them. Only the latter recedes.
        if let Some(reset) = seen.reset {
            let deficit = if facts.is_reported() {
                (facts.size - remaining + facts.step).max(Units::ONE)
            } else {
                // A server that queues or counts refusals names a wait for those too.
                Units::ONE + facts.refused
            };
            self.window.at_least(reset.after.least * (facts.size / deficit) / RESET_TOLERANCE);
            let deficit = facts.most_found - remaining - facts.step - Units::ONE;
            if facts.reset_receded.is_some() && deficit > Units::ZERO {
                // It may be rounded to the nearest second, where most are rounded up.
                let most = reset.after.most + (reset.after.most - reset.after.least) / 2.0;
                self.window.at_most(most * (facts.size / deficit) * RESET_TOLERANCE);
            }
        }
        if self.base.is_none() || remaining > facts.size / 2.0 {
            self.base = Some(*seen);
        }
        self.move_anchor(seen, facts);
        true
    }

    fn time_of(&self, supply: Units, outlook: Outlook, facts: &Facts) -> Time {
        let history = &facts.history;
        // With headers, no rate is likely enough to risk the reserve on.
        // Nor is a rate that is nearly known worth a spare, since each answer shows any surplus.
        let is_settled = outlook == Outlook::Likely || self.window.doubt() < NEARLY_KNOWN;
        let outlook = if is_settled && facts.is_reported() { Outlook::Sure } else { outlook };
        let rate = facts.size / self.window.pick_any(outlook, facts.size);
        let (since, known) = self.anchor;
        let caution = facts.noise.caution(history.total() - history.arrived_by(since).least);
        let (wanted, mut capacity) = (supply - history.total(), capacity(rate, facts));
        if outlook != Outlook::Sure && facts.is_reported() {
            capacity = facts.size;
        }
        // With no headers, what is in flight is spaced by when it left, with room for jitter.
        let (jitter, in_flight) = match facts.is_reported() {
            true => (Units::ZERO, history.in_flight()),
            false => (
                (rate * facts.round_trip / 2.0).min(capacity - wanted).max(Units::ZERO),
                Units::ZERO,
            ),
        };
        if wanted + in_flight > capacity {
            return Time::NEVER;
        }
        let wait = |units: Units| {
            if units > Units::ZERO { units / rate } else { Seconds(f64::NEG_INFINITY) }
        };
        let if_ever_full = history.tails(since, !facts.is_reported());
        let if_ever_full =
            if_ever_full.map(|(time, spent)| time + wait(spent + wanted + jitter - capacity));
        if_ever_full.fold(since + wait(supply + caution + jitter - known), Time::max)
    }

    fn window(&mut self) -> &mut Window {
        &mut self.window
    }
}
