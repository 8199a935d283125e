//! SQLite and pipes as outputs, and answers that are not one JSON document.

use std::sync::Arc;

use axum::response::IntoResponse;
use parking_lot::Mutex;
use serde_json::json;

use crate::harness::*;

async fn serving(records: &str) -> (Mock, Arc<Mutex<String>>) {
    let records = Arc::new(Mutex::new(records.to_owned()));
    let served = records.clone();
    let page =
        move |_: &Seen| json(200, format!(r#"{{"data": [{}], "has_more": false}}"#, served.lock()));
    (Mock::start(page).await, records)
}

#[tokio::test]
async fn names_and_values_stay_data_in_sqlite() {
    let hostile = r#""a\"); DROP TABLE t; --": "'); --", "ID": 2, "_paceline_id": 3, "": 4"#;
    let values = r#""zip": "007", "big": 12345678901234567890123, "price": 1.10, "long": 0.12345678901234567890, "on": true, "tags": [1, {"b": null}]"#;
    let ((api, _), scratch) =
        (serving(&format!(r#"{{"id": 1, {hostile}, {values}}}"#)).await, Scratch::new());
    scratch.run(&format!("export {} -o out.sqlite --table 't\" x'", api.url)).await.exits(0);
    let table = r#""t"" x""#;
    let names = r#"id, "a""); DROP TABLE t; --", ID_, _paceline_id_, _"#;
    assert_eq!(scratch.query(names, table), [json!([1, "'); --", 2, 3, 4])]);
    assert_eq!(
        scratch.query(r#"zip, big, price, long, "on", tags"#, table),
        [json!([
            "007",
            "12345678901234567890123",
            1.1,
            "0.12345678901234567890",
            1,
            r#"[1,{"b":null}]"#
        ])]
    );
}

#[tokio::test]
async fn a_row_is_the_record_as_it_is_now_and_needs_no_state_directory() {
    let ((api, records), scratch) =
        (serving(r#"{"id": 1, "type": "bug", "old": 1}"#).await, Scratch::new());
    let command = format!("export {}/v2/issues.json -o out.sqlite --incremental", api.url);
    scratch.run(&command).await.exits(0);
    std::fs::remove_dir_all(scratch.path("state")).unwrap();
    *records.lock() = r#"{"id": 1, "type": "story"}, {"id": 2, "new": "x"}"#.into();
    scratch
        .run(&command)
        .await
        .exits(0)
        .says("2 records in out.sqlite, 1 of them new and 1 updated");
    assert_eq!(
        scratch.query("id, type, old, new", "issues ORDER BY id"),
        [json!([1, "story", null, null]), json!([2, null, null, "x"])]
    );
}

#[tokio::test]
async fn a_table_is_never_mixed_with_other_data() {
    let ((api, records), scratch) = (serving(r#"{"id": 1}"#).await, Scratch::new());
    let export = |rest: &str| format!("export {}{rest} -o out.sqlite", api.url);
    rusqlite::Connection::open(scratch.path("out.sqlite"))
        .unwrap()
        .execute("CREATE TABLE Mine (a)", [])
        .unwrap();
    scratch.run(&export("/a --table mine --restart")).await.exits(2).says("that no export made");
    scratch.run(&export("/a --table t")).await.exits(0);
    scratch.run(&export("/b --table t")).await.exits(2).says("another URL");
    *records.lock() = r#"{"id": 1, "type": "a"}, {"id": 1, "type": "b"}"#.into();
    scratch.run(&export("/c --id id")).await.exits(2).says("the same id");
    scratch.run(&export("/c --id type,id")).await.exits(0).says("2 records");
    scratch.write("text.sqlite", "this is some other file, long enough to have a header".repeat(4));
    scratch
        .run(&format!("export {} -o text.sqlite", api.url))
        .await
        .exits(2)
        .says("not a database");
}

#[tokio::test]
async fn an_export_is_piped_into_an_import_night_after_night() {
    let ((from, records), scratch) = (serving(r#"{"id": 1}, {"id": 2}"#).await, Scratch::new());
    let to = Mock::start(|seen| json(201, &seen.body)).await;
    let line = format!("{BINARY} export {} -o - | {BINARY} import - {}", from.url, to.url);
    for added in ["", r#", {"id": 3}"#] {
        *records.lock() += added;
        finish(scratch.program("sh").args(["-c", &line]).spawn().unwrap()).await.exits(0);
    }
    assert_eq!(to.stored(), [r#"{"id":1}"#, r#"{"id":2}"#, r#"{"id":3}"#]);

    let command = format!("export {} -o - --incremental", from.url);
    assert_eq!(scratch.run(&command).await.exits(0).stdout.lines().count(), 3);
    *records.lock() += r#", {"id": 4}"#;
    assert_eq!(scratch.run(&command).await.exits(0).stdout, "{\"id\":4}\n");
}

#[tokio::test]
async fn pages_of_json_lines_and_csv_are_exported() {
    let failed = r#"{"id":"1","status":"failed","error":"a, \"b\""}"#;
    let ok = r#"{"id":"2","status":"ok","error":""}"#;
    let (first, both) = (format!("{failed}\n"), format!("{failed}\n{ok}\n"));
    for (kind, pages) in [
        ("application/x-ndjson", [&*first, ok]),
        ("application/x-ndjson", [&*both, ""]),
        ("application/json", [&*both, "[]"]),
        (
            "text/csv",
            [
                "\u{feff}id,status,error\r\n1,failed,\"a, \"\"b\"\"\"\r\n",
                "id,status,error\n\n2,ok,",
            ],
        ),
        ("text/csv; charset=latin1", ["id;status;error\n1;failed;\"a, \"\"b\"\"\"\n2;ok;\n", ""]),
    ] {
        let pages = pages.map(String::from);
        let api = Mock::start(move |seen| {
            let page = seen.number("part").unwrap_or(0);
            let response = ([("content-type", kind)], pages[page].clone()).into_response();
            if page == 0 { with(response, "link", "<?part=1>; rel=next") } else { response }
        })
        .await;
        assert_eq!(
            Scratch::new().run(&format!("export {} -o -", api.url)).await.exits(0).stdout,
            both,
            "{kind}"
        );
    }
}

#[tokio::test]
async fn a_padded_title_is_not_taken_for_a_csv_pages_header() {
    let export = async |body: &'static str| {
        let api =
            Mock::start(move |_| ([("content-type", "text/csv")], body).into_response()).await;
        Scratch::new().run(&format!("export {} -o -", api.url)).await
    };
    let titled = export("Sales,,\nid,a,b\n1,2,3\n").await.exits(4);
    assert!(titled.stdout.is_empty() && titled.stderr.contains("may be a title"));
    assert!(export("id,name,,,\n1,Ada,,,\n").await.exits(0).stdout.contains(r#""name":"Ada""#));
    assert_eq!(export(",a\n0,x\n").await.exits(0).stdout, "{\"\":\"0\",\"a\":\"x\"}\n");
}

#[tokio::test]
async fn a_page_that_is_cut_off_is_not_taken_for_the_end() {
    for (kind, body) in
        [("application/x-ndjson", "{\"id\":1}\n{\"id\""), ("text/csv", "id,a,b\n1,2,3\n4,5")]
    {
        let api = Mock::start(move |_| ([("content-type", kind)], body).into_response()).await;
        assert_eq!(
            Scratch::new().run(&format!("export {} -o -", api.url)).await.exits(4).stdout,
            ""
        );
    }
}
