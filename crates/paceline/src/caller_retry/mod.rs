//! Lives with a caller's own timeouts and retries, behind a proxy or a package.
//!
//! A wait in the queue uses up the caller's timeout, so it may give up just after its request has
//! left. That request is finished, and the caller's retry takes it over. Where there is nothing to
//! take over, the retry at least keeps the first try's idempotency key.

mod fingerprint;
mod recent;
mod relay;

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use http::HeaderValue;
use parking_lot::Mutex;
use tokio::sync::RwLock;
use tokio::time::Instant;

use crate::queue::QuotaQueue;
pub(crate) use fingerprint::Fingerprint;
use recent::Recent;

/// How long a write's key or answer waits for the caller's retry.
const KEEP_WRITE: Duration = Duration::from_secs(120);
/// The same for a read, whose answer grows stale. SDKs back off for 8 s at most.
pub(crate) const KEEP_READ: Duration = Duration::from_secs(10);
/// A write that has outlasted a retry's whole timeout, and this, may never be answered.
const HUNG_AFTER: Duration = Duration::from_secs(10);
/// How long a pacer that is closing waits for the writes that nobody waits for.
const LAST_GRACE: Duration = Duration::from_secs(5);

/// What one pacer remembers for its callers' retries.
#[derive(Default)]
pub(crate) struct Memory {
    unsettled: Recent<Unsettled>,
    abandoned: Recent<Abandoned>,
    /// How many writes have left.
    writes: AtomicU64,
    /// Each abandoned write holds this for reading until it ends.
    finishing: Arc<RwLock<()>>,
}

/// How a call ended, if that bears on its retry.
#[derive(Default)]
pub(crate) struct Unsettled {
    /// The key of a write that may have been carried out.
    pub(crate) key: Option<HeaderValue>,
    /// It failed on every attempt, so more of them would only multiply the caller's own.
    pub(crate) has_spent_retries: bool,
    pub(crate) holds_until: HoldsUntil,
}

/// A call whose caller gave up while it was in flight.
struct Abandoned {
    tracker: Arc<Tracker>,
    /// Whatever the front end needs to get its answer.
    work: Box<dyn Any + Send>,
}

/// One call's progress, which the driver writes and its front end reads.
#[derive(Default)]
pub(crate) struct Tracker(pub(crate) Mutex<Progress>);

#[derive(Default)]
pub(crate) struct Progress {
    pub(crate) queue: Option<Arc<QuotaQueue>>,
    /// The attempt that has left, if it is worth finishing for a retry.
    pub(crate) flight: Option<Box<Flight>>,
    /// Nobody waits for it just now, so it makes no further attempt.
    pub(crate) is_abandoned: bool,
    /// A retry was sent in its place, and has its key.
    pub(crate) is_replaced: bool,
    pub(crate) has_ended: bool,
    was_taken_over: bool,
}

pub(crate) struct Flight {
    pub(crate) request: Fingerprint,
    pub(crate) sent: Instant,
    pub(crate) is_write: bool,
    /// A second one does no harm: it reads, its method says so, or the caller gave it a key.
    pub(crate) may_be_repeated: bool,
    /// The idempotency key, unless it is the caller's own.
    pub(crate) key: Option<HeaderValue>,
    pub(crate) holds_until: HoldsUntil,
}

/// How long an identical request can be taken for a retry.
#[derive(Clone, Copy, Default)]
pub(crate) enum HoldsUntil {
    /// It adds something, which other writes do not undo.
    #[default]
    Expiry,
    /// It reads or sets a state, which the next write may change. This many had left with it.
    NextWrite(u64),
}

impl Memory {
    pub(crate) fn has_unsettled(&self) -> bool {
        !self.unsettled.is_empty()
    }

    pub(crate) fn has_abandoned(&self) -> bool {
        !self.abandoned.is_empty()
    }

    pub(crate) fn remember(&self, request: Fingerprint, ending: Unsettled) {
        self.unsettled.put(request, ending, KEEP_WRITE);
    }

    pub(crate) fn recall(&self, request: Fingerprint) -> Option<Unsettled> {
        self.unsettled.take(request).filter(|it| !self.is_stale(it.holds_until))
    }

    pub(crate) fn count_write(&self) {
        self.writes.fetch_add(1, Ordering::Relaxed);
    }

    pub(crate) fn until_next_write(&self) -> HoldsUntil {
        HoldsUntil::NextWrite(self.writes.load(Ordering::Relaxed))
    }

    fn is_stale(&self, holds_until: HoldsUntil) -> bool {
        match holds_until {
            HoldsUntil::Expiry => false,
            HoldsUntil::NextWrite(before) => before != self.writes.load(Ordering::Relaxed),
        }
    }

    /// Keeps a call that [`Tracker::abandon`] found worth finishing.
    pub(crate) fn keep(
        &self,
        request: Fingerprint,
        tracker: Arc<Tracker>,
        work: impl Any + Send,
        time: Duration,
    ) {
        self.abandoned.put(request, Abandoned { tracker, work: Box::new(work) }, time);
    }

    /// The abandoned call that this request should wait for, in place of being sent.
    pub(crate) fn take_over<T: Any>(&self, request: Fingerprint) -> Option<(Arc<Tracker>, T)> {
        let Abandoned { tracker, work } = self.abandoned.take(request)?;
        let mut progress = tracker.0.lock();
        let flight = progress.flight.as_deref()?;
        if self.is_stale(flight.holds_until) {
            return None;
        }
        let may_hang = flight.may_be_repeated || flight.sent.elapsed() >= HUNG_AFTER;
        if progress.was_taken_over && !progress.has_ended && may_hang {
            let key = flight.key.clone();
            self.remember(request, Unsettled { key, ..Unsettled::default() });
            progress.is_replaced = true;
            return None;
        }
        progress.is_abandoned = false;
        progress.was_taken_over = true;
        drop(progress);
        Some((tracker, *work.downcast().ok()?))
    }

    /// Gives the abandoned writes a short time to end.
    pub(crate) async fn finish(&self) {
        let _ = tokio::time::timeout(LAST_GRACE, self.finishing.write()).await;
    }
}

/// A call that is to be finished although its caller has gone.
pub(crate) struct Unfinished {
    pub(crate) request: Fingerprint,
    pub(crate) is_write: bool,
}

impl Tracker {
    /// The caller has gone. `None` means that the call may as well be dropped.
    pub(crate) fn abandon(&self) -> Option<Unfinished> {
        let mut progress = self.0.lock();
        progress.is_abandoned = true;
        let flight = progress.flight.as_deref()?;
        Some(Unfinished { request: flight.request, is_write: flight.is_write })
    }
}

impl std::fmt::Debug for Tracker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Tracker")
    }
}
