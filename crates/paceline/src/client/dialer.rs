//! Opens a connection: straight to the server or through a proxy, with TLS if needed.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::Uri;
use http::uri::{Authority, Scheme};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::client::legacy::connect::proxy::{SocksV4, SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tower::Service;

use super::proxies::{Proxies, Route};
use super::raw_target::RawTarget;
use super::reuse::{EarlyCloses, Watched};
use crate::BoxError;

const SOCKS_PORT: u16 = 1080;

type Connecting<T> = Pin<Box<dyn Future<Output = Result<T, BoxError>> + Send>>;
/// A way to the server, with TLS only if it leads through an `https://` proxy.
type Link = MaybeHttpsStream<TokioIo<TcpStream>>;

#[derive(Clone)]
pub(super) struct Dialer {
    settings: Arc<Settings>,
    /// For a connection that carries one request.
    pub(super) raw_target: Option<RawTarget>,
}

struct Settings {
    linker: Linker,
    tls: HttpsConnector<Linker>,
    timeout: Duration,
    early_closes: Arc<EarlyCloses>,
}

#[derive(Clone)]
struct Linker {
    direct: HttpConnector,
    to_proxy: HttpsConnector<HttpConnector>,
    proxies: Arc<Proxies>,
}

#[derive(Debug, thiserror::Error)]
#[error("the proxy in {variable} failed")]
struct ProxyFailure {
    variable: &'static str,
    source: BoxError,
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
        let tls = || HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http();
        let to_proxy = tls().enable_http1().wrap_connector(direct.clone());
        let linker = Linker { direct, to_proxy, proxies };
        let tls = match offers_http2 {
            true => tls().enable_all_versions().wrap_connector(linker.clone()),
            false => tls().enable_http1().wrap_connector(linker.clone()),
        };
        let settings = Arc::new(Settings { linker, tls, timeout, early_closes });
        Self { settings, raw_target: None }
    }

    /// A connection with no TLS on it, which goes the way that one with TLS would.
    pub(super) async fn open(&self, server: Authority) -> Result<TokioIo<Link>, BoxError> {
        let uri =
            Uri::builder().scheme(Scheme::HTTPS).authority(server).path_and_query("/").build()?;
        let connecting = self.settings.linker.clone().call(uri);
        Ok(TokioIo::new(tokio::time::timeout(self.settings.timeout, connecting).await??))
    }
}

impl Service<Uri> for Dialer {
    type Response = TokioIo<Watched<TokioIo<MaybeHttpsStream<Link>>>>;
    type Error = BoxError;
    type Future = Connecting<Self::Response>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let Self { settings, raw_target } = self.clone();
        Box::pin(async move {
            let connecting =
                tokio::time::timeout(settings.timeout, settings.tls.clone().call(uri.clone()));
            let late = |_| io::Error::new(io::ErrorKind::TimedOut, "connecting timed out");
            let stream = connecting.await.map_err(late)??;
            // This makes hyper write the whole URL in the request line (RFC 9112, section 3.2.2).
            let is_forwarded = settings.linker.proxies.forwarding(&uri).is_some();
            let connected = stream.connected().proxy(is_forwarded);
            let mut watched =
                Watched::new(TokioIo::new(stream), connected, uri, settings.early_closes.clone());
            watched.raw_target = raw_target.map(Box::new);
            Ok(TokioIo::new(watched))
        })
    }
}

impl Service<Uri> for Linker {
    type Response = Link;
    type Error = BoxError;
    type Future = Connecting<Link>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let mut linker = self.clone();
        Box::pin(async move {
            let Some(Route { proxy, variable }) = linker.proxies.route(&uri)? else {
                return Ok(Link::Http(linker.direct.call(uri).await?));
            };
            let link = linker.through(&proxy, uri).await;
            link.map_err(|source| ProxyFailure { variable, source }.into())
        })
    }
}

impl Linker {
    async fn through(mut self, proxy: &Intercept, server: Uri) -> Result<Link, BoxError> {
        let scheme = proxy.uri().scheme_str().unwrap_or_default();
        if scheme.starts_with("socks") {
            return self.through_socks(proxy, server).await.map(Link::Http);
        }
        if server.scheme() == Some(&Scheme::HTTP) {
            return self.to_proxy.call(proxy.uri().clone()).await;
        }
        let mut tunnel = Tunnel::new(proxy.uri().clone(), self.to_proxy);
        if let Some(credential) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(credential.clone());
        }
        Ok(tunnel.call(server).await?)
    }

    async fn through_socks(
        self,
        proxy: &Intercept,
        server: Uri,
    ) -> Result<TokioIo<TcpStream>, BoxError> {
        let scheme = proxy.uri().scheme_str().unwrap_or_default();
        let resolves_here = matches!(scheme, "socks4" | "socks5");
        let address = with_port(proxy.uri(), SOCKS_PORT)?;
        let server = with_port(&server, crate::target::Target::of_uri(&server).port)?;
        if scheme.starts_with("socks4") {
            let mut socks = SocksV4::new(address, self.direct).local_dns(resolves_here);
            return Ok(socks.call(server).await?);
        }
        let mut socks = SocksV5::new(address, self.direct).local_dns(resolves_here);
        if let Some((user, password)) = proxy.raw_auth() {
            socks = socks.with_auth(user.into(), password.into());
        }
        Ok(socks.call(server).await?)
    }
}

fn with_port(uri: &Uri, usual: u16) -> Result<Uri, BoxError> {
    let host = uri.host().unwrap_or_default();
    Ok(format!("http://{host}:{}", uri.port_u16().unwrap_or(usual)).parse()?)
}
