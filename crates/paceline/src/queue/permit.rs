//! Permission for one attempt. However it is dropped, the quota hears of it.

use std::sync::Arc;
use std::time::Duration;

use paceline_core::{Outcome, Ticket, Verdict};

use super::QuotaQueue;

pub(crate) struct Permit {
    /// Both are present until the outcome is reported.
    held: Option<(Arc<QuotaQueue>, Ticket)>,
    pub(crate) granted: Duration,
    has_left: bool,
}

/// One of the places that the concurrency ceiling allows, kept while a response streams.
pub(crate) struct Slot(Arc<QuotaQueue>);

/// The state of the quota after an outcome.
pub(crate) struct ReportResult {
    pub(crate) in_outage: bool,
    pub(crate) slot: Option<Slot>,
}

impl Permit {
    pub(super) fn new(queue: &Arc<QuotaQueue>, ticket: Ticket, granted: Duration) -> Self {
        let held = Some((queue.clone(), ticket));
        Self { held, granted, has_left: false }
    }

    /// From here on the server may have seen the request, even if the caller goes away.
    pub(crate) fn depart(&mut self) {
        self.has_left = true;
    }

    pub(crate) fn report(mut self, outcome: Outcome, keep_slot: bool) -> ReportResult {
        self.settle(outcome, keep_slot)
    }

    fn settle(&mut self, outcome: Outcome, keep_slot: bool) -> ReportResult {
        let Some((queue, ticket)) = self.held.take() else {
            return ReportResult { in_outage: false, slot: None };
        };
        let in_outage = queue.change(|state, now| {
            if let Outcome::Answered(signal) = outcome {
                state.refusals += u64::from(signal.verdict == Verdict::Throttled);
                state.skew_s = signal.skew_s;
            }
            state.seat.on_outcome(now, ticket, outcome);
            state.in_flight -= usize::from(!keep_slot);
            state.seat.outage(now).is_some()
        });
        let slot = keep_slot.then(|| Slot(queue));
        ReportResult { in_outage, slot }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.settle(if self.has_left { Outcome::Abandoned } else { Outcome::Unused }, false);
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.change(|state, _| {
            state.in_flight -= 1;
            state.seat.on_slot_freed();
        });
    }
}
