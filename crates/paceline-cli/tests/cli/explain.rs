use serde_json::{Value, json};

use crate::harness::Scratch;

const REFUSAL: &str = "HTTP/1.1 100 Continue\r\n\r\nHTTP/2 429 \r\ndate: Thu, 15 Jan 2026 12:01:30 GMT\r\n\
    x-ratelimit-limit: 60\r\nx-ratelimit-remaining: 0\r\nx-ratelimit-reset: 1768478502\r\n\r\n{\"error\":\"rate_limited\"}";

#[tokio::test]
async fn json_gives_the_last_responses_meaning() {
    let ran = Scratch::new().pipe("explain --json", REFUSAL).await.exits(0);
    let quota = json!({"unit": "requests", "limit": 60, "remaining": 0, "reset_s": 12.0});
    let expected = json!({"throttled": true, "retry": true, "wait_s": 12.0, "quotas": [quota]});
    assert_eq!(serde_json::from_str::<Value>(&ran.stdout).unwrap(), expected);
}

#[tokio::test]
async fn words_give_the_cause_the_skew_and_the_next_step() {
    let ran = Scratch::new().pipe("explain --now 2026-01-15T12:00:00Z", REFUSAL).await.exits(0);
    for words in
        ["rate limited", "0 of 60 requests left", "90 s ahead of this clock", "wait at least 12 s"]
    {
        assert!(ran.stdout.contains(words), "{}", ran.stdout);
    }
}

#[tokio::test]
async fn a_body_with_no_head_is_a_usage_error() {
    Scratch::new().pipe("explain", "{\"error\":1}").await.exits(2).says("curl -si");
}
