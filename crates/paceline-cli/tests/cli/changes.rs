//! Exports that pick up changes.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::harness::*;

const START: i64 = 1_600_000_000;
const FLAGS: &str = "--incremental --changed-field updated --since-param since";

type Records = Arc<Mutex<Vec<Value>>>;

fn records(count: i64, step: i64) -> Records {
    let record = |id| json!({"id": id, "name": "old", "updated": START + id * step});
    Arc::new(Mutex::new((0..count).map(record).collect()))
}

fn since(records: &Records, seen: &Seen, param: &str) -> Vec<Value> {
    let since = seen.number(param).unwrap_or(0) as i64;
    records.lock().iter().filter(|it| it["updated"].as_i64().unwrap() > since).cloned().collect()
}

async fn by_offset(records: &Records) -> Mock {
    let records = records.clone();
    Mock::start(move |seen| {
        let found = since(&records, seen, "since");
        let page: Vec<_> = found.iter().skip(seen.number("offset").unwrap_or(0)).take(50).collect();
        json(200, json!({"data": page, "total": found.len()}))
    })
    .await
}

fn edit(records: &Records, id: usize, name: &str, updated: i64) {
    records.lock()[id] = json!({"id": id, "name": name, "updated": updated});
}

#[tokio::test]
async fn a_later_run_asks_only_for_changes_and_catches_a_late_commit() {
    let (records, scratch) = (records(2000, 10), Scratch::new());
    let api = by_offset(&records).await;
    let command = format!("export {}/items -o out {FLAGS}", api.url);
    scratch.run(&command).await.exits(0);
    let (last, before) = (START + 19_990, api.count());
    edit(&records, 3, "new", last + 500);
    edit(&records, 4, "late", last - 20);
    edit(&records, 1999, "same second", last);
    records.lock().push(json!({"id": 2000, "name": "added", "updated": last + 500}));
    for added in [4, 0] {
        scratch
            .run(&command)
            .await
            .exits(0)
            .says(&format!("2004 records in out, {added} of them new"));
    }
    let names: Vec<_> = scratch.lines("out")[2000..].iter().map(|it| it["name"].clone()).collect();
    assert_eq!(names, ["new", "late", "same second", "added"]);
    assert!(api.count() - before <= 4, "{}", api.count() - before);

    std::fs::remove_dir_all(scratch.path("state")).unwrap();
    scratch.run(&command).await.exits(0).says("2004 records in out, 0 of them new");
}

#[tokio::test]
async fn thousands_of_records_with_one_time_are_each_written_once() {
    let (records, scratch) = (records(3000, 0), Scratch::new());
    let command = format!("export {}/items -o out.sqlite {FLAGS}", by_offset(&records).await.url);
    scratch.run(&command).await.exits(0);
    edit(&records, 1500, "new", START);
    scratch.run(&command).await.exits(0).says("0 of them new and 1 updated");
    assert_eq!(scratch.query("count(*), sum(name = 'new')", "items"), [json!([3000, 1])]);
}

#[tokio::test]
async fn a_parameter_that_hides_everything_or_nothing_loses_no_change() {
    for is_filter in [true, false] {
        let (records, scratch) = (records(30, 100_000), Scratch::new());
        let served = records.clone();
        let api = Mock::start(move |seen| {
            let is_hidden = is_filter && seen.query("since").is_some();
            json(200, json!({"data": if is_hidden { vec![] } else { served.lock().clone() }, "has_more": false}))
        })
        .await;
        let command = format!("export {} -o out {FLAGS}", api.url);
        scratch.run(&command).await.exits(0);
        edit(&records, 3, "new", START + 4_000_000);
        scratch
            .run(&command)
            .await
            .exits(0)
            .says("does not take --since-param")
            .says("1 of them new");
    }
}

#[tokio::test]
async fn a_list_that_is_paged_only_by_time_is_read_whole() {
    let (records, scratch) = (records(130, 10), Scratch::new());
    let api = Mock::start(move |seen| {
        json(200, json!(since(&records, seen, "from_time").iter().take(50).collect::<Vec<_>>()))
    })
    .await;
    let command =
        format!("export {} -o out --changed-field updated --since-param from_time", api.url);
    scratch.run(&command).await.exits(0).says("130 records");
}

#[tokio::test]
async fn a_field_that_is_missing_or_holds_no_time_is_refused() {
    let api = by_offset(&records(5, 1)).await;
    for (flags, cause) in [
        ("--changed-field modified", "have no modified"),
        ("--changed-field name", "must hold a time or a number"),
        ("--changed-field updated --since-param q=new", "{since}"),
    ] {
        Scratch::new()
            .run(&format!("export {} -o out {flags}", api.url))
            .await
            .exits(2)
            .says(cause);
    }
}

#[tokio::test]
async fn a_change_feed_keeps_each_entry_and_carries_on_from_its_cursor() {
    let entries = (1..=400).map(|n| json!({"seq": format!("{n}-g"), "id": format!("d{n}")}));
    let (feed, scratch): (Records, _) = (Arc::new(Mutex::new(entries.collect())), Scratch::new());
    let served = feed.clone();
    let api = Mock::start(move |seen| {
        let number = |seq: &str| seq.trim_end_matches("-g").parse::<u32>().unwrap();
        let (since, feed) = (seen.query("since").unwrap_or("0-g".into()), served.lock());
        let later = feed.iter().filter(|it| number(it["seq"].as_str().unwrap()) > number(&since));
        let page: Vec<_> = later.take(20).collect();
        json(200, json!({"results": page, "last_seq": page.last().map_or(json!(since), |it| it["seq"].clone())}))
    })
    .await;
    let command = format!(
        "export {}/db/_changes?limit=20 -o out --next last_seq --param since --incremental",
        api.url
    );
    scratch.run(&command).await.exits(0);
    // As in CouchDB, a document's later entry takes the place of its earlier one.
    feed.lock().drain(..2);
    feed.lock().extend([
        json!({"seq": "401-g", "id": "d1"}),
        json!({"seq": "402-g", "id": "d2", "deleted": true}),
    ]);
    let before = api.count();
    scratch.run(&command).await.exits(0).says("402 records");
    assert_eq!(scratch.lines("out")[401]["deleted"], true);
    assert!(api.count() - before <= 9, "{}", api.count() - before);
}

#[tokio::test]
async fn following_asks_whether_a_page_has_changed() {
    let (records, scratch) = (records(7, 1), Scratch::new());
    let served = records.clone();
    let api = Mock::start(move |seen| {
        let (records, asked) = (served.lock(), seen.headers.get("if-none-match"));
        let tag = format!("\"{}\"", records.len());
        let is_same = asked.is_some_and(|it| *it == tag);
        with(
            if is_same {
                json(304, "")
            } else {
                json(200, json!({"data": *records, "has_more": false}))
            },
            "etag",
            tag,
        )
    })
    .await;
    let child = scratch.start(&format!("export {} -o out --follow", api.url));
    until(|| api.seen().iter().any(|seen| seen.status == 304)).await;
    records.lock().push(json!({"id": 7}));
    until(|| scratch.read("out").lines().count() == 8).await;
    signal(&child, "INT");
    finish(child).await.says("8 records");
    assert_eq!(api.seen().iter().filter(|seen| seen.status == 200).count(), 2);
}

#[tokio::test]
async fn a_list_of_one_page_is_searched_for_more_only_when_it_is_as_long_as_ever() {
    let (records, scratch) = (records(7, 1000), Scratch::new());
    let served = records.clone();
    let api = Mock::start(move |seen| {
        let skipped = seen.number("page").unwrap_or(1).saturating_sub(1) * 13;
        json(
            200,
            since(&served, seen, "since").into_iter().skip(skipped).take(13).collect::<Value>(),
        )
    })
    .await;
    let command = format!("export {}/items -o out {FLAGS}", api.url);
    scratch.run(&command).await.exits(0);
    for night in 1..=3 {
        let before = api.count();
        edit(&records, 2, "new", START + night * 10_000);
        scratch.run(&command).await.exits(0).says("1 of them new");
        assert_eq!(api.count() - before, 1);
    }
    records.lock().extend((100..130).map(|id| json!({"id": id, "updated": START + 50_000})));
    scratch.run(&command).await.exits(0).says("30 of them new");
}

#[tokio::test]
async fn a_feed_of_present_states_gets_a_line_when_a_value_changes_back() {
    let (records, scratch) = (records(1, 0), Scratch::new());
    let served = records.clone();
    let api = Mock::start(move |_| json(200, json!({"value": *served.lock(), "total": 1}))).await;
    for name in ["a", "b", "a", "a"] {
        edit(&records, 0, name, START);
        scratch.run(&format!("export {}/users/delta -o out --incremental", api.url)).await.exits(0);
    }
    let names: Vec<_> = scratch.lines("out").iter().map(|it| it["name"].clone()).collect();
    assert_eq!(names, ["a", "b", "a"]);
}

#[tokio::test]
async fn a_since_parameter_that_would_drop_a_filter_is_refused() {
    let api = by_offset(&records(3, 1)).await;
    let command =
        format!("export {}/items?q=type:bug -o out --incremental --changed-field updated", api.url);
    let run = async |text| Scratch::new().run(&format!("{command} --since-param {text}")).await;
    run("q=updated>{since}").await.exits(2).says("type:bug");
    assert_eq!(api.count(), 0);
    run("q=type:bug,updated>{since}").await.exits(0);
}

#[tokio::test]
async fn a_table_of_changes_needs_an_id_and_names_the_fields_to_choose_from() {
    let page = json!({"data": [{"colour": "red", "updated": START}], "total": 1});
    let api = Mock::start(move |_| json(200, &page)).await;
    let ran = Scratch::new().run(&format!("export {}/items -o out.sqlite {FLAGS}", api.url)).await;
    ran.exits(2).says("have no id").says("colour");
}

#[tokio::test]
async fn a_time_of_change_that_goes_back_still_updates_its_row() {
    let (records, scratch) = (records(7, 10), Scratch::new());
    let api = by_offset(&records).await;
    let command = format!("export {}/items -o out.sqlite --changed-field updated", api.url);
    scratch.run(&command).await.exits(0);
    edit(&records, 4, "restored", START - 500);
    scratch.run(&command).await.exits(0).says("1 updated");
    assert_eq!(scratch.query("name", "items WHERE id = 4"), [json!(["restored"])]);
}

#[tokio::test]
async fn a_time_that_is_read_in_another_zone_or_refused_loses_no_change() {
    type Filter = fn(i64) -> Option<i64>;
    let filters: [Filter; 2] = [|since| Some(since + 5 * 3600), |_| None];
    for filter in filters {
        let (records, scratch) = (records(23, 3600), Scratch::new());
        let served = records.clone();
        let api = Mock::start(move |seen| {
            let since = seen.query("since").map(|it| it.parse::<jiff::Timestamp>().unwrap());
            let Some(from) = since.map_or(Some(0), |it| filter(it.as_second())) else {
                return json(400, json!({"error": "since is too long ago"}));
            };
            let mut found = served.lock().clone();
            found.retain(|it| it["updated"].as_i64() >= Some(from));
            json(200, json!({"data": found, "has_more": false}))
        })
        .await;
        let command = format!("export {}/items -o out.sqlite {FLAGS}={{since:%FT%TZ}}", api.url);
        scratch.run(&command).await.exits(0);
        edit(&records, 1, "new", START + 23 * 3600);
        edit(&records, 2, "new", START + 43 * 3600);
        scratch.run(&command).await.exits(0).says("0 of them new and 2 updated");
    }
}

#[tokio::test]
async fn records_with_no_time_of_change_make_every_run_read_the_whole_list() {
    let (records, scratch) = (records(7, 10), Scratch::new());
    records.lock()[2]["updated"] = Value::Null;
    let served = records.clone();
    let api = Mock::start(move |seen| {
        let mut found = served.lock().clone();
        found.retain(|it| it["updated"].as_u64() >= seen.number("since").map(|it| it as u64));
        json(200, json!({"data": found, "has_more": false}))
    })
    .await;
    let command = format!("export {}/items -o out.sqlite {FLAGS}", api.url);
    scratch.run(&command).await.exits(0).says("no time of change");
    records.lock().push(json!({"id": 7, "updated": null}));
    scratch.run(&command).await.exits(0).says("8 records in out.sqlite, 1 of them new");
}
