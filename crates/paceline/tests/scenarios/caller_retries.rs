//! A caller behind a proxy, with timeouts and retries of its own.

use http::Request;
use paceline::{ErrorKind, Pacer, Report};
use tokio::time::timeout;

use crate::mock::*;

/// `None` if the caller's patience runs out.
async fn call(api: &Api, method: &str, body: &'static str, patience: f64) -> Option<Answer> {
    let request = Request::builder().method(method).uri(URL).body(body.into()).unwrap();
    timeout(seconds(patience), api.relay(request)).await.ok()
}

/// Each answer tells which request it is for.
fn slow_api(builder: paceline::Builder) -> Api {
    Api::with(builder, |seen| reply(200).header("x-index", seen.index).after(2.0))
}

fn index(answer: Option<Answer>) -> usize {
    answer.unwrap().unwrap().headers()["x-index"].to_str().unwrap().parse().unwrap()
}

fn keys(api: &Api) -> Vec<http::HeaderValue> {
    api.seen().iter().map(|seen| seen.headers["idempotency-key"].clone()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_retry_gets_the_answer_of_the_write_that_was_given_up_and_a_later_write_is_new() {
    for pause in [0.0, 60.0] {
        let api = slow_api(Pacer::builder().concurrency(1));
        assert!(call(&api, "POST", "a", 0.5).await.is_none());
        assert!(call(&api, "POST", "a", 0.5).await.is_none());
        sleep(pause).await;
        assert_eq!(index(call(&api, "POST", "b", 9.0).await), 1);
        assert_eq!(index(call(&api, "POST", "a", 9.0).await), 0);
        assert_eq!(index(call(&api, "POST", "a", 9.0).await), 2);
        assert_ne!(keys(&api)[0], keys(&api)[2]);
    }
}

#[tokio::test(start_paused = true)]
async fn identical_writes_whose_callers_all_wait_are_all_sent() {
    let api = slow_api(Pacer::builder());
    let (first, second) = tokio::join!(call(&api, "POST", "a", 9.0), call(&api, "POST", "a", 9.0));
    assert_eq!([index(first), index(second)], [0, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_was_given_up_and_then_refused_is_not_sent_again_unasked() {
    let api = Api::once(reply(429).header("retry-after", 1).after(1.0));
    assert!(call(&api, "POST", "a", 0.5).await.is_none());
    sleep(30.0).await;
    assert_eq!(api.seen().len(), 1);
    assert_eq!(call(&api, "POST", "a", 9.0).await.unwrap().unwrap().status(), 200);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_hangs_is_sent_again_with_its_key_after_a_retry_has_waited_for_it() {
    let api = Api::once(reply(200).after(50.0));
    assert!(call(&api, "POST", "a", 15.0).await.is_none());
    assert!(call(&api, "POST", "a", 15.0).await.is_none());
    assert_eq!(call(&api, "POST", "a", 15.0).await.unwrap().unwrap().status(), 200);
    sleep(30.0).await;
    call(&api, "POST", "a", 15.0).await.unwrap().unwrap();
    assert!(matches!(&keys(&api)[..], [first, second, new] if first == second && new != first));
}

#[tokio::test(start_paused = true)]
async fn a_retry_of_an_unknown_write_keeps_its_key_until_it_is_settled() {
    let api = Api::new(|seen| match seen.index {
        0 => cut(),
        1 => reply(500),
        _ => reply(201),
    });
    let lost = call(&api, "POST", "a", 9.0).await.unwrap().unwrap_err();
    assert_eq!(lost.kind(), ErrorKind::UnknownOutcome);
    for status in [500, 201, 201] {
        assert_eq!(call(&api, "POST", "a", 9.0).await.unwrap().unwrap().status(), status);
    }
    let keys = keys(&api);
    assert!(keys[0] == keys[1] && keys[1] == keys[2] && keys[2] != keys[3]);
}

#[tokio::test(start_paused = true)]
async fn a_read_that_the_queue_made_late_is_taken_over_unless_a_write_has_left_since() {
    for (writes, expected) in [(false, 1), (true, 3)] {
        let api = slow_api(Pacer::builder().limit("1/3s for GET".parse().unwrap()));
        call(&api, "GET", "", 9.0).await.unwrap().unwrap();
        assert!(call(&api, "GET", "", 4.0).await.is_none());
        if writes {
            call(&api, "PUT", "a", 9.0).await.unwrap().unwrap();
        }
        assert_eq!(index(call(&api, "GET", "", 9.0).await), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_that_is_stuck_at_the_server_is_really_sent_again() {
    let api = Api::once(reply(200).after(50.0));
    assert!(call(&api, "GET", "", 5.0).await.is_none());
    assert!(call(&api, "GET", "", 5.0).await.is_some());
}

#[tokio::test(start_paused = true)]
async fn a_caller_s_retries_of_a_dead_endpoint_do_not_multiply_ours() {
    let api = Api::new(|seen| reply(if seen.path == "/items" { 500 } else { 200 }));
    let mut counts = Vec::new();
    for _ in 0..3 {
        let answer = call(&api, "GET", "", 600.0).await.unwrap().unwrap();
        assert!(answer.extensions().get::<Report>().unwrap().retries_are_spent);
        counts.push(api.seen().len());
    }
    assert_eq!(counts, [6, 7, 8]);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_sets_a_state_is_sent_again_once_another_has_left() {
    for method in ["PUT", "PATCH", "DELETE"] {
        let api = slow_api(Pacer::builder());
        assert!(call(&api, method, "on", 0.5).await.is_none());
        assert_eq!(index(call(&api, method, "on", 9.0).await), 0);
        assert!(call(&api, method, "on", 0.5).await.is_none());
        assert_eq!(index(call(&api, method, "off", 9.0).await), 2);
        assert_eq!(index(call(&api, method, "on", 9.0).await), 3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_put_that_hangs_uses_up_only_one_retry() {
    let api = Api::once(reply(200).after(50.0));
    assert!(call(&api, "PUT", "a", 1.0).await.is_none());
    assert!(call(&api, "PUT", "a", 1.0).await.is_none());
    assert!(call(&api, "PUT", "a", 1.0).await.is_some());
}
