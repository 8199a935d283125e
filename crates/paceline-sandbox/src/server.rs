//! Serves the sandbox: authentication, then the limit, then the key, then the work.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use http::{HeaderMap, Method, Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tokio::net::TcpListener;
use tokio::task::{JoinHandle, JoinSet};

use crate::exchange::{Call, Reply};
use crate::gate::Gate;
use crate::idempotency::Keys;
use crate::norbelys::{self, People};
use crate::novavms::{self, Site};
use crate::webhooks::Sender;
use crate::{Api, Config};

const MAX_BODY: usize = 16 * 1024 * 1024;

/// A running sandbox. It keeps its data in memory, and stops when dropped.
pub struct Sandbox {
    address: SocketAddr,
    shared: Arc<Shared>,
    task: JoinHandle<()>,
}

/// What a sandbox has seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tally {
    /// Requests within their limit.
    pub accepted: u64,
    /// Requests answered with 429.
    pub refused: u64,
    /// Accepted requests that were made to fail.
    pub faults: u64,
    /// Records held, over all tenants.
    pub records: usize,
}

struct Shared {
    config: Config,
    sender: Option<Sender>,
    state: Mutex<State>,
}

struct State {
    gate: Gate,
    tenants: HashMap<String, Tenant>,
    rng: Xoshiro256PlusPlus,
    tally: Tally,
    deliveries: JoinSet<()>,
}

enum Tenant {
    Norbelys(People, Keys),
    NovaVms(Site),
}

/// What is left to do for a call once its latency has passed.
enum Plan {
    Answer(Reply),
    Run { tenant: String, lose_answer: bool },
}

impl Sandbox {
    /// Starts serving on `address`. Port 0 picks a free one.
    pub async fn start(address: SocketAddr, config: Config) -> io::Result<Self> {
        let sender = config.webhooks.as_ref().map(|it| Sender::new(config.api, it)).transpose()?;
        let listener = TcpListener::bind(address).await?;
        let state = Mutex::new(State {
            gate: Gate::default(),
            tenants: HashMap::new(),
            rng: Xoshiro256PlusPlus::seed_from_u64(config.seed),
            tally: Tally::default(),
            deliveries: JoinSet::new(),
        });
        let shared = Arc::new(Shared { config, sender, state });
        Ok(Self {
            address: listener.local_addr()?,
            task: tokio::spawn(accept(listener, shared.clone())),
            shared,
        })
    }

    /// The base URL, with no trailing slash.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// What it has seen so far.
    pub fn tally(&self) -> Tally {
        let state = self.shared.state.lock();
        let held = state.tenants.values().map(|tenant| match tenant {
            Tenant::Norbelys(people, _) => people.len(),
            Tenant::NovaVms(site) => site.len(),
        });
        Tally { records: held.sum(), ..state.tally }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.task.abort();
        self.shared.state.lock().deliveries.abort_all();
    }
}

async fn accept(listener: TcpListener, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Most likely out of file descriptors, which closing connections will mend.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let shared = shared.clone();
        let service = service_fn(move |request| respond(shared.clone(), request));
        let http = hyper::server::conn::http1::Builder::new();
        connections.spawn(http.serve_connection(TokioIo::new(stream), service));
        while connections.try_join_next().is_some() {}
    }
}

async fn respond(
    shared: Arc<Shared>,
    request: Request<Incoming>,
) -> io::Result<Response<Full<Bytes>>> {
    let (head, body) = request.into_parts();
    let (reply, quota) = match Limited::new(body, MAX_BODY).collect().await {
        Ok(body) => {
            let call = Call {
                method: head.method,
                uri: head.uri,
                headers: head.headers,
                body: body.to_bytes(),
                time: shared.now(),
            };
            // A real server finishes the work although its caller has hung up.
            tokio::spawn(shared.clone().handle(call)).await??
        }
        Err(_) => {
            (shared.error(413, "invalid_param", "The body is over 16 MiB."), HeaderMap::new())
        }
    };
    let date = httpdate::fmt_http_date(UNIX_EPOCH + since_epoch(shared.now()));
    let reply = reply.with("content-type", "application/json").with("date", &date);
    let mut response = Response::new(Full::from(reply.body.to_string()));
    *response.status_mut() = reply.status;
    *response.headers_mut() = quota;
    response.headers_mut().extend(reply.headers);
    Ok(response)
}

impl Shared {
    fn now(&self) -> Timestamp {
        let now = Timestamp::now();
        now.checked_add(SignedDuration::from_secs(self.config.skew_s)).unwrap_or(now)
    }

    fn error(&self, status: u16, code: &str, message: &str) -> Reply {
        match self.config.api {
            Api::Norbelys => norbelys::error(status, code, message),
            Api::NovaVms => novavms::error(status, code, message),
        }
    }

    async fn handle(self: Arc<Self>, call: Call) -> io::Result<(Reply, HeaderMap)> {
        let (plan, quota) = self.admit(&call);
        if !self.config.latency.is_zero() {
            tokio::time::sleep(self.config.latency).await;
        }
        let (tenant, lose_answer) = match plan {
            Plan::Answer(reply) => return Ok((reply, quota)),
            Plan::Run { tenant, lose_answer } => (tenant, lose_answer),
        };
        let reply = match self.state.lock().tenants.get_mut(&tenant) {
            Some(Tenant::Norbelys(people, keys)) => {
                let reply = people.serve(&call);
                key_of(&call).inspect(|key| keys.store(key, &reply));
                reply
            }
            Some(Tenant::NovaVms(site)) => site.serve(&call),
            None => self.error(404, "not_found", "There is no such tenant."),
        };
        if reply.status == 201 && reply.body["id"].is_string() {
            self.announce(reply.body.clone());
        }
        match lose_answer {
            true => Err(io::ErrorKind::ConnectionReset.into()),
            false => Ok((reply, quota)),
        }
    }

    fn announce(self: &Arc<Self>, record: serde_json::Value) {
        let Some(sender) = self.sender.clone() else { return };
        let (state, shared) = (&mut *self.state.lock(), self.clone());
        let (number, is_repeated) =
            (state.rng.random(), state.rng.random::<f64>() < sender.repeats);
        state.deliveries.spawn(sender.deliver(record, number, is_repeated, move || shared.now()));
        while state.deliveries.try_join_next().is_some() {}
    }

    fn admit(&self, call: &Call) -> (Plan, HeaderMap) {
        let config = &self.config;
        let bearer = call.header("authorization").and_then(|value| value.strip_prefix("Bearer "));
        let Some(token) = bearer.and_then(|value| config.token(value)) else {
            let code = match (config.api, bearer) {
                (Api::Norbelys, _) => "unauthorized",
                (Api::NovaVms, None) => "auth_required",
                (Api::NovaVms, Some(_)) => "invalid_token",
            };
            let reply = self.error(401, code, "Send a valid token as Authorization: Bearer TOKEN.");
            return (Plan::Answer(reply.with("www-authenticate", "Bearer")), HeaderMap::new());
        };

        let state = &mut *self.state.lock();
        // The clock is read under the lock: by an earlier reading, a fast bucket holds less.
        let (allowed, quota) = state.gate.admit(config, &token, call, since_epoch(self.now()));
        let answer = |status, code, message| Plan::Answer(self.error(status, code, message));
        if !allowed {
            state.tally.refused += 1;
            return (answer(429, "rate_limited", "Too many requests, slow down and retry."), quota);
        }
        state.tally.accepted += 1;
        let is_fault = state.rng.random::<f64>() < config.faults;
        state.tally.faults += u64::from(is_fault);
        let fault = is_fault.then(|| state.rng.random_range(0..3));
        match fault {
            Some(0) => return (answer(500, "internal_error", "Something went wrong."), quota),
            Some(1) => return (answer(503, "database_unavailable", "Try again shortly."), quota),
            _ => {}
        }

        let tenant = state.tenants.entry(token.tenant.clone()).or_insert_with(|| {
            let (salt, records) = (state.rng.random(), config.records);
            match config.api {
                Api::Norbelys => {
                    Tenant::Norbelys(People::new(salt, records, call.time), Keys::default())
                }
                Api::NovaVms => Tenant::NovaVms(Site::new(salt, records, call.time)),
            }
        });
        let instead = match (tenant, key_of(call)) {
            (Tenant::Norbelys(_, keys), Some(key)) => keys.claim(key, call),
            _ => None,
        };
        let run = Plan::Run { tenant: token.tenant, lose_answer: is_fault };
        (instead.map_or(run, Plan::Answer), quota)
    }
}

fn key_of(call: &Call) -> Option<&str> {
    call.header("idempotency-key").filter(|_| call.method == Method::POST)
}

fn since_epoch(time: Timestamp) -> Duration {
    time.as_duration().try_into().unwrap_or_default()
}
