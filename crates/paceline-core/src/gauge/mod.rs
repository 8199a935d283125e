//! One quota that the server reports, and when the next request fits it.
//!
//! Credit is certain and is spent first. Beyond it, models forecast the refill. A model is tested
//! with spare permits, which cannot be refused, and may overdraw only as far as it has been right.
//! If every model fails, one request goes at Reset.

mod credit;
mod drip;
mod learn;
mod model;
mod outsider;
mod period;
mod promise;
mod reading;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::ledger::{ROUND_SPANS, SendLog};
use crate::signal::REQUESTS;
use crate::signal::values::to_duration;
use crate::{LimitStatus, Limiter, QuotaReport, Reserve};
use credit::{Credit, Stamp};
use drip::Drip;
pub(crate) use learn::{Answer, Evidence};
use model::{Facts, MODELS, Model, Record};
use outsider::Outsider;
use period::Period;
use promise::Promise;
use reading::Reading;
pub(crate) use reading::ServerClock;

/// A spare permit is not held back through a longer wait: Reset's rounding then costs under 4%.
const LONGEST_HOLD_S: f64 = 30.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Gauge {
    pub(crate) name: String,
    pub(crate) unit: String,
    pub(crate) limit: Option<f64>,
    credit: Credit,
    ledger: SendLog,
    period: Period,
    promise: Promise,
    drip: Drip,
    outsider: Outsider,
    records: [Record; 4],
    last: Option<Reading>,
    last_sent: f64,
    /// The window of the sliding counter that fits what was seen.
    fade: Option<f64>,
    /// Part of the quota came back when all of it was due, so a log's forecast is never relied on.
    fades: bool,
    /// All of the quota was back at Reset, sooner than any forecast, so none is worth a spare.
    reset_leads: bool,
    /// When to test whether the quota comes back before Reset, counted from the last reading.
    early_test: Option<f64>,
}

/// What a request asks of a gauge.
#[derive(Clone, Copy)]
pub(crate) struct Ask {
    pub(crate) now: f64,
    pub(crate) cost: f64,
    /// The cost is a guess.
    pub(crate) estimated: bool,
    /// How many requests wait behind this one.
    pub(crate) backlog: f64,
    /// When it would stop waiting.
    pub(crate) gives_up: f64,
    pub(crate) reserve: Reserve,
    pub(crate) clock: ServerClock,
}

/// What was believed as one request left, to be checked against its answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Charge {
    stamp: Stamp,
    credit: f64,
    forecasts: [Option<f64>; 4],
    on_promise: bool,
}

impl Charge {
    pub(crate) fn cost(&self) -> f64 {
        self.stamp.cost
    }
}

/// The permits that ordinary requests leave alone.
struct Holdback {
    reserve: f64,
    margin: f64,
    spare: f64,
}

impl Gauge {
    pub(crate) fn new(report: &QuotaReport) -> Self {
        Self {
            name: report.name.clone(),
            unit: report.unit.to_string(),
            limit: report.limit,
            ..Self::default()
        }
    }

    pub(crate) fn counts_requests(&self) -> bool {
        self.unit == REQUESTS
    }

    pub(crate) fn size(&self) -> f64 {
        self.limit.unwrap_or(0.0).max(self.drip.capacity()).max(1.0)
    }

    pub(crate) fn credit(&self) -> f64 {
        self.credit.value()
    }

    /// The time in which the whole quota comes back, as far as it is known.
    pub(crate) fn span(&self) -> f64 {
        let rate = self.status(0.0).per_second;
        rate.map_or_else(|| self.period.safe(), |rate| self.size() / rate)
    }

    pub(crate) fn has_window(&self, window: Option<Duration>) -> bool {
        let windows = self.period.stated().zip(window);
        windows.is_none_or(|(ours, theirs)| ours == theirs.as_secs_f64())
    }

    /// Whether an untouched quota, seen before this one can have reset, must be another one.
    pub(crate) fn contradicts(&self, remaining: f64, sent: f64) -> bool {
        self.last.is_some_and(|last| {
            let holds = last.reset.is_some_and(|reset| sent < reset.earliest - 1.0);
            let untouched = remaining + 1.0 >= self.size() && remaining >= last.remaining;
            holds && untouched && sent >= last.received && self.drip.known().is_none()
        })
    }

    /// When the request may leave, or `None` if that hangs on an answer.
    pub(crate) fn earliest(&self, ask: &Ask) -> Option<f64> {
        // No margin, spare or spreading reaches this far from the edge.
        let ample = ask.reserve.of(self.size()) + 0.5 * self.size() + 10.0 * (ask.cost + 1.0);
        if !ask.estimated && self.credit() >= ample {
            return Some(ask.now);
        }
        let promised = || self.promised(ask);
        match self.planned(ask) {
            Some(at) if at <= ask.now => Some(at),
            planned => planned.into_iter().chain(promised()).reduce(f64::min),
        }
    }

    /// When credit or a forecast covers the request.
    fn planned(&self, ask: &Ask) -> Option<f64> {
        let (credit, held) = (self.credit(), self.holdback(ask));
        let free = credit - held.reserve - held.margin - held.spare;
        if free >= ask.cost {
            return Some(self.spread(ask, free));
        }
        let facts = self.facts(ask.clock);
        let for_tests = credit - held.reserve - (held.margin / 2.0).floor();
        let need = ask.cost + held.reserve + held.margin;
        // A spare that an earlier test used up is not waited for, unless that test is still out.
        let is_idle = self.credit.in_flight() == 0.0;
        let need =
            if is_idle { need.max(credit + 1.0).min(need + held.spare) } else { need + held.spare };
        let times = MODELS.into_iter().filter_map(|model| {
            let trust = if ask.estimated || held.margin > 0.0 { 0.0 } else { self.trust(model) };
            let overdraft = if self.is_quick() { trust.min(ask.cost) } else { trust };
            let usable = self.is_plausible(model) && for_tests + overdraft >= ask.cost;
            let at = usable.then(|| facts.when(model, need, ask.now))??;
            Some(at.max(self.records[model as usize].benched_until))
        });
        times.reduce(f64::min)
    }

    /// Spaces out the last permits of a fixed window when more is waiting than it can take.
    /// They would otherwise be followed by idle time, so this costs no speed.
    fn spread(&self, ask: &Ask, free: f64) -> f64 {
        let near_edge = free <= (self.size() / 6.0).min(10.0) && ask.backlog > free;
        let latest = self.last.filter(|_| near_edge && self.trust(Model::Aligned) > 0.0);
        let Some((last, reset)) = latest.and_then(|last| Some((last, last.reset?))) else {
            return ask.now;
        };
        let idle = reset.earliest - self.last_sent - 2.0 * (last.received - last.sent);
        ask.now.max(self.last_sent + idle / (2.0 * (free + 1.0)))
    }

    /// When one request may go to find out, whatever the forecasts say.
    fn promised(&self, ask: &Ask) -> Option<f64> {
        let (credit, period) = (self.credit(), self.period.guess());
        let idle = self.credit.in_flight() == 0.0;
        let held = self.holdback(ask);
        if self.promise.is_spent() || !(idle || credit >= held.reserve + ask.cost - 1.0) {
            return None;
        }
        let read_at = self.last.map_or(self.last_sent, |last| last.received);
        let short = (ask.cost + held.reserve - credit).max(1.0);
        let mut due = self.promise.due().unwrap_or_else(|| {
            // A sliding log gives back part of its quota too, so this is tried only with a permit in hand.
            let rate = self.drip.last_measured.filter(|_| credit >= ask.cost);
            let trickled =
                rate.map_or(f64::MAX, |rate| 2.0 * short / rate * self.promise.caution());
            read_at + self.period.safe().min(trickled)
        });
        if let Some(rate) = self.drip.known().filter(|_| short > 1.0 && !self.outsider.is_windowed)
        {
            due = due.max(read_at + (short / rate).min(period.max(LONGEST_HOLD_S)));
        }
        if let Some(rate) = self.drip.proven().filter(|_| short > 1.0) {
            due = due.min(read_at + 1.05 * (short + held.margin) / rate);
        }
        let is_trusted = self.trust(Model::Counter) > 0.0;
        // Short windows fit a counter by chance, so there the fit alone is not enough.
        let is_counter = |span: f64| span >= 10.0 || is_trusted || self.promise.was_ever_broken();
        if self.fade.is_some_and(is_counter) && credit < ask.cost + held.reserve + held.spare {
            let need = ask.cost + held.reserve + held.margin + f64::from(!is_trusted);
            let faded = self.facts(ask.clock).when(Model::Counter, need, ask.now);
            let benched = self.records[Model::Counter as usize].benched_until;
            due = faded.map_or(due, |at| due.min(at.max(benched)));
        } else if self.promise.was_broken_once() && self.fades {
            due = due.min(read_at + 2.2 * short * period / self.size());
        } else if credit < ask.cost && !self.promise.kept && self.promise.due().is_some() {
            // With no permit in hand, an untried Reset is not taken at its word: it may be rounded
            // down, or end a sliding counter's window, after which permits return one by one.
            let window = self.window_ending_at(due, ask.clock).unwrap_or(0.0);
            due += 1.0 + 1.05 * ask.cost * window / self.size();
        }
        Some(due)
    }

    /// Whether Reset is untried and may be the end of a sliding counter's window.
    fn doubts_reset(&self, ask: &Ask) -> bool {
        let due = self.promise.due().filter(|_| !self.promise.kept && self.fade.is_none());
        due.is_some_and(|due| self.window_ending_at(due, ask.clock).is_some())
    }

    /// The window on the server's clock, if any, that would end at `due`.
    fn window_ending_at(&self, due: f64, clock: ServerClock) -> Option<f64> {
        let on_grid = |period: &f64| {
            let boundary = clock.boundary(due + 1.0, *period);
            *period >= self.period.guess() && boundary.is_some_and(|(at, _)| due - at < 2.0)
        };
        let round = ROUND_SPANS.into_iter().filter(|span| *span >= 60.0);
        self.period.stated().into_iter().chain(round).find(on_grid)
    }

    fn holdback(&self, ask: &Ask) -> Holdback {
        let size = self.size();
        let mut margin = self.outsider.margin(ask.now, self.period.guess());
        if ask.estimated {
            // What is in flight may cost twice its estimate, and this request three times.
            margin += self.credit.in_flight() + (2.0 * ask.cost).min(size / 4.0);
        }
        // Whatever is held back, a full quota must take the request.
        let reserve = ask.reserve.of(size).min(size - ask.cost).max(0.0);
        let margin = margin.min(size - ask.cost - reserve).max(0.0);
        let spare = (self.spares(ask) * ask.cost).min((size - reserve - margin) / 2.0);
        Holdback { reserve, margin, spare: spare.floor().max(0.0) }
    }

    /// How many requests' worth is kept for testing forecasts.
    fn spares(&self, ask: &Ask) -> f64 {
        if self.drip.known().is_none() && self.promise.due().is_some_and(|due| due > ask.gives_up) {
            return 0.0;
        }
        if self.period.is_searching() && self.drip.known().is_none() {
            return (self.size() / 5.0).clamp(2.0, 7.0).floor();
        }
        let next_test = match self.drip.known() {
            _ if self.fade.is_some() => 0.0,
            Some(rate) => 1.0 / rate,
            None => self.promise.due().map_or(0.0, |due| due - ask.now),
        };
        let is_trusted = MODELS.into_iter().any(|model| self.trust(model) > 0.0);
        let is_busy = ask.backlog + self.credit.in_flight() >= 2.0 || self.promise.kept;
        let is_unproven = (!is_trusted && !self.reset_leads) || self.period.may_be_short();
        // With no reserve, a spare is the only way to try Reset without risking a refusal.
        let is_exposed =
            is_busy && !is_trusted && ask.reserve.of(self.size()) == 0.0 && self.doubts_reset(ask);
        let for_forecast = (next_test <= LONGEST_HOLD_S && is_unproven) || is_exposed;
        // With others waiting too, holding one back for a test delays nothing.
        let early = self.early_test.filter(|wait| *wait <= LONGEST_HOLD_S || is_busy);
        f64::from(for_forecast) + f64::from(early.is_some() && self.drip.is_untested())
    }

    /// Whether answers come so fast that going one at a time beyond the credit costs under 1%.
    fn is_quick(&self) -> bool {
        self.last.is_some_and(|last| 200.0 * (last.received - last.sent) < self.period.guess())
    }

    fn trust(&self, model: Model) -> f64 {
        let believable = match model {
            // With no Reset, a guess that is too short passes whenever it spans a window's end.
            Model::Log if !self.period.is_told() || self.period.may_be_short() => false,
            Model::Log => !self.fades && self.fade.is_none(),
            Model::Drip => self.drip.proven().is_some(),
            Model::Aligned => !self.fades && self.is_plausible(model),
            Model::Counter => self.fade.is_some(),
        };
        // A few permits can come back by chance under any limiter. Slow answers blur the evidence,
        // and a small quota has no reserve to absorb a miss, so there more is needed.
        let size = self.size();
        let proof = match self.period.stated() {
            None if size < 20.0 && self.is_quick() => size,
            None if size < 20.0 => 2.0 * size,
            _ => (size / 4.0).max(3.0),
        };
        if believable { self.records[model as usize].trust(size, proof) } else { 0.0 }
    }

    /// Whether the model is worth a spare permit.
    fn is_plausible(&self, model: Model) -> bool {
        let is_windowed = self.fade.is_none() && self.drip.proven().is_none();
        match model {
            Model::Log => is_windowed,
            Model::Aligned => is_windowed && self.period.grid().is_some(),
            Model::Counter => self.fade.is_some(),
            Model::Drip if self.drip.proven().is_some() || self.drip.is_untested() => true,
            Model::Drip => {
                [Model::Log, Model::Aligned, Model::Counter].iter().all(|m| self.trust(*m) == 0.0)
            }
        }
    }

    fn facts(&self, clock: ServerClock) -> Facts<'_> {
        let test = self.early_test.filter(|_| self.drip.is_untested());
        Facts {
            ledger: &self.ledger,
            clock,
            size: self.size(),
            period: self.period.guess(),
            in_flight: self.credit.in_flight(),
            credit: self.credit(),
            read_at: self.last.map_or(self.last_sent, |last| last.received),
            rate: self.drip.known().or(test.map(f64::recip)),
            fade: self.fade,
            grid: self.period.grid(),
            capacity: self.drip.capacity(),
        }
    }

    pub(crate) fn on_send(&mut self, ask: &Ask) -> Charge {
        let credit = self.credit();
        let mut forecasts = [None; 4];
        let mut on_promise = false;
        // With half the quota in hand no forecast is needed, so none is made.
        if credit - ask.cost < self.size() / 2.0 + ask.reserve.of(self.size()) {
            let facts = self.facts(ask.clock);
            forecasts = MODELS.map(|model| facts.free(model, ask.now));
            on_promise = self.planned(ask).is_none_or(|at| at > ask.now);
        }
        if on_promise {
            self.promise.spend();
        }
        self.last_sent = ask.now;
        Charge { stamp: self.credit.on_send(ask.cost), credit, forecasts, on_promise }
    }

    /// Charges a request that left before it was known to draw on this gauge.
    pub(crate) fn adopt(&mut self, cost: f64) -> Charge {
        Charge {
            stamp: self.credit.adopt(cost),
            credit: f64::MAX,
            forecasts: [None; 4],
            on_promise: false,
        }
    }

    pub(crate) fn status(&self, now: f64) -> LimitStatus {
        let trusted = |model| self.trust(model) > 0.0;
        let limiter = match () {
            () if self.fade.is_some() => Limiter::SlidingCounter,
            () if self.drip.proven().is_some() => Limiter::Bucket,
            () if trusted(Model::Aligned) => Limiter::FixedWindow,
            () if trusted(Model::Log) => Limiter::Window,
            () if self.drip.known().is_some() => Limiter::Bucket,
            () => Limiter::Unknown,
        };
        let period = self.period.is_told() || !self.period.is_searching();
        let by_period = period.then(|| self.size() / self.fade.unwrap_or(self.period.guess()));
        let per_second = match limiter {
            Limiter::Bucket => self.drip.known(),
            _ => by_period,
        };
        LimitStatus {
            name: self.name.clone(),
            unit: self.unit.clone(),
            limit: self.size(),
            remaining: Some(self.credit().max(0.0)),
            reset: self.promise.due().map(|due| to_duration(due - now)),
            per_second,
            limiter,
            reported: true,
            is_span_sure: self.period.stated().is_some() || limiter != Limiter::Unknown,
        }
    }
}
