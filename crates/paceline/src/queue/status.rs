//! What a queue shows of itself.

use std::time::Duration;

use crate::{LimitStatus, Reason};

/// One quota at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QuotaStatus {
    /// The name that the user gave it, or its origin.
    pub name: String,
    /// Each limit that the server reports or that refusals have shown.
    pub limits: Vec<LimitStatus>,
    /// Requests in flight.
    pub in_flight: usize,
    /// Requests in the queue.
    pub waiting: usize,
    /// Why the first of them waits, and for how long if that is known.
    pub wait: Option<(Reason, Option<Duration>)>,
    /// Responses that were refusals, since this pacer began.
    pub refusals: u64,
    /// Seconds by which the server's clock is ahead of ours.
    pub skew_s: Option<f64>,
}

impl QuotaStatus {
    /// As the Python and Node packages show it. Times are in seconds.
    #[doc(hidden)]
    pub fn to_json(&self) -> serde_json::Value {
        let limits = self.limits.iter().map(|it| {
            serde_json::json!({
                "name": it.name,
                "scope": it.scope,
                "unit": it.unit,
                "limit": it.limit,
                "remaining": it.remaining,
                "reset": it.reset.map(|time| time.as_secs_f64()),
            })
        });
        serde_json::json!({
            "name": self.name,
            "limits": limits.collect::<Vec<_>>(),
            "in_flight": self.in_flight,
            "waiting": self.waiting,
            "reason": self.wait.map(|(reason, _)| reason),
            "wait": self.wait.and_then(|(_, left)| Some(left?.as_secs_f64())),
            "refusals": self.refusals,
        })
    }
}
