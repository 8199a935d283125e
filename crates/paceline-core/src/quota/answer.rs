//! What a quota does when a request ends.

use std::time::Duration;

use super::pause::Setback;
use super::ramp::SlowStart;
use super::{Flight, Quota, Ticket};
use crate::blind::Refusal;
use crate::gauge::Answer;
use crate::signal::CONCURRENT;
use crate::{Outcome, Settings, Signal, Verdict};

/// A refusal with less than this share of a token quota left is put down to that quota.
const LOW_SHARE: f64 = 0.25;
/// Probes are no further apart than this while the failures are 500s.
const PLAIN_FAILURE_CAP_S: f64 = 4.0;

impl Quota {
    /// Takes back a ticket with what became of its request.
    pub fn on_outcome(
        &mut self,
        now: Duration,
        ticket: Ticket,
        outcome: Outcome,
        settings: &Settings,
    ) {
        self.end(now.as_secs_f64(), ticket.id, outcome, settings);
    }

    pub(crate) fn end(&mut self, now: f64, id: u64, outcome: Outcome, settings: &Settings) {
        let flown = self.flights.remove(&id);
        if let Some(lane) = flown.as_ref().and_then(|flight| self.lanes.get_mut(&flight.route)) {
            lane.in_flight -= 1;
        }
        let Some(mut flight) = flown.or_else(|| self.lent.remove(&id)) else {
            return;
        };
        let left = !matches!(outcome, Outcome::Unreachable | Outcome::Unused);
        self.sent.iter_mut().for_each(|sent| sent.on_end(id, now, left));
        self.pause.on_end(id);
        self.outage.pause.on_end(id);
        for class in self.gauges.values_mut() {
            class.pause.on_end(id);
        }
        let mut setback =
            Setback { now, id, next_id: self.next_id, hint: None, cap: settings.preset.cap() };

        match outcome {
            Outcome::Answered(signal) => {
                let wait = signal.wait.filter(|wait| !wait.is_zero()).or(signal.advised_wait);
                setback.hint = wait.map(|wait| wait.as_secs_f64());
                self.on_signal(&mut flight, signal, setback, settings);
            }
            Outcome::Lost | Outcome::Unreachable => {
                self.blind.on_end(id, now, left);
                self.outage.on_failure(setback, &mut self.jitter);
            }
            Outcome::Abandoned | Outcome::Unused => self.blind.on_end(id, now, left),
        }
        for (gauge, charge) in flight.charges {
            if let Some(class) = self.gauges.get_mut(&gauge) {
                // A route that has just been found not to draw on the gauge took nothing from it.
                let is_linked =
                    self.lanes[&flight.route].links.iter().any(|link| link.gauge == gauge);
                class.gauge.on_silence(charge, now, left && is_linked);
            }
        }
    }

    /// How long the API has been failing, if it is.
    pub fn outage(&self, now: Duration) -> Option<Duration> {
        Some(now.saturating_sub(Duration::from_secs_f64(self.outage.since()?)))
    }

    /// Whether several probes have failed and the server has never answered: a wrong address.
    pub fn is_unreachable(&self) -> bool {
        !self.outage.reached && self.outage.pause.streak() >= 3
    }

    fn on_signal(
        &mut self,
        flight: &mut Flight,
        signal: &Signal,
        setback: Setback,
        settings: &Settings,
    ) {
        let Setback { now, id, .. } = setback;
        (self.outage.reached, self.must_scout) = (true, false);
        if let Some(date) = signal.date {
            self.clock.on_date(date, flight.sent, now);
        }
        let is_bare_503 = signal.verdict == Verdict::Unavailable
            && signal.status == 503
            && signal.error.code.is_none()
            && setback.hint.is_none()
            && self.gauges.is_empty();
        let refused =
            signal.verdict == Verdict::Throttled || self.blind.counts_as_refusal(is_bare_503);
        let spent = self.read_gauges(flight, signal, &setback, settings);
        if refused {
            return self.on_refusal(flight, signal, setback, spent);
        }
        self.blind.on_end(id, now, signal.verdict != Verdict::TooLarge && !is_bare_503);
        if matches!(signal.verdict, Verdict::Server | Verdict::Unavailable) && signal.retry {
            // A 500 is as often one request's own fault, and surely so if others have worked since.
            let is_plain = signal.effective_status == 500;
            if !(is_plain && flight.failed_at.is_some_and(|at| at < self.outage.worked_at)) {
                let cap = if is_plain { PLAIN_FAILURE_CAP_S } else { setback.cap };
                self.outage.on_failure(Setback { cap, ..setback }, &mut self.jitter);
            }
            return;
        }
        self.outage.worked_at = now;
        self.outage.on_success(id);
        self.pause.on_success(id);
        for link in &self.lanes[&flight.route].links {
            if let Some(class) = self.gauges.get_mut(&link.gauge) {
                class.pause.on_success(id);
            }
        }
        self.ramp.on_success(flight.sent, now);
        let midway = (flight.sent + now) / 2.0;
        let alongside = || self.flights.values().take_while(|other| other.sent <= midway).count();
        self.blind.on_accepted(self.flights.len() + 1, || alongside() + 1);
    }

    fn on_refusal(&mut self, flight: &Flight, signal: &Signal, setback: Setback, spent: Vec<u32>) {
        let Setback { now, id, .. } = setback;
        self.blind.on_end(id, now, false);
        self.outage.on_success(id);
        for gauge in &spent {
            if let Some(class) = self.gauges.get_mut(gauge) {
                class.pause.on_setback(&setback, Some(&mut self.jitter));
            }
        }
        if !spent.is_empty() {
            return;
        }
        // A deliberate probe needs no jitter, since there is no burst behind it to spread out.
        let jitter = (!self.blind.is_probing()).then_some(&mut self.jitter);
        let is_new = self.pause.on_setback(&setback, jitter);
        let links = &self.lanes[&flight.route].links;
        if !links.iter().any(|link| self.gauges[&link.gauge].gauge.credit() < 1.0) {
            self.blind.on_refusal(&Refusal {
                sent: flight.sent,
                now,
                hint: signal.wait.map(|wait| wait.as_secs_f64()).filter(|hint| *hint > 0.0),
                resumes: self.pause.least(),
                depth: self.flights.range(..id).count() + 1,
                is_new,
            });
            if !self.blind.is_spacing() {
                self.ramp = SlowStart::starting(now);
            }
        }
    }

    /// Passes each report to its gauge. Returns the gauges that explain a refusal.
    fn read_gauges(
        &mut self,
        flight: &mut Flight,
        signal: &Signal,
        setback: &Setback,
        settings: &Settings,
    ) -> Vec<u32> {
        let refused = signal.throttled();
        let (mut reported, mut spent) = (Vec::new(), Vec::new());
        for report in &signal.quotas {
            if report.unit == CONCURRENT {
                let most = report.limit.filter(|limit| *limit >= 1.0);
                self.lanes.entry(flight.route).or_default().concurrency = most;
                continue;
            }
            let Some(id) = self.gauge_for(flight, report, setback.now, refused) else {
                continue;
            };
            let lane = self.lanes.entry(flight.route).or_default();
            let (Some(charge), Some(link), Some(class), Some(remaining)) = (
                flight.charges.iter().position(|(gauge, _)| *gauge == id),
                lane.links.iter().position(|link| link.gauge == id),
                self.gauges.get_mut(&id),
                report.remaining,
            ) else {
                continue;
            };
            let stated = flight.cost.filter(|_| lane.takes_cost(&lane.links[link]));
            let price = &mut lane.links[link].price;
            let charge = flight.charges.swap_remove(charge).1;
            let is_low = price.varies() && remaining < LOW_SHARE * class.gauge.size();
            if signal.verdict == Verdict::Throttled && (remaining < charge.cost() || is_low) {
                spent.push(id);
                price.on_too_little(stated, remaining);
            }
            let answer = Answer {
                report,
                cost: price.believed(report.cost),
                remaining,
                sent: flight.sent,
                now: setback.now,
                refused,
                hint: setback.hint.filter(|_| signal.hinted),
                estimated: price.is_estimate() || !lane.confirmed,
                reserve: settings.reserve,
                clock: self.clock,
            };
            let evidence = class.gauge.on_answer(charge, &answer);
            if !refused {
                price.on_answer(stated, report.cost, &evidence);
                class.on_success = true;
            }
            reported.push(id);
        }
        if signal.verdict == Verdict::Accepted || !reported.is_empty() && !refused {
            self.prune_links(flight, &reported);
        } else if !spent.is_empty() {
            self.lanes.entry(flight.route).or_default().confirmed = true;
        }
        spent
    }
}
