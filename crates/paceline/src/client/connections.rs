//! The connections under the ready client and the proxy.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::uri::Authority;
use http::{HeaderValue, Method, Request, Response, header};
use hyper::body::Incoming;
use hyper_util::client::legacy::{Client, ResponseFuture};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tower::Service;

use super::dialer::Dialer;
use super::proxies::{Proxies, ProxyRules};
use super::raw_target::RawTarget;
use super::reuse::EarlyCloses;
use crate::{Body, BoxError, Error, Pacer};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Below the idle limits of common servers. A write on a connection that the server is just
/// closing would have an unknown outcome, and waits often end exactly then.
const IDLE_TIMEOUT: Duration = Duration::from_millis(1800);

/// A pool of HTTP/1.1 and HTTP/2 connections, to put under [`Pacer::call`] or a
/// [`PaceLayer`](crate::PaceLayer). It trusts the system's roots, goes through the system's
/// proxy to anything but loopback, and neither retries nor follows redirects.
#[derive(Clone)]
pub struct Connections(Arc<Pools>);

struct Pools {
    pooled: Client<Dialer, Body>,
    /// Opens a connection for each request.
    unpooled: Client<Dialer, Body>,
    /// HTTP/2 has no `Upgrade`, and no `Host` apart from the target's.
    http1_only: Client<Dialer, Body>,
    /// It offers only HTTP/1.1.
    dialer: Dialer,
    early_closes: Arc<EarlyCloses>,
    proxies: Arc<Proxies>,
}

/// The answer to a request that was given to [`Connections`].
#[derive(Debug)]
pub struct Sending(ResponseFuture);

impl Connections {
    /// Connections that suit this pacer's timeout. Fails if the system has no TLS roots.
    pub fn new(pacer: &Pacer) -> Result<Self, Error> {
        Self::through(ProxyRules { covers_loopback: false, reads_all_proxy: true }, pacer)
    }

    /// The same, for requests that are passed on as another program would have sent them.
    #[doc(hidden)]
    pub fn through(rules: ProxyRules, pacer: &Pacer) -> Result<Self, Error> {
        // Connecting gives up first, in time to know that the request never left.
        let timeout = CONNECT_TIMEOUT.min(pacer.0.config.timeout(&Method::GET).mul_f64(0.9));
        let early_closes = Arc::<EarlyCloses>::default();
        let proxies = Arc::new(Proxies::from_system(rules));
        let tls = super::tls::config(&pacer.0.config.settings);
        let tls = tls.map_err(|cause| Error::invalid(format!("TLS cannot be set up: {cause}")))?;
        let [dialer, without_http2] = [true, false].map(|offers_http2| {
            Dialer::new(tls.clone(), offers_http2, timeout, proxies.clone(), early_closes.clone())
        });
        let mut client = Client::builder(TokioExecutor::new());
        client.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_TIMEOUT);
        // Copying a body beside its head is cheaper than a vectored write, for all but large ones.
        client.http1_writev(false);
        let pooled = client.build(dialer.clone());
        let http1_only = client.build(without_http2.clone());
        let unpooled = client.pool_max_idle_per_host(0).build(dialer);
        let dialer = without_http2;
        Ok(Self(Arc::new(Pools { pooled, unpooled, http1_only, dialer, early_closes, proxies })))
    }

    /// A bare connection to a server, for a tunnel.
    pub async fn open(
        &self,
        server: Authority,
    ) -> Result<impl AsyncRead + AsyncWrite + Unpin + use<>, BoxError> {
        self.0.dialer.open(server).await
    }

    /// Sends one request, unpaced.
    pub fn send(&self, mut request: Request<Body>) -> Sending {
        let pools = &*self.0;
        if let Some(credential) = pools.proxies.credential_for(request.uri()) {
            request.headers_mut().insert(header::PROXY_AUTHORIZATION, credential);
        }
        if let Some(target) = request.extensions_mut().remove::<RawTarget>() {
            let mut dialer = pools.dialer.clone();
            dialer.raw_target = Some(target);
            let mut client = Client::builder(TokioExecutor::new());
            client.pool_max_idle_per_host(0).http1_writev(false);
            return Sending(client.build(dialer).request(request));
        }
        let (headers, uri) = (request.headers(), request.uri());
        let is_other = |host: &HeaderValue| uri.authority().is_some_and(|it| host != it.as_str());
        if headers.contains_key(header::UPGRADE)
            || (uri.scheme_str() == Some("https")
                && headers.get(header::HOST).is_some_and(is_other))
        {
            return Sending(pools.http1_only.request(request));
        }
        if request.method().is_safe() || pools.early_closes.allows_reuse(request.uri()) {
            return Sending(pools.pooled.request(request));
        }
        // The side that closes first keeps the port busy for a minute, so the server is asked to.
        request.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        Sending(pools.unpooled.request(request))
    }
}

impl Future for Sending {
    type Output = Result<Response<Incoming>, BoxError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(cx).map_err(Into::into)
    }
}

impl Service<Request<Body>> for Connections {
    type Response = Response<Incoming>;
    type Error = BoxError;
    type Future = Sending;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Sending {
        self.send(request)
    }
}

impl std::fmt::Debug for Connections {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Connections").finish_non_exhaustive()
    }
}
