//! The headers in which a ruling is reported.

use std::time::{Duration, UNIX_EPOCH};

use http::{HeaderMap, HeaderValue};

use crate::{Policy, Ruling};

/// Which headers a server sends. All round times up to whole seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// `X-RateLimit-*`, with Reset in epoch seconds.
    Epoch,
    /// `RateLimit-*`, with Reset as a delay.
    Delay,
    /// `RateLimit` and `RateLimit-Policy`, which names the window.
    Ietf,
    /// `X-RateLimit-*` with no Reset.
    NoReset,
    /// Only `Retry-After`, on a refusal.
    RetryAfter,
    /// Nothing at all.
    Silent,
}

/// What a server means by Reset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResetMeaning {
    /// The window ends.
    WindowEnd,
    /// Everything is back.
    Full,
    /// One more request is allowed.
    NextPermit,
}

impl Dialect {
    /// Writes `Date` and this dialect's headers. `now` is the time since the Unix epoch.
    pub fn write(
        self,
        headers: &mut HeaderMap,
        (name, policy): (&str, &Policy),
        (ruling, meaning): (&Ruling, ResetMeaning),
        now: Duration,
    ) {
        let mut set = |name: &'static str, value: String| {
            headers.extend(
                HeaderValue::try_from(value)
                    .map(|value| (http::HeaderName::from_static(name), value)),
            );
        };
        set("date", httpdate::fmt_http_date(UNIX_EPOCH + now));
        if let Some(wait) = ruling.refused_for.filter(|_| self != Self::Silent) {
            set("retry-after", whole_seconds(wait).max(1).to_string());
        }
        let reset = match meaning {
            ResetMeaning::WindowEnd => ruling.until_window_end,
            ResetMeaning::Full => ruling.until_full,
            ResetMeaning::NextPermit => ruling.until_next,
        };
        let (limit, remaining) = (policy.limit, ruling.remaining);
        match self {
            Self::Epoch | Self::NoReset => {
                set("x-ratelimit-limit", limit.to_string());
                set("x-ratelimit-remaining", remaining.to_string());
                if self == Self::Epoch {
                    set("x-ratelimit-reset", whole_seconds(now + reset).to_string());
                }
            }
            Self::Delay => {
                set("ratelimit-limit", limit.to_string());
                set("ratelimit-remaining", remaining.to_string());
                set("ratelimit-reset", whole_seconds(reset).to_string());
            }
            Self::Ietf => {
                let (window, reset) = (whole_seconds(policy.window), whole_seconds(reset));
                set("ratelimit-policy", format!("\"{name}\";q={limit};w={window}"));
                set("ratelimit", format!("\"{name}\";r={remaining};t={reset}"));
            }
            Self::RetryAfter | Self::Silent => {}
        }
    }
}

fn whole_seconds(time: Duration) -> u64 {
    time.as_secs() + u64::from(time.subsec_nanos() > 0)
}
