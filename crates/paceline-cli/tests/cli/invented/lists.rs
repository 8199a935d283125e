use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use super::{Dice, Run, check, wrapped};
use crate::harness::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Cursor,
    HeaderCursor,
    Url,
    UrlInArray,
    UrlInHeader,
    LinkHeader,
    Page(usize),
    Offset(usize),
    LastId,
    Whole,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    /// Pages are asked for by a parameter that nobody could guess.
    SecretParameter,
    ErrorInPage,
    MissingPage,
    OtherShape,
    /// The list stops at a cap, short of its total.
    Capped,
    Deletion,
}

#[derive(Debug)]
struct List {
    rows: Vec<usize>,
    size: usize,
    way: Way,
    fault: Option<Fault>,
    param: String,
    next: String,
    records: String,
    id: Option<String>,
    /// A flag's name, and whether it is true on the last page.
    flag: Option<(String, bool)>,
    total: Option<String>,
    outer: Vec<String>,
    meta: Vec<String>,
    noise: Map<String, Value>,
    is_volatile: bool,
    omits_nulls: bool,
    is_strict: bool,
    size_param: Option<String>,
}

impl List {
    fn invent(dice: &mut Dice) -> Self {
        use Way::*;
        let (base, size) = (dice.below(2), dice.pick(&[3, 7, 10, 12, 20, 25, 32, 50, 100]));
        let way = dice.pick(&[
            Cursor,
            Cursor,
            Cursor,
            HeaderCursor,
            Url,
            UrlInArray,
            UrlInHeader,
            LinkHeader,
            Page(base),
            Offset(base),
            LastId,
            Whole,
        ]);
        let fault = dice.pick(&[
            Fault::SecretParameter,
            Fault::ErrorInPage,
            Fault::MissingPage,
            Fault::OtherShape,
            Fault::Capped,
            Fault::Deletion,
        ]);
        let fault = Some(fault).filter(|_| dice.chance(0.35) && way != Whole);
        let least = if fault.is_some() { 2 * size + 1 } else { 0 };
        let stem = dice.pick(&[
            "cursor",
            "page_token",
            "marker",
            "token",
            "continuation",
            "bookmark",
            "?",
        ]);
        let (next, param) = match way {
            Cursor if stem == "?" || dice.chance(0.2) => {
                let name = dice.name(stem);
                (name.clone(), name)
            }
            Cursor => (dice.cased(&format!("next_{stem}")), dice.cased(stem)),
            HeaderCursor => dice.pick(
                &[
                    ("x-next-cursor", "cursor"),
                    ("x-next-token", "token"),
                    ("x-continuation", "continuation"),
                ]
                .map(|(a, b)| (a.to_owned(), b.to_owned())),
            ),
            UrlInHeader => {
                (dice.pick(&["next-page", "x-next-link", "x-more"]).into(), dice.nonsense())
            }
            Page(_) => (String::new(), "page".into()),
            Offset(_) => (String::new(), dice.pick(&["offset", "skip", "startAt"]).into()),
            LastId => (
                String::new(),
                dice.pick(&["starting_after", "after", "before", "since_id"]).into(),
            ),
            _ => (dice.name("next next_url next_link next_page_uri ?"), dice.nonsense()),
        };
        let is_inverted = dice.chance(0.3);
        let flag = dice.name(if is_inverted {
            "is_last last_page final_page end_of_list"
        } else {
            "has_more more has_next_page more_results truncated"
        });
        let id = dice.name("id id id uuid ?_id");
        Self {
            rows: (0..least + dice.below(4 * size)).map(|n| 1000 + 7 * n).collect(),
            size,
            way,
            fault,
            param: if fault == Some(Fault::SecretParameter) {
                dice.nonsense() + "q"
            } else {
                param
            },
            next,
            records: dice.name("data items results ? ?s"),
            id: Some(id).filter(|_| way == LastId || dice.chance(0.9)),
            flag: Some((flag, is_inverted)).filter(|_| dice.chance(0.4)),
            total: Some(dice.name("total total_count num_found total_results ?"))
                .filter(|_| dice.chance(0.4)),
            outer: dice.wrappers("response payload ?", 2),
            meta: dice.wrappers("meta paging pagination ?", 2),
            noise: dice.noise(),
            is_volatile: dice.chance(0.1),
            omits_nulls: dice.chance(0.4),
            is_strict: dice.chance(0.15),
            size_param: dice.chance(0.6).then(|| dice.name("limit limit page_size per_page ?")),
        }
    }

    /// Where the page that was asked for starts.
    fn start(&self, seen: &Seen) -> Option<usize> {
        let Some(step) = seen.query(&self.param) else {
            return Some(0);
        };
        let after = |id: usize| self.rows.partition_point(|row| *row <= id);
        Some(match self.way {
            Way::Page(first) => step.parse::<usize>().ok()?.saturating_sub(first) * self.size,
            Way::Offset(first) => step.parse::<usize>().ok()?.saturating_sub(first),
            Way::LastId => after(step.parse().ok()?),
            _ => after(
                String::from_utf8(BASE64_STANDARD.decode(step).ok()?)
                    .ok()?
                    .strip_prefix("row:")?
                    .parse()
                    .ok()?,
            ),
        })
    }

    fn answer(&mut self, seen: &Seen) -> Response {
        let pairs = url::form_urlencoded::parse(seen.uri.query().unwrap_or_default().as_bytes());
        let has_stranger = pairs
            .map(|(name, _)| name.into_owned())
            .any(|name| name != self.param && Some(name) != self.size_param);
        let Some(start) = self.start(seen).filter(|_| !(self.is_strict && has_stranger)) else {
            return json(400, r#"{"error":"bad parameter"}"#);
        };
        let is_third = start > self.size + 1;
        match self.fault.filter(|_| is_third) {
            Some(Fault::ErrorInPage) => {
                return json(200, json!({"status": "error", "reason": "index is corrupt"}));
            }
            Some(Fault::MissingPage) => return json(404, "{}"),
            Some(Fault::OtherShape) => return json(200, json!({"hinweis": "Wartung"})),
            Some(Fault::Deletion) if self.rows[0] == 1000 => {
                self.rows.remove(0);
                return self.answer(seen);
            }
            _ => {}
        }
        let length =
            if self.fault == Some(Fault::Capped) { 2 * self.size } else { self.rows.len() };
        let asked = self.size_param.as_ref().and_then(|name| seen.number(name));
        let size = asked.unwrap_or(self.size).min(self.size);
        let end = if self.way == Way::Whole { length } else { (start + size).min(length) };
        let rows = self.rows.get(start..end).unwrap_or_default();
        let record = |n: &usize| {
            let mut record =
                json!({"n": n, "state": if n.is_multiple_of(5) { "failed" } else { "fine" }});
            self.id.iter().for_each(|id| record[id] = json!(n));
            record["age"] = json!(if self.is_volatile { seen.index } else { 0 });
            record
        };
        let cursor = rows
            .last()
            .filter(|_| end < length)
            .map(|last| BASE64_STANDARD.encode(format!("row:{last}")));
        let url = cursor
            .as_ref()
            .map(|cursor| format!("/things?{}={}", self.param, cursor.replace('=', "%3D")));
        let (mut meta, mut header) = (Map::new(), None);
        match self.way {
            Way::Cursor => drop(meta.insert(self.next.clone(), json!(cursor))),
            Way::Url => drop(meta.insert(self.next.clone(), json!(url))),
            Way::UrlInArray => {
                let next = url.map(|url| json!({"rel": "next", "href": url}));
                meta.insert(
                    "links".into(),
                    [json!({"rel": "self", "href": "/things"})].into_iter().chain(next).collect(),
                );
            }
            Way::HeaderCursor => header = cursor.map(|cursor| (&*self.next, cursor)),
            Way::UrlInHeader => header = url.map(|url| (&*self.next, url)),
            Way::LinkHeader => header = url.map(|url| ("link", format!("<{url}>; rel=\"next\""))),
            _ => {}
        }
        meta.extend(
            self.flag
                .clone()
                .map(|(name, is_inverted)| (name, json!((end < length) != is_inverted))),
        );
        meta.extend(self.total.clone().map(|name| (name, json!(self.rows.len()))));
        meta.retain(|_, value| !(self.omits_nulls && value.is_null()));
        let mut body = wrapped(&self.meta, meta.into());
        body[&self.records] = rows.iter().map(record).collect();
        let mut body = wrapped(&self.outer, body);
        self.noise.iter().for_each(|(name, value)| body[name] = value.clone());
        let mut response = json(200, body);
        response.headers_mut().extend(header.map(|(name, value)| {
            (name.parse::<http::HeaderName>().unwrap(), value.parse().unwrap())
        }));
        response
    }

    /// Whether any answer shows that the fault has cost records.
    fn shows_its_fault(&self) -> bool {
        let is_led = !matches!(self.way, Way::Page(_) | Way::Offset(_) | Way::LastId);
        let is_round =
            self.size >= 10 && (self.size.is_multiple_of(5) || self.size.is_power_of_two());
        let promises = self.flag.is_some() || self.total.is_some() || is_led;
        match self.fault {
            Some(Fault::SecretParameter) => promises || is_round,
            Some(Fault::MissingPage) => promises,
            Some(Fault::Capped) => self.total.is_some(),
            _ => true,
        }
    }
}

async fn run(seed: u64) -> Run {
    let mut list = List::invent(&mut Dice::new(seed));
    let (mut living, fault, is_shown) = (list.rows.clone(), list.fault, list.shows_its_fault());
    let about =
        format!("{:?}", List { rows: vec![list.rows.len()], ..List::invent(&mut Dice::new(seed)) });
    let (api, scratch) = (Mock::start(move |seen| list.answer(seen)).await, Scratch::new());
    let ran = scratch.run(&format!("export {}/things -o out --store none", api.url)).await;
    let text = std::fs::read_to_string(scratch.path("out")).unwrap_or_default();
    let mut written: Vec<usize> = text
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap()["n"].as_u64().unwrap() as usize)
        .collect();
    written.sort_unstable();
    if fault == Some(Fault::Deletion) {
        [&mut living, &mut written].into_iter().for_each(|rows| rows.retain(|n| *n != 1000));
    }
    let is_admitted =
        fault == Some(Fault::Deletion) && ran.stderr.contains("a deletion during the export");
    Run {
        is_healthy: fault.is_none(),
        is_alarm: ran.code != Some(0),
        is_wrong: ran.code == Some(0) && written != living && is_shown && !is_admitted,
        account: format!("seed {seed}: {about}\n{}", ran.stderr),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_export_hides_a_missing_record() {
    check("lists", run).await;
}
