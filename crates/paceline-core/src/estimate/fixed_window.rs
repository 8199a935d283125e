//! A fixed window: everything comes back at once. The next window starts either then, or with the
//! first request after that.

use minicbor::{Decode, Encode};

use super::model::{Facts, MIN_WINDOW, Model};
use super::observation::Observation;
use super::window::{Outlook, Window};
use crate::quantity::{Bounds, Time, Units};

#[derive(Clone, Debug, Encode, Decode)]
pub(super) struct FixedWindow {
    #[n(0)]
    pub(super) window: Window,
    #[n(1)]
    start: Bounds<Time>,
    #[n(2)]
    pub(super) end: Bounds<Time>,
    /// The supply cannot pass this before the window ends.
    #[n(3)]
    ceiling: Units,
    /// A time before some earlier window began, and how many have been seen to end since.
    #[n(4)]
    since: (Time, u32),
}

impl Default for FixedWindow {
    fn default() -> Self {
        let unknown = Bounds::new(Time::LONG_AGO, Time::NEVER);
        let window = Window::longer_than(MIN_WINDOW);
        Self {
            window,
            start: unknown,
            end: unknown,
            ceiling: Units::UNBOUNDED,
            since: (Time::LONG_AGO, 0),
        }
    }
}

impl FixedWindow {
    /// The least supply once this window has ended.
    fn supply_after_end(&self, facts: &Facts) -> Units {
        facts.size + facts.history.arrived_by(self.end.least).least
    }

    fn begin_next(&mut self, seen: &Observation, facts: &Facts) {
        let (began, count) = (self.since.0, self.since.1.saturating_add(1));
        let (mean, last) =
            ((seen.received - began) / f64::from(count), seen.received - self.start.least);
        self.window.at_most(mean.min(last));
        // An idle spell hides windows, so the count starts again after one.
        self.since =
            if mean < self.window.length.most * 2.0 { (began, count) } else { (self.end.least, 0) };
        if facts.is_reported() {
            self.window.on_pass(seen.sent - self.start.most);
        }
        self.start = Bounds::new(self.end.least, seen.received);
        self.end = Bounds::new(seen.sent, Time::NEVER);
        self.ceiling = self.ceiling.min(facts.history.total()) + facts.size;
        if facts.noise.is_estimated {
            self.ceiling = seen.supply.most;
        }
    }
}

impl Model for FixedWindow {
    fn narrow(&mut self, seen: &Observation, facts: &Facts) -> bool {
        let (history, noise) = (&facts.history, &facts.noise);
        // Whichever window is open, it still counts this unit.
        let held = facts.first_not_back(seen);
        self.window.at_least(seen.holds_until - history.arrival_of(held.max(Units::ONE)).most);
        if let Some(last) = facts.last.filter(|_| !facts.is_reported()) {
            // A whole window's worth has been accepted since the last refusal.
            let back = facts.surely_back(seen);
            if back >= last.supply.most && seen.remaining.is_none() {
                self.window.on_pass(seen.sent - history.arrival_of(back).most);
            }
        }
        if self.start.most == Time::NEVER {
            // A refusal with no headers ends a run, and the window was open when that run began.
            let first = history.arrival_of(history.total() - facts.size + Units::ONE).most;
            self.start.most =
                if facts.is_reported() { seen.received } else { first.min(seen.received) };
        } else if seen.sent < self.start.most {
            // It may belong to the window before.
            return true;
        } else {
            let has_grown = seen.supply.least - noise.above(facts.in_window()) > self.ceiling;
            let has_moved = seen.reset.is_some_and(|reset| reset.at.least > self.end.most);
            let is_short =
                seen.supply.most + noise.below(facts.in_window()) < self.supply_after_end(facts);
            let is_same = is_short || seen.received < self.end.least;
            match (has_grown || has_moved || seen.sent > self.end.most, is_same) {
                (true, true) => return false,
                (true, false) => self.begin_next(seen, facts),
                (false, true) => {}
                (false, false) => return true,
            }
        }
        // Nothing that arrived before this window counts in it.
        if seen.supply.most + noise.below(facts.in_window())
            < facts.size + history.arrived_by(self.start.least).least
        {
            return false;
        }
        self.ceiling = self.ceiling.min(seen.supply.most);
        self.end.least = self.end.least.max(seen.holds_until);
        if let Some(reset) = seen.reset {
            let Some(end) = self.end.overlap(reset.at) else { return false };
            self.end = end;
            self.window.at_least(reset.after.least);
        }
        self.window.at_least(self.end.least - self.start.most);
        self.window.at_most(self.end.most - self.start.least);
        self.end.least = self.end.least.max(self.start.least + self.window.length.least);
        self.end.most = self.end.most.min(self.start.most + self.window.length.most);
        true
    }

    fn time_of(&self, supply: Units, outlook: Outlook, facts: &Facts) -> Time {
        // A length that worked is not sure, since the window before may have been found late.
        let known = if outlook == Outlook::Sure && facts.is_reported() {
            self.window.length.most
        } else {
            self.window.sure()
        };
        let sure = known.min(self.end.most - self.start.most);
        let length = self.window.pick_below(sure, outlook, facts.round_trip);
        let back = facts.needed_back(supply, outlook);
        // With no headers the window's start is too vague to go by. A log's forecast is safe too.
        match () {
            () if back <= Units::ZERO && !facts.is_reported() => Time::LONG_AGO,
            () if facts.is_reported()
                && (outlook != Outlook::Sure
                    || back + facts.size <= self.supply_after_end(facts)) =>
            {
                self.start.most + length
            }
            () => {
                facts.history.arrival_of(back).most
                    + self.window.pick_below(known, outlook, facts.round_trip)
            }
        }
    }

    fn window(&mut self) -> &mut Window {
        &mut self.window
    }
}
