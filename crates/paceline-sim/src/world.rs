//! The event loop: a server, a network and perhaps another spender, in virtual time.

use std::collections::BTreeMap;
use std::time::Duration;

use paceline_sandbox::Limiter;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::clients::{Answer, Client, Request};
use crate::suites::log_uniform;
use crate::{Case, Twist};

#[derive(Clone, Copy)]
pub(crate) struct Clock {
    pub(crate) elapsed: Duration,
    started: Duration,
}

impl Clock {
    /// The server's time since the Unix epoch.
    pub(crate) fn server(self) -> Duration {
        self.started + self.elapsed
    }
}

/// What the server saw of one client.
#[derive(Default)]
pub(crate) struct ServerLog {
    pub(crate) accepted: u64,
    pub(crate) refused: u64,
    pub(crate) emptied: u64,
    /// What was accepted for each model, in the limit's units.
    pub(crate) units: Vec<f64>,
    pub(crate) last_accepted: Duration,
}

enum Event {
    Arrival(Request),
    Answer(Request, Answer),
    OtherSpender,
    LimitChanges,
}

pub(crate) struct World<'a> {
    case: &'a Case,
    trace: bool,
    rng: Xoshiro256PlusPlus,
    clock: Clock,
    limiters: Vec<Limiter>,
    /// The cost of the next request to each model.
    next_costs: Vec<u64>,
    /// By time, then by the order in which they were planned.
    events: BTreeMap<(Duration, u64), Event>,
    planned: u64,
    in_flight: Vec<usize>,
    sent: Vec<u64>,
    log: ServerLog,
}

impl<'a> World<'a> {
    pub(crate) fn new(case: &'a Case, trace: bool) -> Self {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(case.seed);
        let started = match 1.8e9 + rng.random::<f64>() * 86_400.0 {
            time if case.opens_window => time - time % case.policy.window.as_secs_f64(),
            time => time,
        };
        let started = Duration::from_secs_f64(started);
        let limiters: Vec<_> =
            case.policies(Duration::ZERO).into_iter().map(Limiter::new).collect();
        Self {
            case,
            trace,
            rng,
            clock: Clock { elapsed: Duration::ZERO, started },
            next_costs: vec![1; limiters.len()],
            events: BTreeMap::new(),
            planned: 0,
            in_flight: vec![0; limiters.len()],
            sent: vec![0; limiters.len()],
            log: ServerLog { units: vec![0.0; limiters.len()], ..ServerLog::default() },
            limiters,
        }
    }

    pub(crate) fn run(mut self, client: &mut impl Client, end: Duration) -> ServerLog {
        self.next_costs[0] = self.draw_cost();
        match self.case.twist {
            Twist::OtherSpender(share) => self.start_other_spender(share),
            Twist::LimitChanges(_) => self.plan(self.case.duration() / 3, Event::LimitChanges),
            _ => {}
        }
        let is_done = |log: &ServerLog| self.case.requests.is_some_and(|all| log.accepted >= all);
        while self.clock.elapsed < end && !is_done(&self.log) {
            let wake = self.resting_until().or_else(|| self.send_all(client));
            let next = self.events.first_key_value().map(|((at, _), _)| *at);
            let due = next.into_iter().chain(wake).min();
            self.clock.elapsed = due.unwrap_or_else(|| panic!("stuck: {:?}", self.case));
            if next == due && self.clock.elapsed < end {
                self.handle_next(client);
            }
        }
        if self.case.requests.is_some() && !is_done(&self.log) {
            self.log.last_accepted = end;
        }
        self.log
    }

    /// It has been at work for a window already.
    fn start_other_spender(&mut self, share: f64) {
        let policy = self.case.policy;
        let count = (policy.limit as f64 * share) as u32;
        for left in (1..=count).rev() {
            self.limiters[0].spend(self.clock.server() - policy.window * left / count, 1);
        }
        self.plan(Duration::ZERO, Event::OtherSpender);
    }

    fn resting_until(&self) -> Option<Duration> {
        let Twist::IdleGaps(work, rest) = self.case.twist else { return None };
        let into =
            Duration::from_nanos((self.clock.elapsed.as_nanos() % (work + rest).as_nanos()) as u64);
        (into >= work).then(|| self.clock.elapsed + work + rest - into)
    }

    /// Sends what may go now, and returns when the client wants to be asked again.
    fn send_all(&mut self, client: &mut impl Client) -> Option<Duration> {
        let (mut open, mut wake) = (Vec::from_iter(0..self.limiters.len()), None);
        while !open.is_empty() {
            // The model that has had the fewest goes first, as in one queue of mixed requests.
            open.sort_by_key(|model| self.sent[*model]);
            if let Err(until) = self.send(client, open[0]) {
                wake = wake.into_iter().chain(until).min();
                open.remove(0);
            }
        }
        wake
    }

    fn send(&mut self, client: &mut impl Client, model: usize) -> Result<(), Option<Duration>> {
        let under_way = self.log.accepted + self.in_flight[model] as u64;
        let left = self.case.requests.map_or(u64::MAX, |all| all.saturating_sub(under_way));
        let idle_callers = (self.case.callers - self.in_flight[model]) as u64;
        let backlog = idle_callers.min(left).checked_sub(1).ok_or(None)? as usize;
        let request = Request { id: self.planned, model, cost: self.next_costs[model], backlog };
        client.try_send(request, self.clock)?;
        self.next_costs[model] = self.draw_cost();
        self.in_flight[model] += 1;
        self.sent[model] += 1;
        let leg = self.leg();
        self.plan(leg, Event::Arrival(request));
        Ok(())
    }

    fn handle_next(&mut self, client: &mut impl Client) {
        let now = self.clock.server();
        match self.events.pop_first().map(|(_, event)| event) {
            Some(Event::Arrival(request)) => self.rule_on(request),
            Some(Event::Answer(request, answer)) => {
                self.in_flight[request.model] -= 1;
                client.on_answer(request, self.clock, &answer);
            }
            Some(Event::OtherSpender) => {
                self.limiters[0].spend(now, 1);
                let (Twist::OtherSpender(share), policy) = (self.case.twist, self.case.policy)
                else {
                    return;
                };
                let mean = policy.window.div_f64(policy.limit as f64 * share);
                let gap = mean.mul_f64(-(1.0 - self.rng.random::<f64>()).ln());
                self.plan(gap, Event::OtherSpender);
            }
            Some(Event::LimitChanges) => {
                self.limiters[0] = Limiter::new(self.case.policies(self.clock.elapsed)[0]);
                client.on_limit_change(self.clock);
            }
            None => {}
        }
    }

    fn rule_on(&mut self, request: Request) {
        let (now, elapsed) = (self.clock.server(), self.clock.elapsed);
        let ruling = self.limiters[request.model].spend(now, request.cost);
        if ruling.refused_for.is_some() {
            self.log.refused += 1;
        } else {
            self.log.accepted += 1;
            self.log.emptied += u64::from(ruling.remaining == 0);
            self.log.units[request.model] += request.cost as f64;
            self.log.last_accepted = elapsed;
        }
        if self.trace {
            let (status, left) = (ruling.refused_for.map_or(200, |_| 429), ruling.remaining);
            println!(
                "{:.3} {status} model {} remaining {left}",
                elapsed.as_secs_f64(),
                request.model
            );
        }
        let policy = self.case.policies(elapsed)[request.model];
        let leg = self.leg();
        self.plan(leg, Event::Answer(request, Answer { policy, ruling, ruled_at: now }));
    }

    fn draw_cost(&mut self) -> u64 {
        match self.case.twist {
            Twist::Costs { most, .. } => log_uniform(&mut self.rng, 20.0, most as f64) as u64,
            _ => 1,
        }
    }

    fn leg(&mut self) -> Duration {
        self.case.latency.mul_f64(self.rng.random_range(0.125..0.5))
    }

    fn plan(&mut self, after: Duration, event: Event) {
        self.events.insert((self.clock.elapsed + after, self.planned), event);
        self.planned += 1;
    }
}
