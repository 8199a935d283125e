//! Which records are in the output already.
//!
//! A record on a new page that shares an id with an earlier one, and differs from it, is another
//! record. On a page that is read again a known id is a repeat, whatever has changed in it.

use paceline::{Plan, RawJson};
use rusqlite::{Connection, OptionalExtension, params};
use serde_json::value::RawValue;

use crate::digest::{Digest, digest};
use crate::error::Result;

/// One row for each id: how many records with it are in the output, the run that wrote the first,
/// and how many the latest scan to meet it has met. `content` is the first record's hash, and
/// `content_scan` the latest scan to meet that one. Each further record with the id has a row too.
pub(super) const SCHEMA: &str = "CREATE TABLE seen (
    key BLOB PRIMARY KEY, written INTEGER NOT NULL, run INTEGER NOT NULL, scan INTEGER NOT NULL,
    met INTEGER NOT NULL, content INTEGER NOT NULL, content_scan INTEGER NOT NULL
) WITHOUT ROWID";

pub(super) struct Seen<'a> {
    pub(super) connection: &'a Connection,
    pub(super) plan: &'a Plan,
    pub(super) run: i64,
    pub(super) scan: i64,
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

impl Seen<'_> {
    /// Says what a record is, and whether an earlier run wrote its id. With `trusts_content`, a
    /// record that differs from all that were written is new even on a page that is read again.
    pub(super) fn meet(&self, record: &RawValue, trusts_content: bool) -> Result<(Meeting, bool)> {
        let keys = self.keys(record);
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
            return Ok((Meeting::New, false));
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
            return Ok((Meeting::Twice, is_from_earlier_run));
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
        Ok((meeting, is_from_earlier_run && !meeting.is_new()))
    }

    /// Whether most of a page's known records differ from what was written, as they do when each
    /// carries its age or a signed link.
    pub(super) fn is_volatile(&self, records: &[&RawValue]) -> Result<bool> {
        let (known, changed) = self.compare(records)?;
        Ok(changed > 1 && 2 * changed > known)
    }

    /// How many of these records an earlier scan met by id, and how many of those now differ.
    pub(super) fn compare(&self, records: &[&RawValue]) -> Result<(usize, usize)> {
        let (mut known, mut changed) = (0, 0);
        for keys in records.iter().map(|record| self.keys(record)) {
            if let Some(row) = self.find(keys.id)?.filter(|row| row.scan != self.scan) {
                let version = digest([&keys.id.0[..], &keys.content.to_le_bytes()]);
                known += 1;
                changed +=
                    usize::from(row.content != keys.content && self.find(version)?.is_none());
            }
        }
        Ok((known, changed))
    }

    fn keys(&self, record: &RawValue) -> Keys {
        let content = digest([self.plan.content_of(record)]);
        // In a list of several types, ids need only be unique within one.
        let id = self
            .plan
            .id_of(record)
            .map(|id| digest([record.at("type").map_or("", RawValue::get), &id]));
        Keys {
            id: id.unwrap_or(content),
            content: i64::from_le_bytes(std::array::from_fn(|index| content.0[index])),
            has_id: id.is_some(),
        }
    }

    fn find(&self, key: Digest) -> Result<Option<Row>> {
        let query = "SELECT written, run, scan, met, content, content_scan FROM seen WHERE key = ?";
        let found = self
            .connection
            .prepare_cached(query)?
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
        self.connection
            .prepare_cached("REPLACE INTO seen VALUES (?, ?, ?, ?, ?, ?, ?)")?
            .execute(values)?;
        Ok(())
    }
}

impl Meeting {
    pub(super) fn is_new(self) -> bool {
        matches!(self, Self::New | Self::NewWithSharedId)
    }
}
