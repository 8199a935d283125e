//! Applies each token's limits, by endpoint class.

use std::collections::HashMap;
use std::time::Duration;

use http::{HeaderMap, Method};

use crate::exchange::Call;
use crate::{Algorithm, Api, Config, Dialect, Limiter, Policy, ResetMeaning, Token};

#[derive(Default)]
pub(crate) struct Gate {
    limiters: HashMap<(String, String), Limiter>,
}

impl Gate {
    /// Whether the call is within its limit, and the headers that say so.
    pub(crate) fn admit(
        &mut self,
        config: &Config,
        token: &Token,
        call: &Call,
        now: Duration,
    ) -> (bool, HeaderMap) {
        let (class, policy) = class_of(config, token, call);
        let key = (token.value.clone(), class.clone());
        let limiter = self.limiters.entry(key).or_insert_with(|| Limiter::new(policy));
        let ruling = limiter.spend(now, 1);
        let dialect = match config.api {
            _ if !config.quota_headers => Dialect::RetryAfter,
            Api::Norbelys => Dialect::Ietf,
            Api::NovaVms => Dialect::Epoch,
        };
        let mut headers = HeaderMap::new();
        dialect.write(&mut headers, (&class, &policy), (&ruling, ResetMeaning::WindowEnd), now);
        if !config.retry_after {
            headers.remove("retry-after");
        }
        (ruling.refused_for.is_none(), headers)
    }
}

fn class_of(config: &Config, token: &Token, call: &Call) -> (String, Policy) {
    let share = |divisor: u64| {
        let scale = |count: u64| (count.saturating_mul(token.tier.factor()) / divisor).max(1);
        Policy {
            limit: scale(config.policy.limit),
            burst: config.policy.burst.map(scale),
            ..config.policy
        }
    };
    match (config.api, &call.method, call.segments().as_slice()) {
        (Api::Norbelys, &Method::POST, ["v1", "people", "bulk"]) => ("bulk".into(), share(10)),
        (Api::Norbelys, &Method::GET, _) => ("read".into(), share(1)),
        (Api::Norbelys, ..) => ("write".into(), share(1)),
        (Api::NovaVms, _, ["cameras", camera, "trigger"]) => {
            let policy = Policy::new(Algorithm::TokenBucket, 1, Duration::from_secs(5));
            (format!("trigger {camera}"), policy)
        }
        (Api::NovaVms, ..) => ("general".into(), share(1)),
    }
}
