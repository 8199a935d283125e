//! Permission for one attempt. However it is dropped, the quota hears of it.

use std::sync::Arc;
use std::time::Duration;

use paceline_core::{Cost, Outcome, PermitRequest, Scope, Ticket, Usage, Verdict};

use super::QuotaQueue;
use super::state::State;

pub(crate) struct Permit {
    /// Both are present until the outcome is reported.
    held: Option<(Arc<QuotaQueue>, Ticket)>,
    pub(crate) granted: Duration,
    has_left: bool,
    class: (Scope, Cost),
}

/// One of the places that the concurrency ceiling allows, kept while a response streams.
pub(crate) struct Slot {
    queue: Arc<QuotaQueue>,
    granted: Duration,
    class: (Scope, Cost),
    /// What the stream has said of its usage, if any limit counts that.
    usage: Option<Usage>,
}

/// The state of the quota after an outcome.
pub(crate) struct ReportResult {
    pub(crate) in_outage: bool,
    pub(crate) slot: Option<Box<Slot>>,
}

impl Permit {
    pub(super) fn new(
        queue: &Arc<QuotaQueue>,
        ticket: Ticket,
        request: &PermitRequest,
        granted: Duration,
    ) -> Self {
        let held = Some((queue.clone(), ticket));
        Self { held, granted, has_left: false, class: (request.scope, request.cost) }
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
            state.backend.on_outcome(now, ticket, outcome, &state.settings);
            match outcome {
                Outcome::Answered(signal) if signal.verdict == Verdict::Accepted && !keep_slot => {
                    state.on_success(now, self.granted, self.class.0);
                }
                Outcome::Answered(signal) if signal.retry => state.concurrency.on_failure(),
                Outcome::Lost | Outcome::Unreachable => state.concurrency.on_failure(),
                _ => {}
            }
            state.in_flight -= usize::from(!keep_slot);
            state.backend.outage(now).is_some()
        });
        let counts_use = matches!(outcome, Outcome::Answered(signal) if signal.quotas.iter().any(|it| it.unit.ends_with("tokens")));
        let slot = keep_slot.then(|| {
            Box::new(Slot {
                queue,
                granted: self.granted,
                class: self.class,
                usage: counts_use.then(Usage::default),
            })
        });
        ReportResult { in_outage, slot }
    }
}

impl State {
    fn on_success(&mut self, now: Duration, granted: Duration, scope: Scope) {
        let is_wanted = self.is_full() && self.backend.view(now).0.is_reported(scope);
        self.concurrency.on_success(now.saturating_sub(granted), is_wanted);
    }
}

impl Slot {
    /// Looks at a piece of the stream as it passes.
    pub(crate) fn on_data(&mut self, piece: &[u8]) {
        self.usage.iter_mut().for_each(|usage| usage.read_stream(piece));
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.settle(if self.has_left { Outcome::Abandoned } else { Outcome::Unused }, false);
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let (scope, cost) = self.class;
        self.queue.change(|state, now| {
            state.on_success(now, self.granted, scope);
            state.in_flight -= 1;
            state.backend.on_stream_end(now, scope, cost, self.usage.unwrap_or_default());
        });
    }
}
