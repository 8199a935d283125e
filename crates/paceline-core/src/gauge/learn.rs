//! What each answer teaches a gauge.

use super::model::{MODELS, Model, Record};
use super::reading::{Reading, Reset};
use super::{Charge, Gauge, ServerClock};
use crate::{QuotaReport, Reserve};

/// One answer that reports this gauge.
pub(crate) struct Answer<'a> {
    pub(crate) report: &'a QuotaReport,
    pub(crate) remaining: f64,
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
        let cost = if answer.refused { 0.0 } else { report.cost.unwrap_or(asked) };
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

        // Whatever was spent before we came may count for a whole period from now.
        let spent_before = self.limit.filter(|_| previous.is_none());
        let spent_before = spent_before.map_or(0.0, |limit| limit - reading.found());
        let spent_before = (spent_before - self.credit.in_flight()).max(0.0);
        self.ledger.add(now, cost + spent_before, self.horizon());

        let period = self.period.guess();
        self.read_period(report, &reading, previous.as_ref());
        self.promise.on_reading(&reading);
        if let Some(hint) = answer.hint.filter(|_| answer.remaining < asked) {
            self.promise.on_hint(now + hint);
        }
        let gained = reading.found() > charge.credit;
        if charge.on_promise {
            self.settle_promise(&reading, previous.as_ref(), gained);
        }

        let missing = self.outsider.missing(&reading, 0.5);
        let reserve = answer.reserve.of(self.size());
        let surprised = answer.refused && answer.remaining < asked && !charge.on_promise;
        if !answer.estimated && (missing.is_some() || (surprised && charge.credit >= asked)) {
            let squeezed = answer.refused || answer.remaining <= reserve;
            let size = self.size();
            self.outsider.widen(now, period, missing.unwrap_or(1.0), squeezed, size);
        }
        let full = reading.found() >= 0.9 * self.size();
        self.drip.on_reading(&reading, full);
        if let Some(rate) = report.refill {
            self.drip.on_stated(rate);
        }
        let shared = answer.estimated || self.outsider.margin(now, period) > 0.0;
        self.judge(&charge, &reading, overtakers, reserve, shared);
        if self.period.guess() != period {
            for model in [Model::Log, Model::Aligned, Model::Counter] {
                self.records[model as usize] = Record::fresh(now);
            }
        }

        let alone = reading.supply.most - reading.supply.least < 1e-6;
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

    fn read_period(&mut self, report: &QuotaReport, reading: &Reading, previous: Option<&Reading>) {
        if let Some(window) = report.window {
            self.period.on_window(window.as_secs_f64());
        }
        let opened = reading.found() >= self.size();
        if let Some(reset) = reading.reset {
            // The last answer would still be in a sliding log, so this is not one.
            let within_period = |last: &Reading| reading.received - last.sent < self.period.guess();
            let soon = previous.is_some_and(|l| reading.follows(l) && within_period(l));
            self.period.on_reset(reset.nominal, opened);
            self.outran_log |= opened && soon && reading.cost > 0.0;
        }
    }

    fn settle_promise(&mut self, reading: &Reading, previous: Option<&Reading>, gained: bool) {
        self.promise.settle(Some(gained), reading.received);
        let full = reading.found() >= 0.9 * self.size();
        if let Some(previous) = previous.filter(|_| gained && !self.period.is_told()) {
            self.period.on_refill((reading.sent - previous.received).ceil().max(1.0));
        }
        // Reset passed and moved a whole window on, yet little came back.
        let moved = previous.and_then(|last| last.reset).zip(reading.reset);
        let moved = moved.map(|(old, new)| new.latest - old.latest);
        let idle = previous.map_or(0.0, |last| reading.sent - last.received);
        if !full && moved.is_some_and(|moved| moved > 2.0 && moved >= idle - 2.0) {
            self.fades |= !gained;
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
        let (now, period) = (reading.received, self.period.guess());
        for (model, forecast) in MODELS.into_iter().zip(charge.forecasts) {
            let record = &mut self.records[model as usize];
            let current = reading.sent >= record.since;
            let Some(forecast) = forecast.filter(|free| current && *free > charge.credit) else {
                continue;
            };
            if reading.found() >= forecast {
                record.on_hit(forecast - charge.credit);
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
                    Model::Aligned | Model::Counter => {}
                }
            }
        }
    }
}
