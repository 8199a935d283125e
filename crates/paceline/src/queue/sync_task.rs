//! The task that keeps a shared quota in step with the store. It runs only while the quota is used.

use std::sync::Arc;
use std::time::Duration;

use paceline_core::shared::{Board, Errand, Haul};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::QuotaQueue;
use super::state::State;
use crate::store::{Change, Store, StoreError};

/// With a store that is required, requests fail for this long before it is tried again.
const SHUT: Duration = Duration::from_millis(500);

/// A queue's tie to the store.
pub(super) struct Sharing {
    pub(super) store: Store,
    pub(super) is_required: bool,
    pub(super) wake: Notify,
    pub(super) gone: Notify,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum SyncTask {
    Absent,
    Busy,
    AsleepUntil(Duration),
}

struct SyncRound {
    errand: Errand,
    /// Where the queue's clock reads zero.
    started: Instant,
}

/// Keeps the state true if the task is dropped along with its runtime.
struct SyncChange {
    queue: Arc<QuotaQueue>,
    trip: Option<Arc<SyncRound>>,
    has_ended: bool,
}

impl QuotaQueue {
    /// Starts or wakes the task, if the quota needs the store before the task would next wake.
    pub(super) fn wake_sync_task(&self, state: &mut State) {
        let Some(sharing) = &self.sharing else { return };
        let due = if state.is_closing { Some(Duration::ZERO) } else { state.seat.next_visit() };
        match (state.sync_task, due) {
            (SyncTask::AsleepUntil(until), Some(due)) if due < until => {
                state.sync_task = SyncTask::Busy;
                sharing.wake.notify_one();
            }
            (SyncTask::Absent, Some(_)) => {
                if let (Ok(runtime), Some(queue)) =
                    (tokio::runtime::Handle::try_current(), self.this.upgrade())
                {
                    state.sync_task = SyncTask::Busy;
                    runtime.spawn(async move {
                        SyncChange { queue, trip: None, has_ended: false }.serve().await
                    });
                }
            }
            _ => {}
        }
    }

    fn dismiss(&self, state: &mut State) {
        (state.sync_task, state.is_closing) = (SyncTask::Absent, false);
        self.sharing.iter().for_each(|sharing| sharing.gone.notify_waiters());
    }

    /// Starts to report every outcome to the store and give back this process's permits. The future ends when that is done.
    pub(crate) fn close(&self) -> impl Future<Output = ()> {
        let gone = self.sharing.as_ref().map(|sharing| sharing.gone.notified());
        let is_leaving = self.change(|state, _| {
            state.is_closing =
                state.sync_task != SyncTask::Absent && state.in_flight == 0 && state.is_quiet();
            state.is_closing
        });
        async move {
            if let Some(gone) = gone.filter(|_| is_leaving) {
                gone.await;
            }
        }
    }
}

impl SyncChange {
    async fn serve(mut self) {
        let queue = self.queue.clone();
        let Some(sharing) = &queue.sharing else { return };
        loop {
            let next = {
                let mut state = queue.state.lock();
                let now = queue.now();
                match state.seat.next_visit() {
                    None => {
                        self.has_ended = true;
                        return queue.dismiss(&mut state);
                    }
                    Some(due) if due > now && !state.is_closing => {
                        state.sync_task = SyncTask::AsleepUntil(due);
                        Err(due)
                    }
                    Some(_) => {
                        state.sync_task = SyncTask::Busy;
                        let errand = state.errand(now);
                        state.is_closing = false;
                        Ok(Arc::new(SyncRound { errand, started: queue.started }))
                    }
                }
            };
            match next {
                Err(due) => {
                    drop(tokio::time::timeout_at(queue.instant(due), sharing.wake.notified()).await)
                }
                Ok(trip) => {
                    self.trip = Some(trip.clone());
                    let result = sharing.store.change(&queue.id, &*trip).await;
                    self.trip = None;
                    sharing.announce(&result);
                    queue.change(|state, now| match result {
                        Ok(haul) => state.seat.on_return(now, &trip.errand, haul),
                        Err(error) => {
                            state.seat.on_failure(now, &trip.errand);
                            if error.is_lasting || sharing.is_required {
                                state.seat.ground();
                                state.shut = Some((now + SHUT, error));
                            }
                        }
                    });
                }
            }
        }
    }
}

impl Sharing {
    fn announce(&self, result: &Result<Haul, StoreError>) {
        match result {
            Err(error) if error.is_lasting || self.is_required => {}
            Err(error) if self.store.turns(true) => {
                tracing::warn!("{error}. Until it is back, this process keeps to its share");
            }
            Ok(_) if self.store.turns(false) => {
                tracing::warn!("the store at {} is back", self.store)
            }
            _ => {}
        }
    }
}

impl Drop for SyncChange {
    fn drop(&mut self) {
        if self.has_ended {
            return;
        }
        let mut state = self.queue.state.lock();
        self.trip.take().inspect(|trip| state.seat.on_failure(self.queue.now(), &trip.errand));
        self.queue.dismiss(&mut state);
        // A waiter on another runtime will start a new task.
        state.wake_firsts();
    }
}

impl Change for SyncRound {
    type Output = Haul;

    fn apply(&self, board: Option<Board>, now: Duration) -> Haul {
        self.errand.run(board, now, self.started.elapsed())
    }

    fn changed(haul: &Haul) -> Option<&Board> {
        haul.changed()
    }

    fn backoff(&self, losses: u32, took: Duration) -> Duration {
        self.errand.backoff(losses, took)
    }
}
