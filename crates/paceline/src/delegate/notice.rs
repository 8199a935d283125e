//! Tells a program why its call has been waiting for long.

use std::fmt;
use std::pin::Pin;
use std::task::Context;
use std::time::Duration;

use tokio::time::{Instant, Sleep};

use crate::Reason;
use crate::caller_retry::Tracker;

const FIRST_AFTER: Duration = Duration::from_secs(1);
/// One quota gives one notice in this long, however many calls wait.
const INTERVAL: Duration = Duration::from_secs(10);

/// A wait that is worth a line in a log.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LongWait {
    /// The quota's name.
    pub quota: String,
    /// Why requests wait.
    pub reason: Option<Reason>,
    /// How long the first of them has yet to wait, if that is known.
    pub left: Option<Duration>,
    /// How many requests are in the queue.
    pub waiting: usize,
}

/// Wakes a waiting call whenever a notice may be due.
#[derive(Default)]
pub(super) struct NoticeTimer(Option<Pin<Box<Sleep>>>);

impl NoticeTimer {
    pub(super) fn poll(&mut self, cx: &mut Context<'_>, tracker: &Tracker) -> Option<LongWait> {
        let timer = self.0.get_or_insert_with(|| Box::pin(tokio::time::sleep(FIRST_AFTER)));
        if timer.as_mut().poll(cx).is_pending() {
            return None;
        }
        timer.as_mut().reset(Instant::now() + INTERVAL);
        let _ = timer.as_mut().poll(cx);
        let queue = tracker.0.lock().queue.clone()?;
        if !queue.take_notice(INTERVAL) {
            return None;
        }
        let status = queue.status();
        Some(LongWait {
            quota: status.name,
            reason: status.wait.map(|(reason, _)| reason),
            left: status.wait.and_then(|(_, left)| left),
            waiting: status.waiting,
        })
    }
}

impl LongWait {
    /// Whether the wait is so long that a program may seem to hang.
    pub fn is_stall(&self) -> bool {
        self.left.is_some_and(|left| left >= INTERVAL)
    }
}

impl fmt::Display for LongWait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "waiting for {}", self.quota)?;
        if let Some(left) = self.left {
            write!(f, " for {:.1} s more", left.as_secs_f64())?;
        }
        match self.reason {
            Some(reason) => write!(f, ": {reason} ({} in the queue)", self.waiting),
            None => f.write_str(": a request is to be tried again"),
        }
    }
}
