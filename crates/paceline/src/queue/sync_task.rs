//! The task that keeps a shared quota in step with the store. It runs only while the quota is used.

use std::sync::Arc;
use std::time::Duration;

use paceline_core::sync::{SharedState, SyncRequest, SyncResult};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::QuotaQueue;
use super::state::State;
use crate::store::{Change, Store, StoreError, Write};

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
    request: SyncRequest,
    /// Where the queue's clock reads zero.
    started: Instant,
}

/// Keeps the state true if the task is dropped along with its runtime.
struct Syncer {
    queue: Arc<QuotaQueue>,
    round: Option<Arc<SyncRound>>,
    has_ended: bool,
}

impl QuotaQueue {
    /// Starts or wakes the task, if the quota needs the store before the task would next wake.
    pub(super) fn wake_sync_task(&self, state: &mut State) {
        let Some(sharing) = &self.sharing else { return };
        let due = if state.is_closing {
            Some(Duration::ZERO)
        } else {
            state.backend.shared().and_then(|handle| handle.next_sync())
        };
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
                        Syncer { queue, round: None, has_ended: false }.serve().await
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
                state.sync_task != SyncTask::Absent && state.in_flight == 0 && state.waiting() == 0;
            state.is_closing
        });
        async move {
            if let Some(gone) = gone.filter(|_| is_leaving) {
                gone.await;
            }
        }
    }
}

impl Syncer {
    async fn serve(mut self) {
        let queue = self.queue.clone();
        let Some(sharing) = &queue.sharing else { return };
        loop {
            let next = {
                let mut state = queue.state.lock();
                let now = queue.now();
                match state.backend.shared().and_then(|handle| handle.next_sync()) {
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
                        let load = state.load(now);
                        state.is_closing = false;
                        let Some(handle) = state.backend.shared() else { return };
                        let request = handle.sync_request(now, load);
                        Ok(Arc::new(SyncRound { request, started: queue.started }))
                    }
                }
            };
            match next {
                Err(due) => {
                    drop(tokio::time::timeout_at(queue.instant(due), sharing.wake.notified()).await)
                }
                Ok(round) => {
                    self.round = Some(round.clone());
                    let result = sharing.store.change(&queue.id, &*round).await;
                    self.round = None;
                    sharing.announce(&result);
                    queue.change(|state, now| {
                        let Some(handle) = state.backend.shared() else { return };
                        state.shut = match result {
                            Ok(result) => {
                                handle.on_synced(now, &round.request, result);
                                None
                            }
                            Err(error) => {
                                handle.on_failure(now, &round.request);
                                (error.is_lasting || sharing.is_required)
                                    .then_some((now + SHUT, error))
                            }
                        };
                    });
                }
            }
        }
    }
}

impl Sharing {
    fn announce(&self, result: &Result<SyncResult, StoreError>) {
        match result {
            Err(error) if error.is_lasting || self.is_required => {}
            Err(error) if self.store.turns(true) => {
                tracing::warn!(
                    "{error}. Until it is back, this process keeps to its share of the limit"
                );
            }
            Ok(_) if self.store.turns(false) => {
                tracing::warn!("the store at {} is back", self.store)
            }
            _ => {}
        }
    }
}

impl Drop for Syncer {
    fn drop(&mut self) {
        if self.has_ended {
            return;
        }
        let mut state = self.queue.state.lock();
        if let Some((round, handle)) = self.round.take().zip(state.backend.shared()) {
            handle.on_failure(self.queue.now(), &round.request);
        }
        self.queue.dismiss(&mut state);
        // A waiter on another runtime will start a new task.
        state.wake_firsts();
    }
}

impl Change for SyncRound {
    type Output = SyncResult;

    fn apply(&self, stored: Option<SharedState>, now: Duration) -> (SyncResult, Option<Write>) {
        let result = self.request.apply(stored, now, self.started.elapsed());
        let write = result.write().map(|(bytes, lifetime)| (bytes.to_vec(), lifetime));
        (result, write)
    }

    fn backoff(&self, losses: u32, took: Duration) -> Duration {
        self.request.backoff(losses, took)
    }
}
