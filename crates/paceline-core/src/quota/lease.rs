//! What a quota does when several processes hold its tickets.

use super::outage::CircuitBreaker;
use super::ramp::SlowStart;
use super::{Checks, Demand, Flight, Quota, Route, Ticket};
use crate::{Limit, Limiter, Outcome, Reason, Reserve, Settings, Signal};

/// One limit that processes with no store must divide between them.
pub(crate) struct Divisible {
    pub(crate) source: Source,
    /// The units in one span, less any reserve.
    pub(crate) usable: f64,
    pub(crate) span: f64,
    /// The units that are certainly free now.
    pub(crate) left: f64,
    /// The span is more than a guess.
    pub(crate) is_sure: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Source {
    Gauge(u32),
    Learned,
    Stated(usize),
}

impl Quota {
    /// A ticket for a request that has yet to be made. Only permits that are certain are lent.
    pub(crate) fn lend(
        &mut self,
        now: f64,
        holder: u32,
        demand: &Demand,
        settings: &Settings,
    ) -> Option<Ticket> {
        let route = self.check(now, demand, settings, Checks::Rate).ok()?;
        let lane = &self.lanes[&route];
        let is_certain = lane.links.iter().all(|link| {
            let class = &self.gauges[&link.gauge];
            let cost = self.ask(now, lane, link, demand, settings).cost;
            let reserve = settings.reserve.of(class.gauge.size());
            class.pause.streak() == 0 && class.gauge.credit() >= reserve + 2.0 * cost
        });
        let is_calm = self.pause.streak() == 0 && self.outage.pause.streak() == 0;
        let is_capped = self.most_in_flight(lane, settings).is_some();
        let is_known = lane.confirmed && !self.must_scout && !self.blind.is_wary();
        if !(is_certain && is_calm && is_known) || is_capped {
            return None;
        }
        let (id, flight) = self.charge(now, holder, route, demand, settings);
        self.lent.insert(id, flight);
        Some(Ticket { id, holder, route })
    }

    /// A lent ticket has been used.
    pub(crate) fn on_departure(&mut self, now: f64, id: u64, failed_at: Option<f64>) {
        if let Some(flight) = self.lent.remove(&id) {
            self.fly(id, Flight { sent: flight.sent.max(now), failed_at, ..flight });
        }
    }

    /// How many more may be in flight, if that is held down while the limit is explored.
    pub(crate) fn headroom(&self, route: Route) -> Option<usize> {
        let is_ramped = self.lanes.get(&route).is_none_or(|lane| lane.links.is_empty());
        is_ramped.then(|| self.ramp.room(self.flights.len()))
    }

    pub(crate) fn in_flight_for(&self, holder: u32) -> usize {
        self.flights.values().filter(|flight| flight.holder == holder).count()
    }

    /// Ends the tickets of holders who are gone. Each may have been used.
    pub(crate) fn abandon(&mut self, now: f64, is_gone: impl Fn(u32) -> bool) {
        let all = self.flights.iter().chain(&self.lent);
        let lost: Vec<u64> = all.filter(|(_, it)| is_gone(it.holder)).map(|(id, _)| *id).collect();
        for id in lost {
            self.end(now, id, Outcome::Abandoned, &Settings::default());
        }
    }

    /// Obeys a refusal whose ticket is no longer known.
    pub(crate) fn on_stray(
        &mut self,
        now: f64,
        route: Route,
        signal: &Signal,
        settings: &Settings,
    ) {
        if signal.throttled() && self.pause_left(now).is_none() {
            let route = self.open_lane(route, now);
            let ticket = self.launch(now, 0, route, &Demand::default(), settings);
            self.end(now, ticket.id, Outcome::Answered(signal), settings);
        }
    }

    /// Counts requests that were sent without tickets, for the limits that no header reports.
    pub(crate) fn on_unseen(&mut self, now: f64, count: f64, cost: f64) {
        self.sent[0].add(now, count);
        self.sent[1].add(now, cost);
        self.blind.on_unseen(now, count);
    }

    /// The time left of any pause that a refusal caused.
    pub(crate) fn pause_left(&self, now: f64) -> Option<f64> {
        let refused = self.longest_pause(now).filter(|(reason, _)| *reason == Reason::Refused);
        refused.map(|(_, left)| left)
    }

    pub(crate) fn pause_until(&mut self, until: f64) {
        self.pause.extend(until, self.next_id);
    }

    /// Nobody has been watching, so one request goes alone to see how things stand.
    pub(crate) fn wake(&mut self, now: f64, rest: f64) {
        self.blind.wake(now, rest);
        self.must_scout = true;
        self.ramp = SlowStart::starting(now);
        if self.outage.pause.until(now).is_none() || !self.outage.is_hinted {
            self.outage = CircuitBreaker::default();
        }
    }

    /// Drops the readings, which miss some requests, apart from those of limits spent until later.
    pub(crate) fn forget_readings(&mut self, later: f64, settings: &Settings) {
        self.gauges.retain(|_, class| {
            let gauge = &class.gauge;
            let is_spent = gauge.credit() < settings.reserve.of(gauge.size()) + 1.0;
            let stays_spent = gauge.status(later).reset.is_some_and(|left| !left.is_zero());
            is_spent && stays_spent || class.pause.until(later).is_some()
        });
        for lane in self.lanes.values_mut() {
            lane.links.retain(|link| self.gauges.contains_key(&link.gauge));
            lane.confirmed &= !lane.links.is_empty();
        }
        self.must_scout = true;
        self.ramp = SlowStart::starting(later);
    }

    /// Every limit that is known, and how much of it is free.
    pub(crate) fn divisibles(&self, now: f64, settings: &Settings) -> Vec<Divisible> {
        let reported = self.gauges.iter().map(|(id, class)| {
            let (size, reserve) = (class.gauge.size(), settings.reserve.of(class.gauge.size()));
            Divisible {
                source: Source::Gauge(*id),
                usable: size - reserve,
                span: class.gauge.span(),
                left: class.gauge.credit() - reserve,
                is_sure: class.gauge.status(now).per_second.is_some(),
            }
        });
        let learned = self.blind.status().and_then(|it| {
            let span = it.limit / it.per_second?;
            Some(Divisible {
                source: Source::Learned,
                usable: it.limit,
                span,
                left: 0.0,
                is_sure: true,
            })
        });
        let stated = settings.limits.iter().enumerate().map(|(index, limit)| {
            let Limit { count, span, counts_cost } = *limit;
            let left = count - self.sent[usize::from(counts_cost)].since(now - span);
            Divisible { source: Source::Stated(index), usable: count, span, left, is_sure: true }
        });
        reported.chain(learned).chain(stated).collect()
    }

    /// The share of a gauge that a reserve and one request from each of a crowd make up.
    pub(crate) fn reserve_share(&self, id: u32, reserve: Reserve, crowd: usize) -> f64 {
        let size = self.gauges[&id].gauge.size();
        ((reserve.of(size) + crowd as f64) / size).min(0.99)
    }

    /// The longest span of any ceiling that has been stated.
    pub(crate) fn ceiling_span(&self) -> Option<f64> {
        self.sent.iter().map(|sent| sent.horizon).reduce(f64::max).filter(|span| *span > 0.0)
    }

    /// Sets each route's prices back to those in an earlier copy.
    pub(crate) fn keep_prices(&mut self, before: &Self) {
        for (route, lane) in &mut self.lanes {
            for old in before.lanes.get(route).iter().flat_map(|lane| &lane.links) {
                let link = lane.links.iter_mut().find(|link| link.gauge == old.gauge);
                link.into_iter().for_each(|link| link.price = old.price.clone());
            }
        }
    }

    /// What a request takes from one limit.
    pub(crate) fn draw(&self, source: Source, demand: &Demand, settings: &Settings) -> Option<f64> {
        match source {
            Source::Gauge(id) => {
                let lane = self.lanes.get(&demand.route)?;
                let link = lane.links.iter().find(|link| link.gauge == id)?;
                Some(self.ask(0.0, lane, link, demand, settings).cost)
            }
            Source::Learned => Some(1.0),
            Source::Stated(index) => {
                Some(demand.cost.filter(|_| settings.limits[index].counts_cost).unwrap_or(1.0))
            }
        }
    }

    /// Whether requests go one by one at a learned pace, so that a turn not taken is lost.
    pub(crate) fn is_spacing(&self) -> bool {
        self.blind.status().is_some_and(|limit| limit.limiter == Limiter::Bucket)
    }

    pub(crate) fn has_learned(&self) -> bool {
        self.blind.is_wary()
    }
}
