//! Which events are due, and what became of each attempt.

use std::time::SystemTime;

use bytes::Bytes;
use paceline::RawJson;
use rusqlite::{Connection, Row, params};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use super::{Inbox, InboxError, millis, time_at};

const COLUMNS: &str = "SELECT seq, id, type, is_listed, received, repeats, state, attempts, since, error, headers, body
    FROM events JOIN contents USING (seq)";
/// One read holds no more than this, beyond its first event.
const MAX_BYTES: usize = 16 << 20;

/// How far an event has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum State {
    /// It is stored, and no attempt has failed.
    Pending = 0,
    /// An attempt failed, and another is planned.
    Retrying = 1,
    /// It was handed on.
    Delivered = 2,
    /// It failed for so long that it now waits for a replay.
    Failed = 3,
}

/// An event in the inbox.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stored {
    /// Its place in the order of arrival.
    pub seq: i64,
    /// Its id, which is the same at every delivery.
    pub id: String,
    /// Its type.
    pub kind: Option<String>,
    /// `webhook` or `catch-up`.
    pub source: &'static str,
    /// When it was stored.
    pub received: SystemTime,
    /// How often it came again.
    pub repeats: u32,
    /// How far it has come.
    pub state: State,
    /// The attempts to deliver it that have ended.
    pub attempts: u32,
    /// Why the last of them failed.
    pub error: Option<String>,
    /// The bytes as they came.
    pub body: Bytes,
    pub(crate) headers: Vec<(String, String)>,
    /// When it was stored or last replayed.
    pub(crate) since: SystemTime,
}

impl Stored {
    /// The body as JSON on one line, or as a JSON string if it is anything else.
    pub fn json_body(&self) -> Box<RawValue> {
        let json = serde_json::from_slice::<&RawValue>(&self.body)
            .and_then(|it| RawValue::from_string(it.compact()));
        json.or_else(|_| to_raw_value(&String::from_utf8_lossy(&self.body))).unwrap_or_default()
    }

    fn read(row: &Row) -> rusqlite::Result<Self> {
        let states = [State::Pending, State::Retrying, State::Delivered, State::Failed];
        Ok(Self {
            seq: row.get(0)?,
            id: row.get(1)?,
            kind: row.get(2)?,
            source: if row.get(3)? { "catch-up" } else { "webhook" },
            received: time_at(row.get(4)?),
            repeats: row.get(5)?,
            state: states[usize::from(row.get::<_, u8>(6)?).min(3)],
            attempts: row.get(7)?,
            since: time_at(row.get(8)?),
            error: row.get(9)?,
            headers: serde_json::from_str(&row.get::<_, String>(10)?).unwrap_or_default(),
            body: row.get::<_, Vec<u8>>(11)?.into(),
        })
    }
}

impl Inbox {
    /// The next events after the one with this `seq`. There are none once the end is reached.
    pub async fn after(&self, seq: i64) -> Result<Vec<Stored>, InboxError> {
        let query = format!("{COLUMNS} WHERE seq > ? ORDER BY seq LIMIT 500");
        self.call(move |db| read(db, &query, [seq])).await
    }

    /// Makes events due at once: those with these ids, or with none all that have failed an attempt.
    /// Returns how many there were.
    pub async fn replay(&self, ids: Vec<String>) -> Result<usize, InboxError> {
        let now = millis(SystemTime::now());
        let chosen = if ids.is_empty() {
            "state IN (1, 3) AND ?2 = '[]'"
        } else {
            "id IN (SELECT value FROM json_each(?2))"
        };
        let update = format!("UPDATE events SET state = 0, due = 0, since = ?1 WHERE {chosen}");
        self.call(move |db| {
            db.execute(&update, params![now, serde_json::Value::from(ids).to_string()])
        })
        .await
    }

    /// After a restart the cause of the failures may well be mended.
    pub(crate) async fn make_all_due(&self) -> Result<usize, InboxError> {
        self.call(|db| db.execute("UPDATE events SET due = 0 WHERE state = 1", [])).await
    }

    /// Events in this state that are due, the longest due first, apart from those in `taken`.
    pub(crate) async fn due(
        &self,
        state: State,
        taken: Vec<i64>,
        most: usize,
    ) -> Result<Vec<Stored>, InboxError> {
        let query = format!(
            "{COLUMNS} WHERE state = ? AND due <= ? AND seq NOT IN (SELECT value FROM json_each(?)) ORDER BY due, seq LIMIT ?"
        );
        let (now, taken) = (millis(SystemTime::now()), serde_json::Value::from(taken).to_string());
        self.call(move |db| read(db, &query, params![state as u8, now, taken, most as i64])).await
    }

    /// `at` is when it is next due, or for a delivered event when that was.
    pub(crate) async fn mark(
        &self,
        seqs: Vec<i64>,
        state: State,
        at: SystemTime,
        error: Option<String>,
    ) -> Result<(), InboxError> {
        let update = "UPDATE events SET state = ?, due = ?, error = ?, attempts = attempts + 1 WHERE seq = ?";
        let mark = move |db: &Connection, seq| {
            db.prepare_cached(update)?
                .execute(params![state as u8, millis(at), error, seq])
                .map(drop)
        };
        self.call(move |db| seqs.into_iter().try_for_each(|seq| mark(db, seq))).await
    }
}

fn read(
    db: &Connection,
    query: &str,
    values: impl rusqlite::Params,
) -> rusqlite::Result<Vec<Stored>> {
    let (mut statement, mut events, mut bytes) = (db.prepare_cached(query)?, Vec::new(), 0);
    for event in statement.query_map(values, Stored::read)? {
        let event = event?;
        bytes += event.body.len();
        events.push(event);
        if bytes > MAX_BYTES {
            break;
        }
    }
    Ok(events)
}
