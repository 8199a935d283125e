use paceline_sandbox::Api;
use serde_json::{Value, json};

use crate::harness::*;

pub(crate) fn people(count: usize) -> String {
    format!("email\n{}", (0..count).map(|n| format!("p{n}@x.io\n")).collect::<String>())
}

#[tokio::test]
async fn flags_shape_the_request_and_a_dry_run_shows_it() {
    let (api, scratch) = (Mock::start(|_| json(200, "{}")).await, Scratch::new());
    scratch
        .write("in.csv", "Id,City,age,ok,phone,fax\na/b c,Oslo,1.10,yes,NULL,\n7,Rome,2,no,5,\n");
    let flags = "-X patch --omit id --rename city=address.city --type age=number --type ok=bool --null NULL";
    let command = format!("import in.csv {}/people/{{id}} {flags}", api.url);
    let body = r#"{"address":{"city":"Oslo"},"age":1.10,"ok":true,"phone":null}"#;

    let shown = scratch.run(&format!("{command} --dry-run")).await.exits(0).stdout;
    assert!(
        [body, "Requests: 2.", "1 field would be sent as null"]
            .iter()
            .all(|words| shown.contains(words)),
        "{shown}"
    );
    scratch
        .run(&format!("{command} --type city=number"))
        .await
        .exits(2)
        .says("line 2: City is \"Oslo\"");
    scratch.run(&format!("{command} --omit town")).await.exits(2).says("no column \"town\"");
    assert_eq!(api.count(), 0);

    let trial = scratch.run(&format!("{command} --first 1")).await.exits(0);
    trial.says("1 done").says("1 pending").says("again without --first.");
    let seen = &api.seen()[0];
    assert_eq!(
        (seen.method.as_str(), seen.uri.path(), seen.body.as_str()),
        ("PATCH", "/people/a%2Fb%20c", body)
    );
    scratch.run(&command).await.exits(0).says("2 done");
    assert_eq!(api.count(), 2);
}

#[tokio::test]
async fn rejects_can_be_fixed_and_fed_back_and_an_edited_file_sends_only_the_rest() {
    let api = Mock::start(|seen| match seen.body.contains("bad") {
        true => json(422, r#"{"message":"=no good"}"#),
        false => json(
            201,
            json!({"id": format!("id-{}", seen.json()["v"].as_str().unwrap_or_default())}),
        ),
    })
    .await;
    let scratch = Scratch::new();
    let import = async |file: &str| scratch.run(&format!("import {file} {}", api.url)).await;
    scratch.write("in.csv", "v;w\na;1\nbad;=SUM(1)\na;1\nb;2\n");
    import("in.csv").await.exits(3).says("4 rows: 3 done, 1 rejected");
    assert!(scratch.read("in.results.csv").contains("5,done,id-b,"));
    let rejects = scratch.read("in.rejects.csv");
    assert!(
        rejects.starts_with("v;w;paceline_reason\nbad;'=SUM(1);rejected: HTTP 422"),
        "{rejects}"
    );

    scratch.write("in.rejects.csv", rejects.replace("bad", "c"));
    import("in.rejects.csv").await.exits(0);
    scratch.write("in.csv", "W,V\n2,b\n3,d\n=SUM(1),c\n1,a\n");
    import("in.csv").await.exits(0).says("4 rows: 4 done");
    assert_eq!(
        api.stored()[1..],
        [r#"{"v":"a","w":"1"}"#; 2]
            .into_iter()
            .chain([r#"{"v":"b","w":"2"}"#, r#"{"v":"c","w":"=SUM(1)"}"#])
            .collect::<Vec<_>>()
    );
    assert!(scratch.path("in.rejects.csv").exists(), "an edited file is left alone");

    scratch.write("in.csv", "v,other\na,1\n");
    import("in.csv").await.exits(2).says("would be sent again");
}

#[tokio::test]
async fn a_revoked_key_spent_credit_or_a_wrong_url_leave_the_rest_pending() {
    for (status, body) in
        [(401, "{}"), (429, r#"{"error":{"code":"insufficient_quota"}}"#), (404, "{}")]
    {
        let is_mended = std::sync::Arc::new(std::sync::atomic::AtomicBool::new(false));
        let flag = is_mended.clone();
        let api = Mock::start(move |seen| {
            if seen.index < 5 || flag.load(std::sync::atomic::Ordering::SeqCst) {
                json(201, "{}")
            } else {
                json(status, body)
            }
        })
        .await;
        let (scratch, command) =
            (Scratch::new(), format!("import in.csv {} --concurrency 4", api.url));
        scratch.write("in.csv", people(200));
        scratch
            .run(&command)
            .await
            .exits(1)
            .says("5 done, 0 rejected, 0 failed, 0 unknown, 195 pending");
        is_mended.store(true, std::sync::atomic::Ordering::SeqCst);
        scratch.run(&command).await.exits(0);
        assert_eq!(api.stored().len(), 200);
    }
}

#[tokio::test]
async fn a_crash_leaves_unknown_no_more_than_were_in_flight_and_a_second_copy_is_refused() {
    // Four answers never end, so those rows are in flight at the kill.
    let endless = || {
        axum::body::Body::from_stream(futures_util::stream::pending::<std::io::Result<String>>())
    };
    let api = Mock::start(move |seen| match seen.index {
        20..24 => json(201, "").map(|_| endless()),
        _ => json(201, "{}"),
    })
    .await;
    let (scratch, command) = (Scratch::new(), format!("import in.csv {} --concurrency 4", api.url));
    scratch.write("in.csv", people(300));
    let mut child = scratch.start(&command);
    until(|| api.count() == 24).await;
    scratch.run(&command).await.exits(1).says("another copy");
    child.kill().await.unwrap();

    scratch.run(&command).await.exits(3).says("--unknown resend");
    let unknown = scratch.read("in.results.csv").matches(",unknown,").count();
    let mut stored = api.stored();
    stored.dedup();
    assert!(
        (1..=4).contains(&unknown) && stored.len() == api.count() && stored.len() + unknown >= 300
    );
    scratch.run(&format!("{command} --unknown resend")).await.exits(0).says("300 done");
    assert_eq!(api.count(), stored.len() + unknown);
}

#[tokio::test]
async fn a_crash_during_a_wait_leaves_nothing_unknown() {
    let api = Mock::start(|seen| {
        if seen.index == 3 { with(json(429, "{}"), "retry-after", 4) } else { json(201, "{}") }
    })
    .await;
    let (scratch, command) = (Scratch::new(), format!("import in.csv {} --concurrency 1", api.url));
    scratch.write("in.csv", people(9));
    let mut child = scratch.start(&command);
    until_said(&mut child, "waiting").await;
    assert_eq!(api.count(), 4);
    child.kill().await.unwrap();
    scratch.run(&command).await.exits(0).says("9 done");
}

#[tokio::test]
async fn a_bulk_202_is_polled_and_its_counts_are_reconciled() {
    let (api, scratch) = (sandbox(Api::Norbelys, |_| {}).await, Scratch::new());
    scratch.write("in.csv", people(250).replace("p170@", "p170 "));
    let command = format!(
        "import in.csv {}/v1/people/bulk --batch 100 --wrap people --bearer-env TOKEN",
        api.url()
    );
    scratch.run(&command).await.exits(3).says("249 done").says("1 missing from the API's counts");
    assert_eq!((api.tally().records, api.tally().accepted), (249, 9));
    assert!(scratch.read("in.results.csv").contains("2,done,per_"));
    scratch.write("in.csv", people(250));
    scratch.run(&format!("{command} --unknown done")).await.exits(0).says("250 done");
    assert_eq!(api.tally().records, 250);
}

#[tokio::test]
async fn results_are_matched_to_rows_and_only_the_throttled_go_again() {
    let api = Mock::start(|seen| {
        let result = |row: &Value| match (seen.index, row["email"].as_str().unwrap()) {
            (0, "p1@x.io" | "p4@x.io") => json!({"email": row["email"], "status": 429, "headers": {"Retry-After": "1"}}),
            (_, "p2@x.io") => json!({"email": row["email"], "status": 400, "error": "no"}),
            _ => json!({"email": row["email"], "status": 201, "id": row["email"]}),
        };
        json(200, json!({"results": seen.json().as_array().unwrap().iter().rev().map(result).collect::<Vec<_>>()}))
    })
    .await;
    let scratch = Scratch::new();
    scratch.write("in.csv", people(6));
    scratch
        .run(&format!("import in.csv {} --batch 20", api.url))
        .await
        .exits(3)
        .says("5 done, 1 rejected");
    assert_eq!(api.seen()[1].body, r#"[{"email":"p1@x.io"},{"email":"p4@x.io"}]"#);
    assert!(
        scratch.read("in.rejects.csv").contains("\np2@x.io,")
            && scratch.read("in.results.csv").contains("7,done,p5@x.io")
    );
}

#[tokio::test]
async fn an_all_or_nothing_batch_is_split_to_find_the_bad_rows() {
    let api = Mock::start(|seen| {
        json(if seen.body.contains("p8@") || seen.body.contains("p71@") { 422 } else { 200 }, "{}")
    })
    .await;
    let scratch = Scratch::new();
    scratch.write("in.csv", people(100));
    scratch
        .run(&format!("import in.csv {} --batch 100 --all-or-nothing", api.url))
        .await
        .exits(3)
        .says("98 done, 2 rejected");
    assert!(api.stored().concat().matches("email").count() == 98 && api.count() < 30);
}

#[tokio::test]
async fn no_secret_reaches_the_journal_or_the_reports() {
    let api = Mock::start(|seen| {
        json(
            400 - 199 * (seen.index as u16 % 2),
            json!({"id": seen.uri.to_string(), "message": format!("{:?}", seen.headers)}),
        )
    })
    .await;
    let scratch = Scratch::new();
    scratch.write("in.csv", people(4));
    let ran = scratch
        .run(&format!("import in.csv {}/?api_key=HUSH-query --bearer-env TOKEN", api.url))
        .await
        .exits(3);
    let everything = [
        ran.stderr,
        scratch.state(),
        scratch.read("in.rejects.csv"),
        scratch.read("in.results.csv"),
    ]
    .concat();
    assert!(everything.contains("[secret]") && !everything.contains("HUSH"));
}

#[tokio::test]
async fn a_failure_inside_a_success_is_found_and_laid_on_the_right_row() {
    let nested = json!({"results": [{"id": 9, "properties": {"email": "p1@x.io"}}, {"status": "error", "properties": {"email": "p0@x.io"}}]});
    let answers = [
        nested,
        json!([{"ErrorCode": 406, "Message": "inactive"}, {"ErrorCode": 0}]),
        json!({"errors": {"0": ["is bad"]}}),
        json!({"errors": [{"email_address": "P0@x.io", "error": "is bad"}]}),
        json!({"errors": [{"source": {"pointer": "/data/0/email"}}]}),
    ];
    for answer in answers {
        let (body, scratch) = (answer.clone(), Scratch::new());
        let api = Mock::start(move |_| json(200, &body)).await;
        scratch.write("in.csv", people(2));
        scratch
            .run(&format!("import in.csv {} --batch 2", api.url))
            .await
            .exits(3)
            .says("1 done, 1 rejected");
        assert!(scratch.read("in.rejects.csv").contains("\np0@x.io,"), "{answer}");
    }
    for answer in [json!({"ids": [1]}), json!({"numberRecordsFailed": 1})] {
        let (api, scratch) = (Mock::start(move |_| json(200, &answer)).await, Scratch::new());
        scratch.write("in.csv", people(2));
        scratch
            .run(&format!("import in.csv {} --batch 2", api.url))
            .await
            .exits(3)
            .says("1 missing");
    }
}

#[tokio::test]
async fn a_website_or_a_missing_url_stores_nothing() {
    type Script = fn(&Seen) -> axum::response::Response;
    let scripts: [Script; 3] = [
        |_| with(json(303, ""), "location", "/login"),
        |_| json(200, "<!DOCTYPE html>"),
        |_| json(404, "{}"),
    ];
    for script in scripts {
        let (api, scratch) = (Mock::start(script).await, Scratch::new());
        scratch.write("in.csv", people(5));
        scratch
            .run(&format!("import in.csv {}", api.url))
            .await
            .exits(1)
            .says("0 done, 0 rejected");
    }
}
