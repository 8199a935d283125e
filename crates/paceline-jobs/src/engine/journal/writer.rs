//! Writes a journal on a thread of its own. What is queued during one sync goes into the next.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};

use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::event::Event;
use super::log::Log;
use crate::Control;
use crate::error::Result;

/// Reads need not wait for the journal, until this many bytes of answers are waiting for the disk.
const MAX_QUEUED_BYTES: usize = 16 << 20;

#[derive(Default)]
struct Write {
    event: Option<Event>,
    answer: Option<String>,
    /// It is dropped unanswered if the write fails.
    synced: Option<oneshot::Sender<()>>,
}

/// Queues events in order. The default one belongs to a job with no journal, and drops them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Writer {
    writes: Option<mpsc::Sender<Write>>,
    queued_bytes: Arc<AtomicUsize>,
}

impl Writer {
    /// The thread gives the log back once every clone is dropped. A failure stops the job.
    pub(crate) fn start(mut log: Log, control: Control) -> (Self, JoinHandle<Result<Log>>) {
        let (sender, writes) = mpsc::channel::<Write>();
        let queued_bytes = Arc::<AtomicUsize>::default();
        let writer = Self { writes: Some(sender), queued_bytes: queued_bytes.clone() };
        let write_all = move || {
            let mut result = Ok(());
            for group in paceline_storage::commit_groups(&writes) {
                let (mut events, mut answers, mut waiting) = (Vec::new(), Vec::new(), Vec::new());
                for write in group {
                    events.extend(write.event);
                    answers.extend(write.answer);
                    waiting.extend(write.synced);
                }
                // After a failure nothing more leaves, but outcomes are still recorded if they can be.
                result = result.and(log.append(&events, &answers));
                queued_bytes.fetch_sub(answers.iter().map(String::len).sum(), Ordering::Relaxed);
                match result {
                    Ok(()) => waiting.into_iter().for_each(|synced| _ = synced.send(())),
                    Err(_) => control.stop(),
                }
            }
            result.and(log.settle()).map(|()| log)
        };
        (writer, tokio::task::spawn_blocking(write_all))
    }

    pub(crate) fn is_durable(&self) -> bool {
        self.writes.is_some()
    }

    pub(crate) fn queue(&self, event: Event, answer: Option<String>) {
        if let Some(writes) = &self.writes {
            self.queued_bytes.fetch_add(answer.as_ref().map_or(0, String::len), Ordering::Relaxed);
            let _ = writes.send(Write { event: Some(event), answer, synced: None });
        }
    }

    /// Returns whether the event, and every one before it, would survive a power cut.
    pub(crate) async fn record(&self, event: Option<Event>) -> bool {
        let is_idle =
            event.is_none() && self.queued_bytes.load(Ordering::Relaxed) < MAX_QUEUED_BYTES;
        let Some(writes) = self.writes.as_ref().filter(|_| !is_idle) else {
            return true;
        };
        let (synced, done) = oneshot::channel();
        let _ = writes.send(Write { event, answer: None, synced: Some(synced) });
        done.await.is_ok()
    }
}
