//! Everything known about one credential's limits, and the decision to send or wait.

mod answer;
pub(crate) mod arrivals;
mod decision;
mod lease;
mod links;
mod outage;
mod pause;
mod price;
mod ramp;
mod route;
mod status;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Settings;
use crate::backoff::Jitter;
use crate::blind::Blind;
use crate::gauge::{Ask, Charge, Gauge, ServerClock};
use arrivals::Arrivals;
use decision::Scope;
pub use decision::{Claim, Decision, Demand, Impossible, Reason, Ticket, Wait};
pub(crate) use lease::{Divisible, Source};
use outage::CircuitBreaker;
use pause::{Hold, Pause};
use ramp::SlowStart;
pub use route::Route;
use route::{Lane, Link};
pub use status::{LimitStatus, Limiter, Status};

/// A new route's first request no longer holds the rest behind it after this long.
const SCOUT_PATIENCE_S: f64 = 1.0;

/// The state of one credential's limits at one origin.
///
/// Ask [`request`](Self::request) before every attempt, and hand each [`Ticket`] back through
/// [`on_outcome`](Self::on_outcome).
///
/// ```
/// use std::time::{Duration, SystemTime};
/// use http::{HeaderMap, StatusCode};
/// use paceline_core::{Decision, Demand, Outcome, Profile, Quota, Settings, Signal};
///
/// let (mut quota, settings) = (Quota::new(7), Settings::default());
/// let now = Duration::ZERO;
/// let Decision::Send(ticket) = quota.request(now, &Demand::default(), &settings) else { panic!() };
///
/// let mut headers = HeaderMap::new();
/// headers.insert("ratelimit", "limit=100, remaining=0, reset=45".parse()?);
/// let signal = Signal::read(StatusCode::OK, &headers, b"", SystemTime::UNIX_EPOCH, &Profile::default());
/// quota.on_outcome(now, ticket, Outcome::Answered(&signal), &settings);
///
/// let Decision::Wait(wait) = quota.request(now, &Demand::default(), &settings) else { panic!() };
/// assert!(wait.until >= Some(Duration::from_secs(45)));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Quota {
    gauges: BTreeMap<u32, Class>,
    lanes: BTreeMap<Route, Lane>,
    flights: BTreeMap<u64, Flight>,
    /// Tickets that are charged for, but whose requests have not left.
    lent: BTreeMap<u64, Flight>,
    /// The readings may be old, so one request goes alone until it is answered.
    must_scout: bool,
    next_id: u64,
    next_gauge: u32,
    pause: Pause,
    outage: CircuitBreaker,
    ramp: SlowStart,
    blind: Blind,
    /// Every request sent, and their stated costs, for the user's ceilings.
    sent: [Arrivals; 2],
    clock: ServerClock,
    jitter: Jitter,
}

/// A gauge, with the pause that only its own routes keep.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Class {
    gauge: Gauge,
    pause: Pause,
    created_at: f64,
    /// A success has reported it. Some servers describe a limit only when they refuse.
    on_success: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Flight {
    holder: u32,
    route: Route,
    sent: f64,
    cost: Option<f64>,
    failed_at: Option<f64>,
    charges: Vec<(u32, Charge)>,
}

/// What may hold a request.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Checks {
    All,
    /// Only the limits, and not the caution with which they are explored.
    Rate,
    /// The pace is set elsewhere, so a reported limit holds only what its credit does not cover.
    Credit,
}

/// The longest of the waits found so far.
struct Longest {
    now: f64,
    found: Option<(f64, Wait)>,
}

impl Quota {
    /// A quota about which nothing is known. `seed` drives its jitter.
    pub fn new(seed: u64) -> Self {
        Self {
            gauges: BTreeMap::new(),
            lanes: BTreeMap::new(),
            flights: BTreeMap::new(),
            lent: BTreeMap::new(),
            must_scout: false,
            next_id: 0,
            next_gauge: 0,
            pause: Pause::default(),
            outage: CircuitBreaker::default(),
            ramp: SlowStart::starting(0.0),
            blind: Blind::default(),
            sent: Default::default(),
            clock: ServerClock::default(),
            jitter: Jitter(seed),
        }
    }

    /// Decides whether a request may leave now, and if so counts it as sent.
    pub fn request(&mut self, now: Duration, demand: &Demand, settings: &Settings) -> Decision {
        let now = now.as_secs_f64();
        match self.check(now, demand, settings, Checks::All) {
            Ok(route) => Decision::Send(self.launch(now, 0, route, demand, settings)),
            Err(refusal) => refusal,
        }
    }

    /// The lane on which a request may leave now, or else why it may not.
    pub(crate) fn check(
        &mut self,
        now: f64,
        demand: &Demand,
        settings: &Settings,
        checks: Checks,
    ) -> Result<Route, Decision> {
        let route = self.open_lane(demand.route, now);
        if let Some(never) = self.impossible(route, demand, settings) {
            return Err(Decision::Never(never));
        }
        let mut longest = Longest { now, found: None };
        self.wait_for_pauses(route, demand, &mut longest);
        if longest.found.is_none() && self.blind.prepare(now) {
            self.ramp = SlowStart::starting(now);
        }
        self.wait_for_ceilings(demand, settings, &mut longest);
        self.wait_for_gauges(route, demand, settings, checks, &mut longest);
        if checks != Checks::Rate {
            self.wait_for_answers(route, &mut longest);
        }
        if self
            .most_in_flight(&self.lanes[&route], settings)
            .is_some_and(|most| self.flights.len() as f64 >= most)
        {
            longest.offer(None, false, Reason::Concurrency, Scope::Route);
        }
        if let Some(at) = self.blind.earliest(now) {
            longest.offer(Some(at), self.is_idle(), Reason::Learned, Scope::Everything);
        }
        longest.found.map_or(Ok(route), |(_, wait)| Err(Decision::Wait(wait)))
    }

    /// For a request that is about to be queued: the route to queue it on, which is coarser than its
    /// own once there are many, unless it can never be sent.
    pub fn screen(
        &mut self,
        now: Duration,
        demand: &Demand,
        settings: &Settings,
    ) -> Result<Route, Impossible> {
        let route = self.open_lane(demand.route, now.as_secs_f64());
        self.impossible(route, demand, settings).map_or(Ok(route), Err)
    }

    /// Ends every pause and forgets what the server reported, as when a plan has been raised.
    pub fn clear_pause(&mut self) {
        self.pause = Pause::default();
        self.outage = CircuitBreaker::default();
        self.gauges.clear();
        self.lanes.values_mut().for_each(|lane| lane.links.clear());
        self.ramp = SlowStart::starting(0.0);
    }

    pub(crate) fn forget_learned(&mut self) {
        self.blind = Blind::default();
    }

    fn is_idle(&self) -> bool {
        self.flights.is_empty() && self.lent.is_empty()
    }

    fn impossible(&self, route: Route, demand: &Demand, settings: &Settings) -> Option<Impossible> {
        let cost = demand.cost?;
        let lane = &self.lanes[&route];
        let charged = lane.links.iter().filter(|link| lane.confirmed && lane.takes_cost(link));
        let reported = charged.filter_map(|link| self.gauges[&link.gauge].gauge.limit);
        let stated = settings.limits.iter().filter(|limit| limit.counts_cost);
        let limit = reported.chain(stated.map(|limit| limit.count)).find(|limit| cost > *limit)?;
        Some(Impossible { cost, limit })
    }

    fn wait_for_pauses(&self, route: Route, demand: &Demand, longest: &mut Longest) {
        let deadline = demand.deadline.map(|deadline| deadline.as_secs_f64());
        let mut consider = |pause: &Pause, reason, scope| match pause.holds(longest.now, deadline) {
            Some(Hold::Until(at)) => longest.offer(Some(at), true, reason, scope),
            Some(Hold::BehindProbe(at)) => longest.offer(Some(at), false, reason, scope),
            None => {}
        };
        consider(&self.pause, Reason::Refused, Scope::Everything);
        consider(&self.outage.pause, Reason::Outage, Scope::Everything);
        for link in &self.lanes[&route].links {
            consider(&self.gauges[&link.gauge].pause, Reason::Refused, Scope::Gauge(link.gauge));
        }
    }

    fn wait_for_ceilings(&mut self, demand: &Demand, settings: &Settings, longest: &mut Longest) {
        for limit in &settings.limits {
            let sent = &mut self.sent[usize::from(limit.counts_cost)];
            sent.remember_for(limit.span);
            sent.settle(longest.now);
            let units = demand.cost.filter(|_| limit.counts_cost).unwrap_or(1.0);
            let at = sent.room_at(limit.count, limit.span, units);
            longest.offer(Some(at), self.is_idle(), Reason::Ceiling, Scope::Everything);
        }
    }

    fn wait_for_gauges(
        &self,
        route: Route,
        demand: &Demand,
        settings: &Settings,
        checks: Checks,
        longest: &mut Longest,
    ) {
        let lane = &self.lanes[&route];
        let claimed = |scope| demand.yields_to.contains(&Claim(scope));
        if claimed(Scope::Everything) {
            longest.offer(None, false, Reason::Spent, Scope::Everything);
        }
        for link in &lane.links {
            let scope = Scope::Gauge(link.gauge);
            let ask = self.ask(longest.now, lane, link, demand, settings);
            let gauge = &self.gauges[&link.gauge].gauge;
            if checks == Checks::Credit && gauge.credit() >= ask.reserve.of(gauge.size()) + ask.cost
            {
                continue;
            }
            let at = gauge.earliest(&ask);
            if lane.confirmed
                || !self.may_be_separate(link, at.map(|at| at - longest.now), claimed(scope))
            {
                let at = at.filter(|at| *at > longest.now || !claimed(scope));
                longest.offer(at, self.is_idle(), Reason::Spent, scope);
            }
        }
    }

    fn wait_for_answers(&self, route: Route, longest: &mut Longest) {
        let lane = &self.lanes[&route];
        let is_measured = lane.confirmed && lane.links.iter().all(|link| link.price.is_known());
        if !is_measured && !self.gauges.is_empty() && lane.in_flight > 0 {
            let at = lane.last_sent + SCOUT_PATIENCE_S;
            longest.offer(Some(at), false, Reason::Exploring, Scope::Route);
        }
        if lane.links.is_empty() || self.blind.is_wary() || self.must_scout {
            let at = self.ramp.earliest(self.flights.len(), longest.now);
            longest.offer(Some(at), false, Reason::Exploring, Scope::Route);
        }
    }

    fn most_in_flight(&self, lane: &Lane, settings: &Settings) -> Option<f64> {
        let stated = lane.concurrency.into_iter().chain(settings.slots.map(|slots| slots as f64));
        stated.chain(self.blind.concurrency()).reduce(f64::min)
    }

    fn ask(&self, now: f64, lane: &Lane, link: &Link, demand: &Demand, settings: &Settings) -> Ask {
        let stated = demand.cost.filter(|_| lane.takes_cost(link));
        Ask {
            now,
            cost: link.price.of(stated).min(self.gauges[&link.gauge].gauge.size()),
            estimated: link.price.varies(),
            backlog: demand.backlog as f64,
            gives_up: demand
                .patience
                .map(|wait| now + wait.as_secs_f64())
                .into_iter()
                .chain(demand.deadline.map(|at| at.as_secs_f64()))
                .fold(f64::MAX, f64::min),
            reserve: settings.reserve,
            clock: self.clock,
        }
    }

    pub(crate) fn launch(
        &mut self,
        now: f64,
        holder: u32,
        route: Route,
        demand: &Demand,
        settings: &Settings,
    ) -> Ticket {
        let (id, flight) = self.charge(now, holder, route, demand, settings);
        self.fly(id, flight);
        Ticket { id, holder, route }
    }

    fn charge(
        &mut self,
        now: f64,
        holder: u32,
        route: Route,
        demand: &Demand,
        settings: &Settings,
    ) -> (u64, Flight) {
        let id = self.next_id;
        self.next_id += 1;
        let lane = &self.lanes[&route];
        let mut charges = Vec::with_capacity(lane.links.len());
        for link in &lane.links {
            let ask = self.ask(now, lane, link, demand, settings);
            if let Some(class) = self.gauges.get_mut(&link.gauge) {
                class.pause.on_send(id, now);
                charges.push((link.gauge, class.gauge.on_send(&ask)));
            }
        }
        // Another process may have stated a ceiling, and be idle just now.
        if !settings.limits.is_empty() || self.ceiling_span().is_some() {
            self.sent[0].on_send(id, now, 1.0);
            self.sent[1].on_send(id, now, demand.cost.unwrap_or(1.0));
        }
        self.pause.on_send(id, now);
        self.outage.pause.on_send(id, now);
        self.blind.on_send(id, now);
        let failed_at = demand.failed_at.map(|at| at.as_secs_f64());
        (id, Flight { holder, route, sent: now, cost: demand.cost, failed_at, charges })
    }

    fn fly(&mut self, id: u64, flight: Flight) {
        self.ramp.on_send(self.flights.len(), flight.sent);
        let lane = self.lanes.entry(flight.route).or_default();
        lane.in_flight += 1;
        lane.last_sent = flight.sent;
        self.flights.insert(id, flight);
    }
}

impl Lane {
    /// A stated cost is in the units of use if the route has any, and otherwise in requests.
    fn takes_cost(&self, link: &Link) -> bool {
        link.price.varies() || !self.links.iter().any(|link| link.price.varies())
    }
}

impl Longest {
    /// Takes note of a wait until `at`, or until an answer if `at` is `None`.
    fn offer(&mut self, at: Option<f64>, certain: bool, reason: Reason, scope: Scope) {
        if at.is_some_and(|at| at <= self.now) {
            return;
        }
        // A wait that is certain is the one to report, and one with no end is the last resort.
        let rank = at.map_or(0.0, |at| if certain { at + 1e12 } else { at });
        if self.found.is_none_or(|(longest, _)| rank > longest) {
            // Rounded up, so that asking again at that time succeeds.
            let until = at.map(|at| Duration::from_micros((at * 1e6) as u64).saturating_add(MICRO));
            let claim = Claim(scope);
            self.found = Some((rank, Wait { until, certain, reason, claim }));
        }
    }
}

const MICRO: Duration = Duration::from_micros(2);
