//! What each answer teaches a gauge.

use super::model::{MODELS, Model, Record};
use super::reading::{Reading, Reset};
use super::{Charge, Gauge, ServerClock};
use crate::ledger::ROUND_SPANS;
use crate::{QuotaReport, Reserve};

/// A bucket that fills within two of Reset's steps looks like a window. One request this long
/// after the last tells them apart.
const FAST_BUCKET_TEST_S: f64 = 0.3;
/// With more than this left, later answers will come in time to plan a test.
const FAR_FROM_THE_EDGE: f64 = 10_000.0;

/// One answer that reports this gauge.
pub(crate) struct Answer<'a> {
    pub(crate) report: &'a QuotaReport,
    pub(crate) remaining: f64,
    /// What the request really cost, if that is known.
    pub(crate) cost: Option<f64>,
    pub(crate) sent: f64,
    pub(crate) now: f64,
    pub(crate) refused: bool,
    /// The wait that a refusal asked for.
    pub(crate) hint: Option<f64>,
    /// Costs are guesses, so a fall in Remaining does not prove another spender.
    pub(crate) estimated: bool,
    pub(crate) reserve: Reserve,
    pub(crate) clock: ServerClock,
}

/// What an answer says about the cost of requests.
#[derive(Default)]
pub(crate) struct Evidence {
    /// The fall in Remaining, if this was the only request since the last reading.
    pub(crate) fall: Option<f64>,
    /// Units that went missing beyond what was charged.
    pub(crate) missing: Option<f64>,
}

impl Gauge {
    pub(crate) fn on_answer(&mut self, mut charge: Charge, answer: &Answer) -> Evidence {
        let Answer { report, now, .. } = *answer;
        let asked = charge.cost();
        let overtakers = self.credit.sent_after(&charge.stamp);
        let cost = if answer.refused { 0.0 } else { answer.cost.unwrap_or(asked) };
        self.credit.recharge(&mut charge.stamp, cost);
        let reading = Reading {
            sent: answer.sent,
            received: now,
            remaining: answer.remaining,
            cost,
            supply: self.credit.on_reading(&charge.stamp, answer.remaining),
            reset: Reset::of(report, answer.sent, now, answer.clock),
        };
        let previous = self.last.replace(reading);

        let is_beyond_credit = charge.on_promise
            || charge.forecasts.iter().flatten().any(|free| *free > charge.credit);
        let is_test = is_beyond_credit && reading.is_alone();
        let gained = reading.found() > charge.credit;
        let trickled =
            is_test && gained && self.no_window_explains(&reading, previous.as_ref(), answer.clock);
        let is_broken_promise = is_test && charge.on_promise && !gained;
        let logged = charge.forecasts[Model::Log as usize];
        let is_log_wrong = logged.is_some_and(|free| reading.found() + overtakers < free);
        let counted = charge.forecasts[Model::Counter as usize].filter(|_| reading.is_alone());
        if counted.is_some_and(|free| reading.found() > free + 2.0 + 0.1 * self.size()) {
            self.fade = None;
        }
        self.promise.kept |= is_test && gained && reading.found() >= self.size();
        if (trickled || is_broken_promise || is_log_wrong)
            && self.fade.is_none()
            && self.drip.proven().is_none()
        {
            self.fade =
                previous.and_then(|last| self.fitting_counter(&reading, &last, answer.clock));
        }

        // Whatever was spent before we came may count for a whole period from now.
        let spent_before = self.limit.filter(|_| previous.is_none());
        let spent_before = spent_before.map_or(0.0, |limit| limit - reading.found());
        let spent_before = (spent_before - self.credit.in_flight()).max(0.0);
        self.ledger.add(now, cost + spent_before, self.horizon());

        let period = self.period.guess();
        self.read_period(report, &reading, answer.clock);
        self.promise.on_reading(&reading);
        if let Some(hint) = answer.hint.filter(|_| answer.remaining < asked) {
            self.promise.on_hint(now + hint);
        }
        if is_test && gained {
            self.outsider.is_windowed = reading.found() >= 0.75 * self.size();
        }
        let missing = self.outsider.missing(&reading, 0.5);
        if let Some(units) = missing {
            self.ledger.add(now, units, self.horizon());
        }
        let reserve = answer.reserve.of(self.size());
        let surprised = answer.refused && answer.remaining < asked && !charge.on_promise;
        if !answer.estimated && (missing.is_some() || (surprised && charge.credit >= asked)) {
            let squeezed = answer.refused || answer.remaining <= reserve;
            let size = self.size();
            self.outsider.widen(now, period, missing.unwrap_or(1.0), squeezed, size);
        }
        self.drip.on_reading(&reading, previous.as_ref(), trickled);
        if let Some(rate) = report.refill {
            self.drip.on_stated(rate);
        }
        let shared = answer.estimated || self.outsider.margin(now, period) > 0.0;
        self.judge(&charge, &reading, overtakers, reserve, shared);
        if charge.on_promise {
            let is_logged = logged.is_some_and(|free| free > charge.credit);
            self.reset_leads = !is_logged && reading.found() >= self.size();
            self.settle_promise(&reading, previous.as_ref(), gained, trickled);
        }
        if self.period.guess() != period {
            for model in [Model::Log, Model::Aligned] {
                self.records[model as usize] = Record::fresh(now);
            }
        }

        let alone = reading.is_alone();
        let fall = previous.filter(|last| alone && !answer.refused && reading.follows(last));
        Evidence { fall: fall.map(|last| last.remaining - reading.remaining), missing }
    }

    /// The request ended with no reading. `counted` is false if it never reached the server.
    pub(crate) fn on_silence(&mut self, mut charge: Charge, now: f64, counted: bool) {
        if !counted {
            self.credit.recharge(&mut charge.stamp, 0.0);
        }
        self.credit.on_silence(&charge.stamp);
        self.ledger.add(now, charge.cost(), self.horizon());
        match (charge.on_promise, counted) {
            (true, true) => self.promise.settle(None, now),
            (true, false) => self.promise.restore(),
            (false, _) => {}
        }
    }

    /// Long enough for two windows, even if the period turns out to be an hour.
    fn horizon(&self) -> f64 {
        let period = self.period.guess();
        if self.period.stated().is_some() { 2.5 * period } else { (2.5 * period).max(7500.0) }
    }

    fn read_period(&mut self, report: &QuotaReport, reading: &Reading, clock: ServerClock) {
        if let Some(window) = report.window {
            self.period.on_window(window.as_secs_f64());
        }
        if let Some(reset) = reading.reset {
            self.period.on_reset(reset.nominal, reading.found() >= self.size());
        }
        if let Some((epoch, after)) = report.reset_epoch.zip(report.reset) {
            self.period.on_epoch(epoch, after.as_secs_f64());
        }
        if !self.drip.is_untested() || reading.remaining > FAR_FROM_THE_EDGE {
            return;
        }
        // A sliding counter is full again two windows on, and begins to refill after one.
        let counter = reading.reset.and_then(|reset| {
            let left = reset.latest - reading.received;
            let halves = |span: &f64| *span < left - 0.5 && left <= 2.0 * span + 1.0;
            let mut spans = self.windows_to_try().filter(halves);
            spans
                .any(|span| clock.aligns(reset, span))
                .then_some(0.75 * (reset.earliest - reading.received).max(left / 1.5))
        });
        let can_spare = self.size() >= if self.period.is_told() { 10.0 } else { 30.0 };
        let longest = if self.period.is_told() { 2.0 } else { 1.0 };
        let is_brief = self.period.guess() <= longest && can_spare;
        self.early_test = counter.or(is_brief.then_some(FAST_BUCKET_TEST_S));
    }

    fn windows_to_try(&self) -> impl Iterator<Item = f64> {
        let stated = self.period.stated();
        stated.into_iter().chain(ROUND_SPANS.into_iter().filter(move |_| stated.is_none()))
    }

    fn no_window_explains(
        &self,
        reading: &Reading,
        previous: Option<&Reading>,
        clock: ServerClock,
    ) -> bool {
        let Reading { sent, received, .. } = *reading;
        let is_soon = previous.is_some_and(|last| sent - last.received < 2.0 * FAST_BUCKET_TEST_S);
        let filled_fast = is_soon && self.drip.is_untested() && self.period.guess() <= 1.0;
        (reading.found() + self.outsider.margin(received, self.period.guess()) < self.size()
            || filled_fast)
            && !self.facts(clock).fits_log(self.period.guess(), reading.found(), sent, received)
    }

    /// The window of a sliding counter on the server's clock that explains this reading.
    fn fitting_counter(
        &self,
        reading: &Reading,
        previous: &Reading,
        clock: ServerClock,
    ) -> Option<f64> {
        let (facts, resets) = (self.facts(clock), [reading.reset?, previous.reset?]);
        let left = resets[0].latest - reading.received;
        let fits = |span: &f64| {
            resets.iter().all(|reset| clock.aligns(*reset, *span))
                && left <= 2.0 * span + 1.0
                && (left > 2.0 && *span > 2.0 || self.period.stated().is_some() && *span <= 2.0)
                && facts.fits_counter(*span, reading)
        };
        self.windows_to_try().filter(fits).reduce(f64::max)
    }

    fn settle_promise(
        &mut self,
        reading: &Reading,
        previous: Option<&Reading>,
        gained: bool,
        trickled: bool,
    ) {
        self.promise.settle(Some(gained), reading.received);

        if let Some(previous) = previous.filter(|_| gained && !self.period.is_told()) {
            self.period.on_refill((reading.sent - previous.received).ceil().max(1.0));
        }
        // Reset passed and moved a whole window on, yet little came back.
        let moved = previous.and_then(|last| last.reset).zip(reading.reset);
        let moved = moved.map(|(old, new)| new.latest - old.latest);
        let idle = previous.map_or(0.0, |last| reading.sent - last.received);
        let is_new_window =
            (trickled || !gained) && moved.is_some_and(|moved| moved > 2.0 && moved >= idle - 2.0);
        let record = &mut self.records[Model::Drip as usize];
        if is_new_window && self.fade.is_none() && record.misses <= 1 {
            self.fades |= !gained;
            record.benched_until = 0.0;
            self.drip.suppose(0.6 * self.size() / self.period.guess(), reading);
        }
    }

    /// Scores each forecast that went beyond the credit.
    fn judge(
        &mut self,
        charge: &Charge,
        reading: &Reading,
        overtakers: f64,
        reserve: f64,
        shared: bool,
    ) {
        let (now, period, size) = (reading.received, self.period.guess(), self.size());
        // What was certainly free as the request left, allowing for what has come back since.
        let proven = self.credit() + overtakers + reading.cost;
        for (model, forecast) in MODELS.into_iter().zip(charge.forecasts) {
            let record = &mut self.records[model as usize];
            let current = reading.sent >= record.since;
            let Some(forecast) = forecast.filter(|free| current && *free > charge.credit) else {
                continue;
            };
            if proven >= forecast {
                // A quota that is all back confirms more than the forecast dared to claim.
                let confirmed = if reading.found() >= size { size } else { forecast };
                record.on_hit(confirmed - charge.credit, reading);
                if model == Model::Log {
                    self.period.on_refill(period);
                }
            } else if reading.found() + overtakers < forecast {
                record.on_miss(now, period);
                let partial = reading.found() > charge.credit;
                match model {
                    Model::Log if shared => {}
                    Model::Log if partial && self.drip.proven().is_none() && period > 1.0 => {
                        self.fades |= self.period.is_told();
                        self.period.on_miss(reading.remaining - reserve);
                    }
                    Model::Log => self.period.on_miss(reading.remaining - reserve),
                    Model::Drip => self.drip.on_miss(reading),
                    Model::Aligned => self.fades |= partial && !shared,
                    Model::Counter => self.fade = None,
                }
            }
        }
    }
}
