//! An HTTP and HTTPS proxy for one program. It paces the named hosts, and tunnels the others.

mod authority;
mod environment;
mod tunnel;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::{env, io};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::uri::{Authority, Scheme};
use http::{HeaderValue, Method, Request, Response, StatusCode, Uri, Version, header};
use http_body_util::Either;
use hyper::body::Incoming;
use paceline::{Body, BoxError, Connections, ProxyRules};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use crate::metrics::Counters;
use crate::refusal::{Refusal, ReplyBody};
use crate::{Metrics, Upstream, headers, lenient, reply, signature};
use authority::CertificateAuthority;
pub use environment::gather_roots;
pub use paceline::HostPattern;

const USER: &str = "paceline";
/// The user name of a program that takes no notice of `ALL_PROXY`.
const PLAIN_USER: &str = "paceline-plain";
const MAX_OTHERS_NAMED: usize = 5;

type Answer = Response<Either<ReplyBody, Incoming>>;

/// Paces a program that has been given its [`environment`](Self::environment).
pub struct ForwardProxy {
    hosts: Vec<HostPattern>,
    pub(crate) upstream: Upstream,
    authority: CertificateAuthority,
    /// Only a program's owner can read its environment, so this keeps other users out.
    password: String,
    connections: Connections,
    plain_connections: Connections,
    counters: Counters,
    usage: Mutex<Usage>,
}

/// What a forward proxy has seen.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Usage {
    /// Requests for the named hosts.
    pub paced: u64,
    /// The first few of the other hosts.
    pub others: BTreeSet<String>,
    /// TLS handshakes that the program began with them.
    pub handshakes: u64,
    /// Requests that came without the password.
    pub unauthorized: u64,
    /// Why the proxy last answered a request itself.
    pub last_refusal: Option<String>,
}

impl ForwardProxy {
    /// A proxy with a new certificate authority. `upstream` has the pacer, and its URL is the one
    /// origin that may get credentials from it.
    pub fn new(
        hosts: Vec<HostPattern>,
        upstream: Upstream,
        metrics: &mut Metrics,
    ) -> io::Result<Self> {
        let connections = |reads_all_proxy| {
            let rules = ProxyRules { covers_loopback: true, reads_all_proxy };
            Connections::through(rules, &upstream.pacer).map_err(io::Error::other)
        };
        let usual = connections(true)?;
        // Loading the roots again takes time, so it is done only if it makes a difference.
        let has_all_proxy = ["all_proxy", "ALL_PROXY"].iter().any(|it| env::var_os(it).is_some());
        Ok(Self {
            hosts,
            authority: CertificateAuthority::new()?,
            password: uuid::Uuid::new_v4().simple().to_string(),
            plain_connections: if has_all_proxy { connections(false)? } else { usual.clone() },
            connections: usual,
            counters: metrics.add(&upstream),
            usage: Mutex::default(),
            upstream,
        })
    }

    /// What it has seen so far.
    pub fn usage(&self) -> Usage {
        self.usage.lock().clone()
    }

    pub(crate) async fn handle(self: Arc<Self>, request: Request<Incoming>) -> Answer {
        let Some(connections) = self.connections_for(&request) else {
            self.usage.lock().unauthorized += 1;
            let why = "only the program that `paceline run` started may use this proxy";
            let status = StatusCode::PROXY_AUTHENTICATION_REQUIRED;
            return Refusal::new(status, "unauthorized", why).into_reply().map(Either::Left);
        };
        let result = match (request.uri().scheme().cloned(), request.uri().authority().cloned()) {
            (_, Some(server)) if request.method() == Method::CONNECT => {
                self.clone().connect(request, server, connections).await
            }
            (Some(scheme), Some(server)) => self.pass(request, scheme, &server, &connections).await,
            _ => Err(bad_request("this is a forward proxy: the target must be a whole URL")),
        };
        result.unwrap_or_else(|refusal| self.refuse(refusal))
    }

    /// `None` unless the request has the password.
    fn connections_for(&self, request: &Request<Incoming>) -> Option<Connections> {
        let shown = request.headers().get(header::PROXY_AUTHORIZATION);
        let shown = shown.and_then(|it| BASE64_STANDARD.decode(it.as_bytes().get(6..)?).ok());
        // Compared as digests, so that the time taken shows nothing about the password.
        let shown = Sha256::digest(shown?);
        let users = [(USER, &self.connections), (PLAIN_USER, &self.plain_connections)];
        let is_shown = |user| shown == Sha256::digest(format!("{user}:{}", self.password));
        users.into_iter().find(|(user, _)| is_shown(*user)).map(|(_, it)| it.clone())
    }

    fn refuse(&self, refusal: Refusal) -> Answer {
        self.counters.count(refusal.ending, refusal.attempts);
        self.usage.lock().last_refusal = Some(refusal.message.clone());
        refusal.into_reply().map(Either::Left)
    }

    /// Takes note of a host that is not named.
    fn is_named(&self, server: &Authority, default_port: u16) -> bool {
        let (host, port) = (server.host(), server.port_u16().unwrap_or(default_port));
        let is_named = self.hosts.iter().any(|pattern| pattern.matches(host, port));
        let others = &mut self.usage.lock().others;
        if !is_named && others.len() < MAX_OTHERS_NAMED {
            others.insert(format!("{host}:{port}"));
        }
        is_named
    }

    /// Sends a request to this server, whatever its `Host` says.
    async fn pass(
        &self,
        mut request: Request<Incoming>,
        scheme: Scheme,
        server: &Authority,
        connections: &Connections,
    ) -> Result<Answer, Refusal> {
        lenient::keep_raw_target(&mut request);
        let default_port = if scheme == Scheme::HTTPS { 443 } else { 80 };
        let is_named = self.is_named(server, default_port);
        let is_upgrade = request.headers().get(header::UPGRADE).is_some_and(|it| it != "h2c");
        let protocol = request.headers().get(header::UPGRADE).cloned().filter(|_| is_upgrade);
        address(&mut request, scheme, server, default_port)?;
        match protocol {
            Some(protocol) => tunnel::upgrade(connections, request, protocol).await,
            None if is_named => self.pace(request, connections).await,
            None => {
                let sending = connections.send(request.map(Body::once));
                let mut response = sending.await.map_err(|it| unreachable(it).hanging_up())?;
                headers::drop_hop_by_hop(response.headers_mut());
                Ok(response.map(Either::Right))
            }
        }
    }

    async fn pace(
        &self,
        mut request: Request<Incoming>,
        connections: &Connections,
    ) -> Result<Answer, Refusal> {
        self.usage.lock().paced += 1;
        let Upstream { pacer, supplied, url, is_transparent, .. } = &self.upstream;
        let mut options = headers::take_options(&mut request, &self.upstream)?;
        // A gRPC request may go on until it has been answered, so it cannot be read first.
        let kind = request.headers().get(header::CONTENT_TYPE);
        if kind.is_some_and(|it| it.as_bytes().starts_with(b"application/grpc")) {
            options = options.once();
        }
        let uri = request.uri();
        if uri.scheme_str() == Some(url.scheme())
            && uri.authority().is_some_and(|it| it == url.authority())
        {
            supplied.iter().for_each(|name| drop(request.headers_mut().remove(name)));
        }
        request.headers_mut().extend(self.upstream.headers.clone());
        let ending = pacer.relay(connections.clone(), request, options).await;
        let delivery = ending.map_err(|error| Refusal::of(error, *is_transparent))?;
        Ok(reply::pass_on(delivery, *is_transparent, &self.counters).map(Either::Left))
    }
}

/// Points a request at its server, and keeps all that a signature may cover.
fn address(
    request: &mut Request<Incoming>,
    scheme: Scheme,
    server: &Authority,
    default_port: u16,
) -> Result<(), Refusal> {
    let usual = match server.port_u16().filter(|port| *port != default_port) {
        Some(port) => format!("{}:{port}", server.host()),
        None => server.host().into(),
    };
    let in_target = || request.uri().authority()?.as_str().parse::<HeaderValue>().ok();
    let host = request.headers().get(header::HOST).cloned().or_else(in_target);
    // The usual Host is left to the connection, since HTTP/2 carries it in the target.
    let mut kept: Vec<_> =
        host.filter(|it| *it != usual).map(|it| (header::HOST, it)).into_iter().collect();
    for name in [header::EXPECT, header::TRANSFER_ENCODING] {
        let value =
            request.headers().get(&name).filter(|_| signature::covers(request, name.as_str()));
        kept.extend(value.map(|value| (name, value.clone())));
    }
    let path = request.uri().path_and_query().map_or("/", |it| it.as_str());
    let uri = Uri::builder().scheme(scheme).authority(usual).path_and_query(path).build();
    *request.uri_mut() = uri.map_err(|_| bad_request("the target is not valid"))?;
    let version = std::mem::replace(request.version_mut(), Version::HTTP_11);
    headers::prepare_request(request.headers_mut(), version);
    request.headers_mut().extend(kept);
    Ok(())
}

fn bad_request(why: &str) -> Refusal {
    Refusal::new(StatusCode::BAD_REQUEST, "bad-request", why)
}

fn unreachable(error: BoxError) -> Refusal {
    let causes = std::iter::successors(Some(&*error as &dyn std::error::Error), |it| it.source());
    // hyper's outermost error names only its own stage.
    let causes = causes.map(ToString::to_string).filter(|it| !it.starts_with("client error ("));
    let cause = causes.collect::<Vec<_>>().join(": ");
    Refusal::new(StatusCode::BAD_GATEWAY, "upstream-unreachable", &cause)
}
