//! The events on disk. One thread owns the database, and commits whatever has gathered together.

mod arrivals;
mod queue;

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::{Duration, SystemTime};

use paceline_storage::sqlite::{self, Schema};
use rusqlite::{Connection, TransactionBehavior};
use tokio::sync::{Notify, oneshot};

pub(crate) use arrivals::{Admission, Arrival};
pub use queue::{State, Stored};

const SCHEMA: Schema =
    Schema { version: 2, create: TABLES, migrations: &[arrivals::add_keys_with_ids] };
const TABLES: &str = "
    CREATE TABLE events (
        seq INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL, type TEXT,
        is_listed INTEGER NOT NULL, received INTEGER NOT NULL, repeats INTEGER NOT NULL DEFAULT 0,
        state INTEGER NOT NULL DEFAULT 0, attempts INTEGER NOT NULL DEFAULT 0,
        due INTEGER NOT NULL DEFAULT 0, since INTEGER NOT NULL, error TEXT
    );
    CREATE INDEX events_by_state ON events (state, due);
    CREATE TABLE contents (seq INTEGER PRIMARY KEY, headers TEXT NOT NULL, body BLOB NOT NULL);
    CREATE TABLE keys (key BLOB PRIMARY KEY, seq INTEGER NOT NULL, seen INTEGER NOT NULL) WITHOUT ROWID;
    CREATE INDEX keys_by_age ON keys (seen)";

/// A durable list of events. Several processes may have it open.
#[derive(Clone)]
pub struct Inbox {
    tasks: mpsc::Sender<Box<dyn Task>>,
    retention: Retention,
    /// Notified when this process stores an event.
    pub(crate) arrived: Arc<Notify>,
}

/// How much an inbox keeps. An event that is not delivered is never dropped.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    /// How long a delivered event is kept, while there is room.
    pub keep: Duration,
    /// At this size, new events are refused so that the vendor sends them again.
    pub max_bytes: u64,
}

impl Default for Retention {
    fn default() -> Self {
        Self { keep: Duration::from_secs(7 * 86_400), max_bytes: 2 << 30 }
    }
}

/// The inbox could not be used. Nothing of the change was kept.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct InboxError(pub(crate) String);

trait Task: Send {
    fn run(&mut self, connection: &Connection) -> rusqlite::Result<()>;
    fn finish(self: Box<Self>, committed: Result<(), InboxError>);
}

struct Call<F, T> {
    work: Option<F>,
    output: Option<T>,
    reply: oneshot::Sender<Result<T, InboxError>>,
}

impl Inbox {
    /// Opens the inbox in this file, making it if it is new.
    pub fn open(path: &Path, retention: Retention) -> Result<Self, InboxError> {
        let failed = |cause: &dyn std::fmt::Display| {
            InboxError(format!("the inbox cannot be opened: {cause}"))
        };
        let connection = sqlite::open(path, &SCHEMA).map_err(|it| failed(&it))?;
        // Repeats are looked up by hash, all over the file, so a larger cache pays.
        connection.execute_batch("PRAGMA cache_size = -24000").map_err(|it| failed(&it))?;
        let (tasks, queue) = mpsc::channel();
        std::thread::Builder::new()
            .spawn(move || serve(connection, &queue))
            .map_err(|it| failed(&it))?;
        Ok(Self { tasks, retention, arrived: Arc::default() })
    }

    /// Returns once the work is on disk.
    async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, InboxError> {
        let (reply, answer) = oneshot::channel();
        let _ = self.tasks.send(Box::new(Call { work: Some(work), output: None, reply }));
        answer.await.unwrap_or_else(|_| Err(InboxError("the inbox has closed".into())))
    }
}

fn serve(mut connection: Connection, queue: &mpsc::Receiver<Box<dyn Task>>) {
    for mut batch in paceline_storage::commit_groups(queue) {
        let begun = connection.transaction_with_behavior(TransactionBehavior::Immediate);
        let committed = begun.and_then(|transaction| {
            batch.iter_mut().try_for_each(|task| task.run(&transaction))?;
            transaction.commit()
        });
        let committed =
            committed.map_err(|cause| InboxError(format!("the inbox cannot be written: {cause}")));
        batch.into_iter().for_each(|task| task.finish(committed.clone()));
    }
}

impl<F, T> Task for Call<F, T>
where
    F: FnOnce(&Connection) -> rusqlite::Result<T> + Send,
    T: Send,
{
    fn run(&mut self, connection: &Connection) -> rusqlite::Result<()> {
        self.output = self.work.take().map(|work| work(connection)).transpose()?;
        Ok(())
    }

    fn finish(self: Box<Self>, committed: Result<(), InboxError>) {
        let Self { output, reply, .. } = *self;
        let _ = reply.send(committed.map(|()| output.expect("it ran before the commit")));
    }
}

/// Times are stored as Unix milliseconds.
pub(crate) fn millis(time: SystemTime) -> i64 {
    let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    since.as_millis().try_into().unwrap_or(i64::MAX)
}

pub(crate) fn time_at(millis: i64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(millis.max(0) as u64)
}

/// The bytes in use, without the pages that are free for use again.
fn size(connection: &Connection) -> rusqlite::Result<u64> {
    let pragma = |name| connection.prepare_cached(name)?.query_one([], |row| row.get::<_, i64>(0));
    let pages = pragma("PRAGMA page_count")? - pragma("PRAGMA freelist_count")?;
    Ok((pages * pragma("PRAGMA page_size")?) as u64)
}

#[cfg(test)]
mod tests;
