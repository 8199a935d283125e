//! Tells a bad record from a bad job, so that a wrong URL or key does not burn through the input.

use std::time::{Duration, SystemTime};

use http::{Method, StatusCode};
use paceline::{Error, ErrorKind};

/// This many suspect outcomes in a row are the job's fault rather than the records'.
const RUN: u32 = 10;
/// Each answer to a write that shows nothing leaves a record in doubt, so fewer are borne.
const RUN_OF_UNKNOWN_ANSWERS: u32 = 3;

/// Why a job stopped before its end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Halt {
    /// It was asked to.
    Interrupted,
    /// A limit or an outage would have held it for too long.
    Paused {
        /// The cause.
        why: String,
        /// When to carry on.
        until: SystemTime,
    },
    /// Something must be mended first.
    Failed(String),
    /// The API's answers cannot be understood until the user says what a success looks like.
    Inconclusive(String),
}

/// What one outcome means for its record and for the job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Finding {
    /// The record was not carried out and is not to blame, so it is still to be sent.
    pub is_pending: bool,
    /// The record may not be to blame. That is settled by what follows it.
    pub is_suspect: bool,
    /// Nothing more should be sent.
    pub must_stop: bool,
}

/// Watches a job's outcomes.
#[derive(Debug)]
pub struct Watch {
    has_one_credential: bool,
    has_succeeded: bool,
    run: u32,
    /// The last error, for as long as every outcome has been a 404 or a 405.
    missing: Option<Option<String>>,
    blames_the_run: bool,
    halt: Option<Halt>,
}

impl Watch {
    /// With `has_one_credential`, a 401 is about every request and not just one.
    pub fn new(has_one_credential: bool) -> Self {
        Self {
            has_one_credential,
            has_succeeded: false,
            run: 0,
            missing: Some(None),
            blames_the_run: false,
            halt: None,
        }
    }

    /// Takes note of a request's outcome: its error, or `None` for a success.
    pub fn observe(&mut self, method: &Method, error: Option<&Error>) -> Finding {
        let is_missing = |error: &&Error| {
            error.status().is_some_and(|status| matches!(status.as_u16(), 404 | 405))
        };
        self.missing =
            self.missing.take().and(error.filter(is_missing)).map(|error| Some(error.to_string()));
        let Some(error) = error else {
            (self.run, self.has_succeeded) = (0, true);
            return Finding::default();
        };
        let is_unauthorized = error.effective_status() == Some(StatusCode::UNAUTHORIZED);
        let pending = |must_stop| Finding { is_pending: true, is_suspect: false, must_stop };
        let is_suspect = match (error.kind(), error.retry_at()) {
            (ErrorKind::Stopped, _) => return pending(false),
            (ErrorKind::RateLimited, until)
            | (ErrorKind::Server | ErrorKind::Transport, until @ Some(_)) => {
                // Other routes and origins may still be open, and this one's records return at once.
                let until = until.unwrap_or_else(|| SystemTime::now() + Duration::from_secs(60));
                self.halt(Halt::Paused { why: error.to_string(), until });
                return pending(false);
            }
            (ErrorKind::Unreachable, _) => return self.fail(error, pending(false)),
            (ErrorKind::OutOfCredit | ErrorKind::Store, _) => {
                return self.fail(error, pending(true));
            }
            (ErrorKind::Auth, _) if is_unauthorized && self.has_one_credential => {
                return self.fail(error, pending(true));
            }
            (ErrorKind::Auth, _) => is_unauthorized || !self.has_succeeded || !method.is_safe(),
            (ErrorKind::NotFound, _) => {
                method == Method::POST || !(method.is_safe() || self.has_succeeded)
            }
            (ErrorKind::Validation, _) => error.status() == Some(StatusCode::METHOD_NOT_ALLOWED),
            (ErrorKind::UnknownOutcome | ErrorKind::Server | ErrorKind::Transport, _) => true,
            (ErrorKind::Conflict, _) => error.is_transient(),
            (ErrorKind::Invalid, _) => !self.has_succeeded,
            _ => false,
        };
        self.count(is_suspect, RUN, error)
    }

    /// Takes note of an answer that did not show what happened, such as a sign-in page.
    pub fn observe_unknown(&mut self, method: &Method, why: &str) -> Finding {
        self.missing = None;
        self.count(true, if method.is_safe() { RUN } else { RUN_OF_UNKNOWN_ANSWERS }, &why)
    }

    fn count(&mut self, is_suspect: bool, limit: u32, last: &dyn std::fmt::Display) -> Finding {
        self.run = if is_suspect { self.run + 1 } else { 0 };
        let must_stop = self.run >= limit;
        if must_stop {
            self.blames_the_run = true;
            self.halt(Halt::Failed(format!(
                "{} requests in a row went wrong. The last: {last}",
                self.run
            )));
        }
        Finding { is_pending: false, is_suspect, must_stop }
    }

    fn fail(&mut self, error: &Error, finding: Finding) -> Finding {
        self.halt(Halt::Failed(error.to_string()));
        finding
    }

    /// At the end of a short job: blames the URL if nothing but 404s and 405s came back.
    pub fn blame_missing_url(&mut self) {
        if let Some(Some(error)) = self.missing.take().filter(|_| self.run > 0) {
            self.blames_the_run = true;
            self.halt(Halt::Failed(format!("the URL seems to be wrong. {error}")));
        }
    }

    /// Records a reason to stop. The first failure outranks any other reason.
    pub fn halt(&mut self, halt: Halt) {
        let is_graver = match (&self.halt, &halt) {
            (None, _) => true,
            (Some(Halt::Failed(_) | Halt::Inconclusive(_)), _) => false,
            (Some(_), other) => matches!(other, Halt::Failed(_) | Halt::Inconclusive(_)),
        };
        if is_graver {
            self.halt = Some(halt);
        }
    }

    /// Whether the job stopped over a run of suspect outcomes, whose records are then still to send.
    pub fn blames_the_run(&self) -> bool {
        self.blames_the_run
    }

    /// Why the job stopped, if it did.
    pub fn into_halt(self) -> Option<Halt> {
        self.halt
    }
}
