//! Requests of one scope and priority, which are served strictly in order.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;
use std::time::Duration;

use paceline_core::{PermitRequest, Turns, Wait};
use tokio::sync::Notify;

use super::{AcquireError, Waiter};
use crate::Priority;

/// A wait must grow by this much before every waiter's deadline is checked against it again.
const RECHECK: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Lane {
    /// Boxed, since a map that is filled in order leaves half of each node empty.
    waiters: BTreeMap<u64, (Box<Waiter>, Arc<Notify>)>,
    /// What holds the first of them, and which one was told.
    pub(super) wait: Option<(Wait, u64)>,
    /// The end of the wait that all of them were last checked against.
    checked: Duration,
}

/// Lanes in the order of their turns: by priority, and then by the place of the first in each.
pub(super) struct Order<T> {
    turns: Turns,
    firsts: [BinaryHeap<Reverse<(u64, T)>>; 3],
}

impl Lane {
    pub(super) fn len(&self) -> usize {
        self.waiters.len()
    }

    pub(super) fn waiters(&self) -> impl ExactSizeIterator<Item = &Waiter> {
        self.waiters.values().map(|(waiter, _)| &**waiter)
    }

    pub(super) fn first(&self) -> Option<&Waiter> {
        self.waiters().next()
    }

    pub(super) fn would_be_last(&self, place: u64) -> bool {
        self.waiters.last_key_value().is_some_and(|(last, _)| *last < place)
    }

    /// Returns whether the waiter is now first.
    pub(super) fn insert(&mut self, waiter: Waiter, signal: Arc<Notify>) -> bool {
        self.waiters.insert(waiter.place, (Box::new(waiter), signal));
        self.first().is_some_and(|first| first.place == waiter.place)
    }

    pub(super) fn remove(&mut self, place: u64) -> Option<Arc<Notify>> {
        self.wait.take_if(|(_, told)| *told == place);
        Some(self.waiters.remove(&place)?.1)
    }

    pub(super) fn wake_first(&self) {
        self.waiters.values().next().inspect(|(_, signal)| signal.notify_one());
    }

    /// Those who cannot wait that long.
    pub(super) fn hopeless(
        &mut self,
        now: Duration,
        wait: &Wait,
        max_wait: Duration,
    ) -> Vec<(u64, AcquireError)> {
        let until = wait.until.filter(|_| wait.certain).unwrap_or_default();
        let reach = if until > self.checked + RECHECK { usize::MAX } else { 1 };
        self.checked = if reach > 1 { until } else { self.checked };
        self.waiters()
            .take(reach)
            .filter_map(|it| Some((it.place, too_long(now, wait, &it.request, max_wait)?)))
            .collect()
    }

    /// The first in the lane keeps the timer.
    pub(super) fn tell_first(&mut self, now: Duration, wait: Wait) {
        let Some(place) = self.first().map(|first| first.place) else { return };
        // A timer that is set too early merely finds that out when it fires.
        let is_timed = |(old, told): (Wait, u64)| {
            told == place && wait.until.is_none_or(|new| old.until.is_some_and(|old| old <= new))
        };
        if !self.wait.is_some_and(is_timed) {
            tracing::debug!(reason = %wait.reason, wait = ?time_left(now, &wait), "pacing");
            self.wake_first();
        }
        self.wait = Some((wait, place));
    }
}

impl<T: Ord> Order<T> {
    pub(super) fn new(turns: Turns) -> Self {
        Self { turns, firsts: Default::default() }
    }

    /// Adds a lane, if it has a first waiter: that one's place, and what names the lane.
    pub(super) fn push(&mut self, priority: Priority, first: Option<(u64, T)>) {
        self.firsts[priority as usize].extend(first.map(Reverse));
    }

    pub(super) fn pop(&mut self) -> Option<T> {
        let priority = self.turns.next(self.firsts.each_ref().map(|lanes| !lanes.is_empty()))?;
        Some(self.firsts[priority as usize].pop()?.0.1)
    }

    /// The lane that was popped last has had a permit.
    pub(super) fn on_served(&mut self, priority: Priority) -> Turns {
        let mut waiting = self.firsts.each_ref().map(|lanes| !lanes.is_empty());
        waiting[priority as usize] = true;
        self.turns.on_served(priority, waiting);
        self.turns
    }
}

pub(super) fn time_left(now: Duration, wait: &Wait) -> Duration {
    wait.until.unwrap_or_default().saturating_sub(now)
}

pub(super) fn too_long(
    now: Duration,
    wait: &Wait,
    request: &PermitRequest,
    max_wait: Duration,
) -> Option<AcquireError> {
    let until = wait.until.filter(|_| wait.certain)?;
    let left = time_left(now, wait);
    let is_late = request.deadline.is_some_and(|deadline| until >= deadline);
    (is_late || left > request.patience.unwrap_or(max_wait))
        .then_some(AcquireError::TooLong(wait.reason, left))
}
