//! When a request may leave.
//!
//! It goes once the credit covers it, or every surviving model does. Before that it may go as a
//! probe, at a time when the models disagree. With headers a probe spends a spare permit, and so
//! cannot be refused. With none it may be refused, and draws on a budget.

use super::Estimator;
use super::observation::{Observation, Reset};
use super::window::Outlook;
use crate::quantity::{Seconds, Time, Units};
use crate::quota::REFILL_SHARE;
use crate::{Limiter, Reserve};

/// While no Reset is given and nothing has come back, up to this many permits are kept for probes.
const MAX_SPARES: f64 = 12.0;
/// And no more than this share of the limit, or half of it if all that wait would fit.
const MAX_SPARE_SHARE: f64 = 0.7;
/// The spares are spread over this long, since most windows are a minute at most.
const SEARCH_SPAN: Seconds = Seconds(60.0);
/// Or over this many times the wait so far, once that span has passed.
const MIN_SEARCH_FACTOR: f64 = 4.0;
/// The first of them goes no sooner than this.
const FIRST_PROBE: Seconds = Seconds(0.25);
/// A request is held back as a spare for no longer than this, unless more wait than would fit.
const MAX_HOLD: Seconds = Seconds(1.0);
/// A request with none beside it is held this long at most, to keep a permit for a probe.
const MAX_HOLD_OF_LONE_REQUEST: Seconds = Seconds(5.0);
/// With no Reset, running out of spares costs a minute, so a longer hold is worth it.
const MAX_HOLD_WITH_NO_RESET: Seconds = Seconds(30.0);
/// With no Reset, a spare is kept unless a failed probe would cost at most this share of a window.
const MAX_RESERVE_RISK: f64 = 0.25;
/// With a Reset, the reserve is risked on an earlier time only to gain this share of a window.
const MIN_RESERVE_GAIN: f64 = 0.03;
/// A reading is stale after this many round trips, so that one more costs 2% at most.
const STALE_TRIPS: f64 = 50.0;
/// The same where someone else spends from the limit.
const STALE_TRIPS_WITH_OTHERS: f64 = 3.0;
/// A probe that is unanswered for this long no longer holds back the next.
const PROBE_PATIENCE: Seconds = Seconds(5.0);
/// The last permits of a fixed window, up to this many, are spread over the time that is left.
const SPREAD_PERMITS: f64 = 10.0;
/// Halvings in the search for how much of a limit is free.
const REFILL_SEARCH_STEPS: u32 = 12;

/// What a request asks of a reported limit.
#[derive(Clone, Copy)]
pub(crate) struct Need {
    pub(crate) now: Time,
    pub(crate) cost: Units,
    /// How many requests like it, of other processes, go first.
    pub(crate) ahead: u32,
    /// By what share this cost, and those in flight, may be too low.
    pub(crate) cost_error: f64,
    /// How many requests wait behind this one.
    pub(crate) backlog: usize,
    /// No more will come after those.
    pub(crate) is_whole_backlog: bool,
    /// When it would stop waiting.
    pub(crate) gives_up: Time,
    pub(crate) reserve: Reserve,
    /// One more permit is held back, so that a probe need not take the last.
    pub(crate) keeps_probe: bool,
}

impl Estimator {
    /// When each surviving model expects `units` to be free.
    pub(super) fn forecasts(&self, units: Units, outlook: Outlook) -> impl Iterator<Item = Time> {
        let supply = self.facts.history.total() + units;
        self.models.iter().map(move |model| model.time_of(supply, outlook, &self.facts))
    }

    /// When all of them are sure.
    pub(super) fn sure_time(&self, units: Units) -> Time {
        self.forecasts(units, Outlook::Sure).reduce(Time::max).unwrap_or(Time::NEVER)
    }

    /// When a good part of the limit is sure to be free, beyond what is free now.
    pub(crate) fn next_refill(&self, now: Time) -> Time {
        let (mut free, mut not_free) = (Units::ZERO, self.size());
        for _ in 0..REFILL_SEARCH_STEPS {
            let middle = (free + not_free) / 2.0;
            if self.sure_time(middle) <= now { free = middle } else { not_free = middle }
        }
        let sure = self.sure_time((not_free + self.size() * REFILL_SHARE).min(self.size()));
        if sure < Time::NEVER { sure } else { now + self.rough_window() }
    }

    /// When the boldest of them would try.
    pub(super) fn probe_time(&self, units: Units, outlook: Outlook) -> Time {
        self.forecasts(units, outlook).fold(Time::NEVER, Time::min)
    }

    /// The reserve and the margins, cut so that a full limit always takes the request.
    fn held_back(&self, need: &Need) -> Units {
        let size = self.size();
        let for_costs = (self.facts.history.in_flight() + need.cost) * need.cost_error;
        let held = need.reserve.of(size) + self.facts.noise.margin() + for_costs;
        let held = if need.keeps_probe { held + need.cost } else { held };
        held.min(size - need.cost).max(Units::ZERO)
    }

    /// What is left unused, so that Remaining stays above zero.
    fn last_permit(&self, need: &Need) -> Units {
        // An estimated cost cannot be placed to within one unit, and has a margin of its own.
        let size = if need.cost_error > 0.0 { Units::ZERO } else { self.size() };
        need.reserve.of(size).min(Reserve::LastPermit.of(size))
    }

    /// What a probe must leave. The last permit is risked only on a length that has worked before.
    fn left_by_probe(&self, need: &Need) -> Units {
        let windows = self.models.windows();
        let windows = windows.filter(|it| matches!(it.0, Limiter::FixedWindow | Limiter::Window));
        let is_proven = windows.map(|it| it.1.is_proven()).reduce(|a, b| a && b) == Some(true);
        if is_proven || !self.has_reset() { Units::ZERO } else { self.last_permit(need) }
    }

    /// Whether what is held back has room for a probe.
    fn can_probe(&self, need: &Need) -> bool {
        self.held_back(need) - self.left_by_probe(need) >= need.cost
    }

    /// Whether a permit that is kept for a probe would save more time than it costs.
    fn is_probe_worth_a_permit(&self, need: &Need) -> bool {
        let keeping = Need { keeps_probe: true, ..*need };
        let units = need.cost * 2.0 + self.held_back(need);
        let units = units.max(self.credit() + need.cost).min(self.size());
        let (sure, likely) = (self.sure_time(units), self.likely_time(units, &keeping));
        let price = self.rough_window() * (need.cost / self.size());
        let is_lone = need.backlog == 0 && self.facts.history.in_flight() == Units::ZERO;
        let may_hold =
            likely <= need.gives_up && (!is_lone || likely <= need.now + MAX_HOLD_OF_LONE_REQUEST);

        (sure == Time::NEVER || sure - likely > price) && may_hold
    }

    /// When a request may leave under a reported limit. [`Time::NEVER`] means after an answer.
    pub(crate) fn earliest(&self, need: &Need) -> Time {
        let (sure, probe) = self.plan(need);
        sure.min(probe).max(self.leaving_others_room(need))
    }

    /// When a request may leave if the last `low` permits are to be spread until Reset.
    pub(crate) fn slowed_below(&self, low: Units) -> Time {
        let (credit, last_sent) = (self.credit(), self.facts.history.last_sent());
        let Some(last) = self.facts.last.filter(|_| credit < low) else { return Time::LONG_AGO };
        let until_reset = last.reset.map_or(self.rough_window(), |it| it.at.least - last_sent);
        // With nothing left, the wait for more is slow enough.
        last_sent + until_reset.max(Seconds::ZERO) / (credit.0 + 1.0).max(low.0)
    }

    pub(crate) fn on_send(&mut self, need: &Need) {
        if self.plan(need).0 > need.now {
            self.probe_sent = Some(need.now);
        }
        self.facts.history.on_send(need.now, need.cost);
    }

    /// When the request is sure to fit, and when it may go as a probe.
    fn plan(&self, need: &Need) -> (Time, Time) {
        // A job that fits in what is left has no use for a probe.
        let rest = need.cost * (need.backlog as f64 + 1.0 + f64::from(need.ahead));
        if need.is_whole_backlog && self.credit() >= rest + self.held_back(need) {
            return (need.now, Time::NEVER);
        }
        let is_near = self.credit() < need.cost * (MAX_SPARES + f64::from(need.ahead) + 4.0);
        let keeps_probe = is_near
            && self.has_reset()
            && self.last_permit(need) > Units::ZERO
            && !self.can_probe(need)
            && self.is_probe_worth_a_permit(need);
        let need = &Need { keeps_probe, ..*need };
        let (credit, wanted) = (self.credit(), need.cost + self.held_back(need));
        let wanted = (wanted + need.cost * f64::from(need.ahead))
            .min(self.size() + need.cost * f64::from(need.ahead.min(1)));
        if credit >= wanted + need.cost * MAX_SPARES.max(SPREAD_PERMITS) {
            return (self.spread(need, credit - wanted), Time::NEVER);
        }
        let spares = self.spares(need, credit - wanted);
        let with_spares = (wanted + spares).min(self.size().max(wanted));
        if credit >= with_spares {
            return (self.spread(need, credit - wanted), Time::NEVER);
        }
        let (covered, probe) = self.beyond_credit(need, wanted, with_spares);
        // After a long silence the limit may have changed, so one request goes first to see.
        let (covered, probe) = match credit < wanted && self.is_stale(need.now) {
            true => (Time::NEVER, covered.min(probe)),
            false => (covered, probe),
        };
        (covered, probe.max(self.probe_sent.map_or(Time::LONG_AGO, |sent| sent + PROBE_PATIENCE)))
    }

    fn beyond_credit(&self, need: &Need, wanted: Units, with_spares: Units) -> (Time, Time) {
        let (credit, total) = (self.credit(), self.facts.history.total());
        let with_spares_at = self.sure_time(with_spares);
        if with_spares_at <= need.now {
            return (with_spares_at, Time::NEVER);
        }
        let covered = match () {
            () if credit >= wanted => self.spread(need, credit - wanted),
            () if wanted == with_spares => with_spares_at,
            () => self.sure_time(wanted),
        };
        // A probe is for finding more than the last reading can have missed.
        let news = self.facts.last.map_or(credit, |last| last.supply.most - total) + need.cost;
        let sought = |least: Units| least.max(news).min(self.size());
        let (sure, likely) =
            (self.sure_time(sought(with_spares)), self.likely_time(sought(wanted), need));
        let probe = self.spaced(
            self.probe_time(sought(with_spares), Outlook::Probe),
            sure,
            credit - wanted,
            need,
        );
        let probe = probe.max(self.time_for_only_probe(sought(wanted), need));
        let on_reserve =
            if credit >= need.cost + self.left_by_probe(need) { likely } else { Time::NEVER };
        let gamble =
            self.last_resort(need, probe).min(on_reserve).min(self.pro_rata(wanted - credit));
        // With no Reset, a probe that fails on the reserve leaves nothing to try with until `sure`.
        let is_reserve_enough =
            self.has_reset() || sure - likely <= self.rough_window() * MAX_RESERVE_RISK;
        let otherwise = if is_reserve_enough { sure.min(likely) } else { sure };
        let is_useful = with_spares > wanted && probe + self.facts.round_trip < otherwise;
        match is_useful && self.may_hold(need, probe, credit - wanted) {
            true if credit >= wanted => (with_spares_at, probe),
            true => (with_spares_at, probe.max(covered).min(gamble)),
            false => (covered, gamble),
        }
    }

    /// A lone spare is best spent on a whole second that would beat Reset, once an early probe has
    /// shown that nothing drips back.
    fn time_for_only_probe(&self, units: Units, need: &Need) -> Time {
        let drips = self.models.token_bucket.is_some()
            || self.models.sliding_counter.as_ref().is_some_and(|it| it.has_faded);
        let reset = self.facts.last.and_then(|last| last.reset);
        let reset = reset.filter(|_| !drips && !self.can_probe(need));
        let time = |reset: Reset| self.likely_end(reset, units).filter(|it| *it < reset.at.most);
        reset.and_then(time).unwrap_or(Time::LONG_AGO)
    }

    /// Whether the last reading is so old, and an answer so quick, that waiting for one costs little.
    fn is_stale(&self, now: Time) -> bool {
        let trips = if self.facts.noise.margin() > Units::ZERO {
            STALE_TRIPS_WITH_OTHERS
        } else {
            STALE_TRIPS
        };
        self.facts.last.is_some_and(|last| now - last.received > self.facts.round_trip * trips)
    }

    /// When `units` are likely enough to be free for a probe to use what is held back.
    fn likely_time(&self, units: Units, need: &Need) -> Time {
        match self.facts.last.and_then(|last| last.reset) {
            _ if !self.can_probe(need) => Time::NEVER,
            Some(reset) => self.likely_time_by(reset, units, need),
            None if self.sure_time(units) == Time::NEVER => Time::NEVER,
            None => self.probe_time(units, Outlook::Proven),
        }
    }

    /// The same where Reset is given, rounded up. Waiting for it is safe, and costs up to a second.
    fn likely_time_by(&self, reset: Reset, units: Units, need: &Need) -> Time {
        let times = || self.candidates().zip(self.forecasts(units, Outlook::Likely));
        let boldest = times().map(|(_, time)| time).fold(Time::NEVER, Time::min);
        match self.likely_end(reset, units) {
            Some(time) if time >= self.guarded_until || need.keeps_probe => time,
            // Only a bucket gives anything back before Reset for certain.
            _ if self.facts.noise.is_estimated || self.candidates().eq([Limiter::Bucket]) => {
                let bucket = times().find(|(kind, _)| *kind == Limiter::Bucket);
                bucket.map_or(Time::NEVER, |(_, time)| time).min(boldest.max(reset.at.most))
            }
            _ => boldest.max(reset.at.most),
        }
    }

    /// When a window most likely ends, if Reset is rounded so much that trying then is worthwhile.
    fn likely_end(&self, reset: Reset, units: Units) -> Option<Time> {
        // People choose whole seconds, so a model that needs a fraction is believed last.
        let is_fractional = |kind: Limiter, blur: Seconds| {
            let mut windows = self.models.windows();
            windows.any(|it| it.0 == kind && !it.1.may_be_whole(blur))
        };
        let rank =
            |kind| (is_fractional(kind, self.facts.round_trip), is_fractional(kind, Seconds::ZERO));
        let ranked = self
            .candidates()
            .zip(self.forecasts(units, Outlook::Likely))
            .filter(|it| matches!(it.0, Limiter::FixedWindow | Limiter::Window))
            .filter(|(_, time)| *time >= reset.at.least)
            .map(|(kind, time)| (rank(kind), time));
        let is_worth_it = reset.at.most - reset.at.least > self.rough_window() * MIN_RESERVE_GAIN;
        ranked
            .reduce(|a, b| if b < a { b } else { a })
            .map(|(_, time)| time)
            .filter(|_| is_worth_it)
    }

    /// When `units` are back if Reset means "full" and they come back evenly until then. It keeps a
    /// limit on tokens moving even if wrong estimates have refuted its true model.
    fn pro_rata(&self, units: Units) -> Time {
        let is_known_bucket =
            self.candidates().eq([Limiter::Bucket]) && self.sure_window().is_some();
        let is_apt = self.facts.noise.is_estimated && !is_known_bucket;
        let time = |last: Observation| {
            Some(
                last.received
                    + last.reset?.after.most * (units / (self.size() - last.remaining?)).min(1.0),
            )
        };
        self.facts
            .last
            .filter(|_| is_apt && self.facts.reset_receded.is_some())
            .and_then(time)
            .unwrap_or(Time::NEVER)
    }

    pub(super) fn has_reset(&self) -> bool {
        self.facts.last.is_some_and(|last| last.reset.is_some())
    }

    /// With no Reset, the spares must last until something comes back. So the waits between them
    /// grow by a constant factor.
    fn spaced(&self, probe: Time, sure: Time, unheld: Units, need: &Need) -> Time {
        let Some(last) = self.facts.last.filter(|last| last.reset.is_none()) else { return probe };
        let (start, probes) =
            (self.facts.grew_at, (unheld / need.cost + 1.0).floor().clamp(1.0, MAX_SPARES));
        let dry = (last.sent - start).max(FIRST_PROBE / 2.0);
        let factor = match sure {
            Time::NEVER if dry + Seconds::ONE < SEARCH_SPAN => {
                (SEARCH_SPAN / dry).powf(1.0 / probes)
            }
            Time::NEVER => MIN_SEARCH_FACTOR.powf(1.0 / probes),
            _ => ((sure - start) / dry).max(1.0).powf(1.0 / (probes + 1.0)),
        };
        // The last one is kept for a length that has worked.
        let proven = self.probe_time(self.credit() + need.cost, Outlook::Proven);
        let is_last = probes == 1.0 && !self.can_probe(need) && proven < Time::NEVER;
        probe.max(if is_last && sure - proven > self.rough_window() * MAX_RESERVE_RISK {
            proven
        } else if proven > last.received {
            proven.min(start + dry * factor)
        } else {
            start + dry * factor
        })
    }

    /// What would be kept back from ordinary requests, to probe with. With no Reset it takes two
    /// for each halving of the doubt in the window.
    fn spares(&self, need: &Need, unheld: Units) -> Units {
        let room = ((self.size() - self.held_back(need)) / need.cost).floor();
        let doubt = self
            .models
            .windows()
            .map(|(_, window)| {
                window.doubt().min((SEARCH_SPAN / window.length.least).max(MIN_SEARCH_FACTOR))
            })
            .fold(1.0, f64::max);
        let share = if need.cost * need.backlog as f64 > unheld {
            MAX_SPARE_SHARE
        } else {
            MAX_SPARE_SHARE / 2.0
        };
        let count = if self.has_reset() {
            1.0
        } else {
            (2.0 * doubt.log2()).ceil().min((room * share).ceil()).clamp(1.0, MAX_SPARES)
        };
        need.cost * count.min(room - 1.0).max(0.0)
    }

    /// Whether a request may be held back until `probe`. If more wait than the limit has room for,
    /// that delays nothing.
    fn may_hold(&self, need: &Need, probe: Time, unheld: Units) -> bool {
        let is_crowded = need.cost * need.backlog as f64 > unheld;
        let patience = if self.has_reset() { MAX_HOLD } else { MAX_HOLD_WITH_NO_RESET };
        probe <= need.gives_up && (is_crowded || probe <= need.now + patience)
    }

    /// With no permit to spare and no forecast, one request goes at Reset to find out.
    fn last_resort(&self, need: &Need, probe: Time) -> Time {
        let (facts, Some(last)) = (&self.facts, self.facts.last) else { return need.now };
        // Each time that nothing more is there, the wait doubles.
        let dry = last.sent - facts.grew_at;
        let safe = self.sure_time((need.cost + self.last_permit(need)).min(self.size()));
        let due = match last.reset {
            Some(reset) if reset.after.most > Seconds::ZERO => reset.at.most,
            // A Reset that has only just passed may have been rounded down.
            Some(_) => {
                let overdue = facts.promised_at.map_or(dry, |promised| last.sent - promised);
                last.received + dry.min(overdue).max(Seconds::ONE)
            }
            None if safe < Time::NEVER => safe,
            None if self.sure_window().is_some() => {
                last.received + dry.max(self.sure_window().unwrap_or_default() * 2.0)
            }
            None => last.received + dry.max(SEARCH_SPAN - dry),
        };
        // A sliding counter has given nothing back yet when its Reset passes.
        let is_counter = self.candidates().eq([Limiter::SlidingCounter]);
        let due =
            match self.sure_window().filter(|_| is_counter && self.last_permit(need) > Units::ZERO)
            {
                Some(window) => due.max(safe.min(due + window * (need.cost * 3.0 / self.size()))),
                None => due,
            };
        // A request that is in flight will bring a reading. One that brought none used up the chance.
        let due = match facts.history.in_flight() > Units::ZERO {
            true => due.max(facts.history.last_sent() + PROBE_PATIENCE),
            false if facts.history.last_sent() >= due => facts.history.last_sent() + Seconds::ONE,
            false => due,
        };
        // Reset may promise only one unit, and a dearer request waits for a model to expect more.
        if need.cost > Units::ONE && probe < Time::NEVER {
            due.max(probe.min(due + SEARCH_SPAN))
        } else {
            due
        }
    }

    /// Spaces out a fixed window's permits when more is waiting than it can take. They would
    /// otherwise be followed by idle time, so this costs a job nothing. Other callers may be waiting
    /// for each answer, so for them only the last few are spaced.
    fn spread(&self, need: &Need, unheld: Units) -> Time {
        let left = unheld / need.cost + 1.0;
        let is_near_edge = left <= SPREAD_PERMITS.min(self.size() / need.cost / 6.0);
        if need.backlog as f64 <= left || !(is_near_edge || need.is_whole_backlog) {
            return need.now;
        }
        let Some(window) =
            self.models.fixed_window.as_ref().filter(|_| self.candidates().count() == 1)
        else {
            return need.now;
        };
        let last_sent = self.facts.history.last_sent();
        let idle = window.end.least - last_sent - self.facts.round_trip * 2.0;
        let gap = idle / (2.0 * (left + 1.0));
        // One at a time is as gentle as it gets, and bounds the loss if the backlog is overstated.
        let gap = if is_near_edge { gap } else { (gap * 1.5).min(self.facts.round_trip) };
        need.now.max(last_sent + gap)
    }
}
