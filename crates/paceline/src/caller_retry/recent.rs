//! Things that are kept for a short time, each for one identical request to take.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::Fingerprint;

/// Beyond this many, the oldest is dropped.
const MAX_KEPT: usize = 1024;

pub(super) struct Recent<T>(Mutex<VecDeque<Entry<T>>>);

struct Entry<T> {
    request: Fingerprint,
    expires: Instant,
    value: T,
}

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Recent<T> {
    pub(super) fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    pub(super) fn put(&self, request: Fingerprint, value: T, time: Duration) {
        let mut entries = self.0.lock();
        if entries.len() == MAX_KEPT {
            entries.pop_front();
        }
        entries.push_back(Entry { request, expires: Instant::now() + time, value });
    }

    pub(super) fn take(&self, request: Fingerprint) -> Option<T> {
        self.drop_expired();
        let mut entries = self.0.lock();
        let index = entries.iter().position(|entry| entry.request == request)?;
        Some(entries.remove(index)?.value)
    }

    pub(super) fn drop_expired(&self) {
        let now = Instant::now();
        self.0.lock().retain(|entry| entry.expires > now);
    }
}
