//! Notices when a request repeats an earlier one: a retry, or a poll. It remembers only hashes.

use std::collections::VecDeque;
use std::hash::{BuildHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use foldhash::quality::RandomState;
use http::{HeaderMap, Method, StatusCode, header};
use paceline_core::Signal;

/// This many requests are remembered, and as many again until they are pushed out.
const REMEMBERED: usize = 4096;
const MAX_FAILURES: usize = 256;
/// A request that comes later than this after its wait is a new one.
const RETRY_WITHIN: Duration = Duration::from_secs(120);
/// Timers fire a little early, and the client heard the refusal no sooner than we did.
const SLACK: Duration = Duration::from_millis(20);
/// The least that counts as backoff before the second retry. It doubles, five times.
const LEAST_BACKOFF: Duration = Duration::from_millis(25);
/// A poll is compared with the last by this much of each end.
const COMPARED: usize = 1024;
/// Parameters that a poller moves on with the clock, and without asking for anything else.
const CLOCKS: [&str; 9] =
    ["_", "t", "ts", "time", "timestamp", "since", "date_from", "updated_since", "updated_after"];

#[derive(Default)]
pub(crate) struct RetryDetector {
    hasher: RandomState,
    young: HashMap<u64, History>,
    old: HashMap<u64, History>,
}

/// What has happened to one request, which several callers may be making.
#[derive(Default)]
struct History {
    failures: VecDeque<FailedAttempt>,
    /// Callers whose last attempt worked, so that their next one is no retry.
    satisfied: usize,
    answer: Option<u64>,
}

struct FailedAttempt {
    due: Instant,
    is_refusal: bool,
    is_hinted: bool,
    streak: u32,
    key: Option<u64>,
}

/// What an attempt shows about its sender.
#[derive(Clone, Copy, Default)]
pub(crate) struct Conduct {
    pub(crate) follows_refusal: bool,
    pub(crate) follows_failure: bool,
    pub(crate) is_too_early: bool,
    pub(crate) lacks_backoff: bool,
    pub(crate) is_unkeyed: bool,
    /// For a poll.
    pub(crate) is_unchanged: Option<bool>,
}

/// What makes two requests the same, apart from their bodies.
#[derive(Clone, Copy, Hash)]
pub(crate) struct RequestKey<'a> {
    pub(crate) quota: &'a str,
    pub(crate) method: &'a Method,
    pub(crate) path: &'a str,
    pub(crate) query: &'a str,
}

#[derive(Clone, Copy)]
pub(crate) enum Ending<'a> {
    Answered(&'a Signal),
    Silence,
}

impl Ending<'_> {
    pub(crate) fn is_refusal(self) -> bool {
        matches!(self, Self::Answered(signal) if signal.throttled() || signal.status == 429)
    }

    pub(crate) fn is_failure(self) -> bool {
        match self {
            Self::Answered(signal) => signal.status.is_server_error() && !signal.throttled(),
            Self::Silence => true,
        }
    }
}

/// An observed request on its way.
pub(crate) struct Sending {
    request: u64,
    streak: u32,
    key: Option<u64>,
    pub(crate) conduct: Conduct,
}

impl Conduct {
    /// For Paceline's own attempt, after one that was or was not refused.
    pub(crate) fn of_own(was_refused: Option<bool>) -> Self {
        Self {
            follows_refusal: was_refused == Some(true),
            follows_failure: was_refused == Some(false),
            ..Self::default()
        }
    }
}

impl RetryDetector {
    pub(crate) fn on_send(
        &mut self,
        request: RequestKey,
        body: impl Hash,
        key: Option<&[u8]>,
    ) -> Sending {
        let (method, request) = (request.method, self.hasher.hash_one((request, body)));
        let (key, now) = (key.map(|key| self.hasher.hash_one(key)), Instant::now());
        let History { failures, satisfied, .. } = self.history(request);
        failures.retain(|failure| now < failure.due + RETRY_WITHIN);
        let due = failures.iter().position(|failure| failure.due <= now + SLACK);
        let same_key = failures.iter().position(|failure| key.is_some() && failure.key == key);
        let follows =
            same_key.or(due).or((*satisfied == 0).then_some(0)).and_then(|at| failures.remove(at));
        let Some(failure) = follows else {
            *satisfied = satisfied.saturating_sub(1);
            return Sending { request, streak: 0, key, conduct: Conduct::default() };
        };
        let is_hasty = now + SLACK < failure.due;
        let conduct = Conduct {
            follows_refusal: failure.is_refusal,
            follows_failure: !failure.is_refusal,
            is_too_early: is_hasty && failure.is_hinted,
            lacks_backoff: is_hasty && !failure.is_hinted,
            is_unkeyed: !method.is_idempotent() && (key.is_none() || key != failure.key),
            is_unchanged: None,
        };
        Sending { request, streak: failure.streak, key, conduct }
    }

    pub(crate) fn on_end(&mut self, sending: &Sending, ending: Ending) {
        let history = self.history(sending.request);
        if !ending.is_refusal() && !ending.is_failure() {
            history.satisfied = (history.satisfied + 1).min(MAX_FAILURES);
            return;
        }
        let hint = match ending {
            Ending::Answered(signal) => signal.hint().filter(|wait| !wait.is_zero()),
            Ending::Silence => None,
        };
        let backoff = sending
            .streak
            .checked_sub(1)
            .map(|doublings| SLACK + LEAST_BACKOFF * (1 << doublings.min(5)));
        if history.failures.len() >= MAX_FAILURES {
            history.failures.pop_front();
        }
        history.failures.push_back(FailedAttempt {
            due: Instant::now() + hint.or(backoff).unwrap_or_default(),
            is_refusal: ending.is_refusal(),
            is_hinted: hint.is_some(),
            streak: sending.streak.saturating_add(1),
            key: sending.key,
        });
    }

    /// For a successful GET that has been made before: whether the answer is the same.
    pub(crate) fn compare(
        &mut self,
        target: RequestKey,
        (status, headers, body): (StatusCode, &HeaderMap, &[u8]),
    ) -> Option<bool> {
        // Waiting for one job to finish is not polling a list.
        target.path.rsplit('/').find(|segment| !segment.is_empty()).filter(|last| is_word(last))?;
        let mut hasher = self.hasher.build_hasher();
        (target.quota, target.path).hash(&mut hasher);
        let is_clock =
            |pair: &&str| pair.split('=').next().is_some_and(|name| CLOCKS.contains(&name));
        target
            .query
            .split('&')
            .filter(|pair| !is_clock(pair))
            .for_each(|pair| pair.hash(&mut hasher));
        if status == StatusCode::NOT_MODIFIED {
            return Some(true);
        }
        // Only the list is compared, since what is around it may hold the time or a request id.
        let from = body.iter().take(COMPARED).position(|byte| *byte == b'[');
        let to = body.iter().rev().take(COMPARED).position(|byte| *byte == b']');
        let list =
            from.zip(to).and_then(|(from, to)| body.get(from..body.len() - to)).unwrap_or(body);
        let (start, rest) = list.split_at(list.len().min(COMPARED));
        let ends = (start, &rest[rest.len().saturating_sub(COMPARED)..]);
        let answer = match headers.get(header::ETAG).or(headers.get(header::CONTENT_LENGTH)) {
            _ if !body.is_empty() => self.hasher.hash_one((list.len(), ends)),
            Some(mark) => self.hasher.hash_one(mark),
            None => return None,
        };
        self.history(hasher.finish()).answer.replace(answer).map(|last| last == answer)
    }

    fn history(&mut self, request: u64) -> &mut History {
        if self.young.len() >= REMEMBERED {
            self.old = std::mem::take(&mut self.young);
        }
        self.young.entry(request).or_insert_with(|| self.old.remove(&request).unwrap_or_default())
    }
}

pub(crate) fn is_word(segment: &str) -> bool {
    let is_version = segment.strip_prefix('v').is_some_and(|rest| {
        rest.len() <= 4 && rest.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
    });
    let is_plain = |byte: u8| byte.is_ascii_alphabetic() || b"-_.".contains(&byte);
    // Random letters have many capitals, and names have few.
    let capitals = segment.bytes().filter(u8::is_ascii_uppercase).count();
    is_version || segment.len() <= 24 && capitals <= 3 && segment.bytes().all(is_plain)
}
