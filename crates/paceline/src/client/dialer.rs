//! Opens a connection: straight to the server or through the system's proxy, with TLS if needed.

use std::io;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::uri::{Authority, Scheme};
use http::{HeaderValue, Uri};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tower::Service;

use super::reuse::{EarlyCloses, Watched};
use crate::BoxError;

type Connecting<T> = Pin<Box<dyn Future<Output = Result<T, BoxError>> + Send>>;

/// The proxies that the environment names.
pub(super) struct Proxies {
    matcher: Matcher,
    serve_loopback: bool,
}

#[derive(Clone)]
pub(super) struct Dialer(Arc<Settings>);

struct Settings {
    tcp: Tcp,
    tls: HttpsConnector<Tcp>,
    timeout: Duration,
    proxies: Arc<Proxies>,
    early_closes: Arc<EarlyCloses>,
}

#[derive(Clone)]
struct Tcp {
    direct: HttpConnector,
    proxies: Arc<Proxies>,
}

impl Proxies {
    pub(super) fn from_system(serve_loopback: bool) -> Self {
        Self { matcher: Matcher::from_system(), serve_loopback }
    }

    fn serving(&self, uri: &Uri) -> Option<Intercept> {
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let is_local = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        if is_local && !self.serve_loopback { None } else { self.matcher.intercept(uri) }
    }

    /// The proxy that is handed this request itself. One with TLS goes through a tunnel instead.
    fn forwarding(&self, uri: &Uri) -> Option<Intercept> {
        (uri.scheme() == Some(&Scheme::HTTP)).then(|| self.serving(uri))?
    }

    pub(super) fn credential_for(&self, uri: &Uri) -> Option<HeaderValue> {
        self.forwarding(uri)?.basic_auth().cloned()
    }
}

impl Dialer {
    pub(super) fn new(
        tls: rustls::ClientConfig,
        offers_http2: bool,
        timeout: Duration,
        proxies: Arc<Proxies>,
        early_closes: Arc<EarlyCloses>,
    ) -> Self {
        let mut direct = HttpConnector::new();
        direct.enforce_http(false);
        direct.set_nodelay(true);
        let tcp = Tcp { direct, proxies: proxies.clone() };
        let tls = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
        let tls = match offers_http2 {
            true => tls.enable_all_versions().wrap_connector(tcp.clone()),
            false => tls.enable_http1().wrap_connector(tcp.clone()),
        };
        Self(Arc::new(Settings { tcp, tls, timeout, proxies, early_closes }))
    }

    /// A connection with no TLS on it, which goes the way that one with TLS would.
    pub(super) async fn open(&self, server: Authority) -> Result<TcpStream, BoxError> {
        let uri =
            Uri::builder().scheme(Scheme::HTTPS).authority(server).path_and_query("/").build()?;
        let connecting = tokio::time::timeout(self.0.timeout, self.0.tcp.clone().call(uri));
        Ok(connecting.await??.into_inner())
    }
}

impl Service<Uri> for Dialer {
    type Response = TokioIo<Watched<TokioIo<MaybeHttpsStream<TokioIo<TcpStream>>>>>;
    type Error = BoxError;
    type Future = Connecting<Self::Response>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let settings = self.0.clone();
        Box::pin(async move {
            let connecting =
                tokio::time::timeout(settings.timeout, settings.tls.clone().call(uri.clone()));
            let late = |_| io::Error::new(io::ErrorKind::TimedOut, "connecting timed out");
            let stream = connecting.await.map_err(late)??;
            // This makes hyper write the whole URL in the request line (RFC 9112, section 3.2.2).
            let connected = stream.connected().proxy(settings.proxies.forwarding(&uri).is_some());
            let watched =
                Watched::new(TokioIo::new(stream), connected, uri, settings.early_closes.clone());
            Ok(TokioIo::new(watched))
        })
    }
}

impl Service<Uri> for Tcp {
    type Response = TokioIo<TcpStream>;
    type Error = BoxError;
    type Future = Connecting<Self::Response>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let (proxy, mut direct) = (self.proxies.serving(&uri), self.direct.clone());
        Box::pin(async move {
            let Some(proxy) = proxy else {
                return Ok(direct.call(uri).await?);
            };
            if proxy.uri().scheme() != Some(&Scheme::HTTP) {
                return Err("the system's proxy must be an http:// one".into());
            }
            if uri.scheme() == Some(&Scheme::HTTP) {
                return Ok(direct.call(proxy.uri().clone()).await?);
            }
            let tunnel = Tunnel::new(proxy.uri().clone(), direct);
            let mut tunnel =
                proxy.basic_auth().cloned().into_iter().fold(tunnel, Tunnel::with_auth);
            Ok(tunnel.call(uri).await?)
        })
    }
}
