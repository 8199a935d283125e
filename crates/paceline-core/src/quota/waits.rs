//! Gathers what each limit says of one request, and keeps the longest wait.

use super::headroom::Headroom;
use super::pause::{Hold, Pause};
use super::{Claim, LimitId, PermitRequest, Reason, Wait};
use crate::Settings;
use crate::quantity::{Seconds, Time, Units};

/// One request, on its way past the quota's limits.
pub(super) struct Waits<'a> {
    pub(super) now: Time,
    pub(super) request: &'a PermitRequest,
    pub(super) settings: &'a Settings,
    /// Limits that earlier requests wait for.
    pub(super) claims: &'a [Claim],
    /// How many other processes' requests, each like this one, have their turn first.
    pub(super) ahead: u32,
    /// Present if the request is to leave room for higher priorities.
    pub(super) headroom: Option<&'a Headroom>,
    /// A wait that is certain is the one to report, and one with no end is the last resort.
    pub(super) longest: Option<((u8, Time), Wait)>,
}

impl<'a> Waits<'a> {
    pub(super) fn new(now: Time, request: &'a PermitRequest, settings: &'a Settings) -> Self {
        Self { now, request, settings, claims: &[], ahead: 0, headroom: None, longest: None }
    }

    pub(super) fn is_claimed(&self, limit: LimitId) -> bool {
        self.claims.contains(&Claim(Some(limit)))
    }

    /// How many requests like this one, each of this `cost`, a limit must have room for before it.
    /// `refill` gives the time by which more of the limit comes back.
    pub(super) fn ahead_on(
        &self,
        (limit, size): (LimitId, Units),
        cost: Units,
        refill: impl FnOnce() -> Time,
    ) -> u32 {
        let Some(headroom) = self.headroom.filter(|_| cost > Units::ZERO) else {
            return self.ahead;
        };
        let refill = (refill() - self.now).max(Seconds::ZERO);
        let left = headroom.left_by(self.request.priority, (limit, size), refill, self.now);
        // A full limit always takes the request.
        let most = ((size - cost) / cost).floor();
        self.ahead + (left / cost).round().min(most).max(0.0) as u32
    }

    pub(super) fn deadline(&self) -> Time {
        self.request.deadline.map_or(Time::NEVER, Time::from)
    }

    /// When the request would stop waiting.
    pub(super) fn gives_up(&self) -> Time {
        self.deadline()
            .min(self.now + self.request.patience.map_or(Seconds::FOREVER, Seconds::from))
    }

    /// Takes note of a wait until `at`. [`Time::NEVER`] means until an answer.
    pub(super) fn add(
        &mut self,
        at: Time,
        is_certain: bool,
        reason: Reason,
        limit: Option<LimitId>,
    ) {
        if at <= self.now {
            return;
        }
        let has_end = at < Time::NEVER;
        let rank = (u8::from(has_end) + u8::from(has_end && is_certain), at);
        if self.longest.is_none_or(|(longest, _)| rank > longest) {
            let until = has_end.then(|| at.to_duration());
            let wait = Wait { until, certain: is_certain && has_end, reason, claim: Claim(limit) };
            self.longest = Some((rank, wait));
        }
    }

    /// The same for a limit, which an earlier request may have claimed.
    pub(super) fn add_limit(&mut self, at: Time, is_certain: bool, reason: Reason, limit: LimitId) {
        let at = if at <= self.now && self.is_claimed(limit) { Time::NEVER } else { at };
        self.add(at, is_certain, reason, Some(limit));
    }

    pub(super) fn add_pause(&mut self, pause: &Pause, reason: Reason) {
        match pause.holds(self.now, self.deadline()) {
            Some(Hold::Until(at)) => self.add(at, true, reason, None),
            Some(Hold::BehindProbe(at)) => self.add(at, false, reason, None),
            None => {}
        }
    }
}
