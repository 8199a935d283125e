//! Accepts callers, and drains them at the end.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::server::graceful::GracefulShutdown;
use paceline::{BoxError, Pacer};
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinSet;

use crate::headers::MAX_HEAD;
use crate::metrics::admin_page;
use crate::{ForwardProxy, Metrics, Proxy, Tls};

/// A connection is closed once it has gone this long without bringing a whole request head.
const HEAD_TIMEOUT: Duration = Duration::from_secs(300);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Once the queue has been turned away, requests in flight get this long to finish.
const LAST_GRACE: Duration = Duration::from_secs(5);

/// The listeners of one process.
#[derive(Default)]
pub struct Server {
    acceptors: JoinSet<()>,
    connections: Arc<GracefulShutdown>,
    pacers: Vec<Pacer>,
}

impl Server {
    /// Starts serving a proxy, and returns its address. One that supplies a credential may listen
    /// beyond loopback only if it asks callers for a token.
    pub fn serve(&mut self, address: SocketAddr, proxy: Proxy) -> io::Result<SocketAddr> {
        let upstream = &proxy.upstream;
        if !address.ip().is_loopback() && !upstream.supplied.is_empty() && upstream.token.is_none()
        {
            let why =
                "anyone who can reach that address could use the credential, so a token is needed";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
        }
        self.pacers.push(upstream.pacer.clone());
        let proxy = Arc::new(proxy);
        self.listen(address, None, move |request| proxy.clone().handle(request))
    }

    /// Starts serving a forward proxy on a free loopback port, and returns its address.
    pub fn serve_forward(&mut self, proxy: Arc<ForwardProxy>) -> io::Result<SocketAddr> {
        self.pacers.push(proxy.upstream.pacer.clone());
        self.listen(([127, 0, 0, 1], 0).into(), None, move |request| proxy.clone().handle(request))
    }

    /// Starts serving `/metrics`, `/healthz` and `/report`, and returns their address. `report`
    /// makes that page, and may block.
    pub fn serve_admin(
        &mut self,
        address: SocketAddr,
        metrics: Metrics,
        report: impl Fn() -> io::Result<String> + Send + Sync + 'static,
    ) -> io::Result<SocketAddr> {
        let shared = Arc::new((metrics.into_registry(), report));
        self.listen(address, None, move |request| {
            let (shared, path) = (shared.clone(), request.uri().path().to_owned());
            let page = tokio::task::spawn_blocking(move || admin_page(&path, &shared.0, &shared.1));
            async { page.await.unwrap_or_default() }
        })
    }

    /// Starts answering requests with `handle`, and returns the address.
    pub fn listen<F, B>(
        &mut self,
        address: SocketAddr,
        tls: Option<Tls>,
        handle: impl Fn(Request<Incoming>) -> F + Clone + Send + 'static,
    ) -> io::Result<SocketAddr>
    where
        F: Future<Output = Response<B>> + Send + 'static,
        B: http_body::Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
    {
        let listener = bind(address)?;
        let (address, connections) = (listener.local_addr()?, self.connections.clone());
        let http = http_builder();
        self.acceptors.spawn(async move {
            loop {
                let Ok((stream, _)) = listener.accept().await else {
                    // Most likely out of file descriptors, which closing connections will mend.
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    continue;
                };
                let _ = stream.set_nodelay(true);
                let handle = handle.clone();
                let service = service_fn(move |request| handle(request).map(Ok::<_, Infallible>));
                let Some(Tls(acceptor)) = &tls else {
                    let connection =
                        http.serve_connection_with_upgrades(TokioIo::new(stream), service);
                    tokio::spawn(connections.watch(connection.into_owned()));
                    continue;
                };
                let (handshake, http, watcher) =
                    (acceptor.accept(stream), http.clone(), connections.watcher());
                tokio::spawn(async move {
                    if let Ok(Ok(stream)) = tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await
                    {
                        let _ = watcher
                            .watch(
                                http.serve_connection(TokioIo::new(stream), service).into_owned(),
                            )
                            .await;
                    }
                });
            }
        });
        Ok(address)
    }

    /// Stops accepting, and serves what has been accepted. After `patience`, whatever still waits
    /// is told that it was not sent.
    pub async fn drain(mut self, patience: Duration) {
        self.acceptors.shutdown().await;
        let connections = Arc::into_inner(self.connections).unwrap_or_default();
        let mut closed = std::pin::pin!(connections.shutdown());
        if tokio::time::timeout(patience, &mut closed).await.is_err() {
            self.pacers.iter().for_each(Pacer::stop);
            let _ = tokio::time::timeout(LAST_GRACE, closed).await;
        }
    }
}

pub(crate) fn http_builder() -> auto::Builder<TokioExecutor> {
    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http1().timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(MAX_HEAD);
    // Copying a small body beside its head is cheaper than a vectored write.
    http.http1().writev(false);
    http.http2().max_header_list_size(MAX_HEAD as u32).max_concurrent_streams(1024);
    http
}

/// With a long backlog, since a pool of workers connects all at once.
fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(4096)
}
