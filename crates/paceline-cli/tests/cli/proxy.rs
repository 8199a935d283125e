use std::sync::Arc;
use std::time::Duration;

use axum::response::IntoResponse;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::Child;
use tokio::sync::Notify;

use crate::harness::*;

struct Proxy {
    child: Child,
    url: String,
    _scratch: Scratch,
}

impl Proxy {
    async fn start(upstream: &str, flags: &str) -> Self {
        let scratch = Scratch::new();
        let mut child = scratch.start(&format!("proxy {upstream} --listen 0 {flags}"));
        let url = BufReader::new(child.stdout.as_mut().unwrap())
            .lines()
            .next_line()
            .await
            .unwrap()
            .unwrap();
        Self { child, url, _scratch: scratch }
    }

    async fn open(&self, request: &str) -> TcpStream {
        let mut socket = TcpStream::connect(&self.url[7..]).await.unwrap();
        socket.write_all(request.as_bytes()).await.unwrap();
        socket
    }

    /// Sends a request line and headers, and returns the whole response.
    async fn raw(&self, head: &str) -> String {
        let mut response = Vec::new();
        let _ = self
            .open(&format!("{head}\r\nconnection: close\r\n\r\n"))
            .await
            .read_to_end(&mut response)
            .await;
        String::from_utf8_lossy(&response).into()
    }

    fn get(&self, path: &str) -> reqwest::RequestBuilder {
        client().build().unwrap().get(format!("{}{path}", self.url))
    }
}

fn client() -> reqwest::ClientBuilder {
    reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .redirect(reqwest::redirect::Policy::none())
}

async fn status(request: reqwest::RequestBuilder) -> u16 {
    request.send().await.unwrap().status().as_u16()
}

#[tokio::test]
async fn requests_go_untouched_to_the_upstream_alone() {
    let api =
        Mock::start(|_| with(with(json(418, "tea"), "connection", "x-inner"), "x-inner", 1)).await;
    let (other, proxy) =
        (Mock::start(|_| json(200, "")).await, Proxy::start(&format!("{}/v1", api.url), "").await);
    let head = format!(
        "GET /a%2Fb//c?x=%20&x HTTP/1.1\r\nhost: {}\r\nconnection: x-hop\r\nx-hop: 1\r\nx-end: 1\r\nx-end: 2\r\npaceline-cost: 1",
        &other.url[7..]
    );
    let response = proxy.raw(&head).await;
    assert!(
        response.starts_with("HTTP/1.1 418")
            && response.ends_with("tea")
            && !response.contains("x-inner"),
        "{response}"
    );
    let seen = &api.seen()[0];
    let mut names: Vec<&str> = seen.headers.iter().map(|(name, _)| name.as_str()).collect();
    names.sort();
    assert_eq!(
        (seen.uri.to_string(), names),
        ("/v1/a%2Fb//c?x=%20&x".into(), vec!["host", "via", "x-end", "x-end"])
    );
    assert_eq!(seen.headers["host"], api.url[7..]);
    assert!(
        proxy
            .raw(&format!("CONNECT {} HTTP/1.1", &other.url[7..]))
            .await
            .starts_with("HTTP/1.1 405")
    );
    let misdirected = proxy.raw(&format!("GET {}/orders HTTP/1.1", other.url)).await;
    assert!(misdirected.starts_with("HTTP/1.1 421"), "{misdirected}");
    assert_eq!((api.count(), other.count()), (1, 0));
}

#[tokio::test]
async fn a_throttle_in_a_200_is_absorbed_and_any_other_error_is_passed_on() {
    let api = Mock::start(|seen| match seen.index {
        0 => with(json(200, r#"{"ok":false,"error":"rate_limited"}"#), "retry-after-ms", 20),
        _ => json(200, r#"{"ok":false,"error":"no_such_channel"}"#),
    })
    .await;
    let proxy = Proxy::start(&api.url, "").await;
    let answer = client().build().unwrap().post(&proxy.url).body("{}").send().await.unwrap();
    assert!(answer.text().await.unwrap().contains("no_such_channel"));
    assert_eq!(api.count(), 2);
}

#[tokio::test]
async fn a_model_call_outlives_a_500_and_a_server_error_inside_a_200() {
    let api = Mock::start(|seen| match seen.index {
        0 => json(500, "{}"),
        1 => json(200, r#"{"error":{"code":502,"message":"Provider returned error"}}"#),
        _ => json(200, r#"{"model":"m","choices":[{"text":"Hi"}]}"#),
    })
    .await;
    let proxy = Proxy::start(&api.url, "").await;
    let call = client().build().unwrap().post(format!("{}/v1/chat/completions", proxy.url));
    let answer = call.body(r#"{"model":"m","messages":[]}"#).send().await.unwrap();
    assert!(answer.text().await.unwrap().contains("Hi"));
}

#[tokio::test]
async fn empty_completions_reach_the_program_and_are_no_outage() {
    const ANSWERS: [&str; 2] =
        [r#"{"model":"m","choices":[]}"#, r#"{"model":"m","choices":[],"error":null}"#];
    let api = Mock::start(|seen| json(200, ANSWERS[seen.index % 2])).await;
    let proxy = Proxy::start(&api.url, "").await;
    for expected in ANSWERS.repeat(6) {
        let call = client().build().unwrap().post(format!("{}/v1/chat/completions", proxy.url));
        let answer = call.body(r#"{"model":"m","messages":[]}"#).send().await.unwrap();
        assert_eq!(answer.text().await.unwrap(), expected);
    }
    assert_eq!(api.count(), 12);
}

#[tokio::test]
async fn a_refusal_is_absorbed_and_a_large_write_is_replayed_with_one_key() {
    let api = Mock::start(|seen| {
        if seen.index == 0 { with(json(429, "{}"), "retry-after-ms", 20) } else { json(201, "{}") }
    })
    .await;
    let proxy = Proxy::start(&api.url, "").await;
    let body: String = (0..400_000).map(|n| n.to_string()).collect();
    let over_h2 = client().http2_prior_knowledge().build().unwrap();
    assert_eq!(status(over_h2.post(&proxy.url).body(body.clone())).await, 201);
    let [first, second] = &api.seen()[..] else { panic!("two attempts are due") };
    assert!(first.body == body && second.body == body);
    assert_eq!(first.headers["idempotency-key"], second.headers["idempotency-key"]);
}

#[tokio::test]
async fn links_lead_back_through_the_proxy() {
    let api = Mock::start(|seen| {
        let own = format!("http://{}", seen.headers["host"].to_str().unwrap());
        let links = format!(
            "<{own}/v1/p?page=2>; rel=\"next\", <https://docs.test/v1/p>; rel=help, </v1/q>; rel=up"
        );
        with(with(json(302, ""), "link", links), "location", format!("{own}/v1/moved"))
    })
    .await;
    let proxy = Proxy::start(&format!("{}/v1/", api.url), "").await;
    let (response, own) = (proxy.get("/p").send().await.unwrap(), &proxy.url);
    assert_eq!(
        response.headers()["link"],
        format!("<{own}/p?page=2>; rel=\"next\", <https://docs.test/v1/p>; rel=help, </q>; rel=up")
    );
    assert_eq!(response.headers()["location"], format!("{own}/moved"));
}

#[tokio::test]
async fn events_arrive_as_they_are_sent_and_a_dropped_stream_frees_its_place() {
    let cut = Arc::new(Notify::new());
    let is_cut = cut.clone();
    let api = Mock::start(move |seen| {
        use futures_util::stream::{StreamExt, iter, once, pending};
        let first = iter([Ok("data: 1\n\n")]);
        let body = match seen.uri.path() {
            "/events" => axum::body::Body::from_stream(first.chain(pending())),
            "/dies" => {
                let is_cut = is_cut.clone();
                axum::body::Body::from_stream(first.chain(once(async move {
                    is_cut.notified().await;
                    Err(std::io::Error::other("gone"))
                })))
            }
            _ => "plain".into(),
        };
        ([("content-type", "text/event-stream")], body).into_response()
    })
    .await;
    let proxy = Proxy::start(&api.url, "--concurrency 3").await;
    for _ in 0..10 {
        assert_eq!(
            proxy.get("/events").send().await.unwrap().chunk().await.unwrap().unwrap(),
            "data: 1\n\n"
        );
        let dying = proxy.get("/dies").send().await.unwrap();
        cut.notify_one();
        assert!(dying.bytes().await.is_err(), "a cut body must not look whole");
    }
    let _slow = (
        proxy.open("GET / HT").await,
        proxy.open("POST / HTTP/1.1\r\ncontent-length: 9\r\n\r\n1").await,
    );
    assert!(
        !proxy
            .raw(&format!("GET / HTTP/1.1\r\nx: {}", "a".repeat(100_000)))
            .await
            .contains("plain")
    );
    assert_eq!(proxy.get("/").send().await.unwrap().text().await.unwrap(), "plain");
}

#[tokio::test]
async fn an_abandoned_request_is_never_sent_and_a_long_wait_is_refused_at_once() {
    let api = Mock::start(|seen| {
        if seen.index == 0 { with(json(429, "{}"), "retry-after", 3) } else { json(200, "{}") }
    })
    .await;
    let admin = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let proxy = Proxy::start(&api.url, &format!("--max-queue 2 --admin {admin}")).await;
    let until_waiting = async |count: usize| {
        let is_it = |line: &str| {
            line.starts_with("paceline_waiting{") && line.ends_with(&format!(" {count}.0"))
        };
        let metrics = || client().build().unwrap().get(format!("http://{admin}/metrics")).send();
        let held =
            async { while !metrics().await.unwrap().text().await.unwrap().lines().any(is_it) {} };
        tokio::time::timeout(Duration::from_secs(60), held).await.expect("that many wait");
    };
    let hasty = proxy.get("/").header("paceline-max-wait", "1s").send().await.unwrap();
    let wait: u64 = hasty.headers()["retry-after"].to_str().unwrap().parse().unwrap();
    assert!(
        hasty.status() == 429
            && hasty.headers()["paceline-error"] == "rate-limited"
            && (2..=4).contains(&wait)
    );

    let gone = "GET /?gone HTTP/1.1\r\nhost: x\r\n\r\n";
    let callers = (proxy.open(gone).await, proxy.open(gone).await);
    until_waiting(2).await;
    assert!(
        proxy
            .get("/")
            .send()
            .await
            .unwrap()
            .text()
            .await
            .unwrap()
            .contains("too many requests are already waiting")
    );
    assert_eq!(status(proxy.get("/").bearer_auth("another-key")).await, 200);
    drop(callers);
    until_waiting(0).await;
    assert_eq!(status(proxy.get("/")).await, 200);
    assert!(api.seen().iter().all(|seen| seen.uri != "/?gone"));
}

#[tokio::test]
async fn a_final_failure_tells_sdks_not_to_retry() {
    let api = Mock::start(|_| json(500, "{}")).await;
    let proxy = Proxy::start(&api.url, "").await;
    let response = client().build().unwrap().post(&proxy.url).send().await.unwrap();
    assert!(
        response.status() == 500
            && response.headers()["x-should-retry"] == "false"
            && api.count() == 1
    );
}

#[tokio::test]
async fn a_supplied_credential_is_kept_from_web_pages_and_strangers() {
    let api = Mock::start(|_| json(200, "{}")).await;
    let proxy = Proxy::start(&format!("{}/v1", api.url), "--bearer-env TOKEN").await;
    for (name, value) in [
        ("origin", "https://page.test"),
        ("sec-fetch-site", "cross-site"),
        ("host", "rebound.test"),
    ] {
        assert_eq!(status(proxy.get("/").header(name, value)).await, 403, "{name}");
    }
    assert!(
        proxy
            .raw("GET /%2e%2e/admin HTTP/1.1\r\nhost: localhost")
            .await
            .starts_with("HTTP/1.1 403")
    );
    assert_eq!((status(proxy.get("/").bearer_auth("placeholder")).await, api.count()), (200, 1));
    assert_eq!(api.seen()[0].headers["authorization"], format!("Bearer {TOKEN}"));

    Scratch::new()
        .run(&format!("proxy {} --listen 0.0.0.0:0 --bearer-env TOKEN", api.url))
        .await
        .exits(2)
        .says("--token-env");
    let proxy = Proxy::start(&api.url, "-H 'X-Api-Key: HUSH-key' --token-env TOKEN").await;
    assert_eq!(
        [status(proxy.get("/")).await, status(proxy.get("/").bearer_auth(TOKEN)).await],
        [401, 200]
    );
    assert!(!api.seen()[1].headers.contains_key("authorization"));
}

#[tokio::test]
async fn sigterm_drains_and_metrics_count_real_attempts() {
    let api = Mock::start(|seen| {
        if seen.index % 2 == 0 { with(json(429, "{}"), "retry-after", 1) } else { json(200, "{}") }
    })
    .await;
    let admin = listen().await.1;
    let proxy = Proxy::start(&api.url, &format!("--admin {}", &admin[7..])).await;
    assert_eq!(status(proxy.get("/metrics").bearer_auth("HUSH-key")).await, 200);
    let page = async |path| {
        client()
            .build()
            .unwrap()
            .get(format!("{admin}{path}"))
            .send()
            .await
            .unwrap()
            .text()
            .await
            .unwrap()
    };
    let metrics = page("/metrics").await;
    let value = |name| {
        metrics.lines().find(|line| line.starts_with(name)).unwrap().rsplit(' ').next().unwrap()
    };
    assert_eq!((value("paceline_attempts_total"), value("paceline_refusals_total")), ("2", "1"));
    assert!(!metrics.contains("HUSH") && page("/healthz").await == "ok\n");

    let held = tokio::spawn(status(proxy.get("/")));
    until(|| api.count() == 3).await;
    signal(&proxy.child, "TERM");
    assert_eq!(held.await.unwrap(), 200);
    finish(proxy.child).await.exits(0);
}

#[tokio::test]
async fn a_file_describes_several_upstreams_and_a_mistake_names_its_line() {
    let (apis, scratch) = (
        [Mock::start(|_| json(200, "")).await, Mock::start(|_| json(201, "")).await],
        Scratch::new(),
    );
    let config: String = apis
        .iter()
        .map(|api| {
            format!("[[upstream]]\nurl = \"{}\"\nlisten = \"0\"\nmax_wait = \"5s\"\n", api.url)
        })
        .collect();
    scratch.write("p.toml", &config);
    let mut child = scratch.start("proxy --config p.toml");
    let mut urls = BufReader::new(child.stdout.take().unwrap()).lines();
    for expected in [200, 201] {
        assert_eq!(
            status(client().build().unwrap().get(urls.next_line().await.unwrap().unwrap())).await,
            expected
        );
    }
    for (last, words) in [
        ("timeout = \"soon\"", "line 9: write a duration"),
        ("limit = 3", "line 9: unknown field `limit`"),
    ] {
        scratch.write("p.toml", format!("{config}{last}\n"));
        scratch.run("proxy --config p.toml").await.exits(2).says(words).says(last);
    }
}

#[tokio::test]
async fn run_passes_on_the_url_signals_and_the_exit_code() {
    let (api, scratch) = (Mock::start(|_| json(200, "{}")).await, Scratch::new());
    let run = |script: &str| format!("run {} --url-env API -- sh -c '{script}'", api.url);
    scratch.run(&run(&format!("echo $API/x | {BINARY} send && exit 7"))).await.exits(7);
    assert_eq!(api.seen()[0].headers["via"], "1.1 paceline");

    let child =
        scratch.start(&run("trap \"exit 9\" TERM; touch ready; while :; do sleep 0.05; done"));
    until(|| scratch.path("ready").exists()).await;
    signal(&child, "TERM");
    finish(child).await.exits(9);
    scratch.run(&format!("run {} --url-env API -- ./absent", api.url)).await.exits(127);
}

#[tokio::test]
async fn a_signed_request_that_is_turned_down_is_told_that_its_host_was_changed() {
    let api = Mock::start(|_| json(403, "{}")).await;
    let proxy = Proxy::start(&api.url, "").await;
    for (authorization, is_explained) in [
        ("AWS4-HMAC-SHA256 Credential=A/1, SignedHeaders=host;x-amz-date, Signature=0", true),
        (r#"OAuth oauth_token="a", oauth_signature_method="HMAC-SHA1""#, true),
        (r#"Signature keyId="a",headers="date digest",signature="0""#, false),
        ("Bearer host", false),
    ] {
        let answer = proxy.get("/").header("authorization", authorization).send().await.unwrap();
        assert_eq!(
            answer.headers().contains_key("paceline-error"),
            is_explained,
            "{authorization}"
        );
    }
}

#[tokio::test]
async fn a_queue_that_moves_turns_nobody_away_unless_a_longest_wait_is_stated() {
    for (flags, is_held) in [("", true), ("--max-wait 90s", false)] {
        let api = Mock::start(|_| json(200, "{}")).await;
        let admin = listen().await.1;
        let flags = format!("--limit 1/min --admin {} {flags}", &admin[7..]);
        let proxy = Proxy::start(&api.url, &flags).await;
        assert_eq!(status(proxy.get("/")).await, 200);
        let mut callers = Vec::new();
        for _ in 0..5 {
            callers.push(proxy.open("GET / HTTP/1.1\r\nhost: x\r\n\r\n").await);
        }
        let is_settled = |line: &str| match is_held {
            true => line.starts_with("paceline_waiting{") && line.ends_with(" 5.0"),
            false => line.contains("turned_away") && !line.ends_with(" 0"),
        };
        let metrics = || client().build().unwrap().get(format!("{admin}/metrics")).send();
        let settled = async {
            while !metrics().await.unwrap().text().await.unwrap().lines().any(is_settled) {}
        };
        tokio::time::timeout(Duration::from_secs(50), settled).await.expect(&flags);
    }
}
