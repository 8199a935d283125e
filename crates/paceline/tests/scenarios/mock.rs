//! A scripted API in virtual time.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use paceline::{Body, BoxError, Error, Options, Pacer, ResponseBody};
use paceline_sandbox::{Algorithm, Dialect, Limiter, Policy, ResetMeaning};
use parking_lot::Mutex;
use tokio::time::Instant;
use tower::{Layer, ServiceExt};

pub(crate) const URL: &str = "https://api.test/items";
pub(crate) const EPOCH: Duration = Duration::from_secs(1_800_000_000);

pub(crate) type Answer = Result<Response<ResponseBody<Full<Bytes>>>, Error>;

/// A request as the server saw it.
#[derive(Clone)]
pub(crate) struct Seen {
    pub(crate) index: usize,
    pub(crate) at: f64,
    pub(crate) path: String,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
    /// Zero if the connection was cut.
    pub(crate) status: u16,
}

pub(crate) struct Reply {
    response: Response<Full<Bytes>>,
    delay: f64,
    is_cut: bool,
}

pub(crate) fn reply(status: u16) -> Reply {
    let response = Response::builder().status(status).body(Full::default()).unwrap();
    Reply { response, delay: 0.01, is_cut: false }
}

/// The request is carried out, and then the connection breaks.
pub(crate) fn cut() -> Reply {
    Reply { is_cut: true, ..reply(200) }
}

impl Reply {
    pub(crate) fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.response.headers_mut().append(name, value.to_string().parse().unwrap());
        self
    }

    pub(crate) fn json(mut self, body: &str) -> Self {
        *self.response.body_mut() = Full::from(body.to_owned());
        self.header("content-type", "application/json")
    }

    pub(crate) fn is_refusal(&self) -> bool {
        self.response.status() == 429
    }

    pub(crate) fn after(self, delay: f64) -> Self {
        Self { delay, ..self }
    }
}

/// One of the sandbox's limiters, with its headers.
pub(crate) struct Limited {
    limiter: Limiter,
    policy: Policy,
    dialect: Dialect,
    name: &'static str,
}

pub(crate) fn limited(algorithm: Algorithm, limit: u64, window: u64, dialect: Dialect) -> Limited {
    let policy = Policy::new(algorithm, limit, Duration::from_secs(window));
    Limited { limiter: Limiter::new(policy), policy, dialect, name: "api" }
}

impl Limited {
    pub(crate) fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    pub(crate) fn spend(&mut self, at: f64, cost: u64) -> Reply {
        let now = EPOCH + Duration::from_secs_f64(at);
        let ruling = self.limiter.spend(now, cost);
        let mut reply = reply(if ruling.refused_for.is_some() { 429 } else { 200 });
        let headers = reply.response.headers_mut();
        self.dialect.write(
            headers,
            (self.name, &self.policy),
            (&ruling, ResetMeaning::WindowEnd),
            now,
        );
        reply
    }

    /// Applies this limit after another has allowed the request, as stacked middleware does.
    pub(crate) fn behind(&mut self, first: Reply, at: f64) -> Reply {
        if first.response.status() != 200 {
            return first;
        }
        let mut second = self.spend(at, 1);
        for (name, value) in first.response.headers().iter().filter(|(name, _)| *name != "date") {
            second.response.headers_mut().append(name, value.clone());
        }
        second
    }
}

const SEED: u64 = 1;

type Script = Box<dyn FnMut(&Seen) -> Reply + Send>;

#[derive(Clone)]
pub(crate) struct Api {
    state: Arc<Mutex<(Script, Vec<Seen>)>>,
    pub(crate) pacer: Pacer,
    started: Instant,
}

impl Api {
    pub(crate) fn new(script: impl FnMut(&Seen) -> Reply + Send + 'static) -> Self {
        Self::with(Pacer::builder(), script)
    }

    pub(crate) fn with(
        builder: paceline::Builder,
        script: impl FnMut(&Seen) -> Reply + Send + 'static,
    ) -> Self {
        let state = Arc::new(Mutex::new((Box::new(script) as Script, Vec::new())));
        Self { state, pacer: builder.seed(SEED).build().unwrap(), started: Instant::now() }
    }

    /// Gives `first` once, and 200 from then on.
    pub(crate) fn once(first: Reply) -> Self {
        let mut first = Some(first);
        Self::new(move |_| first.take().unwrap_or(reply(200)))
    }

    pub(crate) fn now(&self) -> f64 {
        self.started.elapsed().as_secs_f64()
    }

    pub(crate) fn seen(&self) -> Vec<Seen> {
        self.state.lock().1.clone()
    }

    pub(crate) fn times(&self) -> Vec<f64> {
        self.seen().iter().map(|seen| seen.at).collect()
    }

    pub(crate) fn refusals(&self) -> usize {
        self.seen().iter().filter(|seen| seen.status == 429).count()
    }

    pub(crate) fn send(&self, request: Request<Body>) -> impl Future<Output = Answer> + use<> {
        let api = self.clone();
        let server = tower::service_fn(move |request| api.clone().serve(request));
        self.pacer.layer().layer(server).oneshot(request)
    }

    /// As a proxy sends it, for a caller with timeouts and retries of its own.
    pub(crate) fn relay(&self, request: Request<Body>) -> impl Future<Output = Answer> + use<> {
        let (api, pacer) = (self.clone(), self.pacer.clone());
        let server = tower::service_fn(move |request| api.clone().serve(request));
        async move {
            let (mut response, report) = pacer.relay(server, request, Options::new()).await?;
            response.extensions_mut().insert(report);
            Ok(response)
        }
    }

    pub(crate) fn get(&self) -> impl Future<Output = Answer> + use<> {
        self.get_with(URL, Options::new())
    }

    pub(crate) fn get_with(
        &self,
        url: &str,
        options: Options,
    ) -> impl Future<Output = Answer> + use<> {
        self.send(Request::get(url).extension(options).body(Body::default()).unwrap())
    }

    pub(crate) fn post(&self, options: Options) -> impl Future<Output = Answer> + use<> {
        self.send(Request::post(URL).extension(options).body(r#"{"n": 1}"#.into()).unwrap())
    }

    /// Sends this many GETs at once, and requires each to succeed.
    pub(crate) async fn get_all(&self, count: usize) {
        let tasks: Vec<_> = (0..count).map(|_| tokio::spawn(self.get())).collect();
        for task in tasks {
            assert_eq!(task.await.unwrap().unwrap().status(), 200);
        }
    }

    async fn serve(self, request: Request<Body>) -> Result<Response<Full<Bytes>>, BoxError> {
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        let reply = {
            let (script, log) = &mut *self.state.lock();
            let (index, at, path) = (log.len(), self.now(), head.uri.path().to_owned());
            let mut seen = Seen { index, at, path, headers: head.headers, body, status: 0 };
            let reply = script(&seen);
            seen.status = if reply.is_cut { 0 } else { reply.response.status().as_u16() };
            log.push(seen);
            reply
        };
        sleep(reply.delay).await;
        match reply.is_cut {
            true => Err(std::io::Error::from(std::io::ErrorKind::ConnectionReset).into()),
            false => Ok(reply.response),
        }
    }
}

pub(crate) fn seconds(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

pub(crate) async fn sleep(time: f64) {
    tokio::time::sleep(seconds(time)).await;
}

/// The most requests that any span of this length holds.
pub(crate) fn busiest(times: &[f64], span: f64) -> usize {
    let from =
        |start: &f64| times.iter().filter(|at| *start <= **at && **at < start + span).count();
    times.iter().map(from).max().unwrap_or(0)
}

/// Collects this thread's log lines until it is dropped.
pub(crate) struct Logs {
    text: Arc<Mutex<Vec<u8>>>,
    _guard: tracing::subscriber::DefaultGuard,
}

struct LogWriter(Arc<Mutex<Vec<u8>>>);

impl std::io::Write for LogWriter {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl Logs {
    pub(crate) fn start() -> Self {
        // With no global subscriber, another test's thread may cache "nobody listens" for a call site.
        let quiet = tracing_subscriber::fmt()
            .with_max_level(tracing::Level::DEBUG)
            .with_writer(std::io::sink);
        let _ = tracing::subscriber::set_global_default(quiet.finish());
        let text = Arc::new(Mutex::new(Vec::new()));
        let sink = text.clone();
        let lines = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG);
        let lines = lines.with_writer(move || LogWriter(sink.clone())).finish();
        Self { text, _guard: tracing::subscriber::set_default(lines) }
    }

    pub(crate) fn count(&self, words: &str) -> usize {
        String::from_utf8_lossy(&self.text.lock()).matches(words).count()
    }
}
