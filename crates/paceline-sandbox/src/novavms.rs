//! One NovaVMS tenant's events and users.

use std::collections::{HashMap, HashSet};

use http::Method;
use jiff::{SignedDuration, Timestamp};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::exchange::{Call, Reply};

pub(crate) struct Site {
    rng: Xoshiro256PlusPlus,
    events: List,
    users: List,
    emails: HashSet<String>,
}

/// Oldest first. The manual gives no order; this is the one in which its catch-up by cursor works.
#[derive(Default)]
struct List {
    records: Vec<Value>,
    by_id: HashMap<String, usize>,
}

pub(crate) fn error(status: u16, code: &str, message: &str) -> Reply {
    let body = match status {
        429 => json!({"error": code}),
        _ => json!({"error": code, "message": message}),
    };
    Reply::new(status, body)
}

impl Site {
    pub(crate) fn new(salt: u32, records: usize, now: Timestamp) -> Self {
        let mut site = Self {
            rng: Xoshiro256PlusPlus::seed_from_u64(salt.into()),
            events: List::default(),
            users: List::default(),
            emails: HashSet::new(),
        };
        for age in (1..=records).rev() {
            let time = now.checked_sub(SignedDuration::from_secs(age as i64));
            site.add_event(&format!("camera-{}", age % 4 + 1), "motion", time.unwrap_or(now));
        }
        site
    }

    pub(crate) fn len(&self) -> usize {
        self.events.records.len() + self.users.records.len()
    }

    pub(crate) fn serve(&mut self, call: &Call) -> Reply {
        match (&call.method, call.segments().as_slice()) {
            (&Method::GET, ["events"]) => self.events.page(call),
            (&Method::GET, ["users"]) => match call.query("email") {
                Some(email) => self.users.with_email(&email).page(call),
                None => self.users.page(call),
            },
            (&Method::GET, ["events", id]) if self.events.by_id.contains_key(*id) => {
                Reply::new(200, self.events.records[self.events.by_id[*id]].clone())
            }
            (&Method::POST, ["users"]) => self.add_user(call),
            (&Method::POST, ["cameras", camera, "trigger"]) => {
                Reply::new(201, self.add_event(camera, "manual", call.time))
            }
            _ => error(404, "not_found", "There is no such resource."),
        }
    }

    /// A version 4 UUID, so ids do not sort by time.
    fn new_id(&mut self) -> String {
        uuid::Builder::from_random_bytes(self.rng.random()).into_uuid().to_string()
    }

    fn add_event(&mut self, camera: &str, trigger: &str, time: Timestamp) -> Value {
        let event = json!({
            "id": self.new_id(),
            "camera_id": camera,
            "trigger_type": trigger,
            "triggered_at": time.to_string(),
            "summary": format!("{trigger} event on {camera}"),
            "tags": [],
            "ai_status": "skipped",
            "acknowledged": false,
            "starred": false,
        });
        self.events.push(event.clone());
        event
    }

    fn add_user(&mut self, call: &Call) -> Reply {
        let row: Value = serde_json::from_slice(&call.body).unwrap_or_default();
        let required = ["email", "display_name", "role"];
        if let Some(name) = required.iter().find(|name| !row[name].is_string()) {
            return error(400, "validation_error", &format!("{name} is required"));
        }
        let email = row["email"].as_str().unwrap_or_default().to_lowercase();
        if !self.emails.insert(email) {
            return error(409, "conflict", "A user with this email exists.");
        }
        let mut user = json!({"id": self.new_id()});
        required.iter().for_each(|name| user[name] = row[name].clone());
        self.users.push(user.clone());
        Reply::new(201, json!({"user": user, "invitation_sent": true}))
    }
}

impl List {
    fn push(&mut self, record: Value) {
        let id = record["id"].as_str().unwrap_or_default();
        self.by_id.insert(id.into(), self.records.len());
        self.records.push(record);
    }

    /// The manual has no such filter. It is here so that lookups can be tried.
    fn with_email(&self, email: &str) -> Self {
        let mut found = Self::default();
        let has_it =
            |it: &&Value| it["email"].as_str().is_some_and(|it| it.eq_ignore_ascii_case(email));
        self.records.iter().filter(has_it).for_each(|record| found.push(record.clone()));
        found
    }

    fn page(&self, call: &Call) -> Reply {
        let Some(size) = call.page_size(20, 100) else {
            return error(400, "validation_failed", "limit is from 1 to 100");
        };
        let after = call.query("cursor").map(|cursor| self.by_id.get(&cursor));
        let start = match after {
            None => 0,
            Some(Some(index)) => index + 1,
            Some(None) => return error(400, "validation_failed", "cursor is not a known id"),
        };
        let end = (start + size).min(self.records.len());
        let body = json!({
            "data": self.records[start..end],
            "next_cursor": (end < self.records.len()).then(|| &self.records[end - 1]["id"]),
            "total": self.records.len(),
        });
        Reply::new(200, body)
    }
}
