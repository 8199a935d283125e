//! Where an export's records go: a file of lines, a table in SQLite, or a pipe.

mod csv;
mod file;
mod open_file;
mod pipe;
mod staging;
mod table;

use std::path::{Path, PathBuf};

use paceline::Pacer;
use paceline_storage::sqlite::Schema;
use rusqlite::Connection;
use serde_json::value::RawValue;
use url::Url;

use super::Export;
use super::checkpoint::Checkpoint;
use super::index::Index;
use crate::JobError;
use crate::digest::digest;
use crate::error::{Result, bad_input};
use crate::message::message;
use crate::stored::identity::Identities;

/// A job's database in the state directory. Version 1 kept no hash of a record's content, so its
/// table is made again from the output.
const SCHEMA: Schema = Schema {
    version: 3,
    create: "",
    migrations: &[|it| it.execute_batch("DROP TABLE seen"), |_| Ok(())],
};

/// A record on its way to the output.
pub(super) struct Entry<'a> {
    pub(super) record: &'a RawValue,
    /// What its row is known by, in a table.
    pub(super) key: &'a str,
}

pub(super) trait Sink: Send {
    /// The database that has the job's index, and the names of its tables there.
    fn index(&self) -> (&Connection, &Index);

    /// Whether a record replaces the earlier one with its key, rather than following it.
    fn replaces(&self) -> bool {
        false
    }

    /// Returns whether the output has one more record.
    fn write(&mut self, entry: Entry) -> Result<bool>;

    /// A page has been written.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    /// Makes what was written last, together with the index and the checkpoint.
    fn commit(&mut self, checkpoint: &mut Checkpoint) -> Result<()>;

    /// Reads back the lines that were written, where the index has to be made again from them.
    fn replay(&self, _take: &mut dyn FnMut(&str) -> Result<()>) -> Result<()> {
        Ok(())
    }

    /// How many rows were found to have been deleted by someone else, when it was opened.
    fn count_lost(&self) -> u64 {
        0
    }

    /// Whether an earlier output stays in place until this export is complete.
    fn keeps_earlier(&self) -> bool {
        false
    }

    /// Whether the reader has taken all that was written. It fails if it never will.
    fn is_drained(&self) -> Result<bool> {
        Ok(true)
    }

    /// A run has every record, and has been committed.
    fn publish(&mut self, _checkpoint: &Checkpoint, _has_changed: bool) -> Result<()> {
        Ok(())
    }

    /// Leaves what an unfinished run has where the user can see it, and returns any other name
    /// that it has there.
    fn show_partial(&self, _checkpoint: &Checkpoint) -> Result<Option<PathBuf>> {
        Ok(None)
    }
}

/// Opens the output, and finds where the export had got to.
pub(super) fn open(
    export: &Export,
    pacer: &Pacer,
    url: &Url,
) -> Result<(Box<dyn Sink>, Checkpoint)> {
    let source = source_of(export, &Identities::new(pacer, url).destination(url));
    match &export.table {
        Some(name) => table::open(export, name, source),
        None if export.is_piped() => pipe::open(export, source),
        None => open_file::open(export, pacer, source),
    }
}

/// A digest of what is exported.
fn source_of(export: &Export, url: &str) -> String {
    let body = export.paging.body.as_ref().map_or("", |body| body.get());
    digest([url, body, if export.csv { "csv" } else { "" }]).to_string()
}

fn of_another_url(output: &Path) -> JobError {
    let problem =
        " is an export of another URL; choose another output, or replace it with `restart`";
    bad_input(message![output.display().to_string(), problem])
}
