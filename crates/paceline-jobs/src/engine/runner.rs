//! Keeps a window of requests under way, bounded by their number and by their bytes.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use futures_util::FutureExt;
use tokio::runtime::Handle;
use tokio::sync::{Mutex, mpsc};
use tokio::task::{JoinError, JoinSet};

use super::item::{Batch, Item, ItemStatus};
use super::journal::Event;
use super::{Engine, Halt};
use crate::digest::Digest;

const MAX_BYTES_UNDER_WAY: usize = 32 << 20;
/// How many requests wait between a source's thread and the runner. They are taken together,
/// so that the thread is woken once for many.
const FEED_LENGTH: usize = 128;
/// A request of this size waits until the feed is empty, which bounds the feed's bytes.
const LARGE_REQUEST: usize = 64 << 10;

/// A source's end of the channel to the runner. It is used on a thread that may block.
pub(crate) struct Feed(mpsc::Sender<Batch>, Handle);

/// How a run ended.
pub(crate) struct Ending {
    pub(crate) halt: Option<Halt>,
    /// It stopped on a 401.
    pub(crate) needs_credential: bool,
    /// Items that were turned down through the job's fault, and so are still to be sent.
    pub(crate) excused: Vec<Item>,
}

impl Feed {
    pub(crate) fn new() -> (Self, mpsc::Receiver<Batch>) {
        let (sender, receiver) = mpsc::channel(FEED_LENGTH);
        (Self(sender, Handle::current()), receiver)
    }

    /// Returns whether anyone is still taking requests.
    pub(crate) fn push(&self, batch: Batch) -> bool {
        if size_of(&batch) >= LARGE_REQUEST {
            drop(self.block_on(self.0.reserve_many(FEED_LENGTH)));
        }
        self.0.blocking_send(batch).is_ok()
    }

    pub(crate) fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.1.block_on(work)
    }
}

impl Engine {
    /// Sends what the source gives until it ends or the job stops. Returns the requests that were
    /// taken from the source and never begun, and the source.
    pub(crate) async fn run(
        self: &Arc<Self>,
        mut source: mpsc::Receiver<Batch>,
    ) -> (Vec<Batch>, mpsc::Receiver<Batch>) {
        // As a task it runs beside its requests, and no thread is woken for each one that ends.
        // In a set, it is aborted if this future is dropped.
        let (engine, mut task) = (self.clone(), JoinSet::new());
        task.spawn(async move { (engine.keep_window_full(&mut source).await, source) });
        joined(task.join_next().await.expect("it was just spawned"))
    }

    async fn keep_window_full(self: &Arc<Self>, source: &mut mpsc::Receiver<Batch>) -> Vec<Batch> {
        let (mut tasks, mut bytes, mut turns) = (JoinSet::new(), 0, Turns::default());
        let mut taken = Vec::new();
        // The first of several batches goes alone, in case its answer cannot be understood.
        let mut window = if self.rules.envelope.is_array { 1 } else { self.rules.window.max(1) };
        while !self.control.is_stopped() {
            if tasks.len() >= window || bytes >= MAX_BYTES_UNDER_WAY {
                bytes -= tasks.join_next().await.map_or(0, joined);
                window = self.rules.window.max(1);
            } else if let Some(batch) = taken.pop() {
                let size = size_of(&batch);
                let turn =
                    self.rules.keeps_order.then(|| turns.of(batch.items[0].id.content, window));
                let engine = self.clone();
                let mut task = Box::pin(async move {
                    let _turn = match turn {
                        Some(turn) => Some(turn.lock_owned().await),
                        None => None,
                    };
                    engine.process(batch).await;
                    size
                });
                // Polled once here, so that requests join the queue in the order of the input.
                if (&mut task).now_or_never().is_none() {
                    bytes += size;
                    tasks.spawn(task);
                }
            } else {
                let count =
                    self.control.unless_stopped(source.recv_many(&mut taken, FEED_LENGTH)).await;
                if count == Some(0) {
                    break;
                }
                taken.reverse();
            }
        }
        while let Some(result) = tasks.join_next().await {
            joined(result);
        }
        taken.reverse();
        taken
    }

    /// Says why the run stopped, if it did, and clears the items that were not to blame.
    pub(crate) fn end(&self) -> Ending {
        let mut policy = self.policy.lock();
        let excused = policy.take_excused();
        let items = excused.iter().map(|item| (item.id, ItemStatus::Pending.into())).collect();
        self.journal.queue(Event::Settled { key: None, items }, None);
        let halt = policy.halt.clone().or(self.control.is_stopped().then_some(Halt::Interrupted));
        Ending { halt, needs_credential: policy.needs_credential(), excused }
    }
}

/// A queue for each record that several items update.
#[derive(Default)]
struct Turns(HashMap<Digest, Weak<Mutex<()>>>);

impl Turns {
    fn of(&mut self, record: Digest, window: usize) -> Arc<Mutex<()>> {
        if self.0.len() > 2 * window {
            self.0.retain(|_, turn| turn.strong_count() > 0);
        }
        let turn = self.0.get(&record).and_then(Weak::upgrade).unwrap_or_default();
        self.0.insert(record, Arc::downgrade(&turn));
        turn
    }
}

/// A task's result. Its panic becomes the caller's, so that no job ends as if nothing happened.
pub(crate) fn joined<T>(result: Result<T, JoinError>) -> T {
    result.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

fn size_of(batch: &Batch) -> usize {
    batch.request.body.len() + batch.items.iter().map(|item| item.text.len()).sum::<usize>()
}
