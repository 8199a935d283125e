//! Retries of writes, bodies and credentials.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use http::Request;
use paceline::{
    Body, BoxError, ErrorKind, Options, Outgoing, Pacer, Preset, Profile, Readiness, Report, Token,
};

use crate::mock::*;

fn norbelys() -> paceline::Builder {
    Pacer::builder().profile(Profile::named("norbelys").unwrap())
}

#[tokio::test(start_paused = true)]
async fn a_write_whose_answer_is_lost_is_not_sent_again() {
    let api = Api::once(cut());
    let error = api.post(Options::new()).await.unwrap_err();
    assert_eq!((error.kind(), api.seen().len()), (ErrorKind::UnknownOutcome, 1));
    assert!(api.seen()[0].headers.contains_key("idempotency-key"));

    let api = Api::once(reply(500));
    let response = api.post(Options::new()).await.unwrap();
    assert!(response.extensions().get::<Report>().unwrap().outcome_unknown);
    assert_eq!(api.seen().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_refused_or_keyed_write_goes_again_with_the_same_key_and_bytes() {
    let keyed = || Options::new().idempotent();
    for (first, options) in [
        (reply(429), Options::new()),
        (reply(503).header("retry-after", 1), Options::new()),
        (reply(500).header("x-should-retry", true), Options::new()),
        (cut(), keyed()),
        (reply(500), keyed()),
    ] {
        let api = Api::once(first);
        assert_eq!(api.post(options).await.unwrap().status(), 200);
        api.post(Options::new()).await.unwrap();
        let [one, two, other] = &api.seen()[..] else { panic!("three requests are due") };
        assert_eq!((&one.headers, &one.body), (&two.headers, &two.body));
        assert_ne!(one.headers["idempotency-key"], other.headers["idempotency-key"]);
    }
}

#[tokio::test(start_paused = true)]
async fn only_an_in_progress_conflict_is_waited_for() {
    let api = Api::with(norbelys().timeout(seconds(1.0)), |seen| match seen.at {
        _ if seen.index == 0 => reply(201).after(4.0),
        ..4.0 => reply(409).json(r#"{"error":{"code":"idempotency_in_progress"}}"#),
        _ => reply(201),
    });
    assert_eq!(api.post(Options::new()).await.unwrap().status(), 201);
    assert!(api.seen().len() > 2);

    let api = Api::with(norbelys(), |_| reply(409).json(r#"{"error":{"code":"duplicate_email"}}"#));
    assert_eq!(api.post(Options::new()).await.unwrap().status(), 409);
    assert_eq!(api.seen().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_key_is_not_relied_on_past_its_lifetime() {
    let profile = "[idempotency]\nmethods = [\"POST\"]\nlifetime = \"30s\"".parse().unwrap();
    let api = Api::with(Pacer::builder().profile(profile), |seen| match seen.index {
        0 => cut(),
        _ => reply(429).header("retry-after", 60),
    });
    assert_eq!(api.post(Options::new()).await.unwrap_err().kind(), ErrorKind::UnknownOutcome);
    assert_eq!(api.seen().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn the_two_norbelys_contracts_are_told_apart_by_their_errors() {
    for (kind, attempts) in [("application/json", 2), ("application/problem+json", 1)] {
        let api = Api::with(norbelys(), move |seen| {
            reply(if seen.index == 0 { 500 } else { 201 }).header("content-type", kind)
        });
        api.post(Options::new()).await.unwrap();
        assert_eq!(api.seen().len(), attempts, "{kind}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_one_shot_body_is_sent_once_and_the_error_says_why() {
    let api = Api::once(reply(429).header("retry-after", 1));
    let error = api.post(Options::new().once()).await.unwrap_err();
    assert_eq!((error.kind(), api.seen().len()), (ErrorKind::RateLimited, 1));
    assert!(error.to_string().contains("sent only once"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn credentials_are_attached_after_the_wait_and_refreshed_once_for_all() {
    let fetches = Arc::new(AtomicU32::new(0));
    let (counter, started) = (fetches.clone(), tokio::time::Instant::now());
    let provider = move || {
        counter.fetch_add(1, Ordering::SeqCst);
        let issued = started.elapsed().as_secs_f64();
        async move { Ok(Token::new(issued.to_string(), Some(seconds(5.0)))) }
    };
    let api = Api::with(Pacer::builder().bearer_from(URL, provider), |seen| {
        let issued: f64 = seen.headers["authorization"].to_str().unwrap()[7..].parse().unwrap();
        match seen.index {
            _ if seen.at - issued > 5.0 => reply(401),
            0 => reply(429).header("retry-after", 8),
            _ => reply(200),
        }
    });
    api.get_all(20).await;
    assert_eq!(
        (api.seen().len(), fetches.load(Ordering::SeqCst), api.pacer.status().len()),
        (21, 2, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn a_slow_renewal_holds_no_permit() {
    let provider = || async {
        sleep(30.0).await;
        Ok(Token::new("dummy-token", Some(seconds(5.0))))
    };
    let builder = Pacer::builder().quota("both").concurrency(1).bearer_from(URL, provider);
    let api = Api::with(builder, |_| reply(200));
    api.get_all(1).await;
    sleep(10.0).await;
    let renewing = tokio::spawn(api.get());
    sleep(1.0).await;
    api.get_with("https://other.test/open", Options::new()).await.unwrap();
    assert!(api.now() < 42.0 && !renewing.is_finished(), "{}", api.now());
    assert_eq!(renewing.await.unwrap().unwrap().status(), 200);
}

#[tokio::test(start_paused = true)]
async fn an_auth_signs_each_attempt_afresh_and_sees_its_body() {
    struct Signer(AtomicU32);
    impl paceline::Auth for Signer {
        fn authorize(&self, attempt: &mut Outgoing) -> Result<Readiness, BoxError> {
            let (nonce, length) =
                (self.0.fetch_add(1, Ordering::SeqCst), attempt.body.unwrap().len());
            let signature = format!("{nonce} {} {} {length}", attempt.method, attempt.path);
            attempt.headers.insert("authorization", signature.parse()?);
            Ok(Readiness::Ready)
        }

        fn account(&self) -> Option<String> {
            Some("shop".into())
        }
    }
    let api = Api::with(Pacer::builder().auth(URL, Signer(0.into())), |seen| match seen.index {
        0 => reply(429).header("retry-after", 1),
        _ => reply(201),
    });
    api.post(Options::new()).await.unwrap();
    let signed: Vec<_> = api.seen().iter().map(|it| it.headers["authorization"].clone()).collect();
    assert_eq!(signed, ["0 POST /items 8", "1 POST /items 8"]);
}

#[tokio::test(start_paused = true)]
async fn a_rejected_token_is_replaced_once() {
    let count = AtomicU32::new(0);
    let provider = move || {
        std::future::ready(Ok(Token::new(
            format!("token-{}", count.fetch_add(1, Ordering::SeqCst)),
            None,
        )))
    };
    let api = Api::with(Pacer::builder().bearer_from(URL, provider), |_| reply(401));
    assert_eq!(api.get().await.unwrap().status(), 401);
    let tokens: Vec<_> =
        api.seen().iter().map(|seen| seen.headers["authorization"].clone()).collect();
    assert_eq!(tokens, ["Bearer token-0", "Bearer token-1"]);
}

#[tokio::test(start_paused = true)]
async fn a_bound_credential_goes_to_its_own_origin_alone() {
    let api = Api::with(Pacer::builder().bearer(URL, "dummy-token"), |_| reply(200));
    for url in [
        "https://API.test:443/a",
        "http://api.test/",
        "https://api.test:8443/",
        "https://api.test.example/",
    ] {
        api.get_with(url, Options::new()).await.unwrap();
    }
    let given: Vec<bool> =
        api.seen().iter().map(|seen| seen.headers.contains_key("authorization")).collect();
    assert_eq!(given, [true, false, false, false]);
}

#[tokio::test(start_paused = true)]
async fn no_secret_reaches_a_log_or_an_error() {
    let logs = Logs::start();
    let builder =
        Pacer::builder().preset(Preset::Background).bearer(URL, "HUSH-bearer").secret("HUSH-path");
    let api = Api::with(builder, |seen| {
        match seen.index {
        0 | 1 | 3 | 4 => reply(200),
        6 => reply(200).after(100.0),
        _ => (reply(429).header("link", "<https://api.test/?api_key=HUSH%2Fquery>; rel=next"))
            .json(r#"{"error":{"code":"HUSH-header","message":"HUSH-bearer HUSH\/query HUSH-path HUSH-cookie"}}"#),
    }
    });
    let call = || {
        let request = Request::get("https://api.test/HUSH-path/x?api_key=HUSH%2Fquery");
        let request =
            request.header("x-api-key", "HUSH-header").header("cookie", "a=b; id=HUSH-cookie");
        api.send(request.body(Body::default()).unwrap())
    };
    for _ in 0..4 {
        call().await.unwrap();
    }
    let error = call().await.unwrap_err();
    let shown = format!(
        "{error} {error:?} {:?} {:?} {:?}",
        error.api(),
        error.response(),
        api.pacer.status()
    );
    assert!(shown.contains("[secret]") && logs.count("retrying") > 0);
    assert!(!shown.contains("HUSH"), "{shown}");
    assert_eq!(logs.count("HUSH"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_bare_503_leaves_a_write_unknown() {
    let api = Api::once(reply(503));
    let response = api.post(Options::new()).await.unwrap();
    assert!(response.extensions().get::<Report>().unwrap().outcome_unknown);
    assert_eq!(api.seen().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_write_may_take_longer_than_a_minute() {
    let api = Api::once(reply(201).after(65.0));
    assert_eq!(api.post(Options::new()).await.unwrap().status(), 201);
}
