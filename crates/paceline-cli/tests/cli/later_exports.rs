//! An export that is run again, after its list or its output has changed.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::harness::*;

/// A list in numbered pages of ten, which answers 401 from a page on.
struct List {
    records: Vec<Value>,
    fails_from: usize,
}

fn numbered(ids: Range<usize>) -> Vec<Value> {
    ids.map(|id| json!({"id": id})).collect()
}

async fn serving(records: Vec<Value>) -> (Mock, Arc<Mutex<List>>, Scratch) {
    let list = Arc::new(Mutex::new(List { records, fails_from: usize::MAX }));
    let served = list.clone();
    let api = Mock::start(move |seen| {
        let (list, page) = (served.lock(), seen.number("page").unwrap_or(1));
        let data: Vec<_> = list.records.iter().skip(10 * (page - 1)).take(10).collect();
        match page < list.fails_from {
            true => json(200, json!({"data": data, "page": page, "total": list.records.len()})),
            false => json(401, "{}"),
        }
    });
    (api.await, list, Scratch::new())
}

fn execute(scratch: &Scratch, sql: &str) {
    rusqlite::Connection::open(scratch.path("out.sqlite")).unwrap().execute_batch(sql).unwrap();
}

#[tokio::test]
async fn the_same_command_adds_what_is_new() {
    let (api, list, scratch) = serving(numbered(0..23)).await;
    let command = format!("export {}/items -o out", api.url);
    scratch.run(&command).await.exits(0);
    list.lock().records = numbered(0..26);
    scratch.run(&command).await.exits(0).says("26 records in out, 3 of them new");
    assert_eq!(scratch.lines("out"), numbered(0..26));
}

#[tokio::test]
async fn a_restart_keeps_the_old_output_until_the_new_one_is_whole() {
    for name in ["out.jsonl", "out.csv", "out.sqlite"] {
        let (api, list, scratch) = serving(numbered(0..23)).await;
        let ids = || match name {
            "out.sqlite" => json!(scratch.query("id", "items ORDER BY id")).to_string(),
            _ => scratch.read(name),
        };
        let command = format!("export {}/items -o {name}", api.url);
        scratch.run(&command).await.exits(0);
        let old = ids();
        for fails_from in [1, 3] {
            *list.lock() = List { records: numbered(100..135), fails_from };
            scratch.run(&format!("{command} --restart")).await.exits(1).says("stays as it was");
            scratch.run(&command).await.exits(1).says("stays as it was");
            assert_eq!(ids(), old, "{name}");
        }
        list.lock().fails_from = usize::MAX;
        for _ in 0..2 {
            scratch.run(&command).await.exits(0).says(&format!("35 records in {name}"));
            let text = ids();
            let numbers = text.split(|it: char| !it.is_numeric()).flat_map(str::parse::<usize>);
            assert!(numbers.eq(100..135), "{name}: {text}");
        }
        assert!(!scratch.names().iter().any(|it| it.ends_with(".partial")), "{name}");
    }
}

#[tokio::test]
async fn an_old_output_that_is_edited_during_a_restart_is_left_alone() {
    for name in ["out.jsonl", "out.csv"] {
        let (api, list, scratch) = serving(numbered(0..23)).await;
        let command = format!("export {}/items -o {name}", api.url);
        scratch.run(&command).await.exits(0);
        list.lock().fails_from = 1;
        scratch.run(&format!("{command} --restart")).await.exits(1);
        scratch.write(name, "my own notes");
        std::fs::remove_file(scratch.path(&format!("{name}.partial"))).unwrap();
        list.lock().fails_from = usize::MAX;
        scratch.run(&command).await.exits(2).says("is left alone");
        assert_eq!(scratch.read(name), "my own notes");
    }
}

#[tokio::test]
async fn a_restart_spares_the_user_s_tables_indexes_views_and_columns() {
    let records = (0..3).map(|id| json!({"id": id, "indexed": 1, "old": 1})).collect();
    let (api, list, scratch) = serving(records).await;
    let command = format!("export {}/items -o out.sqlite --restart", api.url);
    scratch.run(&command).await.exits(0);
    execute(
        &scratch,
        "CREATE TABLE notes (item REFERENCES items ON DELETE CASCADE);
        INSERT INTO notes SELECT _paceline_id FROM items;
        CREATE INDEX mine ON items (indexed); CREATE VIEW ids AS SELECT id FROM items;
        ALTER TABLE items ADD COLUMN mark; UPDATE items SET mark = 'x'",
    );
    list.lock().records = numbered(2..4);
    scratch.run(&command).await.exits(0);
    assert_eq!(scratch.query("count(*)", "notes"), [json!([3])]);
    assert_eq!(scratch.query("id", "ids ORDER BY id"), [json!([2]), json!([3])]);
    assert_eq!(scratch.query("mark, indexed", "items WHERE id = 2"), [json!(["x", null])]);
    assert_eq!(scratch.query("name", "sqlite_schema WHERE name = 'mine'").len(), 1);
    assert!(scratch.query("name", "pragma_table_info('items') WHERE name = 'old'").is_empty());
}

#[tokio::test]
async fn a_table_named_excluded_is_updated() {
    let (api, list, scratch) = serving(vec![json!({"id": 1, "name": "old"})]).await;
    let command = format!("export {}/excluded -o out.sqlite", api.url);
    scratch.run(&command).await.exits(0);
    list.lock().records[0]["name"] = json!("new");
    scratch.run(&command).await.exits(0);
    assert_eq!(scratch.query("name", "excluded"), [json!(["new"])]);
}

#[tokio::test]
async fn rows_that_were_deleted_from_the_table_are_read_again() {
    let (api, _, scratch) = serving(numbered(0..305)).await;
    let command = format!("export {}/items -o out.sqlite", api.url);
    scratch.run(&command).await.exits(0);
    execute(&scratch, "DELETE FROM items WHERE id < 50");
    scratch.run(&command).await.exits(0).says("has lost 50 rows").says("50 of them new");
    assert_eq!(scratch.query("count(*)", "items"), [json!([305])]);
}

#[tokio::test]
async fn a_full_read_counts_the_records_that_have_left_the_list() {
    for name in ["out.jsonl", "out.sqlite"] {
        let (api, list, scratch) = serving(numbered(0..4)).await;
        let command = format!("export {}/items -o {name}", api.url);
        scratch.run(&command).await.exits(0);
        list.lock().records = numbered(2..7);
        scratch.run(&command).await.exits(0).says("2 records have left the list");
    }
}

#[tokio::test]
async fn carrying_on_by_page_number_reads_again_only_if_unread_records_have_moved_up() {
    let shifts = [(0..95, false), (25..120, true), (1..96, true)];
    let grown = [numbered(500..503), numbered(0..95)].concat();
    let shifts = shifts.map(|(ids, is_reread)| (numbered(ids), is_reread));
    for (later, is_reread) in shifts.into_iter().chain([(grown, false)]) {
        let (api, list, scratch) = serving(numbered(0..95)).await;
        let command = format!("export {}/items -o out --total none", api.url);
        list.lock().fails_from = 6;
        scratch.run(&command).await.exits(1);
        *list.lock() = List { records: later.clone(), fails_from: usize::MAX };
        let ran = scratch.run(&command).await.exits(0);
        assert_eq!(ran.stderr.contains("the list has shifted"), is_reread, "{}", ran.stderr);
        let lines = scratch.lines("out");
        let mut there_throughout = later.iter().filter(|it| it["id"].as_u64() < Some(95));
        assert!(there_throughout.all(|it| lines.contains(it)));
        assert_eq!(lines.iter().map(Value::to_string).collect::<BTreeSet<_>>().len(), lines.len());
    }
}

#[tokio::test]
async fn records_that_are_added_behind_a_stopped_export_are_found_by_the_total() {
    let records: Vec<_> = (1..305).map(|id| json!({"id": 1000 * id})).collect();
    let (api, list, scratch) = serving(records).await;
    let command = format!("export {}/items -o out", api.url);
    list.lock().fails_from = 20;
    scratch.run(&command).await.exits(1);
    list.lock().records.splice(1..1, numbered(1001..1004));
    list.lock().fails_from = usize::MAX;
    scratch.run(&command).await.exits(0).says("307 records in out,");
}

#[tokio::test]
async fn a_unique_index_that_refuses_a_new_row_is_named_and_the_old_rows_stay() {
    let named =
        |names: [&str; 2]| vec![json!({"id": 1, "n": names[0]}), json!({"id": 2, "n": names[1]})];
    let (api, list, scratch) = serving(named(["a", "b"])).await;
    let command = format!("export {}/items -o out.sqlite --restart", api.url);
    scratch.run(&command).await.exits(0);
    execute(&scratch, "CREATE UNIQUE INDEX mine ON items (n)");
    list.lock().records = named(["c", "c"]);
    scratch.run(&command).await.exits(2).says("an index or a trigger").says("items.n");
    assert_eq!(scratch.query("n", "items ORDER BY id"), [json!(["a"]), json!(["b"])]);
}

#[tokio::test]
async fn two_records_with_one_id_on_different_pages_are_refused_in_a_table() {
    let shop = |number: usize| json!({"id": number % 20, "region": number / 20});
    let (api, _, scratch) = serving((0..27).map(shop).collect()).await;
    let command = format!("export {}/shops -o out.sqlite", api.url);
    scratch.run(&command).await.exits(2).says("the same id").says("--id");
    scratch.run(&format!("{command} --id region,id --restart")).await.exits(0);
    assert_eq!(scratch.query("count(*)", "shops"), [json!([27])]);
}

#[tokio::test]
async fn a_record_that_an_edit_moves_to_a_later_page_is_not_taken_for_two() {
    let mut records = numbered(0..27);
    let api = Mock::start(move |seen| {
        let page = seen.number("page").unwrap_or(1);
        if page == 2 && records[3]["id"] == 3 {
            records.remove(3);
            records.push(json!({"id": 3, "name": "edited"}));
        }
        let data: Vec<_> = records.iter().skip(10 * (page - 1)).take(10).collect();
        json(200, json!({"data": data, "page": page, "total_pages": 3}))
    })
    .await;
    let scratch = Scratch::new();
    scratch.run(&format!("export {}/items -o out.sqlite", api.url)).await.exits(0);
    assert_eq!(scratch.query("count(*), count(name)", "items"), [json!([27, 1])]);
}

#[tokio::test]
async fn a_nested_id_keeps_one_row_for_each_record() {
    let run = |id: &str, state: &str| json!({"info": {"run_id": id, "state": state}, "tags": {}});
    let (api, list, scratch) = serving(vec![run("a", "open"), run("b", "open")]).await;
    let command = format!("export {}/runs -o out.sqlite", api.url);
    scratch.run(&command).await.exits(0).says("known by info.run_id");
    list.lock().records[1] = run("b", "done");
    scratch
        .run(&command)
        .await
        .exits(0)
        .says("2 records in out.sqlite, 0 of them new and 1 updated");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn lines_that_a_pipe_s_reader_never_took_are_written_again() {
    use tokio::io::AsyncReadExt;

    let (api, _, scratch) = serving(numbered(0..4)).await;
    let command = format!("export {}/items -o - --incremental", api.url);
    let mut child = scratch.start(&command);
    child.stdout.take().unwrap().read_u8().await.unwrap();
    finish(child).await.exits(1);
    assert_eq!(scratch.run(&command).await.exits(0).records(), numbered(0..4));
    assert!(scratch.run(&command).await.exits(0).records().is_empty());
}
