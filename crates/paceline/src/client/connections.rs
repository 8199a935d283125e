//! The connections under the ready client and the proxy.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::{Request, Uri};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::{Client, ResponseFuture};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tower::Service;

use crate::{Body, BoxError, Error, Pacer};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Below the idle limits of common servers. A write on a connection that the server is just
/// closing would have an unknown outcome, and waits often end exactly then.
const IDLE_TIMEOUT: Duration = Duration::from_millis(1800);

/// A pool of HTTP/1.1 and HTTP/2 connections, to put under [`Pacer::call`] or a
/// [`PaceLayer`](crate::PaceLayer). It trusts the system's roots, tunnels through the system's
/// proxy to anything but loopback, and neither retries nor follows redirects.
#[derive(Clone, Debug)]
pub struct Connections(Client<Timed, Body>);

/// Gives up on a connection, TLS included, in time to know that the request never left.
#[derive(Clone)]
struct Timed(Arc<(HttpsConnector<Dialer>, Duration)>);

#[derive(Clone)]
struct Dialer {
    tcp: HttpConnector,
    proxies: Arc<Matcher>,
}

type Connecting<T> = Pin<Box<dyn Future<Output = Result<T, BoxError>> + Send>>;

impl Connections {
    /// Connections that suit this pacer's timeout. Fails if the system has no TLS roots.
    pub fn new(pacer: &Pacer) -> Result<Self, Error> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        let tls = HttpsConnectorBuilder::new().with_provider_and_platform_verifier(provider);
        let tls = tls.map_err(|cause| Error::invalid(format!("TLS cannot be set up: {cause}")))?;
        let dialer = Dialer { tcp, proxies: Arc::new(Matcher::from_system()) };
        let connector = tls.https_or_http().enable_all_versions().wrap_connector(dialer);
        let timeout = CONNECT_TIMEOUT.min(pacer.0.config.timeout.mul_f64(0.9));
        let mut client = Client::builder(TokioExecutor::new());
        client.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_TIMEOUT);
        Ok(Self(client.build(Timed(Arc::new((connector, timeout))))))
    }

    /// Sends one request, unpaced.
    pub fn send(&self, request: Request<Body>) -> ResponseFuture {
        self.0.request(request)
    }
}

impl Service<Request<Body>> for Connections {
    type Response = http::Response<hyper::body::Incoming>;
    type Error = hyper_util::client::legacy::Error;
    type Future = ResponseFuture;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> ResponseFuture {
        self.send(request)
    }
}

impl Service<Uri> for Timed {
    type Response = <HttpsConnector<Dialer> as Service<Uri>>::Response;
    type Error = BoxError;
    type Future = Connecting<Self::Response>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let (connector, timeout) = &*self.0;
        let connecting = tokio::time::timeout(*timeout, connector.clone().call(uri));
        Box::pin(async { connecting.await.map_err(|_| "connecting timed out")? })
    }
}

impl Service<Uri> for Dialer {
    type Response = TokioIo<TcpStream>;
    type Error = BoxError;
    type Future = Connecting<Self::Response>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let is_local =
            host == "localhost" || host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback());
        let (proxy, mut tcp) =
            (self.proxies.intercept(&uri).filter(|_| !is_local), self.tcp.clone());
        Box::pin(async move {
            let Some(proxy) = proxy else {
                return Ok(tcp.call(uri).await?);
            };
            if proxy.uri().scheme_str() != Some("http") {
                return Err("the system's proxy must be an http:// one".into());
            }
            let tunnel = Tunnel::new(proxy.uri().clone(), tcp);
            let mut tunnel =
                proxy.basic_auth().cloned().into_iter().fold(tunnel, Tunnel::with_auth);
            // The tunnel would take a missing port for 443, whatever the scheme.
            let port = crate::target::Target::of_uri(&uri).port;
            let destination = format!("{}:{port}", uri.host().unwrap_or_default());
            Ok(tunnel.call(destination.parse()?).await?)
        })
    }
}
