//! What a successful answer says about each row that was sent.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, StatusCode};
use paceline::{Profile, RawJson, Verdict};
use paceline_core::Signal;
use serde_json::value::RawValue;

use super::journal::Fate;
use super::pairing::pair;

const RESULT_LISTS: [&str; 8] =
    ["", "results", "items", "responses", "data", "records", "Records", "created"];
const ERROR_LISTS: [&str; 8] =
    ["errors", "errors.data", "Errors", "failed", "Failed", "failures", "rejected", "invalid"];
const UNPROCESSED_LISTS: [&str; 3] = ["unprocessed", "unprocessed_items", "UnprocessedItems"];
const STORED: [&str; 8] =
    ["created", "updated", "imported", "inserted", "upserted", "succeeded", "skipped", "unchanged"];
const LOST: [&str; 4] = ["reject", "invalid", "fail", "error"];
const RUNNING: [&str; 10] = [
    "queued",
    "pending",
    "accepted",
    "processing",
    "running",
    "in_progress",
    "inprogress",
    "started",
    "notstarted",
    "waiting",
];
const BROKEN: [&str; 8] =
    ["failed", "failure", "error", "invalid", "rejected", "cancelled", "canceled", "expired"];

/// One row's part of an answer.
pub(super) enum Item {
    Settled(Fate),
    /// It was refused for now, perhaps with a wait.
    Again(Option<Duration>),
}

fn status_word(json: &RawValue) -> Option<String> {
    ["status", "state", "result"]
        .iter()
        .find_map(|name| Some(json.at(name)?.text()?.to_lowercase()))
}

/// Whether a polled job says that it is still going.
pub(super) fn is_running(json: &RawValue) -> bool {
    status_word(json).is_some_and(|word| RUNNING.contains(&word.as_str()))
        || json.at("done").is_some_and(|done| done.get() == "false")
}

/// The new record's id, at the top of the answer or one level in.
pub(super) fn new_id(json: &RawValue) -> Option<String> {
    let own = |json: &RawValue| {
        ["id", "_id", "uuid", "Id", "ID", "pk"]
            .iter()
            .find_map(|name| Some(json.at(name)?.text()?.into_owned()))
    };
    own(json).or_else(|| json.members()?.values().find_map(|inner| own(inner)))
}

/// For a row that was sent alone. Some APIs report a failure with a 200.
pub(super) fn of_single(row: &RawValue, answer: &RawValue, profile: &Profile) -> Item {
    let says_failed = ["ok", "success"]
        .iter()
        .any(|name| is_new(answer, row, name).is_some_and(|flag| flag.get() == "false"));
    let word = status_word(answer)
        .filter(|word| Some(word) != status_word(row).as_ref())
        .unwrap_or_default();
    let is_error = has_error(answer, row) || BROKEN.contains(&word.as_str());
    match says_failed || (is_error && new_id(answer).is_none()) {
        true => failure(StatusCode::BAD_REQUEST, answer, profile),
        false => Item::Settled(Fate::Done(new_id(answer))),
    }
}

/// For a batch, or for anything that ended in a 202. `answers` has the latest first.
pub(super) fn of_batch(rows: &[&RawValue], answers: &[&RawValue], profile: &Profile) -> Vec<Item> {
    let lists = |paths: &'static [&str]| {
        answers.iter().flat_map(move |json| paths.iter().filter_map(|path| json.at(path)?.items()))
    };
    let objects = |list: &Vec<&RawValue>| {
        !list.is_empty() && list.iter().all(|item| item.get().starts_with('{'))
    };
    let mut items: Vec<Option<Item>> = rows.iter().map(|_| None).collect();
    let results = lists(&RESULT_LISTS).find(objects);
    let matched = results.as_ref().and_then(|results| pair(rows, results, true));
    for (index, result) in matched.iter().flatten() {
        items[*index] = Some(of_result(rows[*index], result, profile));
    }
    let errors = lists(&ERROR_LISTS).find(|list| !list.is_empty()).unwrap_or_default();
    for (index, error) in pair(rows, &errors, false).into_iter().flatten() {
        items[index] = Some(failure(
            status_of(error, rows[index]).unwrap_or(StatusCode::BAD_REQUEST),
            error,
            profile,
        ));
    }

    let by_place = answers.iter().filter_map(|json| json.at("errors")?.members()).flatten();
    for (index, error) in by_place.filter_map(|(place, error)| {
        Some((place.parse::<usize>().ok().filter(|at| *at < rows.len())?, error))
    }) {
        items[index] = Some(failure(StatusCode::BAD_REQUEST, error, profile));
    }
    let unprocessed = lists(&UNPROCESSED_LISTS).next().unwrap_or_default();
    for (index, _) in pair(rows, &unprocessed, false).into_iter().flatten() {
        items[index] = Some(Item::Again(None));
    }

    let open = items.iter().filter(|item| item.is_none()).count();
    let named = items
        .iter()
        .filter(|item| !matches!(item, None | Some(Item::Settled(Fate::Done(_)))))
        .count();
    let has_failed = answers
        .first()
        .and_then(|json| status_word(json))
        .filter(|word| BROKEN.contains(&word.as_str()));
    let is_fine = |result: &&&RawValue| {
        matches!(of_result(RawValue::NULL, result, profile), Item::Settled(Fate::Done(_)))
    };
    let listed =
        results.filter(|_| matched.is_none()).map(|results| results.iter().filter(is_fine).count());
    let ids = lists(&["ids"]).next();
    let stored = count(answers, |name| STORED.contains(&name))
        .or(listed)
        .or(ids.as_ref().map(Vec::len))
        .or(has_failed.as_ref().map(|_| 0));
    let counted = count(answers, |name| {
        LOST.iter().any(|word| name.contains(word)) && !name.contains("code")
    });
    let lost = counted.unwrap_or(0).max(errors.len()).max(unprocessed.len());
    let lost = lost.max(stored.map_or(0, |stored| rows.len().saturating_sub(stored)));
    let short = lost.saturating_sub(named).min(open);
    let ids = ids.filter(|ids| ids.len() == rows.len());
    let said = || {
        answers
            .first()
            .map(|json| json.compact().chars().take(300).collect::<String>())
            .unwrap_or_default()
    };
    let rest = |index: usize| match short {
        _ if matched.is_some() => Fate::Unknown("the answer has no result for this row".into()),
        0 => Fate::Done(ids.as_ref().and_then(|ids| Some(ids[index].text()?.into_owned()))),
        _ if has_failed.is_some() && stored == Some(0) => {
            Fate::Unknown(format!("the API took the rows, and then its job failed: {}", said()))
        }
        _ if short == open => {
            Fate::Rejected(format!("the API's counts show that it was not stored: {}", said()))
        }
        _ => Fate::Partial(
            short as f64 / open as f64,
            format!(
                "{short} of {open} rows in this batch were not stored, and the answer does not show which"
            ),
        ),
    };
    items
        .into_iter()
        .enumerate()
        .map(|(index, item)| item.unwrap_or_else(|| Item::Settled(rest(index))))
        .collect()
}

/// The sum of whichever wanted counts the latest answer with any of them has.
fn count(answers: &[&RawValue], is_wanted: impl Fn(&str) -> bool) -> Option<usize> {
    let places = answers
        .iter()
        .flat_map(|json| ["", "counts", "summary", "result", "stats"].map(|path| json.at(path)));
    places.flatten().filter_map(RawJson::members).find_map(|members| {
        let stem = |name: &str| {
            name.to_lowercase().trim_end_matches("count").trim_end_matches('_').to_owned()
        };
        let counts = members.iter().filter(|(name, _)| is_wanted(&stem(name)));
        // `created` is as often a time in epoch seconds.
        counts
            .filter_map(|(_, value)| {
                value.get().parse::<usize>().ok().filter(|count| *count < 100_000_000)
            })
            .reduce(|a, b| a + b)
    })
}

/// A member of a result, unless it merely echoes the row's own.
fn is_new<'a>(result: &'a RawValue, row: &RawValue, name: &str) -> Option<&'a RawValue> {
    result.at(name).filter(|value| {
        row.at(name).is_none_or(|own| own.text() != value.text() || own.text().is_none())
    })
}

fn has_error(result: &RawValue, row: &RawValue) -> bool {
    let is_set = |value: &RawValue| {
        !matches!(value.compact().as_str(), "null" | "false" | "0" | "[]" | "{}" | "\"\"")
    };
    ["error", "errors", "error_code", "errorCode", "ErrorCode"]
        .iter()
        .any(|name| row.at(name).is_none() && result.at(name).is_some_and(is_set))
}

fn status_of(result: &RawValue, row: &RawValue) -> Option<StatusCode> {
    let stated = ["status", "status_code", "statusCode", "code"]
        .iter()
        .filter_map(|name| is_new(result, row, name)?.text());
    stated
        .filter_map(|text| text.parse().ok())
        .find(|status: &StatusCode| (200..600).contains(&status.as_u16()))
}

fn of_result(row: &RawValue, result: &RawValue, profile: &Profile) -> Item {
    // Elasticsearch puts each result under the name of its action.
    let wrapped = result
        .members()
        .filter(|it| it.len() == 1)
        .and_then(|it| it[0].at("status").and(Some(it[0])));
    let result = wrapped.unwrap_or(result);
    let word = status_word(result)
        .filter(|word| Some(word) != status_word(row).as_ref())
        .unwrap_or_default();
    match status_of(result, row) {
        Some(status) if status.as_u16() >= 400 => failure(status, result, profile),
        None if BROKEN.contains(&word.as_str())
            || ["throttled", "rate_limited"].contains(&word.as_str())
            || has_error(result, row) =>
        {
            failure(StatusCode::BAD_REQUEST, result, profile)
        }
        _ => match of_single(row, result, profile) {
            Item::Settled(Fate::Done(id)) => {
                Item::Settled(Fate::Done(result.at("body").and_then(new_id).or(id)))
            }
            other => other,
        },
    }
}

/// Reads one item's failure as if it were a response of its own.
fn failure(status: StatusCode, result: &RawValue, profile: &Profile) -> Item {
    let stated = result.at("headers").and_then(RawJson::members).into_iter().flatten().take(50);
    let headers: HeaderMap = stated
        .filter_map(|(name, value)| Some((name.parse().ok()?, value.text()?.parse().ok()?)))
        .collect();
    let body = result.at("body").unwrap_or(result);
    let signal = Signal::read(status, &headers, body.get().as_bytes(), SystemTime::now(), profile);
    let why: String = body.compact().chars().take(500).collect();
    match signal.verdict {
        Verdict::Throttled | Verdict::Unavailable | Verdict::Contention => Item::Again(signal.wait),
        Verdict::Server => Item::Settled(Fate::Unknown(why)),
        _ => Item::Settled(Fate::Rejected(why)),
    }
}
