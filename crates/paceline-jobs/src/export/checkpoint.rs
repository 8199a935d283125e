//! Where an export has got to. It is saved in the job's database, and again beside the output.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::Path;

use paceline::{Page, Position};
use serde::{Deserialize, Serialize};

use super::order::Trend;
use crate::database::{Database, Facts};
use crate::digest::digest;
use crate::engine::journal::sidecar::{Sidecar, next_revision};
use crate::error::{Result, damaged, in_file};
use crate::files::put_in_place;
use crate::identity::Account;

/// A later run reads at least this many known records again, to catch any that were committed late.
pub(super) const OVERLAP: u64 = 100;

/// The output is recognised by its length and this much of its end.
const TAIL: u64 = 4096;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Checkpoint {
    /// When it was saved, in microseconds. Of the two copies, the later one counts.
    pub(super) revision: u64,
    /// Format 1 knew none.
    pub(super) account: Option<Account>,
    /// A digest of what is exported.
    pub(super) source: String,
    pub(super) length: u64,
    pub(super) tail: String,
    pub(super) records: u64,
    /// Runs that have finished.
    pub(super) runs: i64,
    /// The place in the scan under way, if there is one.
    pub(super) position: Option<Position>,
    pub(super) scan: Scan,
    /// Where the overlap starts in a list that is oldest first, and the list's length and trend,
    /// when the last run finished.
    pub(super) last_page: Option<Position>,
    pub(super) settled: Option<(Option<u64>, u64)>,
    pub(super) trend: Trend,
    /// What the keys in the table of seen records were made from.
    pub(super) basis: Option<String>,
    /// A digest of what the user said about paging. A saved plan holds only while that is the same.
    pub(super) paging: Option<String>,
    /// Different records have been seen to share an id.
    pub(super) has_shared_ids: bool,
    /// The names of the cells, where each record is an array.
    pub(super) columns: Vec<String>,
}

/// One pass over the list, or over its new part.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Scan {
    pub(super) number: i64,
    /// It covers only the part of the list where new records appear.
    pub(super) is_partial: bool,
    /// Distinct records met.
    pub(super) met: u64,
    pub(super) least_total: Option<u64>,
    pub(super) last_total: Option<u64>,
    pub(super) has_shrunk: bool,
    pub(super) trend: Trend,
    /// The last pages with records, enough of them to hold the overlap.
    pub(super) last_pages: VecDeque<Position>,
    /// How many records in a row were there before this run.
    pub(super) known_in_a_row: u64,
    /// Records that were written earlier and now differ.
    pub(super) changed: u64,
    /// A new record was taken for a change to another with its id.
    pub(super) has_missed: bool,
    /// A page was found by its number, so a deletion may have hidden a record.
    pub(super) can_skip: bool,
}

impl Checkpoint {
    /// Forgets the plan if the user now says something else about paging.
    pub(super) fn use_paging(&mut self, paging: &paceline::Paging) {
        let said =
            (&paging.records, &paging.id, &paging.style, &paging.next, &paging.total, &paging.more);
        let said = digest([serde_json::to_string(&said).unwrap_or_default()]).to_string();
        if self.paging.replace(said.clone()).is_some_and(|earlier| earlier != said) {
            self.position = self.position.take().map(|_| Position::default());
            self.last_page = None;
            self.scan = Scan { number: self.scan.number + 1, ..Scan::default() };
        }
    }

    /// Commits whatever the database has gathered, along with this.
    pub(super) fn save(&mut self, database: &Database, sidecar: &Path) -> Result<()> {
        self.revision = next_revision(self.revision);
        let json = serde_json::to_string(self).map_err(damaged)?;
        database.connection.set_fact("checkpoint", &json)?;
        if !database.connection.is_autocommit() {
            database.connection.execute_batch("COMMIT")?;
        }
        let name = database.lock.path.file_stem().unwrap_or_default().to_string_lossy();
        let mut draft = Sidecar::draft(sidecar, &name)?;
        writeln!(draft, "{} {json}", digest([&json])).map_err(in_file(sidecar))?;
        put_in_place(draft, sidecar)
    }

    pub(super) fn stored_in(database: &Database) -> Option<Self> {
        serde_json::from_str(&database.connection.fact("checkpoint").ok()??).ok()
    }

    pub(super) fn beside_output(sidecar: Sidecar) -> Option<Self> {
        let line = sidecar.lines().next()?.ok()?;
        let (sum, json) = line.trim_end().split_once(' ')?;
        serde_json::from_str(json).ok().filter(|_| digest([json]).to_string() == sum)
    }

    /// Whether the file is the one that this describes. Only a run under way may have left more.
    pub(super) fn matches(&self, path: &Path) -> bool {
        let length = path.metadata().map(|facts| facts.len()).ok();
        let fits = length.is_some_and(|length| length == self.length || self.position.is_some());
        fits && (self.length == 0 || tail_of(path, self.length).as_ref() == Some(&self.tail))
    }
}

impl Scan {
    pub(super) fn take_note(&mut self, page: &Page) {
        self.has_shrunk |=
            page.total.zip(self.last_total).is_some_and(|(now, before)| now < before);
        self.last_total = page.total.or(self.last_total);
        self.least_total = self.least_total.into_iter().chain(page.total).min();
        if page.records.is_empty() {
            return;
        }
        self.can_skip |= page.from.can_skip();
        self.last_pages.push_back(page.from.reopened());
        // The last page may be nearly empty, so a whole one before it is kept too.
        while self.last_pages.len() > 2
            && page.next.passed().saturating_sub(self.last_pages[1].passed()) >= OVERLAP
        {
            self.last_pages.pop_front();
        }
    }
}

pub(super) fn tail_of(path: &Path, length: u64) -> Option<String> {
    let (mut file, mut tail) = (File::open(path).ok()?, vec![0; TAIL.min(length) as usize]);
    file.seek(SeekFrom::Start(length - tail.len() as u64)).ok()?;
    file.read_exact(&mut tail).ok()?;
    Some(digest([tail]).to_string())
}
