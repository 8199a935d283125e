//! Whether a request is sent again.

use std::time::Duration;

use http::Method;

use crate::backoff::{Jitter, backoff};
use crate::signal::values::to_duration;
use crate::{KeyPromise, Preset, Profile, Signal, Verdict};

/// A request that the server fails this often is the cause itself, whatever the preset allows.
const MOST_FAILURES: u32 = 5;
/// SDKs make two retries, so a request that has failed this often has had theirs.
const USUAL_TRIES: u32 = 3;
/// A model call is made again at most this often after an attempt that may have been paid for.
const MAX_PAID_REPEATS: u32 = 3;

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

/// Whether doing a request twice is harmless, and why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Idempotency {
    /// It only reads.
    Safe,
    /// It asks a model and stores nothing, though a second time may be paid for again.
    ModelCall,
    /// It writes, and a second time changes nothing, as RFC 9110 promises for PUT and DELETE.
    ByMethod,
    /// It is while the API remembers the request's idempotency key.
    ByKey(KeyPromise),
    /// It could store a record twice.
    None,
}

impl Idempotency {
    /// For a request with this method, to an API with this profile and promise about keys.
    pub fn of(method: &Method, profile: &Profile, promise: Option<KeyPromise>) -> Self {
        match promise {
            _ if method.is_safe() => Self::Safe,
            _ if profile.is_idempotent(method) => Self::ByMethod,
            Some(promise) => Self::ByKey(promise),
            None => Self::None,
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
/// use paceline_core::{Attempts, Next, Outcome, Idempotency, Preset};
///
/// let mut write = Attempts::new(Idempotency::None, Preset::Interactive, 1);
/// assert_eq!(write.after(Duration::ZERO, Outcome::Lost, false), Next::Finish);
/// assert!(write.is_in_doubt());
/// ```
#[derive(Clone, Debug)]
pub struct Attempts {
    idempotency: Idempotency,
    preset: Preset,
    retries: u32,
    refusals: u32,
    first_refused: Option<Duration>,
    /// The number of retries is the user's own.
    is_count_stated: bool,
    /// The wait that the last answer calls for, if it was a refusal.
    owed: Duration,
    /// Refusals that the quota did not pause for.
    strays: u32,
    failures: u32,
    most_failures: u32,
    waits: u32,
    /// When an attempt first ended with no word on whether the server did the work.
    doubt_since: Option<Duration>,
    /// The server has said that such an attempt is still running.
    still_running: bool,
    /// A retry was turned down, which may be the lost attempt's own doing.
    met_own_work: bool,
    /// Attempts that the server may have worked on, with no result to show for it.
    wasted: u32,
    jitter: Jitter,
}

impl Attempts {
    /// A request that has not been sent. `seed` drives its jitter.
    pub fn new(idempotency: Idempotency, preset: Preset, seed: u64) -> Self {
        Self {
            idempotency,
            preset,
            retries: preset.retries(),
            refusals: 0,
            first_refused: None,
            is_count_stated: false,
            owed: Duration::ZERO,
            strays: 0,
            failures: 0,
            most_failures: MOST_FAILURES,
            waits: 0,
            doubt_since: None,
            still_running: false,
            met_own_work: false,
            wasted: 0,
            jitter: Jitter(seed),
        }
    }

    /// Replaces the preset's number of retries.
    pub fn with_retries(self, retries: u32) -> Self {
        Self { retries, is_count_stated: true, ..self }
    }

    /// Leaves it to the caller to retry a failure. A refusal is still retried.
    pub fn forgo_retries_of_failures(&mut self) {
        self.most_failures = 0;
    }

    /// Whether it has failed as often as a client with its own retries would have let it.
    pub fn has_failed_often(&self) -> bool {
        self.failures.max(self.wasted) >= USUAL_TRIES
    }

    /// Whether it changes what the server stores.
    pub fn is_write(&self) -> bool {
        !matches!(self.idempotency, Idempotency::Safe | Idempotency::ModelCall)
    }

    /// Whether a write may or may not have been done.
    pub fn is_in_doubt(&self) -> bool {
        match self.idempotency {
            Idempotency::Safe | Idempotency::ModelCall => false,
            Idempotency::ByMethod => self.met_own_work,
            Idempotency::ByKey(_) | Idempotency::None => self.doubt_since.is_some(),
        }
    }

    /// Whether an attempt so far may have been carried out.
    pub fn may_have_run(&self) -> bool {
        self.doubt_since.is_some()
    }

    /// Whether this is a model call, and an earlier attempt may have been paid for.
    pub fn may_be_paid_already(&self) -> bool {
        self.idempotency == Idempotency::ModelCall && self.wasted > 0
    }

    /// Whether the request could be sent again if its answer were lost.
    pub fn may_repeat(&self) -> bool {
        self.idempotency != Idempotency::None
    }

    /// Whether an attempt may leave at `now`. A key may have expired during the wait.
    pub fn may_send(&self, now: Duration) -> bool {
        match (self.idempotency, self.doubt_since) {
            (Idempotency::ModelCall, _) => self.wasted <= MAX_PAID_REPEATS,
            (Idempotency::Safe | Idempotency::ByMethod, _) | (_, None) => true,
            (Idempotency::None, Some(_)) => false,
            (Idempotency::ByKey(promise), Some(since)) => {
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
        let hint = signal.and_then(|signal| signal.wait).map(|wait| wait.as_secs_f64());
        self.owed = Duration::ZERO;
        let is_lost = matches!(outcome, Outcome::Lost | Outcome::Abandoned);
        if is_lost || signal.is_some_and(|signal| signal.may_have_run) {
            self.doubt_since.get_or_insert(sent);
        }
        let has_broken = signal.is_some_and(|it| it.may_have_run && it.verdict == Verdict::Server);
        self.wasted += u32::from(is_lost || has_broken);
        let was_in_doubt = self.doubt_since.is_some();
        if let Some(signal) = signal {
            self.met_own_work =
                was_in_doubt && !signal.may_have_run && signal.verdict != Verdict::Accepted;
        }
        match verdict {
            Some(Verdict::InProgress) => {
                self.doubt_since.get_or_insert(sent);
                self.still_running = true;
            }
            // It may be the lost attempt that holds the object.
            Some(Verdict::Contention) => self.still_running |= was_in_doubt,
            Some(Verdict::Accepted) => self.doubt_since = None,
            // The API has promised to answer a known key with the first attempt's own result.
            Some(Verdict::Validation) if matches!(self.idempotency, Idempotency::ByKey(_)) => {
                self.doubt_since = None;
            }
            _ => {}
        }
        let released = self.is_in_doubt() && signal.is_some_and(|signal| signal.key_released);
        if released || !self.may_send(sent) || signal.is_some_and(|signal| !signal.retry) {
            return Next::Finish;
        }
        if verdict == Some(Verdict::Throttled) {
            self.refusals += 1;
            self.owed = to_duration(backoff(hint, self.strays, self.preset.cap().min(30.0)));
            let waited = sent.saturating_sub(*self.first_refused.get_or_insert(sent));
            // The search for a window tries more often than backoff, and must not give up sooner.
            let is_early = !self.is_count_stated
                && signal.is_some_and(|signal| signal.wait.is_none())
                && waited < self.whole_backoff();
            return self.again_if(self.refusals <= self.retries || is_early, 0.0);
        }

        // A job waits out an outage, which is no fault of the request that happens to probe it.
        let is_down = signal.is_none_or(|signal| signal.effective_status.as_u16() > 500);
        if outage && is_down && self.preset == Preset::Background && self.retries > 0 {
            return Next::Again(Duration::ZERO);
        }
        let is_held =
            verdict == Some(Verdict::Contention) && (hint.is_some() || self.still_running);
        let is_busy = is_held || verdict == Some(Verdict::InProgress);
        let (count, most) = match is_busy {
            true => (&mut self.waits, self.retries),
            false => (&mut self.failures, self.retries.min(self.most_failures)),
        };
        let wait = backoff(hint, *count, self.preset.cap().min(30.0));
        *count += 1;
        let allowed = *count <= most;
        let wait = self.jitter.stretch(wait, hint.is_some());
        self.again_if(allowed, wait)
    }

    /// Decides whether to use a permit that came `waited` after the last answer. A quota does not
    /// pause for a stray refusal, so then the request has the rest of the wait to itself.
    pub fn on_permit(&mut self, waited: Duration) -> Next {
        let rest = self.owed.saturating_sub(waited);
        self.strays += u32::from(rest > waited);
        if self.strays > MOST_FAILURES { Next::Finish } else { Next::Again(rest) }
    }

    /// How often the request has been refused.
    pub fn refusals(&self) -> u32 {
        self.refusals
    }

    fn whole_backoff(&self) -> Duration {
        to_duration((0..self.retries).map(|streak| backoff(None, streak, self.preset.cap())).sum())
    }

    fn again_if(&self, allowed: bool, wait: f64) -> Next {
        if allowed { Next::Again(to_duration(wait)) } else { Next::Finish }
    }
}
