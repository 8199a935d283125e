//! The reverse proxy: one request's way to the upstream and back.

use std::io;
use std::sync::Arc;

use http::uri::{Authority, Scheme};
use http::{HeaderName, HeaderValue, Request, Response, StatusCode, Uri, Version, header};
use hyper::body::Incoming;
use paceline::{Connections, Options, Report, ResponseBody, Sending};
use url::Url;

use crate::guard::Guard;
use crate::headers::MAX_HEAD;
use crate::links::Links;
use crate::metrics::Counters;
use crate::refusal::{Refusal, Reply};
use crate::{Metrics, Upstream, headers, lenient, reply, signature};

/// Serves one upstream.
pub struct Proxy {
    pub(crate) upstream: Upstream,
    scheme: Scheme,
    authority: Authority,
    host: HeaderValue,
    /// The base URL's path, with no slash at its end.
    prefix: String,
    guard: Guard,
    links: Links,
    key_header: HeaderName,
    connections: Connections,
    counters: Counters,
}

/// What is remembered of a request until its answer comes.
struct Admitted {
    /// The name by which the caller knows the proxy.
    own_host: Option<HeaderValue>,
    may_retry: bool,
    breaks_signature: bool,
}

impl Proxy {
    /// Fails if the URL is not a base URL, or if it needs TLS and the system has no roots.
    pub fn new(upstream: Upstream, metrics: &mut Metrics) -> io::Result<Self> {
        let url = &upstream.url;
        let is_base =
            url.query().is_none() && url.fragment().is_none() && !url.authority().contains('@');
        if !is_base || !matches!(url.scheme(), "http" | "https") {
            return Err(io::Error::other(
                "the upstream must be an http:// or https:// URL with no user, password or query",
            ));
        }
        Ok(Self {
            scheme: url.scheme().parse().map_err(io::Error::other)?,
            authority: url.authority().parse().map_err(io::Error::other)?,
            host: url.authority().parse().map_err(io::Error::other)?,
            prefix: url.path().trim_end_matches('/').into(),
            guard: Guard::new(&upstream),
            links: Links::new(url),
            key_header: upstream.pacer.profile(url.host_str().unwrap_or_default()).key_header(),
            connections: Connections::new(&upstream.pacer).map_err(io::Error::other)?,
            counters: metrics.add(&upstream),
            upstream,
        })
    }

    /// What needs no waiting is done first, so that a request which waits keeps little in memory.
    pub(crate) fn handle(
        self: Arc<Self>,
        mut request: Request<Incoming>,
    ) -> impl Future<Output = Reply> {
        let (admission, request) = (Box::new(self.admit(&mut request)), Box::new(request));
        async move {
            let (admitted, options) = match *admission {
                Ok(admission) => admission,
                Err(refusal) => return self.refuse(refusal),
            };
            let proxy = self.clone();
            let send = tower::service_fn(move |request| proxy.send(request));
            match self.upstream.pacer.relay(send, *{ request }, options).await {
                Ok(delivery) => self.pass_on(delivery, &admitted),
                Err(error) => self.refuse(Refusal::of(error, self.upstream.is_transparent)),
            }
        }
    }

    /// Checks a request, and makes it ready for the upstream.
    fn admit(&self, request: &mut Request<Incoming>) -> Result<(Admitted, Options), Refusal> {
        lenient::keep_raw_target(request);
        let own_host = match request.uri().authority() {
            Some(authority) if request.version() == Version::HTTP_2 => {
                authority.as_str().parse().ok()
            }
            _ => request.headers().get(header::HOST).cloned(),
        };
        // hyper's own limit is on its buffer, which one large read can overshoot.
        let sizes = request.headers().iter().map(|(name, value)| name.as_str().len() + value.len());
        if sizes.sum::<usize>() > MAX_HEAD {
            return Err(Refusal::new(
                StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
                "bad-request",
                "the headers are over 64 KiB; send fewer or shorter ones",
            ));
        }
        // A program that has been told to use this as its HTTP_PROXY puts the host in the target.
        if request.version() != Version::HTTP_2
            && request.uri().scheme().is_some()
            && !self.is_upstream(request.uri())
        {
            let why = "this is a reverse proxy for one API: use its address as the base URL";
            return Err(Refusal::new(StatusCode::MISDIRECTED_REQUEST, "bad-request", why));
        }
        self.guard.admit(request, own_host.as_ref())?;
        let options = headers::take_options(request, &self.upstream)?;
        let has_own_key =
            !request.method().is_idempotent() && request.headers().contains_key(&self.key_header);
        let breaks_signature =
            signature::covers(request, "host") && own_host.as_ref() != Some(&self.host);
        self.address(request)?;
        let may_retry = has_own_key || self.upstream.is_transparent;
        Ok((Admitted { own_host, may_retry, breaks_signature }, options))
    }

    fn send(&self, mut request: Request<paceline::Body>) -> Sending {
        // HTTP/2 carries the host in the URI, and some servers refuse to see it twice.
        if self.scheme == Scheme::HTTP {
            request.headers_mut().insert(header::HOST, self.host.clone());
        }
        self.connections.send(request)
    }

    fn pass_on(
        &self,
        delivery: (Response<ResponseBody<Incoming>>, Report),
        admitted: &Admitted,
    ) -> Reply {
        let mut response = reply::pass_on(delivery, admitted.may_retry, &self.counters);
        self.links.rewrite(response.headers_mut(), admitted.own_host.as_ref());
        if admitted.breaks_signature && matches!(response.status().as_u16(), 400 | 401 | 403) {
            signature::explain(response.headers_mut());
        }
        response
    }

    fn refuse(&self, refusal: Refusal) -> Reply {
        self.counters.count(refusal.ending, refusal.attempts);
        refusal.into_reply()
    }

    fn is_upstream(&self, uri: &Uri) -> bool {
        Url::parse(&uri.to_string()).is_ok_and(|url| url.origin() == self.upstream.url.origin())
            && self.prefix.is_empty()
    }

    /// Points the request at the upstream, whatever its `Host` said.
    fn address(&self, request: &mut Request<Incoming>) -> Result<(), Refusal> {
        let target = request.uri().path_and_query().filter(|target| target.path().starts_with('/'));
        let target = target.ok_or_else(|| {
            Refusal::new(StatusCode::BAD_REQUEST, "bad-request", "the target must be a path")
        })?;
        let uri = Uri::builder().scheme(self.scheme.clone()).authority(self.authority.clone());
        let uri = match self.prefix.as_str() {
            "" => uri.path_and_query(target.clone()),
            prefix => uri.path_and_query(format!("{prefix}{target}")),
        };
        *request.uri_mut() = uri.build().map_err(|_| {
            Refusal::new(StatusCode::URI_TOO_LONG, "bad-request", "the target is too long")
        })?;
        let version = std::mem::replace(request.version_mut(), Version::HTTP_11);
        headers::prepare_request(request.headers_mut(), version);
        headers::add_via(request.headers_mut(), version);
        if !self.upstream.headers.is_empty() {
            request.headers_mut().extend(self.upstream.headers.clone());
        }
        Ok(())
    }
}
