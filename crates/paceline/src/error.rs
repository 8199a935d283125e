//! The one error type.

use std::fmt;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::StatusCode;
use paceline_json::{self as json, RawJson};

use crate::{ApiError, Verdict};

/// Why a call did not succeed. Every secret in it is masked.
///
/// ```
/// use paceline::{Error, ErrorKind};
///
/// fn advice(error: &Error) -> String {
///     match error.kind() {
///         ErrorKind::RateLimited => format!("come back in {:?}", error.retry_after()),
///         ErrorKind::Validation => format!("fix {:?}", error.api().fields),
///         ErrorKind::UnknownOutcome => "look before sending it again".into(),
///         _ => error.to_string(),
///     }
/// }
/// ```
pub struct Error(pub(crate) Box<Details>);

pub(crate) struct Details {
    pub(crate) kind: ErrorKind,
    pub(crate) message: String,
    pub(crate) retry_at: Option<SystemTime>,
    pub(crate) is_repeatable: bool,
    pub(crate) is_transient: bool,
    /// The last response was a limit's refusal.
    pub(crate) was_refused: bool,
    pub(crate) effective_status: Option<StatusCode>,
    pub(crate) api: ApiError,
    pub(crate) response: Option<http::Response<Bytes>>,
    pub(crate) attempts: Vec<Attempt>,
}

/// The kinds of [`Error`]. Only after `UnknownOutcome` may a POST or PATCH have been carried out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A limit will not allow the request soon enough. [`Error::retry_at`] says when it will.
    RateLimited,
    /// The request costs more than the whole limit.
    TooLarge,
    /// A billing or plan allowance is spent.
    OutOfCredit,
    /// The credential is missing, wrong or not allowed to do this.
    Auth,
    /// The API rejected the request's content. [`Error::api`] has the details.
    Validation,
    /// There is nothing at this URL.
    NotFound,
    /// The request clashes with stored data.
    Conflict,
    /// The server failed, or stayed down.
    Server,
    /// The address has never answered, after several tries, or a certificate was turned down.
    Unreachable,
    /// No response came: the connection failed, broke or timed out.
    Transport,
    /// A write may or may not have been carried out, and sending it again could repeat it.
    UnknownOutcome,
    /// The deadline passed.
    Deadline,
    /// [`Pacer::stop`](crate::Pacer::stop) was called.
    Stopped,
    /// The shared store refused this process, or it failed and is [required](crate::Builder::require_store).
    Store,
    /// The request could not be made: a bad URL, header, body or redirect.
    Invalid,
    /// This machine could not keep the request's body for a retry, as when its disk is full.
    Io,
}

/// One attempt at a request.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attempt {
    /// When it left, from the start of the call.
    pub started: Duration,
    /// The status, if a response came.
    pub status: Option<StatusCode>,
    /// What went wrong, if no whole response came.
    pub failure: Option<String>,
    /// Whether that was a timeout.
    pub timed_out: bool,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details {
            kind,
            message: message.into(),
            retry_at: None,
            is_repeatable: false,
            is_transient: false,
            was_refused: false,
            effective_status: None,
            api: ApiError::default(),
            response: None,
            attempts: Vec::new(),
        }))
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// What kind of error it is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// When to come back, if a limit or an outage says.
    pub fn retry_at(&self) -> Option<SystemTime> {
        self.0.retry_at
    }

    /// How long until [`retry_at`](Self::retry_at).
    pub fn retry_after(&self) -> Option<Duration> {
        let left = self.0.retry_at?.duration_since(SystemTime::now());
        Some(left.unwrap_or_default())
    }

    /// Whether the same request, with the same idempotency key, can be sent again without harm.
    pub fn is_repeatable(&self) -> bool {
        self.0.is_repeatable
    }

    /// The API's own code, message and field details.
    pub fn api(&self) -> &ApiError {
        &self.0.api
    }

    /// The last response, with up to 256 KiB of its body.
    pub fn response(&self) -> Option<&http::Response<Bytes>> {
        self.0.response.as_ref()
    }

    /// The last response's status.
    pub fn status(&self) -> Option<StatusCode> {
        Some(self.response()?.status())
    }

    /// The status that the last response stands for. That differs for an error inside a 2xx.
    pub fn effective_status(&self) -> Option<StatusCode> {
        self.0.effective_status
    }

    /// Whether the last response said that the same request could succeed later.
    pub fn is_transient(&self) -> bool {
        self.0.is_transient
    }

    /// The body with which a proxy or a package answers in the API's place. It has the shape that
    /// most SDKs expect of an error.
    #[doc(hidden)]
    pub fn json_body(code: &str, message: &str) -> String {
        let error = serde_json::json!({"type": "paceline", "code": code, "message": message});
        serde_json::json!({ "error": error }).to_string()
    }

    /// Every attempt that was made, in order.
    pub fn attempts(&self) -> &[Attempt] {
        &self.0.attempts
    }
}

impl ErrorKind {
    pub(crate) fn of(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Throttled => Self::RateLimited,
            Verdict::TooLarge => Self::TooLarge,
            Verdict::OutOfCredit => Self::OutOfCredit,
            Verdict::Auth => Self::Auth,
            Verdict::Validation => Self::Validation,
            Verdict::NotFound => Self::NotFound,
            Verdict::Conflict | Verdict::InProgress | Verdict::Contention => Self::Conflict,
            Verdict::Accepted => Self::Invalid,
            _ => Self::Server,
        }
    }
}

impl ErrorKind {
    /// The name by which the Python and Node packages know it.
    #[doc(hidden)]
    pub fn name(self) -> &'static str {
        match self {
            Self::RateLimited => "RateLimited",
            Self::TooLarge => "TooLarge",
            Self::OutOfCredit => "OutOfCredit",
            Self::Auth => "Auth",
            Self::Validation => "Validation",
            Self::NotFound => "NotFound",
            Self::Conflict => "Conflict",
            Self::Server => "Server",
            Self::Unreachable => "Unreachable",
            Self::Transport => "Transport",
            Self::UnknownOutcome => "UnknownOutcome",
            Self::Deadline => "Deadline",
            Self::Stopped => "Stopped",
            Self::Store => "Store",
            Self::Invalid => "Invalid",
            Self::Io => "Io",
        }
    }
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::RateLimited => "rate limited",
            Self::TooLarge => "too large for the limit",
            Self::OutOfCredit => "out of credit",
            Self::Auth => "not authorized",
            Self::Validation => "rejected",
            Self::NotFound => "not found",
            Self::Conflict => "conflict",
            Self::Server => "server error",
            Self::Transport => "no response",
            Self::Unreachable => "unreachable",
            Self::UnknownOutcome => "outcome unknown",
            Self::Deadline => "deadline passed",
            Self::Stopped => "stopped",
            Self::Store | Self::Io => "not sent",
            Self::Invalid => "invalid request",
        })
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { kind, message, api, attempts, .. } = &*self.0;
        write!(f, "{kind}")?;
        if !message.is_empty() {
            write!(f, ": {message}")?;
        }
        if let Some(status) = self.status() {
            write!(
                f,
                "{} HTTP {}",
                if message.is_empty() { ":" } else { "; last answer:" },
                status.as_u16()
            )?;
        }
        if *api != ApiError::default() {
            write!(f, ", {api}")?;
        } else if let Some(Ok(json)) = self.response().map(|it| json::parse(it.body()))
            && !json.is_blank()
        {
            // No member was recognised, but a person may still understand it.
            write!(f, ", {}", json::excerpt(json))?;
        }
        if attempts.len() > 1 {
            write!(f, " ({} attempts)", attempts.len())?;
        }
        Ok(())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Error")
            .field("kind", &self.0.kind)
            .field("message", &self.to_string())
            .field("attempts", &self.0.attempts)
            .finish_non_exhaustive()
    }
}

impl std::error::Error for Error {}

/// An error and its causes on one line. The chain itself is not kept, since it may hold secrets.
pub(crate) fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let mut parts: Vec<String> = causes(error).map(ToString::to_string).collect();
    // hyper's outermost error names only its own stage, such as "client error (Connect)".
    if parts.len() > 1 && parts[0].starts_with("client error (") {
        parts.remove(0);
    }
    parts.dedup();
    parts.join(": ")
}

/// An error, and then each of its causes.
pub(crate) fn causes<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |error| error.source())
}
