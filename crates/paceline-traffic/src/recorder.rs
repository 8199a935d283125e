//! Gathers a process's counts, and writes them out four times a second.

use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

use crate::buffer::{OpenSecond, TrafficBuffer};
use crate::files::Files;
use crate::format::{FORMAT, Header, Role, unix_seconds};

/// Keeps the record. Give it to `paceline::Builder::record`.
#[derive(Clone)]
pub struct Recorder(Arc<Inner>);

struct Inner {
    role: Role,
    buffer: Mutex<TrafficBuffer>,
    files: Mutex<Files>,
}

impl Recorder {
    /// Records within `state_dir`. The commands read `paceline::Store::state_dir`.
    pub fn new(state_dir: impl Into<PathBuf>, role: Role) -> Self {
        let header = Header { format: FORMAT, since: unix_seconds(), role, lost: None };
        let files = Mutex::new(Files::new(Self::directory(state_dir), header));
        let inner = Arc::new(Inner { role, buffer: Mutex::default(), files });
        let weak = Arc::downgrade(&inner);
        let write = move || {
            loop {
                thread::sleep(Duration::from_millis(250));
                let Some(inner) = weak.upgrade() else { return };
                inner.flush();
            }
        };
        if let Err(cause) = thread::Builder::new().name("paceline-record".into()).spawn(write) {
            tracing::warn!("traffic is recorded only at the end: {cause}");
        }
        Self(inner)
    }

    /// Where the record lies within a state directory.
    pub fn directory(state_dir: impl Into<PathBuf>) -> PathBuf {
        state_dir.into().join("traffic")
    }

    /// How the names of this recorder's files begin.
    pub fn file_prefix(&self) -> String {
        self.0.files.lock().prefix.clone()
    }

    /// Writes whatever is not yet written. It blocks.
    pub fn flush(&self) {
        self.0.flush();
    }

    /// Whether requests are to be passed on as they come.
    pub fn is_observer(&self) -> bool {
        self.0.role == Role::Observer
    }

    pub(crate) fn buffer(&self) -> parking_lot::MutexGuard<'_, TrafficBuffer> {
        self.0.buffer.lock()
    }
}

impl Inner {
    fn flush(&self) {
        let mut files = self.files.lock();
        let open_seconds = self.buffer.lock().take();
        files.append(open_seconds.into_iter().map(OpenSecond::finish));
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.flush();
    }
}

impl std::fmt::Debug for Recorder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Recorder").finish_non_exhaustive()
    }
}
