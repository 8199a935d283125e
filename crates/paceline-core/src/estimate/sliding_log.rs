//! A sliding log: each unit comes back one window after it was spent.

use minicbor::{Decode, Encode};

use super::model::{Facts, MIN_WINDOW, Model};
use super::observation::Observation;
use super::window::{Outlook, Window};
use crate::quantity::{Time, Units};

#[derive(Clone, Debug, Encode, Decode)]
pub(super) struct SlidingLog {
    #[n(0)]
    pub(super) window: Window,
}

impl Default for SlidingLog {
    fn default() -> Self {
        Self { window: Window::longer_than(MIN_WINDOW) }
    }
}

impl Model for SlidingLog {
    fn narrow(&mut self, seen: &Observation, facts: &Facts) -> bool {
        let history = &facts.history;
        let back = facts.surely_back(seen);
        if back > Units::ZERO {
            let spent = history.arrival_of(back);
            self.window.on_refill(seen.sent - spent.most, seen.received - spent.least);
        }
        let held = facts.first_not_back(seen);
        if held <= Units::ZERO {
            return false;
        }
        self.window.at_least(seen.holds_until - history.arrival_of(held).most);

        // Reset is when the oldest entry leaves the log, or else the newest.
        if let Some(reset) = seen.reset {
            self.window.at_least(reset.after.least);
            if facts.reset_receded.is_some() && seen.is_accepted {
                self.window.at_most(reset.after.most);
            }
            if facts.noise.others == Units::ZERO {
                let oldest = history.arrival_of(back + Units::ONE).least.min(seen.sent);
                self.window.at_most(reset.at.most - oldest);
            }
        }
        true
    }

    fn time_of(&self, supply: Units, outlook: Outlook, facts: &Facts) -> Time {
        let window = self.window.pick(outlook, facts.round_trip);
        let window = if facts.is_reported() { window } else { Window::rounded_up(window) };
        let mut back = facts.needed_back(supply, outlook);
        // Others' entries are in the log too, so a probe counts from what the last reading found.
        if let Some(last) = facts.last.filter(|_| outlook != Outlook::Sure && facts.is_reported()) {
            let back_then = facts.history.arrived_by(last.sent - window).least;
            back = back.max(back_then + supply - last.supply.most);
        }
        match back > Units::ZERO {
            true => facts.history.arrival_of(back).most + window,
            false => Time::LONG_AGO,
        }
    }

    fn window(&mut self) -> &mut Window {
        &mut self.window
    }
}
