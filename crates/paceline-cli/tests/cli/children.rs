//! Exports of one list, or one object, for each parent.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::*;

fn parents(count: usize) -> String {
    (0..count).map(|id| format!("{}\n", json!({"id": id}))).collect()
}

fn parent_in(seen: &Seen) -> usize {
    seen.uri.path().split('/').nth(2).unwrap().parse().unwrap()
}

/// A parent has as many children as the last two digits of its id, and they count from 0.
fn children_of(seen: &Seen) -> Vec<Value> {
    (0..parent_in(seen) % 50).map(|id| json!({"id": id, "post_id": parent_in(seen)})).collect()
}

fn by_page(seen: &Seen) -> Vec<Value> {
    children_of(seen)
        .into_iter()
        .skip(20 * (seen.number("page").unwrap_or(1) - 1))
        .take(20)
        .collect()
}

fn pairs(scratch: &Scratch) -> (usize, usize) {
    let lines = scratch.lines("out");
    let pairs: BTreeSet<_> =
        lines.iter().map(|it| (it["_parent"].as_u64(), it["id"].as_u64())).collect();
    (lines.len(), pairs.len())
}

#[tokio::test]
async fn each_way_of_paging_is_found_once_for_all_parents() {
    type Script = fn(&Seen) -> Value;
    let scripts: [(Script, usize); 3] = [
        (|seen| json!(by_page(seen)), 1000),
        (|seen| json!({"comments": children_of(seen)}), 700),
        (
            |seen| {
                let (all, at) = (children_of(seen), seen.number("cursor").unwrap_or(0));
                let page: Vec<_> = all.iter().skip(at).take(20).collect();
                json!({"data": page, "next_cursor": (at + 20 < all.len()).then(|| (at + 20).to_string())})
            },
            900,
        ),
    ];
    for (script, most) in scripts {
        let (api, scratch) =
            (Mock::start(move |seen| json(200, script(seen))).await, Scratch::new());
        let mixed = (0..500).map(|id| format!("{}\n", json!({"id": id * 37 % 500})));
        scratch.write("parents", mixed.collect::<String>());
        scratch
            .run(&format!("export {}/posts/{{id}}/comments --for-each parents -o out", api.url))
            .await
            .exits(0);
        assert_eq!(pairs(&scratch), (12_250, 12_250));
        assert!(api.count() <= most, "{}", api.count());
    }
}

#[tokio::test]
async fn kills_and_a_lost_state_directory_lose_and_repeat_no_child() {
    let api = Mock::slow(Duration::from_millis(20), |seen| json(200, json!(by_page(seen)))).await;
    let scratch = Scratch::new();
    scratch.write("parents", parents(600));
    let command = format!("export {}/posts/{{id}}/comments --for-each parents -o out", api.url);
    for kill in 0..6 {
        let (before, mut child) =
            (api.count(), scratch.start(&format!("{command} --concurrency 4")));
        until(|| api.count() > before + 90 + 7 * kill).await;
        child.kill().await.unwrap();
        if kill == 3 {
            std::fs::remove_dir_all(scratch.path("state")).unwrap();
        }
    }
    scratch.run(&command).await.exits(0);
    assert_eq!(pairs(&scratch), (14_700, 14_700));
    scratch.run(&command).await.exits(0).says("600 read in this run").says("0 of them new");
}

#[tokio::test]
async fn one_object_is_fetched_for_each_parent_and_values_are_escaped() {
    for (path, answer) in [
        ("/orders/{Key}", json!({"id": "a/b c?", "items": [{"id": 1}, {"id": 2}]})),
        ("/orders/{Key}/totals", json!({"views": 0, "tags": ["x"]})),
        ("/orders/{Key}/owner", json!({"id": 5, "addresses": [{"id": 1}]})),
    ] {
        let (served, scratch) = (answer.clone(), Scratch::new());
        let api = Mock::start(move |_| json(200, &served)).await;
        scratch.write("parents.csv", "Orders\n\nname;KEY\nx;a/b c?\ny;a/b c?\n");
        scratch
            .run(&format!("export {}{path} --for-each parents.csv -o out", api.url))
            .await
            .exits(0);
        let mut expected = answer;
        expected["_parent"] = json!("a/b c?");
        assert_eq!((scratch.lines("out"), api.count()), (vec![expected], 1));
        assert!(api.seen()[0].uri.path().starts_with("/orders/a%2Fb%20c%3F"));
    }
}

#[tokio::test]
async fn a_parent_that_has_gone_stops_nothing_and_one_that_fails_is_tried_again() {
    let failing = Arc::new(AtomicUsize::new(7));
    let shut = failing.clone();
    let api = Mock::start(move |seen| match parent_in(seen) {
        _ if seen.uri.path().ends_with("wrong") => json(404, "{}"),
        0 | 4 => json(404, "{}"),
        id if id == shut.load(Ordering::SeqCst) => json(400, "{}"),
        _ => json(200, json!({"data": children_of(seen), "has_more": false})),
    })
    .await;
    let scratch = Scratch::new();
    scratch.write("parents", parents(9));
    let command = format!("export {}/posts/{{id}}/comments --for-each parents -o out", api.url);
    scratch
        .run(&command)
        .await
        .exits(4)
        .says("The parent 4 on line 5 has gone")
        .says("6 read in this run, 2 gone, 1 failed");
    failing.store(99, Ordering::SeqCst);
    scratch.run(&command).await.exits(0).says("1 read in this run");
    assert_eq!(pairs(&scratch), (32, 32));
    scratch
        .run(&format!("export {}/posts/{{id}}/wrong --for-each parents -o other", api.url))
        .await
        .exits(1)
        .says("seems to be wrong");
}

#[tokio::test]
async fn date_ranges_get_past_a_cap_and_a_range_that_meets_it_is_reported() {
    let api = Mock::start(|seen| {
        let [from, to] = ["oldest", "newest"].map(|name| seen.json()["range"][name].as_u64().unwrap());
        json(200, json!({"total": to - from, "items": (from..to).take(30).map(|id| json!({"id": id})).collect::<Vec<_>>()}))
    })
    .await;
    let scratch = Scratch::new();
    let command = format!(
        r#"export {}/search --body '{{"range": {{"oldest": "{{from}}", "newest": "{{to}}"}}}}' --for-each ranges -o out"#,
        api.url
    );
    scratch.write("ranges", "{\"from\":0,\"to\":25}\n{\"from\":25,\"to\":70}\n");
    scratch.run(&command).await.exits(4).says("on line 2 was not read to its end");
    assert_eq!(scratch.lines("out.partial")[0], json!({"id": 0, "_parent": {"from": 0, "to": 25}}));
}

#[tokio::test]
async fn a_later_run_reads_every_parent_or_only_those_that_changed() {
    let extra = Arc::new(AtomicUsize::new(0));
    let added = extra.clone();
    let api = Mock::start(move |seen| {
        let mut all = children_of(seen);
        all.extend((0..added.load(Ordering::SeqCst)).map(|n| json!({"id": 100 + n})));
        json(200, json!({"data": all, "has_more": false}))
    })
    .await;
    let scratch = Scratch::new();
    scratch.write("parents", parents(4));
    let command = format!(
        "export {}/posts/{{id}}/comments --for-each parents -o out.sqlite --incremental",
        api.url
    );
    scratch.run(&command).await.exits(0);
    extra.store(1, Ordering::SeqCst);
    scratch.write("parents", parents(5) + "{\"id\":2,\"comments\":3}\n");
    scratch.run(&format!("{command} --changed-parents")).await.exits(0).says("2 read in this run");
    assert_eq!(
        scratch.query("_parent", "comments WHERE id = 100 ORDER BY 1"),
        [json!([2]), json!([4])]
    );
    scratch.run(&command).await.exits(0).says("15 records");
}

#[tokio::test]
async fn a_wrong_column_or_url_is_refused_before_anything_is_sent() {
    let (api, scratch) = (Mock::start(|_| json(200, "[]")).await, Scratch::new());
    scratch.write("parents", "{\"id\":1,\"dir\":\"a\"}\n{\"id\":2,\"dir\":\"..\"}\n");
    for (url, cause) in [
        (format!("{}/{{key}}", api.url), "line 1: key is blank or missing"),
        (format!("{}/{{dir}}/x", api.url), "line 2: dir is \"..\""),
        (format!("{}/all", api.url), "needs a column in braces"),
        (format!("{}/{{id", api.url), "with no }"),
    ] {
        scratch.run(&format!("export {url} --for-each parents -o out")).await.exits(2).says(cause);
    }
    assert_eq!(api.count(), 0);
}

#[tokio::test]
async fn a_list_that_fills_one_page_or_has_short_pages_hides_no_child_of_another() {
    type Script = fn(&Seen) -> Vec<Value>;
    let filtered: Script = |seen| by_page(seen).into_iter().filter(|it| it["id"] != 3).collect();
    for (script, expected) in [(by_page as Script, 7300), (filtered, 7100)] {
        let (api, scratch) =
            (Mock::start(move |seen| json(200, json!(script(seen)))).await, Scratch::new());
        let ids = (0..50).flat_map(|n| [20, 41, 40, 45].map(|last| 50 * n + last));
        scratch.write("parents", ids.map(|id| format!("{{\"id\":{id}}}\n")).collect::<String>());
        scratch
            .run(&format!("export {}/posts/{{id}}/comments --for-each parents -o out", api.url))
            .await
            .exits(0);
        assert_eq!(pairs(&scratch), (expected, expected));
    }
}

async fn export_children(path: &str, script: fn(&Seen) -> Value) -> (Ran, Vec<Value>) {
    let (api, scratch) = (Mock::start(move |seen| json(200, script(seen))).await, Scratch::new());
    scratch.write("in.jsonl", parents(4));
    let ran = scratch.run(&format!("export {}{path} --for-each in.jsonl -o -", api.url)).await;
    let lines = ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    (ran, lines)
}

#[tokio::test]
async fn an_envelope_with_its_empty_list_left_out_is_no_record() {
    let scripts: [fn(&Seen) -> Value; 2] = [
        |seen| json!({"data": Some(children_of(seen)).filter(|_| parent_in(seen) % 2 == 1)}),
        |seen| match parent_in(seen) % 2 {
            1 => json!({"kind": "list", "etag": "a", "items": children_of(seen)}),
            _ => json!({"kind": "list", "etag": "b"}),
        },
    ];
    for script in scripts {
        let (ran, lines) = export_children("/posts/{id}/comments", script).await;
        ran.exits(0);
        assert!(lines.len() == 4 && lines.iter().all(|it| it["id"].is_u64()), "{lines:?}");
    }
}

#[tokio::test]
async fn an_object_that_holds_the_key_in_its_url_is_one_record_whatever_lists_it_has() {
    let order = |seen: &Seen| json!({"number": parent_in(seen), "lines": children_of(seen)});
    let (ran, lines) = export_children("/orders/{id}", order).await;
    ran.exits(0);
    assert!(lines.len() == 4 && lines.iter().all(|it| it["lines"].is_array()), "{lines:?}");
}

#[tokio::test]
async fn an_object_with_an_id_and_a_full_page_in_it_is_not_taken_for_one_record() {
    let page = |_: &Seen| json!({"Id": "request", "Invoices": (0..100).map(|id| json!({"id": id})).collect::<Value>()});
    export_children("/contacts/{id}/bills", page).await.0.exits(4).says("(at 'Invoices')");
}

#[tokio::test]
async fn a_later_run_that_finds_every_parent_gone_fails_each_time() {
    let api = Mock::start(|seen| match seen.index {
        ..3 => json(200, json!({"id": parent_in(seen)})),
        _ => json(404, "{}"),
    })
    .await;
    let scratch = Scratch::new();
    scratch.write("in.jsonl", parents(3));
    let command = format!("export {}/posts/{{id}} -o out --incremental", api.url);
    scratch.run(&command).await.exits(2).says("needs --for-each");
    for code in [0, 1, 1] {
        scratch.run(&format!("{command} --for-each in.jsonl")).await.exits(code);
    }
}

#[tokio::test]
async fn parents_that_are_off_limits_or_have_no_key_are_passed_over() {
    let api = Mock::start(|seen| match parent_in(seen) {
        ..30 => json(403, "{}"),
        _ => json(200, json!({"data": [{"id": 1}], "has_more": false})),
    })
    .await;
    let scratch = Scratch::new();
    scratch.write("parents", parents(40) + "{\"id\":null}\n{\"other\":1}\n");
    let command = format!("export {}/posts/{{id}}/comments --for-each parents -o out", api.url);
    let ran = scratch.run(&command).await.exits(0);
    ran.says("30 off limits").says("2 parents with no key. The first is on line 41");
    assert_eq!(pairs(&scratch), (10, 10));
}

#[tokio::test]
async fn many_parents_that_fail_do_not_keep_later_ones_from_being_read() {
    let api = Mock::start(|seen| match parent_in(seen) {
        3..60 => json(200, json!({"ok": false, "error": "not_in_channel"})),
        _ => json(200, json!({"ok": true, "messages": [{"id": 1}], "has_more": false})),
    })
    .await;
    let scratch = Scratch::new();
    scratch.write("parents", parents(120));
    let command = format!("export {}/rooms/{{id}}/messages --for-each parents -o out", api.url);
    scratch.run(&command).await.exits(4).says("63 read in this run, 0 gone, 57 failed");
}

#[tokio::test]
async fn an_outage_that_answers_404_marks_no_parent_as_gone() {
    for (outage, code) in [(20..40, 0), (20..1000, 1)] {
        let outage = Arc::new(parking_lot::Mutex::new(outage));
        let during = outage.clone();
        let api = Mock::start(move |seen| match during.lock().contains(&seen.index) {
            true => json(404, "{}"),
            false => json(200, json!({"data": [{"id": 1}], "has_more": false})),
        })
        .await;
        let scratch = Scratch::new();
        scratch.write("parents", parents(60));
        let command = format!("export {}/posts/{{id}}/comments --for-each parents -o out", api.url);
        scratch.run(&command).await.exits(code).says(", 0 gone");
        if code != 0 {
            *outage.lock() = 0..0;
            scratch.run(&command).await.exits(0);
        }
        assert_eq!(pairs(&scratch), (60, 60));
    }
}

#[tokio::test]
async fn parents_that_are_off_limits_stay_due_and_most_being_so_replaces_nothing() {
    let shut_below = Arc::new(AtomicUsize::new(1));
    let shut = shut_below.clone();
    let api = Mock::start(move |seen| match parent_in(seen) < shut.load(Ordering::SeqCst) {
        true => json(403, "{}"),
        false => json(200, json!({"data": [{"id": 1}], "has_more": false})),
    })
    .await;
    let scratch = Scratch::new();
    scratch.write("parents", parents(6));
    let command = format!("export {}/posts/{{id}}/comments --for-each parents -o out", api.url);
    scratch.run(&command).await.exits(0).says("1 off limits");
    shut_below.store(0, Ordering::SeqCst);
    scratch.run(&format!("{command} --changed-parents")).await.exits(0).says("1 read in this run");
    shut_below.store(4, Ordering::SeqCst);
    scratch.run(&format!("{command} --restart")).await.exits(1).says("is not replaced");
    assert_eq!(pairs(&scratch), (6, 6));
}
