//! An export's output and its checkpoint, which always agree.
//!
//! Records are appended to a JSON Lines file, which is synced before the checkpoint that counts
//! them is committed. Whatever lies past the checkpoint's length is cut off at the next start.

use std::fs::{File, OpenOptions};
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use paceline::{Page, Position, RawJson, Secrets};
use rusqlite::{OptionalExtension, params};
use serde::{Deserialize, Serialize};

use super::Export;
use super::order::Trend;
use crate::JobError;
use crate::database::{Database, anchored, digest, fingerprint, hex, private_file};
use crate::error::{Result, damaged, in_file};

const VERSION: i32 = 1;

/// For each record's key: how many such are in the output, the run that wrote the first, and how
/// many the latest scan to meet it has met. Records with no id may rightly be alike.
const SCHEMA: &str = "CREATE TABLE seen (
    key BLOB PRIMARY KEY, written INTEGER NOT NULL, run INTEGER NOT NULL, scan INTEGER NOT NULL, met INTEGER NOT NULL
) WITHOUT ROWID";

/// The output is recognised by its length and this much of its end.
const TAIL: u64 = 4096;

#[derive(Clone, Default, Serialize, Deserialize)]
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
    /// The last page with records, and the list's length and trend, when the last run finished.
    pub(super) last_page: Option<Position>,
    pub(super) settled: Option<(Option<u64>, u64)>,
    pub(super) trend: Trend,
}

/// One pass over the list, or over its new part.
#[derive(Clone, Default, Serialize, Deserialize)]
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
    pub(super) last_page: Option<Position>,
}

/// What a page brought.
#[derive(Clone, Copy, Default)]
pub(super) struct Intake {
    pub(super) new: usize,
    /// Whether its first and its last record were there before this run.
    pub(super) starts_known: bool,
    pub(super) ends_known: bool,
}

pub(super) struct Store {
    database: Database,
    pub(super) checkpoint: Checkpoint,
    output: PathBuf,
    is_csv: bool,
    lines_path: PathBuf,
    lines: File,
    secrets: Secrets,
}

fn partial_of(output: &Path) -> PathBuf {
    output.with_added_extension("partial")
}

impl Store {
    pub(super) fn open(export: &Export, secrets: Secrets) -> Result<Self> {
        let output = anchored(&export.output)?;
        let name = format!("export-{}", hex(digest([output.as_os_str().as_encoded_bytes()])));
        let database = Database::open(&export.state_dir, &name, VERSION, SCHEMA)?;
        let body = export.paging.body.as_ref().map_or("", |body| body.get());
        let source =
            hex(digest([&*secrets.mask(&export.url), body, if export.csv { "csv" } else { "" }]));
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
        let checkpoint = match saved {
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
        Ok(Self { database, checkpoint, output, is_csv: export.csv, lines_path, lines, secrets })
    }

    /// Appends the records that are not in the output yet. [`commit`](Self::commit) makes it last.
    pub(super) fn add(&mut self, page: &Page) -> Result<Intake> {
        let connection = &self.database.connection;
        if connection.is_autocommit() {
            connection.execute_batch("BEGIN")?;
        }
        let (checkpoint, mut intake, mut text) =
            (&mut self.checkpoint, Intake::default(), String::new());
        let id_path = page.next.plan().and_then(|plan| plan.id.as_deref());
        for (index, record) in page.records.iter().enumerate() {
            let line = record.compact();
            let id = id_path.and_then(|path| record.at(path)?.text());
            // In a list of several types, ids need only be unique within one.
            let kind = id.as_ref().map(|_| record.at("type").map_or("id", |kind| kind.get()));
            let key = digest([kind.unwrap_or_default(), id.as_deref().unwrap_or(&line)]);
            let mut find = connection
                .prepare_cached("SELECT written, run, scan, met FROM seen WHERE key = ?")?;
            let found =
                find.query_row([key], |row| <(i64, i64, i64, i64)>::try_from(row)).optional()?;
            let (written, run, scan, met) = found.unwrap_or((0, checkpoint.runs, 0, 0));
            let met = if scan == checkpoint.scan.number { met + 1 } else { 1 };
            let is_known = run < checkpoint.runs;
            intake.starts_known |= index == 0 && is_known;
            intake.ends_known = is_known;
            if id.is_some() && met > 1 {
                continue;
            }
            checkpoint.scan.met += 1;
            checkpoint.scan.trend.watch(record);
            if met > written {
                text.extend([&self.secrets.mask(&line), "\n"]);
                intake.new += 1;
            }
            let mut save = connection.prepare_cached("REPLACE INTO seen VALUES (?, ?, ?, ?, ?)")?;
            save.execute(params![key, written.max(met), run, checkpoint.scan.number, met])?;
        }
        self.lines.write_all(text.as_bytes()).map_err(in_file(&self.lines_path))?;
        checkpoint.length += text.len() as u64;
        checkpoint.records += intake.new as u64;
        checkpoint.scan.take_note(page);
        checkpoint.position = Some(page.next.clone());
        Ok(intake)
    }

    pub(super) fn commit(&mut self) -> Result<()> {
        self.lines.sync_data().map_err(in_file(&self.lines_path))?;
        self.checkpoint.tail =
            tail_of(&self.lines_path, self.checkpoint.length).unwrap_or_default();
        // A link that holds a secret is not saved. The list is then read again from its start.
        let mut saved = self.checkpoint.clone();
        for place in [&mut saved.position, &mut saved.last_page, &mut saved.scan.last_page]
            .into_iter()
            .flatten()
        {
            let json = serde_json::to_string(&place).unwrap_or_default();
            if self.secrets.mask(&json) != json {
                *place = place.rewound();
            }
        }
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
        let written =
            super::table::convert(&self.lines_path, &file).and_then(|()| file.sync_data());
        written.inspect_err(|_| drop(std::fs::remove_file(&draft))).map_err(in_file(path))?;
        self.database
            .set_fact(&format!("wrote {}", fingerprint(&draft).unwrap_or_default()), "")?;
        std::fs::rename(&draft, path).map_err(in_file(path))
    }
}

impl Checkpoint {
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
        if !page.records.is_empty() {
            self.last_page = Some(page.from.clone());
        }
    }
}

fn tail_of(path: &Path, length: u64) -> Option<String> {
    let (mut file, mut tail) = (File::open(path).ok()?, vec![0; TAIL.min(length) as usize]);
    file.seek(SeekFrom::Start(length - tail.len() as u64)).ok()?;
    file.read_exact(&mut tail).ok()?;
    Some(hex(digest([tail])))
}
