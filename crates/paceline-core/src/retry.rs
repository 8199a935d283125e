//! Whether a request is sent again.

use std::time::Duration;

use http::Method;

use crate::backoff::{Jitter, backoff};
use crate::signal::values::to_duration;
use crate::{KeyPromise, Preset, Signal, Verdict};

/// A request that the server fails this often is the cause itself, whatever the preset allows.
const MOST_FAILURES: u32 = 5;

/// What became of one attempt.
#[derive(Clone, Copy, Debug)]
pub enum Outcome<'a> {
    /// A response came back.
    Answered(&'a Signal),
    /// It may have reached the server, but no whole response came back.
    Lost,
    /// It never left, because no connection could be made.
    Unreachable,
    /// The caller stopped waiting for it after it had left.
    Abandoned,
    /// The caller gave the permit back without sending anything.
    Unused,
}

/// Whether doing a request twice is harmless.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repeat {
    /// It is, as RFC 9110 promises for every method but POST and PATCH.
    Harmless,
    /// It is while the API remembers the request's idempotency key.
    Keyed(KeyPromise),
    /// It could store a record twice.
    Harmful,
}

impl Repeat {
    /// For a request with this method, to an API that makes this promise about keys.
    pub fn of(method: &Method, promise: Option<KeyPromise>) -> Self {
        match promise {
            _ if method.is_idempotent() => Self::Harmless,
            Some(promise) => Self::Keyed(promise),
            None => Self::Harmful,
        }
    }
}

/// What to do after an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// The outcome is final.
    Finish,
    /// Ask the quota for another permit after this long. The quota adds any pause of its own.
    Again(Duration),
}

/// One request's attempts so far.
///
/// ```
/// use std::time::Duration;
/// use paceline_core::{Attempts, Next, Outcome, Preset, Repeat};
///
/// let mut write = Attempts::new(Repeat::Harmful, Preset::Interactive, 1);
/// assert_eq!(write.after(Duration::ZERO, Outcome::Lost, false), Next::Finish);
/// assert!(write.is_in_doubt());
/// ```
#[derive(Clone, Debug)]
pub struct Attempts {
    repeat: Repeat,
    preset: Preset,
    retries: u32,
    refusals: u32,
    failures: u32,
    waits: u32,
    /// When an attempt first ended with no word on whether the server did the work.
    doubt_since: Option<Duration>,
    /// The server has said that such an attempt is still running.
    still_running: bool,
    jitter: Jitter,
}

impl Attempts {
    /// A request that has not been sent. `seed` drives its jitter.
    pub fn new(repeat: Repeat, preset: Preset, seed: u64) -> Self {
        Self {
            repeat,
            preset,
            retries: preset.retries(),
            refusals: 0,
            failures: 0,
            waits: 0,
            doubt_since: None,
            still_running: false,
            jitter: Jitter(seed),
        }
    }

    /// Replaces the preset's number of retries.
    pub fn with_retries(self, retries: u32) -> Self {
        Self { retries, ..self }
    }

    /// Whether a write may or may not have been done.
    pub fn is_in_doubt(&self) -> bool {
        self.doubt_since.is_some() && self.repeat != Repeat::Harmless
    }

    /// Whether the request could be sent again if its answer were lost.
    pub fn may_repeat(&self) -> bool {
        self.repeat != Repeat::Harmful
    }

    /// Whether an attempt may leave at `now`. A key may have expired during the wait.
    pub fn may_send(&self, now: Duration) -> bool {
        match (self.repeat, self.doubt_since) {
            (Repeat::Harmless, _) | (_, None) => true,
            (Repeat::Harmful, Some(_)) => false,
            (Repeat::Keyed(promise), Some(since)) => {
                let span = if self.still_running { promise.lock } else { promise.lifetime };
                now.saturating_sub(since) < span
            }
        }
    }

    /// Decides what follows an attempt that left at `sent`. `outage` says that the quota has
    /// stopped all requests because the API is failing.
    pub fn after(&mut self, sent: Duration, outcome: Outcome, outage: bool) -> Next {
        let signal = match outcome {
            Outcome::Answered(signal) => Some(signal),
            _ => None,
        };
        let verdict = signal.map(|signal| signal.verdict);
        match (outcome, verdict) {
            (Outcome::Lost | Outcome::Abandoned, _) | (_, Some(Verdict::Server)) => {
                self.doubt_since.get_or_insert(sent);
            }
            (_, Some(Verdict::InProgress)) => {
                self.doubt_since.get_or_insert(sent);
                self.still_running = true;
            }
            // With the key honoured, these are the first attempt's own result.
            (_, Some(Verdict::Accepted | Verdict::Validation | Verdict::Conflict)) => {
                self.doubt_since = None;
            }
            _ => {}
        }
        if verdict == Some(Verdict::InProgress) && self.repeat == Repeat::Harmful {
            // The API has just shown that it honours the key.
            self.repeat = Repeat::Keyed(KeyPromise::USUAL);
        }
        let released = self.is_in_doubt() && signal.is_some_and(|signal| signal.key_released);
        if released || !self.may_send(sent) || signal.is_some_and(|signal| !signal.retry) {
            return Next::Finish;
        }
        if verdict == Some(Verdict::Throttled) {
            self.refusals += 1;
            return self.again_if(self.refusals <= self.retries, 0.0);
        }

        // A job waits out an outage, which is no fault of the request that happens to probe it.
        let is_down = signal.is_none_or(|signal| signal.status.as_u16() > 500);
        if outage && is_down && self.preset == Preset::Background && self.retries > 0 {
            return Next::Again(Duration::ZERO);
        }
        let is_busy = matches!(verdict, Some(Verdict::InProgress | Verdict::Contention));
        let (count, most) = match is_busy {
            true => (&mut self.waits, self.retries),
            false => (&mut self.failures, self.retries.min(MOST_FAILURES)),
        };
        let hint = signal.and_then(|signal| signal.wait).map(|wait| wait.as_secs_f64());
        let wait = backoff(hint, *count, self.preset.cap().min(30.0));
        *count += 1;
        let allowed = *count <= most;
        let wait = self.jitter.stretch(wait, hint.is_some());
        self.again_if(allowed, wait)
    }

    fn again_if(&self, allowed: bool, wait: f64) -> Next {
        if allowed { Next::Again(to_duration(wait)) } else { Next::Finish }
    }
}
