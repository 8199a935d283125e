//! The answers that the proxy gives itself. Each is labelled with `Paceline-Error`.

use http::{HeaderValue, Response, StatusCode, header};
use http_body_util::{Either, Full};
use paceline::{Error, ErrorKind};

use crate::headers::forbid_retry;
use crate::metrics::Ending;

pub(crate) type ReplyBody =
    Either<paceline::ResponseBody<hyper::body::Incoming>, Full<bytes::Bytes>>;
pub(crate) type Reply = Response<ReplyBody>;

#[derive(Clone)]
pub(crate) struct Refusal {
    status: StatusCode,
    code: &'static str,
    pub(crate) message: String,
    retry_after_s: Option<u64>,
    pub(crate) ending: Ending,
    pub(crate) attempts: usize,
}

impl Refusal {
    pub(crate) fn new(status: StatusCode, code: &'static str, message: &str) -> Self {
        Self {
            status,
            code,
            message: message.into(),
            retry_after_s: None,
            ending: Ending::Denied,
            attempts: 0,
        }
    }

    pub(crate) fn into_reply(self) -> Reply {
        let message = format!("paceline proxy: {}", self.message);
        let body = serde_json::json!({"error": {"type": "paceline", "code": self.code, "message": message}});
        let mut reply = Response::new(Either::Right(Full::from(body.to_string())));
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
        if self.attempts > 1 || self.retry_after_s.is_none() {
            forbid_retry(headers);
        }
        reply
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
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
        tracing::info!(code, %error, "answered by the proxy");
        Self {
            status,
            code,
            message: error.to_string(),
            retry_after_s: wait.map(|wait| wait.max(1)),
            ending,
            attempts: error.attempts().len(),
        }
    }
}
