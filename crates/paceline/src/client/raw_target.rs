//! Sends a request's target as a program wrote it, with characters that a `Uri` cannot hold.
//!
//! curl and urllib send `?q=stars:>100` as it is. It could be sent escaped, but a signature may
//! cover the very bytes.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use tokio::io::AsyncWrite;

/// Put this in a request's extensions, and the escaped form in its URI.
#[derive(Clone, Debug)]
#[doc(hidden)]
pub struct RawTarget {
    raw: Bytes,
    escaped: Bytes,
    /// What is left to write of the request line's start, and how much of hyper's that replaces.
    writing: Option<(Bytes, usize)>,
}

impl RawTarget {
    /// Whether a `Uri` refuses this byte in a path or in a query.
    pub fn needs_escape(byte: u8) -> bool {
        matches!(byte, b'"' | b'<' | b'>' | b'`')
    }

    /// Percent-encodes those bytes alone.
    pub fn escape(raw: &[u8]) -> Vec<u8> {
        let mut escaped = Vec::new();
        for &byte in raw {
            if Self::needs_escape(byte) {
                escaped.extend(format!("%{byte:02X}").bytes());
            } else {
                escaped.push(byte);
            }
        }
        escaped
    }

    /// The path and query of `uri` as they are spelt at the end of `raw`. `None` if they are not.
    pub fn new(uri: &http::Uri, raw: &[u8]) -> Option<Self> {
        let escaped = uri.path_and_query()?.as_str().as_bytes();
        let mut length = 0;
        let is_within = |byte: &&u8| {
            length += if Self::needs_escape(**byte) { 3 } else { 1 };
            length <= escaped.len()
        };
        let raw = &raw[raw.len() - raw.iter().rev().take_while(is_within).count()..];
        (Self::escape(raw) == escaped).then(|| Self {
            raw: Bytes::copy_from_slice(raw),
            escaped: Bytes::copy_from_slice(escaped),
            writing: None,
        })
    }

    /// Writes `head` up to the end of its target. Returns how much of it that was.
    pub(super) fn poll_write(
        &mut self,
        mut stream: Pin<&mut impl AsyncWrite>,
        cx: &mut Context<'_>,
        head: &[u8],
    ) -> Poll<io::Result<usize>> {
        if self.writing.is_none() {
            let line = head.split(|byte| *byte == b'\r').next().unwrap_or_default();
            let Some(start) = memchr::memmem::rfind(line, &self.escaped) else {
                return stream.poll_write(cx, head);
            };
            let respelt = [&line[..start], &self.raw].concat();
            self.writing = Some((respelt.into(), start + self.escaped.len()));
        }
        let (left, replaced) = self.writing.as_mut().expect("it was just set");
        while left.has_remaining() {
            match ready!(stream.as_mut().poll_write(cx, left))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => left.advance(written),
            }
        }
        Poll::Ready(Ok(*replaced))
    }
}
