//! An export's output and its checkpoint, which always agree.
//!
//! Records are appended to a JSON Lines file, which is synced before the checkpoint that counts
//! them is committed. Whatever lies past the checkpoint's length is cut off at the next start.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use paceline::{Page, Plan, Position, RawJson, Secrets};
use serde_json::value::RawValue;

use super::checkpoint::{Checkpoint, OVERLAP, Scan, tail_of};
use super::seen::{Meeting, Seen};
use crate::database::{Database, Facts};
use crate::digest::authorship;
use crate::engine::journal::sidecar;
use crate::error::{Result, damaged, in_file};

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
    pub(super) database: Database,
    pub(super) checkpoint: Checkpoint,
    pub(super) output: PathBuf,
    pub(super) is_csv: bool,
    pub(super) lines_path: PathBuf,
    pub(super) lines: File,
    pub(super) secrets: Secrets,
    /// Records of this run in which a credential was masked.
    pub(super) masked: u64,
}

pub(super) fn sidecar_of(output: &Path) -> PathBuf {
    output.with_added_extension(sidecar::EXTENSION)
}

pub(super) fn partial_of(output: &Path) -> PathBuf {
    output.with_added_extension("partial")
}

impl Store {
    /// Appends the records that are not in the output yet. [`commit`](Self::commit) makes it last.
    pub(super) fn add(&mut self, page: &Page) -> Result<Intake> {
        let plan = self.index_for(page)?;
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

    /// Whether a page is mostly records from the output, unchanged. `None` if it is mostly others.
    pub(super) fn recognizes(&mut self, page: &Page) -> Result<Option<bool>> {
        let plan = self.index_for(page)?;
        let seen = Seen { connection: &self.database.connection, plan, run: 0, scan: -2 };
        let records: Vec<&RawValue> = page.records.iter().map(AsRef::as_ref).collect();
        let (known, changed) = seen.compare(&records)?;
        let is_telling =
            known > 0 && 2 * known as u64 >= self.checkpoint.records.min(records.len() as u64);
        // A few may have been edited since.
        Ok(is_telling.then_some(10 * changed <= known))
    }

    /// Begins a transaction, and makes sure that the table of seen records suits the page's plan.
    fn index_for<'a>(&mut self, page: &'a Page) -> Result<&'a Plan> {
        if self.database.connection.is_autocommit() {
            self.database.connection.execute_batch("BEGIN")?;
        }
        let plan = page.next.plan().ok_or_else(|| damaged("a page has no plan"))?;
        if !page.records.is_empty() && self.checkpoint.basis != Some(plan.basis()) {
            self.reindex(plan)?;
        }
        Ok(plan)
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
        saved.save(&self.database, &sidecar_of(&self.output))?;
        self.checkpoint.revision = saved.revision;
        Ok(())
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
            rename(&self.lines_path, &self.output)?;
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
        self.database.connection.set_fact(&authorship(&draft).unwrap_or_default(), "")?;
        rename(&draft, path)
    }
}

fn rename(from: &Path, to: &Path) -> Result<()> {
    std::fs::rename(from, to).and_then(|()| paceline_storage::sync_name(to)).map_err(in_file(to))
}
