//! What a call takes from its caller's earlier try, and leaves for the next one.

use std::time::Duration;

use http::{HeaderValue, Method};
use tokio::time::Instant;

use super::Run;
use crate::Verdict;
use crate::caller_retry::{Fingerprint, Flight, HoldsUntil, Tracker, Unsettled};

/// A read that waited for less than this did not time out because of the wait. It may be stuck,
/// and then the caller's retry must really be sent.
const TELLING_WAIT: Duration = Duration::from_millis(100);

/// The part of a call that concerns its caller's retries.
#[derive(Default)]
pub(super) struct Tracking {
    request: Option<Fingerprint>,
    /// The idempotency key, unless it is the caller's own.
    added_key: Option<HeaderValue>,
    /// The key is that of an earlier try, whose outcome is still unknown.
    has_earlier_key: bool,
    had_spent_retries: bool,
    is_in_flight: bool,
    is_settled: bool,
    holds_until: HoldsUntil,
}

impl<'a> Run<'a> {
    fn tracker(&self) -> Option<&'a Tracker> {
        self.call.options.tracker.as_deref()
    }

    fn fingerprint(&mut self) -> Option<Fingerprint> {
        if self.tracking.request.is_none() {
            let call = &self.call;
            self.tracking.request =
                Fingerprint::of(self.pacer, call.method, &call.target, &call.headers, call.body);
        }
        self.tracking.request
    }

    /// Gives a write its idempotency key, which is that of the try that it repeats, if any.
    pub(super) fn begin(&mut self) {
        let earlier = self.earlier_try().unwrap_or_default();
        if earlier.has_spent_retries || self.call.options.client.retries_itself {
            self.attempts.forgo_retries_of_failures();
        }
        self.tracking.had_spent_retries = earlier.has_spent_retries;
        let name = self.profile.key_header();
        let needs_key = !self.profile.is_idempotent(self.call.method) && !self.call.options.is_read;
        if needs_key && !self.call.headers.contains_key(&name) {
            self.tracking.has_earlier_key = earlier.key.is_some();
            let key = earlier.key.unwrap_or_else(new_key);
            self.tracking.added_key = self.tracker().map(|_| key.clone());
            self.call.headers.insert(name, key);
        }
    }

    fn earlier_try(&mut self) -> Option<Unsettled> {
        self.tracker()?.0.lock().queue = Some(self.queue.clone());
        let memory = &self.pacer.0.retries;
        // A write's fingerprint must be taken before its key is added. Most reads never need one.
        if self.call.method.is_safe() && !memory.has_unsettled() {
            return None;
        }
        memory.recall(self.fingerprint()?)
    }

    pub(super) fn track_departure(&mut self) {
        let Some(tracker) = self.tracker() else { return };
        self.tracking.is_in_flight = true;
        let memory = &self.pacer.0.retries;
        let (method, is_write) = (self.call.method, self.attempts.is_write());
        if is_write {
            memory.count_write();
        } else if self.waited < TELLING_WAIT {
            return;
        }
        let Some(request) = self.fingerprint() else { return };
        let key = self.tracking.added_key.clone();
        if is_write && method != Method::POST {
            self.tracking.holds_until = memory.until_next_write();
        }
        tracker.0.lock().flight = Some(Box::new(Flight {
            request,
            sent: Instant::now(),
            is_write,
            may_be_repeated: !is_write || key.is_none(),
            key,
            holds_until: if is_write {
                self.tracking.holds_until
            } else {
                memory.until_next_write()
            },
        }));
    }

    /// The attempt has ended, with an answer or without.
    pub(super) fn track_arrival(&mut self) {
        self.tracking.is_in_flight = false;
    }

    /// The caller gets an answer, which settles an earlier try too, unless the server failed.
    pub(super) fn track_delivery(&mut self, verdict: Verdict) {
        if !matches!(verdict, Verdict::Server | Verdict::Unavailable) {
            self.tracking.has_earlier_key = false;
            self.tracking.is_settled = true;
        }
    }

    /// Whether anybody still waits, now that another attempt is due.
    pub(super) fn is_still_wanted(&self) -> bool {
        let Some(tracker) = self.tracker() else { return true };
        let mut progress = tracker.0.lock();
        progress.flight = None;
        !progress.is_abandoned
    }

    /// Whether a retry by the caller would only multiply those that were made.
    pub(super) fn retries_are_spent(&self) -> bool {
        let were_made = self.attempts.has_failed_often() || self.tracking.had_spent_retries;
        were_made && !self.tracking.is_settled
    }

    pub(super) fn track_end(&mut self) {
        let Some(tracker) = self.tracker() else { return };
        let mut progress = tracker.0.lock();
        progress.has_ended = true;
        if progress.is_replaced {
            return;
        }
        drop(progress);
        let is_in_doubt = self.attempts.is_in_doubt()
            || self.tracking.has_earlier_key
            || (self.tracking.is_in_flight && self.attempts.is_write());
        let key = self.tracking.added_key.take().filter(|_| is_in_doubt);
        let has_spent_retries = self.retries_are_spent();
        if (key.is_some() || has_spent_retries)
            && let Some(request) = self.fingerprint()
        {
            let holds_until = self.tracking.holds_until;
            self.pacer
                .0
                .retries
                .remember(request, Unsettled { key, has_spent_retries, holds_until });
        }
    }
}

fn new_key() -> HeaderValue {
    let mut buffer = uuid::Uuid::encode_buffer();
    let key = uuid::Uuid::new_v4().hyphenated().encode_lower(&mut buffer);
    HeaderValue::from_str(key).expect("a UUID is ASCII")
}
