//! Everything known about one credential's limits, and the decision to send or wait.

mod answer;
pub(crate) mod arrivals;
mod decision;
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
pub use crate::blind::Learned;
use crate::gauge::{Ask, Charge, Gauge, ServerClock};
use arrivals::Arrivals;
use decision::Scope;
pub use decision::{Claim, Decision, Demand, Impossible, Reason, Ticket, Wait};
use outage::Outage;
use pause::{Hold, Pause};
use ramp::Ramp;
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
    next_id: u64,
    next_gauge: u32,
    pause: Pause,
    outage: Outage,
    ramp: Ramp,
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
    route: Route,
    sent: f64,
    cost: Option<f64>,
    failed_at: Option<f64>,
    charges: Vec<(u32, Charge)>,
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
            next_id: 0,
            next_gauge: 0,
            pause: Pause::default(),
            outage: Outage::default(),
            ramp: Ramp::starting(0.0),
            blind: Blind::default(),
            sent: Default::default(),
            clock: ServerClock::default(),
            jitter: Jitter(seed),
        }
    }

    /// Decides whether a request may leave now, and if so counts it as sent.
    pub fn request(&mut self, now: Duration, demand: &Demand, settings: &Settings) -> Decision {
        let now = now.as_secs_f64();
        let route = self.open_lane(demand.route, now);
        if let Some(never) = self.impossible(route, demand, settings) {
            return Decision::Never(never);
        }
        let mut longest = Longest { now, found: None };
        self.wait_for_pauses(route, demand, &mut longest);
        if longest.found.is_none() && self.blind.prepare(now) {
            self.ramp = Ramp::starting(now);
        }
        self.wait_for_ceilings(demand, settings, &mut longest);
        self.wait_for_gauges(route, demand, settings, &mut longest);
        self.wait_for_answers(route, &mut longest);
        if let Some(at) = self.blind.earliest(now) {
            longest.offer(Some(at), self.flights.is_empty(), Reason::Learned, Scope::Everything);
        }
        match longest.found {
            Some((_, wait)) => Decision::Wait(wait),
            None => Decision::Send(self.launch(now, route, demand, settings)),
        }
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
        self.outage = Outage::default();
        self.gauges.clear();
        self.lanes.values_mut().for_each(|lane| lane.links.clear());
        self.ramp = Ramp::starting(0.0);
    }

    /// What refusals have taught, if anything, for a later run to start from.
    pub fn learned(&self) -> Option<Learned> {
        self.blind.learned()
    }

    /// Starts from what an earlier run learned. The server's answers still correct it.
    pub fn recall(&mut self, now: Duration, learned: Learned) {
        self.blind.recall(now.as_secs_f64(), learned);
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
            longest.offer(Some(at), self.flights.is_empty(), Reason::Ceiling, Scope::Everything);
        }
    }

    fn wait_for_gauges(
        &self,
        route: Route,
        demand: &Demand,
        settings: &Settings,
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
            let at = self.gauges[&link.gauge].gauge.earliest(&ask);
            if lane.confirmed
                || !self.may_be_separate(link, at.map(|at| at - longest.now), claimed(scope))
            {
                let at = at.filter(|at| *at > longest.now || !claimed(scope));
                longest.offer(at, self.flights.is_empty(), Reason::Spent, scope);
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
        if lane.links.is_empty() || self.blind.is_wary() {
            let at = self.ramp.earliest(self.flights.len(), longest.now);
            longest.offer(Some(at), false, Reason::Exploring, Scope::Route);
        }
        let stated = lane.concurrency.into_iter();
        if stated.chain(self.blind.concurrency()).any(|most| self.flights.len() as f64 >= most) {
            longest.offer(None, false, Reason::Concurrency, Scope::Route);
        }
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

    fn launch(&mut self, now: f64, route: Route, demand: &Demand, settings: &Settings) -> Ticket {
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
        if !settings.limits.is_empty() {
            self.sent[0].on_send(id, now, 1.0);
            self.sent[1].on_send(id, now, demand.cost.unwrap_or(1.0));
        }
        self.pause.on_send(id, now);
        self.outage.pause.on_send(id, now);
        self.blind.on_send(id, now);
        self.ramp.on_send(self.flights.len(), now);
        let lane = self.lanes.entry(route).or_default();
        lane.in_flight += 1;
        lane.last_sent = now;
        let flight = Flight {
            route,
            sent: now,
            cost: demand.cost,
            failed_at: demand.failed_at.map(|at| at.as_secs_f64()),
            charges,
        };
        self.flights.insert(id, flight);
        Ticket(id)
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
