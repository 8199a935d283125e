//! Answers that are not what their status says, and connections that end badly.

use std::time::Duration;

use axum::response::IntoResponse;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::*;

fn one_post(url: &str) -> String {
    json!({"url": url, "json": {"n": 1}}).to_string()
}

#[tokio::test]
async fn an_error_inside_a_200_is_treated_as_that_error() {
    for (answer, requests, code, outcome) in [
        (r#"{"ok":false,"error":"ratelimited"}"#, 2, 0, "ok"),
        (r#"{"success":false,"message":"name is required"}"#, 1, 3, "rejected"),
        (r#"{"ok":false,"error":"invalid_auth"}"#, 1, 1, "unsent"),
        ("<html><title>Sign in</title></html>", 1, 3, "unknown"),
    ] {
        let api =
            Mock::start(move |seen| json(200, if seen.index == 0 { answer } else { "{}" })).await;
        let ran = Scratch::new().pipe("send --bearer-env TOKEN", one_post(&api.url)).await;
        assert_eq!((ran.exits(code).count(outcome), api.count()), (1, requests), "{answer}");
    }
}

#[tokio::test]
async fn a_rejection_in_an_unknown_shape_is_quoted() {
    let api = Mock::start(|_| json(400, r#"{"grund":"zu lang"}"#)).await;
    Scratch::new().pipe("send", one_post(&api.url)).await.exits(3).says("zu lang");
}

#[tokio::test]
async fn a_compressed_answer_is_asked_for_and_judged() {
    let api = Mock::start(|_| {
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        std::io::Write::write_all(&mut gzip, br#"{"errors":[{"message":"too long"}]}"#).unwrap();
        with(gzip.finish().unwrap().into_response(), "content-encoding", "gzip")
    })
    .await;
    let ran = Scratch::new().pipe("send", one_post(&api.url)).await.exits(3);
    assert_eq!(ran.records()[0]["body"]["errors"][0]["message"], "too long");
    assert!(api.seen()[0].headers["accept-encoding"].to_str().unwrap().contains("gzip"));
}

#[tokio::test]
async fn a_task_is_unconfirmed_until_a_flag_says_where_to_ask() {
    let api = Mock::start(|seen| match seen.uri.path() {
        "/tasks/1" => json(200, r#"{"status":"succeeded"}"#),
        "/tasks/2" => json(200, r#"{"status":"failed","error":{"message":"n is taken"}}"#),
        _ => json(202, json!({"taskUid": seen.json()["n"], "status": "enqueued"})),
    })
    .await;
    let (scratch, import) = (Scratch::new(), format!("import in.jsonl {}", api.url));
    scratch.write("in.jsonl", "{\"n\":1}\n{\"n\":2}\n");
    scratch.run(&import).await.exits(4).says("--poll");
    let ran = scratch.run(&format!("{import} --poll /tasks/{{task}}")).await;
    ran.exits(3).says("1 done, 1 rejected").says("n is taken");
    assert_eq!(api.seen().iter().filter(|seen| seen.method == "POST").count(), 2);

    let ran = scratch.pipe("send", one_post(&api.url)).await.exits(4);
    assert_eq!(ran.count("unconfirmed"), 1);
    scratch.pipe("send --success 202", one_post(&api.url)).await.exits(0);
}

#[tokio::test]
async fn a_stated_success_is_the_only_success() {
    let api = Mock::start(|_| json(200, r#"{"zustand":"abgelehnt"}"#)).await;
    let scratch = Scratch::new();
    scratch.pipe("send --success zustand=gut", one_post(&api.url)).await.exits(3);
    scratch.pipe("send --success zustand=abgelehnt", one_post(&api.url)).await.exits(0);
}

#[tokio::test]
async fn only_a_real_credential_is_masked_in_records() {
    let record = json!([{"id": 1, "title": "ENGINEERING handbook", "echo": TOKEN}]).to_string();
    let (api, scratch) = (Mock::start(move |_| json(200, &record)).await, Scratch::new());
    let export = format!("export {}/p?spaceKey=ENGINEERING -o out --bearer-env TOKEN", api.url);
    scratch.run(&export).await.exits(0).says("1 of them held a credential");
    let out = scratch.read("out");
    assert!(out.contains("ENGINEERING handbook") && out.contains(r#""[secret]""#), "{out}");
}

#[tokio::test]
async fn an_answer_that_came_while_the_process_was_frozen_is_no_timeout() {
    let api = Mock::slow(Duration::from_millis(300), |_| json(201, r#"{"id":1}"#)).await;
    let scratch = Scratch::new();
    scratch.write("in", one_post(&api.url));
    let child = scratch.start("send in --timeout 2s");
    until(|| api.count() == 1).await;
    signal(&child, "STOP");
    tokio::time::sleep(Duration::from_secs(3)).await;
    signal(&child, "CONT");
    assert_eq!(finish(child).await.exits(0).count("ok"), 1);
}

#[tokio::test]
async fn connections_are_not_reused_with_a_server_that_keeps_closing_them() {
    let (listener, url) = listen().await;
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            tokio::spawn(async move {
                let mut request = Vec::new();
                while !request.ends_with(b"}") {
                    request.push(stream.read_u8().await?);
                }
                stream.write_all(b"HTTP/1.1 201 Created\r\ncontent-length: 2\r\n\r\n{}").await?;
                // It hangs up on whatever comes next.
                stream.read_u8().await
            });
        }
    });
    let lines = (one_post(&url) + "\n").repeat(20);
    let ran = Scratch::new().pipe("send --concurrency 1", lines).await;
    assert_eq!((ran.count("ok"), ran.count("unknown")), (18, 2));
}
