//! What a release stored must open in every later one. The samples are never written again.

use std::path::{Path, PathBuf};
use std::time::Duration;

use paceline_sandbox::{Api, Config, Sandbox};
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::harness::*;

fn place(sample: &str, path: PathBuf) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::copy(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored").join(sample), path)
        .unwrap();
}

/// Format 1 named a job's database by a hash of these parts, one of which is a path.
fn name_of(kind: &str, parts: &[&str]) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    format!("state/{kind}-{}.sqlite", hex::encode(&hash.finalize()[..16]))
}

fn full_path(scratch: &Scratch, name: &str) -> String {
    scratch.path("").canonicalize().unwrap().join(name).to_string_lossy().into()
}

#[tokio::test]
async fn a_finished_import_and_a_finished_export_send_nothing_twice() {
    // An export remembers its URL.
    let config = Config { records: 0, ..Config::new(Api::NovaVms) };
    let api = Sandbox::start(([127, 0, 0, 1], 28429).into(), config).await.unwrap();
    let (scratch, url) = (Scratch::new(), format!("{}/users", api.url()));
    place("users.csv", scratch.path("users.csv"));
    let name = name_of("import", &[&full_path(&scratch, "users.csv"), "POST", &url]);
    place("import-1.sqlite", scratch.path(&name));
    scratch
        .run(&format!("import users.csv {url} --bearer-env TOKEN"))
        .await
        .exits(0)
        .says("2 done");

    // That release sent a merged cell with its first row only, so the others would now look new.
    let mut workbook = rust_xlsxwriter::Workbook::new();
    let sheet = workbook.add_worksheet();
    sheet.write_column(0, 0, ["email", "a@b.c", "d@e.f"]).unwrap().write(0, 1, "team").unwrap();
    sheet.merge_range(1, 1, 2, 1, "red", &Default::default()).unwrap();
    let other = Scratch::new();
    other.write("users", workbook.save_to_buffer().unwrap());
    let name = name_of("import", &[&full_path(&other, "users"), "POST", &url]);
    place("import-1.sqlite", other.path(&name));
    other.run(&format!("import users {url} --bearer-env TOKEN")).await.exits(2).says("Unmerge");
    assert_eq!(api.tally().accepted, 0);

    place("events.jsonl", scratch.path("events.jsonl"));
    place(
        "export-1.sqlite",
        scratch.path(&name_of("export", &[&full_path(&scratch, "events.jsonl")])),
    );
    let export = format!("export {}/events -o events.jsonl --bearer-env TOKEN", api.url());
    scratch.run(&format!("{export} --incremental")).await.exits(0).says("3 records");
}

/// Each job was killed while it waited: the imports for row 5, and the export for its third page.
#[tokio::test]
async fn jobs_that_were_killed_half_done_carry_on() {
    let script = |seen: &Seen| match seen.number("cursor").unwrap_or(0) {
        _ if seen.method != "GET" => json(201, "{}"),
        from => {
            let data: Vec<_> = (from..from + 10).map(|id| json!({"id": id})).collect();
            json(
                200,
                json!({"data": data, "next_cursor": (from < 20).then(|| (from + 10).to_string())}),
            )
        }
    };
    let (api, scratch) = (Mock::on(28430, Duration::ZERO, script).await, Scratch::new());
    let (list, record) =
        (format!("{}/people?projectKey=", api.url), format!("{}/people/{{n}}", api.url));
    for (method, url) in [("POST", format!("{list}[secret]")), ("PUT", record.clone())] {
        let name = name_of("import", &["half", method, &url]);
        place(&name.replace("state", "half-done"), scratch.path(&name));
    }
    place("half-done/half.csv", scratch.path("half.csv"));
    let sent = |from: usize| -> Vec<String> {
        api.seen()[from..].iter().map(|seen| seen.json()["n"].as_str().unwrap().into()).collect()
    };
    let import = "import half.csv --job half --concurrency 1";
    for _ in 0..2 {
        let ran = scratch.run(&format!("{import} {list}STAGING")).await;
        ran.exits(3).says("4 done, 1 rejected, 0 failed, 1 unknown");
        assert_eq!(sent(0), ["6"]);
    }
    // The first two rows were sent altered, so an update puts them right.
    scratch.run(&format!("{import} {record} -X PUT")).await.exits(3).says("5 done, 1 rejected");
    assert_eq!(sent(1), ["5", "1", "2", "6"]);
    scratch.run(&format!("{import} {list}PRODUCTION")).await.exits(0);
    assert_eq!(sent(5).len(), 6);

    place("half-done/half.jsonl.partial", scratch.path("half.jsonl.partial"));
    place(
        "half-done/export.sqlite",
        scratch.path(&name_of("export", &[&full_path(&scratch, "half.jsonl")])),
    );
    scratch
        .run(&format!("export {list}STAGING -o half.jsonl"))
        .await
        .exits(0)
        .says("10 of them new");
    let all: String = (0..30).map(|id| format!("{{\"id\":{id}}}\n")).collect();
    assert_eq!(scratch.read("half.jsonl"), all);
}

#[tokio::test]
async fn an_inbox_and_a_record_are_read_and_an_old_quota_is_passed_over() {
    let scratch = Scratch::new();
    place("inbox-1.sqlite", scratch.path("state/webhooks/novavms.sqlite"));
    let event = scratch.run("webhooks list --json").await.exits(0).records().remove(0);
    assert_eq!(
        (&event["state"], &event["body"]["data"]["camera_id"]),
        (&"retrying".into(), &"door".into())
    );

    place("quota-1.bin", scratch.path("state/quotas/ab/token"));
    scratch.write("state/quotas/ab/head.token.99999999999", "");
    assert!(!scratch.run("status").await.exits(0).stdout.contains("600 requests"));

    place("traffic-1.jsonl", scratch.path("state/traffic/1.jsonl"));
    assert!(
        scratch
            .run("report")
            .await
            .exits(0)
            .stdout
            .contains("POST /cameras/door/trigger: 1 request")
    );
    scratch.write("state/traffic/2.jsonl", r#"{"format":2,"since":0,"role":"client"}"#);
    scratch.run("verify").await.exits(1).says("upgrade Paceline");
}

#[tokio::test]
async fn a_proxy_configuration_and_a_profile_are_read() {
    let scratch = Scratch::new();
    ["proxy-1.toml", "profile-1.toml"].iter().for_each(|name| place(name, scratch.path(name)));
    let response = "HTTP/1.1 400 Bad Request\r\n\r\n{\"code\":\"E_BUSY\"}";
    let explained =
        scratch.pipe("explain --json --profile profile-1.toml", response).await.exits(0);
    assert_eq!(explained.records()[0]["throttled"], true);
    let mut proxy = scratch.start("proxy --config proxy-1.toml");
    let said =
        BufReader::new(proxy.stderr.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    assert!(said.starts_with("Pacing sample"), "{said}");
}
