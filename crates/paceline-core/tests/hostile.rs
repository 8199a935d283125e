//! No response, however absurd, may crash a quota, leave it stuck or make it grow without bound.

use std::time::{Duration, UNIX_EPOCH};

use http::{HeaderMap, HeaderName, Method, StatusCode};
use paceline_core::{
    Classifier, Cost, Decision, Outcome, PermitRequest, Profile, Quota, RequestParts, Settings,
    Signal,
};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

const NAMES: [&str; 14] = [
    "retry-after",
    "retry-after-ms",
    "date",
    "ratelimit",
    "ratelimit-policy",
    "x-ratelimit-limit",
    "x-ratelimit-remaining",
    "x-ratelimit-reset",
    "x-ratelimit-remaining-tokens",
    "x-ratelimit-limit-tokens",
    "x-ratelimit-reset-tokens",
    "x-ratelimit-resource",
    "x-ratelimit-interval",
    "x-api-call-limit",
];
const VALUES: [&str; 26] = [
    "0",
    "1",
    "2",
    "7",
    "60",
    "0.000001",
    "-1",
    "",
    "NaN",
    "1e999",
    "99999999999999999999999999999999",
    "1800000005",
    "9999999999",
    "0s",
    "10000d",
    "3/0",
    "5;w=0",
    "20:1,100:120",
    "9999-12-30T00:00:00Z",
    "Thu, 01 Jan 1970 00:00:00 GMT",
    "Fri, 31 Dec 9999 23:59:59 GMT",
    "\"a\";r=0;t=999999999999999;c=0",
    "\"a\";q=0;w=0",
    "\"a\";q=9;w=1;qu=\"concurrent-requests\"",
    "\"b\";r=3;t=1;c=999999999999",
    "limit=1, remaining=9",
];
const BODIES: [&str; 6] = [
    "",
    r#"{"usage":{"total_tokens":1e308}}"#,
    r#"{"usage":{"total_tokens":0}}"#,
    r#"{"error":{"message":"try again in 99999999999999999999 years"}}"#,
    r#"{"errors":[{"code":"THROTTLED"}],"extensions":{"cost":{"requestedQueryCost":5,"throttleStatus":{"currentlyAvailable":0,"restoreRate":1e-300}}}}"#,
    "<Code>",
];

fn absurd_signal(rng: &mut Xoshiro256PlusPlus) -> Signal {
    let mut headers = HeaderMap::new();
    for _ in 0..rng.random_range(0..9) {
        let name = HeaderName::from_static(NAMES.choose(rng).unwrap());
        headers.append(name, VALUES.choose(rng).unwrap().parse().unwrap());
    }
    let status = StatusCode::from_u16(*[200, 200, 200, 403, 429, 500, 503].choose(rng).unwrap());
    let now = UNIX_EPOCH + Duration::from_secs(1_800_000_000);
    Signal::read(
        status.unwrap(),
        &headers,
        BODIES.choose(rng).unwrap().as_bytes(),
        now,
        &Profile::default(),
    )
}

#[test]
fn a_quota_survives_any_responses() {
    for seed in 0..300 {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let (mut quota, settings) = (Quota::new(seed), Settings::default());
        let (mut now, mut tickets) = (Duration::ZERO, Vec::new());
        for _ in 0..300 {
            if now > Duration::from_secs(50 * 365 * 86_400) {
                break;
            }
            let (method, headers, path) = (
                &Method::GET,
                &HeaderMap::new(),
                ["/a", "/b", "/c/1/d", "/c/2/d"].choose(&mut rng).unwrap(),
            );
            let body = *["", r#"{"model":"m","max_tokens":99}"#].choose(&mut rng).unwrap();
            let class = Classifier::default().classify(RequestParts {
                method,
                path,
                query: "",
                headers,
                body: body.as_bytes(),
                length: 0,
            });
            let cost = Cost {
                stated: *[None, None, Some(0.0), Some(3.0)].choose(&mut rng).unwrap(),
                ..class.cost
            };
            match quota.request(
                now,
                &PermitRequest { scope: class.scope, cost, ..Default::default() },
                &[],
                &settings,
            ) {
                Decision::Send(ticket) => tickets.push(ticket),
                Decision::Wait(wait) if tickets.is_empty() => {
                    assert!(wait.until > Some(now), "seed {seed} is stuck: {wait:?}");
                    now = wait.until.unwrap();
                }
                Decision::Wait(_) | Decision::Never(_) => {}
            }
            if !tickets.is_empty() && rng.random() {
                now += Duration::from_millis(rng.random_range(0..300));
                let (ticket, signal) = (
                    tickets.swap_remove(rng.random_range(0..tickets.len())),
                    absurd_signal(&mut rng),
                );
                let outcomes =
                    [Outcome::Lost, Outcome::Unreachable, Outcome::Abandoned, Outcome::Unused];
                let outcome = outcomes.get(rng.random_range(0..20)).copied();
                quota.on_outcome(
                    now,
                    &ticket,
                    outcome.unwrap_or(Outcome::Answered(&signal)),
                    &settings,
                );
            }
        }
        assert!(quota.status(now).limits.len() <= 150, "seed {seed}");
    }
}

#[test]
fn a_mistake_in_a_profile_is_shown_with_its_line() {
    let error = "name = \"x\"\n[[rule]]\nverdict = \"slow\"\n".parse::<Profile>().unwrap_err();
    assert!(error.to_string().contains("line 3"), "{error}");
    assert!("[[rule]]\nverdict = \"auth\"".parse::<Profile>().is_err());
    assert!("format = 2".parse::<Profile>().is_err());
    assert_eq!(Profile::for_host("API.norbelys.com").name(), "norbelys");
}
