//! Reads as much of a response as its meaning needs, and hands on the rest as it comes.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::FutureExt;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use paceline_core::MAX_SIGNAL_BODY;
use paceline_core::judge::Judgement;
use paceline_core::judge::MAX_UNNAMED_REFUSAL;

use crate::coding::{self, Undecodable};
use crate::queue::Slot;
use crate::silence::unless_silent;
use crate::{ApiError, BoxError, Verdict};

/// A successful JSON body longer than this is a result, not an error in disguise.
const MAX_DISGUISE: usize = 64 * 1024;
/// How long a success of unknown length is watched before it is taken for a stream.
const STREAM_PATIENCE: Duration = Duration::from_millis(20);
const LEAST_WAIT_TOLD: Duration = Duration::from_millis(10);

/// How a call went. The layer and the middleware put it in each response's extensions.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// What the response means.
    pub verdict: Verdict,
    /// The API's own account of an error.
    pub api: ApiError,
    /// How many attempts were made.
    pub attempts: usize,
    /// The response is an error, and yet the write may have been carried out.
    pub outcome_unknown: bool,
    /// The time spent in the queue and between attempts.
    pub waited: Duration,
    /// It is a failure that was retried so often that the caller should not go on.
    pub retries_are_spent: bool,
    #[cfg_attr(not(feature = "client"), expect(dead_code, reason = "only the client has a judge"))]
    pub(crate) judgement: Option<Box<Judgement>>,
}

impl Report {
    /// Whether a retry by the caller would multiply those made already, or could repeat a write.
    /// A caller with an idempotency key of its own may retry a write whose outcome is unknown.
    pub fn forbids_retry(&self, has_own_key: bool) -> bool {
        self.retries_are_spent || (self.outcome_unknown && !has_own_key)
    }

    /// The response header that tells a caller of its wait, in seconds, if it had one to speak of.
    #[doc(hidden)]
    pub fn wait_header(&self) -> Option<(HeaderName, HeaderValue)> {
        if self.waited < LEAST_WAIT_TOLD {
            return None;
        }
        let seconds = format!("{:.3}", self.waited.as_secs_f64());
        Some((HeaderName::from_static("paceline-waited"), seconds.parse().ok()?))
    }
}

/// A response's body. Its request counts as in flight until it ends or is dropped.
pub struct ResponseBody<B> {
    /// What has been read already.
    pub(crate) start: Bytes,
    trailers: Option<HeaderMap>,
    rest: Option<Pin<Box<B>>>,
    pub(crate) slot: Option<Box<Slot>>,
    pub(crate) flaw: Option<Flaw>,
}

/// Why a body that has ended is not all there.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Flaw {
    BrokeOff,
    /// It is over the limit once it is decompressed.
    TooLarge,
}

/// How much of a body is read within the attempt, so that a break in it is retried.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ReadMode {
    /// Only what may hold a refusal.
    Enough,
    /// Whatever the transport has at hand.
    Given,
    /// All of it, up to this many bytes.
    #[cfg_attr(not(feature = "client"), expect(dead_code))]
    Whole(usize),
}

impl<B> ResponseBody<B>
where
    B: Body<Data = Bytes>,
    B::Error: Into<BoxError>,
{
    pub(crate) async fn read(
        (status, headers): (StatusCode, &HeaderMap),
        mut body: Pin<Box<B>>,
        reading: ReadMode,
        timeout: Duration,
    ) -> Result<Self, BoxError> {
        let (most, is_stream) = bytes_to_read(status, headers, body.size_hint().exact(), reading);
        let (mut first, mut more, mut trailers) = (Bytes::new(), BytesMut::new(), None);
        let mut ended = body.is_end_stream();
        let watch_until = is_stream.then(|| tokio::time::Instant::now() + STREAM_PATIENCE);
        while !ended && first.len() + more.len() < most {
            let frame = match watch_until {
                Some(until) => match tokio::time::timeout_at(until, body.frame()).await {
                    Ok(frame) => frame,
                    Err(_) => break,
                },
                None if reading == ReadMode::Given => match body.frame().now_or_never() {
                    Some(frame) => frame,
                    None => break,
                },
                None => unless_silent(timeout, body.frame()).await?,
            };
            match frame.transpose().map_err(Into::into)?.map(Frame::into_data) {
                // Most bodies come in one piece, which is then never copied.
                Some(Ok(data)) if first.is_empty() && more.is_empty() => first = data,
                Some(Ok(data)) => {
                    more.extend_from_slice(&std::mem::take(&mut first));
                    more.extend_from_slice(&data);
                }
                Some(Err(frame)) => trailers = frame.into_trailers().ok(),
                None => ended = true,
            }
            ended |= body.is_end_stream();
        }
        Ok(Self {
            start: if more.is_empty() { first } else { more.freeze() },
            trailers,
            rest: (!ended).then_some(body),
            slot: None,
            flaw: None,
        })
    }

    pub(crate) fn broken_off() -> Self {
        Self {
            start: Bytes::new(),
            trailers: None,
            rest: None,
            slot: None,
            flaw: Some(Flaw::BrokeOff),
        }
    }

    /// Undoes the compression of a whole body, and takes it out of the headers.
    pub(crate) fn decompress(
        &mut self,
        headers: &mut HeaderMap,
        max: usize,
    ) -> Result<(), BoxError> {
        if self.start.is_empty() || self.rest.is_some() {
            return Ok(());
        }
        match coding::decode_whole(headers, &self.start, max) {
            Ok(None) => return Ok(()),
            Ok(Some(plain)) => self.start = plain.into(),
            Err(Undecodable::TooLarge) => {
                (self.start, self.flaw) = (Bytes::new(), Some(Flaw::TooLarge))
            }
            Err(damaged) => return Err(damaged.into()),
        }
        headers.remove(header::CONTENT_ENCODING);
        headers.remove(header::CONTENT_LENGTH);
        Ok(())
    }

    pub(crate) fn is_whole(&self) -> bool {
        self.rest.is_none() && self.flaw != Some(Flaw::TooLarge)
    }
}

/// How much of a body to read within the attempt, and whether it may be a stream with no end.
pub(crate) fn bytes_to_read(
    status: StatusCode,
    headers: &HeaderMap,
    length: Option<u64>,
    reading: ReadMode,
) -> (usize, bool) {
    let is_error = status.as_u16() >= 400;
    let is_short = length.is_some_and(|length| length <= MAX_UNNAMED_REFUSAL as u64);
    let (most, is_stream) = match reading {
        ReadMode::Given => (usize::MAX, false),
        ReadMode::Whole(most) => (most, false),
        // These hold no refusal, and the caller must see them even if their bodies break off.
        ReadMode::Enough if matches!(status.as_u16(), 201 | 202) => (0, false),
        ReadMode::Enough if is_error => (MAX_SIGNAL_BODY, is_event_stream(headers)),
        ReadMode::Enough if is_short => (MAX_UNNAMED_REFUSAL, false),
        ReadMode::Enough if !is_json(headers) => (0, false),
        ReadMode::Enough => (MAX_DISGUISE, length.is_none()),
    };
    let is_result = !is_error && length.is_some_and(|length| length > most as u64);
    (if is_result { 0 } else { most }, is_stream)
}

pub(crate) fn is_event_stream(headers: &HeaderMap) -> bool {
    let kind = headers.get(header::CONTENT_TYPE);
    kind.is_some_and(|it| it.as_bytes().starts_with(b"text/event-stream"))
}

fn is_json(headers: &HeaderMap) -> bool {
    let value = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let kind = value.and_then(|value| value.split(';').next()).unwrap_or_default().trim_end();
    kind.ends_with("/json") || kind.ends_with("+json")
}

impl<B> Body for ResponseBody<B>
where
    B: Body<Data = Bytes>,
{
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        if !self.start.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.start)))));
        }
        if let Some(trailers) = self.trailers.take() {
            return Poll::Ready(Some(Ok(Frame::trailers(trailers))));
        }
        let frame = match &mut self.rest {
            Some(rest) => ready!(rest.as_mut().poll_frame(cx)),
            None => None,
        };
        if let (Some(Ok(frame)), Some(slot)) = (&frame, &mut self.slot) {
            frame.data_ref().inspect(|data| slot.on_data(data));
        }
        if !matches!(frame, Some(Ok(_))) || self.is_end_stream() {
            (self.rest, self.slot) = (None, None);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        let is_drained = self.rest.as_ref().is_none_or(|rest| rest.is_end_stream());
        self.start.is_empty() && self.trailers.is_none() && is_drained
    }

    fn size_hint(&self) -> SizeHint {
        let rest = self.rest.as_ref().map_or(SizeHint::with_exact(0), |rest| rest.size_hint());
        match self.trailers {
            // A stated length would leave no room for trailers in HTTP/1.1.
            Some(_) => SizeHint::new(),
            None => rest + SizeHint::with_exact(self.start.len() as u64),
        }
    }
}

impl<B> std::fmt::Debug for ResponseBody<B> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
