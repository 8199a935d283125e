//! The lines of a record's files.

use serde::{Deserialize, Serialize};

/// The version of the record's format.
pub const FORMAT: u32 = 1;
/// Stands for a quota's id, or for an endpoint, where too many were used at once to tell apart.
pub const OTHERS: &str = "others";

/// The first line of a file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Header {
    /// See [`FORMAT`].
    pub format: u32,
    /// When the process began to record, in Unix seconds.
    pub since: u64,
    /// What it is.
    pub role: Role,
    /// The first and last second of a time just before this file, which could not be written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lost: Option<(u64, u64)>,
}

/// What kind of process made a record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Role {
    /// It paced its own requests.
    #[default]
    Client,
    /// It paced other programs' requests, and answered with a 429 any that it turned away.
    Proxy,
    /// It passed other programs' requests on as they came.
    Observer,
}

/// One quota's attempts that ended within one second.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Second {
    /// In Unix seconds.
    pub at: u64,
    /// The quota's id.
    pub quota: String,
    /// Its name.
    pub name: String,
    /// The counts for each endpoint.
    pub endpoints: Vec<Endpoint>,
    /// The limits that were reported or learned.
    pub limits: Vec<LimitSample>,
    /// How long these attempts waited for their permits, added up.
    #[serde(skip_serializing_if = "is_zero")]
    pub waited_ms: u64,
    /// The longest of those waits.
    #[serde(skip_serializing_if = "is_zero")]
    pub longest_wait_ms: u64,
    /// Requests that were not sent, because the wait would have been too long.
    #[serde(skip_serializing_if = "is_zero")]
    pub turned_away: u64,
}

/// Counts of attempts at one kind of path.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Endpoint {
    /// Such as `GET /v1/people/:id`.
    pub endpoint: String,
    /// All attempts.
    pub sent: u64,
    /// Those that a rate limit refused.
    #[serde(skip_serializing_if = "is_zero")]
    pub refused: u64,
    /// Those that the server failed, or did not answer.
    #[serde(skip_serializing_if = "is_zero")]
    pub failed: u64,
    /// Those that repeated a refused request.
    #[serde(skip_serializing_if = "is_zero")]
    pub retried_for_limit: u64,
    /// Those that repeated a failed one.
    #[serde(skip_serializing_if = "is_zero")]
    pub retried_for_failure: u64,
    /// Refusals of requests that were not retries.
    #[serde(skip_serializing_if = "is_zero")]
    pub refused_at_first: u64,
    /// Retries that left before `Retry-After` had passed.
    #[serde(skip_serializing_if = "is_zero")]
    pub too_early: u64,
    /// Retries after several failures, with no growing wait between them.
    #[serde(skip_serializing_if = "is_zero")]
    pub without_backoff: u64,
    /// Retries of a POST or PATCH with no idempotency key, or with a new one.
    #[serde(skip_serializing_if = "is_zero")]
    pub unkeyed: u64,
    /// Those of them that followed a failure, and so may have done the work twice.
    #[serde(skip_serializing_if = "is_zero")]
    pub unkeyed_in_doubt: u64,
    /// Successful reads of a URL that had been read before.
    #[serde(skip_serializing_if = "is_zero")]
    pub polls: u64,
    /// Those of them that brought nothing new.
    #[serde(skip_serializing_if = "is_zero")]
    pub unchanged: u64,
}

/// One limit within one second.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LimitSample {
    /// The server's name for it, or empty.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// The model or endpoint that it is for, or empty if it is for all.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub scope: String,
    /// What it counts.
    pub unit: String,
    /// Its size.
    pub limit: Option<f64>,
    /// Its sustained rate, as far as that was known.
    pub per_second: Option<f64>,
    /// The least that the server said was left. A limit learned from refusals has none.
    pub least_remaining: Option<f64>,
    /// The longest time to its reset that the server gave, in seconds.
    pub longest_reset: Option<u64>,
    /// The server stated its window, so `per_second` is no estimate.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_stated: bool,
    /// The accepted requests that drew on it.
    pub accepted: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

pub(crate) fn unix_seconds() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
