//! A running job's progress, and the way to stop it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

/// Shared between a job and whoever watches it.
#[derive(Clone, Debug, Default)]
pub struct Control(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    done: AtomicU64,
    total: Mutex<Option<u64>>,
    notes: Mutex<Vec<String>>,
    stopped: watch::Sender<bool>,
}

impl Control {
    /// Records finished in this run, and how many it has in all if that is known.
    pub fn progress(&self) -> (u64, Option<u64>) {
        (self.0.done.load(Ordering::Relaxed), *self.0.total.lock())
    }

    /// What the job has had to say since this was last called.
    pub fn take_notes(&self) -> Vec<String> {
        std::mem::take(&mut self.0.notes.lock())
    }

    /// Asks the job to finish what is in flight and end. Stop its pacer too.
    pub fn stop(&self) {
        self.0.stopped.send_replace(true);
    }

    pub(crate) fn is_stopped(&self) -> bool {
        *self.0.stopped.borrow()
    }

    /// Returns whether the whole time passed without a stop.
    pub(crate) async fn sleep(&self, time: Duration) -> bool {
        let mut stopped = self.0.stopped.subscribe();
        tokio::time::timeout(time, stopped.wait_for(|stopped| *stopped)).await.is_err()
    }

    pub(crate) fn add_done(&self, records: usize) {
        self.0.done.fetch_add(records as u64, Ordering::Relaxed);
    }

    pub(crate) fn set_total(&self, total: Option<u64>) {
        *self.0.total.lock() = total;
    }

    pub(crate) fn note(&self, note: impl Into<String>) {
        self.0.notes.lock().push(note.into());
    }
}
