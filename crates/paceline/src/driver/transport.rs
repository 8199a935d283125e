//! What sends one attempt, and what its failures show about how far the request got.

use std::io;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Response};
use tokio::time::{Instant, timeout_at};

use crate::error::causes;
use crate::{Body, BoxError};

/// A timer that fires this late shows that the process itself was not running.
const MAX_TIMER_DELAY: Duration = Duration::from_millis(20);
/// Time for a process that has just woken to read what is waiting in its sockets.
const MIN_GRACE: Duration = Duration::from_secs(1);

/// Sends one attempt.
pub(crate) trait Transport: Send {
    type Body: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send;

    fn send(
        &mut self,
        headers: HeaderMap,
        body: Body,
    ) -> impl Future<Output = Result<Response<Self::Body>, Failure>> + Send;
}

/// An attempt that brought no whole response.
pub(crate) struct Failure {
    pub(crate) cause: BoxError,
    pub(crate) reach: Reach,
}

/// How far a failed attempt got.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    /// No connection could be made.
    NeverLeft,
    /// A connection ended before the request was written, or HTTP/2 says that it was not processed.
    Unprocessed,
    /// The server may have carried it out.
    Unknown,
}

impl Failure {
    pub(crate) fn of(cause: BoxError) -> Self {
        let reach = causes(&*cause).find_map(reach_shown_by).unwrap_or(Reach::Unknown);
        Self { cause, reach }
    }

    pub(crate) fn lost(cause: BoxError) -> Self {
        Self { cause, reach: Reach::Unknown }
    }

    pub(crate) fn is_timeout(&self) -> bool {
        causes(&*self.cause).any(|cause| io_kind(cause) == Some(io::ErrorKind::TimedOut))
    }
}

fn io_kind(error: &(dyn std::error::Error + 'static)) -> Option<io::ErrorKind> {
    error.downcast_ref::<io::Error>().map(io::Error::kind)
}

fn reach_shown_by(error: &(dyn std::error::Error + 'static)) -> Option<Reach> {
    #[cfg(feature = "hyper-errors")]
    {
        use hyper_util::client::legacy::Error as ClientError;
        if error.downcast_ref::<ClientError>().is_some_and(ClientError::is_connect) {
            return Some(Reach::NeverLeft);
        }
        // RFC 9113, section 8.7. h2 gives a GOAWAY only to the streams above the last one processed.
        let is_turned_away = |error: &h2::Error| {
            error.is_remote()
                && (error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM))
        };
        let is_unwritten = error.downcast_ref().is_some_and(hyper::Error::is_canceled);
        if is_unwritten || error.downcast_ref().is_some_and(is_turned_away) {
            return Some(Reach::Unprocessed);
        }
    }
    (io_kind(error) == Some(io::ErrorKind::ConnectionRefused)).then_some(Reach::NeverLeft)
}

/// Waits for the server, and fails after a silence of this length.
///
/// When a process wakes from Ctrl-Z or a paused machine, its timers fire before its sockets are
/// read. The answer may have been there all along, so that time does not count as silence.
pub(crate) async fn unless_silent<T>(
    limit: Duration,
    work: impl Future<Output = T>,
) -> io::Result<T> {
    let (mut work, mut deadline) = (pin!(work), Instant::now() + limit);
    for _ in 0..2 {
        if let Ok(done) = timeout_at(deadline, &mut work).await {
            return Ok(done);
        }
        let delay = deadline.elapsed();
        if delay <= MAX_TIMER_DELAY {
            break;
        }
        deadline = Instant::now() + delay.min(limit).max(MIN_GRACE);
    }
    Err(io::Error::new(io::ErrorKind::TimedOut, format!("timed out after {limit:?} of silence")))
}
