//! Which records are in the output already, and how far each parent's list has been read.
//!
//! A record on a new page that shares an id with an earlier one, and differs from it, is another
//! record. On a page that is read again a known id is a repeat, whatever has changed in it. Where
//! changes are wanted, a record's stamp is part of its id.

use paceline::{Plan, RawJson};
use rusqlite::{Connection, OptionalExtension, params};
use serde_json::value::RawValue;

use super::changes::Stamp;
use super::checkpoint::List;
use super::record::Parent;
use crate::digest::{Digest, digest};
use crate::error::{Result, damaged};

/// One row for each id: how many records with it are in the output, the run that wrote the first,
/// and how many the latest scan to meet it has met. `content` is the first record's hash, and
/// `content_scan` the latest scan to meet that one. Each further record with the id has a row too.
const SEEN: &str = "(
    key BLOB PRIMARY KEY, written INTEGER NOT NULL, run INTEGER NOT NULL, scan INTEGER NOT NULL,
    met INTEGER NOT NULL, content INTEGER NOT NULL, content_scan INTEGER NOT NULL
) WITHOUT ROWID";

/// The names of one export's tables.
pub(super) struct Index {
    seen: String,
    lists: String,
    find: String,
    save: String,
}

/// The index, as one scan of one list sees it.
pub(super) struct Seen<'a> {
    pub(super) connection: &'a Connection,
    pub(super) index: &'a Index,
    pub(super) plan: &'a Plan,
    pub(super) parent: Option<&'a Parent>,
    pub(super) run: i64,
    pub(super) scan: i64,
}

pub(super) struct Met {
    pub(super) meeting: Meeting,
    /// An earlier run wrote its id.
    pub(super) is_from_earlier_run: bool,
    /// How many records like it this scan has met, with this one.
    pub(super) nth: i64,
}

/// What is known of a record's id, whatever its version.
#[derive(Clone, Copy, Default)]
pub(super) struct MetId {
    /// This scan has met it already.
    pub(super) is_repeat: bool,
    /// And then it was another type's.
    pub(super) is_of_two_types: bool,
    /// A later version has been met.
    pub(super) is_stale: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Meeting {
    /// It belongs in the output.
    New,
    /// So does this, although another record there has its id.
    NewWithSharedId,
    /// This scan has met it already.
    Twice,
    /// An earlier scan wrote it.
    Written,
    /// An earlier scan wrote a record with its id, and this one differs.
    Changed,
    /// An earlier scan wrote it, so a record with its id that was taken for a change was new.
    WrittenAfterAll,
}

#[derive(Clone, Copy)]
struct Row {
    written: i64,
    run: i64,
    scan: i64,
    met: i64,
    content: i64,
    content_scan: i64,
}

struct Keys {
    id: Digest,
    content: i64,
    has_id: bool,
}

impl Index {
    /// Makes any of the tables that are missing. Their names start with `prefix`.
    pub(super) fn create(connection: &Connection, prefix: &str) -> Result<Self> {
        let (seen, lists) = (format!("{prefix}seen"), format!("{prefix}lists"));
        connection.execute_batch(&format!(
            "CREATE TABLE IF NOT EXISTS {seen} {SEEN};
            CREATE TABLE IF NOT EXISTS {lists} (parent BLOB UNIQUE, state TEXT NOT NULL)"
        ))?;
        Ok(Self {
            find: format!(
                "SELECT written, run, scan, met, content, content_scan FROM {seen} WHERE key = ?"
            ),
            save: format!("REPLACE INTO {seen} VALUES (?, ?, ?, ?, ?, ?, ?)"),
            seen,
            lists,
        })
    }

    pub(super) fn clear(&self, connection: &Connection) -> Result<()> {
        self.clear_records(connection)?;
        self.clear_lists(connection)
    }

    pub(super) fn clear_records(&self, connection: &Connection) -> Result<()> {
        Ok(connection.execute_batch(&format!("DELETE FROM {}", self.seen))?)
    }

    pub(super) fn clear_lists(&self, connection: &Connection) -> Result<()> {
        Ok(connection.execute_batch(&format!("DELETE FROM {}", self.lists))?)
    }

    pub(super) fn list(&self, connection: &Connection, parent: Digest) -> Result<Option<List>> {
        let mut query = connection
            .prepare_cached(&format!("SELECT state FROM {} WHERE parent = ?", self.lists))?;
        let state: Option<String> = query.query_row([parent], |row| row.get(0)).optional()?;
        state.map(|state| serde_json::from_str(&state).map_err(damaged)).transpose()
    }

    pub(super) fn save_list(
        &self,
        connection: &Connection,
        parent: Digest,
        list: &List,
    ) -> Result<()> {
        let mut save =
            connection.prepare_cached(&format!("REPLACE INTO {} VALUES (?, ?)", self.lists))?;
        save.execute(params![parent, serde_json::to_string(list).map_err(damaged)?])?;
        Ok(())
    }
}

impl Seen<'_> {
    /// Says what a record is. With `trusts_content`, a record that differs from all that were
    /// written is new even on a page that is read again.
    pub(super) fn meet(
        &self,
        record: &RawValue,
        stamp: Option<&Stamp>,
        trusts_content: bool,
    ) -> Result<Met> {
        let keys = self.keys(record, stamp);
        let fresh = Row {
            written: 1,
            run: self.run,
            scan: self.scan,
            met: 1,
            content: keys.content,
            content_scan: self.scan,
        };
        let Some(mut row) = self.find(keys.id)? else {
            self.save(keys.id, fresh)?;
            return Ok(Met { meeting: Meeting::New, is_from_earlier_run: false, nth: 1 });
        };
        let is_first_content = row.content == keys.content;
        let version = digest([&keys.id.0[..], &keys.content.to_le_bytes()]);
        let last_met = if is_first_content {
            Some(row.content_scan)
        } else {
            self.find(version)?.map(|it| it.scan)
        };
        let is_from_earlier_run = row.run < self.run;
        if keys.has_id && last_met == Some(self.scan) {
            return Ok(Met { meeting: Meeting::Twice, is_from_earlier_run, nth: row.met });
        }
        row.met = if row.scan == self.scan { row.met + 1 } else { 1 };
        let is_one_too_many = row.met > row.written;
        let meeting = match last_met {
            // Records with no id may rightly be alike, so they are counted.
            _ if !keys.has_id && is_one_too_many => Meeting::New,
            Some(_) if is_one_too_many => Meeting::WrittenAfterAll,
            Some(_) => Meeting::Written,
            None if is_one_too_many || trusts_content => Meeting::NewWithSharedId,
            None => Meeting::Changed,
        };
        row.scan = self.scan;
        row.written += i64::from(meeting.is_new());
        if is_first_content {
            row.content_scan = self.scan;
        } else if meeting != Meeting::Changed {
            self.save(version, fresh)?;
        }
        self.save(keys.id, row)?;
        Ok(Met {
            meeting,
            is_from_earlier_run: is_from_earlier_run && !meeting.is_new(),
            nth: row.met,
        })
    }

    /// Takes note of a record's id. With `ignores_type`, as in a table, the id stands alone.
    /// Only in a feed does a version of an earlier scan outrank this one: any other list shows the
    /// record as it is now, even if its time of change has gone back.
    pub(super) fn meet_id(
        &self,
        record: &RawValue,
        stamp: Option<&Stamp>,
        ignores_type: bool,
        is_feed: bool,
    ) -> Result<MetId> {
        let Some(id) = self.id_of(record) else { return Ok(MetId::default()) };
        // Such a row keeps the latest stamp in `content`.
        let mark = |kind: &str| -> Result<(bool, bool)> {
            let key = digest([
                &self.parent.map(|it| it.key).unwrap_or_default().0[..],
                b"id",
                kind.as_bytes(),
                id.as_bytes(),
                b"",
            ]);
            let (old, rank) = (self.find(key)?, stamp.map(|stamp| stamp.rank));
            let rival = old.filter(|row| is_feed || row.scan == self.scan);
            let latest = rival.map(|row| row.content).max(rank).unwrap_or(i64::MIN);
            self.save(
                key,
                Row {
                    written: 0,
                    run: self.run,
                    scan: self.scan,
                    met: 0,
                    content: latest,
                    content_scan: 0,
                },
            )?;
            Ok((
                old.is_some_and(|row| row.scan == self.scan),
                rank.is_some_and(|rank| rank < latest),
            ))
        };
        let kind = type_of(record);
        let typed = mark(kind)?;
        let (is_repeat, is_stale) =
            if ignores_type && !kind.is_empty() { mark("")? } else { typed };
        Ok(MetId { is_repeat, is_of_two_types: is_repeat && !typed.0, is_stale })
    }

    /// Takes note that two different records have this row's key. Says whether an earlier scan of
    /// this run found the same.
    pub(super) fn meet_clash(&self, row_key: &str) -> Result<bool> {
        let key = digest(["clash", row_key]);
        let (old, run, scan) = (self.find(key)?, self.run, self.scan);
        self.save(key, Row { written: 0, run, scan, met: 0, content: 0, content_scan: 0 })?;
        Ok(old.is_some_and(|old| old.run == run && old.scan != scan))
    }

    pub(super) fn has_met(&self, record: &RawValue, stamp: Option<&Stamp>) -> Result<bool> {
        Ok(self.find(self.keys(record, stamp).id)?.is_some_and(|row| row.scan == self.scan))
    }

    /// Whether a record differs from the last one that was met with its id, and whether this scan
    /// met that one.
    pub(super) fn meet_latest(&self, record: &RawValue) -> Result<(bool, bool)> {
        let Keys { id, content, .. } = self.keys(record, None);
        let key = digest([&id.0[..], b"latest"]);
        let (old, run, scan) = (self.find(key)?, self.run, self.scan);
        self.save(key, Row { written: 0, run, scan, met: 0, content, content_scan: 0 })?;
        Ok(old.map_or((false, false), |old| (old.content != content, old.scan == scan)))
    }

    /// What a record's row is known by: its parent and its id, or else its content and which of
    /// those alike it is.
    pub(super) fn row_key(&self, record: &RawValue, nth: i64) -> String {
        let own = self
            .id_of(record)
            .unwrap_or_else(|| format!("{}-{nth}", digest([self.plan.content_of(record)])));
        match self.parent {
            Some(parent) => {
                serde_json::Value::from_iter(parent.texts().into_iter().chain([own])).to_string()
            }
            None => own,
        }
    }

    /// Whether a record differs from what an earlier scan met under its id, if one did.
    pub(super) fn has_changed(
        &self,
        record: &RawValue,
        stamp: Option<&Stamp>,
    ) -> Result<Option<bool>> {
        let keys = self.keys(record, stamp);
        let Some(row) = self.find(keys.id)?.filter(|row| row.scan != self.scan) else {
            return Ok(None);
        };
        let version = digest([&keys.id.0[..], &keys.content.to_le_bytes()]);
        Ok(Some(row.content != keys.content && self.find(version)?.is_none()))
    }

    /// A parent's one record is known by the parent alone.
    fn id_of(&self, record: &RawValue) -> Option<String> {
        self.plan.id_of(record).or(self.plan.is_one_record.then(String::new))
    }

    fn keys(&self, record: &RawValue, stamp: Option<&Stamp>) -> Keys {
        let content = digest([self.plan.content_of(record)]);
        // In a list of several types, ids need only be unique within one.
        let id = self.id_of(record).map(|id| {
            let (parent, stamp) =
                (self.parent.map(|it| it.key.to_string()), stamp.map(|it| it.rank.to_string()));
            digest(
                [type_of(record), &id].into_iter().chain(parent.as_deref()).chain(stamp.as_deref()),
            )
        });
        Keys {
            id: id.unwrap_or(content),
            content: i64::from_le_bytes(std::array::from_fn(|index| content.0[index])),
            has_id: id.is_some(),
        }
    }

    fn find(&self, key: Digest) -> Result<Option<Row>> {
        let found = self
            .connection
            .prepare_cached(&self.index.find)?
            .query_row([key], |row| row.try_into())
            .optional()?;
        Ok(found.map(|(written, run, scan, met, content, content_scan)| Row {
            written,
            run,
            scan,
            met,
            content,
            content_scan,
        }))
    }

    fn save(&self, key: Digest, row: Row) -> Result<()> {
        let values =
            params![key, row.written, row.run, row.scan, row.met, row.content, row.content_scan];
        self.connection.prepare_cached(&self.index.save)?.execute(values)?;
        Ok(())
    }
}

impl Meeting {
    pub(super) fn is_new(self) -> bool {
        matches!(self, Self::New | Self::NewWithSharedId)
    }
}

fn type_of(record: &RawValue) -> &str {
    record.at("type").map_or("", RawValue::get)
}
