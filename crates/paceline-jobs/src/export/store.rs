//! An export's output and its checkpoint, which always agree.
//!
//! Records are appended to a JSON Lines file, which is synced before the checkpoint that counts
//! them is committed. Whatever lies past the checkpoint's length is cut off at the next start.

use std::collections::VecDeque;
use std::fs::{File, OpenOptions};
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use paceline::{Page, Plan, Position, RawJson, Secrets};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Export;
use super::order::Trend;
use super::seen::{self, Meeting, Seen};
use crate::database::{Database, anchored, digest, fingerprint, hex, private_file};
use crate::error::{Result, damaged, in_file};
use crate::{JobError, Schema};

/// Version 1 kept no hash of a record's content. Its table is made again from the output.
const SCHEMA: Schema = Schema {
    create: seen::SCHEMA,
    migrations: &[|it| it.execute_batch(&format!("DROP TABLE seen; {}", seen::SCHEMA))],
};

/// A later run reads at least this many known records again, to catch any that were committed late.
pub(super) const OVERLAP: u64 = 100;

/// The output is recognised by its length and this much of its end.
const TAIL: u64 = 4096;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Checkpoint {
    /// A digest of what is exported.
    source: String,
    length: u64,
    tail: String,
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
    basis: Option<String>,
    /// A digest of what the user said about paging. A saved plan holds only while that is the same.
    paging: Option<String>,
    /// Different records have been seen to share an id.
    has_shared_ids: bool,
    /// The names of the cells, where each record is an array.
    columns: Vec<String>,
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

/// What a page brought.
#[derive(Clone, Copy, Default)]
pub(super) struct Intake {
    pub(super) new: usize,
    /// Whether its first record was there before this run.
    pub(super) starts_known: bool,
    /// Whether it ends an overlap's worth of such records.
    pub(super) ends_overlap: bool,
}

pub(super) struct Store {
    database: Database,
    pub(super) checkpoint: Checkpoint,
    output: PathBuf,
    is_csv: bool,
    lines_path: PathBuf,
    lines: File,
    secrets: Secrets,
    /// Records of this run in which a credential was masked.
    pub(super) masked: u64,
}

fn partial_of(output: &Path) -> PathBuf {
    output.with_added_extension("partial")
}

impl Store {
    pub(super) fn open(export: &Export, secrets: Secrets) -> Result<Self> {
        let output = anchored(&export.output)?;
        let name = format!("export-{}", hex(digest([output.as_os_str().as_encoded_bytes()])));
        let database = Database::open(&export.state_dir, &name, &SCHEMA)?;
        let body = export.paging.body.as_ref().map_or("", |body| body.get());
        let source = hex(digest([
            &*crate::v1::masked_url(&export.url, &secrets),
            body,
            if export.csv { "csv" } else { "" },
        ]));
        let saved =
            database.fact("checkpoint")?.map(|json| serde_json::from_str::<Checkpoint>(&json));
        let saved = saved.transpose().map_err(damaged)?;

        let spool = database.path.with_extension("jsonl");
        let partial = partial_of(&output);
        let existing = [&output, &partial].into_iter().find(|path| path.exists());
        let was_csv = spool.exists();
        let lines_path = if was_csv { &spool } else { existing.unwrap_or(&partial) };
        let is_intact = saved.as_ref().is_some_and(|saved| saved.matches(lines_path));
        let is_ours = |path: &Path| match was_csv {
            true => Ok::<_, JobError>(
                database
                    .fact(&format!("wrote {}", fingerprint(path).unwrap_or_default()))?
                    .is_some(),
            ),
            false => Ok(is_intact && !(output.exists() && partial.exists())),
        };
        if let Some(path) = existing
            && !is_ours(path)?
        {
            let problem =
                "exists, and is not as this export left it; move it away, or choose another output";
            return Err(JobError::Input(format!("{} {problem}", path.display())));
        }
        // A finished output that has been moved away means a fresh export.
        let saved = saved.filter(|saved| {
            is_intact && !export.restart && (existing.is_some() || saved.runs == 0)
        });
        if saved.as_ref().is_some_and(|saved| saved.source != source && saved.records > 0) {
            return Err(JobError::Input(format!(
                "{} is an export of another URL; choose another output, or pass --restart",
                output.display()
            )));
        }
        let saved = saved.filter(|saved| saved.source == source);
        let lines_path = match saved {
            Some(_) => lines_path.clone(),
            None => {
                for stale in [&output, &partial, &spool].into_iter().filter(|path| path.exists()) {
                    std::fs::remove_file(stale).map_err(in_file(stale))?;
                }
                if export.csv { spool } else { partial }
            }
        };
        let mut checkpoint = match saved {
            Some(saved) => saved,
            None => {
                // Saved before the file is made, so that the file is known to be ours.
                let fresh = Checkpoint {
                    source,
                    position: Some(Position::default()),
                    ..Checkpoint::default()
                };
                database.connection.execute_batch("BEGIN; DELETE FROM seen")?;
                fresh.save(&database)?;
                fresh
            }
        };
        checkpoint.adopt(&export.paging);
        let mut lines = match export.csv {
            true => private_file(&lines_path)?,
            false => OpenOptions::new()
                .create(true)
                .write(true)
                .truncate(false)
                .open(&lines_path)
                .map_err(in_file(&lines_path))?,
        };
        if lines.metadata().map_err(in_file(&lines_path))?.len() > checkpoint.length {
            lines.set_len(checkpoint.length).map_err(in_file(&lines_path))?;
        }
        lines.seek(SeekFrom::End(0)).map_err(in_file(&lines_path))?;
        Ok(Self {
            database,
            checkpoint,
            output,
            is_csv: export.csv,
            lines_path,
            lines,
            secrets,
            masked: 0,
        })
    }

    /// Appends the records that are not in the output yet. [`commit`](Self::commit) makes it last.
    pub(super) fn add(&mut self, page: &Page) -> Result<Intake> {
        let connection = &self.database.connection;
        if connection.is_autocommit() {
            connection.execute_batch("BEGIN")?;
        }
        let plan = page.next.plan().ok_or_else(|| damaged("a page has no plan"))?;
        if !page.records.is_empty() && self.checkpoint.basis != Some(plan.basis()) {
            self.reindex(plan)?;
        }
        let (checkpoint, mut intake, mut text) =
            (&mut self.checkpoint, Intake::default(), String::new());
        let (run, scan) = (checkpoint.runs, &mut checkpoint.scan);
        let seen = Seen { connection: &self.database.connection, plan, run, scan: scan.number };
        let records: Vec<&RawValue> = page.records.iter().map(AsRef::as_ref).collect();
        let is_volatile = scan.number > 0 && seen.is_volatile(&records)?;
        for (index, record) in records.into_iter().enumerate() {
            let line = record.compact();
            let masked = self.secrets.mask_data(&line);
            let record = if masked == line {
                record
            } else {
                serde_json::from_str(&masked).map_err(damaged)?
            };
            let (meeting, is_known) =
                seen.meet(record, checkpoint.has_shared_ids && !is_volatile)?;
            intake.starts_known |= index == 0 && is_known;
            scan.known_in_a_row = if is_known { scan.known_in_a_row + 1 } else { 0 };
            if meeting == Meeting::Twice {
                continue;
            }
            scan.met += 1;
            scan.trend.watch(record);
            scan.changed += u64::from(meeting == Meeting::Changed && !is_volatile);
            scan.has_missed |= meeting == Meeting::WrittenAfterAll && !checkpoint.has_shared_ids;
            checkpoint.has_shared_ids |=
                matches!(meeting, Meeting::NewWithSharedId | Meeting::WrittenAfterAll);
            if meeting.is_new() {
                text.extend([&masked, "\n"]);
                intake.new += 1;
                self.masked += u64::from(masked != line);
            }
        }
        intake.ends_overlap = intake.new == 0 && scan.known_in_a_row >= OVERLAP;
        self.lines.write_all(text.as_bytes()).map_err(in_file(&self.lines_path))?;
        checkpoint.length += text.len() as u64;
        checkpoint.records += intake.new as u64;
        checkpoint.columns.clone_from(&plan.columns);
        checkpoint.scan.take_note(page);
        checkpoint.position = Some(page.next.clone());
        Ok(intake)
    }

    /// Makes the table of seen records again from the output, since they are now told apart by
    /// something else.
    fn reindex(&mut self, plan: &Plan) -> Result<()> {
        let (checkpoint, connection) = (&mut self.checkpoint, &self.database.connection);
        connection.execute_batch("DELETE FROM seen")?;
        // Only the very first scan can have written them in this pass over the list.
        let scan = if checkpoint.scan.number == 0 { 0 } else { -1 };
        let seen = Seen { connection, plan, run: (checkpoint.runs - 1).max(0), scan };
        let file = File::open(&self.lines_path).map_err(in_file(&self.lines_path))?;
        checkpoint.has_shared_ids = false;
        for line in BufReader::new(file.take(checkpoint.length)).lines() {
            let line = line.map_err(in_file(&self.lines_path))?;
            // Format 1 could leave a line that masking had broken.
            if let Ok(record) = serde_json::from_str(&line) {
                checkpoint.has_shared_ids |= seen.meet(record, true)?.0 == Meeting::NewWithSharedId;
            }
        }
        checkpoint.basis = Some(plan.basis());
        Ok(())
    }

    pub(super) fn commit(&mut self) -> Result<()> {
        self.lines.sync_data().map_err(in_file(&self.lines_path))?;
        self.checkpoint.tail =
            tail_of(&self.lines_path, self.checkpoint.length).unwrap_or_default();
        // A link that holds a secret is not saved. The list is then read again from its start.
        let mut saved = self.checkpoint.clone();
        let holds_secret = |place: &Position| {
            let json = serde_json::to_string(place).unwrap_or_default();
            self.secrets.mask_data(&json) != json
        };
        if saved.position.as_ref().is_some_and(holds_secret) {
            saved.position = saved.position.as_ref().map(Position::rewound);
            saved.scan = Scan { number: saved.scan.number + 1, ..Scan::default() };
        }
        let places = saved.last_page.iter_mut().chain(&mut saved.scan.last_pages);
        places.filter(|place| holds_secret(place)).for_each(|place| *place = place.rewound());
        saved.save(&self.database)
    }

    /// Gives the output its final name and form.
    pub(super) fn publish(&mut self, has_changed: bool) -> Result<()> {
        if self.is_csv && (has_changed || !self.output.exists()) {
            self.write_csv(&self.output)?;
            let _ = std::fs::remove_file(partial_of(&self.output));
        } else if !self.is_csv && self.lines_path != self.output {
            if self.output.exists() {
                return Err(in_file(&self.output)(std::io::ErrorKind::AlreadyExists));
            }
            std::fs::rename(&self.lines_path, &self.output).map_err(in_file(&self.output))?;
            self.lines_path.clone_from(&self.output);
        }
        Ok(())
    }

    /// Leaves what an unfinished export has where the user can see it, and returns that place.
    pub(super) fn show_partial(&self) -> Result<PathBuf> {
        let path =
            if self.checkpoint.runs > 0 { self.output.clone() } else { partial_of(&self.output) };
        if self.is_csv {
            self.write_csv(&path)?;
        }
        Ok(path)
    }

    fn write_csv(&self, path: &Path) -> Result<()> {
        let draft = path.with_added_extension("paceline-draft");
        let file = File::create(&draft).map_err(in_file(&draft))?;
        let written = super::table::convert(&self.lines_path, &self.checkpoint.columns, &file)
            .and_then(|()| file.sync_data());
        written.inspect_err(|_| drop(std::fs::remove_file(&draft))).map_err(in_file(path))?;
        self.database
            .set_fact(&format!("wrote {}", fingerprint(&draft).unwrap_or_default()), "")?;
        std::fs::rename(&draft, path).map_err(in_file(path))
    }
}

impl Checkpoint {
    /// Forgets the plan if the user now says something else about paging.
    fn adopt(&mut self, paging: &paceline::Paging) {
        let said =
            (&paging.records, &paging.id, &paging.style, &paging.next, &paging.total, &paging.more);
        let said = hex(digest([serde_json::to_string(&said).unwrap_or_default()]));
        if self.paging.replace(said.clone()).is_some_and(|earlier| earlier != said) {
            self.position = self.position.take().map(|_| Position::default());
            self.last_page = None;
            self.scan = Scan { number: self.scan.number + 1, ..Scan::default() };
        }
    }

    fn save(&self, database: &Database) -> Result<()> {
        let json = serde_json::to_string(self).map_err(damaged)?;
        database.set_fact("checkpoint", &json)?;
        if !database.connection.is_autocommit() {
            database.connection.execute_batch("COMMIT")?;
        }
        Ok(())
    }

    /// Whether the file is the one that this describes. Only a run under way may have left more.
    fn matches(&self, path: &Path) -> bool {
        let length = path.metadata().map(|facts| facts.len()).ok();
        let fits = length.is_some_and(|length| length == self.length || self.position.is_some());
        fits && (self.length == 0 || tail_of(path, self.length).as_ref() == Some(&self.tail))
    }
}

impl Scan {
    fn take_note(&mut self, page: &Page) {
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

fn tail_of(path: &Path, length: u64) -> Option<String> {
    let (mut file, mut tail) = (File::open(path).ok()?, vec![0; TAIL.min(length) as usize]);
    file.seek(SeekFrom::Start(length - tail.len() as u64)).ok()?;
    file.read_exact(&mut tail).ok()?;
    Some(hex(digest([tail])))
}
