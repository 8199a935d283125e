//! Responses in the forms that real APIs send, with what each one means.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderName, StatusCode};
use paceline_core::{Profile, Signal};
use serde_json::{Value, json};

fn read(case: &Value) -> Signal {
    let pair = |pair: &Value| {
        let name: HeaderName = pair[0].as_str().unwrap().parse().unwrap();
        (name, pair[1].as_str().unwrap().parse().unwrap())
    };
    let headers: HeaderMap = case["headers"].as_array().unwrap().iter().map(pair).collect();
    let now: jiff::Timestamp = case["now"].as_str().unwrap().parse().unwrap();
    let now = SystemTime::UNIX_EPOCH + now.as_duration().unsigned_abs();
    let status = StatusCode::from_u16(case["status"].as_u64().unwrap() as u16).unwrap();
    let body = case["body"].as_str().unwrap().as_bytes();
    Signal::read(status, &headers, body, now, &Profile::default())
}

/// Writes every number as a float to the microsecond, and sorts the quotas.
fn canonical(mut meaning: Value) -> Value {
    fn floats(value: &mut Value) {
        match value {
            Value::Number(number) => *value = json!((number.as_f64().unwrap() * 1e6).round()),
            Value::Array(items) => items.iter_mut().for_each(floats),
            Value::Object(members) => members.values_mut().for_each(floats),
            _ => {}
        }
    }
    floats(&mut meaning);
    let figures = |q: &Value| format!("{} {} {}", q["unit"], q["limit"], q["remaining"]);
    meaning["quotas"].as_array_mut().unwrap().sort_by_key(figures);
    meaning
}

#[test]
fn every_dialect_is_read_under_the_default_profile() {
    let seconds = |time: Option<Duration>| time.map(|time| time.as_secs_f64());
    let mut wrong = Vec::new();
    let cases: Vec<&str> = include_str!("dialects.jsonl").lines().collect();
    for line in &cases {
        let case: Value = serde_json::from_str(line).unwrap();
        let signal = read(&case);
        let quotas = signal.quotas.iter().map(|quota| {
            json!({"unit": quota.unit, "limit": quota.limit, "remaining": quota.remaining, "reset_s": seconds(quota.reset)})
        });
        let found = canonical(json!({
            "throttled": signal.throttled(),
            "retry": signal.retry,
            "wait_s": seconds(signal.wait),
            "quotas": quotas.collect::<Vec<_>>(),
        }));
        if found != canonical(case["expect"].clone()) {
            wrong.push(format!("{}: expected {}, found {signal:?}", case["id"], case["expect"]));
        }
    }
    assert!(cases.len() > 100);
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
