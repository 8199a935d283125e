//! One quota's queue. Whoever changes the state hands out the permits, and the first waiter in
//! each lane keeps the timer. Only a shared quota has a task of its own.

mod backend;
mod lane;
mod permit;
mod state;
mod status;
mod sync_task;

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use paceline_core::sync::QuotaHandle;
use paceline_core::{
    Classifier, CongestionWindow, Cost, OversizeCheck, PermitRequest, Quota, Signal,
};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio::time::Instant;

use crate::config::Config;
use crate::{Profile, Reason, StoreError};
use backend::Backend;
pub(crate) use permit::{Permit, Slot};
use state::State;
pub use status::QuotaStatus;
use sync_task::Sharing;

/// With the queue full, a request still waits this long to hear from the store.
const STORE_ROUND_TRIP: Duration = Duration::from_secs(1);

pub(crate) struct QuotaQueue {
    /// A one-way hash of what the quota belongs to.
    pub(crate) id: String,
    pub(crate) profile: Profile,
    pub(crate) classifier: Classifier,
    pub(crate) name: String,
    started: Instant,
    state: Mutex<State>,
    oversize: Mutex<OversizeCheck>,
    next_place: AtomicU64,
    stopped: Notify,
    /// Places in the queue, which all of a pacer's quotas share.
    room: Arc<Semaphore>,
    warned_of_hint: AtomicBool,
    /// When a caller was last told of a long wait.
    last_notice: Mutex<Option<Instant>>,
    sharing: Option<Sharing>,
    this: Weak<Self>,
}

/// A request in the queue. Its times are on the queue's clock.
#[derive(Clone, Copy)]
pub(crate) struct Waiter {
    pub(crate) request: PermitRequest,
    /// A refused request keeps its place. One that failed goes to the back, in case it is the cause.
    pub(crate) place: u64,
}

/// Why no permit is coming.
#[derive(Debug)]
pub(crate) enum AcquireError {
    /// The wait is known to be this long, which is too long.
    TooLong(Reason, Duration),
    /// The deadline passed in the queue.
    Late,
    /// The API has been failing for this long.
    Down(Duration),
    /// The address has never answered.
    Unreachable,
    Never {
        cost: f64,
        limit: f64,
    },
    Stopped,
    Store(Box<StoreError>),
}

/// Takes a waiter out of the queue if its future is dropped.
struct Queued<'a>(&'a QuotaQueue, Option<u64>);

impl QuotaQueue {
    pub(crate) fn new(
        (id, name): (String, String),
        profile: Profile,
        config: &Config,
        room: Arc<Semaphore>,
    ) -> Arc<Self> {
        let settings = config.for_quota(&profile);
        let (initial, may_grow) = config.concurrency();
        let window = if may_grow {
            CongestionWindow::new(initial)
        } else {
            CongestionWindow::fixed(initial)
        };
        let window = window.at_most(settings.slots.unwrap_or(usize::MAX));
        let (seed, classifier) = (
            config.seed.unwrap_or_else(|| RandomState::new().hash_one(0)),
            Classifier::new(&profile, &settings.limits),
        );
        let backend = match config.store {
            Some(_) => Backend::Shared(Box::new(QuotaHandle::new(&name, seed, settings.clone()))),
            None => Backend::Own(Box::new(Quota::new(seed))),
        };
        let state = State::new(backend, settings, window, config.max_wait());
        let sharing = config.store.clone().map(|store| Sharing {
            store,
            is_required: config.settings.require_store,
            wake: Notify::new(),
            gone: Notify::new(),
        });
        Arc::new_cyclic(|this| Self {
            id,
            profile,
            classifier,
            name,
            started: Instant::now(),
            state: Mutex::new(state),
            oversize: Mutex::default(),
            next_place: AtomicU64::new(0),
            stopped: Notify::new(),
            room,
            warned_of_hint: AtomicBool::new(false),
            last_notice: Mutex::default(),
            sharing,
            this: this.clone(),
        })
    }

    pub(crate) fn now(&self) -> Duration {
        self.started.elapsed()
    }

    pub(crate) fn instant(&self, time: Duration) -> Instant {
        self.started + time
    }

    /// Marks a refusal that is better explained by its request's size than by a spent quota.
    pub(crate) fn check_size(&self, cost: &Cost, signal: &mut Signal) {
        self.oversize.lock().on_answer(cost, signal);
    }

    pub(crate) fn clearings(&self) -> u32 {
        self.state.lock().backend.view(self.now()).0.clearings()
    }

    pub(crate) fn has_answered(&self) -> bool {
        self.state.lock().backend.view(self.now()).0.has_answered()
    }

    pub(crate) fn take_place(&self) -> u64 {
        self.next_place.fetch_add(1, Ordering::Relaxed)
    }

    /// Waits for a permit, holding no thread and no connection.
    pub(crate) async fn acquire(self: &Arc<Self>, want: &Waiter) -> Result<Permit, AcquireError> {
        let with_deadline =
            |deadline| Waiter { request: PermitRequest { deadline, ..want.request }, ..*want };
        let mut deadline = want.request.deadline;
        let (signal, _place) = {
            let mut state = self.state.lock();
            let now = self.now();
            let entry = match state.try_at_once(now, want) {
                Some(answer) => Err(answer),
                None => match self.room.try_acquire() {
                    Ok(place) => Ok((state.enqueue(now, want), Some(place))),
                    Err(_) if state.may_go_soon(now) => {
                        deadline = deadline.into_iter().chain([now + STORE_ROUND_TRIP]).min();
                        Ok((state.enqueue(now, &with_deadline(deadline)), None))
                    }
                    Err(_) => Err(Err(state.turn_away(now))),
                },
            };
            self.wake_sync_task(&mut state);
            match entry {
                Ok(queued) => queued,
                Err(answer) => {
                    return answer.map(|ticket| Permit::new(self, ticket, &want.request, now));
                }
            }
        };
        let mut queued = Queued(self, Some(want.place));
        loop {
            let wake_at = {
                let mut state = self.state.lock();
                let now = self.now();
                let polled = state.poll(now, &with_deadline(deadline));
                self.wake_sync_task(&mut state);
                match polled {
                    Ok(answer) => {
                        queued.1 = None;
                        return answer.map(|ticket| Permit::new(self, ticket, &want.request, now));
                    }
                    Err(wake_at) => wake_at,
                }
            };
            match wake_at {
                // Boxed, so that only waiters with a timer pay for one.
                Some(at) => drop(
                    Box::pin(tokio::time::timeout_at(self.instant(at), signal.notified())).await,
                ),
                None => signal.notified().await,
            }
        }
    }

    /// A permit with no wait, for a pacer that only watches.
    pub(crate) fn force(self: &Arc<Self>, request: &PermitRequest) -> Result<Permit, AcquireError> {
        let (state, now) = (&mut *self.state.lock(), self.now());
        let Backend::Own(quota) = &mut state.backend else { return Err(AcquireError::Stopped) };
        state.in_flight += 1;
        Ok(Permit::new(self, quota.force(now, request, &state.settings), request, now))
    }

    /// The most that may be in flight just now.
    pub(crate) fn concurrency(&self) -> usize {
        self.state.lock().window.width()
    }

    /// Whether requests wait for a limit, while there is room for others to go.
    pub(crate) fn is_held_by_limit(&self) -> bool {
        self.state.lock().is_held_by_limit()
    }

    /// A name for the lane that a request would join, and how many wait in it.
    pub(crate) fn lane_for(
        &self,
        request: &PermitRequest,
    ) -> (impl std::hash::Hash + use<'_>, usize) {
        let (key, waiting) = self.state.lock().lane_for(self.now(), request);
        ((&self.id, key), waiting)
    }

    /// Sleeps, unless the pacer is stopped first.
    pub(crate) async fn sleep(&self, wait: Duration) {
        let stopped = self.stopped.notified();
        if !self.state.lock().is_stopped {
            let _ = tokio::time::timeout(wait, stopped).await;
        }
    }

    /// Whether this is the first unreadable hint on this quota.
    pub(crate) fn first_bad_hint(&self) -> bool {
        !self.warned_of_hint.swap(true, Ordering::Relaxed)
    }

    /// Whether a caller may be told of a long wait, which one of them is in each `interval`.
    pub(crate) fn take_notice(&self, interval: Duration) -> bool {
        let mut last = self.last_notice.lock();
        let is_due = last.is_none_or(|last| last.elapsed() >= interval);
        if is_due {
            *last = Some(Instant::now());
        }
        is_due
    }

    pub(crate) fn stop(&self) {
        self.change(|state, _| state.is_stopped = true);
        self.stopped.notify_waiters();
    }

    pub(crate) fn clear_pause(&self) {
        self.change(|state, now| state.backend.clear_pause(now));
    }

    /// Orders quotas for dropping: a paused one goes last, and otherwise the least lately used first.
    pub(crate) fn worth_keeping(&self) -> (bool, Instant) {
        let state = self.state.lock();
        (state.backend.status(self.now()).pause.is_some(), self.instant(state.last_granted))
    }

    pub(crate) fn status(&self) -> QuotaStatus {
        self.state.lock().status(self.now(), &self.name)
    }

    /// Applies a change, then hands out whatever permits it has freed.
    fn change<T>(&self, change: impl FnOnce(&mut State, Duration) -> T) -> T {
        let mut state = self.state.lock();
        let now = self.now();
        let result = change(&mut state, now);
        state.dispatch(now);
        self.wake_sync_task(&mut state);
        result
    }
}

impl paceline_traffic::Quota for QuotaQueue {
    fn id(&self) -> &str {
        &self.id
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn limits(&self) -> Vec<crate::LimitStatus> {
        self.status().limits
    }
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        if let Some(place) = self.1 {
            self.0.change(|state, now| state.withdraw(now, place));
        }
    }
}
