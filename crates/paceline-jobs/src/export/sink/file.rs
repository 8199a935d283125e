//! A file of JSON Lines, and the CSV that may be made from it.
//!
//! The lines are synced before the checkpoint that counts them is committed. Whatever lies past
//! the checkpoint's length is cut off at the next start.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use rusqlite::Connection;

use super::{Entry, Sink};
use crate::database::{Database, Facts};
use crate::digest::authorship;
use crate::engine::journal::sidecar;
use crate::error::{Result, in_file};
use crate::export::checkpoint::{Checkpoint, tail_of};
use crate::export::index::Index;
use crate::files::{partial_of, replace};
use crate::lock_file::LockFile;

pub(super) struct Lines {
    pub(super) database: Database,
    pub(super) index: Index,
    pub(super) output: PathBuf,
    pub(super) is_csv: bool,
    /// The output is an earlier export's, until this one is published.
    pub(super) keeps_earlier: bool,
    pub(super) path: PathBuf,
    pub(super) file: BufWriter<File>,
    pub(super) length: u64,
    pub(super) _lock: Option<LockFile>,
}

pub(super) fn sidecar_of(output: &Path) -> PathBuf {
    output.with_added_extension(sidecar::EXTENSION)
}

impl Sink for Lines {
    fn index(&self) -> (&Connection, &Index) {
        (&self.database.connection, &self.index)
    }

    fn write(&mut self, entry: Entry) -> Result<bool> {
        writeln!(self.file, "{}", entry.record).map_err(in_file(&self.path))?;
        self.length += entry.record.get().len() as u64 + 1;
        Ok(true)
    }

    fn flush(&mut self) -> Result<()> {
        self.file.flush().map_err(in_file(&self.path))
    }

    fn commit(&mut self, checkpoint: &mut Checkpoint) -> Result<()> {
        self.flush()?;
        self.file.get_ref().sync_data().map_err(in_file(&self.path))?;
        checkpoint.length = self.length;
        checkpoint.tail = tail_of(&self.path, self.length).unwrap_or_default();
        checkpoint.save(&self.database, &sidecar_of(&self.output))
    }

    fn replay(&self, take: &mut dyn FnMut(&str) -> Result<()>) -> Result<()> {
        let file = File::open(&self.path).map_err(in_file(&self.path))?;
        let mut lines = BufReader::new(file.take(self.length)).lines();
        lines.try_for_each(|line| take(&line.map_err(in_file(&self.path))?))
    }

    /// Gives the output its final name and form.
    fn publish(&mut self, checkpoint: &Checkpoint, has_changed: bool) -> Result<()> {
        // The earlier output may have been edited while this one was read.
        let is_edited = || self.output.exists() && authorship(&self.output) != checkpoint.replaces;
        if self.keeps_earlier && is_edited() {
            return Err(in_file(&self.output)(std::io::ErrorKind::AlreadyExists));
        }
        if self.is_csv && (has_changed || !self.output.exists()) {
            self.write_csv(&self.output, checkpoint)?;
            let _ = std::fs::remove_file(partial_of(&self.output));
        } else if !self.is_csv && self.path != self.output {
            if self.output.exists() && !self.keeps_earlier {
                return Err(in_file(&self.output)(std::io::ErrorKind::AlreadyExists));
            }
            rename(&self.path, &self.output)?;
            self.path.clone_from(&self.output);
        }
        self.keeps_earlier = false;
        Ok(())
    }

    fn keeps_earlier(&self) -> bool {
        self.keeps_earlier
    }

    fn show_partial(&self, checkpoint: &Checkpoint) -> Result<Option<PathBuf>> {
        let is_published = match self.is_csv {
            true => checkpoint.list.runs > 0 && !self.keeps_earlier,
            false => self.path == self.output,
        };
        let path = if is_published { self.output.clone() } else { partial_of(&self.output) };
        if self.is_csv {
            self.write_csv(&path, checkpoint)?;
        }
        Ok(Some(path))
    }
}

impl Lines {
    fn write_csv(&self, path: &Path, checkpoint: &Checkpoint) -> Result<()> {
        let draft = path.with_added_extension("paceline-draft");
        let file = File::create(&draft).map_err(in_file(&draft))?;
        let written = super::csv::convert(&self.path, &checkpoint.columns, &file)
            .and_then(|()| file.sync_data());
        written.inspect_err(|_| drop(std::fs::remove_file(&draft))).map_err(in_file(path))?;
        self.database.connection.set_fact(&authorship(&draft).unwrap_or_default(), "")?;
        rename(&draft, path)
    }
}

fn rename(from: &Path, to: &Path) -> Result<()> {
    replace(from, to).map_err(in_file(to))
}
