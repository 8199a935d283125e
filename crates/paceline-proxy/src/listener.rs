//! Accepts connections on one port, and serves each in the protocol that it speaks.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::server::graceful::GracefulShutdown;
use paceline::BoxError;
use tokio::io::ReadBuf;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::timeout;

use crate::headers::MAX_HEAD;
use crate::lenient::Lenient;
use crate::quick_ack::QuickAck;
use crate::refusal::{HangUp, Refusal};
use crate::{Tls, peer};

/// A connection is closed once it has gone this long without bringing a whole request head.
const HEAD_TIMEOUT: Duration = Duration::from_secs(300);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How an HTTP/2 connection begins (RFC 9113, section 3.4).
const HTTP2_START: [u8; 3] = *b"PRI";

/// What a port's connections need beyond plain HTTP.
pub(crate) enum Extra {
    None,
    /// Only the user who runs this process is served.
    OwnUserOnly,
    /// CONNECT and WebSockets.
    Upgrades,
    Tls(Tls),
}

/// With a long backlog, since a pool of workers connects all at once.
pub(crate) fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(4096)
}

/// Runs until it is dropped. The connections that it has begun to serve then go on.
pub(crate) async fn accept<F, B>(
    listener: TcpListener,
    extra: Extra,
    connections: Arc<GracefulShutdown>,
    handle: impl Fn(Request<Incoming>) -> F + Clone + Send + 'static,
) where
    F: Future<Output = Response<B>> + Send + 'static,
    B: http_body::Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    let (http, http1, mut silent) = (http_builder(), http1_builder(), FuturesUnordered::new());
    loop {
        let (stream, is_http1) = tokio::select! {
            accepted = listener.accept() => {
                match accepted {
                    Ok((stream, _)) => silent.push(first_bytes(stream)),
                    // Most likely out of file descriptors, which closing connections will mend.
                    Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
                }
                continue;
            }
            Some(spoken) = silent.next() => match spoken {
                Ok(spoken) => spoken,
                Err(_) => continue,
            },
        };
        if matches!(extra, Extra::OwnUserOnly) && !is_from_own_user(&stream) {
            let refuse = service_fn(|_| async { Ok::<_, Infallible>(other_user().into_reply()) });
            tokio::spawn(http.serve_connection(TokioIo::new(stream), refuse).into_owned());
            continue;
        }
        let handle = handle.clone();
        let service = service_fn(move |request| handle(request).map(or_hang_up));
        match &extra {
            // A connection that may turn out to be HTTP/2 takes twice the memory while it waits.
            Extra::None | Extra::OwnUserOnly if is_http1 => {
                let stream = TokioIo::new(Lenient::new(stream));
                tokio::spawn(connections.watch(http1.serve_connection(stream, service)));
            }
            Extra::None | Extra::OwnUserOnly | Extra::Upgrades => {
                let stream = TokioIo::new(Lenient::new(QuickAck(stream)));
                let connection = http.serve_connection_with_upgrades(stream, service);
                tokio::spawn(connections.watch(connection.into_owned()));
            }
            Extra::Tls(Tls(acceptor)) => {
                let handshake = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream));
                let (http, watcher) = (http.clone(), connections.watcher());
                tokio::spawn(async move {
                    if let Ok(Ok(stream)) = handshake.await {
                        let connection = http.serve_connection(TokioIo::new(stream), service);
                        let _ = watcher.watch(connection.into_owned()).await;
                    }
                });
            }
        }
    }
}

/// hyper closes the connection when its service fails.
pub(crate) fn or_hang_up<B>(response: Response<B>) -> io::Result<Response<B>> {
    match response.extensions().get() {
        Some(HangUp) => Err(io::ErrorKind::ConnectionAborted.into()),
        None => Ok(response),
    }
}

fn is_from_own_user(stream: &TcpStream) -> bool {
    match (stream.peer_addr(), stream.local_addr()) {
        (Ok(peer), Ok(local)) => peer::is_own_user(peer, local),
        _ => false,
    }
}

fn other_user() -> Refusal {
    let why = "it holds a credential, so it serves only the user who started it. That user can open it with --token-env or --any-user";
    Refusal::new(StatusCode::FORBIDDEN, "forbidden", why)
}

/// Waits for a connection's first bytes, and says whether they rule out HTTP/2.
async fn first_bytes(stream: TcpStream) -> io::Result<(TcpStream, bool)> {
    let _ = stream.set_nodelay(true);
    let mut start = [0; HTTP2_START.len()];
    // `peek` would do the same, with a future several times the size.
    let peek = poll_fn(|cx| stream.poll_peek(cx, &mut ReadBuf::new(&mut start)));
    let length = timeout(HEAD_TIMEOUT, peek).await??;
    Ok((stream, !HTTP2_START.starts_with(&start[..length])))
}

fn http1_builder() -> http1::Builder {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(MAX_HEAD);
    // Copying a small body beside its head is cheaper than a vectored write.
    http.writev(false);
    http
}

/// For HTTP/1.1, set up as above, and HTTP/2.
pub(crate) fn http_builder() -> auto::Builder<TokioExecutor> {
    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http1().timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(MAX_HEAD);
    http.http1().writev(false);
    http.http2().max_header_list_size(MAX_HEAD as u32).max_concurrent_streams(1024);
    http
}
