//! The part of a limit that lower priorities leave for higher ones.
//!
//! Going first in the queue is no help once a batch has spent the limit. So a batch leaves what
//! the higher priorities are likely to want before more comes back.

use std::collections::BTreeMap;

use minicbor::{Decode, Encode};

use super::LimitId;
use crate::Priority;
use crate::quantity::{Seconds, Time, Units};

/// Older use counts for less, by a factor of e in this long.
const MEMORY: Seconds = Seconds(20.0);
/// A priority that has been silent for this long is left no room.
const FORGOTTEN_AFTER: Seconds = Seconds(300.0);
/// A first request shows no rate, so it is taken to have had this long to itself.
const LEAST_AGE: Seconds = Seconds(2.0);
/// Room for chance, in standard deviations of the number of requests.
const MARGIN: f64 = 2.0;
/// Room is left until this share of the limit has come back. A trickle may be followed by a gap.
pub(crate) const REFILL_SHARE: f64 = 0.06;
const MAX_SHARE: f64 = 0.5;
/// A priority that gets less than this share of the permits stops leaving room.
const STARVED_SHARE: f64 = 1.0 / 8.0;

/// Each priority's use of each limit. It is empty while all requests are of the usual priority.
#[derive(Clone, Debug, Default, Encode, Decode)]
pub(super) struct Headroom(#[n(0)] BTreeMap<LimitId, [Option<Use>; 3]>);

#[derive(Clone, Copy, Debug, Encode, Decode)]
struct Use {
    /// The units spent, fading since `last`.
    #[n(0)]
    units: Units,
    /// What the last request cost.
    #[n(1)]
    cost: Units,
    #[n(2)]
    first: Time,
    #[n(3)]
    last: Time,
}

impl Use {
    fn recent(&self, now: Time) -> Units {
        self.units * fade(now - self.last)
    }

    fn expected_in(&self, span: Seconds, now: Time) -> Units {
        let watched = MEMORY * (1.0 - fade((now - self.first).max(LEAST_AGE)));
        self.recent(now) * (span / watched)
    }

    fn is_current(&self, now: Time) -> bool {
        now - self.last < FORGOTTEN_AFTER
    }
}

fn fade(age: Seconds) -> f64 {
    (-(age.max(Seconds::ZERO) / MEMORY)).exp()
}

impl Headroom {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn charge(&mut self, now: Time, priority: Priority, charges: &[(LimitId, Units)]) {
        self.0.retain(|_, uses| {
            let unusual = [Priority::High, Priority::Low].map(|it| uses[it as usize]);
            unusual.iter().flatten().any(|it| it.is_current(now))
        });
        for &(limit, cost) in charges {
            if priority == Priority::Normal && !self.0.contains_key(&limit) {
                continue;
            }
            let own = &mut self.0.entry(limit).or_default()[priority as usize];
            let before = own.filter(|it| it.is_current(now));
            *own = Some(Use {
                units: before.map_or(Units::ZERO, |it| it.recent(now)) + cost,
                cost,
                first: before.map_or(now, |it| it.first),
                last: now,
            });
        }
    }

    /// Takes back the charges of a permit that was never used.
    pub(super) fn refund(&mut self, priority: Priority, charges: &[(LimitId, Units)]) {
        for (limit, cost) in charges {
            if let Some(Some(own)) = self.0.get_mut(limit).map(|it| &mut it[priority as usize]) {
                own.units = (own.units - *cost).max(Units::ZERO);
            }
        }
    }

    /// What a request of this priority leaves of a limit, if more comes back after `refill`.
    pub(super) fn left_by(
        &self,
        priority: Priority,
        (limit, size): (LimitId, Units),
        refill: Seconds,
        now: Time,
    ) -> Units {
        let Some(uses) = self.0.get(&limit) else { return Units::ZERO };
        let higher = || uses[..priority as usize].iter().flatten().filter(|it| it.is_current(now));
        let theirs: f64 = higher().map(|it| it.recent(now).0).sum();
        let own = uses[priority as usize].map_or(0.0, |it| it.recent(now).0);
        let is_starved = own < (own + theirs) * STARVED_SHARE && theirs > size.0 * MAX_SHARE;
        if is_starved {
            return Units::ZERO;
        }
        let wanted = higher().map(|it| {
            let expected = it.expected_in(refill, now).0;
            expected + MARGIN * (expected * it.cost.0).sqrt() + it.cost.0
        });
        Units(wanted.sum()).min(size * MAX_SHARE)
    }
}
