use std::collections::BTreeSet;
use std::sync::Arc;

use axum::response::Response;
use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use super::{Dice, Run, check, wrapped};
use crate::harness::*;

const ROWS: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Shape {
    /// One row in each request.
    Single,
    ResultForEach,
    FailuresByIndex,
    FailuresByValue,
    StoredOnes,
    Counts,
    HandedBack,
}

/// How one result says that its row was stored, or was not.
#[derive(Clone, Debug)]
enum Mark {
    Flag(String),
    Word(String, &'static str, &'static str),
    Status(String),
    Error(String),
    Code(String),
}

#[derive(Debug)]
struct Api {
    shape: Shape,
    mark: Mark,
    /// The rows that it does not store. One that is handed back is stored the second time.
    bad: BTreeSet<usize>,
    /// The request from which on it answers with something that is not the API's.
    breaks_at: Option<(usize, &'static str)>,
    gives_ids: bool,
    echoes: bool,
    list: String,
    stored_name: String,
    failed_name: Option<String>,
    outer: Vec<String>,
    noise: Map<String, Value>,
}

impl Api {
    fn invent(dice: &mut Dice) -> Self {
        use Shape::*;
        let shape = dice.pick(&[
            Single,
            Single,
            Single,
            ResultForEach,
            ResultForEach,
            FailuresByIndex,
            FailuresByValue,
            StoredOnes,
            Counts,
            HandedBack,
        ]);
        let marks = [
            Mark::Flag(dice.name("ok success is_success succeeded was_successful")),
            Mark::Word(
                dice.name("status result state outcome"),
                dice.pick(&["ok", "SUCCESS", "created"]),
                dice.pick(&["error", "FAILED", "rejected", "invalid_input"]),
            ),
            Mark::Status(dice.name("status status_code code http_status")),
            Mark::Error(dice.name("error errors ?_errors error_message failure exception")),
            Mark::Code(dice.name("errcode error_code errno")),
        ];
        let (is_faulty, is_broken) = (dice.chance(0.5), dice.chance(0.2));
        let foreign = dice.pick(&[
            "<html><title>Log in</title></html>",
            r#"{"id":1,"na"#,
            r#"Warning: x {"ok":true}"#,
        ]);
        let list = match shape {
            FailuresByIndex | FailuresByValue => {
                dice.name("errors ?_errors failed failures rejected_rows invalid_items ?")
            }
            HandedBack => dice.name("unprocessed unprocessed_? retry_items throttled"),
            _ => dice.name("results items data records ? created_?"),
        };
        Self {
            shape,
            mark: dice.pick(&marks),
            bad: (0..3).map(|_| dice.below(ROWS)).filter(|_| is_faulty && !is_broken).collect(),
            breaks_at: Some((dice.below(3), foreign)).filter(|_| is_faulty && is_broken),
            gives_ids: dice.chance(0.6),
            echoes: dice.chance(0.5),
            list,
            stored_name: dice.name("saved inserted_count imported num_created success_count ?"),
            failed_name: Some(dice.name("failed error_count num_rejected ?"))
                .filter(|_| dice.chance(0.5)),
            outer: dice.wrappers("data result ?", 2),
            noise: dice.noise(),
        }
    }

    fn result(&self, row: &Value, is_stored: bool) -> Value {
        let mut result = if self.echoes { row.clone() } else { json!({}) };
        let (name, good, bad) = match &self.mark {
            Mark::Flag(name) => (name, json!(true), json!(false)),
            Mark::Word(name, good, bad) => (name, json!(good), json!(bad)),
            Mark::Status(name) => (name, json!(200), json!(422)),
            Mark::Error(name) => (name, Value::Null, json!("it will not do")),
            Mark::Code(name) => (name, json!(0), json!(40_017)),
        };
        result[name] = if is_stored { good } else { bad };
        if self.gives_ids && is_stored {
            result["id"] = json!(900 + number(row));
        }
        result
    }

    fn answer(&mut self, seen: &Seen, stored: &mut Vec<usize>) -> Response {
        if let Some((_, text)) = self.breaks_at.filter(|(from, _)| seen.index >= *from) {
            return json(200, text);
        }
        let request = seen.json();
        let rows = request.as_array().cloned().unwrap_or(vec![request]);
        let (good, bad): (Vec<_>, Vec<_>) =
            rows.iter().enumerate().partition(|(_, row)| !self.bad.contains(&number(row)));
        stored.extend(good.iter().map(|(_, row)| number(row)));
        let results = rows.iter().map(|row| self.result(row, !self.bad.contains(&number(row))));
        let list = |items: Vec<Value>| json!({&self.list: items});
        let body = match self.shape {
            Shape::Single => results.collect::<Vec<_>>().remove(0),
            Shape::ResultForEach => list(results.collect()),
            Shape::FailuresByIndex => list(
                bad.iter()
                    .map(|(at, _)| json!({"index": at, "message": "it will not do"}))
                    .collect(),
            ),
            Shape::FailuresByValue => {
                list(bad.iter().map(|(_, row)| row["email"].clone()).collect())
            }
            Shape::StoredOnes => list(
                good.iter()
                    .map(|(at, row)| json!({"id": 900 + at, "email": row["email"]}))
                    .collect(),
            ),
            Shape::HandedBack => list(bad.iter().map(|(_, row)| (*row).clone()).collect()),
            Shape::Counts => {
                let failed = self.failed_name.iter().map(|name| (name.clone(), json!(bad.len())));
                failed.chain([(self.stored_name.clone(), json!(good.len()))]).collect()
            }
        };
        if self.shape == Shape::HandedBack {
            bad.iter().for_each(|(_, row)| _ = self.bad.remove(&number(row)));
        }
        let mut body = wrapped(&self.outer, body);
        self.noise.iter().for_each(|(name, value)| {
            _ = body.as_object_mut().unwrap().entry(name).or_insert(value.clone())
        });
        json(200, body)
    }
}

fn number(row: &Value) -> usize {
    row["n"].as_str().unwrap().parse().unwrap()
}

async fn run(seed: u64) -> Run {
    let mut api = Api::invent(&mut Dice::new(seed));
    let (about, is_healthy) = (format!("{api:?}"), api.bad.is_empty() && api.breaks_at.is_none());
    let flags = if api.shape == Shape::Single { "" } else { "--batch 4" };
    let (stored, scratch) = (Arc::new(Mutex::new(Vec::new())), Scratch::new());
    let kept = stored.clone();
    let mock = Mock::start(move |seen| api.answer(seen, &mut kept.lock())).await;
    scratch.write(
        "in.csv",
        (0..ROWS).fold("email,n\n".to_owned(), |text, n| format!("{text}p{n}@x.io,{n}\n")),
    );
    let ran = scratch.run(&format!("import in.csv {} --store none {flags}", mock.url)).await;
    let results = scratch.read("in.results.csv");
    let mut done = results
        .lines()
        .skip(1)
        .enumerate()
        .filter(|(_, line)| line.split(',').nth(1) == Some("done"));
    let stored = stored.lock().clone();
    let distinct: BTreeSet<usize> = stored.iter().copied().collect();
    Run {
        is_healthy,
        is_alarm: ran.code != Some(0),
        is_wrong: distinct.len() < stored.len()
            || (ran.code == Some(0) && distinct.len() < ROWS)
            || done.any(|(n, _)| !distinct.contains(&n)),
        account: format!("seed {seed}: {about}\n{}", ran.stderr),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_import_calls_an_unstored_row_done() {
    check("answers", run).await;
}
