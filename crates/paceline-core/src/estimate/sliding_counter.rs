//! A sliding-window counter: what one fixed window took comes back evenly during the next.
//!
//! Where the windows begin is never learned. Each question is put to several possible starts, and
//! the soonest or the latest answer is taken.

use minicbor::{Decode, Encode};

use super::model::{Facts, MIN_WINDOW, Model};
use super::observation::Observation;
use super::window::{Outlook, Window};
use crate::quantity::{Bounds, Seconds, Time, Units};

/// How many starts are tried, evenly spread in time. The moment before each burst is tried too.
const STARTS: u32 = 8;
/// A burst is whatever follows a gap of this share of the window.
const BURST_GAP: f64 = 1.0 / 32.0;
/// Trying only so many can be wrong by this share of the limit.
const SAMPLING_ERROR: f64 = 1.0 / STARTS as f64;
/// Halvings in the search for the window's bounds.
const SEARCH_STEPS: u32 = 8;
/// A first probe goes this far towards Reset. Past halfway, it tells a counter from a window.
const TOWARDS_RESET: f64 = 0.6;

#[derive(Clone, Debug, Encode, Decode)]
pub(super) struct SlidingCounter {
    #[n(0)]
    pub(super) window: Window,
    /// Part of the limit has been seen to come back.
    #[n(1)]
    pub(super) has_faded: bool,
}

impl Default for SlidingCounter {
    fn default() -> Self {
        Self { window: Window::longer_than(MIN_WINDOW), has_faded: false }
    }
}

/// When our first `units` have come back, for each start. With `is_late`, requests are taken to
/// have arrived as late as they can have, and otherwise as early.
fn return_times(
    units: Units,
    window: Seconds,
    is_late: bool,
    facts: &Facts,
) -> impl Iterator<Item = Time> {
    let history = &facts.history;
    let arrival = move |units| {
        if is_late { history.arrival_of(units).most } else { history.arrival_of(units).least }
    };
    let arrived = move |time| {
        if is_late { history.arrived_by(time).least } else { history.arrived_by(time).most }
    };
    let spent_at = arrival(units);
    let even =
        (0..=STARTS).map(move |step| spent_at - window * (f64::from(step) / f64::from(STARTS)));
    let bursts =
        history.bursts(Bounds::new(spent_at - window, spent_at), window * BURST_GAP, !is_late);
    let starts = even.chain(bursts);
    starts.map(move |start| {
        let just_before = Seconds(1e-6);
        let start = (start - just_before).max(spent_at - window + just_before);
        let before = arrived(start);
        let taken = (arrived(start + window) - before).max(units - before);
        start + window + window * ((units - before) / taken).max(0.0)
    })
}

fn latest_return(units: Units, window: Seconds, facts: &Facts) -> Time {
    match facts.history.arrival_of(units).most {
        Time::LONG_AGO => Time::LONG_AGO,
        spent_at if spent_at + window == Time::NEVER => Time::NEVER,
        _ => return_times(units, window, true, facts).fold(Time::LONG_AGO, Time::max),
    }
}

fn soonest_return(units: Units, window: Seconds, facts: &Facts) -> Time {
    match facts.history.arrival_of(units).least {
        spent_at if spent_at.0.is_infinite() => spent_at,
        _ => return_times(units, window, false, facts).fold(Time::NEVER, Time::min),
    }
}

/// Narrows `bounds` to where `is_too_short` turns false.
fn bisect(mut bounds: Bounds<Seconds>, is_too_short: impl Fn(Seconds) -> bool) -> Bounds<Seconds> {
    for _ in 0..SEARCH_STEPS {
        let middle = (bounds.least + bounds.most) / 2.0;
        *(if is_too_short(middle) { &mut bounds.least } else { &mut bounds.most }) = middle;
    }
    bounds
}

impl Model for SlidingCounter {
    fn narrow(&mut self, seen: &Observation, facts: &Facts) -> bool {
        // Reset lies at most two windows off, and only ever recedes by a whole one.
        if let Some(reset) = seen.reset {
            self.window.at_least(reset.after.least / 2.0);
            self.window.at_most(facts.reset_receded.unwrap_or(Seconds::FOREVER));
        }
        // No more than one limit's worth comes back in a window's time.
        if let Some(last) = facts.last.filter(|last| seen.received > last.holds_until) {
            let spent = facts.history.total() - facts.history.arrived_by(last.sent).least;
            let gain = seen.supply.least - last.supply.most - facts.noise.above(spent);
            if gain > Units::ONE {
                let share = (gain - Units::ONE) / facts.size;
                self.window.at_most((seen.received - last.holds_until) / share);
            }
            // A Reset that passes with nothing back was the end of a window, and so is the next.
            let resets = last
                .reset
                .zip(seen.reset)
                .filter(|(old, new)| seen.received > old.at.least && new.at.least > old.at.most);
            if let Some((old, new)) =
                resets.filter(|_| facts.is_reported() && seen.supply.most <= last.supply.least)
            {
                self.window.at_most(new.at.most - old.at.least);
            }
            if let Some(remaining) = seen.remaining.filter(|_| gain > Units::ZERO) {
                self.has_faded = remaining < facts.size * (1.0 - SAMPLING_ERROR) - Units::ONE;
            }
        }
        let Bounds { least, most } = self.window.length;
        let error = facts.size * SAMPLING_ERROR;
        let back = facts.surely_back(seen) - error;
        let is_soon_enough = |window| soonest_return(back, window, facts) <= seen.received;
        if most < Seconds::FOREVER && !is_soon_enough(most) {
            self.window.at_most(bisect(Bounds::new(Seconds::ZERO, most), is_soon_enough).most);
        }
        // With no headers nothing shows whether refusals count too, as they often do in a counter.
        let held =
            facts.first_not_back(seen) + if facts.is_reported() { Units::ZERO } else { error };
        let is_too_short = |window| latest_return(held, window, facts) <= seen.holds_until;
        if held < Units::UNBOUNDED && is_too_short(least) {
            let since = seen.holds_until - facts.history.arrival_of(held).most;
            if since == Seconds::FOREVER {
                return false;
            }
            self.window.at_least(bisect(Bounds::new(least, since), is_too_short).least);
        }
        true
    }

    fn time_of(&self, supply: Units, outlook: Outlook, facts: &Facts) -> Time {
        // With headers a counter is never likely enough to risk the reserve on.
        let outlook =
            if outlook == Outlook::Likely && facts.is_reported() { Outlook::Sure } else { outlook };
        let window = self.window.pick(outlook, facts.round_trip);
        // With no headers, only a refusal can show how much has faded.
        if outlook == Outlook::Likely
            && !self.has_faded
            && window < self.window.sure()
            && self.window.sure() < Seconds::FOREVER
        {
            return soonest_return(facts.needed_back(supply, outlook), window, facts);
        }
        let latest = latest_return(facts.needed_back(supply, outlook), window, facts);
        let Some(last) = facts.last.filter(|_| outlook == Outlook::Probe && facts.is_reported())
        else {
            return latest;
        };
        let step = window * ((supply - last.supply.most) / facts.size);
        let probe = match last.reset {
            // Each probe that finds nothing doubles the wait for the next.
            _ if self.has_faded => last.received + step.max(last.received - facts.grew_at),
            Some(reset) => last.received + step.max(reset.after.most * TOWARDS_RESET),
            None => latest,
        };
        probe.min(latest_return(
            facts.needed_back(supply, Outlook::Sure),
            self.window.sure(),
            facts,
        ))
    }

    fn window(&mut self) -> &mut Window {
        &mut self.window
    }
}
