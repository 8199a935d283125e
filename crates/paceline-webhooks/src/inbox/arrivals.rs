//! Stores an event unless it is a repeat, and drops what need no longer be kept.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use paceline::webhook::Event;
use rusqlite::{Connection, OptionalExtension, params};
use serde_json::Value;

use super::{Inbox, InboxError, State, millis, size, time_at};

/// A repeat is known for this long after it was last seen: longer than any scheme's retries.
const KEYS_KEPT: Duration = Duration::from_secs(30 * 86_400);
/// Few enough rows that dropping them holds up no acknowledgement.
const PRUNED_AT_ONCE: usize = 1000;

pub(crate) struct Arrival {
    pub(crate) event: Event,
    pub(crate) headers: Vec<(String, String)>,
    pub(crate) body: Bytes,
    /// Its id in the API's list, if that is where it came from.
    pub(crate) listed_id: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Admission {
    New,
    Repeat,
    Full,
}

impl Inbox {
    pub(crate) async fn add(
        &self,
        arrivals: Vec<Arrival>,
        now: SystemTime,
    ) -> Result<Vec<Admission>, InboxError> {
        let most = self.retention.max_bytes;
        let land = move |db: &Connection| {
            arrivals.iter().map(|it| it.land(db, millis(now), most)).collect()
        };
        self.call(land).await.inspect(|_| self.arrived.notify_one())
    }

    /// Drops some of what has expired, and says whether there may be more.
    pub(crate) async fn prune(&self, now: SystemTime) -> Result<bool, InboxError> {
        let (retention, now) = (self.retention, millis(now));
        self.call(move |db| {
            let before =
                |age: Duration| now.saturating_sub(age.as_millis().try_into().unwrap_or(i64::MAX));
            let is_crowded = size(db)? > retention.max_bytes / 2;
            let (state, most) = (State::Delivered as u8, PRUNED_AT_ONCE as i64);
            let old =
                "SELECT seq FROM events WHERE state = ?1 AND due < ?2 ORDER BY due, seq LIMIT ?3";
            let when =
                params![state, if is_crowded { i64::MAX } else { before(retention.keep) }, most];
            db.execute(&format!("DELETE FROM contents WHERE seq IN ({old})"), when)?;
            let events = db.execute(&format!("DELETE FROM events WHERE seq IN ({old})"), when)?;

            // Keys give way early only once they alone crowd the inbox.
            let is_empty: bool = db.query_one(
                "SELECT NOT EXISTS (SELECT 1 FROM events WHERE state IN (0, 1, 3))",
                [],
                |row| row.get(0),
            )?;
            let limit = if is_crowded && events == 0 && is_empty {
                before(KEYS_KEPT / 3)
            } else {
                before(KEYS_KEPT)
            };
            let old = "SELECT key FROM keys WHERE seen < ? LIMIT ?";
            let keys =
                db.execute(&format!("DELETE FROM keys WHERE key IN ({old})"), [limit, most])?;
            if keys > 0 {
                db.execute("REPLACE INTO facts VALUES ('forgotten', ?)", [limit.to_string()])?;
            }
            Ok(events.max(keys) == PRUNED_AT_ONCE)
        })
        .await
    }

    /// An event from before this time may have come already, and been forgotten.
    pub(crate) async fn forgotten_before(&self) -> Result<Option<SystemTime>, InboxError> {
        let query = "SELECT CAST(value AS INTEGER) FROM facts WHERE name = 'forgotten'";
        Ok(self.call(|db| db.query_one(query, [], |row| row.get(0)).optional()).await?.map(time_at))
    }
}

impl Arrival {
    fn land(&self, db: &Connection, now: i64, max_bytes: u64) -> rusqlite::Result<Admission> {
        let earlier = self.earlier(db)?;
        let seq = match earlier {
            Some(seq) => {
                let repeats = i64::from(self.listed_id.is_none());
                db.prepare_cached("UPDATE events SET repeats = repeats + ? WHERE seq = ?")?
                    .execute([repeats, seq])?;
                seq
            }
            None if size(db)? + self.body.len() as u64 > max_bytes => return Ok(Admission::Full),
            None => self.insert(db, now)?,
        };
        let own = self.event.keys.iter().map(|key| key.to_vec());
        let ids = self.event.listed_as.iter().map(|(id, _)| id).chain(&self.listed_id);
        for key in own.chain(ids.map(|id| listed_key(id))) {
            let upsert = "INSERT INTO keys VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET seq = ?2, seen = ?3";
            db.prepare_cached(upsert)?.execute(params![key, seq, now])?;
        }
        Ok(earlier.map_or(Admission::New, |_| Admission::Repeat))
    }

    fn insert(&self, db: &Connection, now: i64) -> rusqlite::Result<i64> {
        let id = self.listed_id.as_ref().filter(|id| is_header_text(id)).unwrap_or(&self.event.id);
        let insert =
            "INSERT INTO events (id, type, is_listed, received, since) VALUES (?1, ?2, ?3, ?4, ?4)";
        let seq = db.prepare_cached(insert)?.insert(params![
            id,
            self.event.kind,
            self.listed_id.is_some(),
            now
        ])?;
        let headers = Value::from_iter(
            self.headers.iter().map(|(name, value)| Value::from([&**name, &**value])),
        );
        db.prepare_cached("INSERT INTO contents VALUES (?, ?, ?)")?.execute(params![
            seq,
            headers.to_string(),
            &self.body[..]
        ])?;
        Ok(seq)
    }

    /// The stored event that this one repeats.
    fn earlier(&self, db: &Connection) -> rusqlite::Result<Option<i64>> {
        let find = |key: &[u8]| -> rusqlite::Result<Option<i64>> {
            db.prepare_cached("SELECT seq FROM keys WHERE key = ?")?
                .query_one([key], |row| row.get(0))
                .optional()
        };
        let own = self.event.keys.iter().map(|key| key.to_vec());
        for key in own.chain(self.listed_id.as_deref().map(listed_key)) {
            if let Some(seq) = find(&key)? {
                return Ok(Some(seq));
            }
        }
        for (id, is_own) in self.event.listed_as.iter().filter(|_| self.listed_id.is_none()) {
            let Some(seq) = find(&listed_key(id))? else { continue };
            let query = "SELECT body, repeats, type FROM events JOIN contents USING (seq) WHERE seq = ? AND is_listed";
            let listed: Option<(Vec<u8>, i64, Option<String>)> =
                db.prepare_cached(query)?.query_one([seq], |row| row.try_into()).optional()?;
            // A webhook about a listed thing may be news of a change, so only its first can be the same.
            let is_same = |(body, repeats, kind): (Vec<u8>, i64, Option<String>)| {
                let is_birth = |ours: &String| kind.is_none() && ours.ends_with("created");
                let is_alike =
                    self.event.kind == kind || self.event.kind.as_ref().is_some_and(is_birth);
                *is_own || repeats == 0 && is_alike && agree(&body, &self.body)
            };
            if listed.is_some_and(is_same) {
                return Ok(Some(seq));
            }
        }
        Ok(None)
    }
}

/// Version 1 knew an event by its body alone, where version 2 adds its id and type.
pub(super) fn add_keys_with_ids(db: &Connection) -> rusqlite::Result<()> {
    let mut events =
        db.prepare("SELECT seq, received, id, type, body FROM events JOIN contents USING (seq)")?;
    for event in events.query_map([], |row| row.try_into())? {
        let (seq, received, id, kind, body): (i64, i64, String, Option<String>, Vec<u8>) = event?;
        let key = Event::key_of(&id, kind.as_deref(), &body);
        db.execute("INSERT OR IGNORE INTO keys VALUES (?, ?, ?)", params![key, seq, received])?;
    }
    Ok(())
}

fn listed_key(id: &str) -> Vec<u8> {
    format!("listed:{id}").into_bytes()
}

fn is_header_text(text: &str) -> bool {
    text.len() <= 200 && text.bytes().all(|byte| byte.is_ascii_graphic())
}

/// Whether a listed record and a webhook's data have the same value in every field that both have.
fn agree(listed: &[u8], pushed: &[u8]) -> bool {
    let [listed, pushed] =
        [listed, pushed].map(|body| serde_json::from_slice::<Value>(body).unwrap_or_default());
    let [listed, pushed] =
        [&listed, &pushed].map(|json| json.get("data").unwrap_or(json).as_object());
    listed.zip(pushed).is_some_and(|(listed, pushed)| {
        pushed.iter().all(|(name, value)| listed.get(name).is_none_or(|other| other == value))
    })
}
