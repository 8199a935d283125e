use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use hmac::{Hmac, KeyInit, Mac};
use paceline_sandbox::{Api, Webhooks};
use parking_lot::Mutex;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::harness::*;

const SECRET: &str = "whsec_SFVTSC1uZXctc2VjcmV0";
const OLD: &str = "whsec_SFVTSC1vbGQtc2VjcmV0";

struct Receiver {
    child: Child,
    url: String,
    log: Arc<Mutex<String>>,
}

impl Receiver {
    async fn start(scratch: &Scratch, flags: &str) -> Self {
        Self::under(scratch.program(BINARY), flags).await
    }

    async fn under(mut command: Command, flags: &str) -> Self {
        let line = format!("webhooks serve --secret-env NEW --secret-env OLD {flags}");
        command.args(line.split(' ')).env("NEW", SECRET).env("OLD", OLD);
        if !flags.contains("--listen") {
            command.args(["--listen", "0"]);
        }
        let mut child = command.spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        let first = lines.next_line().await.unwrap().unwrap();
        let url = first.split_once(" at ").expect(&first).1.to_owned();
        let log = Arc::new(Mutex::new(String::new()));
        let kept = log.clone();
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                *kept.lock() += &(line + "\n");
            }
        });
        Self { child, url, log }
    }

    async fn post(&self, body: &str) -> u16 {
        stripe(&client(), &self.url, body, SECRET, 0).await.unwrap()
    }
}

fn client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

fn sign(secret: &str, text: &str) -> String {
    let mac = Hmac::<sha2::Sha256>::new_from_slice(secret.as_bytes()).unwrap();
    hex::encode(mac.chain_update(text).finalize().into_bytes())
}

fn seconds_ago(age: u64) -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() - age
}

async fn stripe(
    client: &reqwest::Client,
    url: &str,
    body: &str,
    secret: &str,
    age: u64,
) -> Option<u16> {
    let time = seconds_ago(age);
    let signature = format!("t={time},v1={}", sign(secret, &format!("{time}.{body}")));
    let request = client.post(format!("{url}/any/path")).header("stripe-signature", signature);
    Some(request.body(body.to_owned()).send().await.ok()?.status().as_u16())
}

async fn listed(scratch: &Scratch) -> Vec<Value> {
    scratch.run("webhooks list --json").await.exits(0).records()
}

async fn until_states(scratch: &Scratch, states: &[&str]) {
    for _ in 0..600 {
        if listed(scratch).await.iter().map(|it| &it["state"]).eq(states) {
            return;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    panic!("{:?}", listed(scratch).await);
}

fn ids(handler: &Mock) -> Vec<String> {
    let taken = handler.seen().into_iter().filter(|seen| seen.status.is_success());
    taken.map(|seen| seen.headers["paceline-event-id"].to_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn raw_bytes_are_verified_and_forwarded_and_each_refusal_has_its_reason() {
    let (scratch, handler) = (Scratch::new(), Mock::start(|_| json(200, "")).await);
    let flags = format!("--scheme stripe --max-body 1KiB --forward {}", handler.url);
    let receiver = Receiver::start(&scratch, &flags).await;
    let (odd, client) = ("{ \"id\" :\n\"evt_1\",\t\"name\": \"Zoë ☃\" }", client());
    let send = async |body, secret, age| stripe(&client, &receiver.url, body, secret, age).await;
    let (first, second) = tokio::join!(send(odd, SECRET, 0), send(odd, SECRET, 0));
    assert_eq!([first, second, send(odd, SECRET, 1).await], [Some(200); 3]);
    assert_eq!(send(r#"{"id":"evt_2"}"#, OLD, 0).await, Some(200));
    assert_eq!(send(r#"{"id":"evt_3"}"#, SECRET, 1200).await, Some(401));
    assert_eq!(send(r#"{"id":"evt_4"}"#, "another", 0).await, Some(401));
    assert_eq!(receiver.post(&"x".repeat(8 << 20)).await, 413);

    until_states(&scratch, &["delivered"; 2]).await;
    assert_eq!(handler.stored(), [odd, r#"{"id":"evt_2"}"#]);
    assert_eq!(listed(&scratch).await[0]["repeats"], 2);
    let log = receiver.log.lock().clone();
    for reason in ["timestamp too old", "wrong signature", "body too large"] {
        assert_eq!(log.matches(reason).count(), 1, "{log}");
    }
    assert!(!(log + &scratch.state()).contains("whsec_"));
    scratch.run("webhooks serve --scheme stripe --secret-env TOKEN").await.exits(1).says("--inbox");
    let serve = "webhooks serve --scheme github --secret-env TOKEN";
    scratch.run(&format!("{serve} {TOKEN}")).await.exits(2).says("'[secret]'");
    scratch.run(&format!("{serve} --forward http://localhost:8431")).await.exits(2).says("itself");
}

#[tokio::test]
async fn a_late_novavms_retry_is_taken_and_its_unsigned_headers_prove_nothing() {
    let scratch = Scratch::new();
    let mut receiver = Receiver::start(&scratch, "--scheme novavms").await;
    let send = async |n: u32, age, header_id: &str| {
        let time = jiff::Timestamp::from_second(seconds_ago(age) as i64).unwrap().to_string();
        let body = json!({"event_type": "alert", "timestamp": time, "webhook_id": n, "data": {"alert_id": n}});
        let request = client().post(&receiver.url).header("x-webhook-id", header_id);
        let request = request.header("x-webhook-signature", sign(SECRET, &body.to_string()));
        request.body(body.to_string()).send().await.unwrap().status().as_u16()
    };
    let statuses = [send(1, 27_000, "a").await, send(1, 27_000, "b").await, send(2, 0, "a").await];
    assert_eq!((statuses, send(3, 30 * 86_400, "c").await), ([200; 3], 401));
    let mut lines = BufReader::new(receiver.child.stdout.take().unwrap()).lines();
    for n in [1, 2] {
        let line: Value = serde_json::from_str(&lines.next_line().await.unwrap().unwrap()).unwrap();
        assert_eq!(
            (&line["id"], &line["body"]["data"]["alert_id"]),
            (&n.to_string().into(), &n.into())
        );
    }
    until_states(&scratch, &["delivered"; 2]).await;
}

#[tokio::test]
async fn a_bad_event_blocks_no_other_and_is_retried_at_a_restart_and_on_replay() {
    let is_mended = Arc::new(AtomicBool::new(false));
    let flag = is_mended.clone();
    let handler =
        Mock::start(move |seen| match seen.body.contains("bad") && !flag.load(Ordering::SeqCst) {
            true => with(json(400, ""), "retry-after", 3000),
            false => json(204, ""),
        })
        .await;
    let (scratch, flags) =
        (Scratch::new(), format!("--scheme stripe --concurrency 1 --forward {}", handler.url));
    let mut receiver = Receiver::start(&scratch, &flags).await;
    for id in ["bad", "good"] {
        assert_eq!(receiver.post(&json!({"id": id}).to_string()).await, 200);
    }
    until_states(&scratch, &["retrying", "delivered"]).await;
    receiver.child.kill().await.unwrap();

    let _receiver = Receiver::start(&scratch, &format!("{flags} --give-up-after 0s")).await;
    until_states(&scratch, &["failed", "delivered"]).await;
    assert!(
        scratch
            .run("webhooks list --undelivered")
            .await
            .stdout
            .contains("attempt 2: it answered 400")
    );
    is_mended.store(true, Ordering::SeqCst);
    scratch.run("webhooks replay").await.exits(0).says("again: 1");
    until_states(&scratch, &["delivered"; 2]).await;
    assert_eq!(ids(&handler), ["good", "bad"]);
    scratch.run("webhooks replay nobody").await.exits(2);
}

#[tokio::test(flavor = "multi_thread")]
async fn every_acknowledged_event_outlives_a_hundred_kills() {
    let (scratch, handler) = (Scratch::new(), Mock::start(|_| json(200, "")).await);
    let flags = format!("--scheme stripe --forward {}", handler.url);
    let (acknowledged, next) = (Mutex::new(BTreeSet::new()), AtomicUsize::new(0));
    let (mut rng, client) = (Xoshiro256PlusPlus::seed_from_u64(6), client());
    for _ in 0..100 {
        let Receiver { mut child, url, .. } = Receiver::start(&scratch, &flags).await;
        let enough = acknowledged.lock().len() + rng.random_range(1..30);
        let load = async || loop {
            let id = next.fetch_add(1, Ordering::SeqCst).to_string();
            match stripe(&client, &url, &json!({"id": id}).to_string(), SECRET, 0).await {
                Some(200) => acknowledged.lock().insert(id),
                _ => break,
            };
        };
        let kill = async {
            until(|| acknowledged.lock().len() >= enough).await;
            child.kill().await.unwrap();
        };
        tokio::join!(kill, futures_util::future::join_all((0..8).map(|_| load())));
    }
    let _receiver = Receiver::start(&scratch, &flags).await;
    until(|| acknowledged.lock().is_subset(&ids(&handler).into_iter().collect())).await;
}

#[tokio::test]
async fn a_full_disk_is_never_acknowledged() {
    let scratch = Scratch::new();
    let mut limited = scratch.program("sh");
    limited.args(["-c", "trap '' XFSZ; ulimit -f 600; exec \"$@\" >/dev/null", "sh", BINARY]);
    let mut receiver = Receiver::under(limited, "--scheme stripe").await;
    let mut taken = Vec::new();
    for n in 0..40 {
        match receiver
            .post(&json!({"id": n.to_string(), "text": "x".repeat(20_000)}).to_string())
            .await
        {
            200 => taken.push(Value::from(n.to_string())),
            status => assert_eq!(status, 503),
        }
    }
    assert!((1..40).contains(&taken.len()) && receiver.log.lock().contains("cannot be written"));
    receiver.child.kill().await.unwrap();
    let stored: Vec<_> = listed(&scratch).await.into_iter().map(|it| it["id"].clone()).collect();
    assert_eq!(stored, taken);
}

#[tokio::test]
async fn the_sandboxs_webhooks_and_a_catch_up_bring_each_event_once() {
    for (api, scheme, create, list) in [
        (Api::NovaVms, "novavms", "/cameras/N/trigger", "/events"),
        (Api::Norbelys, "standard", "/v1/people", "/v1/people"),
    ] {
        let (scratch, handler) = (Scratch::new(), Mock::start(|_| json(200, "")).await);
        let address = listen().await.1;
        let sandbox = sandbox(api, |config| {
            config.records = 5;
            config.webhooks =
                Some(Webhooks { url: address.parse().unwrap(), secret: OLD.into(), repeats: 0.5 });
        })
        .await;
        // Nobody listens yet, so each comes by a retry.
        for n in 0..10 {
            let request = client()
                .post(sandbox.url() + &create.replace('N', &n.to_string()))
                .bearer_auth(TOKEN);
            request
                .body(json!({"email": format!("{n}@new.test")}).to_string())
                .send()
                .await
                .unwrap();
        }
        let flags =
            format!("--scheme {scheme} --listen {} --forward {}", &address[7..], handler.url);
        let _receiver = Receiver::start(&scratch, &flags).await;
        until_states(&scratch, &["delivered"; 10]).await;

        let catch_up = format!(
            "webhooks catch-up {}{list} --scheme {scheme} --bearer-env TOKEN",
            sandbox.url()
        );
        scratch.run(&catch_up).await.exits(0).says("5 added to the inbox, 10 there already");
        scratch.run(&catch_up).await.exits(0).says("0 added to the inbox, 15 there already");
        until_states(&scratch, &["delivered"; 15]).await;
        assert_eq!(handler.count(), 15);
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn it_serves_https_with_a_certificate_to_a_client_and_to_the_proxy() {
    let (scratch, made) =
        (Scratch::new(), rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    scratch.write("cert.pem", made.cert.pem());
    scratch.write(
        "key.pem",
        format!("\u{feff}{}", made.signing_key.serialize_pem().replace('\n', "\r\n")),
    );
    let swapped =
        "webhooks serve --scheme stripe --secret-env TOKEN --tls-cert key.pem --tls-key cert.pem";
    scratch.run(swapped).await.exits(2).says("holds no PEM certificate");
    let receiver =
        Receiver::start(&scratch, "--scheme stripe --tls-cert cert.pem --tls-key key.pem").await;
    let root = reqwest::Certificate::from_der(made.cert.der()).unwrap();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([root]).build().unwrap();
    assert!(receiver.url.starts_with("https://"));
    assert_eq!(stripe(&client, &receiver.url, "{}", SECRET, 0).await, Some(200));

    // Both ends offer HTTP/2, so this also shows that the proxy speaks it to an upstream.
    let mut proxy = scratch.program(BINARY);
    proxy.args(["proxy", &receiver.url, "--listen", "0"]).env("SSL_CERT_FILE", "cert.pem");
    let mut proxy = proxy.env_remove("SSL_CERT_DIR").spawn().unwrap();
    let url =
        BufReader::new(proxy.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    assert_eq!(stripe(&client, &url, "[]", SECRET, 0).await, Some(200));
}

#[tokio::test]
async fn equal_bodies_are_two_events_and_stay_pending_while_unread_in_a_pipe() {
    let scratch = Scratch::new();
    let mut receiver = Receiver::start(&scratch, "--scheme github").await;
    for delivery in ["one", "two", "one"] {
        let request = client().post(&receiver.url).header("x-github-delivery", delivery);
        let request =
            request.header("x-hub-signature-256", format!("sha256={}", sign(SECRET, "{}")));
        assert_eq!(request.body("{}").send().await.unwrap().status(), 200);
    }
    let pipe = receiver.child.stdout.take().unwrap();
    until(|| rustix::io::ioctl_fionread(&pipe).unwrap() > 0).await;
    until_states(&scratch, &["pending"; 2]).await;
    let mut lines = BufReader::new(pipe).lines();
    for delivery in ["one", "two"] {
        assert!(lines.next_line().await.unwrap().unwrap().contains(delivery));
    }
    until_states(&scratch, &["delivered"; 2]).await;
}

#[tokio::test]
async fn a_registration_challenge_is_answered_and_not_stored() {
    let scratch = Scratch::new();
    let slack = Receiver::start(&scratch, "--scheme slack").await;
    let (time, body) = (seconds_ago(0), r#"{"type":"url_verification","challenge":"abc"}"#);
    for (secret, status) in [(SECRET, 200), ("another", 401)] {
        let signature = format!("v0={}", sign(secret, &format!("v0:{time}:{body}")));
        let request = client().post(&slack.url).header("x-slack-request-timestamp", time);
        let answer =
            request.header("x-slack-signature", signature).body(body).send().await.unwrap();
        assert_eq!(answer.status(), status);
        assert_eq!(answer.text().await.unwrap().contains("abc"), status == 200);
    }
    assert!(listed(&scratch).await.is_empty());

    assert_eq!(client().head(&slack.url).send().await.unwrap().status(), 200);

    let meta = Receiver::start(&scratch, "--scheme meta --verify-token-env TOKEN").await;
    for (token, is_answered) in [(TOKEN, true), ("another", false)] {
        let url =
            format!("{}?hub.mode=subscribe&hub.verify_token={token}&hub.challenge=77", meta.url);
        let answer = client().get(url).send().await.unwrap().text().await.unwrap();
        assert_eq!(answer == "77", is_answered);
    }
}

#[tokio::test]
async fn shopify_s_headers_are_read_with_their_prefix_and_without() {
    use base64::prelude::{BASE64_STANDARD, Engine};

    let scratch = Scratch::new();
    let shopify = Receiver::start(&scratch, "--scheme shopify").await;
    let signature = BASE64_STANDARD.encode(hex::decode(sign(SECRET, "{}")).unwrap());
    for prefix in ["x-shopify", "shopify"] {
        let request = client()
            .post(&shopify.url)
            .header(format!("{prefix}-hmac-sha256"), &signature)
            .header(format!("{prefix}-webhook-id"), prefix)
            .header(format!("{prefix}-topic"), "Product");
        assert!(request.body("{}").send().await.unwrap().status().is_success());
    }
    let events = listed(&scratch).await;
    assert_eq!(events.iter().filter(|it| it["type"] == "Product").count(), 2, "{events:?}");
}
