//! Connections that stop being plain HTTP: CONNECT, and WebSockets.

use std::io;
use std::sync::Arc;

use http::uri::{Authority, Scheme};
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use paceline::{Body, Connections};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader, copy_bidirectional};

use super::{Answer, ForwardProxy, unreachable};
use crate::lenient::Lenient;
use crate::listener::{http_builder, or_hang_up};
use crate::refusal::Refusal;

/// The first byte of a TLS handshake.
const TLS_HANDSHAKE: u8 = 0x16;

impl ForwardProxy {
    pub(super) async fn connect(
        self: Arc<Self>,
        request: Request<Incoming>,
        server: Authority,
        connections: Connections,
    ) -> Result<Answer, Refusal> {
        let program = hyper::upgrade::on(request);
        if self.is_named(&server, 443) {
            tokio::spawn(self.intercept(program, server, connections));
        } else {
            tokio::spawn(join(program, connections.open(server).await.map_err(unreachable)?));
        }
        Ok(Response::new(Either::Left(Either::Right(Full::default()))))
    }

    /// Plays the server. Some programs ask for a tunnel for plain HTTP too.
    async fn intercept(
        self: Arc<Self>,
        program: OnUpgrade,
        server: Authority,
        connections: Connections,
    ) -> io::Result<()> {
        let mut stream = BufReader::new(TokioIo::new(program.await.map_err(io::Error::other)?));
        if stream.fill_buf().await?.first() != Some(&TLS_HANDSHAKE) {
            return self.serve(stream, Scheme::HTTP, server, connections).await;
        }
        self.usage.lock().handshakes += 1;
        let stream = self.authority.tls_for(server.host())?.0.accept(stream).await?;
        self.serve(stream, Scheme::HTTPS, server, connections).await
    }

    async fn serve(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        scheme: Scheme,
        server: Authority,
        connections: Connections,
    ) -> io::Result<()> {
        let service = service_fn(move |request| {
            let (proxy, scheme, server) = (self.clone(), scheme.clone(), server.clone());
            let connections = connections.clone();
            async move {
                let result = proxy.pass(request, scheme, &server, &connections).await;
                or_hang_up(result.unwrap_or_else(|refusal| proxy.refuse(refusal)))
            }
        });
        let http = http_builder();
        http.serve_connection_with_upgrades(TokioIo::new(Lenient::new(stream)), service)
            .await
            .map_err(io::Error::other)
    }
}

/// Passes on a request to change protocol, unpaced, and joins the two sides if the server agrees.
pub(super) async fn upgrade(
    connections: &Connections,
    mut request: Request<Incoming>,
    protocol: HeaderValue,
) -> Result<Answer, Refusal> {
    let program = hyper::upgrade::on(&mut request);
    request.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    request.headers_mut().insert(header::UPGRADE, protocol);
    let mut response = connections.send(request.map(Body::once)).await.map_err(unreachable)?;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let server = hyper::upgrade::on(&mut response).await;
        tokio::spawn(join(program, TokioIo::new(server.map_err(|it| unreachable(it.into()))?)));
    }
    Ok(response.map(Either::Right))
}

async fn join(
    program: OnUpgrade,
    mut server: impl AsyncRead + AsyncWrite + Unpin,
) -> io::Result<()> {
    let mut program = TokioIo::new(program.await.map_err(io::Error::other)?);
    copy_bidirectional(&mut program, &mut server).await.map(drop)
}
