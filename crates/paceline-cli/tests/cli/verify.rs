use std::time::Duration;

use paceline_sandbox::Api;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Child;
use tokio::time::{Instant, sleep};

use crate::harness::*;

struct Observed {
    scratch: Scratch,
    url: String,
    client: reqwest::Client,
    child: Child,
}

impl Observed {
    async fn start(upstream: &str, flags: &str) -> Self {
        let scratch = Scratch::new();
        let mut child = scratch.start(&format!("proxy {upstream} --listen 0 {flags}"));
        let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
        let url = lines.next_line().await.unwrap().unwrap();
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        Self { scratch, url, client, child }
    }

    async fn get(&self, path: &str) -> reqwest::Response {
        self.client.get(format!("{}{path}", self.url)).bearer_auth("HUSH").send().await.unwrap()
    }

    async fn causes(&self, code: i32) -> Vec<String> {
        let report = self.scratch.run("verify --json").await.exits(code).records().remove(0);
        let findings = report["diagnosis"].as_array().unwrap().iter();
        findings.map(|it| it["cause"].as_str().unwrap().to_owned()).collect()
    }
}

async fn novavms(limit: u64, seconds: u64) -> paceline_sandbox::Sandbox {
    sandbox(Api::NovaVms, |it| {
        (it.policy.limit, it.policy.window) = (limit, Duration::from_secs(seconds))
    })
    .await
}

#[tokio::test]
async fn paced_load_passes_once_there_is_enough_of_it() {
    let api = novavms(30, 1).await;
    let scratch = Scratch::new();
    scratch.run("verify").await.exits(4).says("--observe");
    let watch = scratch.start("verify --watch --for 2s");
    let line = |n| format!("{}/events/HUSH{n}?key=HUSH\n", api.url());
    let lines: String = (0..170).map(line).collect();
    scratch.pipe("send -H 'Authorization: Bearer HUSH' --concurrency 200", lines).await;
    finish(watch).await.exits(0);
    assert!(
        scratch.run("verify --for 3s").await.exits(0).stdout.contains("The last request was at")
    );
    assert!(scratch.run("verify").await.exits(4).stdout.contains("is on record"));
    scratch.run("verify --for 3s --min-requests 1000").await.exits(4);
    scratch.run(&format!("verify --for 3s --quota {}/events", api.url())).await.exits(0);
    scratch.run("verify 10m").await.exits(2).says(&api.url());
    scratch.run("verify --watch --for 1s").await.exits(4);

    let report: Value = scratch.run("report --json").await.exits(0).records().remove(0);
    let quota = &report["quotas"][0];
    assert_eq!(
        (&quota["requests"], &quota["limits"][0]["limit"]),
        (&api.tally().accepted.into(), &30.0.into())
    );
    assert_eq!(quota["endpoints"][0]["endpoint"], "GET /events/:id");
    assert!(
        quota["waiting_s"].as_f64() > Some(2.0) && report["diagnosis"] == serde_json::json!([])
    );
    assert!(!scratch.state().contains("HUSH"));
}

#[tokio::test]
async fn an_absorbed_429_fails_and_an_empty_quota_does_unless_it_is_small() {
    let once = Mock::start(|seen| {
        if seen.index == 0 { with(json(429, ""), "retry-after", 1) } else { json(200, "") }
    })
    .await;
    let empty = |limit| {
        Mock::start(move |_| {
            with(json(200, ""), "ratelimit", format!("limit={limit}, remaining=0, reset=1"))
        })
    };
    for (api, code, words) in [
        (once, 1, "FAILED  Nothing retried for a limit: 1 retry"),
        (empty(20).await, 1, "FAILED  Remaining above zero"),
        (empty(19).await, 0, "Note: Remaining reached zero"),
    ] {
        let scratch = Scratch::new();
        scratch.pipe("send", api.url.clone()).await.exits(0);
        let length = if code == 0 { "1s" } else { "10m" };
        let said = scratch
            .run(&format!("verify --for {length} --min-requests 1"))
            .await
            .exits(code)
            .stdout;
        assert!(said.contains(words), "{said}");
    }
}

#[tokio::test]
async fn no_429_and_no_gap_in_the_record_slips_through() {
    let broke = Mock::start(|_| json(429, r#"{"error":{"code":"insufficient_quota"}}"#)).await;
    let proxy = Observed::start(&broke.url, "").await;
    proxy.get("/").await;
    proxy.scratch.run("verify").await.exits(1);

    let slow = Mock::slow(Duration::from_secs(1), |_| json(200, "")).await;
    let proxy = Observed::start(&slow.url, "--concurrency 1 --max-wait 200ms").await;
    tokio::join!(proxy.get("/"), proxy.get("/"));
    assert!(
        proxy.scratch.run("verify").await.exits(1).stdout.contains("1 turned away by the proxy")
    );

    let api = Mock::start(|_| json(200, "")).await;
    let mut proxy = Observed::start(&api.url, "").await;
    proxy.scratch.write("state/traffic", "not a folder");
    proxy.get("/").await;
    until_said(&mut proxy.child, "traffic cannot be recorded").await;
    std::fs::remove_file(proxy.scratch.path("state/traffic")).unwrap();
    proxy.get("/").await;
    assert!(proxy.scratch.run("verify").await.exits(4).stdout.contains("could not be recorded"));
}

#[tokio::test]
async fn a_naive_loop_is_told_from_one_that_waits() {
    for (waits, causes) in [(false, &["hasty-retries", "demand"][..]), (true, &["demand"])] {
        let api = novavms(20, 1).await;
        let proxy = Observed::start(&api.url(), "--observe").await;
        let end = Instant::now() + Duration::from_millis(2500);
        let worker = async || {
            while Instant::now() < end {
                let response = proxy.get("/events/any-1").await;
                if let Some(hint) = response.headers().get("retry-after").filter(|_| waits) {
                    sleep(Duration::from_secs(hint.to_str().unwrap().parse().unwrap())).await;
                }
            }
        };
        tokio::join!(worker(), worker(), worker(), worker());
        assert_eq!(proxy.causes(1).await, causes);
        let report = proxy.scratch.run("report --json").await.records().remove(0);
        assert_eq!(report["quotas"][0]["refused"], api.tally().refused);
    }
}

#[tokio::test]
async fn a_poller_is_told_from_a_client_that_finds_news() {
    for (is_idle, causes) in [(true, &["polling"][..]), (false, &[])] {
        let api = Mock::start(move |seen| {
            let news = if is_idle { 0 } else { seen.index };
            json(200, format!(r#"{{"request":{},"data":[{news}]}}"#, seen.index))
        })
        .await;
        let proxy = Observed::start(&api.url, "--observe").await;
        for n in 0..12 {
            proxy.get(&format!("/events?since={n}")).await;
        }
        assert_eq!(proxy.causes(4).await, causes);
    }
}

#[tokio::test]
async fn an_observer_changes_nothing_and_names_writes_retried_with_no_key() {
    for (key, causes) in [(None, &["unkeyed-retries"][..]), (Some("one"), &[])] {
        let api = Mock::start(|seen| json(if seen.index == 0 { 500 } else { 201 }, "{}")).await;
        let proxy = Observed::start(&api.url, "--observe").await;
        for status in [500, 201] {
            let request = proxy.client.post(format!("{}/users", proxy.url)).body("{}");
            let request =
                key.into_iter().fold(request, |it, key| it.header("idempotency-key", key));
            assert_eq!(request.send().await.unwrap().status(), status);
        }
        assert!(
            api.count() == 2
                && api.seen()[0].headers.contains_key("idempotency-key") == key.is_some()
        );
        assert_eq!(proxy.causes(4).await, causes);
    }
}

#[tokio::test]
async fn the_proxy_serves_the_page_and_a_servers_words_stay_text() {
    let api = Mock::start(|_| with(json(200, ""), "ratelimit", r#""<script>";r=5;t=9"#)).await;
    let mut proxy = Observed::start(&api.url, "--admin 0 --quota '<img src=x>'").await;
    let mut said = BufReader::new(proxy.child.stderr.take().unwrap()).lines();
    let line = said.next_line().await.unwrap().unwrap();
    let live = line.split([' ', ',']).find(|word| word.ends_with("/report")).unwrap();
    proxy.get("/a/%3Cb%3E/'onload").await;
    let saved = proxy.scratch.run("report --html").await.exits(0).stdout;
    for page in [saved, proxy.client.get(live).send().await.unwrap().text().await.unwrap()] {
        assert!(
            page.contains("&lt;script&gt;")
                && page.contains("&lt;img")
                && page.contains("GET /a/:id/:id")
        );
        assert!(!page.contains("<script") && !page.contains("<img"));
    }
}
