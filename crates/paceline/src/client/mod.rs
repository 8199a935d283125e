//! The ready client.

mod redirect;
mod request;
mod response;

use std::time::Duration;

use http::{HeaderMap, Method};
use url::Url;

use crate::driver::{Failure, Transport};
use crate::{Body, Error, Pacer};
pub use request::Request;
pub use response::Response;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Below the idle limits of common servers. A write on a connection that the server is just
/// closing would have an unknown outcome, and waits often end exactly then.
const IDLE_TIMEOUT: Duration = Duration::from_millis(1800);

/// An HTTP client that paces itself. Clones share their quotas and connections.
///
/// A call ends in a whole, successful response or in an [`Error`]. The [crate's page](crate) has
/// an example.
#[derive(Clone, Debug)]
pub struct Client {
    http: reqwest::Client,
    pacer: Pacer,
}

impl Client {
    /// A client with the default settings. Fails if the system has no TLS roots.
    pub fn new() -> Result<Self, Error> {
        Self::with_pacer(Pacer::new())
    }

    /// A client that draws on this pacer's quotas.
    pub fn with_pacer(pacer: Pacer) -> Result<Self, Error> {
        Self::with_reqwest(pacer, reqwest::Client::builder())
    }

    /// The same, with your own TLS roots, proxy and the like. Retries and redirects are turned off
    /// in `builder`, because each attempt must take a permit.
    pub fn with_reqwest(pacer: Pacer, builder: reqwest::ClientBuilder) -> Result<Self, Error> {
        // Ends before the attempt's own timeout, so that the request is known never to have left.
        let connect_timeout = CONNECT_TIMEOUT.min(pacer.0.config.timeout.mul_f64(0.9));
        let builder = builder
            .user_agent(concat!("paceline/", env!("CARGO_PKG_VERSION")))
            .retry(reqwest::retry::never())
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(connect_timeout)
            .pool_idle_timeout(IDLE_TIMEOUT);
        let http =
            builder.build().map_err(|cause| Error::invalid(crate::error::describe(&cause)))?;
        Ok(Self { http, pacer })
    }

    /// The pacer that it draws on.
    pub fn pacer(&self) -> &Pacer {
        &self.pacer
    }

    /// Starts a request.
    pub fn request(&self, method: Method, url: impl AsRef<str>) -> Request {
        Request::new(self.clone(), method, url.as_ref())
    }

    /// Starts a GET.
    pub fn get(&self, url: impl AsRef<str>) -> Request {
        self.request(Method::GET, url)
    }

    /// Starts a POST. It gets an `Idempotency-Key` unless you give it one.
    pub fn post(&self, url: impl AsRef<str>) -> Request {
        self.request(Method::POST, url)
    }
}

struct Wire<'a> {
    http: &'a reqwest::Client,
    method: &'a Method,
    url: &'a Url,
}

impl Transport for Wire<'_> {
    type Body = reqwest::Body;

    async fn send(
        &mut self,
        headers: HeaderMap,
        body: Body,
    ) -> Result<http::Response<reqwest::Body>, Failure> {
        let mut request = reqwest::Request::new(self.method.clone(), self.url.clone());
        fill(&mut request, headers, body);
        self.http.execute(request).await.map(Into::into).map_err(failure)
    }
}

pub(crate) fn fill(request: &mut reqwest::Request, mut headers: HeaderMap, body: Body) {
    let body = body.into_reqwest();
    // Some servers answer 411 to a write that does not state its length.
    if body.is_none() && matches!(*request.method(), Method::POST | Method::PUT | Method::PATCH) {
        headers.insert(http::header::CONTENT_LENGTH, 0.into());
    }
    (*request.headers_mut(), *request.body_mut()) = (headers, body);
}

pub(crate) fn failure(error: reqwest::Error) -> Failure {
    Failure {
        never_left: error.is_connect() || error.is_builder(),
        cause: error.without_url().into(),
    }
}
