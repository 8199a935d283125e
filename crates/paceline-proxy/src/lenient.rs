//! Lets in the request targets that servers take and hyper refuses, such as `?q=stars:>100`.
//!
//! They are escaped before hyper reads them, and a header carries the first spelling. To leave
//! bodies alone, this follows HTTP/1.1's framing. Where it cannot, it changes nothing more.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http::Request;
use paceline::RawTarget;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::headers::MAX_HEAD;

const HEADER: &str = "paceline-raw-target";

/// A caller's connection.
pub(crate) struct Lenient<S> {
    stream: S,
    framing: Framing,
    /// Changed bytes that hyper has yet to read.
    unread: Bytes,
}

#[derive(Default)]
struct Framing {
    place: Place,
    /// The part of a line that came in earlier reads.
    line_start: Vec<u8>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    RequestLine,
    Headers(BodyKind),
    Body(u64),
    ChunkSize,
    /// Its data and the line end after that.
    Chunk(u64),
    Trailers,
    Unknown,
}

#[derive(Clone, Copy, PartialEq)]
enum BodyKind {
    Sized(u64),
    Chunked,
}

/// Moves the first spelling from its header to where the connections look for it.
pub(crate) fn keep_raw_target<B>(request: &mut Request<B>) {
    let Some(raw) = request.headers_mut().remove(HEADER) else { return };
    if let Some(target) = RawTarget::new(request.uri(), raw.as_bytes()) {
        request.extensions_mut().insert(target);
    }
}

impl Framing {
    /// What is to stand in place of these bytes, if they need a change.
    fn read(&mut self, input: &[u8]) -> Option<Vec<u8>> {
        let mut changed: Option<Vec<u8>> = None;
        let mut at = 0;
        while at < input.len() {
            let (length, replacement) = self.read_part(&input[at..]);
            if let Some(replacement) = replacement {
                changed.get_or_insert_with(|| input[..at].to_vec()).extend(replacement);
            } else if let Some(changed) = &mut changed {
                changed.extend(&input[at..at + length]);
            }
            at += length;
        }
        changed
    }

    /// Reads to the end of a line or a body. Returns how far that is, and any replacement.
    fn read_part(&mut self, input: &[u8]) -> (usize, Option<Vec<u8>>) {
        let available = input.len() as u64;
        let (length, next) = match self.place {
            Place::Unknown => (available, Place::Unknown),
            Place::Body(left) if left > available => (available, Place::Body(left - available)),
            Place::Body(left) => (left, Place::RequestLine),
            Place::Chunk(left) if left > available => (available, Place::Chunk(left - available)),
            Place::Chunk(left) => (left, Place::ChunkSize),
            _ => return self.read_line(input),
        };
        self.place = next;
        (length as usize, None)
    }

    fn read_line(&mut self, input: &[u8]) -> (usize, Option<Vec<u8>>) {
        let end = memchr::memchr(b'\n', input);
        let part = end.map_or(input, |end| &input[..=end]);
        let is_request_line = self.place == Place::RequestLine;
        let is_raw = |bytes: &[u8]| {
            is_request_line && bytes.iter().any(|byte| RawTarget::needs_escape(*byte))
        };
        if end.is_none() {
            self.line_start.extend(part);
            if self.line_start.len() > MAX_HEAD {
                *self = Self { place: Place::Unknown, line_start: Vec::new() };
            }
            return (part.len(), is_raw(part).then(|| RawTarget::escape(part)));
        }
        let mut joined = std::mem::take(&mut self.line_start);
        if !joined.is_empty() {
            joined.extend(part);
        }
        let line = if joined.is_empty() { part } else { &joined };
        self.place = self.place.after(line.trim_ascii_end()).unwrap_or(Place::Unknown);
        let replacement = is_raw(line).then(|| {
            let target = line.split(|byte| *byte == b' ').nth(1).unwrap_or_default();
            [&RawTarget::escape(part), HEADER.as_bytes(), b": ", target, b"\r\n"].concat()
        });
        (part.len(), replacement)
    }
}

impl Place {
    /// `None` if what follows may not be HTTP/1.1.
    fn after(self, line: &[u8]) -> Option<Self> {
        Some(match self {
            Self::RequestLine | Self::Trailers if line.is_empty() => Self::RequestLine,
            Self::RequestLine if line.starts_with(b"CONNECT ") || line.starts_with(b"PRI ") => {
                return None;
            }
            Self::RequestLine => Self::Headers(BodyKind::Sized(0)),
            Self::Headers(BodyKind::Chunked) if line.is_empty() => Self::ChunkSize,
            Self::Headers(BodyKind::Sized(0)) if line.is_empty() => Self::RequestLine,
            Self::Headers(BodyKind::Sized(length)) if line.is_empty() => Self::Body(length),
            Self::Headers(body) => Self::Headers(body.after_header(line)?),
            Self::ChunkSize => {
                let digits = str::from_utf8(line).ok()?.split(';').next()?.trim();
                match u64::from_str_radix(digits, 16).ok()? {
                    0 => Self::Trailers,
                    size => Self::Chunk(size.checked_add(2)?),
                }
            }
            other => other,
        })
    }
}

impl BodyKind {
    fn after_header(self, line: &[u8]) -> Option<Self> {
        let (name, value) = line.split_at(memchr::memchr(b':', line)?);
        if name.eq_ignore_ascii_case(b"upgrade") {
            None
        } else if name.eq_ignore_ascii_case(b"transfer-encoding") {
            Some(Self::Chunked)
        } else if name.eq_ignore_ascii_case(b"content-length") && self != Self::Chunked {
            Some(Self::Sized(str::from_utf8(&value[1..]).ok()?.trim().parse().ok()?))
        } else {
            Some(self)
        }
    }
}

impl<S> Lenient<S> {
    pub(crate) fn new(stream: S) -> Self {
        Self { stream, framing: Framing::default(), unread: Bytes::new() }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Lenient<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            let before = buffer.filled().len();
            ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
            let Some(changed) = self.framing.read(&buffer.filled()[before..]) else {
                return Poll::Ready(Ok(()));
            };
            buffer.set_filled(before);
            self.unread = changed.into();
        }
        let length = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread[..length]);
        self.unread.advance(length);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Lenient<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_request_lines_change_however_the_bytes_arrive() {
        let sized = "POST /a HTTP/1.1\r\nEtag: \"x\"\r\nContent-Length: 10\r\n\r\nGET /<> \r\n";
        let chunked = "PUT /b HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n4;x\r\n\"\r\n>\r\n0\r\nt: <\r\n\r\n";
        let raw = "GET /c?q=\"a\">1 HTTP/1.1\r\n\r\n";
        let escaped = "GET /c?q=%22a%22%3E1 HTTP/1.1\r\npaceline-raw-target: /c?q=\"a\">1\r\n\r\n";
        let upgrade = "GET / HTTP/1.1\r\nUpgrade: websocket\r\n\r\n";
        let input = [raw, sized, raw, chunked, raw, upgrade, raw].concat();
        let expected = [escaped, sized, escaped, chunked, escaped, upgrade, raw].concat();
        for size in 1..=input.len() {
            let mut framing = Framing::default();
            let pieces = input.as_bytes().chunks(size);
            let output: Vec<u8> =
                pieces.flat_map(|piece| framing.read(piece).unwrap_or(piece.to_vec())).collect();
            assert_eq!(String::from_utf8(output).unwrap(), expected, "in pieces of {size}");
        }
    }

    #[test]
    fn a_header_cannot_name_another_target() {
        for (raw, is_kept) in [("http://a.test/x?q=>", true), ("/admin?q=>", false)] {
            let request = Request::get("http://a.test/x?q=%3E").header(HEADER, raw);
            let mut request = request.body(()).unwrap();
            keep_raw_target(&mut request);
            assert_eq!(request.extensions().get::<RawTarget>().is_some(), is_kept);
            assert!(request.headers().is_empty());
        }
    }
}
