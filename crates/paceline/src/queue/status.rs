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
