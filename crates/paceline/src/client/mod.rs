//! The ready client.

mod connections;
mod dialer;
mod proxies;
mod raw_target;
mod redirect;
mod request;
mod response;
mod reuse;
mod tls;

use std::sync::Arc;

use http::{HeaderMap, HeaderValue, Method, Uri, header};
use http_body::Body as _;

use crate::driver::{Failure, Transport};
use crate::{Body, Error, Pacer};
pub use connections::{Connections, Sending};
pub use proxies::ProxyRules;
pub(crate) use proxies::UnreadableProxy;
pub use raw_target::RawTarget;
pub use request::Request;
pub use response::Response;

/// An HTTP client that paces itself. Clones share their quotas and connections.
///
/// A call ends in a whole, successful response or in an [`Error`]. The [crate's page](crate) has
/// an example.
#[derive(Clone, Debug)]
pub struct Client(Arc<(Pacer, Connections)>);

impl Client {
    /// A client with the default settings. Fails if the system has no TLS roots.
    pub fn new() -> Result<Self, Error> {
        Self::with_pacer(Pacer::new())
    }

    /// A client that draws on this pacer's quotas.
    pub fn with_pacer(pacer: Pacer) -> Result<Self, Error> {
        let connections = Connections::new(&pacer)?;
        Ok(Self(Arc::new((pacer, connections))))
    }

    /// The pacer that it draws on.
    pub fn pacer(&self) -> &Pacer {
        &self.0.0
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
    connections: &'a Connections,
    method: &'a Method,
    uri: Uri,
}

impl Transport for Wire<'_> {
    type Body = hyper::body::Incoming;

    async fn send(
        &mut self,
        mut headers: HeaderMap,
        body: Body,
    ) -> Result<http::Response<Self::Body>, Failure> {
        const AGENT: HeaderValue =
            HeaderValue::from_static(concat!("paceline/", env!("CARGO_PKG_VERSION")));
        headers.entry(header::USER_AGENT).or_insert(AGENT);
        // A range of a compressed body could not be decoded.
        if !headers.contains_key(header::RANGE) {
            headers
                .entry(header::ACCEPT_ENCODING)
                .or_insert(const { HeaderValue::from_static("gzip, br") });
        }
        // Some servers answer 411 to a write that does not state its length.
        if body.is_end_stream()
            && matches!(*self.method, Method::POST | Method::PUT | Method::PATCH)
        {
            headers.insert(header::CONTENT_LENGTH, 0.into());
        }
        let mut request = http::Request::new(body);
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) =
            (self.method.clone(), self.uri.clone(), headers);
        self.connections.send(request).await.map_err(Failure::of)
    }
}
