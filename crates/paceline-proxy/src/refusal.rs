//! The answers that the proxy gives itself. Each is labelled with `Paceline-Error`.

use http::{HeaderValue, Response, StatusCode, header};
use http_body_util::{Either, Full};
use paceline::{Error, ErrorKind};

use crate::headers::{drop_hop_by_hop, forbid_retry};
use crate::metrics::Ending;

/// SDKs try a request this often, so after as many attempts theirs would only multiply ours.
const USUAL_TRIES: usize = 3;

pub(crate) type ReplyBody =
    Either<paceline::ResponseBody<hyper::body::Incoming>, Full<bytes::Bytes>>;
pub(crate) type Reply = Response<ReplyBody>;

pub(crate) struct Refusal {
    status: StatusCode,
    code: &'static str,
    pub(crate) message: String,
    retry_after_s: Option<u64>,
    pub(crate) ending: Ending,
    pub(crate) attempts: usize,
    forbids_retry: bool,
    hangs_up: bool,
    /// The API's own refusal, to give in place of the proxy's.
    original: Option<Box<Response<bytes::Bytes>>>,
}

/// In a reply's extensions, it has the connection closed in place of that reply.
#[derive(Clone)]
pub(crate) struct HangUp;

impl Refusal {
    pub(crate) fn new(status: StatusCode, code: &'static str, message: &str) -> Self {
        Self {
            status,
            code,
            message: message.into(),
            retry_after_s: None,
            ending: Ending::Denied,
            attempts: 0,
            forbids_retry: true,
            hangs_up: false,
            original: None,
        }
    }

    /// Has the caller see a broken connection, as it would have with no proxy.
    pub(crate) fn hanging_up(self) -> Self {
        Self { hangs_up: true, ..self }
    }

    pub(crate) fn into_reply(self) -> Reply {
        if let Some(mut original) = self.original {
            drop_hop_by_hop(original.headers_mut());
            return original.map(|body| Either::Right(Full::from(body)));
        }
        let message = format!("paceline proxy: {}", self.message);
        let body = Error::json_body(self.code, &message);
        let mut reply = Response::new(Either::Right(Full::from(body)));
        if self.hangs_up {
            reply.extensions_mut().insert(HangUp);
        }
        *reply.status_mut() = self.status;
        let headers = reply.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert("paceline-error", HeaderValue::from_static(self.code));
        headers.extend(self.retry_after_s.map(|seconds| (header::RETRY_AFTER, seconds.into())));
        if self.status == StatusCode::UNAUTHORIZED {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        if self.status == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
            let challenge = HeaderValue::from_static("Basic realm=\"paceline\"");
            headers.insert(header::PROXY_AUTHENTICATE, challenge);
        }
        if self.forbids_retry {
            forbid_retry(headers);
        }
        reply
    }

    /// For a call that failed. See [`Upstream::is_transparent`](crate::Upstream::is_transparent).
    pub(crate) fn of(error: Error, is_transparent: bool) -> Self {
        let timed_out = error.attempts().last().is_some_and(|attempt| attempt.timed_out);
        let gateway = if timed_out { StatusCode::GATEWAY_TIMEOUT } else { StatusCode::BAD_GATEWAY };
        let (status, code, ending) = match error.kind() {
            ErrorKind::RateLimited | ErrorKind::Deadline => {
                (StatusCode::TOO_MANY_REQUESTS, "rate-limited", Ending::TurnedAway)
            }
            ErrorKind::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "too-large", Ending::Denied),
            ErrorKind::Invalid => (StatusCode::BAD_REQUEST, "bad-request", Ending::Denied),
            ErrorKind::Stopped => {
                (StatusCode::SERVICE_UNAVAILABLE, "shutting-down", Ending::TurnedAway)
            }
            ErrorKind::Store => (StatusCode::SERVICE_UNAVAILABLE, "store-down", Ending::TurnedAway),
            ErrorKind::Io => (StatusCode::SERVICE_UNAVAILABLE, "disk-failed", Ending::TurnedAway),
            ErrorKind::UnknownOutcome => (gateway, "outcome-unknown", Ending::Failed),
            ErrorKind::Server => (StatusCode::SERVICE_UNAVAILABLE, "upstream-down", Ending::Failed),
            _ => (gateway, "upstream-unreachable", Ending::Failed),
        };
        let wait = error.retry_after().filter(|_| error.kind() != ErrorKind::UnknownOutcome);
        let wait = wait
            .map(|wait| wait.as_secs_f64().ceil() as u64)
            .or((ending == Ending::TurnedAway).then_some(1));
        let is_unknown = error.kind() == ErrorKind::UnknownOutcome;
        let was_lost = error.attempts().last().is_some_and(|attempt| attempt.status.is_none());
        let is_hopeless = if is_unknown { !is_transparent } else { wait.is_none() };
        tracing::info!(code, %error, "answered by the proxy");
        Self {
            status,
            code,
            message: error.to_string(),
            retry_after_s: wait.map(|wait| wait.max(1)),
            ending,
            attempts: error.attempts().len(),
            forbids_retry: is_hopeless || error.attempts().len() >= USUAL_TRIES,
            hangs_up: is_transparent && is_unknown && was_lost && !timed_out,
            original: error.to_refusal().filter(|_| is_transparent).map(Box::new),
        }
    }
}
