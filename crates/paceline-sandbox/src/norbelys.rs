//! One Norbelys tenant's people.

use std::collections::HashMap;

use http::Method;
use jiff::Timestamp;
use serde_json::{Map, Value, json};

use crate::exchange::{Call, Reply};

const MAX_BULK_ROWS: usize = 10_000;
const TEXT_FIELDS: [&str; 5] = ["email", "givenName", "familyName", "telephone", "source"];

pub(crate) struct People {
    /// Makes this tenant's ids its own.
    salt: u32,
    /// Oldest first.
    people: Vec<Value>,
    by_email: HashMap<String, usize>,
    /// How often each import has been polled.
    imports: HashMap<String, u32>,
}

pub(crate) fn error(status: u16, code: &str, message: &str) -> Reply {
    let kind = match status {
        401 | 403 => "authentication",
        429 => "rate_limit",
        500.. => "api_error",
        _ => "invalid_request",
    };
    Reply::new(status, json!({"error": {"type": kind, "code": code, "message": message}}))
}

impl People {
    pub(crate) fn new(salt: u32, records: usize, now: Timestamp) -> Self {
        let mut tenant =
            Self { salt, people: Vec::new(), by_email: HashMap::new(), imports: HashMap::new() };
        for number in 1..=records {
            let email = format!("sample{number}@example.com");
            tenant.insert(&Map::from_iter([("email".into(), email.into())]), now);
        }
        tenant
    }

    pub(crate) fn len(&self) -> usize {
        self.people.len()
    }

    pub(crate) fn serve(&mut self, call: &Call) -> Reply {
        let json = || serde_json::from_slice::<Value>(&call.body);
        let broken = || error(400, "invalid_param", "The body is not valid JSON.");
        let result = match (&call.method, call.segments().as_slice()) {
            (&Method::GET, ["v1", "people"]) => self.list(call),
            (&Method::GET, ["v1", "people", "bulk", id]) => self.poll(id),
            (&Method::GET, ["v1", "people", id]) => {
                let person = self.position(id).map(|index| self.people[index].clone());
                person.map(|person| Reply::new(200, person)).ok_or_else(not_found)
            }
            (&Method::POST, ["v1", "people"]) => {
                json().map_err(|_| broken()).and_then(|row| self.create(&row, call.time))
            }
            (&Method::POST, ["v1", "people", "bulk"]) => {
                json().map_err(|_| broken()).and_then(|body| self.bulk(&body, call.time))
            }
            _ => Err(not_found()),
        };
        result.unwrap_or_else(|refusal| refusal)
    }

    fn create(&mut self, row: &Value, now: Timestamp) -> Result<Reply, Reply> {
        let (row, email) = validate(row)?;
        if self.by_email.contains_key(&email) {
            return Err(error(409, "duplicate_email", "A person with this email exists."));
        }
        let index = self.insert(row, now);
        Ok(Reply::new(201, self.people[index].clone()))
    }

    fn insert(&mut self, row: &Map<String, Value>, now: Timestamp) -> usize {
        let index = self.people.len();
        let email = row["email"].as_str().unwrap_or_default().to_lowercase();
        let mut person = json!({
            "id": format!("per_{:08x}{index:08x}", self.salt),
            "object": "person",
            "emailDomain": email.rsplit('@').next(),
            "status": "active",
            "createdAt": now.to_string(),
        });
        for name in TEXT_FIELDS.into_iter().chain(["customFields"]) {
            person[name] = row.get(name).cloned().unwrap_or_default();
        }
        self.people.push(person);
        self.by_email.insert(email, index);
        index
    }

    fn bulk(&mut self, body: &Value, now: Timestamp) -> Result<Reply, Reply> {
        let rows = body["people"].as_array();
        let rows = rows.ok_or_else(|| error(400, "missing_param", "people is required."))?;
        let on_conflict = body["onConflict"].as_str().unwrap_or("fill");
        if rows.len() > MAX_BULK_ROWS {
            return Err(error(400, "invalid_param", "people takes at most 10000 rows."));
        }
        if !["fill", "overwrite", "skip"].contains(&on_conflict) {
            return Err(error(400, "invalid_param", "onConflict is fill, overwrite or skip."));
        }
        let (mut created, mut updated, mut skipped, mut ids) = (0, 0, 0, Vec::new());
        for (row, email) in rows.iter().filter_map(|row| validate(row).ok()) {
            let index = match self.by_email.get(&email).copied() {
                None => {
                    created += 1;
                    self.insert(row, now)
                }
                Some(index) if on_conflict == "skip" => {
                    skipped += 1;
                    index
                }
                Some(index) => {
                    updated += 1;
                    merge(&mut self.people[index], row, on_conflict == "overwrite");
                    index
                }
            };
            ids.push(self.people[index]["id"].clone());
        }
        let fresh = format!("imp_{:08x}{:08x}", self.salt, self.imports.len());
        let id = body["importId"].as_str().unwrap_or(&fresh);
        self.imports.insert(id.into(), 0);
        let counts = json!({
            "importId": id,
            "created": created,
            "updated": updated,
            "skipped": skipped,
            "rejected": rows.len() - ids.len(),
            "ids": ids,
        });
        Ok(Reply::new(202, counts).with("location", &format!("/v1/people/bulk/{id}")))
    }

    fn poll(&mut self, id: &str) -> Result<Reply, Reply> {
        let polls = self.imports.get_mut(id).ok_or_else(not_found)?;
        *polls += 1;
        let status = if *polls > 1 { "completed" } else { "processing" };
        Ok(Reply::new(200, json!({"importId": id, "status": status})))
    }

    fn list(&self, call: &Call) -> Result<Reply, Reply> {
        let invalid = |message| error(400, "invalid_param", message);
        let size = call.page_size(50, 500).ok_or_else(|| invalid("limit is from 1 to 500."))?;
        let end = match call.query("cursor") {
            Some(cursor) => {
                self.position(&cursor).ok_or_else(|| invalid("cursor is not valid."))?
            }
            None => self.people.len(),
        };
        let start = end.saturating_sub(size);
        let page: Vec<&Value> = self.people[start..end].iter().rev().collect();
        let body = json!({
            "object": "list",
            "data": page,
            "hasMore": start > 0,
            "nextCursor": (start > 0).then(|| &self.people[start]["id"]),
            "total": self.people.len(),
        });
        Ok(Reply::new(200, body))
    }

    fn position(&self, id: &str) -> Option<usize> {
        let index = usize::from_str_radix(id.get(12..)?, 16).ok()?;
        (self.people.get(index)?["id"] == id).then_some(index)
    }
}

fn merge(person: &mut Value, row: &Map<String, Value>, overwrite: bool) {
    for name in TEXT_FIELDS.into_iter().skip(1).chain(["customFields"]) {
        if let Some(value) = row.get(name).filter(|_| overwrite || person[name].is_null()) {
            person[name] = value.clone();
        }
    }
}

/// The row's members, and its email in lower case.
fn validate(row: &Value) -> Result<(&Map<String, Value>, String), Reply> {
    let invalid = |message: &str| error(422, "invalid_param", message);
    let members = row.as_object().ok_or_else(|| invalid("A person is a JSON object."))?;
    let is_text = |name: &&str| row[name].is_null() || row[name].is_string();
    if let Some(name) = TEXT_FIELDS.into_iter().find(|name| !is_text(name)) {
        return Err(invalid(&format!("{name} must be a string.")));
    }
    let email = row["email"].as_str();
    let email = email.ok_or_else(|| error(422, "missing_param", "email is required."))?;
    match email.split_once('@') {
        Some((user, host)) if !user.is_empty() && host.contains('.') && !email.contains(' ') => {
            Ok((members, email.to_lowercase()))
        }
        _ => Err(invalid("email is not a valid address.")),
    }
}

fn not_found() -> Reply {
    error(404, "not_found", "There is no such resource.")
}
