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
const HUNG_AFTER: Duration = Duration::from_secs(30);
/// How long a pacer that is closing waits for the writes that nobody waits for.
const LAST_GRACE: Duration = Duration::from_secs(5);

/// What one pacer remembers for its callers' retries.
#[derive(Default)]
pub(crate) struct Memory {
    unsettled: Recent<Unsettled>,
    abandoned: Recent<Abandoned>,
    /// How many writes have left. A read's answer is stale after any of them.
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
    pub(crate) kind: FlightKind,
}

pub(crate) enum FlightKind {
    Write { key: Option<HeaderValue> },
    Read { writes_before: u64 },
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
        self.unsettled.take(request)
    }

    pub(crate) fn count_write(&self) {
        self.writes.fetch_add(1, Ordering::Relaxed);
    }

    pub(crate) fn writes(&self) -> u64 {
        self.writes.load(Ordering::Relaxed)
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
        match &flight.kind {
            FlightKind::Read { writes_before } => {
                if progress.was_taken_over || *writes_before != self.writes() {
                    return None;
                }
            }
            FlightKind::Write { key } => {
                let is_late = flight.sent.elapsed() >= HUNG_AFTER && !progress.has_ended;
                if progress.was_taken_over && is_late {
                    self.remember(request, Unsettled { key: key.clone(), ..Unsettled::default() });
                    progress.is_replaced = true;
                    return None;
                }
            }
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
        let is_write = matches!(flight.kind, FlightKind::Write { .. });
        Some(Unfinished { request: flight.request, is_write })
    }
}

impl std::fmt::Debug for Tracker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Tracker")
    }
}
