//! Where a queue gets its permits: from a quota of its own, or from one in a store.

use std::time::Duration;

use paceline_core::sync::QuotaHandle;
use paceline_core::{
    Claim, Cost, Decision, Outcome, PermitRequest, Quota, Scope, Settings, Ticket, Usage,
};

pub(super) enum Backend {
    Own(Box<Quota>),
    Shared(Box<QuotaHandle>),
}

impl Backend {
    /// The quota as far as this process knows it, and `now` on its clock.
    pub(super) fn view(&self, now: Duration) -> (&Quota, Duration) {
        match self {
            Self::Own(quota) => (quota, now),
            Self::Shared(handle) => handle.view(now),
        }
    }

    pub(super) fn shared(&mut self) -> Option<&mut QuotaHandle> {
        match self {
            Self::Own(_) => None,
            Self::Shared(handle) => Some(handle),
        }
    }

    pub(super) fn request(
        &mut self,
        now: Duration,
        request: &PermitRequest,
        claims: &[Claim],
        settings: &Settings,
    ) -> Decision {
        match self {
            Self::Own(quota) => quota.request(now, request, claims, settings),
            Self::Shared(handle) => handle.request(now, request, claims),
        }
    }

    pub(super) fn on_outcome(
        &mut self,
        now: Duration,
        ticket: Ticket,
        outcome: Outcome,
        settings: &Settings,
    ) {
        match self {
            Self::Own(quota) => quota.on_outcome(now, &ticket, outcome, settings),
            Self::Shared(handle) => handle.on_outcome(now, ticket, outcome),
        }
    }

    pub(super) fn on_stream_end(&mut self, now: Duration, scope: Scope, cost: Cost, usage: Usage) {
        match self {
            Self::Own(quota) => quota.on_usage(scope, &cost, &usage),
            Self::Shared(handle) => handle.on_stream_end(now, scope, cost, usage),
        }
    }

    pub(super) fn clear_pause(&mut self, now: Duration) {
        match self {
            Self::Own(quota) => quota.clear_pause(),
            Self::Shared(handle) => handle.clear_pause(now),
        }
    }

    pub(super) fn outage(&self, now: Duration) -> Option<Duration> {
        let (quota, now) = self.view(now);
        quota.outage(now)
    }

    pub(super) fn status(&self, now: Duration) -> paceline_core::Status {
        let (quota, now) = self.view(now);
        quota.status(now)
    }
}
