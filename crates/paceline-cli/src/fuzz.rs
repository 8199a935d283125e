//! Feeds mutations of good input to each parser that this project wrote. None may panic or hang.
//! `PACELINE_FUZZ=100` runs a hundred times as many.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hmac::{Hmac, KeyInit, Mac};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use paceline::webhook::{Event, Verifier};
use paceline::{Client, Pacer, Pager, Paging, Profile};
use paceline_core::sync::{Load, QuotaHandle, SharedState};
use paceline_core::{Decision, Outcome, PermitRequest, Settings, Signal};
use paceline_traffic::report::{Record, Report, TimeRange};
use parking_lot::Mutex;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

const SPLINTERS: [&str; 24] = [
    "0",
    "-1",
    "1e999",
    "1e-300",
    "NaN",
    "0.0000001",
    "18446744073709551615",
    "99999999999999999999999",
    "null",
    "[]",
    "{}",
    "\"",
    "\\ud800",
    "é",
    "İ",
    "\u{1f980}",
    "\0",
    ",",
    ";",
    "=",
    ".",
    "{",
    "\n",
    "9999-12-31T23:59:59Z",
];

struct Mutator(Xoshiro256PlusPlus);

impl Mutator {
    fn new() -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(7))
    }

    fn rounds(usual: usize) -> std::ops::Range<usize> {
        0..usual * std::env::var("PACELINE_FUZZ").map_or(1, |text| text.parse().unwrap())
    }

    /// Changes whole words, so that much of the result still parses.
    fn text(&mut self, good: &str) -> String {
        let mut words: Vec<&str> = Vec::new();
        for word in good.split_inclusive(|c: char| !c.is_alphanumeric()) {
            let (letters, mark) =
                word.split_at(word.find(|c: char| !c.is_alphanumeric()).unwrap_or(word.len()));
            words.extend([letters, mark].into_iter().filter(|part| !part.is_empty()));
        }
        for _ in 0..self.0.random_range(0..3).min(words.len()) {
            let numbers: Vec<_> =
                (0..words.len()).filter(|at| words[*at].parse::<f64>().is_ok()).collect();
            let anywhere = self.0.random_range(0..words.len());
            match (self.0.random_range(0..5), numbers.choose(&mut self.0)) {
                (0 | 1, Some(at)) => words[*at] = SPLINTERS[..8].choose(&mut self.0).unwrap(),
                (2, _) => words[anywhere] = "",
                (3, _) => words.insert(anywhere, words.choose(&mut self.0).copied().unwrap()),
                _ => words[anywhere] = SPLINTERS.choose(&mut self.0).unwrap(),
            }
        }
        words.concat()
    }

    fn one_of(&mut self, good: &[&str]) -> String {
        let chosen = good.choose(&mut self.0).unwrap();
        self.text(chosen)
    }

    fn signal(&mut self, case: &Value) -> Signal {
        let mut headers = HeaderMap::new();
        for pair in case["headers"].as_array().unwrap() {
            let name = HeaderName::try_from(pair[0].as_str().unwrap()).unwrap();
            HeaderValue::try_from(self.text(pair[1].as_str().unwrap()))
                .ok()
                .map(|it| headers.append(name, it));
        }
        let status = StatusCode::from_u16(case["status"].as_u64().unwrap() as u16).unwrap();
        let body = self.text(case["body"].as_str().unwrap());
        let profile = Profile::built_in().choose(&mut self.0).unwrap();
        Signal::read(status, &headers, body.as_bytes(), now(), profile)
    }
}

fn now() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1_768_478_400)
}

fn from_core(path: &str) -> String {
    std::fs::read_to_string(format!("{}/../paceline-core/{path}", env!("CARGO_MANIFEST_DIR")))
        .unwrap()
}

#[test]
fn signals_through_a_shared_quota_whose_store_comes_and_goes() {
    let cases: Vec<Value> =
        from_core("tests/dialects.jsonl").lines().map(|it| it.parse().unwrap()).collect();
    let (mut mutator, mut sent) = (Mutator::new(), 0);
    for round in Mutator::rounds(150) {
        let mut handles =
            [0, 1].map(|n| QuotaHandle::new("api", (2 * round + n) as u64, Settings::default()));
        let (mut stored, mut time) = (Vec::new(), Duration::ZERO);
        let first = mutator.0.random_range(0..cases.len() - 3);
        for _ in 0..80 {
            time += Duration::from_millis(*[1, 30, 900, 70_000].choose(&mut mutator.0).unwrap());
            let handle = &mut handles[mutator.0.random_range(0..2)];
            let wanted = vec![(PermitRequest::default(), 2)];
            let sync =
                handle.sync_request(time, Load { wanted, waiting: 2, room: 2, ..Load::default() });
            if mutator.0.random_ratio(1, 5) {
                handle.on_failure(time, &sync);
            } else {
                let state = SharedState::decode(&stored).unwrap();
                assert_eq!(state.is_some(), !stored.is_empty());
                let result = sync.apply(state, time + Duration::from_secs(1 << 30), time);
                if let Some((bytes, lifetime)) = result.write() {
                    assert!(lifetime >= Duration::from_secs(60));
                    stored = bytes.to_vec();
                }
                handle.on_synced(time, &sync, result);
            }
            match handle.request(time, &PermitRequest::default(), &[]) {
                Decision::Send(ticket) => {
                    let case = &cases[first + mutator.0.random_range(0..3)];
                    handle.on_outcome(time, ticket, Outcome::Answered(&mutator.signal(case)));
                    sent += 1;
                }
                Decision::Wait(wait) => {
                    assert!(wait.until.is_none_or(|at| at > time), "it would spin: {wait:?}")
                }
                Decision::Never(never) => panic!("{never:?}"),
            }
        }
    }
    assert!(sent > 1000, "{sent}");
}

#[test]
fn profiles() {
    let texts = ["default", "norbelys", "novavms", "standard", "stripe"]
        .map(|it| from_core(&format!("profiles/{it}.toml")));
    let (mut mutator, mut read) = (Mutator::new(), 0);
    for _ in Mutator::rounds(1000) {
        let Ok(profile) = mutator.one_of(&texts.each_ref().map(String::as_str)).parse::<Profile>()
        else {
            continue;
        };
        Signal::read(StatusCode::FORBIDDEN, &HeaderMap::new(), br#"{"code":"x"}"#, now(), &profile);
        if let Ok(verifier) = Verifier::new(&profile, ["whsec_AAAA"]) {
            assert!(!Event::trusted(verifier.scheme(), br#"{"id":1}"#).keys.is_empty());
            assert!(verifier.verify(&HeaderMap::new(), b"", now()).is_err());
        }
        read += 1;
    }
    assert!(read > 300, "{read}");
}

#[test]
fn request_lines() {
    use paceline_jobs::send::{Input, Settings};
    let good = [
        "https://user:pw@api.example.com:8443/a%20b?key=12345678#c",
        r#"{"method":"PATCH","url":"http://[::1]/1","headers":{"x-key":"12345678"},"json":{"a":[1.5]},"cost":3}"#,
    ];
    let (mut mutator, mut read) = (Mutator::new(), 0);
    for _ in Mutator::rounds(5000) {
        let input = Input::Stream(Box::new(std::io::Cursor::new(mutator.one_of(&good))));
        if let Some(url) =
            Settings::default().open(input).ok().as_ref().and_then(|it| it.first_url())
        {
            paceline::Secrets::default().add_url(url);
            read += 1;
        }
    }
    assert!(read > 1000, "{read}");
}

#[test]
fn signatures_hold_only_for_what_was_signed() {
    let verifier = Verifier::new(&Profile::named("stripe").unwrap(), ["secret"]).unwrap();
    let (mut mutator, mut accepted) = (Mutator::new(), 0);
    for _ in Mutator::rounds(5000) {
        let (time, body) =
            (mutator.text("1768478400"), mutator.text(r#"{"id":"evt_1","type":"a.b","n":1}"#));
        let mac = Hmac::<sha2::Sha256>::new_from_slice(b"secret")
            .unwrap()
            .chain_update(format!("{time}.{body}"));
        let signature = hex::encode(mac.finalize().into_bytes());
        let (header, sent) =
            (mutator.text(&format!("t={time},v1={signature}")), mutator.text(&body));
        let Ok(value) = HeaderValue::try_from(&header) else { continue };
        let headers = HeaderMap::from_iter([(HeaderName::from_static("stripe-signature"), value)]);
        if let Ok(event) = verifier.verify(&headers, sent.as_bytes(), now()) {
            assert!(
                sent == body && header.contains(&signature) && time.contains("1768478400"),
                "{header} {sent}"
            );
            assert!(HeaderValue::try_from(event.id).is_ok());
            accepted += 1;
        }
    }
    assert!(accepted > 100, "{accepted}");
}

#[test]
fn traffic_records() {
    let good = include_str!("../tests/stored/traffic-1.jsonl");
    let (mut mutator, mut read) = (Mutator::new(), 0);
    for _ in Mutator::rounds(1000) {
        let mut record = Record::default();
        let _ =
            (record.add(mutator.text(good).as_bytes()), record.add(mutator.text(good).as_bytes()));
        let report = Report::of(&record, TimeRange::default());
        assert!(!report.text().is_empty() && report.html(false).ends_with("</html>"));
        read += report.quotas.len();
    }
    assert!(read > 300, "{read}");
}

#[tokio::test]
async fn page_detection() {
    const PAGES: [&str; 5] = [
        r#"{"data":[{"id":1},{"id":2}],"next_cursor":"a1","total":9}"#,
        r#"{"results":[{"id":3}],"next":"/?page=2","count":7}"#,
        r#"{"items":[{"id":"x4"}],"has_more":true,"object":"list"}"#,
        r#"{"rows":[{"id":5}],"meta":{"page":1,"per_page":1,"total_pages":3,"offset":0}}"#,
        r#"[{"id":6,"tags":[7]}]"#,
    ];
    let mutator = Arc::new(Mutex::new((Mutator::new(), 0)));
    let shared = mutator.clone();
    let page = move || {
        let (mutator, round) = &mut *shared.lock();
        std::future::ready((
            [("content-type", "application/json")],
            mutator.text(PAGES[*round % PAGES.len()]),
        ))
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, axum::Router::new().fallback(page)).await });
    let (client, mut pages) =
        (Client::with_pacer(Pacer::builder().retries(0).build().unwrap()).unwrap(), 0);
    for round in Mutator::rounds(300) {
        mutator.lock().1 = round;
        let mut pager = Pager::new(&client, &url, Paging::default()).unwrap();
        for _ in 0..6 {
            let Ok(Some(_)) = pager.next_page().await else { break };
            pages += 1;
        }
    }
    assert!(pages > 200, "{pages}");
}
