//! Notices servers that close HTTP/1.1 connections without saying that they will.
//!
//! A write that is put on such a connection races with the close. If it loses, nobody can tell
//! whether the server read it. So writes to those servers each get a new connection.

use std::collections::HashMap;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::Uri;
use http::uri::Authority;
use hyper_util::client::legacy::connect::{Connected, Connection};
use parking_lot::RwLock;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::Instant;

use super::raw_target::RawTarget;

/// Any server may close a connection once. This many closes show a habit.
const HABIT: u32 = 2;
/// How long closes are remembered. A restart also closes connections, and must be forgiven.
const MEMORY: Duration = Duration::from_secs(600);

/// For each server that has closed a connection early: how often, and when it last did.
#[derive(Default)]
pub(super) struct EarlyCloses(RwLock<HashMap<Authority, (u32, Instant)>>);

/// A connection that reports its server if that closes it after an answer.
///
/// hyper stops reading after `Connection: close`, and the pool drops an idle connection sooner
/// than servers do. So any end of the stream that is seen here was unannounced.
pub(super) struct Watched<S> {
    stream: S,
    connected: Connected,
    /// Taken when the close is reported. HTTP/2 says what it has processed, and needs no watching.
    server: Option<Authority>,
    has_answered: bool,
    early_closes: Arc<EarlyCloses>,
    /// Taken once it has been written.
    pub(super) raw_target: Option<Box<RawTarget>>,
}

impl EarlyCloses {
    pub(super) fn allows_reuse(&self, uri: &Uri) -> bool {
        let servers = self.0.read();
        let record = uri.authority().filter(|_| !servers.is_empty()).and_then(|it| servers.get(it));
        record.is_none_or(|(count, last)| *count < HABIT || last.elapsed() > MEMORY)
    }

    fn record(&self, server: Authority) {
        let mut servers = self.0.write();
        servers.retain(|other, (_, last)| *other == server || last.elapsed() <= MEMORY);
        let (count, last) = servers.entry(server).or_insert((0, Instant::now()));
        (*count, *last) = (count.saturating_add(1), Instant::now());
    }
}

impl<S> Watched<S> {
    pub(super) fn new(
        stream: S,
        connected: Connected,
        uri: Uri,
        early_closes: Arc<EarlyCloses>,
    ) -> Self {
        let server = uri.into_parts().authority.filter(|_| !connected.is_negotiated_h2());
        Self { stream, connected, server, has_answered: false, early_closes, raw_target: None }
    }

    fn on_close(&mut self) {
        if let Some(server) = self.server.take_if(|_| self.has_answered) {
            self.early_closes.record(server);
        }
    }
}

impl<S> Connection for Watched<S> {
    fn connected(&self) -> Connected {
        let copy = Connected::new().proxy(self.connected.is_proxied());
        if self.connected.is_negotiated_h2() { copy.negotiated_h2() } else { copy }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Watched<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let result = ready!(Pin::new(&mut self.stream).poll_read(cx, buffer));
        match result.is_ok() && buffer.filled().len() > before {
            true => self.has_answered = true,
            false => self.on_close(),
        }
        Poll::Ready(result)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Watched<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let Self { stream, raw_target, .. } = self.get_mut();
        let Some(target) = raw_target else { return Pin::new(stream).poll_write(cx, bytes) };
        let written = ready!(target.poll_write(Pin::new(stream), cx, bytes));
        *raw_target = None;
        Poll::Ready(written)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.get_mut().stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.get_mut().stream).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.get_mut().stream).poll_shutdown(cx)
    }
}
