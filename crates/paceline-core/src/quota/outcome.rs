//! What a quota does when a request ends.

use std::time::Duration;

use super::bare_503::{Cause, Recovery};
use super::lanes::Answer;
use super::pause::Setback;
use super::unreported::WHOLE_KEY;
use super::{LimitId, Quota, Ticket};
use crate::quantity::{Bounds, Seconds, Time, Units};
use crate::{Cost, Outcome, Scope, Settings, Signal, Usage, Verdict};

/// Probes are no further apart than this while the failures are 500s.
const PLAIN_FAILURE_CAP: Seconds = Seconds(4.0);
/// Nothing says when an API's day ends, so a spent daily quota is tried again after this long.
const SPENT_DAY_WAIT: Seconds = Seconds(7200.0);
/// An address is wrong if this many probes fail and it has never answered.
const UNREACHABLE_AFTER: u32 = 3;

impl Quota {
    /// Takes back a ticket, once, with what became of its request.
    pub fn on_outcome(
        &mut self,
        now: Duration,
        ticket: &Ticket,
        outcome: Outcome,
        settings: &Settings,
    ) {
        let (now, id) = (Time::from(now).max(ticket.sent), ticket.id);
        let key = self.reported.open_lane(ticket.scope, now);
        let depth = ticket.depth.min(self.in_flight);
        self.release(1);
        self.reported
            .lanes
            .entry(key)
            .and_modify(|lane| lane.in_flight = lane.in_flight.saturating_sub(1));
        self.breaker.pause.on_end(id);
        for (limit, _) in &ticket.charges {
            self.pause_of(*limit).into_iter().for_each(|pause| pause.on_end(id));
        }
        let cap = Seconds(settings.preset.cap());
        let setback = Setback { now, id, next_id: self.next_id, hint: None, cap };
        if let Outcome::Answered(signal) = outcome {
            return self.on_answer(key, ticket, signal, setback, depth, settings);
        }
        if matches!(outcome, Outcome::Lost | Outcome::Unreachable) {
            self.breaker.on_failure(setback, self.in_flight, &mut self.jitter);
        }
        let has_left = matches!(outcome, Outcome::Lost | Outcome::Abandoned);
        if !has_left && let Some(headroom) = &mut self.headroom {
            headroom.refund(ticket.priority, &ticket.charges);
        }
        for (limit, charged) in &ticket.charges {
            self.settle(*limit, Bounds::new(ticket.sent, now), *charged, has_left);
        }
    }

    /// A streamed answer has ended, and said what its request used.
    pub fn on_usage(&mut self, scope: Scope, cost: &Cost, usage: &Usage) {
        self.reported.on_usage(scope, cost, usage);
    }

    /// How long the API has been failing, if it is.
    pub fn outage(&self, now: Duration) -> Option<Duration> {
        Some((Time::from(now) - self.breaker.since()?).to_duration())
    }

    /// Whether the server has ever answered.
    pub fn has_answered(&self) -> bool {
        self.breaker.has_answered
    }

    /// Whether several probes have failed and the server has never answered: a wrong address.
    pub fn is_unreachable(&self) -> bool {
        !self.breaker.has_answered && self.breaker.pause.streak() >= UNREACHABLE_AFTER
    }

    pub(super) fn release(&mut self, count: u32) {
        self.in_flight = self.in_flight.saturating_sub(count);
    }

    fn pause_of(&mut self, limit: LimitId) -> Option<&mut super::pause::Pause> {
        match limit {
            LimitId::Reported(id) => Some(&mut self.reported.limits.get_mut(&id)?.pause),
            LimitId::Unreported(key) => Some(&mut self.unreported.groups.get_mut(&key)?.pause),
            LimitId::Stated(_) => None,
        }
    }

    /// Ends a charge that no reading came for.
    pub(super) fn settle(
        &mut self,
        limit: LimitId,
        trip: Bounds<Time>,
        charged: Units,
        has_counted: bool,
    ) {
        let cost = if has_counted { charged } else { Units::ZERO };
        match limit {
            LimitId::Reported(id) => {
                self.reported
                    .limits
                    .entry(id)
                    .and_modify(|it| it.estimator.on_silence(trip, charged, cost));
            }
            LimitId::Unreported(key) => self.unreported.end(key, trip, charged, cost),
            LimitId::Stated(key) => self.stated.end(key, trip, charged, cost),
        }
    }

    fn on_answer(
        &mut self,
        key: Scope,
        ticket: &Ticket,
        signal: &Signal,
        mut setback: Setback,
        depth: u32,
        settings: &Settings,
    ) {
        let (now, trip) = (setback.now, Bounds::new(ticket.sent, setback.now));
        setback.hint =
            signal.wait.filter(|wait| !wait.is_zero()).or(signal.advised_wait).map(Seconds::from);
        (self.breaker.has_answered, self.must_scout) = (true, false);
        signal.date.inspect(|date| self.clock.on_date(*date, trip));
        let mut answer =
            Answer { ticket, signal, now, clock: self.clock, unsettled: ticket.charges.clone() };
        let is_bare_503 = signal.verdict == Verdict::Unavailable
            && signal.status == 503
            && signal.error.code.is_none()
            && setback.hint.is_none()
            && self.reported.limits.is_empty();
        let spent = self.reported.on_answer(key, &mut answer);
        // An API that asks clients to slow down is obeyed to the letter.
        let is_stray = spent.is_empty()
            && settings.slow_down_below.is_none()
            && self.is_stray(key, ticket, signal, &setback);
        let is_too_deep = self.overload.is_too_deep(ticket.depth);
        let is_refused = !is_stray
            && (signal.verdict == Verdict::Throttled
                || (is_bare_503
                    && self.bare_503s.get_or_insert_default().on_503(
                        ticket.id,
                        trip,
                        is_too_deep,
                    ) == Cause::Limit));
        let is_failure =
            matches!(signal.verdict, Verdict::Server | Verdict::Unavailable) && signal.retry;
        let is_served =
            !is_stray && !is_refused && !is_failure && signal.verdict != Verdict::TooLarge;

        let is_unexplained = is_refused && spent.is_empty();
        for (limit, charged) in answer.unsettled {
            let has_counted = match limit {
                // A lane that has just been found not to draw on the limit took nothing from it.
                LimitId::Reported(id) => self.reported.lanes[&key].draws_on(id),
                LimitId::Unreported(_) if is_served || is_unexplained => continue,
                LimitId::Unreported(_) => is_failure && !is_refused && !is_bare_503,
                LimitId::Stated(_) => true,
            };
            self.settle(limit, trip, charged, has_counted);
        }
        if is_stray {
            return;
        }
        if is_refused {
            self.on_refusal(key, ticket, signal, &setback, &spent);
        } else if is_failure {
            self.on_failure(ticket, signal, setback);
        } else {
            self.breaker.on_success(ticket.id, Some(now));
            self.slow_start.on_success(now - ticket.sent);
            self.overload.on_acceptance(depth);
            for link in &self.reported.lanes[&key].links {
                self.reported
                    .limits
                    .entry(link.limit)
                    .and_modify(|it| it.pause.on_success(ticket.id));
            }
            if is_served {
                self.unreported.on_acceptance(ticket, now);
                self.on_possible_recovery(ticket.sent, now);
                self.review_strays(ticket);
            }
        }
    }

    /// Whether a reported limit that this lane draws on may have nothing left.
    pub(super) fn is_spent(&self, key: Scope) -> bool {
        let mut links = self.reported.lanes[&key].links.iter();
        links.any(|link| self.reported.limits[&link.limit].estimator.credit() < Units::ONE)
    }

    fn on_possible_recovery(&mut self, sent: Time, now: Time) {
        match self.bare_503s.get_or_insert_default().on_acceptance(sent) {
            // Requests are counted afresh, in case the outage was a limiter's long window.
            Some(Recovery::FromOutage) if !self.has_learned() => {
                self.unreported.forget();
                let whole_key = self.unreported.groups.entry(WHOLE_KEY).or_default();
                whole_key.estimator.add_unseen(Bounds::new(sent, now), Units::ONE);
            }
            Some(Recovery::FromLimit(trip)) => {
                let estimator = &mut self.unreported.groups.entry(WHOLE_KEY).or_default().estimator;
                estimator.charge(trip.least, Units::ONE);
                estimator.on_refusal(trip, None);
            }
            _ => {}
        }
    }

    fn on_failure(&mut self, ticket: &Ticket, signal: &Signal, setback: Setback) {
        // A 500 is as often one request's own fault, and surely so if others have worked since.
        let is_plain = signal.effective_status == 500;
        let have_others_worked = ticket.failed_at.is_some_and(|at| at < self.breaker.worked_at);
        let is_own_fault = if is_plain { have_others_worked } else { self.is_own_fault(ticket) };
        if !is_own_fault {
            let cap = if is_plain { PLAIN_FAILURE_CAP } else { setback.cap };
            self.breaker.on_failure(Setback { cap, ..setback }, self.in_flight, &mut self.jitter);
        }
    }

    fn on_refusal(
        &mut self,
        key: Scope,
        ticket: &Ticket,
        signal: &Signal,
        setback: &Setback,
        spent: &[u32],
    ) {
        self.breaker.on_success(ticket.id, None);
        // Some APIs name a wait of seconds for a daily quota. It is believed until it fails.
        let is_day_spent =
            signal.is_daily && self.unreported.has_retried_in_vain(ticket.scope, ticket.id);
        let hint = is_day_spent.then(|| SPENT_DAY_WAIT.max(setback.hint.unwrap_or_default()));
        let setback = &Setback { hint: hint.or(setback.hint), ..*setback };
        for id in spent {
            if let Some(limit) = self.reported.limits.get_mut(id) {
                limit.pause.on_setback(setback, Some(&mut self.jitter));
            }
        }
        if !spent.is_empty() {
            return;
        }
        let is_reported = self.is_spent(key);
        let is_rate =
            !is_reported && !is_day_spent && !self.overload.is_about_concurrency(ticket.depth);
        let hint = signal.wait.filter(|wait| !wait.is_zero()).map(Seconds::from);
        let is_new = self.unreported.on_refusal(ticket, setback, hint, is_rate, &mut self.jitter);
        self.unreported.set_label(ticket.scope, &signal.scope);
        if !is_reported && self.overload.on_refusal(setback.now, ticket.depth, is_new) {
            self.unreported.forget();
        }
    }
}
