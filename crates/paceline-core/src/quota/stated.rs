//! The limits that a user or a profile states.

use std::collections::BTreeMap;

use minicbor::{Decode, Encode};

use super::tokens::TokenCharges;
use super::waits::Waits;
use super::{LimitId, PermitRequest, REFILL_SHARE, Reason};
use crate::estimate::History;
use crate::quantity::{Bounds, Seconds, Time, Units};
use crate::{Limit, Scope, Settings};

/// Counters whose requests have all run out are dropped once there are this many.
const SWEEP_AT: usize = 16;

/// One counter for each set of requests that some stated limit covers.
#[derive(Clone, Debug, Default, Encode, Decode)]
pub(super) struct StatedLimits(#[n(0)] BTreeMap<u32, Counter>);

#[derive(Clone, Debug, Default, Encode, Decode)]
struct Counter {
    #[n(0)]
    history: History,
    /// The longest span of any limit that uses it.
    #[n(1)]
    span: Seconds,
}

/// Each limit that covers a request, with its counter's key and what the request takes.
pub(super) fn covering<'a>(
    request: &'a PermitRequest,
    settings: &'a Settings,
) -> impl Iterator<Item = (&'a Limit, u32, Units)> {
    let is_exempt =
        |index: usize| request.scope.exempt.checked_shr(index as u32).unwrap_or(0) & 1 == 1;
    let limits = settings.limits.iter().enumerate().filter(move |(index, _)| !is_exempt(*index));
    limits.map(|(_, limit)| {
        // An estimate is cut to the whole limit, so that only a stated cost can be too large.
        let estimate = TokenCharges::default().expected("tokens", &request.cost);
        let estimate = estimate.map(|size| size.min(limit.count));
        let cost = request.cost.stated.map(Units).or(estimate);
        let units = cost.filter(|_| limit.counts_cost).unwrap_or(Units::ONE);
        (limit, limit.counter_key(request.scope), units)
    })
}

impl StatedLimits {
    pub(super) fn check(&self, waits: &mut Waits) {
        for (limit, key, units) in covering(waits.request, waits.settings) {
            let Some(Counter { history, .. }) = self.0.get(&key) else { continue };
            let refill = || {
                let gone = history.arrived_by(waits.now - limit.span).least;
                let last = history.arrival_of(gone + limit.count * REFILL_SHARE).most;
                last.min(waits.now) + limit.span
            };
            let ahead = waits.ahead_on((LimitId::Stated(key), limit.count), units, refill);
            let must_leave = history.total() + units * f64::from(1 + ahead) - limit.count;
            let at = history.arrival_of(must_leave).most + limit.span;
            waits.add_limit(
                at,
                history.in_flight() == Units::ZERO,
                Reason::Ceiling,
                LimitId::Stated(key),
            );
        }
    }

    pub(super) fn charge(
        &mut self,
        now: Time,
        request: &PermitRequest,
        settings: &Settings,
        charges: &mut Vec<(LimitId, Units)>,
    ) {
        for (limit, key, units) in covering(request, settings) {
            if self.0.len() >= SWEEP_AT && !self.0.contains_key(&key) {
                self.0
                    .retain(|_, it| it.history.arrival_of(it.history.total()).most + it.span > now);
            }
            let counter = self.0.entry(key).or_default();
            counter.span = counter.span.max(limit.span);
            // Limits that differ only in their span share a counter.
            if charges.iter().all(|(id, _)| *id != LimitId::Stated(key)) {
                counter.history.on_send(now, units);
                charges.push((LimitId::Stated(key), units));
            }
        }
    }

    pub(super) fn end(&mut self, key: u32, trip: Bounds<Time>, charged: Units, cost: Units) {
        if let Some(Counter { history, span }) = self.0.get_mut(&key) {
            history.on_end(
                trip.least,
                trip.most,
                charged.min(history.in_flight()),
                cost.min(history.in_flight()),
            );
            history.forget_before(trip.most - *span);
        }
    }

    /// Counts requests that were sent with no tickets against the limits that cover everything.
    pub(super) fn add_unseen(
        &mut self,
        now: Time,
        (count, cost): (Units, Units),
        settings: &Settings,
    ) {
        let keys: BTreeMap<u32, bool> = settings
            .limits
            .iter()
            .map(|it| (it.counter_key(Scope::default()), it.counts_cost))
            .collect();
        for (key, counts_cost) in keys {
            let units = if counts_cost { cost } else { count };
            self.0
                .get_mut(&key)
                .into_iter()
                .for_each(|it| it.history.add_unseen(Bounds::new(now, now), units));
        }
    }

    /// What is left of a limit's counter.
    pub(super) fn left(&self, now: Time, limit: &Limit, key: u32) -> Units {
        let used =
            |it: &Counter| it.history.total() - it.history.arrived_by(now - limit.span).least;
        limit.count - self.0.get(&key).map_or(Units::ZERO, used)
    }

    pub(super) fn longest_span(&self) -> Option<Seconds> {
        self.0.values().map(|counter| counter.span).reduce(Seconds::max)
    }
}
