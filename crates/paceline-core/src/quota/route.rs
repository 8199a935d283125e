//! Endpoint classes: which of a quota's gauges a request draws on.

use http::Method;
use serde::{Deserialize, Serialize};

use super::price::CostEstimate;

/// The kind of endpoint that a request goes to. Requests on one route are assumed to draw on the
/// same limits; different routes share only those that the server reports for both.
///
/// It is a hash, so no part of a URL is stored with a quota.
///
/// ```
/// use http::Method;
/// use paceline_core::Route;
///
/// let route = |path| Route::new(&Method::GET, path);
/// assert_eq!(route("/v1/people/17"), route("/v1/people/18"));
/// assert_ne!(route("/v1/people/17"), route("/v1/search"));
/// ```
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Route {
    /// The method and the first segment that names something.
    pub(super) family: u32,
    /// The next segment, which may be a name or somebody's id.
    member: u32,
}

impl Route {
    /// The route of a request. `path` has no query.
    pub fn new(method: &Method, path: &str) -> Self {
        let is_prefix = |segment: &&str| {
            let unversioned = segment.trim_start_matches('v');
            matches!(*segment, "api" | "rest")
                || unversioned.bytes().all(|b| b.is_ascii_digit() || b == b'.')
        };
        let mut segments = path.split('/').skip_while(is_prefix).map(|segment| {
            let is_word = |b: u8| b.is_ascii_alphabetic() || b"-_.:".contains(&b);
            if segment.len() <= 24 && segment.bytes().all(is_word) { segment } else { "*" }
        });
        let first = segments.next().unwrap_or_default();
        Self {
            family: fnv(method.as_str().bytes().chain(first.bytes())),
            member: fnv(segments.next().unwrap_or_default().bytes()),
        }
    }

    pub(super) fn without_member(self) -> Self {
        Self { member: 0, ..self }
    }
}

/// A hash that stays the same between builds, as stored state needs.
fn fnv(bytes: impl Iterator<Item = u8>) -> u32 {
    bytes.fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

/// What is known about one route.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Lane {
    pub(super) links: Vec<Link>,
    /// An answer on this route has shown its links. Until then they are borrowed from others.
    pub(super) confirmed: bool,
    pub(super) in_flight: usize,
    pub(super) last_sent: f64,
    /// The most in flight that the server says it allows.
    pub(super) concurrency: Option<f64>,
}

/// A route draws on a gauge.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Link {
    pub(super) gauge: u32,
    pub(super) price: CostEstimate,
    /// Successes in a row that did not report the gauge.
    pub(super) unreported: u32,
}
