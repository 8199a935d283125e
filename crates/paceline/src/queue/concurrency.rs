//! How many requests this process keeps in flight.
//!
//! Slow answers need many in flight to use a large quota. Unless the user has set a number, it
//! grows while the reported quota has room and the server shows no sign of queueing. The sign is
//! the quickest of the recent answers: some are slow by nature, but a queue delays them all.

use std::time::Duration;

/// It never grows past this, which leaves room under the usual limit of 1,024 open files.
const MAX_GROWN: usize = 512;
/// The quickest answer is taken from this many in a row.
const SAMPLE: u32 = 16;
/// It grows while that one takes no more than this many times what it took at the start.
const STEADY: f64 = 1.5;
/// Beyond this many times, it shrinks again.
const RISING: f64 = 2.0;
/// Answers this quick need no more in flight: 32 at a time are over a thousand a second.
const QUICK: Duration = Duration::from_millis(25);

pub(super) struct ConcurrencyLimit {
    pub(super) current: usize,
    /// Where it began, unless it is fixed.
    initial: Option<usize>,
    /// The quickest answer while it stood there.
    baseline: Option<Duration>,
    /// The quickest in the last whole sample.
    recent: Duration,
    /// The quickest so far in this one, and how many it has had.
    sample: (Duration, u32),
}

impl ConcurrencyLimit {
    pub(super) fn new(initial: usize, may_grow: bool) -> Self {
        Self {
            current: initial,
            initial: may_grow.then_some(initial),
            baseline: None,
            recent: Duration::MAX,
            sample: (Duration::MAX, 0),
        }
    }

    /// A request has ended after `took`. `is_wanted` says that the limit was reached, and that the
    /// quota had room for more.
    pub(super) fn on_success(&mut self, took: Duration, is_wanted: bool) {
        let Some(initial) = self.initial else { return };
        self.sample = (self.sample.0.min(took), self.sample.1 + 1);
        if self.sample.1 == SAMPLE {
            self.recent = std::mem::replace(&mut self.sample, (Duration::MAX, 0)).0;
            if self.current == initial {
                self.baseline = Some(self.recent);
            }
        }
        let Some(baseline) = self.baseline else { return };
        let rise = self.recent.min(self.sample.0).div_duration_f64(baseline);
        if rise > RISING {
            self.current = initial.max(self.current - 1);
        } else if is_wanted && rise <= STEADY && baseline > QUICK {
            self.current = MAX_GROWN.max(initial).min(self.current + 1);
        }
    }

    /// The server has failed or timed out, perhaps under the load.
    pub(super) fn on_failure(&mut self) {
        self.current = self.initial.map_or(self.current, |initial| initial.max(self.current - 1));
    }
}
