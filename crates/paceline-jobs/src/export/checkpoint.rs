//! Where an export has got to. It is saved in the job's database, and again beside the output.

use std::collections::{BTreeSet, VecDeque};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::Path;

use paceline::{Page, Paging, Plan, Position, Secrets};
use paceline_json::stored;
use serde::{Deserialize, Serialize};

use super::changes::{Changes, Stamps, Watermark};
use super::order::{Order, Trend};
use super::record::follows_a_sequence;
use crate::account::Account;
use crate::database::{Database, Facts};
use crate::digest::digest;
use crate::engine::journal::sidecar::{Sidecar, next_revision};
use crate::error::{Result, damaged, in_file};
use crate::files::put_in_place;

/// A later run reads at least this many known records again, to catch any that were committed late.
pub(super) const OVERLAP: u64 = 100;

/// No more than this many inner lists are named as cut short.
const MAX_CUT_LISTS: usize = 10;

const SIDECAR_FORMAT: i32 = 2;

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
    /// The export's own list. With parents, it counts the records and the runs of all their lists.
    #[serde(flatten)]
    pub(super) list: List,
    /// How many passes over the parents have ended.
    pub(super) pass: i64,
    /// The number of the latest scan of any list.
    pub(super) scans: i64,
    /// What records are told apart by, where that must stay as the first of them suggested.
    pub(super) identity: Option<Plan>,
    /// Some record has had the field that shows changes.
    pub(super) has_met_stamps: bool,
    /// What the keys in the table of seen records were made from.
    pub(super) basis: Option<String>,
    /// A digest of what the user said about paging. A saved plan holds only while that is the same.
    pub(super) paging: Option<String>,
    /// The names of the cells, where each record is an array.
    pub(super) columns: Vec<String>,
    /// A digest of the earlier output file, which stays until this export can take its place.
    pub(super) replaces: Option<String>,
}

/// How far one list has been read.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct List {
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
    /// Different records have been seen to share an id.
    pub(super) has_shared_ids: bool,
    /// Its records are changes, so one with a known id is news.
    pub(super) is_feed: bool,
    /// One scan of it has met an id twice, so it is a log of all changes.
    pub(super) has_recurring_ids: bool,
    pub(super) watermark: Option<Watermark>,
    /// The pass in which a parent's list last ended, and a digest of the parent's record then.
    pub(super) finished: Option<(i64, String)>,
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
    pub(super) stamps: Stamps,
    /// The paths of the lists that some record holds only part of.
    pub(super) cut_lists: BTreeSet<String>,
}

impl Checkpoint {
    pub(super) fn start(source: String) -> Self {
        let scan = Scan { stamps: Stamps::begin(None), ..Scan::default() };
        let list = List { position: Some(Position::default()), scan, ..List::default() };
        Self { source, list, ..Self::default() }
    }

    /// Forgets the plan if the user now says something else about paging. Returns whether it did.
    pub(super) fn use_paging(&mut self, paging: &Paging, changes: Option<&Changes>) -> bool {
        let said =
            (&paging.records, &paging.id, &paging.style, &paging.next, &paging.total, &paging.more);
        let asked = changes.map(|it| {
            format!("{} {}", stored::quoted(&it.field), stored::optional(it.since_param.as_deref()))
        });
        let said =
            digest([serde_json::to_string(&said).unwrap_or_default()].into_iter().chain(asked));
        let said = said.to_string();
        let is_other = self.paging.replace(said.clone()).is_some_and(|earlier| earlier != said);
        if is_other {
            let list = &mut self.list;
            (list.position, list.last_page) =
                (list.position.take().map(|_| Position::default()), None);
            list.begin_again();
            self.identity = None;
        }
        is_other
    }

    /// Commits whatever the database has gathered, along with this.
    pub(super) fn save(&mut self, database: &Database, sidecar: &Path) -> Result<()> {
        self.revision = next_revision(self.revision);
        let json = serde_json::to_string(self).map_err(damaged)?;
        database.connection.set_fact("checkpoint", &json)?;
        crate::database::commit(&database.connection)?;
        let name = database.lock.path.file_stem().unwrap_or_default().to_string_lossy();
        let mut draft = Sidecar::draft(sidecar, SIDECAR_FORMAT, &name)?;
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
        let fits =
            length.is_some_and(|length| length == self.length || self.list.position.is_some());
        fits && (self.length == 0 || tail_of(path, self.length).as_ref() == Some(&self.tail))
    }
}

impl List {
    /// The last place that was reached.
    pub(super) fn place(&self) -> Option<&Position> {
        self.position.as_ref().or(self.last_page.as_ref())
    }

    /// The list's start, with what is known of its paging.
    pub(super) fn start(&self) -> Position {
        self.place().map(Position::rewound).unwrap_or_default()
    }

    pub(super) fn order(&self) -> Order {
        match self.place().and_then(Position::plan).is_some_and(follows_a_sequence) {
            true => Order::OldestFirst,
            false => self.trend.order(),
        }
    }

    /// The records that the scan has found, and how many the server's total says that it should.
    pub(super) fn shortfall(&self) -> Option<(u64, u64)> {
        match (self.scan.is_partial, self.settled) {
            (true, Some((Some(total), records))) => {
                Some((self.records - records, self.scan.last_total?.saturating_sub(total)))
            }
            (true, _) => None,
            (false, _) => Some((self.scan.met, self.scan.least_total?)),
        }
    }

    /// How many records the latest total counts that the scan has not found, since they were added
    /// to a part of the list that it had passed.
    pub(super) fn count_unread(&self) -> u64 {
        match self.shortfall() {
            Some((found, expected)) if self.scan.is_partial => expected.saturating_sub(found),
            Some((found, _)) => self.scan.last_total.unwrap_or(0).saturating_sub(found),
            None => 0,
        }
    }

    /// How many of the output's records a scan of the whole list did not meet.
    pub(super) fn count_left(&self) -> u64 {
        let is_whole = !self.scan.is_partial && self.scan.stamps.since.is_none();
        let can_tell = is_whole && self.runs > 0 && !self.is_feed && !self.has_shared_ids;
        if can_tell { self.records.saturating_sub(self.scan.met) } else { 0 }
    }

    /// The output has only this many records, so all of the list must be read again.
    pub(super) fn lose_records(&mut self, remaining: u64) {
        (self.records, self.position) = (remaining, Some(self.start()));
        (self.watermark, self.settled) = (None, None);
        self.begin_again();
    }

    fn begin_again(&mut self) {
        let (number, stamps) = (self.scan.number + 1, Stamps::begin(None));
        self.scan = Scan { number, stamps, ..Scan::default() };
    }

    /// A link that holds a secret is not saved. The list is then read again from its start.
    pub(super) fn without(&self, secrets: &Secrets) -> Self {
        let mut saved = self.clone();
        let holds_secret = |place: &Position| {
            let json = serde_json::to_string(place).unwrap_or_default();
            secrets.mask_data(&json) != json
        };
        if saved.position.as_ref().is_some_and(holds_secret) {
            saved.position = saved.position.as_ref().map(Position::rewound);
            saved.begin_again();
        }
        let places = saved.last_page.iter_mut().chain(&mut saved.scan.last_pages);
        places.filter(|place| holds_secret(place)).for_each(|place| *place = place.rewound());
        saved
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
        self.cut_lists.extend(
            page.cut_lists.iter().take(MAX_CUT_LISTS.saturating_sub(self.cut_lists.len())).cloned(),
        );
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
