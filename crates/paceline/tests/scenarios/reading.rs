//! Reading the server.

use std::time::{Duration, UNIX_EPOCH};

use paceline::{ErrorKind, Options, Pacer, Preset, Report, Verdict};
use paceline_sandbox::{Algorithm, Dialect};

use crate::mock::*;

fn date(offset: f64) -> String {
    httpdate::fmt_http_date(UNIX_EPOCH + seconds(EPOCH.as_secs_f64() + offset))
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_obeyed_with_no_user_code() {
    let logs = Logs::start();
    let api =
        Api::new(
            |seen| if seen.at < 7.0 { reply(429).header("retry-after", 7) } else { reply(200) },
        );
    let response = api.get().await.unwrap();
    assert_eq!(response.extensions().get::<Report>().unwrap().attempts, 2);
    assert!(matches!(api.times()[..], [0.0, second] if (7.0..9.1).contains(&second)));
    assert_eq!((logs.count("WARN"), logs.count("rate-limited, retrying")), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn ordinary_pacing_logs_no_warning() {
    let logs = Logs::start();
    let mut limit = limited(Algorithm::FixedWindow, 30, 5, Dialect::Ietf);
    Api::new(move |seen| limit.spend(seen.at, 1)).get_all(100).await;
    assert!(logs.count("pacing") > 0);
    assert_eq!(logs.count("WARN") + logs.count("INFO"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_wait_past_the_deadline_fails_at_once_and_can_be_cleared() {
    for (hint, least) in [("7200", 7190), ("999999999999999999999999999999", 86_400 * 365)] {
        let api = Api::once(reply(429).header("retry-after", hint));
        for _ in 0..2 {
            let error =
                api.get_with(URL, Options::new().deadline(seconds(20.0))).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::RateLimited);
            assert!(error.retry_after().unwrap() > Duration::from_secs(least));
        }
        assert!(api.now() < 0.1 && api.seen().len() == 1);
        api.pacer.clear_pause();
        assert_eq!(api.get().await.unwrap().status(), 200);
    }
}

#[tokio::test(start_paused = true)]
async fn jitter_gives_way_to_a_deadline() {
    for _ in 0..50 {
        let api = Api::once(reply(429).header("retry-after", 7));
        api.get_with(URL, Options::new().deadline(seconds(7.2))).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn odd_hints_are_understood_or_passed_over() {
    let epoch = (EPOCH.as_secs() + 6).to_string();
    let understood = [("0.4", 0.4), ("3.0", 3.0), ("1m5s", 65.0), (&epoch, 6.0), (&date(9.0), 9.0)];
    for (hint, wait) in understood.into_iter().chain(["-2", "later", ""].map(|hint| (hint, 0.5))) {
        let logs = Logs::start();
        let api = Api::once(reply(429).header("date", date(0.0)).header("retry-after", hint));
        api.get().await.unwrap();
        assert!((wait..wait * 1.3 + 0.02).contains(&api.times()[1]), "{hint}: {:?}", api.times());
        assert_eq!(logs.count("could not be read"), usize::from(wait == 0.5), "{hint}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_zero_or_past_hint_still_backs_off() {
    for hint in ["0".into(), date(-3.0)] {
        let api = Api::new(move |seen| match seen.at < 10.0 {
            true => reply(429).header("date", date(seen.at)).header("retry-after", &hint),
            false => reply(200),
        });
        api.get().await.unwrap();
        assert_eq!(api.seen().len(), 6);
        assert!(api.times().windows(3).all(|at| at[2] - at[1] > 1.5 * (at[1] - at[0])));
    }
}

#[tokio::test(start_paused = true)]
async fn a_skewed_clock_does_not_change_the_wait() {
    let mut limit = limited(Algorithm::OpenedWindow, 30, 4, Dialect::Silent);
    let (mut opened, mut used) = (-9.0, 0);
    let api = Api::new(move |seen| {
        if seen.at >= opened + 4.0 {
            (opened, used) = (seen.at, 0);
        }
        used += 1;
        let skew = if opened < 7.0 { 90.0 } else { -90.0 };
        let wobble = 0.005 * (seen.index % 3) as f64;
        let reset = EPOCH.as_secs_f64() + skew + opened + 4.0 + wobble;
        let refused = limit.spend(seen.at, 1).is_refusal();
        (reply(if refused { 429 } else { 200 }).header("date", date(seen.at + skew)))
            .header("x-ratelimit-limit", 30)
            .header("x-ratelimit-remaining", 30 - used)
            .header("x-ratelimit-reset", format!("{reset:.3}"))
    });
    api.get_all(130).await;
    assert_eq!(api.refusals(), 0);
    assert!((16.0..17.0).contains(&api.now()), "{}", api.now());
}

#[tokio::test(start_paused = true)]
async fn throttles_in_disguise_are_retried_and_lookalikes_are_not() {
    let secondary = reply(403)
        .header("x-ratelimit-remaining", 25)
        .json(r#"{"message":"You have exceeded a secondary rate limit."}"#);
    let in_errors =
        reply(200).json(r#"{"data":null,"errors":[{"extensions":{"code":"THROTTLED"}}]}"#);
    for (first, least) in [(secondary, 60.0), (in_errors, 0.5)] {
        let api = Api::once(first);
        api.get().await.unwrap();
        assert!(api.times()[1] >= least);
    }
    let forbidden = reply(403).json(r#"{"message":"Resource not accessible"}"#);
    let quoting = reply(200).json(r#"{"title":"Throttled: rate limit exceeded"}"#);
    let logged = reply(200).json(r#"{"id":7,"error":{"code":"rate_limited"}}"#);
    let half_done =
        reply(200).json(r#"{"data":{"create":{"id":1}},"errors":[{"type":"RATE_LIMITED"}]}"#);
    for first in [forbidden, quoting, logged, half_done] {
        let api = Api::once(first);
        api.get().await.unwrap();
        assert_eq!(api.seen().len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_profile_adds_rules_on_status_header_and_field() {
    let rule = "[[rule]]\nstatus = [200]\nheader = { x-kind = \"soft\" }\nfield = { \"/result/busy\" = \"true\" }\nverdict = \"throttled\"\nwait = \"3s\"";
    let api = Api::with(Pacer::builder().profile(rule.parse().unwrap()), |seen| {
        reply(200)
            .header("x-kind", "soft")
            .json(&format!(r#"{{"result":{{"busy":{}}}}}"#, seen.index == 0))
    });
    api.get().await.unwrap();
    assert!(matches!(api.times()[..], [_, second] if second >= 3.0));
}

#[tokio::test(start_paused = true)]
async fn spent_credit_and_an_oversized_request_are_final_and_pause_nobody() {
    let broke = r#"{"error":{"code":"insufficient_quota"}}"#;
    let large = r#"{"error":{"message":"Request too large: Limit 10, Requested 99.","code":"rate_limit_exceeded"}}"#;
    for (body, verdict) in [(broke, Verdict::OutOfCredit), (large, Verdict::TooLarge)] {
        let api = Api::once(reply(429).json(body));
        let response = api.get().await.unwrap();
        assert_eq!(response.extensions().get::<Report>().unwrap().verdict, verdict);
        api.get().await.unwrap();
        assert!(api.seen().len() == 2 && api.now() < 0.1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lone_refusal_teaches_no_limit() {
    let api = Api::with(Pacer::builder().preset(Preset::Background), |seen| match seen.index {
        4 => reply(429).header("retry-after", 5),
        _ => reply(200),
    });
    api.get_all(500).await;
    assert!(api.now() < 9.0, "{}", api.now());
}
