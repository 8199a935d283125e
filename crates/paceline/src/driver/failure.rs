//! Builds a call's error, with every secret masked.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{HeaderValue, Response, header};
use paceline_core::{MAX_SIGNAL_BODY, Signal};

use super::Run;
use crate::Reason;
use crate::queue::AcquireError;
use crate::{ApiError, Error, ErrorKind, Secrets, Verdict};

impl Run<'_> {
    pub(super) fn secrets(&self) -> Secrets {
        let mut secrets = self.config.secrets.clone();
        secrets.add_headers_under(&self.call.headers, &self.profile);
        secrets.add_target(&self.call.target, &self.profile);
        secrets.add_likely_tokens(self.call.target.path);
        self.authorizer.add_secrets(&mut secrets);
        secrets
    }

    /// Keeps a masked copy of a response, in case it turns out to be the last.
    pub(super) fn remember<B>(&mut self, response: &Response<B>, plain: &[u8], signal: &Signal) {
        let secrets = self.secrets();
        // Masked before it is cut, so that no secret is left half showing.
        let reach = plain.len().min(2 * MAX_SIGNAL_BODY);
        let text = String::from_utf8_lossy(&plain[..reach]);
        let mut body = Bytes::from(secrets.mask(&text).into_owned());
        body.truncate(MAX_SIGNAL_BODY);
        let mut copy = Response::new(body);
        *copy.status_mut() = response.status();
        for (name, value) in response.headers() {
            let text = String::from_utf8_lossy(value.as_bytes());
            let value = HeaderValue::try_from(secrets.mask(&text).as_ref());
            let is_kept = ![header::SET_COOKIE, header::CONTENT_ENCODING, header::CONTENT_LENGTH]
                .contains(name);
            copy.headers_mut()
                .extend(value.ok().filter(|_| is_kept).map(|value| (name.clone(), value)));
        }
        // Read again from the masked copy, since a message is cut to length as it is read.
        let mut signal = signal.clone();
        if secrets.mask(&text) != text {
            let (status, now) = (signal.effective_status, SystemTime::now());
            signal.error =
                Signal::read(status, copy.headers(), copy.body(), now, &self.profile).error;
        }
        self.last = Some(Box::new((copy, signal)));
    }

    pub(super) fn masked_api(&self, mut api: ApiError) -> ApiError {
        if api == ApiError::default() {
            return api;
        }
        // JSON escapes can hide a secret from a search of the raw body.
        let secrets = self.secrets();
        let fields = api.fields.iter_mut().flat_map(|it| [&mut it.field, &mut it.message]);
        for text in fields.chain(&mut api.code).chain(&mut api.message) {
            *text = secrets.mask(text).into_owned();
        }
        api
    }

    /// The error for a response that will not be retried.
    pub(super) fn final_answer(&mut self, signal: &Signal, obstacle: Option<String>) -> Error {
        let mut error = self.error(ErrorKind::of(signal.verdict), &obstacle.unwrap_or_default());
        let paused = self.queue.status().wait.and_then(|(_, left)| left);
        let wait = signal
            .wait
            .into_iter()
            .chain(paused.filter(|_| signal.verdict == Verdict::Throttled))
            .max();
        error.0.retry_at = wait.map(|wait| SystemTime::now() + wait);
        error
    }

    /// Whatever else went wrong, a write that may have been carried out is reported as that.
    pub(super) fn error(&mut self, kind: ErrorKind, message: &str) -> Error {
        let kind = if self.attempts.is_in_doubt() { ErrorKind::UnknownOutcome } else { kind };
        let mut error = Error::new(kind, self.secrets().mask(message));
        error.0.is_repeatable = self.attempts.may_send(self.queue.now());
        if let Some((response, signal)) = self.last.take().map(|last| *last) {
            error.0.is_repeatable &= !signal.key_released;
            error.0.is_transient = signal.retry;
            error.0.was_refused = signal.throttled();
            error.0.effective_status = Some(signal.effective_status);
            error.0.api = self.masked_api(signal.error);
            error.0.response = Some(response);
        }
        error.0.attempts = std::mem::take(&mut self.history);
        error
    }

    pub(super) fn not_acquired(&mut self, why: AcquireError) -> Error {
        let cause = self.history.last().and_then(|last| last.failure.clone());
        let cause = cause.map(|cause| format!(" ({cause})")).unwrap_or_default();
        let down = if self.last.is_some() || cause.is_empty() {
            ErrorKind::Server
        } else {
            ErrorKind::Transport
        };
        let (kind, message, wait) = match why {
            AcquireError::TooLong(Reason::Outage, wait) => {
                (down, format!("{}{cause}", Reason::Outage), Some(wait))
            }
            AcquireError::TooLong(reason, wait) => {
                let message = match wait.as_secs_f64().ceil() {
                    long if long >= 7200.0 => {
                        format!("{reason}; come back in {:.1} hours", long / 3600.0)
                    }
                    short => format!("{reason}; come back in {short:.0} s"),
                };
                (ErrorKind::RateLimited, message, Some(wait))
            }
            AcquireError::Down(time) => {
                let message = format!("the API has been failing for {} s{cause}", time.as_secs());
                (down, message, Some(Duration::from_secs(30)))
            }
            AcquireError::Unreachable => (
                ErrorKind::Unreachable,
                format!("{} has never answered{cause}", self.call.target),
                None,
            ),
            AcquireError::Never { cost, limit } => (
                ErrorKind::TooLarge,
                format!("it costs {cost}, and the whole limit is {limit}"),
                None,
            ),
            AcquireError::Late => (ErrorKind::Deadline, "while waiting in the queue".into(), None),
            AcquireError::Store(error) => (ErrorKind::Store, error.to_string(), None),
            AcquireError::Stopped => (ErrorKind::Stopped, "it was not sent".into(), None),
        };
        if matches!(kind, ErrorKind::RateLimited | ErrorKind::Deadline) {
            self.log.iter().for_each(paceline_traffic::CallLog::turn_away);
        }
        let mut error = self.error(kind, &message);
        error.0.retry_at = wait.map(|wait| SystemTime::now() + wait);
        error
    }
}
