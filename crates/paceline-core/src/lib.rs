//! The decisions behind Paceline, with no I/O.
//!
//! [`Signal::read`] says what a response means. A [`Quota`] learns from those signals and says
//! when the next request may leave. [`Attempts`] says whether a request is sent again.
//!
//! Nothing here reads a clock, sleeps or draws ambient randomness. Times are passed in as a
//! [`Duration`](std::time::Duration) since any fixed start.

mod backoff;
mod blind;
mod gauge;
pub mod json;
pub mod judge;
mod ledger;
mod profile;
mod quota;
mod retry;
mod settings;
pub mod shared;
mod signal;
pub mod words;

pub use backoff::Preset;
pub use profile::{InvalidProfile, KeyPromise, Profile};
pub use quota::{
    Claim, Decision, Demand, Impossible, LimitStatus, Limiter, Quota, Reason, Route, Status,
    Ticket, Wait,
};
pub use retry::{Attempts, Idempotency, Next, Outcome};
pub use settings::{InvalidSetting, Limit, Reserve, Settings};
pub use signal::values::parse_duration;
pub use signal::{
    ApiError, FieldError, MAX_SIGNAL_BODY, QuotaReport, Signal, Verdict, retry_after,
};
