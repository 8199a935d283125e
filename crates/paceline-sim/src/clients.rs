//! The two clients that are compared.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use http::{HeaderMap, HeaderName, Method, StatusCode};
use paceline_core::{
    Classifier, Cost, Decision, Limiter as Kind, Outcome, PermitRequest, Preset, Profile, Quota,
    RequestParts, Scope, Settings, Signal, Ticket,
};
use paceline_sandbox::{Algorithm, Limiter, Penalty, Policy, Ruling};

use crate::world::Clock;
use crate::{Case, Twist};

#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub(crate) id: u64,
    pub(crate) model: usize,
    pub(crate) cost: u64,
    /// How many wait behind it.
    pub(crate) backlog: usize,
}

/// What the server made of one request.
pub(crate) struct Answer {
    pub(crate) policy: Policy,
    pub(crate) ruling: Ruling,
    /// On the server's clock.
    pub(crate) ruled_at: Duration,
}

impl Answer {
    /// What a client makes of the response, which it gets at the server's time `now`.
    pub(crate) fn read(&self, case: &Case, now: Duration, profile: &Profile) -> Signal {
        let mut headers = HeaderMap::new();
        let ruling = (&self.ruling, case.meaning);
        case.dialect.write(&mut headers, ("api", &self.policy), ruling, self.ruled_at);
        if matches!(case.twist, Twist::Costs { .. }) {
            let in_tokens = |name: &HeaderName| match name.as_str().contains("ratelimit") {
                true => format!("{name}-tokens").parse().expect("it is a header's name"),
                false => name.clone(),
            };
            headers =
                headers.iter().map(|(name, value)| (in_tokens(name), value.clone())).collect();
        }
        let status = match self.ruling.refused_for {
            Some(_) => StatusCode::TOO_MANY_REQUESTS,
            None => StatusCode::OK,
        };
        let wall = UNIX_EPOCH + Duration::from_secs_f64(now.as_secs_f64() - f64::from(case.skew_s));
        Signal::read(status, &headers, b"", wall, profile)
    }
}

pub(crate) trait Client {
    /// Sends the request, or says when to ask again. `None` means after an answer.
    fn try_send(&mut self, request: Request, clock: Clock) -> Result<(), Option<Duration>>;
    fn on_answer(&mut self, request: Request, clock: Clock, answer: &Answer);
    fn on_limit_change(&mut self, _: Clock) {}
}

/// Paceline's core, which sees only the requests' bodies and the responses.
pub(crate) struct Paced {
    case: Case,
    trace: bool,
    quota: Quota,
    settings: Settings,
    profile: Profile,
    scopes: Vec<Scope>,
    tickets: BTreeMap<u64, Ticket>,
    pub(crate) kept_true_model: bool,
}

impl Paced {
    pub(crate) fn new(case: &Case, trace: bool) -> Self {
        let scope = |model: usize| {
            let (method, headers, body) =
                (&Method::POST, &HeaderMap::new(), format!(r#"{{"model":"m{model}"}}"#));
            let request = RequestParts {
                method,
                path: "/v1/chat",
                query: "",
                headers,
                body: body.as_bytes(),
                length: 0,
            };
            Classifier::default().classify(request).scope
        };
        Self {
            case: *case,
            trace,
            quota: Quota::new(case.seed),
            settings: Settings { preset: Preset::Background, ..Settings::default() },
            profile: Profile::default(),
            scopes: (0..case.policies(Duration::ZERO).len()).map(scope).collect(),
            tickets: BTreeMap::new(),
            kept_true_model: true,
        }
    }
}

impl Client for Paced {
    fn try_send(&mut self, request: Request, clock: Clock) -> Result<(), Option<Duration>> {
        let cost = match self.case.twist {
            // Each estimate is also up to a tenth off by chance.
            Twist::Costs { bias, .. } => {
                request.cost as f64 * bias * (0.9 + (request.cost % 21) as f64 / 100.0)
            }
            _ => 0.0,
        };
        let cost = Cost { input_tokens: cost as u32, ..Cost::default() };
        let asked = PermitRequest {
            scope: self.scopes[request.model],
            cost,
            backlog: request.backlog,
            ..PermitRequest::default()
        };
        match self.quota.request(clock.elapsed, &asked, &[], &self.settings) {
            Decision::Send(ticket) => {
                self.tickets.insert(request.id, ticket);
                Ok(())
            }
            Decision::Wait(wait) => Err(wait.until),
            Decision::Never(_) => unreachable!("no cost is stated"),
        }
    }

    fn on_answer(&mut self, request: Request, clock: Clock, answer: &Answer) {
        let signal = answer.read(&self.case, clock.server(), &self.profile);
        let ticket = self.tickets.remove(&request.id).expect("each answer has a request");
        self.quota.on_outcome(clock.elapsed, &ticket, Outcome::Answered(&signal), &self.settings);
        let truth = match self.case.policy.algorithm {
            Algorithm::FixedWindow | Algorithm::OpenedWindow => Kind::FixedWindow,
            Algorithm::SlidingLog => Kind::Window,
            Algorithm::SlidingCounter => Kind::SlidingCounter,
            Algorithm::TokenBucket => Kind::Bucket,
        };
        for limit in self.quota.status(clock.elapsed).limits {
            self.kept_true_model &= limit.candidates.contains(&truth);
            if self.trace {
                println!(
                    "{:.3}     {limit}; may be {:?}",
                    clock.elapsed.as_secs_f64(),
                    limit.candidates
                );
            }
        }
    }
}

/// Is told the limiter, each cost and the server's clock, and keeps no reserve. Like any client it
/// cannot see when a request arrived, so to be safe it counts each from sending until one window
/// after the answer.
pub(crate) struct Oracle {
    case: Case,
    /// For each model, a copy of its limiter and the units in flight.
    shadows: Vec<(Limiter, u64)>,
}

impl Oracle {
    pub(crate) fn new(case: &Case) -> Self {
        let shadows = case.policies(Duration::ZERO).into_iter().map(|it| (shadow(it), 0));
        Self { case: *case, shadows: shadows.collect() }
    }
}

fn shadow(policy: Policy) -> Limiter {
    let algorithm = match policy.algorithm {
        // Which request opened the window cannot be seen either.
        Algorithm::OpenedWindow => Algorithm::SlidingLog,
        other => other,
    };
    Limiter::new(Policy { algorithm, penalty: Penalty::None, ..policy })
}

impl Client for Oracle {
    fn try_send(&mut self, request: Request, clock: Clock) -> Result<(), Option<Duration>> {
        let change = self.case.duration() / 3;
        let is_about_to_change =
            clock.elapsed < change && clock.elapsed + self.case.latency > change;
        if matches!(self.case.twist, Twist::LimitChanges(_)) && is_about_to_change {
            return Err(Some(change));
        }
        let (shadow, in_flight) = &mut self.shadows[request.model];
        if shadow.remaining(clock.server()) >= *in_flight + request.cost {
            *in_flight += request.cost;
            return Ok(());
        }
        let wait = shadow.until(clock.server(), *in_flight + request.cost);
        Err((!wait.is_zero()).then(|| clock.elapsed + wait))
    }

    fn on_answer(&mut self, request: Request, clock: Clock, _: &Answer) {
        let (shadow, in_flight) = &mut self.shadows[request.model];
        *in_flight -= request.cost;
        shadow.charge(clock.server(), request.cost);
    }

    fn on_limit_change(&mut self, clock: Clock) {
        self.shadows[0].0 = shadow(self.case.policies(clock.elapsed)[0]);
    }
}
