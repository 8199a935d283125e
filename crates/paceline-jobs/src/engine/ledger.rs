//! Where each item stands, beside this run's input. It is worked out from the journal at each
//! start and kept in a temporary database, so memory stays flat however long the job is.

use std::cell::Cell;
use std::collections::HashMap;

use rusqlite::{Connection, OptionalExtension, Row, params};

use super::item::{ItemId, ItemStatus, Outcome};
use super::journal::event::Event;
use crate::database::Facts;
use crate::digest::{Digest, digest};
use crate::error::{Result, damaged};

/// `input` is this run's file; its `open` is the key of a request that an earlier run left open.
/// Nothing in here outlives the run, so one transaction is left open and nothing is synced.
const TABLES: &str = "
    PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -20000; BEGIN;
    CREATE TABLE input (
        line INTEGER, content BLOB, nth INTEGER DEFAULT 1, request BLOB, text TEXT, open TEXT
    );
    CREATE TABLE outcomes (
        content BLOB, nth INTEGER, request BLOB, status TEXT, id TEXT, reason TEXT,
        shortfall REAL, answer BLOB, UNIQUE (content, nth)
    );
    CREATE TABLE requests (key TEXT PRIMARY KEY, sent_at INTEGER, items TEXT, receipt TEXT);
    CREATE TABLE mended (content BLOB, nth INTEGER, request BLOB, became TEXT, UNIQUE (content, nth));
    CREATE TABLE answers (digest BLOB PRIMARY KEY, text TEXT);
    CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT);
    CREATE VIEW items AS
        SELECT input.rowid AS seq, input.*, coalesce(status, 'pending') AS status, id, reason,
            shortfall, answer, coalesce(outcomes.request != input.request, 0) AS is_edited
        FROM input LEFT JOIN outcomes USING (content, nth)";

/// The columns that [`item_id`] and [`outcome`] read.
pub(crate) const ID_AND_OUTCOME: &str =
    "content, nth, request, status, id, reason, shortfall, answer";

pub(crate) struct Ledger {
    pub(crate) db: Connection,
    /// How many outcomes it has been given, those that were later replaced included.
    outcomes_applied: Cell<i64>,
}

impl Ledger {
    pub(crate) fn new() -> Result<Self> {
        // An empty path is SQLite's name for a temporary file.
        let db = Connection::open("")?;
        db.execute_batch(TABLES)?;
        Ok(Self { db, outcomes_applied: Cell::new(0) })
    }

    pub(crate) fn add_input(
        &self,
        line: u64,
        content: Digest,
        request: Digest,
        text: &str,
    ) -> Result<()> {
        let insert = "INSERT INTO input (line, content, request, text) VALUES (?, ?, ?, ?)";
        self.db.prepare_cached(insert)?.execute(params![line as i64, content, request, text])?;
        Ok(())
    }

    /// Numbers the items that are alike, once the whole input is in. Returns the line of one repeat.
    pub(crate) fn end_input(&self) -> Result<Option<u64>> {
        self.db.execute_batch("CREATE INDEX input_by_content ON input (content)")?;
        let number = "
            UPDATE input SET nth = place FROM (
                SELECT rowid AS seq, row_number() OVER (PARTITION BY content ORDER BY rowid) AS place
                FROM input WHERE content IN (SELECT content FROM input GROUP BY content HAVING count(*) > 1)
            ) WHERE input.rowid = seq AND place > 1";
        if self.db.execute(number, [])? == 0 {
            return Ok(None);
        }
        Ok(Some(self.count("SELECT min(line) FROM input WHERE nth > 1")?))
    }

    pub(crate) fn apply_all(
        &self,
        lines: impl IntoIterator<Item = Result<Vec<Event>>>,
    ) -> Result<()> {
        // Nearly every request is settled a few lines on, and need never reach the table.
        let mut in_flight = HashMap::new();
        for events in lines {
            for event in events? {
                self.apply(event, &mut in_flight)?;
            }
        }
        in_flight.into_iter().try_for_each(|(key, request)| self.open(&key, request))
    }

    fn apply(
        &self,
        event: Event,
        in_flight: &mut HashMap<String, (i64, Vec<ItemId>)>,
    ) -> Result<()> {
        match event {
            Event::Sent { key, at, items } => drop(in_flight.insert(key, (at, items))),
            Event::Accepted { key, receipt } => {
                in_flight.remove(&key).map_or(Ok(()), |request| self.open(&key, request))?;
                let update = "UPDATE requests SET receipt = ? WHERE key = ?";
                self.db.prepare_cached(update)?.execute([to_json(&receipt), key])?;
            }
            Event::Settled { key, items } => {
                if let Some(key) = key.filter(|key| in_flight.remove(key).is_none()) {
                    self.db.prepare_cached("DELETE FROM requests WHERE key = ?")?.execute([key])?;
                }
                items.iter().try_for_each(|(id, outcome)| self.settle(id, outcome))?;
            }
            Event::Mended { from, to } => {
                let mut insert =
                    self.db.prepare_cached("REPLACE INTO mended VALUES (?, ?, ?, ?)")?;
                insert.execute(params![from.content, from.nth, from.request, to_json(&to)])?;
            }
            Event::Fact { name, value } => self.db.set_fact(&name, &value)?,
        }
        Ok(())
    }

    fn open(&self, key: &str, (sent_at, items): (i64, Vec<ItemId>)) -> Result<()> {
        let mut insert = self.db.prepare_cached("REPLACE INTO requests VALUES (?, ?, ?, NULL)")?;
        insert.execute(params![key, sent_at, to_json(&items)])?;
        Ok(())
    }

    fn settle(&self, item: &ItemId, outcome: &Outcome) -> Result<()> {
        let Outcome { status, id, reason, shortfall, answer } = outcome;
        let mut insert =
            self.db.prepare_cached("REPLACE INTO outcomes VALUES (?, ?, ?, ?, ?, ?, ?, ?)")?;
        let ItemId { content, nth, request } = item;
        insert.execute(params![
            content,
            nth,
            request,
            status.name(),
            id,
            reason,
            shortfall,
            answer
        ])?;
        self.outcomes_applied.update(|count| count + 1);
        Ok(())
    }

    /// Forgets what was sent. The facts stay, since they say which files the job wrote.
    pub(crate) fn forget_items(&self) -> Result<()> {
        Ok(self
            .db
            .execute_batch("DELETE FROM outcomes; DELETE FROM requests; DELETE FROM mended")?)
    }

    /// The fewest events that would give this ledger.
    pub(crate) fn for_each_event(&self, mut take: impl FnMut(Event) -> Result<()>) -> Result<()> {
        self.for_each("SELECT name, value FROM facts", |row| {
            take(Event::Fact { name: row.get(0)?, value: row.get(1)? })
        })?;
        self.for_each(&format!("SELECT {ID_AND_OUTCOME} FROM outcomes"), |row| {
            take(Event::Settled { key: None, items: vec![(item_id(row)?, outcome(row)?)] })
        })?;
        self.for_each("SELECT content, nth, request, became FROM mended", |row| {
            take(Event::Mended { from: item_id(row)?, to: from_json(row, 3)? })
        })?;
        self.for_each(
            "SELECT key, sent_at, items, coalesce(receipt, 'null') FROM requests",
            |row| {
                let key: String = row.get(0)?;
                take(Event::Sent { key: key.clone(), at: row.get(1)?, items: from_json(row, 2)? })?;
                let receipt: Option<_> = from_json(row, 3)?;
                receipt.map_or(Ok(()), |receipt| take(Event::Accepted { key, receipt }))
            },
        )
    }

    /// Whether the log is mostly outcomes that have been replaced, as after many daily runs.
    pub(crate) fn is_mostly_history(&self) -> Result<bool> {
        Ok(self.outcomes_applied.get() as u64 > 3 * self.count("SELECT count(*) FROM outcomes")?)
    }

    /// Whether any item has been stored, or may have been.
    pub(crate) fn has_sent_anything(&self) -> Result<bool> {
        let query = "SELECT EXISTS (SELECT 1 FROM requests)
            OR EXISTS (SELECT 1 FROM outcomes WHERE status NOT IN ('pending', 'failed', 'rejected'))";
        Ok(self.count(query)? > 0)
    }

    pub(crate) fn add_answer(&self, text: &str) -> Result<()> {
        let mut insert = self.db.prepare_cached("INSERT OR IGNORE INTO answers VALUES (?, ?)")?;
        insert.execute(params![digest([text]), text])?;
        Ok(())
    }

    pub(crate) fn answer(&self, digest: Option<Digest>) -> Result<Option<String>> {
        let mut query = self.db.prepare_cached("SELECT text FROM answers WHERE digest = ?")?;
        Ok(query.query_row([digest], |row| row.get(0)).optional()?)
    }

    pub(crate) fn for_each_answer(&self, mut take: impl FnMut(String) -> Result<()>) -> Result<()> {
        let query = "SELECT text FROM answers WHERE digest IN (SELECT answer FROM outcomes)";
        self.for_each(query, |row| take(row.get(0)?))
    }

    pub(crate) fn count(&self, query: &str) -> Result<u64> {
        Ok(self.db.query_row(query, [], |row| row.get::<_, i64>(0))? as u64)
    }

    pub(crate) fn for_each(
        &self,
        query: &str,
        mut take: impl FnMut(&Row) -> Result<()>,
    ) -> Result<()> {
        let mut query = self.db.prepare(query)?;
        let mut rows = query.query([])?;
        while let Some(row) = rows.next()? {
            take(row)?;
        }
        Ok(())
    }
}

/// From a row that starts with [`ID_AND_OUTCOME`].
pub(crate) fn item_id(row: &Row) -> Result<ItemId> {
    Ok(ItemId { content: row.get(0)?, nth: row.get(1)?, request: row.get(2)? })
}

/// From a row that starts with [`ID_AND_OUTCOME`].
pub(crate) fn outcome(row: &Row) -> Result<Outcome> {
    let status = row.get_ref(3)?.as_str().ok().and_then(ItemStatus::named);
    Ok(Outcome {
        status: status.ok_or_else(|| damaged("an item has no known status"))?,
        id: row.get(4)?,
        reason: row.get(5)?,
        shortfall: row.get(6)?,
        answer: row.get(7)?,
    })
}

pub(crate) fn from_json<T: serde::de::DeserializeOwned>(row: &Row, column: usize) -> Result<T> {
    serde_json::from_str(row.get_ref(column)?.as_str().map_err(damaged)?).map_err(damaged)
}

fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("it is plain data")
}
