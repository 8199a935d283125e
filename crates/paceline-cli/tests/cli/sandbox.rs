use std::time::Duration;

use paceline_sandbox::Api;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::harness::*;

async fn call(request: reqwest::RequestBuilder) -> (u16, Value) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), serde_json::from_slice(&response.bytes().await.unwrap()).unwrap())
}

#[tokio::test]
async fn tokens_have_tiers_classes_and_tenants() {
    let scratch = Scratch::new();
    let mut child = scratch.start("sandbox --api norbelys --listen 0 --limit 2/h --token a:free:one --token b:pro:one --token c");
    let url =
        BufReader::new(child.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    let (client, people) = (reqwest::Client::new(), format!("{url}/v1/people"));
    let create = |token, n: u32| {
        call(client.post(&people).bearer_auth(token).body(format!(r#"{{"email":"{n}@x.io"}}"#)))
    };
    let list = |token| call(client.get(&people).bearer_auth(token));

    assert_eq!([create("a", 1).await.0, create("a", 1).await.0], [201, 409]);
    assert_eq!(create("a", 2).await.1["error"]["code"], "rate_limited");
    assert_eq!(list("a").await.0, 200, "reads are another class");
    for n in 2..6 {
        assert_eq!(create("b", n).await.0, 201);
    }
    assert_eq!([&list("b").await.1["total"], &list("c").await.1["total"]], [5, 0]);
    assert_eq!(list("d").await.0, 401);
}

#[tokio::test]
async fn a_key_is_replayed_checked_and_locked() {
    let api = sandbox(Api::Norbelys, |config| config.latency = Duration::from_millis(300)).await;
    let create = |email: &str| {
        let request =
            reqwest::Client::new().post(format!("{}/v1/people", api.url())).bearer_auth("t");
        call(request.header("idempotency-key", "k").body(json!({"email": email}).to_string()))
    };
    let (a, b) = tokio::join!(create("a@x.io"), create("a@x.io"));
    let (first, during) = if a.0 == 201 { (a, b) } else { (b, a) };
    assert_eq!(during.1["error"]["code"], "idempotency_in_progress");
    assert_eq!(create("a@x.io").await, first);
    assert_eq!(create("b@x.io").await.1["error"]["code"], "idempotency_key_reuse");
    assert_eq!(api.tally().records, 1);
}

#[tokio::test]
async fn each_list_pages_to_its_end_by_its_own_cursor() {
    for (api, path, cursor) in
        [(Api::Norbelys, "v1/people", "nextCursor"), (Api::NovaVms, "events", "next_cursor")]
    {
        let api = sandbox(api, |config| config.records = 25).await;
        let (mut ids, mut next) = (std::collections::BTreeSet::new(), Some(String::new()));
        while let Some(after) = next {
            let url = format!("{}/{path}?limit=10{after}", api.url());
            let page = call(reqwest::Client::new().get(url).bearer_auth("t")).await.1;
            ids.extend(
                page["data"].as_array().unwrap().iter().map(|record| record["id"].to_string()),
            );
            next = page[cursor].as_str().map(|cursor| format!("&cursor={cursor}"));
        }
        assert_eq!((ids.len(), api.tally().accepted), (25, 3));
    }
}
